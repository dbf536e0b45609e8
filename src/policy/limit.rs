//! The description of one limit, as plain data.

use crate::limiter::named::{Digest, digest};
use crate::quota::Quota;
use std::fmt;

#[derive(Clone)]
pub(crate) struct Limit {
    pub(crate) name: String,
    pub(crate) per: Per,
    /// The quota of clients that are on no plan.
    pub(crate) quota: Quota,
    pub(crate) plans: Vec<Plan>,
    pub(crate) leased: bool,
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
pub(crate) struct Plan {
    pub(super) name: String,
    pub(super) quota: Quota,
    pub(super) keys: Vec<Digest>,
}

/// Names one bucket: a limit and a plan by their numbers, and the client.
#[derive(Clone, Copy)]
pub(crate) struct BucketName {
    pub(crate) limit: usize,
    pub(crate) plan: usize,
    pub(super) key: Digest,
}

impl Limit {
    pub(crate) fn new(name: String, per: Per, quota: Quota) -> Self {
        Self { name, per, quota, plans: Vec::new(), leased: false }
    }

    /// The quota of each plan by its number. Plan zero is the limit's own quota.
    pub(crate) fn quotas(&self) -> impl Iterator<Item = Quota> {
        [self.quota].into_iter().chain(self.plans.iter().map(|plan| plan.quota))
    }

    pub(super) fn named_plans(&self) -> impl Iterator<Item = (&str, Quota)> {
        self.plans.iter().map(|plan| (plan.name.as_str(), plan.quota))
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("name", &self.name)
            .field("quota", &self.quota)
            .field("leased", &self.leased)
            .finish_non_exhaustive()
    }
}

impl Plan {
    pub(crate) fn new<'a>(name: String, quota: Quota, keys: impl Iterator<Item = &'a str>) -> Self {
        Self { name, quota, keys: keys.map(|key| digest(key.trim().as_bytes())).collect() }
    }
}
