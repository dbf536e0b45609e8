//! Lengths of time in nanoseconds, and the units that people write them in.

use core::fmt;
use core::time::Duration;

pub(super) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1_000_000_000;
pub(crate) const MINUTE: u64 = 60 * SECOND;
pub(super) const HOUR: u64 = 60 * MINUTE;
pub(super) const DAY: u64 = 24 * HOUR;

/// Longest first. The first spelling is the one that we write.
pub(super) const UNITS: [(u64, &[&str]); 8] = [
    (7 * DAY, &["week", "weeks", "w", "wk", "wks"]),
    (DAY, &["day", "days", "d"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (MINUTE, &["min", "mins", "m", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (MILLISECOND, &["ms", "msec", "msecs", "milli", "millis", "millisecond", "milliseconds"]),
    (1_000, &["us", "µs", "μs", "usec", "usecs", "micros", "microsecond", "microseconds"]),
    (1, &["ns", "nsec", "nsecs", "nanos", "nanosecond", "nanoseconds"]),
];

/// A duration in nanoseconds. It saturates after 584 years.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Nanoseconds, shown in the longest unit that divides them.
pub(super) struct Period(pub(super) u128);

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = UNITS.iter().find_map(|&(unit, names)| {
            let unit = u128::from(unit);
            (self.0 >= unit && self.0.is_multiple_of(unit)).then(|| (self.0 / unit, names[0]))
        });
        match whole.unwrap_or((0, "s")) {
            (1, name) => f.write_str(name),
            (length, name @ ("day" | "week")) => write!(f, "{length}{name}s"),
            (length, name) => write!(f, "{length}{name}"),
        }
    }
}

/// A length of time such as `1h 30min`, or else what is wrong with it.
#[cfg(any(feature = "client", all(feature = "serde", feature = "_http")))]
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    // humantime panics on some sums that just overflow, and those cannot be written with so few digits.
    match text.bytes().filter(u8::is_ascii_digit).count() {
        ..=16 => humantime::parse_duration(text).map_err(|error| error.to_string()),
        _ => Err("it has more than 16 digits".into()),
    }
}
