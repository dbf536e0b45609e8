//! Reading [`Advice`] from a response. Whatever cannot be read is left out, and the rest still counts.

use super::advice::{Advice, CallsLeft, PublishedRate};
use crate::quota::{MINUTE, SECOND, nanos, parse_duration};
use http::{HeaderMap, HeaderValue, StatusCode};
use sfv::{BareItem, Dictionary, Item, List, ListEntry, Parser};
use std::time::{Duration, SystemTime};

/// No more than so many lines of a list are read, nor a line that is longer than so many bytes.
const MOST_LINES: usize = 8;
const LONGEST_LINE: usize = 1_024;

/// A reset of this many seconds or more is a Unix time, since it would be a delay of 31 years.
const LEAST_UNIX_TIME: f64 = 1e9;

const RESOURCE_EXHAUSTED: &str = "8";

/// The first line of each header that has a bearing on limits.
#[derive(Default)]
struct Found<'a> {
    retry_after: Option<&'a str>,
    retry_after_ms: Option<&'a str>,
    grpc_status: Option<&'a str>,
    date: Option<&'a str>,
    remaining: Option<&'a str>,
    reset: Option<&'a str>,
    reset_after: Option<&'a str>,
    states: Option<&'a str>,
    policies: Option<&'a str>,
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
    if found.states.or(found.policies).is_some() {
        read_structured(headers, found.states, &mut advice);
    }
    advice
}

impl<'a> Found<'a> {
    fn among(headers: &'a HeaderMap) -> Self {
        let mut found = Self::default();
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
                "ratelimit" => &mut found.states,
                "ratelimit-policy" => &mut found.policies,
                _ => continue,
            };
            *field = field.or_else(|| text(value));
        }
        found
    }
}

/// `RateLimit` and `RateLimit-Policy`. A server may list several policies, and give the state of only the nearest.
fn read_structured(headers: &HeaderMap, first_state: Option<&str>, advice: &mut Advice) {
    let policies = items(headers, "ratelimit-policy");
    let states = items(headers, "ratelimit");
    let rates = || policies.iter().filter(|policy| counts_calls(policy)).filter_map(rate);
    // With no name to go by, a state is that of the shortest policy which it fits.
    if let Some(left) = advice.left.or_else(|| dictionary_state(first_state?)) {
        let fits = |rate: &PublishedRate| {
            left.calls <= rate.calls && left.reset.saturating_sub(SECOND) <= rate.window
        };
        advice.add(Some(left), rates().filter(fits).min_by_key(|rate| rate.window));
    }
    for state in &states {
        let Some(calls) = parameter(state, "r") else { continue };
        let policy = policies.iter().find(|policy| name(policy) == name(state));
        if policy.is_none_or(counts_calls) {
            advice.add(Some(calls_left(calls, parameter(state, "t"))), policy.and_then(rate));
        }
    }
    // To spread a long window evenly would hold up a short job for hours.
    if advice.left.is_none() {
        rates().filter(|rate| rate.window <= MINUTE).for_each(|rate| advice.add(None, Some(rate)));
    }
}

/// As in `limit=10, remaining=4, reset=1`.
fn dictionary_state(text: &str) -> Option<CallsLeft> {
    let members = Parser::new(text).parse::<Dictionary>().ok()?;
    let member = |key| match members.get(key)? {
        ListEntry::Item(item) => integer(&item.bare_item),
        ListEntry::InnerList(_) => None,
    };
    Some(calls_left(member("remaining")?, member("reset")))
}

fn calls_left(calls: u64, seconds: Option<u64>) -> CallsLeft {
    CallsLeft { calls, reset: seconds.unwrap_or(1).saturating_mul(SECOND) }
}

fn items(headers: &HeaderMap, field: &'static str) -> Vec<Item> {
    let lines = headers.get_all(field).iter().take(MOST_LINES).filter_map(text);
    let entries = lines.filter_map(|line| Parser::new(line).parse::<List>().ok()).flatten();
    let item = |entry| if let ListEntry::Item(item) = entry { Some(item) } else { None };
    entries.filter_map(item).collect()
}

fn name(item: &Item) -> Option<&str> {
    let token = || Some(item.bare_item.as_token()?.as_str());
    item.bare_item.as_string().map(|name| name.as_str()).or_else(token)
}

/// A policy may instead count bytes, or calls in flight.
fn counts_calls(policy: &Item) -> bool {
    let unit = policy.params.get("qu").and_then(BareItem::as_string);
    unit.is_none_or(|unit| unit.as_str().starts_with("request"))
}

fn rate(policy: &Item) -> Option<PublishedRate> {
    let calls = parameter(policy, "q").or_else(|| integer(&policy.bare_item))?;
    let window = parameter(policy, "w")?.saturating_mul(SECOND);
    (calls > 0 && window > 0).then_some(PublishedRate { calls, window })
}

fn parameter(item: &Item, key: &str) -> Option<u64> {
    integer(item.params.get(key)?)
}

fn integer(item: &BareItem) -> Option<u64> {
    i64::from(item.as_integer()?).try_into().ok()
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
