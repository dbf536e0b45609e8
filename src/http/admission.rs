//! One request, from its arrival to its response. Every framework shares this.

use super::bill::Bill;
use super::edition::{Edition, Pinned};
use super::fields::HeaderList;
use super::headers::Description;
use super::open::{OpenClaim, SharedClaim};
use super::reply::reply;
use crate::policy::{
    Address, Claim, Head, Headers, Policy, Request, Verdict, decide, decide_later,
};
use crate::sync::locked;
use bytes::Bytes;
use http::Response;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker, ready};

/// Why a request does not go to its service now.
pub(super) enum Detour {
    Refused(Box<Response<Bytes>>),
    /// Its decision needs a round trip or a wait.
    Later(Deciding),
}

pub(super) struct Deciding(Pin<Box<dyn Future<Output = (Pinned, Claim, Verdict)> + Send>>);

/// What a request that passed takes with it to the response. Dropping it gives back any permits.
pub(super) enum Admission {
    /// Nothing can change any more, so only its headers are left.
    Closed(Description),
    Open(Box<OpenClaim>),
    /// Its handler has a [`Bill`].
    Billed(Billed),
}

/// A handler may keep its bill for longer than this, but that holds no permit and no estimate.
pub(super) struct Billed(SharedClaim);

/// Counts a request as failed if it is dropped, as it is when the service panics.
#[must_use]
pub(super) struct PanicGuard<'a>(&'a mut Admission);

impl Deciding {
    #[inline(never)]
    fn new(policy: Pinned, claim: &mut Claim) -> Self {
        let mut claim = std::mem::take(claim);
        Self(Box::pin(async move {
            let verdict = decide_later(&policy, &mut claim).await;
            (policy, claim, verdict)
        }))
    }

    /// The rest of [`Admission::admit`], whose `head` and `peer` it is given again. An error is the refusal.
    pub(super) fn poll(
        &mut self,
        context: &mut Context<'_>,
        head: Head<'_>,
        peer: Option<Address>,
    ) -> Poll<Result<Admission, Box<Response<Bytes>>>> {
        let (policy, mut claim, verdict) = ready!(self.0.as_mut().poll(context));
        let mut admission = Admission::default();
        let request = policy.request(head, peer);
        let outcome = admission.conclude(verdict, &policy, || policy.clone(), &request, &mut claim);
        Poll::Ready(outcome.map(|()| admission))
    }
}

impl Default for Admission {
    #[inline(always)]
    fn default() -> Self {
        Self::Closed(Description::None)
    }
}

impl Admission {
    /// Decides on a request. An admission starts as that of a request which no limit applies to. It is filled where
    /// it stands, since a copy of what has just been written is slow.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        edition: &Edition,
        head: Head<'_>,
        peer: Option<Address>,
    ) -> Result<(), Detour> {
        let policy = &*edition.policy;
        let request = policy.request(head, peer);
        let mut claim = Claim::default();
        let Some(verdict) = decide(policy, &request, &mut claim) else {
            return Err(Detour::Later(Deciding::new(edition.pin(), &mut claim)));
        };
        self.conclude(verdict, policy, || edition.pin(), &request, &mut claim)
            .map_err(Detour::Refused)
    }

    #[inline(always)]
    fn conclude(
        &mut self,
        verdict: Verdict,
        policy: &Policy,
        pin: impl FnOnce() -> Pinned,
        request: &Request<'_>,
        claim: &mut Claim,
    ) -> Result<(), Box<Response<Bytes>>> {
        if let Err(cause) = verdict {
            return reply(policy, request, &cause).map_or(Ok(()), Err);
        }
        if claim.has_permits() || claim.may_be_settled {
            *self = Self::Billed(Billed(Mutex::new(OpenClaim::new(pin(), claim)).into()));
        } else if claim.may_be_refunded || claim.is_timed(&policy.limits) {
            *self = Self::Open(OpenClaim::new(pin(), claim));
        } else if policy.config.headers != Headers::None {
            self.close(policy, claim);
        }
        Ok(())
    }

    #[inline(never)]
    fn close(&mut self, policy: &Policy, claim: &Claim) {
        if let Self::Closed(description @ Description::None) = self {
            *description = Description::of_claim(policy, claim);
        }
    }

    /// The request's bill, with that of any `outer` layer in it, if a handler has a use for one.
    #[inline(always)]
    pub(super) fn bill(&self, outer: impl FnOnce() -> Option<Bill>) -> Option<Bill> {
        let Self::Billed(Billed(claim)) = self else { return None };
        Some(outer().unwrap_or_default().with(claim.clone()))
    }

    /// Hold it while the service's code runs, so that a panic there counts as a 500.
    #[inline(always)]
    pub(super) fn guard(&mut self) -> PanicGuard<'_> {
        PanicGuard(self)
    }

    /// Runs some of the service's code under a [`guard`](Self::guard).
    #[inline(always)]
    pub(super) fn watch<T>(&mut self, run: impl FnOnce() -> T) -> T {
        let guard = self.guard();
        let outcome = run();
        guard.disarm();
        outcome
    }

    /// Whether it has nothing to do with the response.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Closed(Description::None))
    }

    /// Ends a request that has no response, as if that had this status.
    #[cold]
    pub(super) fn fail(&mut self, status: u16) {
        std::mem::take(self).visit(|open| open.see_status(status));
    }

    /// Runs `visit` on its claim, if that is open.
    #[inline(always)]
    pub(super) fn visit<T>(&mut self, visit: impl FnOnce(&mut OpenClaim) -> T) -> Option<T> {
        let mut guard;
        Some(visit(match self {
            Self::Closed(_) => return None,
            Self::Open(open) => open,
            Self::Billed(Billed(claim)) => {
                guard = locked(claim.lock());
                &mut guard
            }
        }))
    }

    /// Writes the response's headers, as soon as they are known. It says whether the body must hold it.
    #[inline(always)]
    pub(super) fn poll_finish(
        &mut self,
        waker: &Waker,
        headers: &mut impl HeaderList,
    ) -> Poll<bool> {
        if let Self::Closed(description) = self {
            std::mem::take(description).write(headers);
            return Poll::Ready(false);
        }
        let is_for_body =
            ready!(self.visit(|open| open.poll_finish(waker, headers)).expect("it is open"));
        if !is_for_body {
            *self = Self::default();
        }
        Poll::Ready(is_for_body)
    }
}

impl PanicGuard<'_> {
    #[inline(always)]
    pub(super) fn disarm(self) {
        std::mem::forget(self);
    }
}

impl Drop for Billed {
    fn drop(&mut self) {
        locked(self.0.lock()).release();
    }
}

impl Drop for PanicGuard<'_> {
    fn drop(&mut self) {
        self.0.fail(500);
    }
}
