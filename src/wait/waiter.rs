//! One caller's place in line, as a state machine that a task or a thread drives.

use super::line::{Answer, Request};
use super::queue::Ticket;
use super::waitable::Waitable;
use crate::quota::nanos;
use std::ops::{ControlFlow, Deref};
use std::task::Waker;
use std::time::Duration;

/// It joins the line when it is first polled, and dropping it gives up its place.
pub(crate) struct Waiter<B: Deref<Target: Waitable>> {
    bucket: B,
    n: u64,
    deadline: u64,
    ticket: Option<Ticket>,
}

impl<B: Deref<Target: Waitable>> Waiter<B> {
    pub(crate) fn new(bucket: B, n: u64, timeout: Option<Duration>) -> Self {
        let after = |timeout| bucket.stopwatch().elapsed().saturating_add(nanos(timeout));
        Self { deadline: timeout.map_or(u64::MAX, after), bucket, n, ticket: None }
    }

    /// Takes its place in line now, for a caller that must yield before it polls.
    #[cfg(feature = "tokio")]
    pub(super) fn join(&mut self) {
        let now = self.bucket.stopwatch().elapsed();
        self.ticket = self.bucket.visit_line(true, |line| line.join(self.n, now));
    }

    /// Gives the answer, or else how long to sleep before the next poll. There is no time to sleep
    /// for on a manual clock, which calls the waker itself.
    ///
    /// With `may_exceed_burst`, the take can be as large as [`largest_take`](super::largest_take).
    /// One above the burst is refused if a rival gets its tokens first.
    pub(super) fn poll(
        &mut self,
        may_exceed_burst: bool,
        waker: &Waker,
    ) -> ControlFlow<Answer, Option<Duration>> {
        let bucket = &*self.bucket;
        let request = Request { n: self.n, may_exceed_burst, deadline: self.deadline };
        let visited = bucket.visit_line(true, |line| {
            let old_waker = self.ticket.and_then(|ticket| line.take_waker(ticket));
            (line.poll(bucket, &mut self.ticket, request, waker), old_waker)
        });
        let (step, _old_waker) = visited.expect("the visit creates the line");
        step.map_continue(|alarm| bucket.stopwatch().alarm(alarm, waker))
    }

    /// A wait that is polled by hand, for the loom models. It gives `None` until it has an answer.
    #[cfg(atomic_limiter_loom)]
    pub(crate) fn by_hand(bucket: B, n: u64) -> impl FnMut() -> Option<bool> {
        let mut waiter = Self::new(bucket, n, None);
        move || Some(waiter.poll(false, Waker::noop()).break_value()?.is_ok())
    }
}

impl<B: Deref<Target: Waitable>> Drop for Waiter<B> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.bucket.visit_line(false, |line| {
                let old_waker = line.take_waker(ticket);
                line.cancel(&*self.bucket, ticket);
                old_waker
            });
        }
    }
}
