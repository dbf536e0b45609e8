//! One limit in force: its settings, its buckets, and all that has been worked out ahead for its requests.

use super::address::Address;
use super::bucket_name::{BucketName, Order};
use super::buckets::LimitBuckets;
use super::check::header_name;
use super::config::{Config, Headers};
use super::error::ConfigError;
use super::guard::BackendGuard;
use super::limit::{FairBy, Limit, Per, RefundWhen, without_bearer};
use super::local::LocalBuckets;
#[cfg(feature = "metrics")]
use super::meters::Meters;
use super::names::Names;
use super::plans::PlanIndex;
use super::reports::Reports;
use super::request::Request;
use super::wary::Wariness;
use crate::limiter::named::{Digest, digest};
use crate::limiter::{KeyedConcurrencyLimiter, Priority};
use crate::quota::Quota;
use http::HeaderName;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct ActiveLimit {
    /// Its place in the config.
    number: usize,
    pub(crate) settings: Limit,
    pub(crate) buckets: LimitBuckets,
    pub(super) permits: Option<Arc<KeyedConcurrencyLimiter<Digest>>>,
    pub(super) guard: Option<Box<BackendGuard>>,
    /// Whether it has neither a guard nor a cap on the requests in progress.
    pub(super) is_plain: bool,
    /// Its own rule or the config's, if either can give a refund.
    pub(super) refund: Option<RefundWhen>,
    /// How long a request may be made to wait, and how long a client is locked out. A shadow does neither.
    pub(super) max_delay: Option<Duration>,
    pub(super) block: Option<Duration>,
    /// Whether a response that passes describes it. A global limit beside others would show every client the
    /// load on the service.
    pub(crate) is_shown: bool,
    #[cfg(feature = "metrics")]
    pub(super) meters: Meters,
    pub(super) wariness: Wariness,
    ipv6_prefix: u8,
    key_headers: Vec<HeaderName>,
    pub(super) plans: PlanIndex,
    /// Those of keys that are not listed. It has them only if its buckets are in this process.
    names: Option<Arc<Names>>,
}

impl ActiveLimit {
    /// Goes on from `old`, which had the same name, but changes nothing until [`take_over`](Self::take_over).
    pub(super) fn new(
        number: usize,
        config: &Config,
        is_among_others: bool,
        old: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let settings = config.limits[number].clone();
        let buckets = LimitBuckets::new(&settings, config, old.map(|old| &old.buckets))?;
        let permits = settings.max_concurrent.map(|most| {
            let kept = old.and_then(|old| old.permits.clone());
            kept.unwrap_or_else(|| KeyedConcurrencyLimiter::new(most).into())
        });
        let guard = match buckets.local() {
            Some(LocalBuckets::One(bucket)) if settings.guards_backend() => {
                let old = old.and_then(|old| old.guard.as_deref());
                Some(Box::new(BackendGuard::new(&settings, config, bucket, old)?))
            }
            _ => None,
        };
        let key_headers = settings.key_headers.iter().map(|text| header_name(text));
        let has_names = buckets.clients().is_some() && settings.may_have_unlisted_keys();
        let is_hidden = settings.per == Per::Global && is_among_others;
        Ok(Self {
            number,
            permits,
            is_plain: guard.is_none()
                && settings.max_concurrent.or(settings.max_concurrent_shared).is_none(),
            refund: config.refund_rule(&settings),
            max_delay: settings.max_delay.filter(|_| !config.shadow),
            block: settings.block.filter(|_| !config.shadow),
            is_shown: config.headers != Headers::None && !config.shadow && !is_hidden,
            #[cfg(feature = "metrics")]
            meters: Meters::new(&settings, config, buckets.local().is_some(), guard.as_deref()),
            wariness: Wariness::default(),
            ipv6_prefix: config.ipv6_prefix.unwrap_or(56),
            key_headers: key_headers.collect::<Result<_, _>>()?,
            plans: PlanIndex::new(&settings.plans)?,
            names: has_names.then(|| old.and_then(|old| old.names.clone()).unwrap_or_default()),
            guard,
            buckets,
            settings,
        })
    }

    /// Puts its quotas and its cap in force, for the buckets and the permits that it shares with `old`.
    pub(super) fn take_over(&self, old: Option<&Self>) {
        if let Some((permits, most)) = self.permits.as_ref().zip(self.settings.max_concurrent) {
            permits.set_limit(most);
        }
        if let Some(guard) = &self.guard {
            return guard.take_over(&self.settings);
        }
        // Requests from before the reload must not move the rate of a bucket that has lost its target.
        if let Some(guard) = old.and_then(|old| old.guard.as_ref()) {
            guard.limiter.backend().forget_target();
        }
        // A quota that the program gives comes before any plan, so only a request can say where a key is.
        let old = old.filter(|_| self.settings.hooks.quota_of.is_none());
        let moved = old.map(|old| self.moved_keys(old)).unwrap_or_default();
        self.buckets.take_over(self.settings.quota, &moved);
    }

    /// The listed keys that `old` had on another plan, each with its new one.
    fn moved_keys(&self, old: &Self) -> Vec<(Digest, usize)> {
        let listed = self.plans.keys().filter(|(text, _, plan)| {
            old.plans.find(text).is_none_or(|(_, was)| old.plan_name(was) != self.plan_name(*plan))
        });
        // An API key that is no longer listed has no bucket to move to. Its old one stays, in case it is
        // listed again.
        let delisted = old
            .plans
            .keys()
            .filter(|(text, ..)| self.settings.per == Per::Key && self.plans.find(text).is_none());
        listed
            .map(|(_, key, plan)| (key, plan))
            .chain(delisted.map(|(_, key, _)| (key, 0)))
            .collect()
    }

    /// The tokens that a request takes. At zero, the limit does not apply to it.
    #[inline(always)]
    pub(crate) fn cost_of(&self, request: &Request<'_>) -> u64 {
        // An estimate of zero must not let a request go unsettled.
        let least = self.settings.is_settled.into();
        self.settings.hooks.cost.as_ref().map_or(1, |cost| cost(request).max(least))
    }

    /// Names the bucket of a client that is on no plan.
    #[inline(always)]
    pub(crate) fn bucket(&self, key: Digest) -> BucketName {
        BucketName { limit: self.number, plan: 0, quota: None, key, priority: Priority::Normal }
    }

    /// Turns the limit's [`bucket`](Self::bucket) zero into the one that a request counts against. It gives `None`
    /// if that needs an address and there is none. A sample request has no `reports`, and leaves no trace.
    #[inline(always)]
    pub(crate) fn identify(
        &self,
        request: &Request<'_>,
        reports: Option<&Reports>,
        bucket: &mut BucketName,
    ) -> Option<()> {
        if let Some(quota_of) = &self.settings.hooks.quota_of {
            bucket.quota = quota_of(request);
        }
        let has_quota = bucket.quota.is_some();
        let client = match self.settings.per {
            Per::Global => return Some(()),
            Per::Address => None,
            Per::ApiKey => self.known_api_key(request, has_quota, reports),
            Per::Key => self
                .key_from_code(request)
                .and_then(|text| self.known_key(request, text.as_bytes(), has_quota, reports)),
        };
        match client {
            Some(client) => (bucket.key, bucket.plan) = client,
            None => bucket.key = self.address_key(request.address?),
        }
        Some(())
    }

    /// Says who a request is from and how much it matters, if this limit has a guard. It gives `None` as
    /// [`identify`](Self::identify) does.
    pub(crate) fn identify_for_guard(
        &self,
        request: &Request<'_>,
        bucket: &mut BucketName,
    ) -> Option<()> {
        let Some(guard) = &self.guard else { return Some(()) };
        bucket.priority = guard.priority_of(&self.settings, request);
        let Some(fair) = self.settings.fair else { return Some(()) };
        bucket.key = match (fair == FairBy::Key).then(|| self.key_from_code(request)).flatten() {
            Some(text) => digest(text.as_bytes()),
            None => self.address_key(request.address?),
        };
        Some(())
    }

    #[inline(always)]
    fn known_api_key(
        &self,
        request: &Request<'_>,
        has_quota: bool,
        reports: Option<&Reports>,
    ) -> Option<(Digest, usize)> {
        for name in &self.key_headers {
            let Some(value) = request.head.header(name) else { continue };
            if let known @ Some(_) =
                self.known_key(request, without_bearer(value), has_quota, reports)
            {
                return known;
            }
        }
        None
    }

    /// The digest and the plan of a key, if it gets a bucket of its own.
    #[inline(always)]
    fn known_key(
        &self,
        request: &Request<'_>,
        text: &[u8],
        has_quota: bool,
        reports: Option<&Reports>,
    ) -> Option<(Digest, usize)> {
        match self.plans.find(text) {
            Some((key, plan)) => Some((key, if has_quota { 0 } else { plan })),
            None => self.unlisted_key(request, str::from_utf8(text).ok()?, has_quota, reports),
        }
    }

    fn unlisted_key(
        &self,
        request: &Request<'_>,
        text: &str,
        has_quota: bool,
        reports: Option<&Reports>,
    ) -> Option<(Digest, usize)> {
        let named = || {
            let name = self.settings.hooks.plan_of.as_ref()?(request, text)?;
            let plan = self.plans.named(&name);
            if let (None, Some(reports)) = (plan, reports) {
                reports.unknown_plan(&self.settings.name, &name, text);
            }
            plan
        };
        let plan = if has_quota { Some(0) } else { named() };
        // An API key that is on no plan may be made up, so it gets no bucket of its own.
        let plan = plan.or((self.settings.per == Per::Key).then_some(0))?;
        let key = digest(text.as_bytes());
        if reports.is_some() {
            self.note_name(key, text);
        }
        Some((key, plan))
    }

    fn note_name(&self, key: Digest, text: &str) {
        if let Some((names, clients)) = self.names.as_ref().zip(self.buckets.clients()) {
            names.note(key, text, |key| clients.used(key));
        }
    }

    fn key_from_code(&self, request: &Request<'_>) -> Option<String> {
        self.settings.hooks.key.as_ref()?(request)
    }

    #[inline(always)]
    fn address_key(&self, address: Address) -> Digest {
        address.key(self.ipv6_prefix)
    }

    /// The text that a request's bucket is known by, which an operator could use to reset it.
    pub(crate) fn client_text(&self, bucket: &BucketName, request: &Request<'_>) -> Option<String> {
        let is_key = |text: &String| digest(text.as_bytes()) == bucket.key;
        let key = match self.settings.per {
            Per::Global => return None,
            Per::Address => None,
            Per::ApiKey => {
                let values = self.key_headers.iter().filter_map(|name| request.head.header(name));
                values.map(|it| String::from_utf8_lossy(without_bearer(it)).into()).find(is_key)
            }
            Per::Key => self.key_from_code(request).filter(is_key),
        };
        key.or_else(|| Some(request.address()?.to_string()))
    }

    /// The same for buckets that are held, where that is still known.
    pub(crate) fn client_texts(&self, keys: impl Iterator<Item = Digest>) -> Vec<Option<String>> {
        let listed: HashMap<_, _> = self.plans.keys().map(|(text, key, _)| (key, text)).collect();
        let text = |key| match (listed.get(&key), Address::of_key(key)) {
            (Some(text), _) => Some(String::from_utf8_lossy(text).into()),
            (_, Some(address)) => Some(address.ip().to_string()),
            _ => self.names.as_ref()?.get(key),
        };
        keys.map(text).collect()
    }

    /// The bucket of a client that is given as plain text. Under a limit per key, text that reads as an address
    /// could be either, so it has two.
    pub(crate) fn buckets_of(&self, client: &str) -> Result<Vec<BucketName>, String> {
        let bucket = |(key, plan)| BucketName { plan, ..self.bucket(key) };
        let Limit { name, per, .. } = &self.settings;
        let text = match per {
            Per::Global => return Ok(vec![bucket((self.fair_key_of(client), 0))]),
            Per::ApiKey => without_bearer(client.as_bytes()),
            Per::Address | Per::Key => client.as_bytes(),
        };
        if let Some(listed) = self.plans.find(text) {
            return Ok(vec![bucket(listed)]);
        }
        let key = self.settings.may_have_unlisted_keys().then(|| digest(text));
        key.inspect(|key| self.note_name(*key, &String::from_utf8_lossy(text)));
        let address = self.key_if_address(client);
        let buckets: Vec<_> = key.into_iter().chain(address).map(|key| bucket((key, 0))).collect();
        match per {
            _ if !buckets.is_empty() => Ok(buckets),
            Per::Address => {
                Err(format!("limit {name:?} is per address, so it needs an IP address"))
            }
            _ => Err(format!("no plan of limit {name:?} lists that key, and it is not an address")),
        }
    }

    /// The key of the address that a client's name spells, if it spells one.
    fn key_if_address(&self, client: &str) -> Option<Digest> {
        client.trim().parse().ok().map(|it| self.address_key(Address::new(it)))
    }

    /// The client whose share a take by name counts against, under a limit that is shared fairly.
    fn fair_key_of(&self, client: &str) -> Digest {
        let address = self.key_if_address(client);
        self.settings.fair.map_or(0, |_| address.unwrap_or_else(|| digest(client.as_bytes())))
    }

    pub(crate) fn is_fair(&self) -> bool {
        self.settings.fair.is_some()
    }

    /// Gives one of its buckets an order. A reset also ends a rate that a target has lowered.
    pub(crate) async fn obey(&self, bucket: &BucketName, order: Order) -> Result<(), String> {
        if let (Some(guard), Order::Reset) = (&self.guard, order) {
            guard.limiter.backend().forget_rate();
        }
        self.buckets.obey(bucket, order).await
    }

    /// Plan zero has none.
    pub(crate) fn plan_name(&self, plan: usize) -> Option<&str> {
        Some(&self.settings.plans[plan.checked_sub(1)?].name)
    }

    /// The quota that one of its buckets is under.
    #[inline(always)]
    pub(crate) fn quota_of<'a>(&'a self, bucket: &'a BucketName) -> &'a Quota {
        let Limit { quota, plans, .. } = &self.settings;
        let of_plan = || bucket.plan.checked_sub(1).map_or(quota, |named| &plans[named].quota);
        bucket.quota.as_ref().unwrap_or_else(of_plan)
    }
}
