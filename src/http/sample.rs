//! Which limits a request would count against.

use crate::limiter::Priority;
use crate::policy::{Address, Head, Matched, Policy};
use crate::quota::Quota;
use std::fmt;

/// One limit that applies to a sample request, from [`Limits::applying_to`](super::Limits::applying_to).
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AppliedLimit {
    /// The limit's name.
    pub name: String,
    /// The key or the address whose bucket it takes from. **It may be an API key,** so `Debug` leaves it out. A
    /// global limit has none.
    pub client: Option<String>,
    /// The name of the client's plan, if it is on one.
    pub plan: Option<String>,
    /// The quota of that bucket.
    pub quota: Quota,
    /// The tokens that it takes as it arrives.
    pub cost: u64,
    /// Its class, under a limit that has priorities.
    pub priority: Priority,
}

pub(super) fn applying_to(policy: &Policy, head: Head<'_>, peer: Address) -> Vec<AppliedLimit> {
    let request = policy.request(head, Some(peer));
    let mut matched = Matched::new();
    let numbers = policy.limits_of(&request, &mut matched).unwrap_or_default();
    let applied = numbers.iter().map(|number| &policy.limits[*number]).filter_map(|limit| {
        let cost = Some(limit.cost_of(&request)).filter(|cost| *cost > 0)?;
        let mut bucket = limit.bucket(0);
        limit.identify(&request, None, &mut bucket)?;
        limit.identify_for_guard(&request, &mut bucket)?;
        Some(AppliedLimit {
            name: limit.settings.name.clone(),
            client: limit.client_text(&bucket, &request),
            plan: limit.plan_name(bucket.plan).map(String::from),
            quota: *limit.quota_of(&bucket),
            cost,
            priority: bucket.priority,
        })
    });
    applied.collect()
}

impl fmt::Debug for AppliedLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppliedLimit")
            .field("name", &self.name)
            .field("plan", &self.plan)
            .field("quota", &self.quota)
            .field("cost", &self.cost)
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}
