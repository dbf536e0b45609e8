//! A wait that blocks its thread.

use crate::sync::{Thread, current, park, park_timeout};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

/// The answer of a wait, or else how long to sleep before the next poll. There is no time to sleep for if
/// something else will call the waker, as a manual clock does.
pub(crate) type Polled<T> = ControlFlow<T, Option<Duration>>;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls a wait until it has an answer, and sleeps in between.
pub(crate) fn block_on<T>(mut poll: impl FnMut(&Waker) -> Polled<T>) -> T {
    let waker = Waker::from(Arc::new(Unpark(current())));
    loop {
        match poll(&waker) {
            Break(answer) => return answer,
            Continue(Some(duration)) => park_timeout(duration),
            Continue(None) => park(),
        }
    }
}
