//! A wait on tokio's timer.

use super::line::Answer;
use super::waitable::Waitable;
use super::waiter::Waiter;
use crate::bucket::{Denied, Level, Status};
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::task::coop;
use tokio::time::{Instant, Sleep, sleep};

/// It is small and allocates nothing until it has to join the line.
pub(crate) struct Acquire<B: Deref<Target: Waitable>> {
    bucket: B,
    n: u64,
    timeout: Option<Duration>,
    has_started: bool,
    in_line: Option<Box<InLine<B>>>,
}

struct InLine<B: Deref<Target: Waitable>> {
    waiter: Waiter<B>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<B: Deref<Target: Waitable> + Clone + Unpin> Future for Acquire<B> {
    type Output = Result<Status, Denied>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(self.spend_budget(context));
        if let Some(status) = self.try_at_once(|level| level.status()) {
            return Poll::Ready(Ok(status));
        }
        self.poll_in_line(false, context).map_ok(|(level, _)| level.status())
    }
}

impl<B: Deref<Target: Waitable> + Clone> Acquire<B> {
    #[inline(always)]
    pub(crate) fn new(bucket: B, n: u64, timeout: Option<Duration>) -> Self {
        Self { bucket, n, timeout, has_started: false, in_line: None }
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.n
    }

    /// Polls for a piece of I/O, which may exceed the burst and may have to be undone.
    pub(crate) fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Answer> {
        ready!(self.spend_budget(context));
        match self.try_at_once(|level| (*level, level.receipt(self.n))) {
            Some(taken) => Poll::Ready(Ok(taken)),
            None => self.poll_in_line(true, context),
        }
    }

    /// Each wait spends from tokio's budget as it starts, so that a loop of them lets other tasks
    /// run. It joins the line before it yields, so that it is not overtaken. It yields only once and
    /// wakes itself, since under a nested executor the budget never comes back.
    #[inline(always)]
    fn spend_budget(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !std::mem::replace(&mut self.has_started, true) {
            let Poll::Ready(budget) = coop::poll_proceed(context) else {
                self.join();
                context.waker().wake_by_ref();
                return Poll::Pending;
            };
            budget.made_progress();
        }
        Poll::Ready(())
    }

    #[inline(always)]
    fn try_at_once<T>(&self, answer: impl FnOnce(&Level) -> T) -> Option<T> {
        if self.in_line.is_none() { self.bucket.take_unless_in_line(self.n, answer) } else { None }
    }

    fn in_line(&mut self) -> &mut InLine<B> {
        self.in_line.get_or_insert_with(|| {
            let waiter = Waiter::new(self.bucket.clone(), self.n, self.timeout);
            Box::new(InLine { waiter, timer: None })
        })
    }

    #[cold]
    fn join(&mut self) {
        self.in_line().waiter.join();
    }

    #[inline(never)]
    fn poll_in_line(&mut self, may_exceed_burst: bool, context: &mut Context<'_>) -> Poll<Answer> {
        let InLine { waiter, timer } = self.in_line();
        loop {
            let duration = match waiter.poll(may_exceed_burst, context.waker()) {
                Break(answer) => return Poll::Ready(answer),
                Continue(Some(duration)) if duration.is_zero() => continue,
                Continue(Some(duration)) => duration,
                Continue(None) => return Poll::Pending,
            };
            let timer = timer.get_or_insert_with(|| Box::pin(sleep(duration)));
            timer.as_mut().reset(Instant::now() + duration);
            // With no budget left, tokio would not even set the timer.
            ready!(Pin::new(&mut coop::unconstrained(timer.as_mut())).poll(context));
        }
    }
}
