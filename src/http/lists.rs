//! The values of `RateLimit` and `RateLimit-Policy`. Each is a list with an item for each bucket.

use super::fields::Value;
use crate::policy::{BucketName, Policy};
use crate::quota::{Quota, SECOND};

/// The largest integer that a structured header can hold.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// What a client is told of one bucket.
pub(super) struct Item<'a> {
    pub(super) bucket: &'a BucketName,
    pub(super) limit: u64,
    pub(super) remaining: u64,
    /// In seconds.
    pub(super) reset: Option<u64>,
}

/// `RateLimit`.
#[inline(always)]
pub(super) fn states(policy: &Policy, items: &[Item<'_>]) -> Box<[u8]> {
    list(policy, items, [b";r=", b";t="], |item| (item.remaining, item.reset))
}

/// `RateLimit-Policy`.
#[inline(always)]
pub(super) fn policies(policy: &Policy, items: &[Item<'_>]) -> Value {
    let ready =
        policy.ready.get(items.iter().map(|item| item.bucket), || write_policies(policy, items));
    ready.map_or_else(|| Value::Text(write_policies(policy, items)), Value::Ready)
}

#[inline(never)]
fn write_policies(policy: &Policy, items: &[Item<'_>]) -> Box<[u8]> {
    let quota = |item: &Item<'_>| *policy.limits[item.bucket.limit].quota_of(item.bucket);
    list(policy, items, [b";q=", b";w="], |item| tokens_and_window(quota(item)))
}

/// The tokens that come in a window, and its whole seconds. A burst refills in it, if it ever does. It is also long enough
/// that to round the tokens down costs under 1%, or a client that keeps to it would leave much of its quota unused.
fn tokens_and_window(quota: Quota) -> (u64, Option<u64>) {
    let Some(refill_time) = quota.refill_time() else { return (quota.burst, None) };
    let period = u128::from(quota.period_nanos());
    let earned =
        |seconds: u64| u128::from(seconds * SECOND) * u128::from(quota.tokens_per_period());
    let shortest = refill_time.div_ceil(SECOND);
    let is_nearly_whole = |seconds: &u64| earned(*seconds) % period <= earned(*seconds) / 100;
    let seconds = (shortest..shortest + 100).find(is_nearly_whole).unwrap_or(shortest);
    ((earned(seconds) / period).try_into().unwrap_or(u64::MAX), Some(seconds))
}

/// Each item is its limit's name, and one or two `numbers` with these `labels`. The list is measured first, so
/// that it is allocated once.
#[inline(always)]
fn list(
    policy: &Policy,
    items: &[Item<'_>],
    labels: [&[u8; 3]; 2],
    numbers: impl Fn(&Item<'_>) -> (u64, Option<u64>),
) -> Box<[u8]> {
    let name = |item: &Item<'_>| policy.limits[item.bucket.limit].settings.name.as_bytes();
    let mut length = 0;
    for item in items {
        let (first, second) = numbers(item);
        length += r#", """#.len() + name(item).len() + parameter_length(first);
        length += second.map_or(0, parameter_length);
    }
    let mut text = Vec::with_capacity(length - ", ".len());
    for item in items {
        let (first, second) = numbers(item);
        if !text.is_empty() {
            text.extend_from_slice(b", ");
        }
        text.push(b'"');
        text.extend_from_slice(name(item));
        text.push(b'"');
        push_parameter(&mut text, labels[0], first);
        if let Some(second) = second {
            push_parameter(&mut text, labels[1], second);
        }
    }
    text.into()
}

#[inline(always)]
fn parameter_length(number: u64) -> usize {
    ";r=".len() + if number < 10 { 1 } else { number.min(MAX_INTEGER).ilog10() as usize + 1 }
}

#[inline(always)]
fn push_parameter(text: &mut Vec<u8>, label: &[u8; 3], number: u64) {
    text.extend_from_slice(label);
    match number {
        0..10 => text.push(b'0' + number as u8),
        _ => text.extend(itoa::Buffer::new().format(number.min(MAX_INTEGER)).bytes()),
    }
}
