//! A wait that blocks its thread.

use super::line::Answer;
use super::waitable::Waitable;
use super::waiter::Waiter;
use crate::sync::{Thread, current, park, park_timeout};
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Wake, Waker};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<B: Deref<Target: Waitable>> Waiter<B> {
    #[inline(always)]
    pub(crate) fn block(self) -> Answer {
        match self.try_at_once() {
            Some(answer) => answer,
            None => self.block_in_line(),
        }
    }

    #[inline(never)]
    fn block_in_line(mut self) -> Answer {
        let waker = Waker::from(Arc::new(Unpark(current())));
        loop {
            match self.poll(&waker) {
                Break(answer) => return answer,
                Continue(Some(duration)) => park_timeout(duration),
                Continue(None) => park(),
            }
        }
    }

    /// Polls once, as a runtime would. The loom models have none.
    #[cfg(atomic_limiter_loom)]
    pub(crate) fn poll_once(&mut self) -> Option<bool> {
        let answer = self.try_at_once().or_else(|| self.poll(Waker::noop()).break_value());
        answer.map(|answer| answer.is_ok())
    }
}
