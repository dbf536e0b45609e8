//! The description of one limit, as plain data.

use crate::limiter::named::{Digest, digest};
use crate::quota::Quota;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Clone)]
pub(crate) struct LimitSettings {
    pub(crate) name: String,
    pub(crate) per: Per,
    /// The quota of clients that are on no plan.
    pub(crate) quota: Quota,
    pub(crate) plans: Vec<NamedPlan>,
    pub(crate) leased: bool,
    /// With none, it applies to every request.
    pub(crate) patterns: Option<Vec<String>>,
    /// The statuses that are refunded, if not those of the whole description.
    pub(crate) refund: Option<Vec<RangeInclusive<u16>>>,
    pub(crate) block: Option<Duration>,
    pub(crate) max_delay: Option<Duration>,
    pub(crate) max_concurrent: Option<u64>,
    /// Whether a handler can say what its request really cost.
    pub(crate) is_settled: bool,
    pub(crate) functions: Functions,
    /// Whether the program may name a key's plan, or give a request's quota.
    pub(crate) has_plan_of: bool,
    pub(crate) has_quota_of: bool,
}

/// The names of the program's functions that a limit uses.
#[derive(Clone, Default)]
pub(crate) struct Functions {
    pub(crate) key: Option<String>,
    pub(crate) quota: Option<String>,
    pub(crate) cost: Option<String>,
}

/// What a limit has a bucket for.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Per {
    Global,
    Address,
    /// A key in this header that is on a plan, and otherwise the address.
    ApiKey(String),
    /// A key that the program gives, and otherwise the address.
    Key,
}

#[derive(Clone)]
pub(crate) struct NamedPlan {
    pub(super) name: String,
    pub(super) quota: Quota,
    pub(super) keys: Vec<Digest>,
    /// Whether a key starts with `Bearer `, which is left out of an API key.
    pub(super) lists_a_scheme: bool,
}

/// Names one bucket: a limit and a plan by their numbers, and the client.
#[derive(Clone, Copy)]
pub(crate) struct BucketName {
    pub(crate) limit: usize,
    pub(crate) plan: usize,
    /// A quota that the program gave, which replaces the plan's.
    pub(crate) quota: Option<Quota>,
    pub(super) key: Digest,
}

impl LimitSettings {
    pub(crate) fn new(name: String, per: Per, quota: Quota) -> Self {
        Self {
            name,
            per,
            quota,
            plans: Vec::new(),
            leased: false,
            patterns: None,
            refund: None,
            block: None,
            max_delay: None,
            max_concurrent: None,
            is_settled: false,
            functions: Functions::default(),
            has_plan_of: false,
            has_quota_of: false,
        }
    }

    /// The quota that one of its buckets is under.
    #[inline]
    pub(super) fn quota_of<'a>(&'a self, bucket: &'a BucketName) -> &'a Quota {
        let of_plan =
            || bucket.plan.checked_sub(1).map_or(&self.quota, |named| &self.plans[named].quota);
        bucket.quota.as_ref().unwrap_or_else(of_plan)
    }

    /// The quota of each plan by its number. Plan zero is the limit's own quota.
    pub(crate) fn quotas(&self) -> impl Iterator<Item = Quota> {
        [self.quota].into_iter().chain(self.plans.iter().map(|plan| plan.quota))
    }

    pub(super) fn named_plans(&self) -> impl Iterator<Item = (&str, Quota)> {
        self.plans.iter().map(|plan| (plan.name.as_str(), plan.quota))
    }
}

impl fmt::Debug for LimitSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("name", &self.name)
            .field("quota", &self.quota)
            .field("match", &self.patterns)
            .field("leased", &self.leased)
            .finish_non_exhaustive()
    }
}

impl NamedPlan {
    pub(crate) fn new<'a>(name: String, quota: Quota, keys: impl Iterator<Item = &'a str>) -> Self {
        let mut lists_a_scheme = false;
        let keys = keys.map(str::trim).inspect(|key| lists_a_scheme |= without_bearer(key) != *key);
        let keys = keys.map(|key| digest(key.as_bytes())).collect();
        Self { name, quota, keys, lists_a_scheme }
    }
}

/// A name as it is compared: in any letter case, and with `-`, `_` or a space between its parts.
pub(crate) fn plain_word(text: &str) -> String {
    text.trim().to_lowercase().replace(['_', ' '], "-")
}

pub(super) fn without_bearer(value: &str) -> &str {
    match value.split_at_checked("bearer ".len()) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer ") => key.trim(),
        _ => value.trim(),
    }
}
