//! One caller's wait, as a state machine that a task or a thread drives.

use super::line::{Answer, Request};
use super::queue::Ticket;
use super::waitable::Waitable;
use crate::bucket::Update;
use crate::quota::nanos;
use std::ops::{ControlFlow, Deref};
use std::task::Waker;
use std::time::Duration;

/// Dropping it gives up its place in line.
pub(crate) struct Waiter<B: Deref<Target: Waitable>> {
    bucket: B,
    request: Request,
    /// It becomes the request's deadline when the waiter joins the line.
    timeout: Option<Duration>,
    ticket: Option<Ticket>,
}

impl<B: Deref<Target: Waitable>> Waiter<B> {
    #[inline]
    pub(crate) fn new(bucket: B, n: u64, timeout: Option<Duration>) -> Self {
        Self { bucket, request: Request { n, most: n, deadline: u64::MAX }, timeout, ticket: None }
    }

    /// Lets a late waiter take several times its tokens, up to `most`, if they are all there. The
    /// receipt says how many it took.
    pub(crate) fn allow_up_to(&mut self, most: u64) {
        self.request.most = most;
    }

    /// The answer, if nobody is in line and the tokens are there. This takes no lock.
    #[inline(always)]
    pub(super) fn try_at_once(&self) -> Option<Answer> {
        if self.ticket.is_some() || !self.bucket.line_count().is_zero() {
            return None;
        }
        let level = self.bucket.take(self.request.n).ok()?;
        Some(Ok((level, level.receipt(self.request.n))))
    }

    /// Gives the answer, or else how long to sleep before the next poll. There is no time to sleep
    /// for on a manual clock, which calls the waker itself.
    pub(super) fn poll(&mut self, waker: &Waker) -> ControlFlow<Answer, Option<Duration>> {
        let bucket = &*self.bucket;
        if let Some(timeout) = self.timeout.take() {
            self.request.deadline = bucket.stopwatch().elapsed().saturating_add(nanos(timeout));
        }
        bucket
            .visit_line(true, |line| line.poll(bucket, &mut self.ticket, self.request, waker))
            .expect("the visit creates the line")
            .map_continue(|alarm| bucket.stopwatch().alarm(alarm, waker))
    }
}

impl<B: Deref<Target: Waitable>> Drop for Waiter<B> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.bucket.visit_line(false, |line| line.cancel(&*self.bucket, ticket));
        }
    }
}
