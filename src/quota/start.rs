//! Reading when a calendar window opens, as in `on day 20` and `at 07:00`.

use super::calendar::{Edges, ONLY_A_CALENDAR_HAS_A_TIME, ONLY_A_MONTH_HAS_A_DAY};
use super::text::Text;

const UTC: &[&str] = &["utc", "gmt", "z"];

/// A quota's edges, as far as its text has been read. It has none unless it follows the calendar.
pub(super) struct Start {
    pub(super) edges: Option<Edges>,
    has_day: bool,
    has_time: bool,
}

impl Start {
    pub(super) fn new(edges: Option<Edges>) -> Self {
        Self { edges, has_day: false, has_time: false }
    }

    /// Reads one part that says when a window opens, and says whether the text was at one.
    pub(super) fn read(&mut self, words: &mut Text<'_>) -> Result<bool, String> {
        if !self.has_day && words.skip(&["on"]) {
            let edges = self.edges.ok_or(ONLY_A_MONTH_HAS_A_DAY)?;
            self.edges = Some(edges.on_day(day(words)?)?);
            self.has_day = true;
        } else if !self.has_time && words.skip(&["at", "@"]) {
            let edges = self.edges.ok_or(ONLY_A_CALENDAR_HAS_A_TIME)?;
            let (hour, minute) = time(words)?;
            self.edges = Some(edges.at(hour, minute)?);
            self.has_time = true;
        } else {
            return Ok(self.edges.is_some() && time_zone(words)?);
        }
        Ok(true)
    }
}

/// Reads a time zone, and says whether the text was at one. Any but UTC is an error, since its offset
/// changes through the year and with the law.
fn time_zone(words: &mut Text<'_>) -> Result<bool, String> {
    let mut ahead = Text(words.0);
    let is_introduced = ahead.skip(&["in", "(", "tz", "zone", "timezone"]);
    let name = ahead.peek();
    let zone = ahead.0.split([' ', ')']).next().unwrap_or(name).trim();
    let is_utc = ahead.skip(UTC);
    if is_utc && !ahead.is_at(&["+", "-"]) {
        ahead.skip(&[")"]);
        *words = ahead;
        return Ok(true);
    }
    let is_region = zone.starts_with(char::is_alphabetic) && zone.contains('/');
    let is_initials =
        (2..=4).contains(&name.len()) && name.ends_with(['t', 'T']) && !words.is_at(&["at"]);
    let is_offset = zone.starts_with(['+', '-']) && zone.len() > 1;
    let is_word = words.is_at(&["local", "eastern", "central", "mountain", "pacific"]);
    if !(is_utc || is_introduced || is_region || is_initials || is_offset || is_word) {
        return Ok(false);
    }
    Err(format!(
        "the time zone {zone:?} is not supported; write the time in UTC, as in \"at 07:00\" for \
         midnight at UTC-7"
    ))
}

/// What follows `on`: `day 20` or `the 20th`.
fn day(words: &mut Text<'_>) -> Result<u8, String> {
    words.skip(&["the"]);
    words.skip(&["day"]);
    let day = small_number(words, "a day of the month, as in \"on day 20\"")?;
    words.skip(&["st", "nd", "rd", "th"]);
    Ok(day)
}

/// What follows `at`: `07:00`, `7:30 pm` or `midnight`. It gives the hour and the minute.
fn time(words: &mut Text<'_>) -> Result<(u8, u8), String> {
    const EXPECTED: &str = "a time of day in UTC, as in \"at 07:00\"";
    if words.skip(&["midnight"]) {
        return Ok((0, 0));
    }
    if words.skip(&["noon"]) {
        return Ok((12, 0));
    }
    let hour = small_number(words, EXPECTED)?;
    let mut after_colon = || match words.0.starts_with(':') {
        true if words.peek().len() == 2 => small_number(words, EXPECTED),
        true => Err(words.expected("two digits after the colon, as in \"at 07:00\"")),
        false => Ok(0),
    };
    let minute = after_colon()?;
    if after_colon()? > 0 {
        return Err("a window opens on a whole minute, as in \"at 07:00\"".into());
    }
    let afternoon = if words.is_at(&["pm"]) { 12 } else { 0 };
    match (words.skip(&["am", "pm"]), hour) {
        (false, _) => Ok((hour, minute)),
        (true, 1..=12) => Ok((hour % 12 + afternoon, minute)),
        (true, _) => Err("an hour with \"am\" or \"pm\" must be from 1 to 12".into()),
    }
}

fn small_number(words: &mut Text<'_>, expected: &str) -> Result<u8, String> {
    let number = words.peek().parse().map_err(|_| words.expected(expected))?;
    words.advance();
    Ok(number)
}
