//! What a limiter allows, and the range that it can keep exactly.

mod error;
#[cfg(feature = "std")]
mod parse;
mod period;

pub use error::QuotaError;
pub(crate) use period::{SECOND, nanos};

use core::fmt;
use core::time::Duration;
use error::Kind;
use period::{DAY, HOUR, MINUTE, Period};

// These keep a bucket's capacity under 2^59 units, and the wrap of its time far off: see
// `bucket/word.rs`.
const MAX_TOKENS: u64 = 400_000_000_000_000_000;
const MAX_TOKENS_PER_NANOSECOND: u128 = 100;
const MAX_PERIOD: u64 = 366 * DAY;
const MAX_REFILL_TIME: u64 = 5 * MAX_PERIOD;

/// How many tokens a bucket holds, and how they come back.
///
/// | Shape | In code | As text |
/// | --- | --- | --- |
/// | A steady rate with a burst | `Quota::per_second(10).burst(20)` | `10/s burst 20` |
/// | A fixed window | `Quota::per_minute(60).fixed_window()` | `60/min fixed window` |
/// | A total that never refills | `Quota::total(100)` | `100 total` |
///
/// ```
/// use atomic_limiter::Quota;
///
/// const LOGIN: Quota = Quota::per_minute(5).burst(10);
/// assert_eq!("5 per minute, burst 10".parse(), Ok(LOGIN));
/// assert_eq!(LOGIN.to_string(), "5/min burst 10");
/// ```
///
/// # Range
///
/// A rate is at most 10<sup>11</sup> a second, a period from 1 ns to 366 days, a count or burst at
/// most 4 × 10<sup>17</sup>, and an empty bucket must refill within five years. The `const`
/// constructors are for literals and panic past that range. For input use [`Quota::new`],
/// [`Quota::try_burst`] or `parse`, which return a [`QuotaError`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[must_use]
pub struct Quota {
    pub(crate) shape: Shape,
    pub(crate) burst: u64,
}

/// How tokens come back. A count is at least one, and a period is in nanoseconds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    /// `count` tokens in each period, one at a time.
    Steady { count: u64, period: u64 },
    /// `count` tokens at the start of each period, all at once.
    Window { count: u64, period: u64 },
    /// Never.
    Total,
}

impl Quota {
    /// `n` tokens a second, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_second(n: u64) -> Self {
        Self::literal(n, SECOND as u128, n, false)
    }

    /// `n` tokens a minute, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_minute(n: u64) -> Self {
        Self::literal(n, MINUTE as u128, n, false)
    }

    /// `n` tokens an hour, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_hour(n: u64) -> Self {
        Self::literal(n, HOUR as u128, n, false)
    }

    /// `n` tokens in 24 hours, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_day(n: u64) -> Self {
        Self::literal(n, DAY as u128, n, false)
    }

    /// A stock of `n` tokens that never refills.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn total(n: u64) -> Self {
        Self::literal(0, SECOND as u128, n, false)
    }

    /// `n` tokens in each `period`, with a burst of `n`.
    ///
    /// ```
    /// # use {atomic_limiter::Quota, std::time::Duration};
    /// const STATUS_CALLS: Quota = Quota::per_period(5, Duration::from_secs(15));
    /// assert_eq!(STATUS_CALLS.to_string(), "5/15s");
    /// ```
    ///
    /// # Panics
    /// If the count, the period or the rate is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_period(n: u64, period: Duration) -> Self {
        Self::literal(n, period.as_nanos(), n, false)
    }

    /// [`per_period`](Self::per_period) for numbers that come from input.
    ///
    /// ```
    /// # use {atomic_limiter::Quota, std::time::Duration};
    /// assert_eq!(Quota::new(100, Duration::from_secs(300)), "100 per 5 minutes".parse());
    /// assert!(Quota::new(100, Duration::ZERO).is_err());
    /// ```
    ///
    /// # Errors
    /// If the count, the period or the rate is past the [range](Quota#range).
    pub fn new(n: u64, period: Duration) -> Result<Self, QuotaError> {
        Self::checked(n, period.as_nanos(), n, false)
    }

    /// Sets how many tokens the bucket holds, which is also the largest single take.
    /// A burst of zero admits nothing.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn burst(self, n: u64) -> Self {
        Self::literal(self.count(), self.period_nanos() as u128, n, self.is_fixed_window())
    }

    /// [`burst`](Self::burst) for a number that comes from input.
    ///
    /// # Errors
    /// If `n` is past the [range](Quota#range).
    pub fn try_burst(self, n: u64) -> Result<Self, QuotaError> {
        Self::checked(self.count(), self.period_nanos().into(), n, self.is_fixed_window())
    }

    /// Refills once a period, counted from the limiter's creation, instead of steadily.
    /// No window then passes more than the burst. A total stays a total.
    pub const fn fixed_window(self) -> Self {
        Self::literal(self.count(), self.period_nanos() as u128, self.burst, true)
    }

    /// The tokens that come back in each period. It is zero for a total.
    ///
    /// ```
    /// # use {atomic_limiter::Quota, std::time::Duration};
    /// let quota = Quota::per_minute(60).burst(10);
    /// assert_eq!((quota.count(), quota.period()), (60, Some(Duration::from_secs(60))));
    /// assert_eq!((quota.burst_size(), quota.is_fixed_window()), (10, false));
    /// assert_eq!((Quota::total(5).count(), Quota::total(5).period()), (0, None));
    /// ```
    #[must_use]
    pub const fn count(self) -> u64 {
        match self.shape {
            Shape::Steady { count, .. } | Shape::Window { count, .. } => count,
            Shape::Total => 0,
        }
    }

    /// The time in which [`count`](Self::count) tokens come back, or `None` for a total.
    #[must_use]
    pub const fn period(self) -> Option<Duration> {
        match self.shape {
            Shape::Total => None,
            _ => Some(Duration::from_nanos(self.period_nanos())),
        }
    }

    /// The tokens in a full bucket.
    #[must_use]
    pub const fn burst_size(self) -> u64 {
        self.burst
    }

    /// Whether the tokens of a period come back all at once.
    #[must_use]
    pub const fn is_fixed_window(self) -> bool {
        matches!(self.shape, Shape::Window { .. })
    }

    /// A total counts as no tokens a second.
    pub(crate) const fn period_nanos(self) -> u64 {
        match self.shape {
            Shape::Steady { period, .. } | Shape::Window { period, .. } => period,
            Shape::Total => SECOND,
        }
    }

    /// The tokens that one period really brings. A window's come at once, so the burst caps them.
    pub(crate) const fn tokens_per_period(self) -> u64 {
        match self.shape {
            Shape::Window { count, .. } if count > self.burst => self.burst,
            _ => self.count(),
        }
    }

    /// The nanoseconds in which an empty bucket fills, or `None` if no token ever comes.
    #[cfg(feature = "std")]
    pub(crate) fn refill_time(self) -> Option<u64> {
        match self.shape {
            _ if self.burst == 0 => None,
            Shape::Steady { count, period } => {
                Some((u128::from(self.burst) * u128::from(period)).div_ceil(count.into()) as u64)
            }
            Shape::Window { count, period } => Some(self.burst.div_ceil(count) * period),
            Shape::Total => None,
        }
    }

    #[track_caller]
    const fn literal(count: u64, period: u128, burst: u64, window: bool) -> Self {
        match Self::build(count, period, burst, window) {
            Ok(quota) => quota,
            Err(rule) => panic!("{}", rule),
        }
    }

    fn checked(count: u64, period: u128, burst: u64, window: bool) -> Result<Self, QuotaError> {
        Self::build(count, period, burst, window)
            .map_err(|rule| QuotaError(Kind::OutOfRange { count, period, burst, rule }))
    }

    /// The error is the rule that was broken.
    const fn build(
        count: u64,
        period: u128,
        burst: u64,
        window: bool,
    ) -> Result<Self, &'static str> {
        if period == 0 || period > MAX_PERIOD as u128 {
            Err("the period must be from 1 ns to 366 days")
        } else if count as u128 > period * MAX_TOKENS_PER_NANOSECOND {
            Err("the rate must be at most 100_000_000_000 a second")
        } else if count > MAX_TOKENS || burst > MAX_TOKENS {
            Err("the count and the burst must be at most 400_000_000_000_000_000")
        } else if count == 0 {
            Ok(Self { shape: Shape::Total, burst })
        } else if burst as u128 * period > count as u128 * MAX_REFILL_TIME as u128 {
            Err("the burst must refill within five years")
        } else if window {
            Ok(Self { shape: Shape::Window { count, period: period as u64 }, burst })
        } else {
            Ok(Self { shape: Shape::Steady { count, period: period as u64 }, burst })
        }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Shape::Steady { count, period } | Shape::Window { count, period }) = self.shape else {
            return write!(f, "{} total", self.burst);
        };
        write!(f, "{count}/{}", Period(period.into()))?;
        if self.burst != count {
            write!(f, " burst {}", self.burst)?;
        }
        if self.is_fixed_window() {
            f.write_str(" fixed window")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quota({self})")
    }
}
