//! A task's wait in one line.

use super::timer::{Timer, must_yield};
use super::waitable::Waitable;
use super::waiter::Waiter;
use crate::bucket::{Denied, Status};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

/// It is small and allocates nothing until it has to join the line.
pub(crate) struct Acquire<B: Deref<Target: Waitable>> {
    bucket: B,
    n: u64,
    timeout: Option<Duration>,
    has_started: bool,
    in_line: Option<Box<(Waiter<B>, Timer)>>,
}

impl<B: Deref<Target: Waitable> + Clone + Unpin> Future for Acquire<B> {
    type Output = Result<Status, Denied>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if !std::mem::replace(&mut self.has_started, true) {
            if must_yield(context) {
                self.join();
                return Poll::Pending;
            }
            if let Some(status) = self.bucket.take_unless_in_line(self.n) {
                return Poll::Ready(Ok(status));
            }
        }
        self.poll_in_line(context)
    }
}

impl<B: Deref<Target: Waitable> + Clone> Acquire<B> {
    #[inline(always)]
    pub(crate) fn new(bucket: B, n: u64, timeout: Option<Duration>) -> Self {
        Self { bucket, n, timeout, has_started: false, in_line: None }
    }

    fn in_line(&mut self) -> &mut (Waiter<B>, Timer) {
        self.in_line.get_or_insert_with(|| {
            Box::new((Waiter::new(self.bucket.clone(), self.n, self.timeout), Timer::default()))
        })
    }

    #[cold]
    fn join(&mut self) {
        self.in_line().0.join();
    }

    #[inline(never)]
    fn poll_in_line(&mut self, context: &mut Context<'_>) -> Poll<Result<Status, Denied>> {
        let (waiter, timer) = self.in_line();
        timer.drive(context, |waker| waiter.poll(waker))
    }
}
