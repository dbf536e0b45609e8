//! The store whose buckets are in this process.

use super::error::ConfigError;
use super::limit::{BucketName, Limit, Per};
use super::refusal::{Cause, Refusal};
use super::store::{Backend, Outcome, Store, Takes};
use crate::clock::Clock;
use crate::limiter::RateLimiter;
use crate::limiter::all::{Find, Member, take_all};
use crate::limiter::named::{Digest, Plans};
use crate::quota::Quota;
use std::any::Any;
use std::sync::Arc;

/// Times new buckets by this clock, or else by the default one.
pub(super) struct InProcess(pub(super) Option<Clock>);

/// Each limit's name and buckets.
pub(super) struct LocalStore(pub(super) Vec<(String, Buckets)>);

pub(super) enum Buckets {
    One(Arc<RateLimiter>, Quota),
    Keyed(Plans),
}

impl Backend for InProcess {
    fn open(
        &self,
        limits: &[Limit],
        max_keys: usize,
        old: Option<&dyn Any>,
    ) -> Result<Box<dyn Store>, ConfigError> {
        let old = old.and_then(|old| old.downcast_ref::<LocalStore>());
        let clock = || self.0.clone().unwrap_or_default();
        let open = |limit: &Limit| {
            let old = old.and_then(|old| old.0.iter().find(|(name, _)| *name == limit.name));
            let keyed = |old| Plans::new(limit.quota, limit.named_plans(), max_keys, clock, old);
            let buckets = match (&limit.per, old.map(|(_, buckets)| buckets)) {
                (Per::Global, Some(Buckets::One(old, _))) => Buckets::One(old.clone(), limit.quota),
                (Per::Global, _) => {
                    Buckets::One(RateLimiter::with_clock(limit.quota, clock()).into(), limit.quota)
                }
                (_, Some(Buckets::Keyed(old))) => Buckets::Keyed(keyed(Some(old))),
                _ => Buckets::Keyed(keyed(None)),
            };
            (limit.name.clone(), buckets)
        };
        Ok(Box::new(LocalStore(limits.iter().map(open).collect())))
    }
}

impl Store for LocalStore {
    fn take(&self, mut takes: Takes) -> Outcome<Result<Takes, Box<Refusal>>> {
        Outcome::Now(match take_all(&mut takes, self) {
            Ok(()) => Ok(takes),
            Err(refused) => {
                Err(Refusal::new(Cause::Rate(takes[refused.index].bucket, refused.denied)))
            }
        })
    }

    fn undo(&self, takes: &mut Takes) {
        for take in takes {
            if let Some((status, receipt)) = &mut take.taken {
                *status =
                    self.with_bucket(&take.bucket, |bucket| bucket.undo_take(*receipt, u64::MAX));
            }
        }
    }

    fn take_over(&self, moved: &[Vec<(Digest, usize)>]) {
        for ((_, buckets), moved) in self.0.iter().zip(moved) {
            match buckets {
                Buckets::One(limiter, quota) => limiter.set_quota(*quota),
                Buckets::Keyed(plans) => plans.take_over(moved),
            }
        }
    }

    fn key_counts(&self, limit: usize) -> (u64, u64) {
        match &self.0[limit].1 {
            Buckets::One(..) => (0, 0),
            Buckets::Keyed(plans) => plans.counts(),
        }
    }
}

impl Find<BucketName> for LocalStore {
    #[inline(always)]
    fn with_bucket<T>(&self, name: &BucketName, visit: impl FnOnce(&dyn Member) -> T) -> T {
        match &self.0[name.limit].1 {
            Buckets::One(limiter, _) => visit(&**limiter),
            Buckets::Keyed(plans) => visit(&plans.key(name.plan, &name.key)),
        }
    }
}
