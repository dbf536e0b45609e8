//! What a waiting task needs of its executor: a timer, and to yield now and then.

use super::thread::Polled;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

/// It allocates nothing until it is set.
#[derive(Default)]
pub(crate) enum Timer {
    #[default]
    Unset,
    #[cfg(feature = "tokio")]
    Tokio(Pin<Box<tokio::time::Sleep>>),
    #[cfg(feature = "futures")]
    Thread(futures_timer::Delay),
}

impl Timer {
    /// Polls a wait, and sleeps for as long as that says.
    pub(crate) fn drive<T>(
        &mut self,
        context: &mut Context<'_>,
        mut poll: impl FnMut(&Waker) -> Polled<T>,
    ) -> Poll<T> {
        loop {
            match poll(context.waker()) {
                Break(answer) => return Poll::Ready(answer),
                Continue(Some(duration)) if duration.is_zero() => continue,
                Continue(Some(duration)) => self.set(duration),
                Continue(None) => return Poll::Pending,
            }
            ready!(self.poll(context));
        }
    }

    pub(crate) fn after(duration: Duration) -> Self {
        let mut timer = Self::Unset;
        timer.set(duration);
        timer
    }

    /// A duration past 584 years counts as that, so that adding it to the time cannot overflow.
    fn set(&mut self, duration: Duration) {
        let duration = duration.min(Duration::from_nanos(u64::MAX));
        match self {
            Self::Unset => *self = Self::new(duration),
            #[cfg(feature = "tokio")]
            Self::Tokio(sleep) => sleep.as_mut().reset(tokio::time::Instant::now() + duration),
            #[cfg(feature = "futures")]
            Self::Thread(delay) => delay.reset(duration),
        }
    }

    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Unset => Poll::Pending,
            // With no budget left, tokio would not even set the timer.
            #[cfg(feature = "tokio")]
            Self::Tokio(sleep) => {
                Pin::new(&mut tokio::task::coop::unconstrained(sleep)).poll(context)
            }
            #[cfg(feature = "futures")]
            Self::Thread(delay) => Pin::new(delay).poll(context),
        }
    }

    /// Any crate in a build can turn on either feature, so with both, each wait uses the one that fits.
    #[cfg(feature = "futures")]
    fn new(duration: Duration) -> Self {
        #[cfg(feature = "tokio")]
        if tokio::runtime::Handle::try_current().is_ok() {
            return Self::Tokio(Box::pin(tokio::time::sleep(duration)));
        }
        Self::Thread(futures_timer::Delay::new(duration))
    }

    #[cfg(not(feature = "futures"))]
    fn new(duration: Duration) -> Self {
        Self::Tokio(Box::pin(tokio::time::sleep(duration)))
    }
}

/// Each wait spends from tokio's budget as it starts, so that a loop of them lets other tasks run. This
/// says whether there was none left. The wait should then join its line, so that it is not overtaken, and
/// yield. It does so only once and is woken at once, since under a nested executor the budget never
/// comes back.
#[inline(always)]
#[cfg_attr(not(feature = "tokio"), allow(unused_variables))]
pub(crate) fn must_yield(context: &mut Context<'_>) -> bool {
    #[cfg(feature = "tokio")]
    if tokio::task::coop::poll_proceed(context).map(|budget| budget.made_progress()).is_pending() {
        context.waker().wake_by_ref();
        return true;
    }
    false
}
