//! The hours, days, weeks, months and years of UTC. A *date* is in nanoseconds since 1970.

use super::period::{DAY, HOUR};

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

/// 1970 began on a Thursday, so its first week began this much earlier.
const MONDAY_TO_THURSDAY: u64 = 3 * DAY;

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

    /// The number of the window that holds a date. The first day of 1970 is in window zero.
    #[cold]
    pub(crate) fn window_of(self, date: u64) -> u64 {
        match self {
            Self::Hour | Self::Day => date / self.longest(),
            Self::Week => date.saturating_add(MONDAY_TO_THURSDAY) / self.longest(),
            Self::Month => month_of(date / DAY),
            Self::Year => month_of(date / DAY) / 12,
        }
    }

    /// The date at which a window opens. It must be a later one than window zero.
    pub(crate) fn start_of(self, window: u64) -> u128 {
        // Any later window opens after the last date that there is.
        let (window, day) = (window.min(u32::MAX.into()), u128::from(DAY));
        match self {
            Self::Hour | Self::Day => u128::from(window) * u128::from(self.longest()),
            Self::Week => u128::from(window * 7) * day - u128::from(MONDAY_TO_THURSDAY),
            Self::Month => u128::from(first_day_of(window)) * day,
            Self::Year => u128::from(first_day_of(window * 12)) * day,
        }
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
