//! The store whose buckets are in this process.

use super::description::{Backend, Description, Headers};
use super::error::ConfigError;
use super::limit::{BucketName, LimitSettings, Per};
use super::store::{Later, Store, TakeFailure};
use crate::bucket::{Refill, Status};
use crate::limiter::all::{Take, Wait, take_all};
use crate::limiter::keyed::Plan;
use crate::limiter::named::{Clients, Digest, Settlement};
use crate::limiter::{Key, RateLimiter, Refused};
use crate::quota::Quota;
use crate::wait::BucketAccess;
use std::any::Any;
use std::collections::HashMap;
use std::future::{poll_fn, ready};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

pub(super) struct InProcess;

pub(super) struct LocalStore {
    pub(super) limits: Vec<LocalLimit>,
    has_delays: bool,
    /// Whether the headers say when the next token comes, which a sliding window's take does not find out.
    times_next_token: bool,
}

pub(super) struct LocalLimit {
    pub(super) name: String,
    pub(super) buckets: LimitBuckets,
    max_delay: Option<Duration>,
}

pub(super) enum LimitBuckets {
    One(Arc<RateLimiter>, Quota),
    Keyed(Clients),
}

/// A bucket of either kind.
enum LocalBucket<'a> {
    One(&'a RateLimiter),
    Key(Key<'a, Digest>),
}

impl Backend for InProcess {
    fn open(
        &self,
        description: &Description,
        old: Option<&dyn Any>,
    ) -> Result<Box<dyn Store>, ConfigError> {
        let old = old.and_then(|old| old.downcast_ref::<LocalStore>());
        let old = old.into_iter().flat_map(|old| &old.limits);
        let old: HashMap<_, _> = old.map(|limit| (&limit.name, &limit.buckets)).collect();
        let (clock, max_keys) =
            (|| description.clock.clone().unwrap_or_default(), description.max_keys);
        let open = |limit: &LimitSettings| {
            let keyed = |old| Clients::new(limit.quota, limit.named_plans(), max_keys, clock, old);
            let buckets = match (&limit.per, old.get(&limit.name)) {
                (Per::Global, Some(LimitBuckets::One(old, _))) => {
                    LimitBuckets::One(old.clone(), limit.quota)
                }
                (Per::Global, _) => LimitBuckets::One(
                    RateLimiter::with_clock(limit.quota, clock()).into(),
                    limit.quota,
                ),
                (_, Some(LimitBuckets::Keyed(old))) => LimitBuckets::Keyed(keyed(Some(old))),
                _ => LimitBuckets::Keyed(keyed(None)),
            };
            LocalLimit { name: limit.name.clone(), buckets, max_delay: description.delay_of(limit) }
        };
        let limits: Vec<_> = description.limits.iter().map(open).collect();
        let may_slide = |limit: &LimitSettings| {
            limit.has_quota_of || limit.quotas().any(|it| it.is_sliding_window())
        };
        Ok(Box::new(LocalStore {
            has_delays: limits.iter().any(|limit| limit.max_delay.is_some()),
            times_next_token: description.headers == Headers::Ietf
                && description.limits.iter().any(may_slide),
            limits,
        }))
    }
}

impl Store for LocalStore {
    fn try_take(&self, takes: &mut [Take<BucketName>]) -> Option<Result<(), Refused>> {
        let max_delay = |take: &Take<BucketName>| self.limits[take.bucket.limit].max_delay;
        let is_behind_others = |take: &Take<BucketName>| {
            max_delay(take).is_some() && self.visit(&take.bucket, |it| it.has_line())
        };
        if self.has_delays && takes.iter().any(is_behind_others) {
            return None;
        }
        let Err(refused) = take_all(
            takes,
            #[inline(always)]
            |name, visit| self.lend(name, visit),
        ) else {
            self.time_next_tokens(takes);
            return Some(Ok(()));
        };
        let wait = max_delay(&takes[refused.index])
            .and_then(|most| refused.retry_after().filter(|it| *it <= most));
        wait.is_none().then_some(Err(refused))
    }

    fn try_take_one(&self, key: Digest) -> Option<Status> {
        let LimitBuckets::Keyed(clients) = &self.limits.first()?.buckets else { return None };
        if self.has_delays || self.times_next_token {
            None
        } else {
            clients.key(0, &key).try_acquire(1).ok()
        }
    }

    fn take<'a>(&'a self, takes: &'a mut [Take<BucketName>]) -> Later<'a, Result<(), TakeFailure>> {
        Box::pin(async move {
            if let Some(answer) = self.try_take(takes) {
                return answer.map_err(TakeFailure::Denied);
            }
            let names: Vec<_> =
                takes.iter().map(|take| (take.bucket, self.given_plan(&take.bucket))).collect();
            let mut wait = Wait::new(Vec::new());
            for ((name, plan), take) in names.iter().zip(&*takes) {
                wait.takes.push(Take::new(self.find(name, plan.as_ref()), take.n));
                wait.timeouts.push(self.limits[name.limit].max_delay.unwrap_or_default());
            }
            poll_fn(|context| wait.poll_task(context)).await.map_err(TakeFailure::Denied)?;
            takes.iter_mut().zip(&wait.takes).for_each(|(take, waited)| take.taken = waited.taken);
            self.time_next_tokens(takes);
            Ok(())
        })
    }

    fn settle(&self, bucket: &BucketName, settlement: &Arc<Settlement>) {
        settlement.run(|step| {
            // A key that is as new goes under the last quota that the program is known to have given it.
            let bucket = BucketName { quota: bucket.quota.and(Some(step.stamp.quota)), ..*bucket };
            let (settled, status) = self.visit(&bucket, |found| match found {
                LocalBucket::One(limiter) => limiter.settle(step),
                LocalBucket::Key(key) => key.settle(step),
            });
            (settled, Some(status))
        });
    }

    fn look<'a>(
        &'a self,
        bucket: &'a BucketName,
        wanted: u64,
    ) -> Later<'a, Result<Status, String>> {
        let status = self.visit(bucket, |found| match found {
            LocalBucket::One(limiter) => limiter.status_for(wanted),
            LocalBucket::Key(key) => key.preview(wanted),
        });
        Box::pin(ready(Ok(status)))
    }

    fn pause<'a>(&'a self, bucket: &'a BucketName, duration: Duration) -> Later<'a, ()> {
        self.visit(bucket, |found| match found {
            LocalBucket::One(limiter) => limiter.pause_for(duration),
            LocalBucket::Key(key) => key.pause_for(duration),
        });
        Box::pin(ready(()))
    }

    fn reset<'a>(&'a self, bucket: &'a BucketName) -> Later<'a, Result<(), String>> {
        self.visit_as_it_is(bucket, |found| match found {
            LocalBucket::One(limiter) => limiter.reset(),
            LocalBucket::Key(key) => key.reset(),
        });
        Box::pin(ready(Ok(())))
    }

    fn ping(&self) -> Later<'_, Result<(), String>> {
        Box::pin(ready(Ok(())))
    }

    fn take_over(&self, moved: &[Vec<(Digest, usize)>]) {
        for (limit, moved) in self.limits.iter().zip(moved) {
            match &limit.buckets {
                LimitBuckets::One(limiter, quota) => limiter.set_quota(*quota),
                LimitBuckets::Keyed(clients) => clients.take_over(moved),
            }
        }
    }

    fn key_counts(&self, limit: usize) -> (u64, u64) {
        match &self.limits[limit].buckets {
            LimitBuckets::One(..) => (0, 0),
            LimitBuckets::Keyed(clients) => clients.counts(),
        }
    }
}

impl LocalStore {
    #[inline(always)]
    fn visit<T>(&self, name: &BucketName, visit: impl FnOnce(LocalBucket<'_>) -> T) -> T {
        match (&self.limits[name.limit].buckets, name.quota) {
            (LimitBuckets::Keyed(clients), Some(quota)) => {
                clients.with_plan(quota, |plan| visit(self.find(name, Some(plan))))
            }
            _ => visit(self.find(name, None)),
        }
    }

    /// Visits a bucket under whichever quota it is on now.
    fn visit_as_it_is<T>(&self, name: &BucketName, visit: impl FnOnce(LocalBucket<'_>) -> T) -> T {
        visit(match &self.limits[name.limit].buckets {
            LimitBuckets::One(limiter, _) => LocalBucket::One(limiter),
            LimitBuckets::Keyed(clients) => LocalBucket::Key(clients.key_as_it_is(&name.key)),
        })
    }

    /// `plan` is that of the quota which the program gave, if it gave one.
    #[inline(always)]
    fn find<'a>(&'a self, name: &'a BucketName, plan: Option<&'a Arc<Plan>>) -> LocalBucket<'a> {
        match (&self.limits[name.limit].buckets, plan) {
            (LimitBuckets::One(limiter, _), _) => LocalBucket::One(limiter),
            (LimitBuckets::Keyed(clients), None) => {
                LocalBucket::Key(clients.key(name.plan, &name.key))
            }
            (LimitBuckets::Keyed(clients), plan) => {
                LocalBucket::Key(clients.key_on(plan, &name.key))
            }
        }
    }

    fn given_plan(&self, name: &BucketName) -> Option<Arc<Plan>> {
        let LimitBuckets::Keyed(clients) = &self.limits[name.limit].buckets else { return None };
        Some(clients.with_plan(name.quota?, Arc::clone))
    }

    #[inline(always)]
    fn time_next_tokens(&self, takes: &mut [Take<BucketName>]) {
        for Take { bucket, taken, .. } in takes.iter_mut().filter(|_| self.times_next_token) {
            if let Some((status @ Status { refill: Refill::Sliding { .. }, .. }, _)) = taken {
                let next = status.remaining() + 1;
                let later = self.visit(bucket, |it| it.status_for(next));
                *status = if later.remaining() < next { later } else { *status };
            }
        }
    }

    #[inline(always)]
    fn lend(&self, name: &BucketName, visit: &mut dyn FnMut(&dyn BucketAccess)) {
        self.visit(
            name,
            #[inline(always)]
            |found| match found {
                LocalBucket::One(limiter) => visit(limiter),
                LocalBucket::Key(key) => visit(&key),
            },
        );
    }
}

impl<'a> Deref for LocalBucket<'a> {
    type Target = dyn BucketAccess + 'a;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::One(limiter) => *limiter,
            Self::Key(key) => key,
        }
    }
}
