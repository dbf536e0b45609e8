//! The record of what one request took, and of what it pays in the end.

use super::active::ActiveLimit;
use super::bucket_name::BucketName;
use crate::bucket::{Payment, Stamp, Status};
use crate::limiter::all::Take;
use crate::limiter::named::{Digest, Settlement};
use crate::limiter::{KeyedPermit, OwnedPermit, Work};
use smallvec::SmallVec;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

/// Dropping it gives back its permits. Its methods are given the limits that it was made under.
#[derive(Default)]
pub(crate) struct Claim {
    pub(super) takes: SmallVec<[Take<BucketName>; 3]>,
    pub(crate) permits: HeldPermits,
    /// How many of its takes are from limits that guard the backend. They are moved to the end before any is made.
    pub(super) guarded: u32,
    /// Whether any of its limits has a `max_delay`.
    pub(super) may_wait: bool,
    /// Whether any has a rule for refunds.
    pub(crate) may_be_refunded: bool,
    /// Whether any lets its handler say what it really cost.
    pub(crate) may_be_settled: bool,
    /// One for each take that has been refunded or settled.
    costs: Vec<Cost>,
    /// Whether its response is a stream that has not ended.
    is_streaming: bool,
}

#[derive(Default)]
pub(crate) struct HeldPermits {
    pub(super) of_process: Option<OwnedPermit>,
    /// Most requests have none, and it then costs them one word.
    pub(super) of_clients: Option<Box<ClientPermits>>,
}

#[derive(Default)]
pub(super) struct ClientPermits {
    pub(super) local: Vec<KeyedPermit<Digest>>,
    #[cfg(feature = "redis")]
    pub(super) shared: Vec<SharedPermit>,
}

/// A client's permit under a `max_concurrent_shared`. It is `None` until Redis has granted it.
#[cfg(feature = "redis")]
pub(super) struct SharedPermit {
    pub(super) bucket: BucketName,
    pub(super) permit: Option<crate::redis::RedisPermit>,
}

/// What one take really cost.
struct Cost {
    /// The take's place in the claim.
    take: usize,
    /// What its handler last said, if it has said anything.
    named: Option<u64>,
    /// What the bucket is being told.
    paying: u64,
    settlement: Arc<Settlement>,
}

#[cfg(feature = "redis")]
impl HeldPermits {
    pub(super) fn shared(&mut self) -> &mut [SharedPermit] {
        self.of_clients.as_mut().map_or(&mut [], |permits| &mut permits.shared)
    }
}

impl Claim {
    /// Adds a take that is still to be made.
    #[inline(always)]
    pub(crate) fn add(&mut self, bucket: BucketName, n: u64) -> &mut BucketName {
        self.takes.push(Take::new(bucket, n));
        &mut self.takes.last_mut().expect("it has just been added").bucket
    }

    /// Call it once the latest take, which is from this limit, has its bucket. If that is switched off, the take
    /// is dropped, and so needs no round trip.
    #[inline(always)]
    pub(crate) fn confirm(&mut self, limit: &ActiveLimit) {
        if self.takes.last().is_some_and(|take| limit.quota_of(&take.bucket).is_unlimited()) {
            self.takes.pop();
            return;
        }
        self.guarded += u32::from(limit.guard.is_some());
        self.may_wait |= limit.max_delay.is_some();
        self.may_be_refunded |= limit.refund.is_some();
        self.may_be_settled |= limit.settings.is_settled;
    }

    /// Where its takes from guards begin.
    #[inline(always)]
    pub(super) fn first_guarded(&self) -> usize {
        self.takes.len() - self.guarded as usize
    }

    /// Whether any of its limits has a target latency.
    #[inline(always)]
    pub(crate) fn is_timed(&self, limits: &[ActiveLimit]) -> bool {
        let has_target =
            |take: &Take<BucketName>| limits[take.bucket.limit].settings.target_latency.is_some();
        self.guarded > 0 && self.takes.iter().any(has_target)
    }

    /// Starts to time its request, for each of those.
    #[inline]
    pub(crate) fn begin_work(&self, limits: &[ActiveLimit]) -> Vec<Work> {
        let begin = |Take { bucket, n, .. }: &Take<BucketName>| {
            Some(limits[bucket.limit].guard.as_ref()?.limiter.begin(*n))
        };
        self.takes[self.first_guarded()..].iter().filter_map(begin).collect()
    }

    /// Each bucket that it took from, as the take left it.
    #[inline(always)]
    pub(crate) fn statuses(&self) -> impl Iterator<Item = (&BucketName, &Status)> + Clone {
        self.takes.iter().filter_map(|take| Some((&take.bucket, &take.taken.as_ref()?.0)))
    }

    #[inline(always)]
    pub(crate) fn has_permits(&self) -> bool {
        self.permits.of_process.is_some() || self.permits.of_clients.is_some()
    }

    /// Refunds it to each limit whose rule covers a response of this status.
    #[inline]
    pub(crate) fn see_status(&mut self, limits: &[ActiveLimit], status: u16) {
        self.refund(limits, |limit| limit.refund.as_ref().is_some_and(|covers| covers(status)));
    }

    /// Gives its tokens back to each limit that `is_refunded`. A take that has been settled keeps its cost.
    #[inline]
    pub(super) fn refund(
        &mut self,
        limits: &[ActiveLimit],
        is_refunded: impl Fn(&ActiveLimit) -> bool,
    ) {
        for take in 0..self.takes.len() {
            let is_settled = || self.costs.iter().any(|it| it.take == take && it.named.is_some());
            if is_refunded(&limits[self.takes[take].bucket.limit]) && !is_settled() {
                self.pay(limits, take, None, &|_| 0);
            }
        }
    }

    /// Makes `cost` what it pays to each limit that its handler settles, or only to the one of this `name`.
    pub(crate) fn settle(&mut self, limits: &[ActiveLimit], name: Option<&str>, cost: u64) {
        let is_streaming = self.is_streaming;
        let amount = |paying| if is_streaming { cost.max(paying) } else { cost };
        for take in 0..self.takes.len() {
            let limit = &limits[self.takes[take].bucket.limit].settings;
            if limit.is_settled && name.is_none_or(|name| name == limit.name) {
                self.pay(limits, take, Some(cost), &amount);
            }
        }
    }

    /// Says whether its response is a stream that is under way. Such a one holds its estimate, even if it has
    /// named a lower cost already. At its end, it lets go of all but the cost that it last named.
    pub(crate) fn set_streaming(&mut self, limits: &[ActiveLimit], is_streaming: bool) {
        if std::mem::replace(&mut self.is_streaming, is_streaming) == is_streaming {
            return;
        }
        for place in 0..self.costs.len() {
            if let Cost { take, named: Some(cost), .. } = self.costs[place] {
                let estimate = self.takes[take].n;
                let amount = |paying: u64| if is_streaming { paying.max(estimate) } else { cost };
                self.pay(limits, take, Some(cost), &amount);
            }
        }
    }

    /// Brings the statuses that its headers show up to date with what has been refunded and settled, once the
    /// store has answered for those.
    #[inline]
    pub(crate) fn poll_statuses(&mut self, limits: &[ActiveLimit], waker: &Waker) -> Poll<()> {
        for Cost { take, settlement, .. } in &self.costs {
            let Take { bucket, taken, .. } = &mut self.takes[*take];
            if let Some((status, _)) = taken.as_mut().filter(|_| limits[bucket.limit].is_shown) {
                *status = ready!(settlement.poll_status(waker));
            }
        }
        Poll::Ready(())
    }

    /// Notes the cost that a handler has `named` for one take, and has it pay what `amount` makes of what it is
    /// paying now.
    fn pay(
        &mut self,
        limits: &[ActiveLimit],
        take: usize,
        named: Option<u64>,
        amount: &dyn Fn(u64) -> u64,
    ) {
        let Take { bucket, n, taken: Some((status, receipt)) } = &self.takes[take] else { return };
        let limit = &limits[bucket.limit];
        let place = self.costs.iter().position(|cost| cost.take == take).unwrap_or_else(|| {
            let stamp = Stamp::new(*limit.quota_of(bucket), receipt.time, status);
            let payment = Payment::new(Stamp { issuer: Some(receipt.issuer), ..stamp }, *n);
            let settlement = Arc::new(Settlement::new(payment, *status));
            self.costs.push(Cost { take, named, paying: *n, settlement });
            self.costs.len() - 1
        });
        let cost = &mut self.costs[place];
        cost.named = named;
        cost.paying = amount(cost.paying);
        if cost.settlement.set_cost(cost.paying) {
            limit.buckets.settle(bucket, &cost.settlement);
        }
    }
}
