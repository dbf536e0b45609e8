//! Waiting in turn, where no waiter depends on another being polled.
//!
//! `line.rs` and `turn.rs` are the protocol. `queue.rs` keeps the order and the wake-ups, and knows
//! nothing of buckets. `waiter.rs` is one caller's wait, which `future.rs` and `thread.rs` drive.

mod estimate;
#[cfg(feature = "tokio")]
mod future;
mod line;
mod queue;
mod reservation;
mod sums;
mod thread;
mod turn;
mod waitable;
mod waiter;

pub(crate) use estimate::largest_take;
#[cfg(feature = "tokio")]
pub(crate) use future::Acquire;
pub(crate) use line::Line;
pub(crate) use thread::block;
pub(crate) use waitable::{LineCount, Waitable};
#[cfg(atomic_limiter_loom)]
pub(crate) use waiter::Waiter;
