//! What a request pays in the end, when a refund rule or its handler says that it cost something else.

use super::claim::{Claim, Cost};
use super::engine::Policy;
use crate::bucket::{Payment, Stamp};
use crate::limiter::named::Settlement;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

impl Claim {
    /// Brings its statuses up to date with what has been refunded and settled, once the store has answered for
    /// each limit that `is_shown`.
    pub(crate) fn poll_statuses(
        &mut self,
        is_shown: impl Fn(usize) -> bool,
        waker: &Waker,
    ) -> Poll<()> {
        for Cost { take, settlement, .. } in &self.costs {
            let take = &mut self.takes[*take];
            if let Some((status, _)) = take.taken.as_mut().filter(|_| is_shown(take.bucket.limit)) {
                *status = ready!(settlement.poll_status(waker));
            }
        }
        Poll::Ready(())
    }
}

impl Policy {
    /// Gives a request's tokens back to each limit that `is_refunded`. One that has been settled keeps its cost.
    pub(crate) fn refund(&self, claim: &mut Claim, is_refunded: impl Fn(usize) -> bool) {
        for take in 0..claim.takes.len() {
            let is_settled =
                claim.costs.iter().any(|cost| cost.take == take && cost.named.is_some());
            if !is_settled && is_refunded(claim.takes[take].bucket.limit) {
                self.pay(claim, take, None, |_| 0);
            }
        }
    }

    /// Makes `cost` what a request pays to each limit that its handler settles, or only to the one of this `name`.
    pub(crate) fn settle(&self, claim: &mut Claim, name: Option<&str>, cost: u64) {
        let is_streaming = claim.is_streaming;
        for take in 0..claim.takes.len() {
            let limit = &self.description.limits[claim.takes[take].bucket.limit];
            if limit.is_settled && name.is_none_or(|name| name == limit.name) {
                self.pay(claim, take, Some(cost), |paying| {
                    if is_streaming { cost.max(paying) } else { cost }
                });
            }
        }
    }

    /// Says that a request's response is a stream. It holds its estimate, even if it has named a lower cost
    /// already, until [`end_stream`](Self::end_stream).
    pub(crate) fn start_stream(&self, claim: &mut Claim) {
        claim.is_streaming = true;
        for place in 0..claim.costs.len() {
            if let Cost { take, named: Some(cost), .. } = claim.costs[place] {
                let estimate = claim.takes[take].n;
                self.pay(claim, take, Some(cost), |paying| paying.max(estimate));
            }
        }
    }

    /// Lets go of what a stream has held beyond the cost that it last named.
    pub(crate) fn end_stream(&self, claim: &mut Claim) {
        claim.is_streaming = false;
        for place in 0..claim.costs.len() {
            if let Cost { take, named: Some(cost), .. } = claim.costs[place] {
                self.pay(claim, take, Some(cost), |_| cost);
            }
        }
    }

    /// Notes the cost that a handler has `named` for one take, and has it pay what `amount` makes of what it is
    /// paying now.
    fn pay(&self, claim: &mut Claim, take: usize, named: Option<u64>, amount: impl Fn(u64) -> u64) {
        let bucket = &claim.takes[take].bucket;
        let Some((status, receipt)) = claim.takes[take].taken else { return };
        let place = claim.costs.iter().position(|cost| cost.take == take).unwrap_or_else(|| {
            let quota = *self.description.limits[bucket.limit].quota_of(bucket);
            let stamp =
                Stamp { issuer: Some(receipt.issuer), ..Stamp::new(quota, receipt.time, &status) };
            let paying = claim.takes[take].n;
            let settlement = Arc::new(Settlement::new(Payment::new(stamp, paying), status));
            claim.costs.push(Cost { take, named, paying, settlement });
            claim.costs.len() - 1
        });
        let cost = &mut claim.costs[place];
        cost.named = named;
        cost.paying = amount(cost.paying);
        if cost.settlement.set_cost(cost.paying) {
            self.store.settle(bucket, &cost.settlement);
        }
    }
}
