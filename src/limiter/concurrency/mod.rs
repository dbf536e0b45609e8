//! The bucket whose tokens come back when the work is done.

#[cfg(feature = "keyed")]
mod keyed;

#[cfg(feature = "keyed")]
pub use keyed::{KeyedConcurrencyLimiter, KeyedPermit};

use crate::clock::Clock;
use crate::wait::{AboveLimit, Permits, block_on};
use std::fmt;
use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// Limits how much is in progress at once. While nobody is waiting, taking and returning tokens
/// is lock-free.
///
/// ```
/// use atomic_limiter::ConcurrencyLimiter;
///
/// let limiter = ConcurrencyLimiter::new(1);
/// let permit = limiter.try_acquire(1)?;
/// assert!(limiter.try_acquire(1).is_err());
/// drop(permit);
/// assert!(limiter.try_acquire(1).is_ok());
/// # Ok::<(), atomic_limiter::Busy>(())
/// ```
pub struct ConcurrencyLimiter(Permits);

impl ConcurrencyLimiter {
    /// Allows `limit` tokens out at once. A limit above `i64::MAX` counts as that.
    #[must_use]
    pub fn new(limit: u64) -> Self {
        Self(Permits::new(limit))
    }

    /// Takes `n` tokens until the permit is dropped.
    ///
    /// # Errors
    /// If fewer than `n` are free, or anyone is waiting.
    #[inline]
    pub fn try_acquire(&self, n: u64) -> Result<Permit<'_>, Busy> {
        self.take(n).map(|()| Permit { limiter: self, n })
    }

    /// [`try_acquire`](Self::try_acquire) for a permit that can move into a task or a thread.
    ///
    /// ```
    /// # use {atomic_limiter::*, std::sync::Arc};
    /// let limiter = Arc::new(ConcurrencyLimiter::new(4));
    /// let permit = limiter.try_acquire_owned(1)?;
    /// std::thread::spawn(move || drop(permit)).join().unwrap();
    /// assert_eq!(limiter.remaining(), 4);
    /// # Ok::<(), Busy>(())
    /// ```
    ///
    /// # Errors
    /// If fewer than `n` are free, or anyone is waiting.
    pub fn try_acquire_owned(self: &Arc<Self>, n: u64) -> Result<OwnedPermit, Busy> {
        self.take(n).map(|()| OwnedPermit { limiter: Arc::clone(self), n })
    }

    /// Waits for `n` tokens, first in first out. This needs no timer, so it works on any executor.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// # #[tokio::main] async fn main() -> Result<(), Busy> {
    /// let in_flight = ConcurrencyLimiter::new(4);
    /// let permit = in_flight.acquire(1).await?;
    /// assert_eq!(in_flight.remaining(), 3);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place, and any tokens that it was handed. A waiter is handed
    /// its tokens whether or not it is polled, so a future that is put aside holds them.
    ///
    /// # Errors
    /// If `n` is above the limit, or the limit is lowered below it.
    pub async fn acquire(&self, n: u64) -> Result<Permit<'_>, Busy> {
        self.wait(n).await.map(|()| Permit { limiter: self, n })
    }

    /// [`acquire`](Self::acquire) for a permit that can move into a task. So can the future.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    pub fn acquire_owned(
        self: &Arc<Self>,
        n: u64,
    ) -> impl Future<Output = Result<OwnedPermit, Busy>> + Send + use<> {
        let limiter = self.clone();
        async move { limiter.wait(n).await.map(|()| OwnedPermit { limiter, n }) }
    }

    /// [`acquire`](Self::acquire) with a deadline, `timeout` from its first poll.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire), or once the deadline has passed.
    ///
    /// # Panics
    /// As [`RateLimiter::acquire`](crate::RateLimiter::acquire).
    #[cfg(feature = "_async")]
    pub async fn acquire_timeout(&self, n: u64, timeout: Duration) -> Result<Permit<'_>, Busy> {
        self.wait_for(n, timeout).await.map(|()| Permit { limiter: self, n })
    }

    /// Blocks this thread until it has `n` tokens. Threads and tasks share one queue.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    pub fn acquire_blocking(&self, n: u64) -> Result<Permit<'_>, Busy> {
        self.block(n, None).map(|()| Permit { limiter: self, n })
    }

    /// [`acquire_blocking`](Self::acquire_blocking) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire), or once the deadline has passed.
    pub fn acquire_blocking_timeout(&self, n: u64, timeout: Duration) -> Result<Permit<'_>, Busy> {
        self.block(n, Some(timeout)).map(|()| Permit { limiter: self, n })
    }

    /// The tokens that are free. There are none while anyone is waiting.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.0.remaining()
    }

    /// The limit in force.
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.0.limit()
    }

    /// Changes the limit. Permits that are out stay valid, and count against the new limit. Waiters keep
    /// their places, and those who no longer fit are refused.
    pub fn set_limit(&self, limit: u64) {
        self.0.change_limit(limit).into_iter().for_each(Waker::wake);
    }

    #[inline]
    fn take(&self, n: u64) -> Result<(), Busy> {
        self.0.take(n).map_err(Busy::with)
    }

    async fn wait(&self, n: u64) -> Result<(), Busy> {
        self.wait_unless(n, |_| Poll::Pending).await
    }

    #[cfg(feature = "_async")]
    async fn wait_for(&self, n: u64, timeout: Duration) -> Result<(), Busy> {
        let mut timer = None;
        let is_late = |context: &mut Context<'_>| match timeout {
            Duration::ZERO => Poll::Ready(()),
            _ => timer.get_or_insert_with(|| crate::wait::Timer::after(timeout)).poll(context),
        };
        self.wait_unless(n, is_late).await
    }

    /// Waits for `n` tokens, or until `is_late` is ready.
    async fn wait_unless(
        &self,
        n: u64,
        mut is_late: impl FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Result<(), Busy> {
        #[cfg(feature = "_async")]
        let mut has_started = false;
        let mut waiter = self.0.waiter(n);
        let answer = poll_fn(|context| {
            #[cfg(feature = "_async")]
            if !std::mem::replace(&mut has_started, true) && crate::wait::must_yield(context) {
                waiter.join();
                return Poll::Pending;
            }
            match waiter.poll(context.waker()) {
                Poll::Ready(answer) => Poll::Ready(Some(answer)),
                Poll::Pending => is_late(context).map(|()| None),
            }
        });
        let answer = answer.await;
        drop(waiter);
        self.in_time(answer)
    }

    fn block(&self, n: u64, timeout: Option<Duration>) -> Result<(), Busy> {
        if self.take(n).is_ok() {
            return Ok(());
        }
        let mut waiter = self.0.waiter(n);
        let deadline = timeout.map(|timeout| Clock::system().now().saturating_add(timeout));
        let answer = block_on(|waker| {
            let left = deadline.map(|deadline| deadline.saturating_sub(Clock::system().now()));
            match waiter.poll(waker) {
                Poll::Ready(answer) => Break(Some(answer)),
                Poll::Pending if left.is_some_and(|left| left.is_zero()) => Break(None),
                Poll::Pending => Continue(left),
            }
        });
        drop(waiter);
        self.in_time(answer)
    }

    /// There is no answer if the deadline came first.
    fn in_time(&self, answer: Option<Result<(), AboveLimit>>) -> Result<(), Busy> {
        let busy = |above| Busy { remaining: self.remaining(), above };
        answer.ok_or_else(|| busy(None))?.map_err(|limit| busy(Some(limit)))
    }
}

impl fmt::Debug for ConcurrencyLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConcurrencyLimiter")
            .field("limit", &self.limit())
            .field("remaining", &self.remaining())
            .finish()
    }
}

/// Tokens of a [`ConcurrencyLimiter`]. They go back when this is dropped, in a panic too.
#[derive(Debug)]
#[must_use = "the tokens go back as soon as the permit is dropped"]
pub struct Permit<'a> {
    limiter: &'a ConcurrencyLimiter,
    n: u64,
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.limiter.0.give_back(self.n);
    }
}

/// A [`Permit`] that keeps its limiter alive, and so has no lifetime.
#[derive(Debug)]
#[must_use = "the tokens go back as soon as the permit is dropped"]
pub struct OwnedPermit {
    limiter: Arc<ConcurrencyLimiter>,
    n: u64,
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.limiter.0.give_back(self.n);
    }
}

/// A refusal by a [`ConcurrencyLimiter`]. It has no retry time: that depends on the work in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Busy {
    remaining: u64,
    above: Option<AboveLimit>,
}

impl Busy {
    pub(crate) fn with(remaining: u64) -> Self {
        Self { remaining, above: None }
    }

    #[cfg(feature = "redis")]
    pub(crate) fn above_limit(n: u64, limit: u64) -> Self {
        Self { remaining: 0, above: Some(AboveLimit { n, limit }) }
    }

    /// The tokens that were free, which were too few.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.remaining
    }
}

impl fmt::Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.above {
            Some(AboveLimit { n, limit }) => {
                write!(f, "a permit for {n} never fits a limit of {limit} at once")
            }
            None => write!(f, "too much in progress at once: {} free", self.remaining),
        }
    }
}

impl std::error::Error for Busy {}
