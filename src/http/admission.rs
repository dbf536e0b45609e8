//! One request, from its arrival to its response. Every framework shares this.

use super::bill::{Bill, HeldClaim, SharedClaim};
use super::enforced::{Edition, Enforced};
use super::grpc;
use super::headers::{Field, Fields};
use super::reply::RefusalReply;
use super::request::{Head, Request};
use crate::policy::{Address, Claim, Verdict};
use crate::sync::locked;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker, ready};

/// What a request that passed takes with it to the response.
pub(super) enum Admission {
    /// Nothing can change any more, so only its headers are left.
    Closed(Fields),
    Open(Open),
}

/// A request that has permits, or whose cost may still change. Dropping it gives the permits back.
pub(super) struct Open {
    account: SharedClaim,
    /// Whether a handler can settle it.
    is_billed: bool,
    /// Whether a gRPC status that decides its refund is still to come.
    awaits_trailers: bool,
    /// Whether its response is a stream that may still be settled.
    holds_estimate: bool,
    /// Whether the response's body must hold it.
    is_for_body: bool,
}

pub(super) enum Decision {
    Passed(Admission),
    Refused(Box<RefusalReply>),
    /// It needs a round trip or a wait.
    Later(Pin<Box<dyn Future<Output = Decided> + Send>>),
}

pub(super) struct Decided(Box<(HeldClaim, Verdict)>);

impl Edition {
    /// The short way through [`decide`](Self::decide). It gives `None` if that is needed.
    #[inline(always)]
    pub(super) fn try_pass(&self, head: Head<'_>, peer: Option<Address>) -> Option<Fields> {
        self.enforced.try_pass(&Request {
            head,
            peer,
            proxies: &self.enforced.policy.lookups.proxies,
        })
    }

    #[inline(never)]
    pub(super) fn decide(&self, head: Head<'_>, peer: Option<Address>) -> Decision {
        let (enforced, mut claim) = (&*self.enforced, Claim::default());
        let request = Request { head, peer, proxies: &enforced.policy.lookups.proxies };
        match enforced.policy.decide(&enforced.ask(&request), &mut claim) {
            Some(Ok(())) if claim.has_permits() || enforced.may_change(&claim) => {
                Open::passed(HeldClaim { enforced: self.pin(), claim })
            }
            Some(verdict) => enforced.close(verdict, &claim, &request),
            None => later(HeldClaim { enforced: self.pin(), claim }),
        }
    }
}

#[inline(never)]
fn later(mut held: HeldClaim) -> Decision {
    Decision::Later(Box::pin(async move {
        let verdict = held.enforced.policy.decide_later(&mut held.claim).await;
        Decided(Box::new((held, verdict)))
    }))
}

impl Decided {
    /// It is never [`Decision::Later`].
    pub(super) fn decision(self, head: Head<'_>, peer: Option<Address>) -> Decision {
        let (held, verdict) = *self.0;
        if verdict.is_ok() && (held.claim.has_permits() || held.enforced.may_change(&held.claim)) {
            return Open::passed(held);
        }
        let request = Request { head, peer, proxies: &held.enforced.policy.lookups.proxies };
        held.enforced.close(verdict, &held.claim, &request)
    }
}

impl Enforced {
    /// The decision on a request that leaves nothing open.
    #[inline(always)]
    fn close(&self, verdict: Verdict, claim: &Claim, request: &Request<'_>) -> Decision {
        match verdict.err().and_then(|refusal| self.refuse(refusal, request)) {
            Some(reply) => Decision::Refused(reply),
            None => Decision::Passed(Admission::Closed(self.fields(claim))),
        }
    }
}

impl Default for Admission {
    fn default() -> Self {
        Self::Closed(Fields::None)
    }
}

impl Admission {
    /// The request's bill, with that of any `outer` layer in it, if a handler can settle it.
    #[inline]
    pub(super) fn bill(&self, outer: impl FnOnce() -> Option<Bill>) -> Option<Bill> {
        let Self::Open(Open { account, is_billed: true, .. }) = self else { return None };
        Some(outer().unwrap_or_default().with(account.clone()))
    }

    /// Refunds the request if its response calls for that. `read` gives a header that the response has, and
    /// `is_stream` says whether its body is of unknown length.
    #[inline(always)]
    pub(super) fn see_response<'a>(
        &mut self,
        status: u16,
        read: impl Fn(Field) -> Option<&'a [u8]>,
        is_stream: impl FnOnce() -> bool,
    ) {
        if let Self::Open(open) = self {
            open.see_response(status, &read, is_stream());
        }
    }

    /// Gives the response's headers, and what its body must hold, if anything. If they are to show a refund or a
    /// settlement, it waits for the store to answer for that.
    #[inline(always)]
    pub(super) fn poll_finish(&mut self, waker: &Waker) -> Poll<(Fields, Option<Open>)> {
        let open_fields = match self {
            Self::Open(open) => Some(ready!(open.poll_fields(waker))),
            Self::Closed(_) => None,
        };
        Poll::Ready(match (std::mem::take(self), open_fields) {
            (Self::Closed(fields), _) => (fields, None),
            (Self::Open(open), fields) => {
                (fields.unwrap_or_default(), open.is_for_body.then_some(open))
            }
        })
    }
}

impl Open {
    #[inline(always)]
    fn passed(held: HeldClaim) -> Decision {
        let is_billed = held.enforced.is_settled_by_handler(&held.claim);
        let account = Arc::new(Mutex::new(held));
        Decision::Passed(Admission::Open(Self {
            account,
            is_billed,
            awaits_trailers: false,
            holds_estimate: false,
            is_for_body: false,
        }))
    }

    fn see_response<'a>(
        &mut self,
        status: u16,
        read: &dyn Fn(Field) -> Option<&'a [u8]>,
        is_stream: bool,
    ) {
        let HeldClaim { enforced, claim } = &mut *locked(self.account.lock());
        if enforced.may_change(claim) {
            let is_grpc =
                || status == 200 && read(Field::ContentType).and_then(grpc::media_type).is_some();
            match read(Field::GrpcStatus) {
                Some(grpc_status) if status == 200 => {
                    enforced.refund(claim, grpc::http_status(grpc_status))
                }
                None if is_grpc() => self.awaits_trailers = true,
                _ => enforced.refund(claim, status),
            }
        }
        self.holds_estimate = self.is_billed && is_stream;
        self.is_for_body = claim.has_permits() || self.awaits_trailers || self.holds_estimate;
    }

    fn poll_fields(&self, waker: &Waker) -> Poll<Fields> {
        let HeldClaim { enforced, claim } = &mut *locked(self.account.lock());
        ready!(claim.poll_statuses(|limit| enforced.shows(limit), waker));
        let fields = enforced.fields(claim);
        if self.holds_estimate {
            enforced.policy.start_stream(claim);
        }
        Poll::Ready(fields)
    }

    /// A call that ends with no status, as when its client cancels it, is not refunded.
    #[cfg(feature = "tower")]
    pub(super) fn see_trailers(&mut self, grpc_status: Option<&[u8]>) {
        if let Some(grpc_status) = grpc_status.filter(|_| std::mem::take(&mut self.awaits_trailers))
        {
            let HeldClaim { enforced, claim } = &mut *locked(self.account.lock());
            enforced.refund(claim, grpc::http_status(grpc_status));
        }
    }
}

/// A handler may keep the request's bill for longer, but that holds no permit and no estimate.
impl Drop for Open {
    fn drop(&mut self) {
        if Arc::strong_count(&self.account) > 1 {
            locked(self.account.lock()).release();
        }
    }
}
