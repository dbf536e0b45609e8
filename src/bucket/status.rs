//! A limiter's answers. They hold raw units, and divide only when asked.

use super::refill::Refill;
use core::fmt;
use core::time::Duration;

/// A bucket as one call left it.
///
/// ```
/// # use {atomic_limiter::*, std::time::Duration};
/// let limiter = RateLimiter::with_clock(Quota::per_second(10), Clock::manual());
/// let status = limiter.try_acquire(3)?;
/// assert_eq!((status.remaining(), status.limit()), (7, 10));
/// assert_eq!(status.reset_after(), Some(Duration::from_millis(300)));
/// # Ok::<(), Denied>(())
/// ```
#[derive(Clone, Copy)]
pub struct Status {
    pub(crate) refill: Refill,
    /// The progress towards the next refill, as [`Refill::position`] gives it.
    pub(crate) phase: u64,
    /// Units in a token: a power of two.
    pub(crate) token: u64,
    /// Units in the burst.
    pub(crate) capacity: u64,
    /// Units until the bucket is full.
    pub(crate) missing: u64,
}

impl Status {
    /// The whole tokens left. Zero while the bucket is in debt or paused.
    #[must_use]
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.capacity.saturating_sub(self.missing) >> self.token.trailing_zeros()
    }

    /// The tokens in a full bucket: the quota's burst.
    #[must_use]
    #[inline]
    pub fn limit(&self) -> u64 {
        self.capacity >> self.token.trailing_zeros()
    }

    /// The time until the bucket is full and any pause is over, or `None` for a total that has been
    /// drawn on.
    #[must_use]
    pub fn reset_after(&self) -> Option<Duration> {
        let time = match self.refill {
            Refill::Paused { until_full, .. } => until_full.map(u64::from),
            refill => refill.time_for(self.missing, self.phase),
        };
        time.map(Duration::from_nanos)
    }

    #[inline]
    pub(crate) fn deny(self, wanted: u64) -> Denied {
        Denied { status: self, wanted }
    }

    /// The refusal of a take that must leave `ahead` tokens for others.
    #[cfg(all(feature = "redis", feature = "_http"))]
    pub(crate) fn deny_behind(self, ahead: u64, wanted: u64) -> Denied {
        Self { missing: self.missing.saturating_add(ahead.saturating_mul(self.token)), ..self }
            .deny(wanted)
    }

    /// The whole seconds until there is one more token, or else until the bucket is full. They are rounded up.
    #[cfg(feature = "_http")]
    #[inline(always)]
    pub(crate) fn seconds_until(&self, next_token: bool) -> Option<u64> {
        let is_soon = |whole: u64| self.missing <= whole.saturating_mul(crate::quota::SECOND);
        // This spares most responses a long division.
        if matches!(self.refill, Refill::Steady { whole, .. } if is_soon(whole)) {
            return Some(self.missing.min(1));
        }
        let wanted = self.limit().min(self.remaining().saturating_add(1));
        let time = if next_token { self.deny(wanted).retry_after() } else { self.reset_after() }?;
        Some(time.as_secs() + u64::from(time.subsec_nanos() > 0))
    }

    fn parts(&self) -> (u64, u64, Option<Duration>) {
        (self.remaining(), self.limit(), self.reset_after())
    }
}

impl PartialEq for Status {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Status {}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Status")
            .field("remaining", &self.remaining())
            .field("limit", &self.limit())
            .field("reset_after", &self.reset_after())
            .finish()
    }
}

/// A take that was refused. It cost nothing.
///
/// ```
/// # use {atomic_limiter::*, std::time::Duration};
/// let limiter = RateLimiter::with_clock(Quota::per_second(10), Clock::manual());
/// limiter.try_acquire(10)?;
/// assert_eq!(limiter.try_acquire(2).unwrap_err().retry_after(), Some(Duration::from_millis(200)));
/// assert_eq!(limiter.try_acquire(11).unwrap_err().retry_after(), None);
/// # Ok::<(), Denied>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
// In this order, a `Result<Status, Denied>` gets a plain tag, which is quicker to set and to test.
#[repr(C)]
pub struct Denied {
    wanted: u64,
    pub(crate) status: Status,
}

impl Denied {
    /// How long until the same take would pass, if nobody else takes meanwhile. `None` means that
    /// no wait will help: it is larger than the burst, or a total has run out.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.wait().map(Duration::from_nanos)
    }

    /// The whole tokens left, which were too few.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.status.remaining()
    }

    /// The tokens in a full bucket: the quota's burst.
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.status.limit()
    }

    /// As [`Status::reset_after`].
    #[must_use]
    pub fn reset_after(&self) -> Option<Duration> {
        self.status.reset_after()
    }

    /// [`retry_after`](Self::retry_after) in nanoseconds.
    pub(crate) fn wait(&self) -> Option<u64> {
        let Status { refill, phase, token, missing, .. } = self.status;
        let spare = self.limit().checked_sub(self.wanted)?;
        refill.time_for(missing.saturating_sub(spare * token), phase)
    }
}

impl fmt::Debug for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Denied")
            .field("remaining", &self.remaining())
            .field("limit", &self.limit())
            .field("retry_after", &self.retry_after())
            .finish()
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (wanted, limit, left) = (self.wanted, self.limit(), self.remaining());
        match self.retry_after() {
            Some(wait) if matches!(self.status.refill, Refill::Paused { .. }) => {
                write!(f, "rate limited: paused, retry in {wait:?}")
            }
            Some(wait) => write!(f, "rate limited: retry in {wait:?}"),
            None if wanted > limit => {
                write!(f, "rate limited: a take of {wanted} never fits a burst of {limit}")
            }
            None => {
                write!(f, "rate limited: {left} left of a total of {limit}, which never refills")
            }
        }
    }
}

impl core::error::Error for Denied {}
