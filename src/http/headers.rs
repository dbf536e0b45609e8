//! The headers that tell a client about its limits.

use super::fields::{Field, HeaderList, Value};
use super::lists::{Item, policies, states};
use super::merge::merge;
use crate::bucket::Denied;
use crate::policy::{BucketName, Claim, Headers, Policy};
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::time::Duration;

/// What one response says of its limits.
#[derive(Default)]
pub(super) enum Description {
    #[default]
    None,
    /// `RateLimit-Policy` and `RateLimit`.
    Lists { policies: Value, states: Box<[u8]> },
    /// The three `X-RateLimit` headers.
    Tightest { limit: u64, remaining: u64, reset: Option<u64> },
}

impl Description {
    /// That of a request which passed.
    #[inline(always)]
    pub(super) fn of_claim(policy: &Policy, claim: &Claim) -> Self {
        let is_ietf = policy.config.headers == Headers::Ietf;
        let mut items = SmallVec::<[_; 4]>::new();
        for (bucket, status) in claim.statuses() {
            // There is nothing to say of a limit that has just been switched off.
            if policy.limits[bucket.limit].is_shown && status.limit() != u64::MAX {
                let reset = status.seconds_until(is_ietf);
                items.push(Item {
                    bucket,
                    limit: status.limit(),
                    remaining: status.remaining(),
                    reset,
                });
            }
        }
        Self::of_items(policy, &items)
    }

    pub(super) fn of_refusal(policy: &Policy, bucket: &BucketName, denied: &Denied) -> Self {
        let reset = denied.retry_after().map(seconds);
        Self::of_items(
            policy,
            &[Item { bucket, limit: denied.limit(), remaining: denied.remaining(), reset }],
        )
    }

    #[inline(always)]
    fn of_items(policy: &Policy, items: &[Item<'_>]) -> Self {
        match (policy.config.headers, items) {
            (Headers::None, _) | (_, []) => Self::None,
            (Headers::Ietf, _) => {
                Self::Lists { states: states(policy, items), policies: policies(policy, items) }
            }
            (Headers::XRateLimit, _) => {
                let tightest = items.iter().min_by_key(|item| room(item.remaining, item.reset));
                let Item { limit, remaining, reset, .. } = *tightest.expect("there is one");
                Self::Tightest { limit, remaining, reset }
            }
        }
    }

    /// Adds it to what an inner layer or the service has said.
    #[inline(always)]
    pub(super) fn write(self, headers: &mut impl HeaderList) {
        match self {
            Self::None => {}
            Self::Lists { policies, states } => {
                let had_policies = headers.add(Field::Policy, policies);
                let had_states = headers.add(Field::RateLimit, Value::Text(states));
                if had_policies || had_states {
                    merge(headers);
                }
            }
            Self::Tightest { limit, remaining, reset } => {
                write_unless_inner_is_tighter(headers, limit, remaining, reset);
            }
        }
    }
}

fn write_unless_inner_is_tighter(
    headers: &mut impl HeaderList,
    limit: u64,
    remaining: u64,
    reset: Option<u64>,
) {
    let read = |field| str::from_utf8(headers.first(field)?).ok()?.parse().ok();
    let inner = read(Field::Remaining).map(|remaining| room(remaining, read(Field::Reset)));
    if inner.is_some_and(|inner| inner <= room(remaining, reset)) {
        return;
    }
    headers.set(Field::Limit, Value::number(limit));
    headers.set(Field::Remaining, Value::number(remaining));
    match reset {
        Some(seconds) => headers.set(Field::Reset, Value::number(seconds)),
        None => headers.unset(Field::Reset),
    }
}

/// The tightest limit has the fewest tokens left, and among those the longest wait.
#[inline]
fn room(remaining: u64, reset: Option<u64>) -> (u64, Reverse<u64>) {
    (remaining, Reverse(reset.unwrap_or(u64::MAX)))
}

/// Rounded up, so that a client who waits this long is not early.
pub(super) fn seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}
