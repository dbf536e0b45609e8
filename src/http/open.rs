//! A claim that stays open while its request is served: it has permits, is being timed, or its cost may still change.

use super::edition::Pinned;
use super::fields::{Field, HeaderList};
use super::headers::Description;
use crate::limiter::Work;
use crate::policy::{Claim, HeldPermits, grpc};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker, ready};

/// One that the request's handler can reach too.
pub(super) type SharedClaim = Arc<Mutex<Box<OpenClaim>>>;

pub(super) struct OpenClaim {
    /// The policy that it was made under.
    pub(super) policy: Pinned,
    pub(super) claim: Claim,
    /// Its permits, once a handler has asked to keep them.
    kept: Option<Arc<HeldPermits>>,
    /// What times it until its response, for each limit that has a target latency.
    work: Vec<Work>,
    /// Whether a status that may refund it is still to come.
    awaits_status: bool,
    /// Whether its response is a stream that may still be settled.
    holds_estimate: bool,
}

impl OpenClaim {
    /// The box is made first, so that the claim is copied only once.
    pub(super) fn new(policy: Pinned, claim: &mut Claim) -> Box<Self> {
        let place = Box::new_uninit();
        let work = claim.begin_work(&policy.limits);
        let claim = std::mem::take(claim);
        Box::write(
            place,
            Self { policy, claim, kept: None, work, awaits_status: true, holds_estimate: false },
        )
    }

    /// `is_stream` says whether the response's body is of unknown length.
    #[inline]
    pub(super) fn see_response(&mut self, status: u16, headers: &impl HeaderList, is_stream: bool) {
        self.work.drain(..).for_each(Work::finish);
        self.holds_estimate = is_stream && self.claim.may_be_settled;
        let is_grpc = || headers.first(Field::ContentType).and_then(grpc::media_type).is_some();
        if status != 200 || !is_grpc() {
            self.see_status(status);
        } else {
            self.see_grpc_status(headers);
        }
    }

    /// These are a call's headers or its trailers. One that ends with no status, as when its client cancels it,
    /// is not refunded.
    pub(super) fn see_grpc_status(&mut self, headers: &impl HeaderList) {
        if let Some(status) = headers.first(Field::GrpcStatus) {
            self.see_status(grpc::http_status(status));
        }
    }

    /// Refunds the request if this status calls for that, and is the first that it has had.
    #[inline]
    pub(super) fn see_status(&mut self, status: u16) {
        if std::mem::take(&mut self.awaits_status) {
            self.work.drain(..).for_each(Work::finish);
            self.claim.see_status(&self.policy.limits, status);
        }
    }

    /// Writes the response's headers. If they are to show a refund or a settlement, it first waits for the store to
    /// answer for that. It says whether it must stay open until the response's body has ended.
    #[inline]
    pub(super) fn poll_finish(
        &mut self,
        waker: &Waker,
        headers: &mut impl HeaderList,
    ) -> Poll<bool> {
        let Self { policy, claim, .. } = self;
        ready!(claim.poll_statuses(&policy.limits, waker));
        Description::of_claim(policy, claim).write(headers);
        if self.holds_estimate {
            claim.set_streaming(&policy.limits, true);
        }
        let awaits_trailers = self.awaits_status && claim.may_be_refunded;
        Poll::Ready(
            claim.has_permits() || self.kept.is_some() || self.holds_estimate || awaits_trailers,
        )
    }

    pub(super) fn keep_permits(&mut self) -> Arc<HeldPermits> {
        self.kept.get_or_insert_with(|| std::mem::take(&mut self.claim.permits).into()).clone()
    }

    /// Lets go of all that the request holds while its response is under way.
    pub(super) fn release(&mut self) {
        self.claim.set_streaming(&self.policy.limits, false);
        self.claim.permits = HeldPermits::default();
        self.kept = None;
        self.work.clear();
    }
}
