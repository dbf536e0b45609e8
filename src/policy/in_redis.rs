//! The store whose buckets are in Redis.
//!
//! Redis has no line of waiters. So a request that may be delayed waits here, behind the others of its client
//! in this process, and then asks again.

use super::description::Description;
use super::error::ConfigError;
use super::limit::{BucketName, Limit};
use super::store::{Backend, Failure, Later, Store};
use crate::bucket::{Receipt, Status};
use crate::limiter::Refused;
use crate::limiter::all::Take;
use crate::limiter::named::Digest;
use crate::redis::{RedisError, RedisStore, Sources, Target, take_all};
use crate::wait::{Place, Rooms, Timer};
use std::any::Any;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

struct SharedStore {
    redis: RedisStore,
    limits: Vec<SharedLimit>,
    max_keys: usize,
}

struct SharedLimit {
    name: String,
    /// They all have the limit's name in Redis, so a client has one bucket on any plan.
    plans: Vec<Sources>,
    max_delay: Option<Duration>,
    /// The requests that are being delayed. They stay through a reload.
    delayed: Arc<Rooms<Digest>>,
}

impl Backend for RedisStore {
    fn open(
        &self,
        description: &Description,
        old: Option<&dyn Any>,
    ) -> Result<Box<dyn Store>, ConfigError> {
        let (mut redis, old) =
            (self.clone(), old.and_then(|old| old.downcast_ref::<SharedStore>()));
        if let Some(old) = old {
            redis.carry_on_from(&old.redis);
        }
        let limits = description.limits.iter().map(|limit| {
            let plans = plans(&redis, limit).map_err(|error| {
                ConfigError::caused_by(error.to_string(), error).in_limit(&limit.name)
            })?;
            let old = old.and_then(|old| old.limits.iter().find(|old| old.name == limit.name));
            let delayed = old.map(|old| old.delayed.clone()).unwrap_or_default();
            Ok(SharedLimit {
                name: limit.name.clone(),
                plans,
                max_delay: description.delay_of(limit),
                delayed,
            })
        });
        let (limits, max_keys) = (limits.collect::<Result<_, _>>()?, description.max_keys);
        Ok(Box::new(SharedStore { limits, redis, max_keys }))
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
    fn try_take(&self, _: &mut [Take<BucketName>]) -> Option<Result<(), Refused>> {
        None
    }

    fn take<'a>(&'a self, takes: &'a mut [Take<BucketName>]) -> Later<'a, Result<(), Failure>> {
        Box::pin(async move {
            let (start, mut places) = (Instant::now(), Vec::new());
            loop {
                let refused = match self.refusal_behind_others(takes, &places).await {
                    Some(refused) => refused,
                    None => match self.take_now(takes).await {
                        Err(Failure::Denied(refused)) => refused,
                        answer => return answer,
                    },
                };
                let max_delay = self.limits[takes[refused.index].bucket.limit].max_delay;
                let left = max_delay.and_then(|most| most.checked_sub(start.elapsed()));
                let wait = refused.retry_after().filter(|wait| Some(*wait) <= left);
                let wait = wait.ok_or(Failure::Denied(refused))?;
                if places.is_empty() {
                    places = takes.iter().map(|take| self.join(take)).collect();
                    // Others may have joined while it was asking, and then its wait is longer.
                    if places.iter().flatten().any(|place| place.wanted_ahead() > 0) {
                        continue;
                    }
                }
                let mut timer = Timer::after(wait);
                poll_fn(|context| timer.poll(context)).await;
            }
        })
    }

    /// The response does not wait for this, so its headers show the tokens before the refund.
    fn undo(&self, bucket: &BucketName, receipt: Receipt) -> Option<Status> {
        let given = self.given(bucket).ok()?;
        self.sources(bucket, &given).undo(&bucket.key.to_be_bytes(), receipt);
        None
    }

    fn charge(&self, bucket: &BucketName, n: u64) -> Option<Status> {
        let given = self.given(bucket).ok()?;
        self.sources(bucket, &given).charge_and_go(&bucket.key.to_be_bytes(), n);
        None
    }

    fn look<'a>(
        &'a self,
        bucket: &'a BucketName,
        wanted: u64,
    ) -> Later<'a, Result<Status, String>> {
        Box::pin(async move {
            let (given, key) =
                (self.given(bucket).map_err(|it| it.to_string())?, bucket.key.to_be_bytes());
            self.sources(bucket, &given).status(&key, wanted).await.map_err(|it| it.to_string())
        })
    }

    /// If Redis is away, the fallback keeps the pause.
    fn pause<'a>(&'a self, bucket: &'a BucketName, duration: Duration) -> Later<'a, ()> {
        Box::pin(async move {
            let Ok(given) = self.given(bucket) else { return };
            let _ =
                self.sources(bucket, &given).pause_for(&bucket.key.to_be_bytes(), duration).await;
        })
    }

    fn reset<'a>(&'a self, bucket: &'a BucketName) -> Later<'a, Result<(), String>> {
        Box::pin(async move {
            let sources = &self.limits[bucket.limit].plans[bucket.plan];
            sources.reset(&bucket.key.to_be_bytes()).await.map_err(|it| it.to_string())
        })
    }

    fn ping(&self) -> Later<'_, Result<(), String>> {
        Box::pin(async { self.redis.ping().await.map_err(|it| it.to_string()) })
    }

    /// A key in Redis learns of its new plan at its next call, and so does its fallback.
    fn take_over(&self, _moved: &[Vec<(Digest, usize)>]) {
        let plans = self.limits.iter().map(|limit| limit.plans.len()).sum();
        self.redis.set_max_local_keys(self.max_keys.saturating_mul(plans));
    }
}

impl SharedStore {
    async fn take_now(&self, takes: &mut [Take<BucketName>]) -> Result<(), Failure> {
        let name = |take: &Take<BucketName>| {
            Ok((self.given(&take.bucket)?, take.bucket.key.to_be_bytes()))
        };
        let names = takes.iter().map(name).collect::<Result<Vec<_>, RedisError>>();
        let names = names.map_err(|error| Failure::Store(Some(error.to_string())))?;
        let targets = takes.iter().zip(&names).map(|(take, (given, key))| {
            Take::new(Target { sources: self.sources(&take.bucket, given), key }, take.n)
        });
        let mut targets: Vec<_> = targets.collect();
        take_all(&mut targets).await.map_err(|error| match error {
            RedisError::Denied(refused) => Failure::Denied(refused),
            RedisError::Rejected(_) | RedisError::Overloaded => {
                Failure::Store(Some(error.to_string()))
            }
            _ => Failure::Store(None),
        })?;
        takes.iter_mut().zip(targets).for_each(|(take, target)| take.taken = target.taken);
        Ok(())
    }

    /// The longest wait for tokens on top of those that earlier requests are waiting for. `places` is empty
    /// until this request has joined them.
    async fn refusal_behind_others(
        &self,
        takes: &[Take<BucketName>],
        places: &[Option<Place<'_, Digest>>],
    ) -> Option<Refused> {
        let mut longest = None::<Refused>;
        for (index, Take { bucket, n, .. }) in takes.iter().enumerate() {
            let limit = &self.limits[bucket.limit];
            let ahead = match places.get(index) {
                Some(Some(place)) => place.wanted_ahead(),
                _ if limit.max_delay.is_some() => limit.delayed.wanted(&bucket.key),
                _ => 0,
            };
            if ahead == 0 {
                continue;
            }
            // If Redis gives no answer, the take will say so.
            let denied =
                self.look(bucket, ahead.saturating_add(*n)).await.ok()?.deny_behind(ahead, *n);
            if denied.wait() != Some(0) {
                let new = Refused { index, denied };
                longest = Some(longest.map_or(new, |so_far| so_far.or_longer(new)));
            }
        }
        longest
    }

    fn join(&self, take: &Take<BucketName>) -> Option<Place<'_, Digest>> {
        let limit = &self.limits[take.bucket.limit];
        limit.max_delay.map(|_| limit.delayed.join(take.bucket.key, take.n))
    }

    /// The bucket's limit under the quota that the program gave, if it gave one.
    fn given(&self, bucket: &BucketName) -> Result<Option<Sources>, RedisError> {
        bucket.quota.map(|quota| self.limits[bucket.limit].plans[0].under(quota)).transpose()
    }

    fn sources<'a>(&'a self, bucket: &BucketName, given: &'a Option<Sources>) -> &'a Sources {
        given.as_ref().unwrap_or(&self.limits[bucket.limit].plans[bucket.plan])
    }
}
