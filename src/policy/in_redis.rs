//! The store whose buckets are in Redis.

use super::error::ConfigError;
use super::limit::Limit;
use super::refusal::{Cause, Refusal};
use super::store::{Backend, Outcome, Store, Takes};
use crate::clock::Clock;
use crate::limiter::all::Take;
use crate::limiter::named::{Digest, Plans};
use crate::redis::{Buckets, RedisError, RedisStore, Sources, Target, take_all};
use std::any::Any;
use std::sync::Arc;

struct SharedStore {
    redis: RedisStore,
    /// In an `Arc`, for the futures that outlive a call.
    limits: Arc<[SharedLimit]>,
}

struct SharedLimit {
    name: String,
    /// By plan. They all have the limit's name in Redis, so a client has one bucket on any plan.
    plans: Vec<Sources>,
    fallback: Arc<Plans>,
}

impl Backend for RedisStore {
    fn open(
        &self,
        limits: &[Limit],
        max_keys: usize,
        old: Option<&dyn Any>,
    ) -> Result<Box<dyn Store>, ConfigError> {
        let old = old.and_then(|old| old.downcast_ref::<SharedStore>());
        let mut redis = self.clone();
        if let Some(old) = old {
            redis.reuse_connection(&old.redis);
        }
        let limits = limits.iter().map(|limit| {
            let old = old.and_then(|old| old.limits.iter().find(|old| old.name == limit.name));
            SharedLimit::new(&redis, limit, max_keys, old).map_err(|error| {
                ConfigError::caused_by(error.to_string(), error).in_limit(&limit.name)
            })
        });
        Ok(Box::new(SharedStore { limits: limits.collect::<Result<_, _>>()?, redis }))
    }
}

impl SharedLimit {
    fn new(
        redis: &RedisStore,
        limit: &Limit,
        max_keys: usize,
        old: Option<&Self>,
    ) -> Result<Self, RedisError> {
        let old = old.map(|old| &*old.fallback);
        let fallback =
            Arc::new(Plans::new(limit.quota, limit.named_plans(), max_keys, Clock::default, old));
        let plans = limit.quotas().enumerate().map(|(plan, quota)| {
            let sources =
                Sources::new(Buckets::new(redis, &limit.name, quota)?, fallback.clone(), plan);
            Ok(if limit.leased { sources.leased() } else { sources })
        });
        Ok(Self { name: limit.name.clone(), plans: plans.collect::<Result<_, _>>()?, fallback })
    }
}

impl Store for SharedStore {
    fn take(&self, mut takes: Takes) -> Outcome<Result<Takes, Box<Refusal>>> {
        let limits = self.limits.clone();
        Outcome::Later(Box::pin(async move {
            let keys: Vec<_> = takes.iter().map(|take| take.bucket.key.to_be_bytes()).collect();
            let targets = takes.iter().zip(&keys).map(|(take, key)| {
                let sources = &limits[take.bucket.limit].plans[take.bucket.plan];
                Take::new(Target { sources, key }, take.n)
            });
            let mut targets: Vec<_> = targets.collect();
            take_all(&mut targets).await.map_err(|error| match error {
                RedisError::Denied(refused) => {
                    Refusal::new(Cause::Rate(takes[refused.index].bucket, refused.denied))
                }
                _ => Refusal::new(Cause::Store),
            })?;
            takes.iter_mut().zip(targets).for_each(|(take, target)| take.taken = target.taken);
            Ok(takes)
        }))
    }

    /// The response does not wait for this, so its headers show the tokens before the refund.
    fn undo(&self, takes: &mut Takes) {
        for take in takes {
            let (Some((_, receipt)), name) = (take.taken, take.bucket) else { continue };
            let limits = self.limits.clone();
            tokio::spawn(async move {
                limits[name.limit].plans[name.plan].undo(&name.key.to_be_bytes(), receipt).await;
            });
        }
    }

    /// A key in Redis learns of its new plan at its next call, and so does its fallback.
    fn take_over(&self, _moved: &[Vec<(Digest, usize)>]) {
        self.limits.iter().for_each(|limit| limit.fallback.take_over(&[]));
    }
}
