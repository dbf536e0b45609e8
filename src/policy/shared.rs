//! One limit's buckets, when they are in Redis.

use super::bucket_name::{BucketName, Order};
use super::limit::Limit;
use crate::bucket::Status;
use crate::limiter::named::Settlement;
use crate::quota::Quota;
use crate::redis::{RedisConcurrencyLimiter, RedisError, RedisStore, Sources};
use arc_swap::ArcSwap;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct SharedBuckets {
    /// They all have the limit's name in Redis, so a client has one bucket on any plan.
    plans: Vec<Sources>,
    /// The name of each plan. That of plan zero is `None`.
    plan_names: Vec<Option<String>>,
    /// The quota in force for each plan, which a request from before a reload must follow. Reloads share it.
    quotas: Arc<ArcSwap<HashMap<Option<String>, Quota, ahash::RandomState>>>,
    /// Its `max_concurrent_shared`.
    pub(super) cap: Option<RedisConcurrencyLimiter>,
    store: RedisStore,
}

impl SharedBuckets {
    /// It changes nothing of `old` until [`take_over`](Self::take_over).
    pub(super) fn new(
        limit: &Limit,
        redis: &RedisStore,
        old: Option<&Self>,
    ) -> Result<Self, RedisError> {
        let plans = limit.quotas().map(|quota| {
            let sources = Sources::new(redis, &limit.name, quota)?;
            Ok(if limit.leased { sources.leased() } else { sources })
        });
        let names = limit.named_plans().map(|(name, _)| Some(name.into()));
        let new_cap = |most| RedisConcurrencyLimiter::new(redis, &limit.name, most);
        Ok(Self {
            plans: plans.collect::<Result<_, RedisError>>()?,
            plan_names: [None].into_iter().chain(names).collect(),
            quotas: old.map(|old| old.quotas.clone()).unwrap_or_default(),
            cap: limit.max_concurrent_shared.map(new_cap).transpose()?,
            store: redis.clone(),
        })
    }

    /// A key in Redis learns of its new plan at its next take, and so does its fallback.
    pub(super) fn take_over(&self) {
        let quotas = self.plan_names.iter().cloned().zip(self.plans.iter().map(Sources::quota));
        let quotas = Arc::new(HashMap::from_iter(quotas));
        let earlier = self.quotas.swap(quotas.clone());
        if !earlier.is_empty() && earlier != quotas {
            self.store.nudge_waiters();
        }
    }

    /// The limit under a quota that is not that of the bucket's plan here: one that the program gave, or that a
    /// reload has set since.
    pub(super) fn given(&self, name: &BucketName) -> Result<Option<Sources>, RedisError> {
        let latest = || self.quotas.load().get(&self.plan_names[name.plan]).copied();
        let changed = || latest().filter(|latest| *latest != self.plans[name.plan].quota());
        name.quota.or_else(changed).map(|quota| self.plans[0].under(quota)).transpose()
    }

    pub(super) fn sources<'a>(
        &'a self,
        name: &BucketName,
        given: &'a Option<Sources>,
    ) -> &'a Sources {
        given.as_ref().unwrap_or(&self.plans[name.plan])
    }

    pub(super) async fn look(&self, name: &BucketName, wanted: u64) -> Result<Status, RedisError> {
        let given = self.given(name)?;
        self.sources(name, &given).status(&name.key.to_be_bytes(), wanted).await
    }

    pub(super) async fn lock_out(
        &self,
        name: &BucketName,
        n: u64,
        duration: Duration,
    ) -> Result<Status, RedisError> {
        let given = self.given(name)?;
        self.sources(name, &given).lock_out(&name.key.to_be_bytes(), n, duration).await
    }

    pub(super) async fn obey(&self, name: &BucketName, order: Order) -> Result<(), RedisError> {
        let given = self.given(name)?;
        let sources = self.sources(name, &given);
        let key = &name.key.to_be_bytes();
        match order {
            Order::Charge(n) => sources.charge(key, n).await.map(drop),
            Order::Refund(n) => sources.refund(key, n).await,
            Order::Pause(duration) => sources.pause_for(key, duration).await,
            Order::Resume => sources.resume(key).await,
            Order::Reset => sources.reset(key).await,
        }
    }

    /// Starts to take the steps of a settlement, and does not wait for them.
    pub(super) fn settle(&self, name: &BucketName, settlement: &Arc<Settlement>) {
        let given = self.given(name).expect("the request has taken under this quota");
        let is_reloaded = given.is_some() && name.quota.is_none();
        self.sources(name, &given).settle(&name.key.to_be_bytes(), settlement.clone(), is_reloaded);
    }
}
