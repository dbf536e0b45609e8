//! The decision on one request, from its arrival to its response. Every framework shares it.

use super::headers::{self, Field};
use super::refusal::{Cause, Refusal, Reply};
use super::request::Head;
use super::rules::{Rules, Tier};
use super::{Limits, Request};
use crate::all::{Step, Taken, all_or_nothing};
use crate::digest::Digest;
use crate::{OwnedPermit, Status};
use bytes::Bytes;
use std::net::IpAddr;
use std::sync::Arc;

pub(super) struct Ticket {
    pub(super) rules: Arc<Rules>,
    pub(super) claims: Vec<Claim>,
    pub(super) permit: Option<OwnedPermit>,
    refusal: Option<Box<Refusal>>,
}

/// What the request takes from one limit.
pub(super) struct Claim {
    rule: usize,
    tier: usize,
    pub(super) key: Digest,
    pub(super) cost: u64,
    taken: Option<Taken>,
    #[cfg(feature = "redis")]
    pub(super) grant: Option<Box<crate::redis::Grant>>,
}

impl Claim {
    pub(super) fn tier<'a>(&self, rules: &'a Rules) -> &'a Tier {
        &rules.rules[self.rule].tiers[self.tier]
    }

    fn status(&self) -> Option<Status> {
        #[cfg(feature = "redis")]
        if let Some(grant) = &self.grant {
            return Some(grant.status);
        }
        self.taken.as_ref().map(|taken| taken.status)
    }
}

impl Ticket {
    /// Decides at once, unless the ticket [`is_remote`](Self::is_remote).
    pub(super) fn new(
        limits: &Limits,
        rules: Arc<Rules>,
        head: Head<'_>,
        peer: Option<IpAddr>,
    ) -> Self {
        let mut ticket = Self { rules, claims: Vec::new(), permit: None, refusal: None };
        let outcome = ticket.claim(head, peer);
        #[cfg(feature = "redis")]
        if outcome.is_ok() && ticket.is_remote() {
            return ticket;
        }
        let outcome = outcome.and_then(|()| ticket.take());
        ticket.conclude(limits, outcome);
        ticket
    }

    fn claim(&mut self, head: Head<'_>, peer: Option<IpAddr>) -> Result<(), Cause> {
        let rules = &self.rules;
        let request = Request { head, peer, rules };
        if rules.config.exempt.iter().any(|exempt| exempt(&request)) {
            return Ok(());
        }
        self.claims = Vec::with_capacity(rules.rules.len());
        for (index, rule) in rules.rules.iter().enumerate() {
            let cost = rule.limit.cost.as_ref().map_or(1, |cost| cost(&request));
            if cost > 0 {
                let (tier, key) = rule.classify(&request).ok_or(Cause::NoAddress)?;
                self.claims.push(Claim {
                    rule: index,
                    tier,
                    key,
                    cost,
                    taken: None,
                    #[cfg(feature = "redis")]
                    grant: None,
                });
            }
        }
        // The permit comes first because it can be given back whole, which tokens cannot.
        self.permit = rules
            .permits
            .as_ref()
            .map(|permits| permits.try_acquire_owned(1))
            .transpose()
            .map_err(|_| Cause::Busy)?;
        Ok(())
    }

    fn take(&mut self) -> Result<(), Cause> {
        all_or_nothing(self.claims.len(), |index, step| {
            let claim = &mut self.claims[index];
            claim.tier(&self.rules).buckets.step(&claim.key, step, claim.cost, &mut claim.taken)
        })
        .map_err(Cause::Rate)
    }

    pub(super) fn conclude(&mut self, limits: &Limits, outcome: Result<(), Cause>) {
        let Err(cause) = outcome else {
            #[cfg(feature = "metrics")]
            self.claims.iter().for_each(|claim| {
                super::meters::admitted(&self.rules, &self.rules.rules[claim.rule])
            });
            return;
        };
        let (limit, policy) = match &cause {
            Cause::Rate(refused) => {
                let claim = &self.claims[refused.index];
                (
                    self.rules.rules[claim.rule].limit.name.as_str(),
                    claim.tier(&self.rules).policy.clone(),
                )
            }
            Cause::Busy => ("max_concurrent", Bytes::new()),
            Cause::NoAddress => ("no_address", Bytes::new()),
            #[cfg(feature = "redis")]
            Cause::Store => ("redis", Bytes::new()),
        };
        limits.count_refusal();
        #[cfg(feature = "metrics")]
        super::meters::refused(&self.rules, limit);
        if !self.rules.config.shadow {
            self.refusal = Some(Box::new(Refusal { limit: limit.into(), policy, cause }));
        }
        self.claims.clear();
        self.permit = None;
    }

    /// The response to send in place of the service's, if the request is refused.
    #[inline]
    pub(super) fn refusal(&self, head: Head<'_>) -> Option<Reply> {
        Some(self.refusal.as_ref()?.reply(&Request { head, peer: None, rules: &self.rules }))
    }

    /// Refunds the request if its response calls for that. `grpc_status` reads that header.
    pub(super) fn settle<'a>(
        &mut self,
        status: u16,
        grpc_status: impl FnOnce() -> Option<&'a [u8]>,
    ) {
        let Some(refund) = &self.rules.config.refund else { return };
        let grpc_fault = matches!(grpc_status(), Some(b"2" | b"4" | b"13" | b"14" | b"15"));
        if !refund(if grpc_fault { 500 } else { status }) {
            return;
        }
        #[cfg(feature = "redis")]
        if self.is_remote() {
            return self.refund_remotely();
        }
        for claim in &mut self.claims {
            let _ = claim.tier(&self.rules).buckets.step(
                &claim.key,
                Step::Undo,
                claim.cost,
                &mut claim.taken,
            );
        }
    }

    /// The headers for an admitted request. `inner_remaining` is what the response has in
    /// `X-RateLimit-Remaining` already.
    pub(super) fn headers(&self, inner_remaining: Option<u64>, put: impl FnMut(Field, Bytes)) {
        let items = self.claims.iter().filter_map(|claim| {
            let (rule, status) = (&self.rules.rules[claim.rule], claim.status()?);
            Some(headers::Item {
                name: &rule.limit.name,
                policy: &rule.tiers[claim.tier].policy,
                limit: status.limit(),
                remaining: status.remaining(),
                reset: status.reset_after(),
            })
        });
        if !self.rules.config.shadow {
            self.rules.config.headers.write(items, inner_remaining, put);
        }
    }
}
