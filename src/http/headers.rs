//! The headers that tell a client about its limits.

use crate::policy::Headers;
use crate::quota::{Quota, SECOND};
use bytes::Bytes;
use std::borrow::Cow;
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

/// Printable ASCII.
pub(super) enum Value {
    Static(&'static str),
    Text(Bytes),
    /// It removes the field, which an inner layer may have set.
    Absent,
}

/// One limit, as a response describes it.
pub(super) struct Item<'a> {
    pub(super) name: &'a str,
    /// Its item of `RateLimit-Policy`.
    pub(super) policy: Cow<'a, [u8]>,
    pub(super) limit: u64,
    pub(super) remaining: u64,
    /// In seconds.
    pub(super) reset: Option<u64>,
}

/// The headers of one response. Every value is printable ASCII.
#[derive(Default)]
pub(super) enum Fields {
    #[default]
    None,
    Lists {
        policies: Box<[u8]>,
        states: Box<[u8]>,
    },
    Tightest {
        limit: u64,
        remaining: u64,
        reset: Option<u64>,
    },
}

impl Headers {
    /// Adds one limit to the headers of a response.
    #[inline(always)]
    pub(super) fn add(self, fields: Fields, item: Item<'_>) -> Fields {
        let Item { limit, remaining, reset, .. } = item;
        match (self, fields) {
            (Self::None, _) => Fields::None,
            (Self::Ietf, Fields::Lists { policies, states }) => {
                let join = |list: &[u8], item: &[u8]| [list, b", ", item].concat().into();
                Fields::Lists {
                    policies: join(&policies, &item.policy),
                    states: join(&states, &state(&item)),
                }
            }
            (Self::Ietf, _) => Fields::Lists { states: state(&item), policies: item.policy.into() },
            (Self::XRateLimit, fields)
                if fields.room().is_some_and(|it| it <= room(remaining, reset)) =>
            {
                fields
            }
            (Self::XRateLimit, _) => Fields::Tightest { limit, remaining, reset },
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
        let Some(own) = self.room() else { return self };
        let number = |field| str::from_utf8(read(field)?).ok()?.parse().ok();
        let inner = number(Field::Remaining).map(|remaining| room(remaining, number(Field::Reset)));
        if inner.is_some_and(|inner| inner <= own) { Self::None } else { self }
    }

    #[inline(always)]
    pub(super) fn write(self, mut put: impl FnMut(Field, Value)) {
        match self {
            Self::None => {}
            Self::Lists { policies, states } => {
                put(Field::Policy, Value::Text(policies.into()));
                put(Field::RateLimit, Value::Text(states.into()));
            }
            Self::Tightest { limit, remaining, reset } => {
                put(Field::Limit, number(limit));
                put(Field::Remaining, number(remaining));
                put(Field::Reset, reset.map_or(Value::Absent, number));
            }
        }
    }

    #[inline(always)]
    fn room(&self) -> Option<(u64, Reverse<u64>)> {
        let Self::Tightest { remaining, reset, .. } = self else { return None };
        Some(room(*remaining, *reset))
    }
}

/// The tightest limit has the fewest tokens left, and among those the longest wait.
#[inline]
fn room(remaining: u64, reset: Option<u64>) -> (u64, Reverse<u64>) {
    (remaining, Reverse(reset.unwrap_or(u64::MAX)))
}

/// A limit's item of `RateLimit`.
fn state(item: &Item<'_>) -> Box<[u8]> {
    // A name has at most 64 bytes, and a number 20.
    let (mut text, mut length, mut digits) = ([0; 128], 0, itoa::Buffer::new());
    let mut push = |part: &str| {
        part.bytes().zip(&mut text[length..]).for_each(|(byte, place)| *place = byte);
        length += part.len();
    };
    ["\"", item.name, "\";r=", digits.format(item.remaining.min(MAX_INTEGER))]
        .into_iter()
        .for_each(&mut push);
    if let Some(seconds) = item.reset {
        [";t=", digits.format(seconds)].into_iter().for_each(&mut push);
    }
    text[..length].into()
}

/// A limit's item of `RateLimit-Policy`.
pub(super) fn policy(name: &str, quota: Quota) -> Vec<u8> {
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
#[inline(always)]
pub(super) fn number(value: u64) -> Value {
    static SMALL: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..=1_000).map(|n| n.to_string()).collect());
    match usize::try_from(value).ok().and_then(|index| SMALL.get(index)) {
        Some(text) => Value::Static(text),
        None => Value::Text(Bytes::copy_from_slice(itoa::Buffer::new().format(value).as_bytes())),
    }
}
