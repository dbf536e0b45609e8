//! Waiting in turn, where no waiter depends on another being polled.
//!
//! `line.rs` and `turn.rs` are the protocol, and `joint.rs` extends it to a waiter in several lines.
//! `queue.rs` keeps the order and the wake-ups. It knows nothing of buckets, so `permits.rs` uses it too.
//! `waiter.rs` is one caller's wait, which `future.rs` and `thread.rs` drive.

mod estimate;
#[cfg(feature = "_async")]
mod future;
mod joint;
mod line;
mod permits;
mod queue;
mod reservation;
#[cfg(any(all(feature = "redis", feature = "_http"), atomic_limiter_loom))]
mod rooms;
mod sums;
mod thread;
#[cfg(feature = "_async")]
mod timer;
mod turn;
mod waitable;
mod waiter;

pub(crate) use line::Line;
pub(crate) use permits::{AboveLimit, Permits};
#[cfg(any(all(feature = "redis", feature = "_http"), atomic_limiter_loom))]
pub use rooms::{Place, Rooms};
pub(crate) use thread::{block, block_on};
pub(crate) use waitable::{LineCount, Waitable};
#[cfg(atomic_limiter_loom)]
pub(crate) use waiter::Waiter;
pub(crate) use waiter::{Lined, Seat, Step};
#[cfg(feature = "_async")]
pub(crate) use {
    future::Acquire,
    timer::{Timer, must_yield},
};
