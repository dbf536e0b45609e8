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
    pub(crate) waits: Waits,
    /// The nanoseconds that its call spent in line.
    pub(crate) waited: u64,
}

/// How the times of a [`Status`] are found.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "keyed"), allow(dead_code))]
pub(crate) enum Waits {
    /// From what is missing, when they are asked for.
    ByRefill,
    /// They depend on more than that, so they were worked out with the status. `until_enough` is for the take
    /// that it was made for. Neither means anything if the tokens never come.
    Known { until_enough: u64, until_full: u64, is_paused: bool },
    /// The bucket's key could not be stored, and nothing says when it can.
    NoRoom,
}

/// What a take must leave in its bucket.
#[cfg(feature = "keyed")]
#[derive(Clone, Copy)]
pub(crate) struct Reserve {
    /// How much must stay, in 65,536ths of what the same take would leave in a full bucket.
    pub(crate) parts: u16,
    /// A smaller take is judged as if it were of so many tokens, up to half of the burst.
    pub(crate) large: u64,
}

/// Why a take was refused.
///
/// ```
/// # use atomic_limiter::*;
/// let stock = RateLimiter::new(Quota::total(10)).starting_with(3);
/// assert_eq!(stock.try_acquire(4).unwrap_err().reason(), Reason::Spent);
/// assert_eq!(stock.try_acquire(11).unwrap_err().reason(), Reason::AboveBurst);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The tokens are not there yet, or waiters are ahead of this take. It has a retry time.
    TooSoon,
    /// The bucket is paused. It has a retry time.
    Paused,
    /// The take is larger than the burst, as any is under a quota of zero.
    AboveBurst,
    /// A total has too few left.
    Spent,
    /// A keyed limiter is at its cap, and no key can make room for this one.
    NoRoom,
}

impl Status {
    /// The whole tokens left. Zero while the bucket is in debt or paused.
    #[must_use]
    #[inline]
    pub fn remaining(&self) -> u64 {
        if self.is_paused() { 0 } else { self.tokens() }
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
        let by_refill = self.refill.time_for(self.missing, self.phase)?;
        match self.waits {
            Waits::ByRefill => Some(Duration::from_nanos(by_refill)),
            Waits::Known { until_full, .. } => Some(Duration::from_nanos(until_full)),
            Waits::NoRoom => None,
        }
    }

    /// How long the call spent in line, on the limiter's clock. It is zero if its tokens were there.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let limiter = RateLimiter::new(Quota::per_second(10).burst(1));
    /// assert!(limiter.acquire_blocking(1)?.waited().is_zero());
    /// println!("held up for {:?}", limiter.acquire_blocking(1)?.waited());
    /// # Ok::<(), Denied>(())
    /// ```
    #[must_use]
    pub fn waited(&self) -> Duration {
        Duration::from_nanos(self.waited)
    }

    /// Whether the bucket is paused, as that of a client who is blocked is.
    #[must_use]
    #[inline]
    pub fn is_paused(&self) -> bool {
        matches!(self.waits, Waits::Known { is_paused: true, .. })
    }

    /// The whole tokens in the bucket, even if it is paused.
    #[inline]
    pub(crate) fn tokens(&self) -> u64 {
        self.capacity.saturating_sub(self.missing) >> self.token.trailing_zeros()
    }

    /// The whole tokens that it lacks of being full, debt and all.
    #[cfg(feature = "_http")]
    pub(crate) fn used(&self) -> u64 {
        self.missing.div_ceil(self.token)
    }

    /// Whether waiting brings the bucket any tokens.
    #[cfg(feature = "std")]
    pub(crate) fn refills(&self) -> bool {
        self.refill != Refill::Never
    }

    /// What a take of `wanted` tokens is told, if this bucket is paused for another `rest` nanoseconds.
    #[cfg(feature = "redis")]
    pub(crate) fn paused_for(self, rest: u64, wanted: u64) -> Self {
        let until_enough = self.deny(wanted).wait().unwrap_or(0).max(rest);
        let until_full = self.reset_after().map_or(0, crate::quota::nanos).max(rest);
        Self { waits: Waits::Known { until_enough, until_full, is_paused: true }, ..self }
    }

    /// The bucket as a take of `n` sees it, which must leave a reserve. A full bucket has room for any take that fits it.
    #[cfg(feature = "keyed")]
    #[inline(always)]
    pub(crate) fn leaving(self, n: u64, Reserve { parts, large }: Reserve) -> Self {
        if self.refill == Refill::Never {
            return self;
        }
        let cost = n.saturating_mul(self.token);
        let judged = large.saturating_mul(self.token).min(self.capacity / 2).max(cost);
        let reserved = (u128::from(self.capacity.saturating_sub(judged)) * u128::from(parts)) >> 16;
        Self { missing: self.missing + (judged - cost) + reserved as u64, ..self }
    }

    /// What a take of `n` is told by a bucket whose burst will grow to fit it in `wait` nanoseconds.
    #[cfg(feature = "keyed")]
    pub(crate) fn too_small_for(self, n: u64, wait: u64) -> Self {
        let waits = Waits::Known { until_enough: wait, until_full: wait, is_paused: false };
        let capacity = n.saturating_mul(self.token);
        Self { capacity, missing: capacity, waits, ..self }
    }

    #[inline]
    pub(crate) fn deny(self, wanted: u64) -> Denied {
        Denied { status: self, wanted }
    }

    /// What a take of `wanted` tokens is told, if this bucket has waiters. It will be as `tail` when the last of
    /// them has passed, in `ahead` nanoseconds.
    #[cfg(feature = "redis")]
    pub(crate) fn behind(self, tail: Self, ahead: u64, wanted: u64) -> Self {
        if ahead == 0 {
            return core::cmp::max_by_key(tail, self, |status| status.missing);
        }
        let until_enough = ahead.saturating_add(tail.deny(wanted).wait().unwrap_or(0));
        let until_full = ahead.saturating_add(tail.reset_after().map_or(0, crate::quota::nanos));
        // A total has waiters only in a pause, and whether it will have the tokens depends on what they leave.
        let missing = if self.refills() { self.missing.max(self.capacity) } else { tail.missing };
        Self { missing, waits: Waits::Known { until_enough, until_full, is_paused: false }, ..self }
    }

    /// The whole seconds until there is one more token, or else until the bucket is full. They are rounded up.
    #[cfg(feature = "_http")]
    #[inline(always)]
    pub(crate) fn seconds_until(&self, next_token: bool) -> Option<u64> {
        let is_soon = |whole: u64| self.missing <= whole.saturating_mul(crate::quota::SECOND);
        // This spares most responses a long division.
        if matches!((self.waits, self.refill), (Waits::ByRefill, Refill::Steady { whole, .. }) if is_soon(whole))
        {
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
    /// no wait will help, and [`reason`](Self::reason) says why.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.wait().map(Duration::from_nanos)
    }

    /// Why the take was refused. If it could never pass, this says so even during a pause.
    #[must_use]
    pub fn reason(&self) -> Reason {
        match self.wait() {
            Some(_) if self.status.is_paused() => Reason::Paused,
            Some(_) => Reason::TooSoon,
            None if self.wanted > self.limit() => Reason::AboveBurst,
            None if matches!(self.status.waits, Waits::NoRoom) => Reason::NoRoom,
            None => Reason::Spent,
        }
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
    #[inline]
    pub(crate) fn wait(&self) -> Option<u64> {
        let Status { refill, phase, token, missing, waits, .. } = self.status;
        let spare = self.limit().checked_sub(self.wanted)?;
        let by_refill = refill.time_for(missing.saturating_sub(spare * token), phase)?;
        match waits {
            Waits::ByRefill => Some(by_refill),
            Waits::Known { until_enough, .. } => Some(until_enough),
            Waits::NoRoom => None,
        }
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
        let wait = self.retry_after().unwrap_or_default();
        let limit = self.limit();
        f.write_str("rate limited: ")?;
        match self.reason() {
            Reason::TooSoon => write!(f, "retry in {wait:?}"),
            Reason::Paused => write!(f, "paused, retry in {wait:?}"),
            Reason::AboveBurst => {
                write!(f, "a take of {} never fits a burst of {limit}", self.wanted)
            }
            Reason::Spent => {
                write!(
                    f,
                    "{} left of a total of {limit}, which never refills",
                    self.status.tokens()
                )
            }
            Reason::NoRoom => f.write_str("no room for another key, since max_keys are held"),
        }
    }
}

impl core::error::Error for Denied {}
