//! A config that has been checked and put in force. A reload replaces the whole.

use super::active::ActiveLimit;
use super::address::{Address, Networks};
use super::check::{check, check_sizes};
use super::config::Config;
use super::error::ConfigError;
use super::head::Head;
use super::limit::Per;
use super::patterns::{Matched, Patterns};
use super::proxies::Proxies;
use super::ready::ReadyValues;
use super::refusal::{Cause, Refusal};
use super::reports::Reports;
use super::request::Request;
use crate::limiter::ConcurrencyLimiter;
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) struct Policy {
    pub(crate) limits: Vec<ActiveLimit>,
    /// Its limits have moved to the list above.
    pub(crate) config: Config,
    pub(crate) reports: Reports,
    pub(crate) ready: ReadyValues,
    /// The cap on the whole process.
    pub(super) permits: Option<Arc<ConcurrencyLimiter>>,
    proxies: Option<Proxies>,
    exempt_addresses: Networks,
    patterns: Patterns,
    /// Each limit's number, by its name.
    numbers: HashMap<String, usize>,
    /// Its part of the keys that a Redis store may keep in this process. It lasts through a reload.
    #[cfg(feature = "redis")]
    share: crate::redis::CapShare,
}

impl Policy {
    /// Checks `config` and puts it in force. Under a limit of the same name it goes on with the buckets of `old`.
    /// An error leaves those as they were.
    pub(crate) fn new(mut config: Config, old: Option<&Self>) -> Result<Self, ConfigError> {
        check_sizes(&config)?;
        config.complete(old.map(|old| &old.config))?;
        check(&config)?;
        let patterns = Patterns::new(&config.limits, &config.exempt_paths)?;
        let proxies = Proxies::new(&config.trusted_proxies, config.forwarded_header.as_deref())?;
        let exempt_addresses = Networks::parse(config.exempt_addresses.iter());
        let exempt_addresses = exempt_addresses.map_err(|error| error.at("exempt_addresses"))?;

        let earlier = |name: &str| old?.limit(name);
        let has_clients = config.limits.iter().any(|limit| limit.per != Per::Global);
        let limits = config.limits.iter().enumerate().map(|(number, limit)| {
            let active = ActiveLimit::new(number, &config, has_clients, earlier(&limit.name));
            active.map_err(|error| error.in_limit(&limit.name))
        });
        let limits = limits.collect::<Result<Vec<_>, _>>()?;

        // Nothing can fail from here on.
        limits.iter().for_each(|limit| limit.take_over(earlier(&limit.settings.name)));
        let permits = config.max_concurrent.map(|most| {
            let kept = old.and_then(|old| old.permits.clone());
            let permits = kept.unwrap_or_else(|| ConcurrencyLimiter::new(most).into());
            permits.set_limit(most);
            permits
        });
        let plans = config.limits.iter().map(|limit| 1 + limit.plans.len()).sum();
        #[cfg(feature = "redis")]
        let share = old.map(|old| old.share.clone()).unwrap_or_default();
        #[cfg(feature = "redis")]
        if let Some(redis) = config.store() {
            redis.set_max_local_keys(&share, config.max_keys.saturating_mul(plans));
        }
        Ok(Self {
            ready: ReadyValues::new(plans),
            numbers: config.limits.drain(..).map(|limit| limit.name).zip(0..).collect(),
            reports: old.map(|old| old.reports.clone()).unwrap_or_default(),
            #[cfg(feature = "redis")]
            share,
            limits,
            config,
            permits,
            proxies,
            exempt_addresses,
            patterns,
        })
    }

    /// A config that would give the same policy.
    #[cfg(feature = "serde")]
    pub(crate) fn to_config(&self) -> Config {
        let limits = self.limits.iter().map(|limit| limit.settings.clone()).collect();
        Config { limits, ..self.config.clone() }
    }

    pub(crate) fn limit(&self, name: &str) -> Option<&ActiveLimit> {
        Some(&self.limits[*self.numbers.get(name)?])
    }

    /// The request that has this head, and came from this peer.
    #[inline(always)]
    pub(crate) fn request<'a>(&self, head: Head<'a>, peer: Option<Address>) -> Request<'a> {
        let address = match &self.proxies {
            Some(proxies) => proxies.client(&head, peer),
            None => peer,
        };
        Request { head, address }
    }

    /// The numbers of the limits that a request matches, in order, or `None` if it is exempt. The list may be kept
    /// in `matched`.
    #[inline(always)]
    pub(crate) fn limits_of<'a>(
        &'a self,
        request: &Request<'_>,
        matched: &'a mut Matched,
    ) -> Option<&'a [usize]> {
        let networks = &self.exempt_addresses;
        let is_exempt = !networks.is_empty()
            && request.address.is_some_and(|it| networks.contains(it))
            || self.config.from_code.exempt.iter().any(|exempt| exempt(request));
        if is_exempt { None } else { self.patterns.find(&request.head, matched) }
    }

    pub(crate) fn refusal<'a>(&'a self, cause: &'a Cause) -> Refusal<'a> {
        let limit = match cause {
            Cause::Rate(bucket, _) | Cause::ClientBusy(bucket) => {
                &self.limits[bucket.limit].settings.name
            }
            Cause::Busy => "max_concurrent",
            Cause::NoAddress => "no_address",
            Cause::Store(_) => "redis",
        };
        Refusal { limit, cause, key: None, is_shadow: self.config.shadow }
    }
}
