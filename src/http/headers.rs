//! The headers that tell a client about its limits.

use crate::policy::Headers;
use crate::quota::{Quota, SECOND};
use bytes::Bytes;
use smallvec::SmallVec;
use std::cmp::Reverse;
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
    /// Its item of `RateLimit-Policy`, unless the program has `given` it another quota.
    pub(super) policy: &'a [u8],
    pub(super) given: Option<Quota>,
    pub(super) limit: u64,
    pub(super) remaining: u64,
    pub(super) reset: Option<Duration>,
}

/// The headers of one response. Every value is printable ASCII.
pub(super) enum Fields {
    None,
    Lists { policies: Bytes, states: Bytes },
    Tightest { limit: u64, remaining: u64, reset: Option<u64> },
}

type Text = SmallVec<[u8; 128]>;

impl Headers {
    #[inline(always)]
    pub(super) fn fields<'a>(self, items: impl Iterator<Item = Item<'a>>) -> Fields {
        match self {
            Self::Ietf => lists(items),
            Self::XRateLimit => {
                let numbers =
                    items.map(|item| (item.limit, item.remaining, item.reset.map(seconds)));
                let tightest = numbers.min_by_key(|(_, remaining, reset)| room(*remaining, *reset));
                tightest.map_or(Fields::None, |(limit, remaining, reset)| Fields::Tightest {
                    limit,
                    remaining,
                    reset,
                })
            }
            Self::None => Fields::None,
        }
    }
}

impl Fields {
    /// Leaves the `X-RateLimit` headers to an inner layer that has set tighter ones.
    #[inline(always)]
    pub(super) fn unless_inner_is_tighter<'a>(
        self,
        read: impl Fn(Field) -> Option<&'a [u8]>,
    ) -> Self {
        let Self::Tightest { remaining, reset, .. } = self else { return self };
        let number = |field| str::from_utf8(read(field)?).ok()?.parse().ok();
        let inner = number(Field::Remaining).map(|remaining| room(remaining, number(Field::Reset)));
        if inner.is_some_and(|inner| inner <= room(remaining, reset)) { Self::None } else { self }
    }

    #[inline(always)]
    pub(super) fn write(self, mut put: impl FnMut(Field, Bytes)) {
        match self {
            Self::None => {}
            Self::Lists { policies, states } => {
                put(Field::Policy, policies);
                put(Field::RateLimit, states);
            }
            Self::Tightest { limit, remaining, reset } => {
                put(Field::Limit, number(limit));
                put(Field::Remaining, number(remaining));
                // An empty value removes the field, which an inner layer may have set.
                put(Field::Reset, reset.map(number).unwrap_or_default());
            }
        }
    }
}

/// The tightest limit has the fewest tokens left, and among those the longest wait.
#[inline]
fn room(remaining: u64, reset: Option<u64>) -> (u64, Reverse<u64>) {
    (remaining, Reverse(reset.unwrap_or(u64::MAX)))
}

fn lists<'a>(items: impl Iterator<Item = Item<'a>>) -> Fields {
    let (mut policies, mut states) = (Text::new(), Text::new());
    for item in items {
        if !states.is_empty() {
            policies.extend_from_slice(b", ");
            states.extend_from_slice(b", ");
        }
        let given = item.given.map(|quota| policy(item.name, quota));
        policies.extend_from_slice(given.as_deref().unwrap_or(item.policy));
        write_state(&mut states, &item);
    }
    if states.is_empty() {
        return Fields::None;
    }
    Fields::Lists {
        policies: Bytes::copy_from_slice(&policies),
        states: Bytes::copy_from_slice(&states),
    }
}

fn write_state(out: &mut Text, item: &Item<'_>) {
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
pub(super) fn policy(name: &str, quota: Quota) -> Box<[u8]> {
    let Some(refill_time) = quota.refill_time() else {
        return format!("\"{name}\";q={}", quota.burst.min(MAX_INTEGER)).as_bytes().into();
    };
    let seconds = refill_time.div_ceil(SECOND);
    let tokens = u128::from(seconds * SECOND) * u128::from(quota.tokens_per_period())
        / u128::from(quota.period_nanos());
    format!("\"{name}\";q={};w={seconds}", tokens.min(MAX_INTEGER.into())).as_bytes().into()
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
