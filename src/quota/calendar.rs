//! The hours, days, weeks, months and years of UTC. A *date* is in nanoseconds since 1970.

use super::period::{DAY, HOUR, MINUTE};
use core::fmt;

/// A window that follows the calendar, for [`Quota::per_calendar`](crate::Quota::per_calendar). Its
/// edges are those of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Calendar {
    /// From each full hour.
    Hour,
    /// From each midnight.
    Day,
    /// From each Monday.
    Week,
    /// From the first of each month.
    Month,
    /// From each 1 January.
    Year,
}

/// Where the windows of a calendar quota open.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Edges {
    pub(crate) unit: Calendar,
    /// The day of the month, from one. A month that lacks it uses its last.
    pub(crate) day: u8,
    /// The minutes after midnight.
    pub(crate) minute: u16,
}

/// 1970 began on a Thursday, so its first week began this much earlier.
const MONDAY_TO_THURSDAY: u64 = 3 * DAY;

pub(super) const ONLY_A_MONTH_HAS_A_DAY: &str =
    "only a month can start on a day of its own, as in \"1000/month on day 20\"";

pub(super) const ONLY_A_CALENDAR_HAS_A_TIME: &str = "only a calendar day, week, month or year can \
    start at a time of day, as in \"90 per calendar day at 07:00\"";

impl Calendar {
    #[cfg(feature = "std")]
    pub(crate) const ALL: [Self; 5] = [Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    /// The length of the longest such window.
    pub(crate) const fn longest(self) -> u64 {
        match self {
            Self::Hour => HOUR,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 31 * DAY,
            Self::Year => 366 * DAY,
        }
    }

    /// The number of the hour, day, week, month or year that holds a date, from zero.
    fn number_of(self, date: u64) -> u64 {
        match self {
            Self::Hour | Self::Day => date / self.longest(),
            Self::Week => date.saturating_add(MONDAY_TO_THURSDAY) / self.longest(),
            Self::Month => month_of(date / DAY),
            Self::Year => month_of(date / DAY) / 12,
        }
    }
}

impl Edges {
    /// How many of the lowest bits [`to_bits`](Self::to_bits) uses.
    #[cfg(feature = "std")]
    pub(crate) const BITS: u32 = 19;

    #[cfg(feature = "std")]
    #[inline(always)]
    pub(crate) fn to_bits(self) -> u32 {
        self.unit as u32 | u32::from(self.day) << 3 | u32::from(self.minute) << 8
    }

    /// It ignores all higher bits.
    #[cfg(feature = "std")]
    #[inline(always)]
    pub(crate) fn from_bits(bits: u32) -> Self {
        let unit = match bits % 8 {
            0 => Calendar::Hour,
            1 => Calendar::Day,
            2 => Calendar::Week,
            3 => Calendar::Month,
            _ => Calendar::Year,
        };
        Self { unit, day: bits as u8 >> 3, minute: ((bits % (1 << Self::BITS)) >> 8) as u16 }
    }

    /// Those of the calendar itself.
    pub(crate) const fn of(unit: Calendar) -> Self {
        Self { unit, day: 1, minute: 0 }
    }

    /// The error is the rule that was broken.
    pub(super) const fn on_day(self, day: u8) -> Result<Self, &'static str> {
        match (self.unit, day) {
            (Calendar::Month, 1..=31) => Ok(Self { day, ..self }),
            (Calendar::Month, _) => Err("the day of the month must be from 1 to 31"),
            _ => Err(ONLY_A_MONTH_HAS_A_DAY),
        }
    }

    /// The error is the rule that was broken.
    pub(super) const fn at(self, hour: u8, minute: u8) -> Result<Self, &'static str> {
        match (self.unit, hour, minute) {
            (Calendar::Hour, ..) => Err(ONLY_A_CALENDAR_HAS_A_TIME),
            (_, 0..24, 0..60) => Ok(Self { minute: hour as u16 * 60 + minute as u16, ..self }),
            _ => Err("the time of day must be from 00:00 to 23:59"),
        }
    }

    /// The number of the window that holds a date. Window zero is the one before the first edge of 1970's
    /// first hour, day, week, month or year.
    #[cold]
    pub(crate) fn window_of(self, date: u64) -> u64 {
        let next = self.unit.number_of(date) + 1;
        let opens_late = self != Self::of(self.unit);
        next - u64::from(opens_late && u128::from(date) < self.start_of(next))
    }

    /// The date at which a window opens, or zero if that was before 1970. It must not be window zero.
    pub(crate) fn start_of(self, window: u64) -> u128 {
        // Any later window opens after the last date that there is.
        let number = window.min(u32::MAX.into()) - 1;
        let days = |days: u64| u128::from(days) * u128::from(DAY);
        let time = u128::from(u64::from(self.minute) * MINUTE);
        match self.unit {
            Calendar::Hour => u128::from(number) * u128::from(HOUR),
            Calendar::Day => days(number) + time,
            Calendar::Week => (days(number * 7) + time).saturating_sub(MONDAY_TO_THURSDAY.into()),
            Calendar::Month => {
                let next_month = first_day_of(number + 1);
                days((first_day_of(number) + u64::from(self.day)).min(next_month) - 1) + time
            }
            Calendar::Year => days(first_day_of(number * 12)) + time,
        }
    }
}

/// The words that move the edges from those of the calendar, each after a space.
impl fmt::Display for Edges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.day > 1 {
            write!(f, " on day {}", self.day)?;
        }
        if self.minute > 0 {
            write!(f, " at {:02}:{:02}", self.minute / 60, self.minute % 60)?;
        }
        Ok(())
    }
}

/// Months and days are both counted from zero at the start of 1970.
fn month_of(day: u64) -> u64 {
    // 400 years have 4,800 months and 146,097 days. No month starts five days before an even spacing
    // would have it, so this is the right month or the next.
    let guess = (day + 5) * 4_800 / 146_097;
    guess - u64::from(first_day_of(guess) > day)
}

fn first_day_of(month: u64) -> u64 {
    const DAYS_BEFORE: [u16; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];
    let leap_days_through = |year: u64| year / 4 - year / 100 + year / 400;
    let (years, month) = (month / 12, month % 12);
    let last_february = 1969 + years + u64::from(month >= 2);
    let leap_days = leap_days_through(last_february) - leap_days_through(1969);
    365 * years + u64::from(DAYS_BEFORE[month as usize]) + leap_days
}
