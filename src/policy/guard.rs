//! A global limit that guards this process's backend, with fair shares, priorities or a target latency.
//!
//! It is always in this process, and a request takes from it last. So a request that another limit refuses costs the
//! backend's rate nothing, and one that is delayed is judged when it would really reach the backend.

use super::bucket_name::BucketName;
use super::config::Config;
use super::error::ConfigError;
use super::limit::Limit;
use super::patterns::Patterns;
use super::request::Request;
use crate::bucket::{Denied, Receipt, Status};
use crate::limiter::named::Digest;
use crate::limiter::{FairLimiter, Priority, RateLimiter};
use std::sync::Arc;

pub(crate) struct BackendGuard {
    pub(super) limiter: FairLimiter<Digest>,
    priorities: Option<Patterns>,
    is_fair: bool,
    max_keys: usize,
}

impl BackendGuard {
    /// Goes on from `old` if that has the same bucket, but changes nothing until [`take_over`](Self::take_over).
    pub(super) fn new(
        limit: &Limit,
        config: &Config,
        bucket: &Arc<RateLimiter>,
        old: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let old = old.filter(|old| Arc::ptr_eq(old.limiter.backend().bucket(), bucket));
        let kept = old.map(|old| old.limiter.successor());
        Ok(Self {
            limiter: kept.unwrap_or_else(|| FairLimiter::around(bucket.clone())),
            priorities: Patterns::of_priorities(&limit.low_priority, &limit.high_priority)?,
            is_fair: limit.fair.is_some(),
            max_keys: config.max_keys,
        })
    }

    pub(super) fn take_over(&self, limit: &Limit) {
        let has_high = !limit.high_priority.is_empty() || limit.hooks.priority.is_some();
        self.limiter.set_classes_and_cap(has_high, self.max_keys);
        self.limiter.backend().configure(limit.quota, limit.target_latency);
    }

    /// The closure's answer comes before the patterns'.
    pub(super) fn priority_of(&self, limit: &Limit, request: &Request<'_>) -> Priority {
        let given = limit.hooks.priority.as_ref().and_then(|priority| priority(request));
        let listed = || self.priorities.as_ref().map(|patterns| patterns.priority(&request.head));
        given.or_else(listed).unwrap_or_default()
    }

    pub(super) fn take(&self, name: &BucketName, n: u64) -> Result<(Status, Receipt), Denied> {
        self.limiter.take(self.is_fair.then_some(&name.key), n, name.priority)
    }

    pub(super) fn refusal(&self, name: &BucketName, n: u64) -> Option<Denied> {
        self.limiter.refusal(self.is_fair.then_some(&name.key), n, name.priority)
    }
}
