//! Waiting in turn, where no waiter depends on another being polled.
//!
//! `line.rs` is the protocol, as a state machine that never touches a bucket. It keeps its order in
//! `queue.rs` and its turn in `turn.rs`, and learns of changes through `watch.rs`. `aside.rs` adds the rule for
//! a waiter that is in several lines. `access.rs` is the way to a bucket and its line, and `seat.rs` is what
//! one waiter does there. `timer.rs` and `thread.rs` put a waiter to sleep.
//!
//! The queue knows nothing of buckets, so `permits.rs` uses it too.

mod access;
mod aside;
mod line;
mod permits;
mod queue;
mod request;
mod seat;
mod sums;
mod thread;
#[cfg(feature = "_async")]
mod timer;
mod turn;
mod watch;

pub(crate) use access::{BucketAccess, LineCount, is_same_bucket};
pub(crate) use line::Line;
pub(crate) use permits::{AboveLimit, Permits};
pub(crate) use request::{Patience, Want, largest_take};
pub(crate) use seat::{Attempt, Seat};
pub(crate) use thread::{Polled, block_on};
#[cfg(feature = "_async")]
pub(crate) use timer::{Timer, must_yield};
