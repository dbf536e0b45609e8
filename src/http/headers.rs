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
    /// The headers that describe these limits.
    #[inline(always)]
    pub(super) fn describe(self, items: &[Item<'_>]) -> Fields {
        match (self, items) {
            (Self::None, _) | (_, []) => Fields::None,
            (Self::Ietf, _) => lists(items),
            (Self::XRateLimit, _) => {
                let tightest = items.iter().min_by_key(|item| room(item.remaining, item.reset));
                let Item { limit, remaining, reset, .. } = *tightest.expect("there is one");
                Fields::Tightest { limit, remaining, reset }
            }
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

/// `RateLimit-Policy` and `RateLimit`. Each is measured first, so that it is allocated once.
#[inline(always)]
fn lists(items: &[Item<'_>]) -> Fields {
    let digits = |number: u64| number.checked_ilog10().map_or(1, |log| log as usize + 1);
    let length = |of_item: &dyn Fn(&Item<'_>) -> usize| {
        items.iter().map(|item| of_item(item) + ", ".len()).sum::<usize>() - ", ".len()
    };
    let mut policies = Vec::with_capacity(length(&|item| item.policy.len()));
    let mut states = Vec::with_capacity(length(&|item| {
        let reset = item.reset.map_or(0, |seconds| ";t=".len() + digits(seconds));
        item.name.len() + "\"\";r=".len() + digits(item.remaining.min(MAX_INTEGER)) + reset
    }));
    let push = |text: &mut Vec<u8>, number: u64| match number {
        0..10 => text.push(b'0' + number as u8),
        _ => text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    };
    for item in items {
        if !states.is_empty() {
            policies.extend_from_slice(b", ");
            states.extend_from_slice(b", ");
        }
        policies.extend_from_slice(&item.policy);
        states.push(b'"');
        states.extend_from_slice(item.name.as_bytes());
        states.extend_from_slice(b"\";r=");
        push(&mut states, item.remaining.min(MAX_INTEGER));
        if let Some(seconds) = item.reset {
            states.extend_from_slice(b";t=");
            push(&mut states, seconds);
        }
    }
    Fields::Lists { policies: policies.into(), states: states.into() }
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
