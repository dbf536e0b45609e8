//! One request, from its arrival to its response. Every framework shares this.

use super::bill::Bill;
use super::edition::{Edition, Pinned};
use super::fields::HeaderList;
use super::headers::Description;
use super::open::{OpenClaim, SharedClaim};
use super::reply::reply;
use crate::policy::{Address, Claim, Head, Policy, Request, Verdict, decide, decide_later};
use crate::sync::locked;
use bytes::Bytes;
use http::Response;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

pub(super) enum Decision {
    Passed(Admission),
    Refused(Box<Response<Bytes>>),
    /// It needs a round trip or a wait.
    Later(Pin<Box<dyn Future<Output = (Pinned, Claim, Verdict)> + Send>>),
}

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

/// Counts a request as failed, unless it is forgotten.
struct PanicGuard<'a>(&'a mut Admission);

impl Decision {
    #[inline(always)]
    pub(super) fn new(edition: &Edition, head: Head<'_>, peer: Option<Address>) -> Self {
        let policy = &*edition.policy;
        let request = policy.request(head, peer);
        let mut claim = Claim::default();
        match decide(policy, &request, &mut claim) {
            Some(verdict) => Self::after(verdict, policy, || edition.pin(), &request, &mut claim),
            None => Self::later(edition.pin(), &mut claim),
        }
    }

    /// Once this is ready, it is not [`Later`](Self::Later). `head` and `peer` are as they were at first.
    pub(super) fn poll(
        &mut self,
        context: &mut Context<'_>,
        head: Head<'_>,
        peer: Option<Address>,
    ) -> Poll<()> {
        if let Self::Later(decided) = self {
            let (policy, mut claim, verdict) = ready!(decided.as_mut().poll(context));
            let request = policy.request(head, peer);
            *self = Self::after(verdict, &policy, || policy.clone(), &request, &mut claim);
        }
        Poll::Ready(())
    }

    #[inline(never)]
    fn later(policy: Pinned, claim: &mut Claim) -> Self {
        let mut claim = std::mem::take(claim);
        Self::Later(Box::pin(async move {
            let verdict = decide_later(&policy, &mut claim).await;
            (policy, claim, verdict)
        }))
    }

    #[inline(always)]
    fn after(
        verdict: Verdict,
        policy: &Policy,
        pin: impl FnOnce() -> Pinned,
        request: &Request<'_>,
        claim: &mut Claim,
    ) -> Self {
        if let Some(reply) = verdict.err().and_then(|cause| reply(policy, request, &cause)) {
            return Self::Refused(reply);
        }
        let open = |claim: &mut Claim| OpenClaim::new(pin(), std::mem::take(claim));
        Self::Passed(if claim.has_permits() || claim.may_be_settled(&policy.limits) {
            Admission::Billed(Billed(Arc::new(Mutex::new(open(claim)))))
        } else if claim.may_be_refunded(&policy.limits) {
            Admission::Open(Box::new(open(claim)))
        } else {
            Admission::Closed(Description::of_claim(policy, claim))
        })
    }
}

impl Default for Admission {
    #[inline(always)]
    fn default() -> Self {
        Self::Closed(Description::None)
    }
}

impl Admission {
    /// The request's bill, with that of any `outer` layer in it, if a handler has a use for one.
    #[inline(always)]
    pub(super) fn bill(&self, outer: impl FnOnce() -> Option<Bill>) -> Option<Bill> {
        let Self::Billed(Billed(claim)) = self else { return None };
        Some(outer().unwrap_or_default().with(claim.clone()))
    }

    /// Runs some of the service's code. A panic in it counts as a 500.
    #[inline(always)]
    pub(super) fn watch<T>(&mut self, run: impl FnOnce() -> T) -> T {
        let guard = PanicGuard(self);
        let outcome = run();
        std::mem::forget(guard);
        outcome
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

    /// Writes the response's headers, as soon as they are known. It gives what the body must hold, if anything.
    #[inline(always)]
    pub(super) fn poll_finish(
        &mut self,
        waker: &Waker,
        headers: &mut impl HeaderList,
    ) -> Poll<Option<Self>> {
        let (description, is_for_body) = match self {
            Self::Closed(description) => (std::mem::take(description), false),
            _ => {
                let finish = |open: &mut OpenClaim| {
                    open.poll_description(waker).map(|it| (it, open.is_for_body()))
                };
                ready!(self.visit(finish).expect("it is open"))
            }
        };
        description.write(headers);
        Poll::Ready(Some(std::mem::take(self)).filter(|_| is_for_body))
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
