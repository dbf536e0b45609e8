//! The headers that tell a client about its limits.

use crate::policy::Headers;
use crate::quota::{Quota, SECOND};
use bytes::Bytes;
use std::sync::LazyLock;
use std::time::Duration;

/// The largest integer that a structured field can hold.
const MAX_INTEGER: u64 = 999_999_999_999_999;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    RateLimit,
    Policy,
    Limit,
    Remaining,
    Reset,
    RetryAfter,
    ContentType,
    GrpcStatus,
    GrpcMessage,
    GrpcPushback,
}

impl Field {
    pub(super) const fn name(self) -> &'static str {
        match self {
            Self::RateLimit => "ratelimit",
            Self::Policy => "ratelimit-policy",
            Self::Limit => "x-ratelimit-limit",
            Self::Remaining => "x-ratelimit-remaining",
            Self::Reset => "x-ratelimit-reset",
            Self::RetryAfter => "retry-after",
            Self::ContentType => "content-type",
            Self::GrpcStatus => "grpc-status",
            Self::GrpcMessage => "grpc-message",
            Self::GrpcPushback => "grpc-retry-pushback-ms",
        }
    }

    /// A list gains a line from each layer. Any other field is replaced.
    pub(super) fn is_list(self) -> bool {
        matches!(self, Self::RateLimit | Self::Policy)
    }
}

/// One limit, as a response describes it.
pub(super) struct Item<'a> {
    pub(super) name: &'a str,
    pub(super) policy: &'a Bytes,
    pub(super) limit: u64,
    pub(super) remaining: u64,
    pub(super) reset: Option<Duration>,
}

impl Headers {
    /// Every value is printable ASCII.
    pub(super) fn write<'a>(
        self,
        items: impl Iterator<Item = Item<'a>>,
        inner_remaining: Option<u64>,
        mut put: impl FnMut(Field, Bytes),
    ) {
        match self {
            Self::Ietf => write_lists(items, put),
            Self::XRateLimit => {
                let tightest = items.min_by_key(|item| item.remaining);
                if let Some(item) = tightest
                    .filter(|item| inner_remaining.is_none_or(|inner| item.remaining < inner))
                {
                    put(Field::Limit, number(item.limit));
                    put(Field::Remaining, number(item.remaining));
                    // An empty value removes the field, which an inner layer may have set.
                    put(Field::Reset, item.reset.map(seconds).map(number).unwrap_or_default());
                }
            }
            Self::None => {}
        }
    }
}

fn write_lists<'a>(mut items: impl Iterator<Item = Item<'a>>, mut put: impl FnMut(Field, Bytes)) {
    let Some(first) = items.next() else { return };
    let mut states = Vec::with_capacity(128);
    let mut policies = Vec::new();
    write_state(&mut states, &first);
    for item in items {
        if policies.is_empty() {
            policies.reserve(128);
            policies.extend_from_slice(first.policy);
        }
        policies.extend_from_slice(b", ");
        policies.extend_from_slice(item.policy);
        states.extend_from_slice(b", ");
        write_state(&mut states, &item);
    }
    put(Field::Policy, if policies.is_empty() { first.policy.clone() } else { policies.into() });
    put(Field::RateLimit, states.into());
}

fn write_state(out: &mut Vec<u8>, item: &Item<'_>) {
    let mut digits = itoa::Buffer::new();
    for part in ["\"", item.name, "\";r=", digits.format(item.remaining.min(MAX_INTEGER))] {
        out.extend_from_slice(part.as_bytes());
    }
    if let Some(reset) = item.reset {
        out.extend_from_slice(b";t=");
        out.extend_from_slice(digits.format(seconds(reset)).as_bytes());
    }
}

/// A limit's item of `RateLimit-Policy`.
pub(super) fn policy(name: &str, quota: Quota) -> Bytes {
    let Some(refill_time) = quota.refill_time() else {
        return format!("\"{name}\";q={}", quota.burst.min(MAX_INTEGER)).into();
    };
    let seconds = refill_time.div_ceil(SECOND);
    let tokens = u128::from(seconds * SECOND) * u128::from(quota.tokens_per_period())
        / u128::from(quota.period_nanos());
    format!("\"{name}\";q={};w={seconds}", tokens.min(MAX_INTEGER.into())).into()
}

/// Rounded up, so that a client who waits this long is not early.
pub(super) fn seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}

/// Most numbers in these headers are small, and those need no allocation.
pub(super) fn number(value: u64) -> Bytes {
    static SMALL: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..=1_000).map(|n| n.to_string()).collect());
    match usize::try_from(value).ok().and_then(|index| SMALL.get(index)) {
        Some(text) => Bytes::from_static(text.as_bytes()),
        None => Bytes::copy_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    }
}

pub(super) fn parse_number(value: &[u8]) -> Option<u64> {
    str::from_utf8(value).ok()?.parse().ok()
}
