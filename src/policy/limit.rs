//! One limit, as code or a file describes it.

use super::request::Request;
use crate::limiter::Priority;
use crate::quota::Quota;
use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

pub(super) type Hook<T> = Arc<dyn Fn(&Request<'_>) -> T + Send + Sync>;
pub(super) type RefundWhen = Arc<dyn Fn(u16) -> bool + Send + Sync>;
type PlanOf = Arc<dyn Fn(&Request<'_>, &str) -> Option<Cow<'static, str>> + Send + Sync>;

/// One limit of a [`Config`](crate::http::Config): a quota, and what it is counted by.
///
/// Its name appears in headers, metrics and Redis keys, and a reload knows it by that name. A name
/// is 1 to 64 printable ASCII characters, without `"`, `\`, `:`, `{` or `}`.
///
/// ```
/// use atomic_limiter::{Quota, http::Limit};
///
/// let clients = Limit::per_api_key("client", "x-api-key", Quota::per_second(10))
///     .plan("pro", Quota::per_second(1_000), ["key-of-a-paying-client"])
///     .cost(|request| if request.path() == "/search" { 5 } else { 1 });
/// ```
#[derive(Clone)]
#[must_use]
pub struct Limit {
    pub(crate) name: String,
    pub(crate) per: Per,
    /// The quota of clients that are on no plan.
    pub(super) quota: Quota,
    /// Where an API key may be.
    pub(super) key_headers: Vec<String>,
    pub(super) plans: Vec<NamedPlan>,
    pub(super) leased: bool,
    /// With none, it applies to every request.
    pub(super) patterns: Option<Vec<String>>,
    pub(super) exceptions: Vec<String>,
    /// The statuses that are refunded, if not those of the whole config.
    pub(super) refund: Option<Vec<RangeInclusive<u16>>>,
    pub(super) block: Option<Duration>,
    pub(super) max_delay: Option<Duration>,
    pub(super) max_concurrent: Option<u64>,
    pub(super) max_concurrent_shared: Option<u64>,
    pub(super) fair: Option<FairBy>,
    pub(super) low_priority: Vec<String>,
    pub(super) high_priority: Vec<String>,
    pub(super) target_latency: Option<Duration>,
    /// Whether a handler can say what its request really cost.
    pub(super) is_settled: bool,
    pub(super) functions: Functions,
    pub(super) hooks: LimitHooks,
}

/// What a limit has a bucket for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "kebab-case"))]
pub(crate) enum Per {
    Address,
    /// A key in a header that is on a plan, and otherwise the address.
    ApiKey,
    Global,
    /// A key that the program gives, and otherwise the address.
    Key,
}

/// Who a global limit is shared between.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FairBy {
    Address,
    /// A key that the program gives, and otherwise the address.
    Key,
}

#[derive(Clone)]
pub(super) struct NamedPlan {
    pub(super) name: String,
    pub(super) quota: Quota,
    pub(super) keys: Arc<[Arc<[u8]>]>,
}

/// The names of the program's functions that a limit in a file uses.
#[derive(Clone, Default)]
pub(super) struct Functions {
    pub(super) key: Option<String>,
    pub(super) quota: Option<String>,
    pub(super) cost: Option<String>,
    pub(super) fair: Option<String>,
}

#[derive(Clone, Default)]
pub(super) struct LimitHooks {
    pub(super) key: Option<Hook<Option<String>>>,
    pub(super) plan_of: Option<PlanOf>,
    pub(super) quota_of: Option<Hook<Option<Quota>>>,
    pub(super) cost: Option<Hook<u64>>,
    pub(super) refund: Option<RefundWhen>,
    pub(super) priority: Option<Hook<Option<Priority>>>,
}

impl Limit {
    /// One bucket for all requests.
    pub fn global(name: impl Into<String>, quota: Quota) -> Self {
        Self::new(name.into(), quota, Per::Global)
    }

    /// A bucket for each IPv4 address or IPv6 /56. [`Config::ipv6_prefix`](crate::http::Config::ipv6_prefix) changes that.
    pub fn per_address(name: impl Into<String>, quota: Quota) -> Self {
        Self::new(name.into(), quota, Per::Address)
    }

    /// A bucket for each API key in `header` that belongs to a [plan](Self::plan). A request whose
    /// key is missing, unknown or malformed counts against its address, at `anonymous`. A leading
    /// `Bearer ` is not part of the key.
    pub fn per_api_key(
        name: impl Into<String>,
        header: impl Into<String>,
        anonymous: Quota,
    ) -> Self {
        Self::new(name.into(), anonymous, Per::ApiKey).or_header(header)
    }

    /// Names another header in which a limit [per API key](Self::per_api_key) looks. The first to hold a known key
    /// counts, so list them in the order in which your server reads them. A key has one bucket in any of them.
    /// Such a limit cannot have [`quota_of`](Self::quota_of), which would not say which key it knew.
    pub fn or_header(mut self, header: impl Into<String>) -> Self {
        self.key_headers.push(header.into());
        self
    }

    /// A bucket for each key that `key` returns, of any length. With `None` the request counts
    /// against its address. Return only keys that you have authenticated: a client that can make
    /// one up gets a fresh bucket each time.
    ///
    /// ```
    /// # use atomic_limiter::{Quota, http::Limit};
    /// #[derive(Clone)]
    /// struct UserId(u64);
    ///
    /// Limit::per_key("user", Quota::per_minute(60), |request| Some(request.extension::<UserId>()?.0.to_string()));
    /// ```
    pub fn per_key(
        name: impl Into<String>,
        quota: Quota,
        key: impl Fn(&Request<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let mut limit = Self::new(name.into(), quota, Per::Key);
        limit.hooks.key = Some(Arc::new(key));
        limit
    }

    pub(super) fn new(name: String, quota: Quota, per: Per) -> Self {
        Self {
            name,
            per,
            quota,
            key_headers: Vec::new(),
            plans: Vec::new(),
            leased: false,
            patterns: None,
            exceptions: Vec::new(),
            refund: None,
            block: None,
            max_delay: None,
            max_concurrent: None,
            max_concurrent_shared: None,
            fair: None,
            low_priority: Vec::new(),
            high_priority: Vec::new(),
            target_latency: None,
            is_settled: false,
            functions: Functions::default(),
            hooks: LimitHooks::default(),
        }
    }

    /// Adds a plan. Each of `keys` gets a bucket of `quota`.
    pub fn plan<'a>(
        mut self,
        name: impl Into<String>,
        quota: Quota,
        keys: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        self.plans.push(NamedPlan::new(name.into(), quota, keys.into_iter()));
        self
    }

    /// Names the plan of a key that no plan lists, for keys that live in your own store. A key
    /// that this moves to another plan takes its bucket along, by the rule of
    /// [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). A name that no plan has counts as none, and
    /// is [reported](crate::http::Limits::unknown_plans).
    ///
    /// ```
    /// # use atomic_limiter::{Quota, http::Limit};
    /// # fn is_paying(_key: &str) -> bool { true }
    /// Limit::per_api_key("client", "authorization", Quota::per_second(1))
    ///     .plan("pro", Quota::per_second(100), [])
    ///     .plan_of(|_request, key| is_paying(key).then_some("pro"));
    /// ```
    pub fn plan_of<P: Into<Cow<'static, str>>>(
        mut self,
        plan: impl Fn(&Request<'_>, &str) -> Option<P> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.plan_of = Some(Arc::new(move |request, key| plan(request, key).map(P::into)));
        self
    }

    /// Sets how many tokens a request takes, instead of one. At zero this limit does not apply.
    pub fn cost(mut self, cost: impl Fn(&Request<'_>) -> u64 + Send + Sync + 'static) -> Self {
        self.hooks.cost = Some(Arc::new(cost));
        self
    }

    /// Gives each request its quota, such as one that earlier middleware read from a database. It comes before
    /// any plan, and with `None` the plans and the limit's own quota apply. A client whose quota changes keeps
    /// its bucket, by the rule of [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). Under a limit per
    /// API key, give a quota only to a key that you know.
    ///
    /// ```
    /// # use atomic_limiter::{Quota, http::Limit};
    /// #[derive(Clone)]
    /// struct Tenant {
    ///     name: String,
    ///     quota: Quota,
    /// }
    ///
    /// Limit::per_key("tenant", Quota::per_second(1), |request| Some(request.extension::<Tenant>()?.name))
    ///     .quota_of(|request| Some(request.extension::<Tenant>()?.quota));
    /// ```
    pub fn quota_of(
        mut self,
        quota: impl Fn(&Request<'_>) -> Option<Quota> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.quota_of = Some(Arc::new(quota));
        self
    }

    /// Applies this limit only to requests that match one of these patterns.
    ///
    /// A pattern is an optional method and a path in axum's syntax, where a final `*` matches the rest. `GET`
    /// covers `HEAD`. It matches any spelling that some router would send to that path, such as `/LOGIN/` for
    /// `/login`.
    ///
    /// ```
    /// # use atomic_limiter::{Quota, http::Limit};
    /// Limit::per_address("search", Quota::per_minute(30)).matching(["GET /search/{index}", "/export/*"]);
    /// ```
    pub fn matching(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.patterns.get_or_insert_default().extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Leaves requests that match one of these [patterns](Self::matching) out of this limit. Like an exemption, each
    /// matches only its own spelling.
    ///
    /// ```
    /// # use atomic_limiter::{Quota, http::*};
    /// Config::new()
    ///     .limit(Limit::per_address("default", Quota::per_minute(6)).except(["/catalog"]))
    ///     .limit(Limit::per_address("catalog", Quota::per_minute(15)).matching(["/catalog"]));
    /// ```
    pub fn except(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.exceptions.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// [`Config::refund_when`](crate::http::Config::refund_when) for this limit, in place of the config's rule.
    pub fn refund_when(mut self, refund: impl Fn(u16) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.refund = Some(Arc::new(refund));
        self
    }

    /// Refuses a client for this long, from the first time that this limit refuses it. Later refusals do not
    /// extend that. It can be up to 366 days. If a request that was in flight then is refunded, and that leaves the
    /// client a token, it had not really run out and the block ends.
    pub fn block(mut self, duration: Duration) -> Self {
        self.block = Some(duration);
        self
    }

    /// Makes a request wait in turn for its tokens, if that takes no longer than this. Otherwise it is refused
    /// at once. It can be up to an hour.
    pub fn max_delay(mut self, duration: Duration) -> Self {
        self.max_delay = Some(duration);
        self
    }

    /// Limits the requests that each client of this limit has in progress in this process.
    pub fn max_concurrent(mut self, requests: u64) -> Self {
        self.max_concurrent = Some(requests);
        self
    }

    /// Limits the requests that each client of this limit has in progress on all replicas together. It needs a Redis
    /// store, and works as a [`RedisConcurrencyLimiter`](crate::RedisConcurrencyLimiter) does.
    #[cfg(feature = "redis")]
    pub fn max_concurrent_shared(mut self, requests: u64) -> Self {
        self.max_concurrent_shared = Some(requests);
        self
    }

    /// Shares a [global](Self::global) limit fairly between addresses. While there is room, one may use all of the rate.
    /// Under overload, the heaviest are refused first.
    ///
    /// This, a priority and a target latency each make the limit a guard for this process's backend, as a
    /// [`FairLimiter`](crate::FairLimiter) is. It then needs a steady rate, and stays in this process even if the other
    /// limits are in Redis.
    pub fn fair_by_address(mut self) -> Self {
        self.fair = Some(FairBy::Address);
        self
    }

    /// [`fair_by_address`](Self::fair_by_address), between the keys that `key` returns, such as tenants. With `None` a
    /// request counts against its address. As for [`per_key`](Self::per_key), return only keys that you have
    /// authenticated.
    pub fn fair_by_key(
        mut self,
        key: impl Fn(&Request<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.fair = Some(FairBy::Key);
        self.hooks.key = Some(Arc::new(key));
        self
    }

    /// Gives requests that match one of these [patterns](Self::matching) only what all others leave of a global limit.
    pub fn low_priority(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.low_priority.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Puts requests that match one of these [patterns](Self::matching) ahead of all others under a global limit. Like
    /// an exemption, each matches only its own spelling. It comes before a low pattern, unless that lies within it.
    pub fn high_priority(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.high_priority.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Gives each request its priority under a global limit. With `None`, the patterns decide.
    ///
    /// ```
    /// # use atomic_limiter::{Priority, Quota, http::Limit};
    /// #[derive(Clone)]
    /// struct Paying;
    ///
    /// Limit::global("backend", Quota::per_second(1_000))
    ///     .priority(|request| request.extension::<Paying>().map(|_| Priority::High));
    /// ```
    pub fn priority<P: Into<Option<Priority>>>(
        mut self,
        priority: impl Fn(&Request<'_>) -> P + Send + Sync + 'static,
    ) -> Self {
        self.hooks.priority = Some(Arc::new(move |request| priority(request).into()));
        self
    }

    /// Makes a global limit's rate [follow the backend](crate::FairLimiter::target_latency), with its quota as the most
    /// that it will try. A request's latency runs from when it passes until its response's headers are ready.
    pub fn target_latency(mut self, target: Duration) -> Self {
        self.target_latency = Some(target);
        self
    }

    /// Lets a handler say what its request really cost, through its [`Bill`](crate::http::Bill). The request then takes
    /// at least one token as it arrives.
    pub fn settled(mut self) -> Self {
        self.is_settled = true;
        self
    }

    /// With a Redis store, takes this limit's tokens in [batches](crate::RedisLimiter::leased).
    #[cfg(feature = "redis")]
    pub fn leased(mut self) -> Self {
        self.leased = true;
        self
    }

    /// The quota of each plan by its number. Plan zero is the limit's own quota.
    pub(super) fn quotas(&self) -> impl Iterator<Item = Quota> {
        [self.quota].into_iter().chain(self.plans.iter().map(|plan| plan.quota))
    }

    pub(super) fn named_plans(&self) -> impl Iterator<Item = (&str, Quota)> {
        self.plans.iter().map(|plan| (plan.name.as_str(), plan.quota))
    }

    /// Whether some of its requests must leave tokens for others.
    pub(super) fn is_shared_out(&self) -> bool {
        let has_patterns = !(self.low_priority.is_empty() && self.high_priority.is_empty());
        self.fair.is_some() || has_patterns || self.hooks.priority.is_some()
    }

    pub(super) fn guards_backend(&self) -> bool {
        self.is_shared_out() || self.target_latency.is_some()
    }

    /// Whether a key that no plan lists can have a bucket of its own.
    pub(super) fn may_have_unlisted_keys(&self) -> bool {
        self.per == Per::Key || self.per == Per::ApiKey && self.takes_quota_from_code(false)
    }

    /// Whether a closure decides a client's quota.
    pub(crate) fn takes_quota_from_code(&self, is_listed: bool) -> bool {
        self.hooks.quota_of.is_some() || self.hooks.plan_of.is_some() && !is_listed
    }
}

impl NamedPlan {
    pub(super) fn new<'a>(name: String, quota: Quota, keys: impl Iterator<Item = &'a str>) -> Self {
        Self { name, quota, keys: keys.map(|key| key.trim().as_bytes().into()).collect() }
    }
}

impl LimitHooks {
    pub(super) fn or(self, old: Self) -> Self {
        Self {
            key: self.key.or(old.key),
            plan_of: self.plan_of.or(old.plan_of),
            quota_of: self.quota_of.or(old.quota_of),
            cost: self.cost.or(old.cost),
            refund: self.refund.or(old.refund),
            priority: self.priority.or(old.priority),
        }
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("name", &self.name)
            .field("quota", &self.quota)
            .field("match", &self.patterns)
            .field("leased", &self.leased)
            .finish_non_exhaustive()
    }
}

/// A name as it is compared: in any letter case, and with `-`, `_` or a space between its parts.
pub(super) fn plain_word(text: &str) -> String {
    text.trim().to_lowercase().replace(['_', ' '], "-")
}

#[inline]
pub(super) fn without_bearer(value: &[u8]) -> &[u8] {
    match value.split_at_checked("bearer ".len()) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key.trim_ascii(),
        _ => value.trim_ascii(),
    }
}
