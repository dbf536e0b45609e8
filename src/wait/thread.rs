//! A wait that blocks its thread.

use super::line::Answer;
use super::waitable::Waitable;
use super::waiter::Waiter;
use crate::sync::{Thread, current, park, park_timeout};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Waits for `n` tokens. `may_exceed_burst` is as for [`Waiter::poll`].
#[inline(always)]
pub(crate) fn block(
    bucket: &impl Waitable,
    n: u64,
    may_exceed_burst: bool,
    timeout: Option<Duration>,
) -> Answer {
    match bucket.take_unless_in_line(n, |level| (*level, level.receipt(n))) {
        Some(taken) => Ok(taken),
        None => block_in_line(bucket, n, may_exceed_burst, timeout),
    }
}

#[inline(never)]
fn block_in_line(
    bucket: &impl Waitable,
    n: u64,
    may_exceed_burst: bool,
    timeout: Option<Duration>,
) -> Answer {
    let mut waiter = Waiter::new(bucket, n, timeout);
    let waker = Waker::from(Arc::new(Unpark(current())));
    loop {
        match waiter.poll(may_exceed_burst, &waker) {
            Break(answer) => return answer,
            Continue(Some(duration)) => park_timeout(duration),
            Continue(None) => park(),
        }
    }
}
