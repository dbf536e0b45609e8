//! The word by itself, for callers who bring their own rate and time.

use super::cas::{self, WordOutcome};
use super::operation::{Operation, plain_answer, plain_tokens};
use super::scale::Scale;
use super::status::{Denied, Status};
use crate::quota::{Quota, QuotaError, Shape, nanos};
use crate::sync::AtomicU64;
use core::fmt;
use core::sync::atomic::Ordering::Release;
use core::time::Duration;

/// A token bucket in eight bytes. It is the word and the loop of a `RateLimiter`, with no quota,
/// clock or line of waiters: each call is given the [`Rate`] and a function that tells the time.
///
/// ```
/// use atomic_limiter::{AtomicBucket, Quota, Rate};
/// use std::time::Instant;
///
/// const MESSAGES: Rate = Rate::new(Quota::per_minute(60).burst(2));
/// static BUCKET: AtomicBucket = AtomicBucket::new();
///
/// let start = Instant::now();
/// let now = || start.elapsed();
/// assert!(BUCKET.try_acquire(&MESSAGES, now, 2).is_ok());
/// assert!(BUCKET.try_acquire(&MESSAGES, now, 1).is_err());
/// ```
///
/// It needs neither `std` nor an allocator. It has the layout of an `AtomicU64`, and all zeros is
/// a full bucket under any rate, so it can live in zeroed memory that processes share.
///
/// # What the caller must keep to
///
/// - **Give a bucket the same rate in every call.** The word means nothing under another one. To
///   change it, [`reset`](Self::reset) the bucket while nobody else is using it.
/// - **Use one clock that does not go back,** with any start that you like. Fixed windows are
///   counted from its zero. If it does step back a little, takes are refused for that much longer.
/// - **Read the clock inside the function.** It is called after the word is loaded, and again for
///   each retry. A time that was read earlier creates no tokens, but under contention it can
///   refuse some that are there.
///
/// Breaking these gives wrong answers, and never a panic.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct AtomicBucket(AtomicU64);

/// A [`Quota`] made ready for an [`AtomicBucket`]. Making one takes a few divisions, so make it
/// once and share it among all the buckets.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Rate {
    quota: Quota,
    scale: Scale,
}

impl Rate {
    /// Prepares `quota`. For one that comes from input, use `try_from`.
    ///
    /// # Panics
    /// If it is a sliding window or follows the calendar, which an [`AtomicBucket`] cannot.
    #[track_caller]
    pub const fn new(quota: Quota) -> Self {
        match Self::why_not(quota) {
            None => Self { quota, scale: Scale::new(quota) },
            Some(reason) => panic!("{}", reason),
        }
    }

    /// The quota that it was made from.
    pub const fn quota(&self) -> Quota {
        self.quota
    }

    const fn why_not(quota: Quota) -> Option<&'static str> {
        match quota.shape {
            Shape::Sliding { .. } => Some(
                "an AtomicBucket cannot hold a sliding window, which needs more than eight bytes; \
                 use a RateLimiter",
            ),
            Shape::Calendar { .. } => Some(
                "an AtomicBucket cannot hold a calendar window, since it does not know the date; \
                 use a RateLimiter",
            ),
            _ => None,
        }
    }
}

impl TryFrom<Quota> for Rate {
    type Error = QuotaError;

    fn try_from(quota: Quota) -> Result<Self, QuotaError> {
        Self::why_not(quota).map_or_else(|| Ok(Self::new(quota)), |why| Err(QuotaError::unfit(why)))
    }
}

impl fmt::Debug for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rate({})", self.quota)
    }
}

impl AtomicBucket {
    /// A full bucket.
    #[cfg(not(atomic_limiter_loom))]
    #[must_use]
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Takes `n` tokens now, or none.
    ///
    /// # Errors
    /// If the tokens are not there.
    #[inline(always)]
    pub fn try_acquire(
        &self,
        rate: &Rate,
        now: impl Fn() -> Duration,
        n: u64,
    ) -> Result<Status, Denied> {
        plain_answer(self.apply(rate, now, Operation::Take(n)), n).map(|level| level.status())
    }

    /// Takes as many of `n` tokens as there are, and returns how many that was.
    pub fn acquire_up_to(&self, rate: &Rate, now: impl Fn() -> Duration, n: u64) -> u64 {
        plain_tokens(self.apply(rate, now, Operation::TakeUpTo(n)))
    }

    /// Charges for work that is already done, going into debt by up to one burst. Returns the
    /// tokens that it could *not* charge.
    pub fn charge(&self, rate: &Rate, now: impl Fn() -> Duration, n: u64) -> u64 {
        n - plain_tokens(self.apply(rate, now, Operation::Charge(n)))
    }

    /// Looks at the bucket without taking.
    #[must_use]
    pub fn status(&self, rate: &Rate, now: impl Fn() -> Duration) -> Status {
        let (Ok((level, _)) | Err(level)) = self.apply(rate, now, Operation::Look);
        level.status()
    }

    /// Gives `n` tokens back, stopping at the burst.
    pub fn refund(&self, rate: &Rate, now: impl Fn() -> Duration, n: u64) {
        let _ = self.apply(rate, now, Operation::Refund(n));
    }

    /// Fills the bucket and forgives any debt.
    pub fn reset(&self) {
        self.0.store(0, Release);
    }

    #[inline(always)]
    fn apply(
        &self,
        rate: &Rate,
        now: impl Fn() -> Duration,
        operation: Operation,
    ) -> WordOutcome<u64> {
        let apply = core::convert::identity(
            #[inline(always)]
            move |level| operation.apply(level),
        );
        if rate.quota.is_unlimited() {
            return cas::unlimited(0, apply);
        }
        cas::update(
            &self.0,
            move || Some(nanos(now())),
            move |_, _| Some(rate.scale),
            operation.wanted(),
            apply,
        )
    }
}
