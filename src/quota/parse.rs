//! Reading a quota from text.

use super::calendar::{Calendar, Edges};
use super::error::{Kind, QuotaError};
use super::number::{MULTIPLES, Number};
use super::period::{MINUTE, SECOND, UNITS};
use super::start::Start;
use super::text::Text;
use super::{CALENDAR_CANNOT_SLIDE, Form, Quota};
use std::str::FromStr;

const MAX_TEXT_BYTES: usize = 256;

/// What people write after the count, as in `10 requests per second` or nginx's `10r/s`.
const NOUNS: &[&str] =
    &["r", "req", "reqs", "request", "requests", "token", "tokens", "call", "calls"];

/// These have no one length, so they always follow the calendar.
const LONG_UNITS: [(Calendar, &[&str]); 2] = [
    (Calendar::Month, &["month", "months", "mo", "mon", "mth"]),
    (Calendar::Year, &["year", "years", "y", "yr", "yrs"]),
];

const BITS: &[&str] =
    &["bit", "bits", "bps", "kbit", "kbps", "mbit", "mbps", "gbit", "gbps", "kilobits", "megabits"];

const BYTES_OR_BILLION: &str = "\"B\" could be bytes or billion; write one of those words";

impl FromStr for Quota {
    type Err = QuotaError;

    fn from_str(text: &str) -> Result<Self, QuotaError> {
        if text.len() > MAX_TEXT_BYTES {
            let length = text.len();
            return Err(unreadable(format!(
                "a quota is at most {MAX_TEXT_BYTES} bytes, not {length}"
            )));
        }
        parse(Text(text)).map_err(|cause| unreadable(format!("invalid quota {text:?}: {cause}")))
    }
}

fn parse(mut words: Text<'_>) -> Result<Quota, String> {
    if words.skip(&["unlimited"]) {
        return end(words, "unlimited").map(|()| Quota::unlimited());
    }
    let is_in_b = is_at_bare_b(Text(words.0));
    let count = amount(&mut words, "the count, as in \"10/s\" or \"100 total\"")?;
    if words.skip(&["total"]) {
        end(words, "total")?;
        if is_in_b {
            return Err(BYTES_OR_BILLION.into());
        }
        return Quota::total(0).try_burst(whole(count, "a total")?).map_err(|it| it.to_string());
    }
    let (period, calendar) = period(&mut words)?;
    // Nobody means a billion a second by it, but many would mean a billion a day.
    if is_in_b && period > SECOND.into() {
        return Err(BYTES_OR_BILLION.into());
    }
    let mut start = Start::new(calendar.map(Edges::of));
    let (burst, window) = options(words, &mut start)?;
    let form = match (start.edges, window) {
        (Some(_), Some(Form::Sliding)) => return Err(CALENDAR_CANNOT_SLIDE.into()),
        (Some(edges), _) => Form::Calendar(edges),
        (None, window) => window.unwrap_or(Form::Steady),
    };
    // A fraction of a token is a whole one in a longer period, but that would move a window's edges.
    if !matches!(form, Form::Steady) {
        whole(count, "a window's count")?;
    }
    let period = period.saturating_mul(count.denominator);
    let burst = burst.unwrap_or(saturate(count.numerator.div_ceil(count.denominator)));
    Quota::checked(saturate(count.numerator), period, burst, form).map_err(|it| it.to_string())
}

/// A number of tokens, with any multiple and noun that follow it.
fn amount(words: &mut Text<'_>, role: &str) -> Result<Number, String> {
    let number = number(words, role)?;
    let word = words.peek();
    let is_capital_then_small_b = word.ends_with('b') && word.starts_with(char::is_uppercase);
    let multiple = MULTIPLES.iter().find(|(_, names)| words.skip(names));
    if words.is_at(BITS) || (multiple.is_some() && is_capital_then_small_b) {
        let word = if words.is_at(BITS) { words.peek() } else { word };
        return Err(format!(
            "{word:?} could count bits or bytes; write bytes, as in \"10 MB/s\", or a plain number"
        ));
    }
    if words.skip(NOUNS) && word.eq_ignore_ascii_case("b") {
        return Err(BYTES_OR_BILLION.into());
    }
    words.skip(&["bytes"]);
    Ok(number.times(multiple.map_or(1, |(factor, _)| *factor)))
}

/// The period in nanoseconds, and the window of the calendar if it follows that.
fn period(words: &mut Text<'_>) -> Result<(u128, Option<Calendar>), String> {
    if words.skip(&["rps", "qps"]) {
        return Ok((SECOND.into(), None));
    }
    if words.skip(&["rpm"]) {
        return Ok((MINUTE.into(), None));
    }
    if !words.skip(&["/", "per", "every", "a", "an"]) {
        return Err(words.expected("\"/\", \"per\" or \"total\" after the count"));
    }
    let length = if words.is_at_number() { number(words, "the period")? } else { Number::ONE };
    let says_calendar = words.skip(&["calendar"]);
    if says_calendar {
        words.skip(&["-", "_"]);
    }
    if words.peek() == "M" {
        return Err("\"M\" is ambiguous: it could be a month or a minute, so write \"month\" or \
                    \"min\""
            .into());
    }
    let calendar = match UNITS.iter().find(|(_, names)| words.skip(names)) {
        Some((unit, _)) if !says_calendar => {
            let period = length.times(*unit).whole();
            return Ok((period.ok_or("the period must be a whole number of nanoseconds")?, None));
        }
        Some((unit, _)) => Calendar::ALL.into_iter().find(|it| it.longest() == *unit),
        None => match LONG_UNITS.iter().find(|(_, names)| words.skip(names)) {
            Some((calendar, _)) => Some(*calendar),
            None => {
                return Err(
                    words.expected("a unit: ns, us, ms, s, min, h, day, week, month or year")
                );
            }
        },
    };
    match calendar.filter(|_| length.whole() == Some(1)) {
        Some(calendar) => Ok((calendar.longest().into(), Some(calendar))),
        None => Err("a calendar window is one hour, day, week, month or year; give any other \
                     length plainly, as in \"1000/90days\""
            .into()),
    }
}

/// The burst and the kind of window, if the rest of the text has them. It may also move the `start`.
fn options(mut words: Text<'_>, start: &mut Start) -> Result<(Option<u64>, Option<Form>), String> {
    let (mut burst, mut window) = (None, None);
    while !words.peek().is_empty() {
        if burst.is_none() && words.skip(&["burst"]) {
            burst = Some(whole(amount(&mut words, "the burst")?, "the burst")?);
        } else if window.is_none() && words.is_at(&["fixed", "sliding", "rolling"]) {
            window = Some(if words.is_at(&["fixed"]) { Form::Window } else { Form::Sliding });
            let after = format!("\"window\" after {:?}", words.peek());
            words.advance();
            words.skip(&["-", "_"]);
            if !words.skip(&["window"]) {
                return Err(words.expected(&after));
            }
        } else if is_at_another_quota(Text(words.0)) {
            return Err("a quota is one limit; write two limits, and take from both".into());
        } else if !start.read(&mut words)? {
            return Err(words.expected(if start.edges.is_some() {
                "\"burst N\", \"on day N\" and \"at HH:MM\" in UTC, once each"
            } else {
                "\"burst N\", and \"fixed window\" or \"sliding window\", once each"
            }));
        }
    }
    Ok((burst, window))
}

fn is_at_bare_b(mut words: Text<'_>) -> bool {
    words.advance();
    words.is_at(&["b"])
}

fn is_at_another_quota(mut words: Text<'_>) -> bool {
    words.skip(&["and", "&", "+", "|"]);
    amount(&mut words, "").is_ok() && (words.is_at(&["total"]) || period(&mut words).is_ok())
}

fn number(words: &mut Text<'_>, role: &str) -> Result<Number, String> {
    let number = Number::parse(words.peek())?.ok_or_else(|| {
        words.expected(&format!(
            "a number such as 20, 1.5 or 1_000, of at most 18 digits, for {role}"
        ))
    })?;
    words.advance();
    Ok(number)
}

fn whole(number: Number, role: &str) -> Result<u64, String> {
    number.whole().map(saturate).ok_or_else(|| format!("{role} must be a whole number"))
}

/// A number that does not fit is out of a quota's range anyway.
fn saturate(number: u128) -> u64 {
    number.try_into().unwrap_or(u64::MAX)
}

fn end(mut words: Text<'_>, last_word: &str) -> Result<(), String> {
    match words.peek() {
        "" => Ok(()),
        _ => Err(words.expected(&format!("nothing after {last_word:?}"))),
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
