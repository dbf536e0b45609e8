//! Quotas as text, both ways.

use super::{DAY, HOUR, MINUTE, Quota, QuotaError, SECOND};
use std::fmt;
use std::str::FromStr;

const MAX_TEXT_BYTES: usize = 256;

/// Longest first. The first spelling is the one that we write.
const UNITS: [(u64, &[&str]); 8] = [
    (7 * DAY, &["week", "weeks", "w", "wk", "wks"]),
    (DAY, &["day", "days", "d"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (MINUTE, &["min", "mins", "m", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1_000_000, &["ms", "msec", "msecs", "milli", "millis", "millisecond", "milliseconds"]),
    (1_000, &["us", "µs", "μs", "usec", "usecs", "micros", "microsecond", "microseconds"]),
    (1, &["ns", "nsec", "nsecs", "nanos", "nanosecond", "nanoseconds"]),
];

/// What people write after the count, as in `10 requests per second` or nginx's `10r/s`.
const NOUNS: &[&str] =
    &["r", "req", "reqs", "request", "requests", "token", "tokens", "call", "calls"];

impl FromStr for Quota {
    type Err = QuotaError;

    fn from_str(text: &str) -> Result<Self, QuotaError> {
        if text.len() > MAX_TEXT_BYTES {
            let length = text.len();
            return Err(QuotaError::new(format!(
                "a quota is at most {MAX_TEXT_BYTES} bytes, not {length}"
            )));
        }
        let lower = text.to_lowercase();
        parse(Words(&lower))
            .map_err(|cause| QuotaError::new(format!("invalid quota {text:?}: {cause}")))
    }
}

fn parse(mut words: Words<'_>) -> Result<Quota, QuotaError> {
    let count = words.number("the count, as in \"10/s\" or \"100 total\"")?;
    words.skip(NOUNS);
    if words.skip(&["total"]) {
        return match words.peek() {
            "" => Quota::total(0).try_burst(count),
            _ => Err(words.expected("nothing after \"total\"")),
        };
    }
    let period = period(&mut words)?;
    let mut burst = None;
    let mut window = false;
    while !words.peek().is_empty() {
        if burst.is_none() && words.skip(&["burst"]) {
            burst = Some(words.number("the burst")?);
        } else if !window && words.skip(&["fixed"]) {
            words.skip(&["-", "_"]);
            window = words.skip(&["window"]);
            if !window {
                return Err(words.expected("\"window\" after \"fixed\""));
            }
        } else {
            return Err(words.expected("\"burst N\" or \"fixed window\", once each"));
        }
    }
    Quota::checked(count, period, burst.unwrap_or(count), window)
}

fn period(words: &mut Words<'_>) -> Result<u128, QuotaError> {
    if words.skip(&["rps", "qps"]) {
        return Ok(SECOND.into());
    }
    if words.skip(&["rpm"]) {
        return Ok(MINUTE.into());
    }
    if !words.skip(&["/", "per", "every", "a", "an"]) {
        return Err(words.expected("\"/\", \"per\" or \"total\" after the count"));
    }
    let has_length = words.peek().starts_with(|c: char| c.is_ascii_digit());
    let length = if has_length { words.number("the period")? } else { 1 };
    match UNITS.iter().find(|(_, names)| words.skip(names)) {
        Some((unit, _)) => Ok(u128::from(length) * u128::from(*unit)),
        None => Err(words.expected("a unit: ns, us, ms, s, min, h, day or week")),
    }
}

/// The text that is still to be read, as numbers, words and single signs.
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    /// The next word, or nothing at the end.
    fn peek(&mut self) -> &'a str {
        self.0 = self.0.trim_start_matches(|c: char| c.is_whitespace() || ",;:=".contains(c));
        let Some(first) = self.0.chars().next() else { return "" };
        // A number keeps its points and commas, so that "1,500" is refused whole and not misread.
        let continues = |c: char| match first {
            '0'..='9' => c.is_ascii_digit() || "_.,".contains(c),
            _ => first.is_alphabetic() && c.is_alphabetic(),
        };
        let end = self.0.find(|c| !continues(c)).unwrap_or(self.0.len());
        self.0[..end.max(first.len_utf8())].trim_end_matches(',')
    }

    /// Moves past the next word if it is one of `choices`.
    fn skip(&mut self, choices: &[&str]) -> bool {
        let word = self.peek();
        let found = choices.contains(&word);
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    fn number(&mut self, role: &str) -> Result<u64, QuotaError> {
        let word = self.peek();
        let number = word.replace('_', "").parse().map_err(|_| {
            self.expected(&format!(
                "a whole number such as 20 or 1_000, of at most 18 digits, for {role}"
            ))
        })?;
        self.skip(&[word]);
        Ok(number)
    }

    fn expected(&mut self, what: &str) -> QuotaError {
        QuotaError::new(match self.peek() {
            "" => format!("the text ends early; expected {what}"),
            word => format!("found {word:?}; expected {what}"),
        })
    }
}

/// Nanoseconds, shown in the longest unit that divides them.
pub(super) struct Period(pub(super) u128);

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = |(unit, names): &(u64, &[&'static str])| {
            let unit: u128 = (*unit).into();
            (self.0 >= unit && self.0.is_multiple_of(unit)).then(|| (self.0 / unit, names[0]))
        };
        match UNITS.iter().find_map(whole).unwrap_or((0, "s")) {
            (1, name) => f.write_str(name),
            (length, name @ ("day" | "week")) => write!(f, "{length}{name}s"),
            (length, name) => write!(f, "{length}{name}"),
        }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.count == 0 {
            return write!(f, "{} total", self.burst);
        }
        write!(f, "{}/{}", self.count, Period(self.period.into()))?;
        if self.burst != self.count {
            write!(f, " burst {}", self.burst)?;
        }
        if self.window {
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

#[cfg(feature = "serde")]
impl serde::Serialize for Quota {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Quota {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
