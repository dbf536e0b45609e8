//! What a limiter allows, and the range that it can keep exactly.

mod error;
mod text;

pub use error::QuotaError;

use std::time::Duration;

pub(crate) const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

// These keep a bucket's capacity under 2^59 units, and the wrap of its time far off: see `word`.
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
pub struct Quota {
    /// Tokens that come back in each period. Zero makes this a total.
    pub(crate) count: u64,
    /// In nanoseconds.
    pub(crate) period: u64,
    pub(crate) burst: u64,
    pub(crate) window: bool,
}

impl Quota {
    /// `n` tokens a second, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_second(n: u64) -> Self {
        Self::literal(n, SECOND, n, false)
    }

    /// `n` tokens a minute, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_minute(n: u64) -> Self {
        Self::literal(n, MINUTE, n, false)
    }

    /// `n` tokens an hour, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_hour(n: u64) -> Self {
        Self::literal(n, HOUR, n, false)
    }

    /// `n` tokens in 24 hours, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_day(n: u64) -> Self {
        Self::literal(n, DAY, n, false)
    }

    /// A stock of `n` tokens that never refills.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn total(n: u64) -> Self {
        Self::literal(0, SECOND, n, false)
    }

    /// `n` tokens in each `period`, with a burst of `n`.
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
    #[must_use]
    #[track_caller]
    pub const fn burst(self, n: u64) -> Self {
        Self::literal(self.count, self.period, n, self.window)
    }

    /// [`burst`](Self::burst) for a number that comes from input.
    ///
    /// # Errors
    /// If `n` is past the [range](Quota#range).
    pub fn try_burst(self, n: u64) -> Result<Self, QuotaError> {
        Self::checked(self.count, self.period.into(), n, self.window)
    }

    /// Refills once a period, counted from the limiter's creation, instead of steadily.
    /// No window then passes more than the burst. A total stays a total.
    #[must_use]
    pub const fn fixed_window(self) -> Self {
        Self::literal(self.count, self.period, self.burst, true)
    }

    /// The tokens that one period brings. A window's come at once, so the burst caps them.
    pub(crate) fn refill(self) -> u64 {
        if self.window { self.count.min(self.burst) } else { self.count }
    }

    #[track_caller]
    const fn literal(count: u64, period: u64, burst: u64, window: bool) -> Self {
        match Self::build(count, period as u128, burst, window) {
            Ok(quota) => quota,
            Err(rule) => panic!("{}", rule),
        }
    }

    fn checked(count: u64, period: u128, burst: u64, window: bool) -> Result<Self, QuotaError> {
        Self::build(count, period, burst, window).map_err(|rule| {
            let period = text::Period(period);
            QuotaError::new(format!("{count}/{period} burst {burst} is out of range: {rule}"))
        })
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
            Ok(Self { count, period: SECOND, burst, window: false })
        } else if burst as u128 * period > count as u128 * MAX_REFILL_TIME as u128 {
            Err("the burst must refill within five years")
        } else {
            Ok(Self { count, period: period as u64, burst, window })
        }
    }
}
