//! The store whose buckets are in Redis.
//!
//! Redis has no line of waiters. So a request that may be delayed waits here, behind the others of its client
//! in this process, and then asks again.

use super::description::{Backend, Description};
use super::error::ConfigError;
use super::limit::{BucketName, LimitSettings};
use super::store::{Later, Store, TakeFailure};
use crate::bucket::Status;
use crate::limiter::Refused;
use crate::limiter::all::Take;
use crate::limiter::named::{Digest, Settlement};
use crate::quota::Quota;
use crate::redis::{CapShare, RedisError, RedisStore, Sources, Target, take_all};
use crate::sync::{joining, locked};
use crate::wait::{RoomPlace, Rooms, Timer};
use arc_swap::ArcSwap;
use std::any::Any;
use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

struct SharedStore {
    redis: RedisStore,
    limits: Vec<SharedLimit>,
    max_keys: usize,
    /// Of the keys that the store may keep in this process. It lasts through a reload.
    share: CapShare,
}

struct SharedLimit {
    name: String,
    /// They all have the limit's name in Redis, so a client has one bucket on any plan.
    plans: Vec<Sources>,
    max_delay: Option<Duration>,
    /// The name of each plan. That of plan zero is `None`.
    plan_names: Vec<Option<String>>,
    lasting: Arc<Lasting>,
}

/// What a limit keeps through a reload.
#[derive(Default)]
struct Lasting {
    /// The requests that are being delayed.
    delayed: Rooms<Digest>,
    /// The quota in force for each plan, which a request from before the reload must follow.
    quotas: ArcSwap<HashMap<Option<String>, Quota, ahash::RandomState>>,
}

/// For each of a request's takes that may be delayed, its place among those that wait for that bucket.
type Places<'a> = Vec<Option<RoomPlace<'a, Digest>>>;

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
            let names = limit.named_plans().map(|(name, _)| Some(name.into()));
            Ok(SharedLimit {
                name: limit.name.clone(),
                plans,
                max_delay: description.delay_of(limit),
                plan_names: [None].into_iter().chain(names).collect(),
                lasting: old.map(|old| old.lasting.clone()).unwrap_or_default(),
            })
        });
        let (limits, max_keys) = (limits.collect::<Result<_, _>>()?, description.max_keys);
        let share = old.map(|old| old.share.clone()).unwrap_or_default();
        Ok(Box::new(SharedStore { limits, redis, max_keys, share }))
    }
}

fn plans(redis: &RedisStore, limit: &LimitSettings) -> Result<Vec<Sources>, RedisError> {
    let plans = limit.quotas().map(|quota| {
        let sources = Sources::new(redis, &limit.name, quota)?;
        Ok(if limit.leased { sources.leased() } else { sources })
    });
    plans.collect()
}

/// Sleeps for so long, or until it is nudged.
async fn sleep(place: &RoomPlace<'_, Digest>, duration: Duration) {
    let mut timer = Timer::after(duration);
    poll_fn(|context| match place.poll_nudge(context.waker()) {
        Poll::Pending => timer.poll(context),
        nudged => nudged,
    })
    .await;
}

impl Store for SharedStore {
    fn try_take(&self, _: &mut [Take<BucketName>]) -> Option<Result<(), Refused>> {
        None
    }

    fn take<'a>(&'a self, takes: &'a mut [Take<BucketName>]) -> Later<'a, Result<(), TakeFailure>> {
        Box::pin(async move {
            let (mut start, mut places, mut has_waited) = (None, Places::new(), false);
            loop {
                let behind_others = self.refusal_behind_others(takes, &places, has_waited).await;
                let refused = match behind_others {
                    Some(refused) => refused,
                    None => match self.take_now(takes).await {
                        Err(TakeFailure::Denied(refused)) => refused,
                        answer => return answer,
                    },
                };
                // The delay counts from the first answer, as the wait in that answer does.
                let now = Instant::now();
                let waited = now - *start.get_or_insert(now);
                let max_delay = self.limits[takes[refused.index].bucket.limit].max_delay;
                let left = max_delay.and_then(|most| most.checked_sub(waited));
                let wait = match refused.retry_after().filter(|wait| Some(*wait) <= left) {
                    // Those ahead may have their tokens already, or may leave, so it keeps its place.
                    None if has_waited && behind_others.is_some() => left,
                    wait => wait,
                };
                let failure = if has_waited { TakeFailure::TimedOut } else { TakeFailure::Denied };
                let wait = wait.ok_or(failure(refused))?;
                let is_new = places.is_empty();
                if is_new {
                    places = self.join(takes);
                }
                for (index, place) in places.iter().enumerate() {
                    place.iter().for_each(|place| place.set_present(index == refused.index));
                }
                let place = places[refused.index].as_ref().expect("its limit has a delay");
                // Others may have joined while it was asking, and then its wait is longer.
                if !is_new || place.wanted_ahead() == 0 {
                    sleep(place, wait).await;
                    has_waited = true;
                }
            }
        })
    }

    fn settle(&self, bucket: &BucketName, settlement: &Arc<Settlement>) {
        let given = self.given(bucket).expect("the request has taken under this quota");
        let is_reloaded = given.is_some() && bucket.quota.is_none();
        self.sources(bucket, &given).settle(
            &bucket.key.to_be_bytes(),
            settlement.clone(),
            is_reloaded,
        );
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
            self.delayed(bucket).nudge(&bucket.key);
        })
    }

    fn reset<'a>(&'a self, bucket: &'a BucketName) -> Later<'a, Result<(), String>> {
        Box::pin(async move {
            let sources = &self.limits[bucket.limit].plans[bucket.plan];
            let outcome = sources.reset(&bucket.key.to_be_bytes()).await;
            self.delayed(bucket).nudge(&bucket.key);
            outcome.map_err(|it| it.to_string())
        })
    }

    fn ping(&self) -> Later<'_, Result<(), String>> {
        Box::pin(async { self.redis.ping().await.map_err(|it| it.to_string()) })
    }

    fn unsent(&self) -> u64 {
        self.redis.unsent()
    }

    /// A key in Redis learns of its new plan at its next take, and so does its fallback.
    fn take_over(&self, _moved: &[Vec<(Digest, usize)>]) {
        let plans = self.limits.iter().map(|limit| limit.plans.len()).sum();
        self.redis.set_max_local_keys(&self.share, self.max_keys.saturating_mul(plans));
        for SharedLimit { plans, plan_names, lasting, .. } in &self.limits {
            let quotas = plan_names.iter().cloned().zip(plans.iter().map(Sources::quota));
            lasting.quotas.store(Arc::new(quotas.collect()));
            lasting.delayed.nudge_all();
        }
    }
}

impl SharedStore {
    async fn take_now(&self, takes: &mut [Take<BucketName>]) -> Result<(), TakeFailure> {
        let name = |take: &Take<BucketName>| {
            Ok((self.given(&take.bucket)?, take.bucket.key.to_be_bytes()))
        };
        let names = takes.iter().map(name).collect::<Result<Vec<_>, RedisError>>();
        let names = names.map_err(|error| TakeFailure::Store(Some(error.to_string())))?;
        let targets = takes.iter().zip(&names).map(|(take, (given, key))| {
            Take::new(Target { sources: self.sources(&take.bucket, given), key }, take.n)
        });
        let mut targets: Vec<_> = targets.collect();
        take_all(&mut targets).await.map_err(|error| match error {
            RedisError::Denied(refused) => TakeFailure::Denied(refused),
            RedisError::Rejected(_) | RedisError::Overloaded => {
                TakeFailure::Store(Some(error.to_string()))
            }
            _ => TakeFailure::Store(None),
        })?;
        takes.iter_mut().zip(targets).for_each(|(take, target)| take.taken = target.taken);
        Ok(())
    }

    /// The longest wait for tokens on top of those that earlier requests are waiting for.
    async fn refusal_behind_others(
        &self,
        takes: &[Take<BucketName>],
        places: &Places<'_>,
        has_waited: bool,
    ) -> Option<Refused> {
        let mut longest = None::<Refused>;
        for (index, Take { bucket, n, .. }) in takes.iter().enumerate() {
            let ahead = match places.get(index) {
                Some(Some(place)) => place.wanted_ahead(),
                _ if self.limits[bucket.limit].max_delay.is_some() => {
                    self.delayed(bucket).wanted(&bucket.key)
                }
                _ => 0,
            };
            if ahead == 0 {
                continue;
            }
            // If Redis gives no answer, the take will say so.
            let status = self.look(bucket, ahead.saturating_add(*n)).await.ok()?;
            // A bucket that is full after a wait shows that those ahead are not being polled.
            let is_unused = has_waited && status.missing == 0;
            let denied = status.deny_behind(ahead, *n);
            if denied.wait() != Some(0) && !is_unused {
                let new = Refused { index, denied };
                longest = Some(longest.map_or(new, |so_far| so_far.or_longer(new)));
            }
        }
        longest
    }

    /// Requests join one at a time, so that they are in the same order for every bucket. The earliest then
    /// waits for no other.
    fn join(&self, takes: &[Take<BucketName>]) -> Places<'_> {
        let _one_at_a_time = locked(joining().lock());
        let join = |Take { bucket, n, .. }: &Take<BucketName>| {
            self.limits[bucket.limit].max_delay.map(|_| self.delayed(bucket).join(bucket.key, *n))
        };
        takes.iter().map(join).collect()
    }

    fn delayed(&self, bucket: &BucketName) -> &Rooms<Digest> {
        &self.limits[bucket.limit].lasting.delayed
    }

    /// The bucket's limit under a quota that is not its plan's here: one that the program gave, or that a
    /// reload has set since.
    fn given(&self, bucket: &BucketName) -> Result<Option<Sources>, RedisError> {
        let SharedLimit { plans, plan_names, lasting, .. } = &self.limits[bucket.limit];
        let latest = || lasting.quotas.load().get(&plan_names[bucket.plan]).copied();
        let changed = || latest().filter(|latest| *latest != plans[bucket.plan].quota());
        bucket.quota.or_else(changed).map(|quota| plans[0].under(quota)).transpose()
    }

    fn sources<'a>(&'a self, bucket: &BucketName, given: &'a Option<Sources>) -> &'a Sources {
        given.as_ref().unwrap_or(&self.limits[bucket.limit].plans[bucket.plan])
    }
}
