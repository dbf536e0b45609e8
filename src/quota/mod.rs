//! What a limiter allows, and the range that it can keep exactly.

mod calendar;
mod error;
#[cfg(feature = "std")]
mod float;
#[cfg(feature = "std")]
mod number;
#[cfg(feature = "std")]
mod parse;
mod period;
#[cfg(feature = "std")]
mod start;
#[cfg(feature = "std")]
mod text;

pub use calendar::Calendar;
pub(crate) use calendar::Edges;
pub use error::QuotaError;
#[cfg(any(feature = "client", all(feature = "serde", feature = "_http")))]
pub(crate) use period::parse_duration;
pub(crate) use period::{MINUTE, SECOND, nanos};

use calendar::{ONLY_A_CALENDAR_HAS_A_TIME, ONLY_A_MONTH_HAS_A_DAY};
use core::fmt;
use core::time::Duration;
use error::Kind;
use period::{DAY, HOUR, MILLISECOND, Period};

// These keep a bucket's capacity under 2^59 units, and the wrap of its time far off: see
// `bucket/word.rs`.
pub(crate) const MAX_TOKENS: u64 = 400_000_000_000_000_000;
const MAX_TOKENS_PER_NANOSECOND: u128 = 100;
const MAX_PERIOD: u64 = 366 * DAY;
const MAX_REFILL_TIME: u64 = 5 * MAX_PERIOD;

const CALENDAR_CANNOT_SLIDE: &str =
    "a calendar window cannot slide; give the length instead, as in \"1000/30days sliding window\"";

/// How many tokens a bucket holds, and how they come back.
///
/// | Shape | In code | As text |
/// | --- | --- | --- |
/// | A steady rate with a burst | `Quota::per_second(10).burst(20)` | `10/s burst 20` |
/// | A sliding window | `Quota::per_minute(60).sliding_window()` | `60/min sliding window` |
/// | A fixed window | `Quota::per_minute(60).fixed_window()` | `60/min fixed window` |
/// | A calendar window | `Quota::per_calendar(1_000, Calendar::Day)` | `1000 per calendar day` |
/// | A billing month | `Quota::per_calendar(1_000, Calendar::Month).on_day(20)` | `1000/month on day 20` |
/// | A total that never refills | `Quota::total(100)` | `100 total` |
/// | No limit | `Quota::unlimited()` | `unlimited` |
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
/// most 4 × 10<sup>17</sup>, and an empty bucket must refill within five years. A sliding
/// window's period is a whole number of milliseconds. The `const` constructors are for literals and
/// panic past that range. For input use [`Quota::new`],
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
    /// Each token a period after it was taken. The burst is the count.
    Sliding { count: u64, period: u64 },
    /// `count` tokens at the start of each window of the calendar, all at once.
    Calendar { count: u64, edges: Edges },
    /// Never.
    Total,
    /// They never go. The burst is `u64::MAX`.
    Unlimited,
}

/// A shape without its numbers.
#[derive(Clone, Copy)]
enum Form {
    Steady,
    Window,
    Sliding,
    Calendar(Edges),
    Unlimited,
}

impl Quota {
    /// `n` tokens a second, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_second(n: u64) -> Self {
        Self::literal(n, SECOND as u128, n, Form::Steady)
    }

    /// `n` tokens a minute, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_minute(n: u64) -> Self {
        Self::literal(n, MINUTE as u128, n, Form::Steady)
    }

    /// `n` tokens an hour, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_hour(n: u64) -> Self {
        Self::literal(n, HOUR as u128, n, Form::Steady)
    }

    /// `n` tokens in 24 hours, with a burst of `n`.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_day(n: u64) -> Self {
        Self::literal(n, DAY as u128, n, Form::Steady)
    }

    /// A stock of `n` tokens that never refills.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn total(n: u64) -> Self {
        Self::literal(0, SECOND as u128, n, Form::Steady)
    }

    /// `n` tokens in each hour, day, week, month or year of the calendar, by UTC. They all come back
    /// when the next one begins. [`on_day`](Self::on_day) and [`at`](Self::at) move that moment.
    ///
    /// ```
    /// # use atomic_limiter::{Calendar, Quota};
    /// assert_eq!("1000/month".parse(), Ok(Quota::per_calendar(1_000, Calendar::Month)));
    /// ```
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range).
    #[track_caller]
    pub const fn per_calendar(n: u64, unit: Calendar) -> Self {
        Self::literal(n, unit.longest() as u128, n, Form::Calendar(Edges::of(unit)))
    }

    /// No limit: every take passes, and none is counted. Use it to switch a limit off. Switching back
    /// finds the earlier bucket, refilled for the time between.
    pub const fn unlimited() -> Self {
        Self { shape: Shape::Unlimited, burst: u64::MAX }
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
        Self::literal(n, period.as_nanos(), n, Form::Steady)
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
        Self::checked(n, period.as_nanos(), n, Form::Steady)
    }

    /// Sets how many tokens the bucket holds, which is also the largest single take.
    /// A burst of zero admits nothing.
    ///
    /// # Panics
    /// If `n` is past the [range](Quota#range), or the quota is unlimited or a sliding window of
    /// another count.
    #[track_caller]
    pub const fn burst(self, n: u64) -> Self {
        Self::literal(self.count(), self.period_nanos() as u128, n, self.form())
    }

    /// [`burst`](Self::burst) for a number that comes from input.
    ///
    /// # Errors
    /// Where [`burst`](Self::burst) would panic.
    pub fn try_burst(self, n: u64) -> Result<Self, QuotaError> {
        Self::checked(self.count(), self.period_nanos().into(), n, self.form())
    }

    /// Refills once a period, counted from the limiter's creation, instead of steadily. No window then
    /// passes more than the burst, but the end of one and the start of the next can each pass that
    /// much. A total, a calendar window and no limit stay as they are.
    pub const fn fixed_window(self) -> Self {
        match self.shape {
            Shape::Steady { count, period } | Shape::Sliding { count, period } => {
                Self::literal(count, period as u128, self.burst, Form::Window)
            }
            _ => self,
        }
    }

    /// Never passes more than the count in *any* stretch of one period. Each token comes back a period
    /// after it was taken, or up to 5% later. A total and no limit stay as they are.
    ///
    /// ```
    /// # use {atomic_limiter::*, std::time::Duration};
    /// let clock = Clock::manual();
    /// let limiter = RateLimiter::with_clock(Quota::per_minute(100).sliding_window(), clock.clone());
    /// clock.advance(Duration::from_secs(59));
    /// assert_eq!(limiter.acquire_up_to(1_000), 100);
    /// clock.advance(Duration::from_secs(59));
    /// assert_eq!(limiter.acquire_up_to(1_000), 0);
    /// clock.advance(Duration::from_secs(2));
    /// assert_eq!(limiter.acquire_up_to(1_000), 100);
    /// ```
    ///
    /// # Panics
    /// If the burst is not the count, the period is not a whole number of milliseconds, or the quota
    /// follows the calendar.
    #[track_caller]
    pub const fn sliding_window(self) -> Self {
        match self.shape {
            Shape::Total | Shape::Unlimited => self,
            Shape::Calendar { .. } => panic!("{}", CALENDAR_CANNOT_SLIDE),
            _ => {
                Self::literal(self.count(), self.period_nanos() as u128, self.burst, Form::Sliding)
            }
        }
    }

    /// [`sliding_window`](Self::sliding_window) for a quota that comes from input.
    ///
    /// # Errors
    /// Where that would panic.
    pub fn try_sliding_window(self) -> Result<Self, QuotaError> {
        match self.shape {
            Shape::Total | Shape::Unlimited => Ok(self),
            Shape::Calendar { .. } => Err(QuotaError::unfit(CALENDAR_CANNOT_SLIDE)),
            _ => Self::checked(self.count(), self.period_nanos().into(), self.burst, Form::Sliding),
        }
    }

    /// Opens each window of a calendar month on this day, as a plan that renews on the 20th does. A month
    /// that lacks the day uses its last. A total and no limit stay as they are.
    ///
    /// ```
    /// # use atomic_limiter::{Calendar, Quota};
    /// const PLAN: Quota = Quota::per_calendar(1_000, Calendar::Month).on_day(20);
    /// assert_eq!("1000/month on day 20".parse(), Ok(PLAN));
    /// ```
    ///
    /// # Panics
    /// If the day is not from 1 to 31, or the quota has any other period.
    #[track_caller]
    pub const fn on_day(self, day: u8) -> Self {
        match self.moved_to_day(day) {
            Ok(quota) => quota,
            Err(rule) => panic!("{}", rule),
        }
    }

    /// [`on_day`](Self::on_day) for a day that comes from input.
    ///
    /// # Errors
    /// Where that would panic.
    pub fn try_on_day(self, day: u8) -> Result<Self, QuotaError> {
        self.moved_to_day(day).map_err(QuotaError::unfit)
    }

    /// Opens each window of a calendar day, week, month or year at this time of UTC, instead of at
    /// midnight. A total and no limit stay as they are.
    ///
    /// ```
    /// # use atomic_limiter::{Calendar, Quota};
    /// const SEARCHES: Quota = Quota::per_calendar(90, Calendar::Day).at(7, 0);
    /// assert_eq!("90 per calendar day at 07:00".parse(), Ok(SEARCHES));
    /// ```
    ///
    /// # Panics
    /// If the time is not from 00:00 to 23:59, or the quota has any other period.
    #[track_caller]
    pub const fn at(self, hour: u8, minute: u8) -> Self {
        match self.moved_to_time(hour, minute) {
            Ok(quota) => quota,
            Err(rule) => panic!("{}", rule),
        }
    }

    /// [`at`](Self::at) for a time that comes from input.
    ///
    /// # Errors
    /// Where that would panic.
    pub fn try_at(self, hour: u8, minute: u8) -> Result<Self, QuotaError> {
        self.moved_to_time(hour, minute).map_err(QuotaError::unfit)
    }

    /// The tokens that come back in each period. It is zero for a total, and `u64::MAX` for no limit.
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
            Shape::Steady { count, .. }
            | Shape::Window { count, .. }
            | Shape::Sliding { count, .. }
            | Shape::Calendar { count, .. } => count,
            Shape::Total => 0,
            Shape::Unlimited => u64::MAX,
        }
    }

    /// The time in which [`count`](Self::count) tokens come back, or `None` for a total or no limit.
    /// For a calendar month or year, it is that of the longest.
    #[must_use]
    pub const fn period(self) -> Option<Duration> {
        match self.shape {
            Shape::Total | Shape::Unlimited => None,
            _ => Some(Duration::from_nanos(self.period_nanos())),
        }
    }

    /// The tokens in a full bucket.
    #[must_use]
    pub const fn burst_size(self) -> u64 {
        self.burst
    }

    /// Whether the tokens of a period come back all at once, as a calendar window's do too.
    #[must_use]
    pub const fn is_fixed_window(self) -> bool {
        matches!(self.shape, Shape::Window { .. } | Shape::Calendar { .. })
    }

    /// Whether each token comes back a period after it was taken.
    #[must_use]
    pub const fn is_sliding_window(self) -> bool {
        matches!(self.shape, Shape::Sliding { .. })
    }

    /// The window of the calendar that it follows, if any.
    #[must_use]
    pub const fn calendar(self) -> Option<Calendar> {
        match self.shape {
            Shape::Calendar { edges, .. } => Some(edges.unit),
            _ => None,
        }
    }

    /// Whether it sets no limit.
    #[must_use]
    pub const fn is_unlimited(self) -> bool {
        matches!(self.shape, Shape::Unlimited)
    }

    /// Whether a word and a scale are all that a take needs.
    #[cfg(any(feature = "keyed", feature = "sharded"))]
    pub(crate) const fn is_plain(self) -> bool {
        matches!(self.shape, Shape::Steady { .. } | Shape::Window { .. } | Shape::Total)
    }

    #[cfg(feature = "std")]
    pub(crate) const fn is_steady(self) -> bool {
        matches!(self.shape, Shape::Steady { .. })
    }

    #[cfg(feature = "std")]
    pub(crate) const fn is_total(self) -> bool {
        matches!(self.shape, Shape::Total)
    }

    /// Whether it is a window of any kind.
    #[cfg(feature = "std")]
    pub(crate) const fn is_window(self) -> bool {
        self.is_fixed_window() || self.is_sliding_window()
    }

    #[cfg(feature = "_named")]
    pub(crate) fn has_shape_of(self, other: Self) -> bool {
        core::mem::discriminant(&self.shape) == core::mem::discriminant(&other.shape)
    }

    /// Whether the two count use in the same windows, whatever their counts. A total has one window,
    /// which never ends, and a steady rate has none.
    #[cfg(feature = "std")]
    pub(crate) fn has_windows_of(self, other: Self) -> bool {
        match (self.shape, other.shape) {
            (Shape::Window { period, .. }, Shape::Window { period: other, .. })
            | (Shape::Sliding { period, .. }, Shape::Sliding { period: other, .. }) => {
                period == other
            }
            (Shape::Calendar { edges, .. }, Shape::Calendar { edges: other, .. }) => edges == other,
            (Shape::Total, Shape::Total) => true,
            _ => false,
        }
    }

    /// A quota with no period counts as having one of a second.
    pub(crate) const fn period_nanos(self) -> u64 {
        match self.shape {
            Shape::Steady { period, .. }
            | Shape::Window { period, .. }
            | Shape::Sliding { period, .. } => period,
            Shape::Calendar { edges, .. } => edges.unit.longest(),
            Shape::Total | Shape::Unlimited => SECOND,
        }
    }

    /// The tokens that one period really brings. A window's come at once, so the burst caps them.
    pub(crate) const fn tokens_per_period(self) -> u64 {
        if self.is_fixed_window() && self.count() > self.burst { self.burst } else { self.count() }
    }

    /// The nanoseconds in which an empty bucket fills, or `None` if it never has to wait for that.
    #[cfg(feature = "_http")]
    pub(crate) fn refill_time(self) -> Option<u64> {
        match self.shape {
            _ if self.burst == 0 => None,
            Shape::Steady { count, period } => {
                Some((u128::from(self.burst) * u128::from(period)).div_ceil(count.into()) as u64)
            }
            Shape::Total | Shape::Unlimited => None,
            _ => Some(self.burst.div_ceil(self.count()) * self.period_nanos()),
        }
    }

    const fn moved_to_day(self, day: u8) -> Result<Self, &'static str> {
        match self.shape {
            Shape::Calendar { edges, .. } => self.with_edges(edges.on_day(day)),
            Shape::Total | Shape::Unlimited => Ok(self),
            _ => Err(ONLY_A_MONTH_HAS_A_DAY),
        }
    }

    const fn moved_to_time(self, hour: u8, minute: u8) -> Result<Self, &'static str> {
        match self.shape {
            Shape::Calendar { edges, .. } => self.with_edges(edges.at(hour, minute)),
            Shape::Total | Shape::Unlimited => Ok(self),
            _ => Err(ONLY_A_CALENDAR_HAS_A_TIME),
        }
    }

    const fn with_edges(self, edges: Result<Edges, &'static str>) -> Result<Self, &'static str> {
        match edges {
            Ok(edges) => Ok(Self { shape: Shape::Calendar { count: self.count(), edges }, ..self }),
            Err(rule) => Err(rule),
        }
    }

    const fn form(self) -> Form {
        match self.shape {
            Shape::Steady { .. } | Shape::Total => Form::Steady,
            Shape::Window { .. } => Form::Window,
            Shape::Sliding { .. } => Form::Sliding,
            Shape::Calendar { edges, .. } => Form::Calendar(edges),
            Shape::Unlimited => Form::Unlimited,
        }
    }

    #[track_caller]
    const fn literal(count: u64, period: u128, burst: u64, form: Form) -> Self {
        match Self::build(count, period, burst, form) {
            Ok(quota) => quota,
            Err(rule) => panic!("{}", rule),
        }
    }

    fn checked(count: u64, period: u128, burst: u64, form: Form) -> Result<Self, QuotaError> {
        Self::build(count, period, burst, form).map_err(|rule| match form {
            Form::Unlimited => QuotaError::unfit(rule),
            _ => QuotaError(Kind::OutOfRange { count, period, burst, rule }),
        })
    }

    /// The error is the rule that was broken.
    const fn build(count: u64, period: u128, burst: u64, form: Form) -> Result<Self, &'static str> {
        let shape = match form {
            Form::Unlimited => return Err("an unlimited quota has no burst"),
            Form::Sliding if burst != count => {
                return Err(
                    "a sliding window has no burst of its own: it allows its whole count at once",
                );
            }
            Form::Sliding if !period.is_multiple_of(MILLISECOND as u128) => {
                return Err("a sliding window's period must be a whole number of milliseconds");
            }
            Form::Steady => Shape::Steady { count, period: period as u64 },
            Form::Window => Shape::Window { count, period: period as u64 },
            Form::Sliding => Shape::Sliding { count, period: period as u64 },
            Form::Calendar(edges) => Shape::Calendar { count, edges },
        };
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
        } else {
            Ok(Self { shape, burst })
        }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.count();
        match self.shape {
            Shape::Unlimited => return f.write_str("unlimited"),
            Shape::Total => return write!(f, "{} total", self.burst),
            Shape::Calendar { edges, .. } => {
                let is_long = matches!(edges.unit, Calendar::Month | Calendar::Year);
                let per = if is_long { "/" } else { " per calendar " };
                write!(f, "{count}{per}{}{edges}", edges.unit.name())?;
            }
            _ => write!(f, "{count}/{}", Period(self.period_nanos().into()))?,
        }
        if self.burst != count {
            write!(f, " burst {}", self.burst)?;
        }
        match self.shape {
            Shape::Window { .. } => f.write_str(" fixed window"),
            Shape::Sliding { .. } => f.write_str(" sliding window"),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quota({self})")
    }
}
