//! Waiting in turn.
//!
//! Only the first in line has tokens set aside, as debt in the word, and only it needs a timer.
//! So other takers cannot starve it, and a waiter that gives up strands nothing.

#[cfg(feature = "tokio")]
mod future;
mod hold;
mod line;
mod thread;
mod waiter;

#[cfg(feature = "tokio")]
pub(crate) use future::Wait;
pub(crate) use hold::Hold;
pub(crate) use line::{Line, Waiting};
pub(crate) use waiter::Waiter;

/// How far back a waiter's take may be dated, in nanoseconds. Timers fire about a millisecond
/// late; without this, that would cap the rate of any quota with a small burst.
const CATCH_UP: u64 = 5_000_000;
