//! A description that has been checked and given its buckets, and its decision on each request.

use super::address;
use super::attributes::Attributes;
use super::check::{PlanIndex, Proxies, check};
use super::description::Description;
use super::error::ConfigError;
use super::in_process::InProcess;
use super::limit::{BucketName, Per};
#[cfg(feature = "metrics")]
use super::meters::Meters;
use super::refusal::{Cause, Refusal};
use super::store::{Outcome, Store, Takes};
use crate::bucket::Status;
use crate::limiter::all::Take;
use crate::limiter::named::{Digest, digest};
use crate::limiter::{ConcurrencyLimiter, OwnedPermit};
use crate::sync::AtomicU64;
use crossbeam_utils::CachePadded;
use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Policy {
    pub(crate) description: Description,
    pub(crate) proxies: Proxies,
    pub(super) plans: Vec<PlanIndex>,
    pub(super) store: Box<dyn Store>,
    permits: Option<Arc<ConcurrencyLimiter>>,
    /// A statistic, so `Relaxed` is enough. It goes on through reloads.
    refused: Arc<CachePadded<AtomicU64>>,
    #[cfg(feature = "metrics")]
    meters: Meters,
}

pub(crate) type Verdict = Result<Admission, Box<Refusal>>;

/// What a request that passed has taken. It is empty if the request was exempt, or passed only
/// because the policy is a shadow.
#[derive(Default)]
pub(crate) struct Admission {
    takes: Takes,
    pub(crate) permit: Option<OwnedPermit>,
}

impl Admission {
    /// Each bucket that it took from, as the take left it.
    #[inline]
    pub(crate) fn statuses(&self) -> impl Iterator<Item = (&BucketName, &Status)> {
        self.takes.iter().filter_map(|take| Some((&take.bucket, &take.taken.as_ref()?.0)))
    }
}

impl Policy {
    /// Checks `description` and puts it in force. Under a limit of the same name it goes on with the
    /// buckets of `old`. An error leaves those as they were.
    pub(crate) fn new(description: Description, old: Option<&Self>) -> Result<Self, ConfigError> {
        let (proxies, plans) = check(&description)?;
        let in_process = InProcess(description.clock.clone());
        let backend = description.backend.as_deref().unwrap_or(&in_process);
        let old_store = old.map(|old| &*old.store as &dyn Any);
        let store = backend.open(&description.limits, description.max_keys, old_store)?;

        // Nothing can fail from here on.
        let permits = description.max_concurrent.map(|limit| {
            let permits = old.and_then(|old| old.permits.clone());
            let permits = permits.unwrap_or_else(|| ConcurrencyLimiter::new(limit).into());
            permits.set_limit(limit);
            permits
        });
        let policy = Self {
            refused: old.map(|old| old.refused.clone()).unwrap_or_default(),
            #[cfg(feature = "metrics")]
            meters: Meters::new(&description),
            description,
            proxies,
            plans,
            store,
            permits,
        };
        let moved = (0..policy.plans.len()).map(|limit| policy.moved_keys(limit, old));
        policy.store.take_over(&moved.map(Option::unwrap_or_default).collect::<Vec<_>>());
        Ok(policy)
    }

    /// How many requests have been refused, or in a shadow would have been.
    pub(crate) fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    /// Takes from every limit that applies to the request, or from none.
    #[inline]
    pub(crate) fn decide(self: &Arc<Self>, request: &impl Attributes) -> Outcome<Verdict> {
        let Admission { takes, permit } = match self.claim(request) {
            Ok(claim) if !claim.takes.is_empty() => claim,
            Ok(nothing_to_take) => return Outcome::Now(Ok(nothing_to_take)),
            Err(cause) => return Outcome::Now(self.refuse(Refusal::new(cause))),
        };
        match self.store.take(takes) {
            Outcome::Now(answer) => Outcome::Now(self.conclude(answer, permit)),
            Outcome::Later(answer) => {
                let policy = self.clone();
                Outcome::Later(Box::pin(async move { policy.conclude(answer.await, permit) }))
            }
        }
    }

    /// Gives back what has not refilled of a request's tokens.
    pub(crate) fn refund(&self, admission: &mut Admission) {
        self.store.undo(&mut admission.takes);
    }

    /// Works out what the request is to take, and gets its permit.
    #[inline]
    fn claim(&self, request: &impl Attributes) -> Result<Admission, Cause> {
        let Description { limits, exempt_paths, .. } = &self.description;
        if exempt_paths.iter().any(|path| path == request.path()) || request.is_exempt() {
            return Ok(Admission::default());
        }
        let mut takes = Vec::with_capacity(limits.len());
        for limit in 0..limits.len() {
            let cost = request.cost(limit);
            if cost > 0 {
                let (plan, key) = self.client(limit, request).ok_or(Cause::NoAddress)?;
                takes.push(Take::new(BucketName { limit, plan, key }, cost));
            }
        }
        // The permit comes first because it can be given back whole, which tokens cannot.
        let permit = self.permits.as_ref().map(|permits| permits.try_acquire_owned(1));
        Ok(Admission { takes, permit: permit.transpose().map_err(|_| Cause::Busy)? })
    }

    /// The plan and the key that a request counts against, or `None` if that needs an address and
    /// there is none.
    #[inline]
    fn client(&self, limit: usize, request: &impl Attributes) -> Option<(usize, Digest)> {
        let per = &self.description.limits[limit].per;
        let claimed = match per {
            Per::Global => return Some((0, 0)),
            Per::Address => None,
            Per::ApiKey(header) => request.header(header).map(without_bearer).map(Cow::from),
            Per::Key => request.key(limit).map(Cow::from),
        };
        let known = claimed.and_then(|text| {
            let (key, plans) = (digest(text.as_bytes()), &self.plans[limit]);
            let listed = plans.by_key.get(&key);
            match listed.or_else(|| plans.by_name.get(&*request.plan(limit, &text)?)) {
                Some(&plan) => Some((plan, key)),
                // An API key that is on no plan may be made up, so it gets no bucket of its own.
                None => (*per == Per::Key).then_some((0, key)),
            }
        });
        known.or_else(|| Some((0, address::key(request.address()?))))
    }

    #[inline]
    fn conclude(
        &self,
        answer: Result<Takes, Box<Refusal>>,
        permit: Option<OwnedPermit>,
    ) -> Verdict {
        match answer {
            Ok(takes) => {
                #[cfg(feature = "metrics")]
                takes.iter().for_each(|take| self.meters.admitted(take.bucket.limit, &*self.store));
                Ok(Admission { takes, permit })
            }
            Err(refusal) => self.refuse(refusal),
        }
    }

    fn refuse(&self, mut refusal: Box<Refusal>) -> Verdict {
        let limit = match refusal.cause {
            Cause::Rate(bucket, _) => &self.description.limits[bucket.limit].name,
            Cause::Busy => "max_concurrent",
            Cause::NoAddress => "no_address",
            Cause::Store => "redis",
        };
        self.refused.fetch_add(1, Relaxed);
        #[cfg(feature = "metrics")]
        self.meters.refused(refusal.cause, limit, &*self.store);
        if self.description.shadow {
            return Ok(Admission::default());
        }
        refusal.limit = limit.into();
        Err(refusal)
    }

    /// The listed keys of a limit that `old` had on another plan, each with its new one.
    fn moved_keys(&self, limit: usize, old: Option<&Self>) -> Option<Vec<(Digest, usize)>> {
        let (old, new_limit) = (old?, &self.description.limits[limit]);
        let place = old.description.limits.iter().position(|old| old.name == new_limit.name)?;
        let (before, now) = (&old.plans[place].by_key, &self.plans[limit].by_key);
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

fn without_bearer(value: &str) -> &str {
    match value.split_once(' ') {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => key.trim(),
        _ => value.trim(),
    }
}
