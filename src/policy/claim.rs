//! What one request is to take, and its permits.

use super::address::Address;
use super::attributes::Attributes;
use super::engine::Policy;
use super::limit::{BucketName, Per, without_bearer};
use super::patterns::Matched;
use super::refusal::{Cause, Refusal};
use crate::bucket::Status;
use crate::limiter::KeyedPermit;
use crate::limiter::all::Take;
use crate::limiter::named::{Digest, Settlement, digest};
use crate::quota::Quota;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::sync::Arc;

/// A request's takes and permits. Give it to [`Policy::release`] before it is dropped.
#[derive(Default)]
pub(crate) struct Claim {
    pub(super) takes: SmallVec<[Take<BucketName>; 3]>,
    has_permit: bool,
    client_permits: Vec<KeyedPermit<Digest>>,
    /// One for each take whose cost has been named.
    pub(super) costs: Vec<Cost>,
    /// Whether its response is a stream that has not ended.
    pub(super) is_streaming: bool,
}

/// What one take really cost.
pub(super) struct Cost {
    /// The take's place in the claim.
    pub(super) take: usize,
    /// What its handler last said, if it has said anything.
    pub(super) named: Option<u64>,
    /// What the bucket is being told.
    pub(super) paying: u64,
    pub(super) settlement: Arc<Settlement>,
}

impl Claim {
    /// Each bucket that it took from, as the take left it.
    #[inline]
    pub(crate) fn statuses(&self) -> impl Iterator<Item = (&BucketName, &Status)> {
        self.takes.iter().filter_map(|take| Some((&take.bucket, &take.taken.as_ref()?.0)))
    }

    #[inline]
    pub(crate) fn has_permits(&self) -> bool {
        self.has_permit || !self.client_permits.is_empty()
    }
}

impl Policy {
    /// Works out what a request is to take, and gets its permits. They come before its tokens because they
    /// can be given back whole.
    #[inline(always)]
    pub(super) fn claim(
        &self,
        request: &impl Attributes,
        claim: &mut Claim,
    ) -> Result<(), Box<Refusal>> {
        let lookups = &self.lookups;
        let is_exempt = |address| lookups.exempt_addresses.contains(address);
        if (!lookups.exempt_addresses.is_empty() && request.address().is_some_and(is_exempt))
            || request.is_exempt()
        {
            return Ok(());
        }
        let matched;
        let limits = if lookups.patterns.is_none() {
            &lookups.everywhere[..]
        } else {
            let Some(limits) = self.matching(request) else {
                return Ok(());
            };
            matched = limits;
            &matched[..]
        };
        let mut address = None;
        for &limit in limits {
            // An estimate of zero must not let a request go unsettled.
            let cost = request.cost(limit).max(self.description.limits[limit].is_settled.into());
            if cost == 0 {
                continue;
            }
            let bucket = self
                .bucket(limit, request, &mut address)
                .ok_or_else(|| Refusal::new(Cause::NoAddress))?;
            if let Some(permits) = &self.client_permits[limit] {
                let permit = permits.try_acquire(&bucket.key, 1);
                claim
                    .client_permits
                    .push(permit.map_err(|_| Refusal::new(Cause::ClientBusy(bucket)))?);
            }
            // A limit that is switched off needs no bucket, and so no round trip.
            if !self.description.limits[limit].quota_of(&bucket).is_unlimited() {
                claim.takes.push(Take::new(bucket, cost));
            }
        }
        // The program's closures have all run, so none can panic while this permit has no owner.
        self.take_permit(claim)
    }

    /// Gets a request its permit of the whole process, if it needs one.
    #[inline]
    pub(super) fn take_permit(&self, claim: &mut Claim) -> Result<(), Box<Refusal>> {
        if let Some(permits) = self.permits.as_ref().filter(|_| !claim.has_permit) {
            permits.try_acquire(1).map(std::mem::forget).map_err(|_| Refusal::new(Cause::Busy))?;
            claim.has_permit = true;
        }
        Ok(())
    }

    /// Gives back a request's permits, if it still has them.
    #[inline]
    pub(crate) fn release(&self, claim: &mut Claim) {
        claim.client_permits.clear();
        self.give_back_permit(claim);
    }

    #[inline]
    pub(super) fn give_back_permit(&self, claim: &mut Claim) {
        if let Some(permits) =
            self.permits.as_ref().filter(|_| std::mem::take(&mut claim.has_permit))
        {
            permits.give_back(1);
        }
    }

    /// The text that a request's bucket is known by, which an operator could use to reset it.
    pub(crate) fn key_text(
        &self,
        bucket: &BucketName,
        request: &impl Attributes,
    ) -> Option<String> {
        if self.description.limits[bucket.limit].per == Per::Global {
            return None;
        }
        let claimed = self.claimed_key(bucket.limit, request);
        let claimed = claimed.filter(|text| digest(text.as_bytes()) == bucket.key);
        claimed.map(Cow::into_owned).or_else(|| Some(request.address()?.ip().to_string()))
    }

    #[inline(always)]
    pub(super) fn address_key(&self, address: Address) -> Digest {
        address.key(self.description.ipv6_prefix.unwrap_or(56))
    }

    /// The limits that apply to a request, in order. It gives `None` if the request is exempt.
    fn matching(&self, request: &impl Attributes) -> Option<Matched> {
        let patterns = self.lookups.patterns.as_ref()?;
        let mut limits =
            patterns.find(request.method(), request.path(), request.rewritten_path().as_deref())?;
        limits.extend_from_slice(&self.lookups.everywhere);
        limits.sort_unstable();
        limits.dedup();
        Some(limits)
    }

    /// The bucket that a request counts against, or `None` if that needs an address and there is none.
    /// `address` keeps that key for the next limit.
    #[inline(always)]
    fn bucket(
        &self,
        limit: usize,
        request: &impl Attributes,
        address: &mut Option<Digest>,
    ) -> Option<BucketName> {
        let quota = match self.description.limits[limit].per {
            Per::Global => return Some(BucketName { limit, plan: 0, quota: None, key: 0 }),
            Per::Address => request.quota(limit),
            _ => match self.known_client(limit, request) {
                Ok(bucket) => return Some(bucket),
                Err(quota) => quota,
            },
        };
        if address.is_none() {
            *address = Some(self.address_key(request.address()?));
        }
        Some(BucketName { limit, plan: 0, quota, key: (*address)? })
    }

    /// The bucket of a request that has a key. For one that has none, it gives any quota for its address.
    fn known_client(
        &self,
        limit: usize,
        request: &impl Attributes,
    ) -> Result<BucketName, Option<Quota>> {
        let quota = request.quota(limit);
        let text = self.claimed_key(limit, request).ok_or(quota)?;
        let (key, plans) = (digest(text.as_bytes()), &self.lookups.plans[limit]);
        let named = || {
            let name = request.plan(limit, &text)?;
            let plan = plans.by_name.get(&*name);
            if plan.is_none() {
                self.reports.unknown_plan(&self.description.limits[limit].name, &name, &text);
            }
            plan
        };
        let plan = if quota.is_some() { Some(&0) } else { plans.by_key.get(&key).or_else(named) };
        // An API key that is on no plan may be made up, so it gets no bucket of its own.
        let plan = plan.or((self.description.limits[limit].per == Per::Key).then_some(&0));
        Ok(BucketName { limit, plan: *plan.ok_or(None)?, quota, key })
    }

    fn claimed_key<'a>(&self, limit: usize, request: &'a impl Attributes) -> Option<Cow<'a, str>> {
        match &self.description.limits[limit].per {
            Per::Global | Per::Address => None,
            Per::ApiKey(header) => request.header(header).map(without_bearer).map(Cow::from),
            Per::Key => request.key(limit).map(Cow::from),
        }
    }
}
