//! The store whose buckets are in Redis.

use super::error::ConfigError;
use super::limit::Limit;
use super::refusal::{Cause, Refusal};
use super::store::{Backend, Outcome, Store, Takes};
use crate::limiter::all::Take;
use crate::limiter::named::Digest;
use crate::redis::{RedisError, RedisStore, Sources, Target, take_all};
use std::any::Any;
use std::sync::Arc;

struct SharedStore {
    redis: RedisStore,
    /// By limit, and then by plan. A limit's plans all have its name in Redis, so a client has one
    /// bucket on any plan. It is in an `Arc` for the futures that outlive a call.
    limits: Arc<[Vec<Sources>]>,
    max_keys: usize,
}

impl Backend for RedisStore {
    fn open(
        &self,
        limits: &[Limit],
        max_keys: usize,
        old: Option<&dyn Any>,
    ) -> Result<Box<dyn Store>, ConfigError> {
        let mut redis = self.clone();
        if let Some(old) = old.and_then(|old| old.downcast_ref::<SharedStore>()) {
            redis.carry_on_from(&old.redis);
        }
        let limits = limits.iter().map(|limit| {
            plans(&redis, limit).map_err(|error| {
                ConfigError::caused_by(error.to_string(), error).in_limit(&limit.name)
            })
        });
        Ok(Box::new(SharedStore { limits: limits.collect::<Result<_, _>>()?, redis, max_keys }))
    }
}

fn plans(redis: &RedisStore, limit: &Limit) -> Result<Vec<Sources>, RedisError> {
    let plans = limit.quotas().map(|quota| {
        let sources = Sources::new(redis, &limit.name, quota)?;
        Ok(if limit.leased { sources.leased() } else { sources })
    });
    plans.collect()
}

impl Store for SharedStore {
    fn take(&self, mut takes: Takes) -> Outcome<Result<Takes, Box<Refusal>>> {
        let limits = self.limits.clone();
        // A limit that is switched off needs no round trip.
        takes.retain(|take| !limits[take.bucket.limit][take.bucket.plan].is_unlimited());
        Outcome::Later(Box::pin(async move {
            let keys: Vec<_> = takes.iter().map(|take| take.bucket.key.to_be_bytes()).collect();
            let targets = takes.iter().zip(&keys).map(|(take, key)| {
                let sources = &limits[take.bucket.limit][take.bucket.plan];
                Take::new(Target { sources, key }, take.n)
            });
            let mut targets: Vec<_> = targets.collect();
            take_all(&mut targets).await.map_err(|error| match error {
                RedisError::Denied(refused) => {
                    Refusal::new(Cause::Rate(takes[refused.index].bucket, refused.denied))
                }
                RedisError::Rejected(_) | RedisError::Overloaded => {
                    Refusal::explained(Cause::Store, error.to_string())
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
            self.limits[name.limit][name.plan].undo(&name.key.to_be_bytes(), receipt);
        }
    }

    /// A key in Redis learns of its new plan at its next call, and so does its fallback.
    fn take_over(&self, _moved: &[Vec<(Digest, usize)>]) {
        let plans = self.limits.iter().map(Vec::len).sum();
        self.redis.set_max_local_keys(self.max_keys.saturating_mul(plans));
    }
}
