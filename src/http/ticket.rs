//! One request, from its arrival to its response. Every framework shares this.

use super::headers::{self, Field, Item};
use super::hooks::Hooks;
use super::reply::Reply;
use super::request::{Head, Request};
use crate::limiter::OwnedPermit;
use crate::policy::{
    BucketName, Cause, ConfigError, Description, Headers, Outcome, Policy, Verdict,
};
use bytes::Bytes;
use std::net::IpAddr;
use std::sync::Arc;

/// A policy, with what HTTP adds to it. A reload replaces the whole.
pub(super) struct Enforced {
    pub(super) policy: Arc<Policy>,
    pub(super) hooks: Hooks,
    /// The item of `RateLimit-Policy` for each limit and plan.
    policy_items: Vec<Vec<Bytes>>,
}

/// The verdict on a request, and the policy that gave it.
pub(super) struct Ticket {
    enforced: Arc<Enforced>,
    verdict: Verdict,
}

impl Enforced {
    pub(super) fn new(
        description: Description,
        hooks: Hooks,
        old: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let content_type = hooks.refusal_body.as_ref().map_or("", |(content_type, _)| content_type);
        if !content_type.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(ConfigError::new("refusal_body: the content type must be printable ASCII"));
        }
        let policy = Arc::new(Policy::new(description, old.map(|old| &*old.policy))?);
        let items =
            policy.description.limits.iter().map(|limit| {
                limit.quotas().map(|quota| headers::policy(&limit.name, quota)).collect()
            });
        Ok(Self { policy_items: items.collect(), policy, hooks })
    }

    #[inline]
    pub(super) fn decide(self: Arc<Self>, head: Head<'_>, peer: Option<IpAddr>) -> Outcome<Ticket> {
        let request = Request { head, peer, proxies: &self.policy.proxies };
        match self.policy.decide(&(&request, &self.hooks)) {
            Outcome::Now(verdict) => Outcome::Now(Ticket { enforced: self, verdict }),
            Outcome::Later(verdict) => Outcome::Later(Box::pin(async {
                Ticket { verdict: verdict.await, enforced: self }
            })),
        }
    }

    fn name_and_policy(&self, bucket: &BucketName) -> (&str, &Bytes) {
        let name = &self.policy.description.limits[bucket.limit].name;
        (name, &self.policy_items[bucket.limit][bucket.plan])
    }
}

impl Ticket {
    /// The response to send in place of the service's, if the request is refused.
    #[inline]
    pub(super) fn refusal(&self, head: Head<'_>) -> Option<Reply> {
        let (refusal, enforced) = (self.verdict.as_ref().err()?, &*self.enforced);
        let mut reply = Reply::new(refusal, head, &enforced.hooks);
        if let Cause::Rate(bucket, denied) = &refusal.cause {
            let (name, policy) = enforced.name_and_policy(bucket);
            let (limit, remaining) = (denied.limit(), denied.remaining());
            let item = Item { name, policy, limit, remaining, reset: denied.retry_after() };
            self.style()
                .write([item].into_iter(), None, |field, value| reply.fields.push((field, value)));
        }
        Some(reply)
    }

    /// Refunds the request if its response calls for that. `grpc_status` reads that header.
    #[inline]
    pub(super) fn settle<'a>(
        &mut self,
        status: u16,
        grpc_status: impl FnOnce() -> Option<&'a [u8]>,
    ) {
        let Enforced { policy, hooks, .. } = &*self.enforced;
        let listed = &policy.description.refund;
        if hooks.refund.is_none() && listed.is_empty() {
            return;
        }
        let grpc_fault = matches!(grpc_status(), Some(b"2" | b"4" | b"13" | b"14" | b"15"));
        let status = if grpc_fault { 500 } else { status };
        let is_refunded = match &hooks.refund {
            Some(refund) => refund(status),
            None => listed.iter().any(|range| range.contains(&status)),
        };
        if let (true, Ok(admission)) = (is_refunded, &mut self.verdict) {
            policy.refund(admission);
        }
    }

    /// Writes the headers of an admitted request. `inner_remaining` is what the response has in
    /// `X-RateLimit-Remaining` already.
    #[inline]
    pub(super) fn write_headers(
        &self,
        inner_remaining: Option<u64>,
        put: impl FnMut(Field, Bytes),
    ) {
        let Ok(admission) = &self.verdict else { return };
        // There is nothing to say of a limit that is switched off.
        let limited = admission.statuses().filter(|(_, status)| status.limit() != u64::MAX);
        let items = limited.map(|(bucket, status)| {
            let (name, policy) = self.enforced.name_and_policy(bucket);
            let (limit, remaining) = (status.limit(), status.remaining());
            Item { name, policy, limit, remaining, reset: status.reset_after() }
        });
        self.style().write(items, inner_remaining, put);
    }

    /// Which headers the response gets. A shadow sends none.
    #[inline]
    pub(super) fn style(&self) -> Headers {
        let description = &self.enforced.policy.description;
        if description.shadow { Headers::None } else { description.headers }
    }

    /// The permit, for the response body to hold.
    #[inline]
    pub(super) fn take_permit(&mut self) -> Option<OwnedPermit> {
        self.verdict.as_mut().ok()?.permit.take()
    }
}
