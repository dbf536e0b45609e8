//! The calls of a [`RateLimiter`] that wait.

use super::RateLimiter;
use crate::bucket::{Denied, Status};
use crate::limiter::pieces::LongTake;
use crate::wait;
#[cfg(any(feature = "_async", atomic_limiter_loom))]
use std::sync::Arc;
use std::time::Duration;
#[cfg(feature = "_async")]
use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

impl RateLimiter {
    /// Waits for `n` tokens, first in first out.
    ///
    /// The first in line has its tokens set aside, so [`try_acquire`](Self::try_acquire) cannot
    /// starve it. If nobody is in line and the tokens are there, this is a lock-free take. It then
    /// still yields to tokio now and then, so a loop of such calls lets other tasks run.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// # #[tokio::main] async fn main() -> Result<(), Denied> {
    /// let limiter = RateLimiter::new(Quota::per_second(100).burst(1));
    /// for request in 0..3 {
    ///     limiter.acquire(1).await?;
    ///     println!("sending {request}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place in line and costs no tokens. The exception is a
    /// future whose tokens had already come when the quota was changed: they stay spent.
    ///
    /// A future that is kept but not polled keeps its place. It delays those behind it by no more
    /// than the time that its own tokens take to refill, and 5 ms. Waiters that are polled late
    /// can pass together: at most the burst, one take, and 5 ms of the rate.
    ///
    /// # Errors
    /// At once, if no wait would help: `n` is larger than the burst, or a total has run out.
    ///
    /// # Panics
    /// If it must sleep in a tokio runtime that has no timer, or anywhere else without the `futures`
    /// feature.
    #[cfg(feature = "_async")]
    #[inline]
    pub fn acquire(&self, n: u64) -> impl Future<Output = Result<Status, Denied>> + Send {
        wait::Acquire::new(self, n, None)
    }

    /// [`acquire`](Self::acquire) with a deadline, `timeout` from its first poll.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met, which is usually at once.
    #[cfg(feature = "_async")]
    #[inline]
    pub fn acquire_timeout(
        &self,
        n: u64,
        timeout: Duration,
    ) -> impl Future<Output = Result<Status, Denied>> + Send {
        wait::Acquire::new(self, n, Some(timeout))
    }

    /// [`acquire`](Self::acquire) as a future that has a name and no lifetime, to keep in a type of your
    /// own that is polled by hand.
    ///
    /// ```
    /// use atomic_limiter::{Denied, OwnedAcquire, RateLimiter, Status};
    /// use std::task::{Context, Poll, ready};
    /// use std::{pin::Pin, sync::Arc};
    ///
    /// struct Gate {
    ///     limiter: Arc<RateLimiter>,
    ///     wait: Option<OwnedAcquire>,
    /// }
    ///
    /// impl Gate {
    ///     fn poll_open(&mut self, context: &mut Context<'_>) -> Poll<Result<Status, Denied>> {
    ///         let wait = self.wait.get_or_insert_with(|| self.limiter.acquire_owned(1));
    ///         let answer = ready!(Pin::new(wait).poll(context));
    ///         self.wait = None;
    ///         Poll::Ready(answer)
    ///     }
    /// }
    /// ```
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    #[cfg(feature = "_async")]
    pub fn acquire_owned(self: &Arc<Self>, n: u64) -> OwnedAcquire {
        OwnedAcquire(wait::Acquire::new(self.clone(), n, None))
    }

    /// Waits for any number of tokens, even more than the burst. It pays in pieces at the quota's rate,
    /// and each piece waits its turn, so other callers pass in between.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// # #[tokio::main] async fn main() -> Result<(), Denied> {
    /// let bytes = RateLimiter::new(Quota::per_second(1_000_000).burst(1_000));
    /// assert!(bytes.acquire(20_000).await.is_err());
    /// bytes.acquire_in_pieces(20_000).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    /// Dropping the future gives back what has not refilled of the pieces that it has paid.
    ///
    /// # Errors
    /// As soon as the rest can never be paid, because a total has too few or the quota is zero.
    #[cfg(feature = "_async")]
    pub async fn acquire_in_pieces(&self, n: u64) -> Result<Status, Denied> {
        LongTake::new(self, n).wait().await
    }

    /// Blocks this thread until it has `n` tokens, first in first out. Threads and tasks share one
    /// line, with the same rules.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let limiter = RateLimiter::new(Quota::per_second(100).burst(1));
    /// for request in 0..3 {
    ///     limiter.acquire_blocking(1)?;
    ///     println!("sending {request}");
    /// }
    /// # Ok::<(), Denied>(())
    /// ```
    ///
    /// # Errors
    /// At once, if no wait would help: `n` is larger than the burst, or a total has run out.
    #[inline]
    pub fn acquire_blocking(&self, n: u64) -> Result<Status, Denied> {
        wait::block(self, n, None)
    }

    /// [`acquire_blocking`](Self::acquire_blocking) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met, which is usually at once.
    pub fn acquire_blocking_timeout(&self, n: u64, timeout: Duration) -> Result<Status, Denied> {
        wait::block(self, n, Some(timeout))
    }

    /// Blocks this thread until it has paid for any number of tokens, even more than the burst. It pays in
    /// pieces at the quota's rate, and other callers pass in between.
    ///
    /// # Errors
    /// As soon as the rest can never be paid, because a total has too few or the quota is zero.
    pub fn acquire_in_pieces_blocking(&self, n: u64) -> Result<Status, Denied> {
        LongTake::new(self, n).block()
    }
}

#[cfg(atomic_limiter_loom)]
impl RateLimiter {
    /// A wait that the loom models poll by hand. It gives `None` until it has an answer.
    pub fn waiter(self: &Arc<Self>, n: u64) -> impl FnMut() -> Option<bool> + use<> {
        wait::Waiter::by_hand(self.clone(), n)
    }
}

/// The future of [`RateLimiter::acquire_owned`]. It is `Send`, `Unpin` and `'static`.
#[cfg(feature = "_async")]
#[must_use = "futures do nothing unless polled"]
pub struct OwnedAcquire(wait::Acquire<Arc<RateLimiter>>);

#[cfg(feature = "_async")]
impl Future for OwnedAcquire {
    type Output = Result<Status, Denied>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context)
    }
}

#[cfg(feature = "_async")]
impl fmt::Debug for OwnedAcquire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedAcquire").finish_non_exhaustive()
    }
}
