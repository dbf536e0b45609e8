//! The headers that tell a client about its limits.

use super::fields::{Field, HeaderList, Value};
use super::merge::merge;
use crate::bucket::Denied;
use crate::policy::{ActiveLimit, BucketName, Claim, Headers, MAX_INTEGER, Policy};
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::time::Duration;

/// What one response says of its limits.
#[derive(Default)]
pub(super) enum Description {
    #[default]
    None,
    /// `RateLimit-Policy` and `RateLimit`.
    Lists { policies: Box<[u8]>, states: Box<[u8]> },
    /// The three `X-RateLimit` headers.
    Tightest(Figures),
}

/// What a client is told of one bucket.
#[derive(Clone, Copy)]
pub(super) struct Figures {
    limit: u64,
    remaining: u64,
    /// In seconds.
    reset: Option<u64>,
}

type Item<'a> = (&'a ActiveLimit, &'a BucketName, Figures);

impl Description {
    /// That of a request which passed.
    #[inline(always)]
    pub(super) fn of_claim(policy: &Policy, claim: &Claim) -> Self {
        match policy.config.headers {
            Headers::None => Self::None,
            style => Self::of_statuses(style, &policy.limits, claim),
        }
    }

    fn of_statuses(style: Headers, limits: &[ActiveLimit], claim: &Claim) -> Self {
        let items = claim.statuses().filter_map(|(bucket, status)| {
            // There is nothing to say of a limit that has just been switched off.
            let limit = Some(&limits[bucket.limit])
                .filter(|it| it.is_shown && status.limit() != u64::MAX)?;
            let reset = status.seconds_until(style == Headers::Ietf);
            Some((
                limit,
                bucket,
                Figures { limit: status.limit(), remaining: status.remaining(), reset },
            ))
        });
        Self::of_items(style, items)
    }

    pub(super) fn of_refusal(policy: &Policy, bucket: &BucketName, denied: &Denied) -> Self {
        let reset = denied.retry_after().map(seconds);
        let figures = Figures { limit: denied.limit(), remaining: denied.remaining(), reset };
        Self::of_items(
            policy.config.headers,
            [(&policy.limits[bucket.limit], bucket, figures)].into_iter(),
        )
    }

    #[inline(always)]
    fn of_items<'a>(style: Headers, items: impl Iterator<Item = Item<'a>>) -> Self {
        match style {
            Headers::None => Self::None,
            Headers::Ietf => lists(items),
            Headers::XRateLimit => {
                let figures = items.map(|(.., figures)| figures);
                figures
                    .min_by_key(|it| room(it.remaining, it.reset))
                    .map_or(Self::None, Self::Tightest)
            }
        }
    }

    /// Adds it to what an inner layer or the service has said.
    #[inline(always)]
    pub(super) fn write(self, headers: &mut impl HeaderList) {
        match self {
            Self::None => {}
            Self::Lists { policies, states } => write_lists(policies, states, headers),
            Self::Tightest(figures) => write_unless_inner_is_tighter(figures, headers),
        }
    }
}

fn write_lists(policies: Box<[u8]>, states: Box<[u8]>, headers: &mut impl HeaderList) {
    let inner_policies = headers.replace(Field::Policy, Value::Text(policies.into()));
    let inner_states = headers.replace(Field::RateLimit, Value::Text(states.into()));
    if !inner_policies.is_empty() || !inner_states.is_empty() {
        merge(headers, &inner_policies, &inner_states);
    }
}

fn write_unless_inner_is_tighter(own: Figures, headers: &mut impl HeaderList) {
    let number = |field| str::from_utf8(headers.first(field)?).ok()?.parse().ok();
    let inner = number(Field::Remaining).map(|remaining| room(remaining, number(Field::Reset)));
    if inner.is_some_and(|inner| inner <= room(own.remaining, own.reset)) {
        return;
    }
    headers.replace(Field::Limit, Value::number(own.limit));
    headers.replace(Field::Remaining, Value::number(own.remaining));
    match own.reset {
        Some(seconds) => _ = headers.replace(Field::Reset, Value::number(seconds)),
        None => headers.unset(Field::Reset),
    }
}

/// The tightest limit has the fewest tokens left, and among those the longest wait.
#[inline]
fn room(remaining: u64, reset: Option<u64>) -> (u64, Reverse<u64>) {
    (remaining, Reverse(reset.unwrap_or(u64::MAX)))
}

#[inline(always)]
fn lists<'a>(items: impl Iterator<Item = Item<'a>>) -> Description {
    let mut policies = SmallVec::<[u8; 256]>::new();
    let mut states = SmallVec::<[u8; 256]>::new();
    for (limit, bucket, figures) in items {
        if !states.is_empty() {
            policies.extend_from_slice(b", ");
            states.extend_from_slice(b", ");
        }
        policies.extend_from_slice(&limit.policy_item(bucket));
        states.push(b'"');
        states.extend_from_slice(limit.settings.name.as_bytes());
        states.extend_from_slice(b"\";r=");
        states.extend_from_slice(
            itoa::Buffer::new().format(figures.remaining.min(MAX_INTEGER)).as_bytes(),
        );
        if let Some(seconds) = figures.reset {
            states.extend_from_slice(b";t=");
            states.extend_from_slice(itoa::Buffer::new().format(seconds).as_bytes());
        }
    }
    if states.is_empty() {
        return Description::None;
    }
    Description::Lists { policies: policies[..].into(), states: states[..].into() }
}

/// Rounded up, so that a client who waits this long is not early.
pub(super) fn seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}
