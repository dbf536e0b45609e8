//! A wait that blocks its thread.

use super::waitable::Waitable;
use super::waiter::{Step, Waiter};
use crate::bucket::{Denied, Status};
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

/// Waits for `n` tokens.
#[inline(always)]
pub(crate) fn block(
    bucket: &impl Waitable,
    n: u64,
    timeout: Option<Duration>,
) -> Result<Status, Denied> {
    match bucket.take_unless_in_line(n) {
        Some(status) => Ok(status),
        None => block_in_line(bucket, n, timeout),
    }
}

#[inline(never)]
fn block_in_line(
    bucket: &impl Waitable,
    n: u64,
    timeout: Option<Duration>,
) -> Result<Status, Denied> {
    let mut waiter = Waiter::new(bucket, n, timeout);
    block_on(|waker| waiter.poll(waker))
}

/// Polls a wait until it has an answer, and sleeps in between.
pub(crate) fn block_on<T>(mut poll: impl FnMut(&Waker) -> Step<T>) -> T {
    let waker = Waker::from(Arc::new(Unpark(current())));
    loop {
        match poll(&waker) {
            Break(answer) => return answer,
            Continue(Some(duration)) => park_timeout(duration),
            Continue(None) => park(),
        }
    }
}
