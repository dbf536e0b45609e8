//! A policy, with what HTTP adds to it. A reload replaces the whole.

use super::config::Config;
use super::headers::{self, Fields, Item, seconds};
use super::hooks::{Asked, Hooks, LimitHooks};
use super::reply::RefusalReply;
use super::request::Request;
use crate::bucket::Status;
use crate::policy::{self, Cause, Claim, ConfigError, Headers, Per, Policy, Refusal};
use crate::quota::Quota;
use crate::sync::{STRIPES, own_stripe};
use crossbeam_utils::CachePadded;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub(super) struct Enforced {
    pub(super) policy: Policy,
    pub(super) hooks: Hooks,
    /// These two have one for each limit.
    limit_hooks: Vec<LimitHooks>,
    limits: Vec<Extras>,
    style: Headers,
    /// Whether [`try_pass`](Self::try_pass) can work.
    is_only_per_address: bool,
}

/// A limit and a plan by their numbers, and any quota that the program gave in place of the plan's.
type Under<'a> = (usize, usize, Option<&'a Quota>);

struct Extras {
    /// The item of `RateLimit-Policy` for each plan.
    policy_items: Vec<Box<[u8]>>,
    /// Whether a response that passes describes it. A global limit beside others would show every client
    /// the load on the service.
    is_shown: bool,
    /// Whether what a request took can change once it has passed.
    stays_open: bool,
}

/// Keeps an [`Enforced`] alive for one request. Each thread clones its own, so none shares the count.
pub(super) type Pinned = Arc<CachePadded<Arc<Enforced>>>;

pub(super) struct Edition {
    pub(super) enforced: Arc<Enforced>,
    pins: [Pinned; STRIPES],
}

impl Edition {
    pub(super) fn new(config: Config, old: Option<&Enforced>) -> Result<Self, ConfigError> {
        let enforced = Arc::new(Enforced::new(config, old)?);
        Ok(Self { pins: std::array::from_fn(|_| Arc::new(enforced.clone().into())), enforced })
    }

    #[inline]
    pub(super) fn pin(&self) -> Pinned {
        self.pins[own_stripe()].clone()
    }
}

impl Enforced {
    fn new(config: Config, old: Option<&Self>) -> Result<Self, ConfigError> {
        let Config { mut description, mut hooks, is_from_file } = config;
        if let Some(old) = old.filter(|_| is_from_file) {
            hooks.inherit(&old.hooks);
            description.clock = description.clock.or_else(|| old.policy.description.clock.clone());
        }
        let content_type = hooks.refusal_body.as_ref().map_or("", |(content_type, _)| content_type);
        if !content_type.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(ConfigError::new("refusal_body: the content type must be printable ASCII"));
        }
        let limit_hooks = description
            .limits
            .iter_mut()
            .map(|limit| hooks.of_limit(limit).map_err(|error| error.in_limit(&limit.name)));
        let limit_hooks: Vec<_> = limit_hooks.collect::<Result<_, _>>()?;
        let policy = Policy::new(description, old.map(|old| &old.policy))?;

        let description = &policy.description;
        let are_all_global = description.limits.iter().all(|limit| limit.per == Per::Global);
        let extras = |(limit, own): (&policy::LimitSettings, &LimitHooks)| {
            let has_shared_rule = hooks.refund.is_some() || !description.refund.is_empty();
            let has_rule = limit.refund.as_ref().map_or(has_shared_rule, |list| !list.is_empty());
            Extras {
                policy_items: limit
                    .quotas()
                    .map(|quota| headers::policy(&limit.name, quota).into())
                    .collect(),
                is_shown: are_all_global || limit.per != Per::Global,
                stays_open: limit.is_settled || own.refund.is_some() || has_rule,
            }
        };
        let limits: Vec<_> = description.limits.iter().zip(&limit_hooks).map(extras).collect();
        let has_no_closure = || hooks.exempt.is_empty() && limit_hooks[0].cost.is_none();
        Ok(Self {
            is_only_per_address: policy.is_only_per_address()
                && has_no_closure()
                && !limits[0].stays_open,
            limits,
            style: if description.shadow { Headers::None } else { description.headers },
            policy,
            hooks,
            limit_hooks,
        })
    }

    #[inline(always)]
    pub(super) fn ask<'a>(&'a self, request: &'a Request<'a>) -> Asked<'a> {
        Asked { request, exempt: &self.hooks.exempt, limits: &self.limit_hooks }
    }

    /// Whether a refund or a handler may change what a request has paid.
    #[inline]
    pub(super) fn may_change(&self, claim: &Claim) -> bool {
        claim.statuses().any(|(bucket, _)| self.limits[bucket.limit].stays_open)
    }

    pub(super) fn is_settled_by_handler(&self, claim: &Claim) -> bool {
        claim.statuses().any(|(bucket, _)| self.policy.description.limits[bucket.limit].is_settled)
    }

    /// Refunds a request to each limit whose rule covers this status. A limit's own rule comes before the
    /// config's, and at either level a closure comes before a list.
    pub(super) fn refund(&self, claim: &mut Claim, status: u16) {
        let description = &self.policy.description;
        let lists = |list: &[RangeInclusive<u16>]| list.iter().any(|range| range.contains(&status));
        self.policy.refund(claim, |limit| {
            match (
                &self.limit_hooks[limit].refund,
                &description.limits[limit].refund,
                &self.hooks.refund,
            ) {
                (Some(refund), ..) | (None, None, Some(refund)) => refund(status),
                (None, list, _) => lists(list.as_ref().unwrap_or(&description.refund)),
            }
        });
    }

    /// Whether a response that passes describes this limit.
    pub(super) fn shows(&self, limit: usize) -> bool {
        self.style != Headers::None && self.limits[limit].is_shown
    }

    /// The headers of a request that passed.
    #[inline(always)]
    pub(super) fn fields(&self, claim: &Claim) -> Fields {
        let mut items = SmallVec::<[_; 4]>::new();
        for (bucket, status) in claim.statuses() {
            // There is nothing to say of a limit that has just been switched off.
            if self.shows(bucket.limit) && status.limit() != u64::MAX {
                items.push(self.item((bucket.limit, bucket.plan, bucket.quota.as_ref()), status));
            }
        }
        self.style.describe(&items)
    }

    /// The short way for the commonest config, which is one limit for each address. It gives the headers of
    /// a request that passes at once, and `None` for any other.
    #[inline(always)]
    pub(super) fn try_pass(&self, request: &Request<'_>) -> Option<Fields> {
        let address = if self.is_only_per_address { request.client() } else { None };
        self.policy.try_admit(
            address?,
            #[inline(always)]
            |status| match self.style {
                Headers::None => Fields::None,
                _ => self.style.describe(&[self.item((0, 0, None), status)]),
            },
        )
    }

    /// Shows a refusal to the program, and gives the reply to it. A shadow has none.
    #[cold]
    pub(super) fn refuse(
        &self,
        mut refusal: Box<Refusal>,
        request: &Request<'_>,
    ) -> Option<Box<RefusalReply>> {
        if self.hooks.on_refusal.is_some() || self.hooks.refusal_body.is_some() {
            refusal.key =
                refusal.bucket().and_then(|it| self.policy.key_text(it, &self.ask(request)));
        }
        self.hooks.on_refusal.iter().for_each(|on_refusal| on_refusal(request, &refusal));
        let mut reply = (!refusal.is_shadow())
            .then(|| RefusalReply::new(&refusal, request.head, &self.hooks))?;
        if let Cause::Rate(bucket, denied) = &refusal.cause {
            let (name, policy) =
                self.name_and_policy((bucket.limit, bucket.plan, bucket.quota.as_ref()));
            let (limit, remaining, reset) =
                (denied.limit(), denied.remaining(), denied.retry_after().map(seconds));
            let fields = self.style.describe(&[Item { name, policy, limit, remaining, reset }]);
            fields.write(|field, value| reply.fields.push((field, value)));
        }
        Some(Box::new(reply))
    }

    #[inline(always)]
    fn item(&self, under: Under<'_>, status: &Status) -> Item<'_> {
        let ((name, policy), reset) =
            (self.name_and_policy(under), status.seconds_until(self.style == Headers::Ietf));
        Item { name, policy, limit: status.limit(), remaining: status.remaining(), reset }
    }

    #[inline(always)]
    fn name_and_policy(&self, (limit, plan, given): Under<'_>) -> (&str, Cow<'_, [u8]>) {
        let name = &self.policy.description.limits[limit].name;
        match given.filter(|_| self.style == Headers::Ietf) {
            Some(quota) => (name, headers::policy(name, *quota).into()),
            None => (name, Cow::Borrowed(&self.limits[limit].policy_items[plan])),
        }
    }
}
