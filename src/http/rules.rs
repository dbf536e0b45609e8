//! A [`Config`], checked and given its buckets.

use super::limit::{By, Plan};
use super::{Config, Limit, Request, address, headers};
use crate::all::{Sealed, Step, Taken};
use crate::digest::{Digest, digest};
use crate::name::check_name;
use crate::{ConcurrencyLimiter, Denied, KeyedLimiter, Quota, RateLimiter};
use bytes::Bytes;
use ipnet::IpNet;
use std::borrow::Cow;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

pub(super) struct Rules {
    pub(super) config: Config,
    pub(super) proxies: Vec<IpNet>,
    pub(super) rules: Vec<Rule>,
    pub(super) permits: Option<Arc<ConcurrencyLimiter>>,
}

pub(super) struct Rule {
    pub(super) limit: Limit,
    /// The limit's own quota, and then its plans in order.
    pub(super) tiers: Vec<Tier>,
    /// The tier of each key that a plan lists.
    listed: HashMap<Digest, usize, ahash::RandomState>,
    #[cfg(feature = "metrics")]
    pub(super) meters: super::meters::Meters,
}

pub(super) struct Tier {
    plan: Option<String>,
    quota: Quota,
    /// Its item of `RateLimit-Policy`.
    pub(super) policy: Bytes,
    pub(super) buckets: Buckets,
}

#[derive(Clone)]
pub(super) enum Buckets {
    One(Arc<RateLimiter>),
    Keyed(Arc<KeyedLimiter<Digest>>),
    #[cfg(feature = "redis")]
    Redis(Arc<crate::RedisLimiter>),
}

impl Rules {
    /// Shares the buckets of `old` where names match, and changes none of them: see `take_over`.
    pub(super) fn new(mut config: Config, old: Option<&Self>) -> Result<Self, String> {
        if config.limits.is_empty() && config.max_concurrent.is_none() {
            return Err("there is no limit; add one, or set shadow to stop refusing".into());
        }
        check_header_name(&config.forwarded_header)
            .map_err(|cause| format!("forwarded_header: {cause}"))?;
        if config.forwarded_header.eq_ignore_ascii_case("forwarded") {
            return Err(
                "forwarded_header: it must list plain addresses, which \"Forwarded\" does not"
                    .into(),
            );
        }
        if config
            .refusal_body
            .as_ref()
            .is_some_and(|(kind, _)| !kind.bytes().all(|byte| matches!(byte, b' '..=b'~')))
        {
            return Err("refusal_body: the content type must be printable ASCII".into());
        }
        #[cfg(feature = "redis")]
        super::remote::keep_connection(&mut config, old);
        let mut rules = Vec::new();
        for limit in std::mem::take(&mut config.limits) {
            let name = limit.name.clone();
            if rules.iter().any(|rule: &Rule| rule.limit.name == name) {
                return Err(format!("two limits are named {name:?}"));
            }
            let old = old.and_then(|old| old.rule(&name));
            rules.push(
                Rule::new(limit, &config, old)
                    .map_err(|cause| format!("limit {name:?}: {cause}"))?,
            );
        }
        let old_permits = old.and_then(|old| old.permits.clone());
        Ok(Self {
            proxies: config
                .trusted_proxies
                .iter()
                .map(|text| network(text))
                .collect::<Result<_, String>>()?,
            permits: config
                .max_concurrent
                .map(|limit| old_permits.unwrap_or_else(|| ConcurrencyLimiter::new(limit).into())),
            rules,
            config,
        })
    }

    /// Puts the new quotas on the shared buckets, and moves the tokens of keys that changed plan.
    pub(super) fn take_over(&self, old: &Self) {
        if let (Some(permits), Some(limit)) = (&self.permits, self.config.max_concurrent) {
            permits.set_limit(limit);
        }
        for rule in &self.rules {
            for tier in &rule.tiers {
                match &tier.buckets {
                    Buckets::One(limiter) => limiter.set_quota(tier.quota),
                    Buckets::Keyed(limiter) => {
                        limiter.set_max_keys(self.config.max_keys);
                        limiter.set_quota(tier.quota);
                    }
                    #[cfg(feature = "redis")]
                    Buckets::Redis(limiter) => {
                        limiter.fallback.set_max_keys(self.config.max_keys);
                        limiter.fallback.set_quota(tier.quota);
                    }
                }
            }
            if let Some(old) = old.rule(&rule.limit.name) {
                let dropped = old.listed.keys().filter(|key| !rule.listed.contains_key(key));
                dropped.chain(rule.listed.keys()).for_each(|key| rule.adopt(key, old));
            }
        }
    }

    fn rule(&self, name: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.limit.name == name)
    }
}

impl Rule {
    fn new(limit: Limit, config: &Config, old: Option<&Self>) -> Result<Self, String> {
        check_name(&limit.name)?;
        match &limit.by {
            By::ApiKey(_) if limit.plans.is_empty() => {
                return Err("it needs a plan, to tell real API keys from made-up ones".into());
            }
            By::ApiKey(header) => check_header_name(header)?,
            By::Global | By::Address if !limit.plans.is_empty() => {
                return Err("only a limit per key can have plans".into());
            }
            _ => {}
        }
        let mut listed: HashMap<Digest, usize, ahash::RandomState> = HashMap::default();
        let mut tiers = vec![Tier::new(&limit, None, limit.quota, config, old)?];
        let empty = digest(b"");
        for Plan { name, quota, keys } in &limit.plans {
            if tiers.iter().any(|tier| tier.plan.as_ref() == Some(name)) {
                return Err(format!("two plans are named {name:?}"));
            }
            for (place, key) in (1..).zip(keys) {
                if *key == empty
                    || listed.insert(*key, tiers.len()).is_some_and(|tier| tier != tiers.len())
                {
                    return Err(format!(
                        "key {place} of plan {name:?} is empty, or is in another plan too"
                    ));
                }
            }
            tiers.push(Tier::new(&limit, Some(name.clone()), *quota, config, old)?);
        }
        Ok(Self {
            #[cfg(feature = "metrics")]
            meters: Default::default(),
            limit,
            tiers,
            listed,
        })
    }

    /// The tier and the key that a request counts against, or `None` if that needs an address and
    /// the server gave none.
    #[inline]
    pub(super) fn classify(&self, request: &Request<'_>) -> Option<(usize, Digest)> {
        let claimed = match &self.limit.by {
            By::Global => return Some((0, 0)),
            By::Address => None,
            By::ApiKey(header) => request.header(header).map(without_bearer).map(Cow::from),
            By::Custom(key) => key(request).map(Cow::from),
        };
        let known = claimed.and_then(|text| {
            let key = digest(text.as_bytes());
            let tier = self.listed.get(&key).copied().or_else(|| {
                let plan = self.limit.plan_of.as_ref()?(request, &text)?;
                self.tiers.iter().position(|tier| tier.plan.as_deref() == Some(&plan))
            });
            Some((tier.or(matches!(self.limit.by, By::Custom(_)).then_some(0))?, key))
        });
        known.or_else(|| Some((0, address::key(request.address()?))))
    }

    fn adopt(&self, key: &Digest, old: &Self) {
        let [from, to] =
            [old, self].map(|rule| &rule.tiers[rule.listed.get(key).copied().unwrap_or(0)]);
        if let (true, Buckets::Keyed(from), Buckets::Keyed(to)) =
            (from.plan != to.plan, &from.buckets, &to.buckets)
        {
            let had = from.status(key);
            to.reset(key);
            if had.remaining() < had.limit() {
                to.acquire_up_to(key, to.quota().burst.saturating_sub(had.remaining()));
            }
        }
    }
}

impl Tier {
    fn new(
        limit: &Limit,
        plan: Option<String>,
        quota: Quota,
        config: &Config,
        old: Option<&Rule>,
    ) -> Result<Self, String> {
        let old = old.and_then(|old| old.tiers.iter().find(|tier| tier.plan == plan));
        let buckets = Buckets::new(limit, quota, config, old.map(|old| &old.buckets))?;
        Ok(Self { plan, quota, policy: headers::policy(&limit.name, quota), buckets })
    }
}

impl Buckets {
    fn new(
        limit: &Limit,
        quota: Quota,
        config: &Config,
        old: Option<&Self>,
    ) -> Result<Self, String> {
        #[cfg(feature = "redis")]
        if let Some(store) = &config.redis {
            return super::remote::buckets(store, limit, quota, config.max_keys, old);
        }
        let clock = || config.clock.clone().unwrap_or_default();
        Ok(match (matches!(limit.by, By::Global), old) {
            (true, Some(same @ Self::One(_))) | (false, Some(same @ Self::Keyed(_))) => {
                same.clone()
            }
            (true, _) => Self::One(RateLimiter::with_clock(quota, clock()).into()),
            (false, _) => Self::Keyed(
                KeyedLimiter::with_clock(quota, clock()).max_keys(config.max_keys).into(),
            ),
        })
    }

    #[inline]
    pub(super) fn step(
        &self,
        key: &Digest,
        step: Step,
        n: u64,
        taken: &mut Option<Taken>,
    ) -> Result<(), Denied> {
        match self {
            Self::One(limiter) => limiter.step(step, n, taken),
            Self::Keyed(limiter) => limiter.key(key).step(step, n, taken),
            #[cfg(feature = "redis")]
            Self::Redis(_) => unreachable!("a config is all in Redis or all in process"),
        }
    }
}

fn without_bearer(value: &str) -> &str {
    match value.split_once(' ') {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => key.trim(),
        _ => value.trim(),
    }
}

fn check_header_name(name: &str) -> Result<(), String> {
    if !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    {
        return Ok(());
    }
    Err(format!("{name:?} is not a header name, such as \"x-api-key\""))
}

fn network(text: &str) -> Result<IpNet, String> {
    let single = text.trim().parse::<IpAddr>().map(|single| address::canonical(single).into());
    single.or_else(|_| text.trim().parse()).map_err(|_| {
        format!("trusted_proxies: {text:?} is not an address or a network, such as \"10.0.0.0/8\"")
    })
}
