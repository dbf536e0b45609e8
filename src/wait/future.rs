//! A wait on tokio's timer.

use super::line::Answer;
use super::waitable::Waitable;
use super::waiter::Waiter;
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::task::coop;
use tokio::time::{Instant, Sleep, sleep};

pub(crate) struct Acquire<B: Deref<Target: Waitable>> {
    pub(crate) waiter: Waiter<B>,
    has_started: bool,
    /// Boxed, since a wait whose tokens are there needs none.
    timer: Option<Pin<Box<Sleep>>>,
}

impl<B: Deref<Target: Waitable> + Unpin> IntoFuture for Waiter<B> {
    type Output = Answer;
    type IntoFuture = Acquire<B>;

    #[inline]
    fn into_future(self) -> Acquire<B> {
        Acquire { waiter: self, has_started: false, timer: None }
    }
}

impl<B: Deref<Target: Waitable> + Unpin> Future for Acquire<B> {
    type Output = Answer;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        // Each wait spends from tokio's budget, so that a loop of them lets other tasks run. It
        // yields only once and wakes itself, since under a nested executor the budget never returns.
        if !std::mem::replace(&mut self.has_started, true) {
            let Poll::Ready(budget) = coop::poll_proceed(context) else {
                context.waker().wake_by_ref();
                return Poll::Pending;
            };
            budget.made_progress();
        }
        match self.waiter.try_at_once() {
            Some(answer) => Poll::Ready(answer),
            None => self.poll_in_line(context),
        }
    }
}

impl<B: Deref<Target: Waitable>> Acquire<B> {
    #[inline(never)]
    fn poll_in_line(&mut self, context: &mut Context<'_>) -> Poll<Answer> {
        loop {
            let duration = match self.waiter.poll(context.waker()) {
                Break(answer) => return Poll::Ready(answer),
                Continue(Some(duration)) if duration.is_zero() => continue,
                Continue(Some(duration)) => duration,
                Continue(None) => return Poll::Pending,
            };
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(duration)));
            timer.as_mut().reset(Instant::now() + duration);
            ready!(timer.as_mut().poll(context));
        }
    }
}
