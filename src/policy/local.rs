//! One limit's buckets, when they are in this process.

use super::bucket_name::{BucketName, Order};
use super::config::Config;
use super::limit::{Limit, Per};
use crate::bucket::Status;
use crate::limiter::keyed::Plan;
use crate::limiter::named::{Clients, Digest, Settlement};
use crate::limiter::{Key, RateLimiter};
use crate::quota::Quota;
use crate::wait::BucketAccess;
use std::ops::Deref;
use std::sync::Arc;

pub(crate) enum LocalBuckets {
    One(Arc<RateLimiter>),
    Keyed(Clients),
}

/// A bucket of either kind.
pub(super) enum LocalBucket<'a> {
    One(&'a RateLimiter),
    Key(Key<'a, Digest>),
}

/// Evaluates `$body` with `$it` as a bucket of whichever kind.
macro_rules! on_either {
    ($bucket:expr, |$it:ident| $body:expr) => {
        match $bucket {
            LocalBucket::One($it) => $body,
            LocalBucket::Key($it) => $body,
        }
    };
}

impl LocalBuckets {
    /// Shares the buckets of `old`, and changes none of them until [`take_over`](Self::take_over).
    pub(super) fn new(limit: &Limit, config: &Config, old: Option<&Self>) -> Self {
        let clock = || config.from_code.clock.clone().unwrap_or_default();
        let keyed =
            |old| Clients::new(limit.quota, limit.named_plans(), config.max_keys, clock, old);
        match (&limit.per, old) {
            (Per::Global, Some(Self::One(old))) => Self::One(old.clone()),
            (Per::Global, _) => Self::One(RateLimiter::with_clock(limit.quota, clock()).into()),
            (_, Some(Self::Keyed(old))) => Self::Keyed(keyed(Some(old))),
            _ => Self::Keyed(keyed(None)),
        }
    }

    /// `quota` is the limit's own, and `moved` lists the keys that changed plan, with their new plans.
    pub(super) fn take_over(&self, quota: Quota, moved: &[(Digest, usize)]) {
        match self {
            Self::One(limiter) => limiter.set_quota(quota),
            Self::Keyed(clients) => clients.take_over(moved),
        }
    }

    #[inline]
    pub(super) fn clients(&self) -> Option<&Clients> {
        if let Self::Keyed(clients) = self { Some(clients) } else { None }
    }

    #[inline(always)]
    pub(super) fn visit<T>(
        &self,
        name: &BucketName,
        visit: impl FnOnce(LocalBucket<'_>) -> T,
    ) -> T {
        match (self, name.quota) {
            (Self::Keyed(clients), Some(quota)) => {
                clients.with_plan(quota, |plan| visit(self.find(name, Some(plan))))
            }
            _ => visit(self.find(name, None)),
        }
    }

    /// The `find` of [`take_all`](crate::limiter::all::take_all).
    #[inline(always)]
    pub(super) fn lend(&self, name: &BucketName, visit: &mut dyn FnMut(&dyn BucketAccess)) {
        self.visit(
            name,
            #[inline(always)]
            |found| match found {
                LocalBucket::One(limiter) => visit(limiter),
                LocalBucket::Key(key) => visit(&key),
            },
        );
    }

    /// `plan` is the [`given_plan`](Self::given_plan).
    #[inline(always)]
    pub(super) fn find<'a>(
        &'a self,
        name: &'a BucketName,
        plan: Option<&'a Arc<Plan>>,
    ) -> LocalBucket<'a> {
        match (self, plan) {
            (Self::One(limiter), _) => LocalBucket::One(limiter),
            (Self::Keyed(clients), None) => LocalBucket::Key(clients.key(name.plan, &name.key)),
            (Self::Keyed(clients), plan) => LocalBucket::Key(clients.key_on(plan, &name.key)),
        }
    }

    /// The plan of the quota that the program gave, if it gave one.
    pub(super) fn given_plan(&self, name: &BucketName) -> Option<Arc<Plan>> {
        Some(self.clients()?.with_plan(name.quota?, Arc::clone))
    }

    /// A status that can say when the bucket will have `wanted` tokens. This changes nothing.
    pub(super) fn look(&self, name: &BucketName, wanted: u64) -> Status {
        self.visit(name, |found| match found {
            LocalBucket::One(limiter) => limiter.status_for(wanted),
            LocalBucket::Key(key) => key.preview(wanted),
        })
    }

    pub(super) fn obey(&self, name: &BucketName, order: Order) -> Result<(), String> {
        let as_it_is = match self {
            Self::One(limiter) => LocalBucket::One(limiter),
            Self::Keyed(clients) => LocalBucket::Key(clients.key_as_it_is(&name.key)),
        };
        match order {
            Order::Charge(n) => _ = self.visit(name, |found| on_either!(found, |it| it.charge(n))),
            Order::Refund(n) => self.visit(name, |found| on_either!(found, |it| it.refund(n))),
            Order::Resume => on_either!(as_it_is, |it| it.resume()),
            Order::Reset => on_either!(as_it_is, |it| it.reset()),
            Order::Pause(duration) => {
                let end =
                    as_it_is.stopwatch().elapsed().saturating_add(crate::quota::nanos(duration));
                on_either!(&as_it_is, |it| it.pause_for(duration));
                let outlook = as_it_is.look();
                if outlook.now() < end && outlook.gate.pause_end(outlook.now()).is_none() {
                    return Err(
                        "there is no room for another client, since max_keys are held".into()
                    );
                }
            }
        }
        Ok(())
    }

    /// Takes the steps of a settlement. The bucket stays on any quota that it has moved to since the take.
    pub(super) fn settle(&self, name: &BucketName, settlement: &Settlement) {
        settlement.run(|step| {
            // A key that is as new goes under the last quota that the program is known to have given it.
            let name = BucketName { quota: name.quota.and(Some(step.stamp.quota)), ..*name };
            let (settled, status) =
                self.visit(&name, |found| on_either!(found, |it| it.settle(step)));
            (settled, Some(status))
        });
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
