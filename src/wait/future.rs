//! A wait on tokio's timer.

use super::waiter::{Step, Waiter};
use crate::access::Access;
use crate::{Denied, Status};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::time::{Sleep, sleep};

pub(crate) struct Wait<B: Deref<Target: Access>> {
    waiter: Waiter<B>,
    /// Boxed, since most waiters never need a timer.
    timer: Option<Pin<Box<Sleep>>>,
}

impl<B: Deref<Target: Access> + Unpin> IntoFuture for Waiter<B> {
    type Output = Result<Status, Denied>;
    type IntoFuture = Wait<B>;

    fn into_future(self) -> Wait<B> {
        Wait { waiter: self, timer: None }
    }
}

impl<B: Deref<Target: Access> + Unpin> Future for Wait<B> {
    type Output = Result<Status, Denied>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.waiter.poll(context.waker()) {
                Step::Break(answer) => return Poll::Ready(answer),
                Step::Continue(Some(duration)) => {
                    ready!(self.timer.insert(Box::pin(sleep(duration))).as_mut().poll(context));
                }
                Step::Continue(None) => return Poll::Pending,
            }
        }
    }
}
