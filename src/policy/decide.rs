//! The decision on one request: it takes from every limit that applies to it, or from none.

use super::address::Address;
use super::attributes::Attributes;
use super::claim::Claim;
use super::engine::Policy;
use super::limit::{BucketName, Per};
use super::refusal::{Cause, Refusal};
use super::store::TakeFailure;
use crate::bucket::Status;
use crate::limiter::Refused;
use crate::limiter::all::Take;
use crate::quota::nanos;

/// Boxed, so that the verdict on a request that passes stays small. A shadow's refusal is not enforced.
pub(crate) type Verdict = Result<(), Box<Refusal>>;

impl Policy {
    /// Gives `None` if the decision needs a round trip or a wait. Go on with
    /// [`decide_later`](Self::decide_later) then.
    #[inline(always)]
    pub(crate) fn decide(&self, request: &impl Attributes, claim: &mut Claim) -> Option<Verdict> {
        if let Err(refusal) = self.claim(request, claim) {
            return Some(self.refuse(claim, refusal));
        }
        if claim.takes.is_empty() {
            return Some(Ok(()));
        }
        match self.store.try_take(&mut claim.takes)? {
            Ok(()) => Some(self.admit(claim)),
            Err(refused) if self.may_block(&claim.takes, refused).next().is_some() => None,
            Err(refused) => Some(self.deny(claim, refused)),
        }
    }

    /// Whether every request takes from one limit, by its address, and nothing else applies to it.
    pub(crate) fn is_only_per_address(&self) -> bool {
        let [limit] = &self.description.limits[..] else { return false };
        let has_permits = self.permits.is_some() || limit.max_concurrent.is_some();
        let is_for_all =
            self.lookups.patterns.is_none() && self.lookups.exempt_addresses.is_empty();
        limit.per == Per::Address
            && is_for_all
            && !has_permits
            && !limit.has_quota_of
            && !limit.quota.is_unlimited()
    }

    /// The short way through [`decide`](Self::decide) for such a policy, and a request that costs one token.
    /// It gives `None` unless the request passes at once.
    #[inline(always)]
    pub(crate) fn try_admit<T>(
        &self,
        address: Address,
        answer: impl FnOnce(&Status) -> T,
    ) -> Option<T> {
        let status = &self.store.try_take_one(self.address_key(address));
        status.as_ref().inspect(|_| self.reports.admitted(0, &*self.store)).map(answer)
    }

    pub(crate) async fn decide_later(&self, claim: &mut Claim) -> Verdict {
        // If it kept this while it was delayed, one client could hold every permit of the process.
        let may_wait = |take: &Take<BucketName>| {
            self.description.delay_of(&self.description.limits[take.bucket.limit]).is_some()
        };
        if claim.takes.iter().any(may_wait) {
            self.give_back_permit(claim);
        }
        match self.store.take(&mut claim.takes).await {
            Ok(()) => match self.take_permit(claim) {
                Ok(()) => self.admit(claim),
                Err(refusal) => {
                    self.refund(claim, |_| true);
                    self.refuse(claim, refusal)
                }
            },
            Err(TakeFailure::TimedOut(refused)) => self.deny(claim, refused),
            Err(TakeFailure::Denied(refused)) => {
                let refused = self.block(&claim.takes, refused).await;
                self.deny(claim, refused)
            }
            Err(TakeFailure::Store(explanation)) => {
                self.refuse(claim, Box::new(Refusal { explanation, ..*Refusal::new(Cause::Store) }))
            }
        }
    }

    /// The takes whose limits block a client, but for one that is known to be blocked already. A shadow
    /// blocks nobody, since the block would outlast it.
    fn may_block<'a>(
        &'a self,
        takes: &'a [Take<BucketName>],
        refused: Refused,
    ) -> impl Iterator<Item = usize> + Send + 'a {
        let is_blocked = refused.denied.status.is_paused();
        (0..takes.len()).filter(move |index| {
            self.description.limits[takes[*index].bucket.limit].block.is_some()
                && !self.description.shadow
                && !(is_blocked && *index == refused.index)
        })
    }

    /// Pauses each bucket that refused and whose limit has a block, and gives the refusal as it then is. One
    /// that is paused already is left alone, so that later refusals do not extend the block.
    async fn block(&self, takes: &[Take<BucketName>], first: Refused) -> Refused {
        let mut longest = first;
        for index in self.may_block(takes, first) {
            let (Take { bucket, n, .. }, mut status) = (&takes[index], first.denied.status);
            let limit = &self.description.limits[bucket.limit];
            if index != first.index {
                let Ok(looked) = self.store.look(bucket, *n).await else { continue };
                let would_pass = |wait| wait <= limit.max_delay.unwrap_or_default();
                if looked.is_paused() || looked.deny(*n).retry_after().is_some_and(would_pass) {
                    continue;
                }
                status = looked;
            }
            let block = limit.block.expect("only such limits are listed");
            self.store.pause(bucket, block).await;
            longest = longest
                .or_longer(Refused { index, denied: status.paused_for(nanos(block), *n).deny(*n) });
        }
        longest
    }

    #[inline(always)]
    fn admit(&self, claim: &Claim) -> Verdict {
        claim.takes.iter().for_each(|take| self.reports.admitted(take.bucket.limit, &*self.store));
        Ok(())
    }

    #[cold]
    fn deny(&self, claim: &mut Claim, Refused { index, denied }: Refused) -> Verdict {
        let bucket = claim.takes[index].bucket;
        // A shadow delays nothing, and what it would only have delayed is no refusal.
        let delay = self.description.limits[bucket.limit].max_delay;
        if self.description.shadow
            && denied.retry_after().zip(delay).is_some_and(|(wait, most)| wait <= most)
        {
            claim.takes.clear();
            return Ok(());
        }
        self.refuse(claim, Refusal::new(Cause::Rate(bucket, denied)))
    }

    #[cold]
    fn refuse(&self, claim: &mut Claim, mut refusal: Box<Refusal>) -> Verdict {
        self.release(claim);
        claim.takes.clear();
        claim.costs.clear();
        refusal.is_shadow = self.description.shadow;
        refusal.limit = match refusal.cause {
            Cause::Rate(bucket, _) | Cause::ClientBusy(bucket) => {
                &self.description.limits[bucket.limit].name
            }
            Cause::Busy => "max_concurrent",
            Cause::NoAddress => "no_address",
            Cause::Store => "redis",
        }
        .into();
        self.reports.refused(&refusal, &*self.store);
        Err(refusal)
    }
}
