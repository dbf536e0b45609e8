//! Reading [`Advice`] from a response. Whatever cannot be read is left out, and the rest still counts.

use super::advice::{Advice, CallsLeft};
use super::structured::{self, ListedLimits};
use crate::quota::{SECOND, nanos, parse_duration};
use http::{HeaderMap, HeaderValue, StatusCode};
use std::time::{Duration, SystemTime};

/// No more than so many lines of lists are read, nor any line that is longer than so many bytes.
const MOST_LINES: usize = 16;
const LONGEST_LINE: usize = 1_024;

/// A reset of this many seconds or more is a Unix time, since it would be a delay of 31 years.
const LEAST_UNIX_TIME: f64 = 1e9;

const RESOURCE_EXHAUSTED: &str = "8";

/// The headers that have a bearing on limits. Of those that are not lists, the first line counts.
#[derive(Default)]
struct Found<'a> {
    retry_after: Option<&'a str>,
    retry_after_ms: Option<&'a str>,
    grpc_status: Option<&'a str>,
    date: Option<&'a str>,
    remaining: Option<&'a str>,
    reset: Option<&'a str>,
    reset_after: Option<&'a str>,
    /// An older draft's `RateLimit`.
    dictionary: Option<CallsLeft>,
    states: ListedLimits<'a>,
    policies: ListedLimits<'a>,
}

/// `date` gives our own nanoseconds since 1970, for a response that names a date and has no `Date`.
pub(super) fn read(status: StatusCode, headers: &HeaderMap, date: &dyn Fn() -> u64) -> Advice {
    let found = Found::among(headers);
    // By the server's own date, it does not matter that the two clocks differ.
    let now = || found.date.and_then(http_date).unwrap_or_else(date);
    let mut advice = Advice {
        is_refusal: status == StatusCode::TOO_MANY_REQUESTS
            || found.grpc_status == Some(RESOURCE_EXHAUSTED),
        ..Advice::default()
    };
    // On a success or a redirect, `Retry-After` is about one resource and not about the host.
    if status.as_u16() >= 400 || found.grpc_status.is_some_and(|status| status != "0") {
        let milliseconds = found.retry_after_ms.and_then(number).map(|it| seconds(it / 1e3));
        advice.pause = milliseconds.or_else(|| time_until(found.retry_after?, &now));
    }
    if let Some(calls) = found.remaining.and_then(count) {
        let reset = found.reset_after.or(found.reset).and_then(|text| time_until(text, &now));
        advice.add(Some(CallsLeft { calls, reset: reset.unwrap_or(SECOND) }), None);
    }
    advice.add(found.dictionary, None);
    structured::add_to(&mut advice, &found.states, &found.policies);
    advice
}

impl<'a> Found<'a> {
    fn among(headers: &'a HeaderMap) -> Self {
        let mut found = Self::default();
        let mut lines_of_lists = 0;
        for (name, value) in headers {
            let field = match name.as_str() {
                "retry-after" => &mut found.retry_after,
                "retry-after-ms" | "grpc-retry-pushback-ms" => &mut found.retry_after_ms,
                "grpc-status" => &mut found.grpc_status,
                "date" => &mut found.date,
                "x-ratelimit-remaining"
                | "x-rate-limit-remaining"
                | "ratelimit-remaining"
                | "x-ratelimit-remaining-requests" => &mut found.remaining,
                "x-ratelimit-reset"
                | "x-rate-limit-reset"
                | "ratelimit-reset"
                | "x-ratelimit-reset-requests" => &mut found.reset,
                "x-ratelimit-reset-after" => &mut found.reset_after,
                list @ ("ratelimit" | "ratelimit-policy") if lines_of_lists < MOST_LINES => {
                    lines_of_lists += 1;
                    found.add_list(list == "ratelimit", text(value).unwrap_or_default());
                    continue;
                }
                _ => continue,
            };
            *field = field.or_else(|| text(value));
        }
        found
    }

    fn add_list(&mut self, is_state: bool, line: &'a str) {
        let list = if is_state { &mut self.states } else { &mut self.policies };
        if !list.add_line(line) && is_state {
            self.dictionary = self.dictionary.or_else(|| structured::dictionary_state(line));
        }
    }
}

/// The nanoseconds until a time that is written as a delay, a Unix time in seconds or milliseconds, or a date.
fn time_until(text: &str, now: &dyn Fn() -> u64) -> Option<u64> {
    let date = match number(text) {
        Some(delay) if delay < LEAST_UNIX_TIME => return Some(seconds(delay)),
        Some(time) if time < LEAST_UNIX_TIME * 1e3 => seconds(time),
        Some(milliseconds) => seconds(milliseconds / 1e3),
        None => match parse_duration(text) {
            Ok(delay) => return Some(nanos(delay)),
            Err(_) => {
                http_date(text).or_else(|| since_1970(humantime::parse_rfc3339(text).ok()?))?
            }
        },
    };
    Some(date.saturating_sub(now()))
}

fn http_date(text: &str) -> Option<u64> {
    since_1970(httpdate::parse_http_date(text).ok()?)
}

fn since_1970(date: SystemTime) -> Option<u64> {
    date.duration_since(SystemTime::UNIX_EPOCH).ok().map(nanos)
}

/// A proxy may have joined two lines with a comma, and some servers add parameters.
fn number(text: &str) -> Option<f64> {
    let first = text.split([',', ';']).next()?.trim();
    first.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

fn count(text: &str) -> Option<u64> {
    number(text).map(|calls| calls as u64)
}

fn seconds(seconds: f64) -> u64 {
    Duration::try_from_secs_f64(seconds).map_or(u64::MAX, nanos)
}

fn text(value: &HeaderValue) -> Option<&str> {
    (value.len() <= LONGEST_LINE).then(|| value.to_str().ok())?.map(str::trim)
}
