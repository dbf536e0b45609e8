//! A description that has been checked and given its buckets.

use super::check::{Lookups, check};
use super::description::Description;
use super::error::ConfigError;
use super::in_process::InProcess;
use super::limit::Per;
use super::reports::Reports;
use super::store::Store;
use crate::limiter::named::Digest;
use crate::limiter::{ConcurrencyLimiter, KeyedConcurrencyLimiter};
use std::any::Any;
use std::sync::Arc;

pub(crate) struct Policy {
    pub(crate) description: Description,
    pub(crate) lookups: Lookups,
    pub(super) store: Box<dyn Store>,
    pub(super) permits: Option<Arc<ConcurrencyLimiter>>,
    /// One for each limit.
    pub(super) client_permits: Vec<Option<Arc<KeyedConcurrencyLimiter<Digest>>>>,
    pub(crate) reports: Reports,
}

impl Policy {
    /// Checks `description` and puts it in force. Under a limit of the same name it goes on with the
    /// buckets of `old`. An error leaves those as they were.
    pub(crate) fn new(description: Description, old: Option<&Self>) -> Result<Self, ConfigError> {
        let lookups = check(&description)?;
        let backend = description.backend.as_deref().unwrap_or(&InProcess);
        let store = backend.open(&description, old.map(|old| &*old.store as &dyn Any))?;

        // Nothing can fail from here on.
        let permits = description.max_concurrent.map(|limit| {
            let permits = old.and_then(|old| old.permits.clone());
            let permits = permits.unwrap_or_else(|| ConcurrencyLimiter::new(limit).into());
            permits.set_limit(limit);
            permits
        });
        let client_permits = description.limits.iter().map(|limit| {
            let most = limit.max_concurrent?;
            let permits =
                old.and_then(|old| old.client_permits[old.place_of(&limit.name)?].clone());
            let permits = permits.unwrap_or_else(|| KeyedConcurrencyLimiter::new(most).into());
            permits.set_limit(most);
            Some(permits)
        });
        let policy = Self {
            client_permits: client_permits.collect(),
            reports: Reports::new(&description, old.map(|old| &old.reports)),
            description,
            lookups,
            store,
            permits,
        };
        let moved = (0..policy.client_permits.len()).map(|limit| policy.moved_keys(limit, old));
        policy.store.take_over(&moved.map(Option::unwrap_or_default).collect::<Vec<_>>());
        Ok(policy)
    }

    pub(super) fn place_of(&self, limit: &str) -> Option<usize> {
        self.description.limits.iter().position(|it| it.name == limit)
    }

    /// The listed keys of a limit that `old` had on another plan, each with its new one.
    fn moved_keys(&self, limit: usize, old: Option<&Self>) -> Option<Vec<(Digest, usize)>> {
        // A quota that the program gives comes before any plan, so only a request can say where a key is.
        let new_limit = Some(&self.description.limits[limit]).filter(|it| !it.has_quota_of)?;
        let (old, place) = old.and_then(|old| Some((old, old.place_of(&new_limit.name)?)))?;
        let (before, now) = (&old.lookups.plans[place].by_key, &self.lookups.plans[limit].by_key);
        let old_plans = &old.description.limits[place].plans;
        let listed = now.iter().map(|(key, plan)| (*key, *plan)).filter(|(key, plan)| {
            before
                .get(key)
                .is_none_or(|old| old_plans[old - 1].name != new_limit.plans[plan - 1].name)
        });
        // An API key that is no longer listed has no bucket to move to. Its old one stays, in case
        // it is listed again.
        let delisted =
            before.keys().filter(|key| new_limit.per == Per::Key && !now.contains_key(key));
        Some(listed.chain(delisted.map(|key| (*key, 0))).collect())
    }
}
