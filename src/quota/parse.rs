//! Reading a quota from text.

use super::Quota;
use super::error::{Kind, QuotaError};
use super::period::{MINUTE, SECOND, UNITS};
use std::str::FromStr;

const MAX_TEXT_BYTES: usize = 256;

/// What people write after the count, as in `10 requests per second` or nginx's `10r/s`.
const NOUNS: &[&str] =
    &["r", "req", "reqs", "request", "requests", "token", "tokens", "call", "calls"];

impl FromStr for Quota {
    type Err = QuotaError;

    fn from_str(text: &str) -> Result<Self, QuotaError> {
        if text.len() > MAX_TEXT_BYTES {
            let length = text.len();
            return Err(unreadable(format!(
                "a quota is at most {MAX_TEXT_BYTES} bytes, not {length}"
            )));
        }
        let lower = text.to_lowercase();
        parse(Words(&lower)).map_err(|cause| unreadable(format!("invalid quota {text:?}: {cause}")))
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
        unreadable(match self.peek() {
            "" => format!("the text ends early; expected {what}"),
            word => format!("found {word:?}; expected {what}"),
        })
    }
}

fn unreadable(message: String) -> QuotaError {
    QuotaError(Kind::Unreadable(message))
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
