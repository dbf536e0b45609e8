//! The builder of one limit.

use super::hooks::LimitHooks;
use super::request::Request;
use crate::policy::{self, NamedPlan, Per};
use crate::quota::Quota;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// One limit of a [`Config`](super::Config): a quota, and what it is counted by.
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
    pub(super) described: policy::LimitSettings,
    pub(super) hooks: LimitHooks,
}

impl Limit {
    /// One bucket for all requests.
    pub fn global(name: impl Into<String>, quota: Quota) -> Self {
        Self::new(name.into(), quota, Per::Global)
    }

    /// A bucket for each IPv4 address or IPv6 /56. [`Config::ipv6_prefix`](super::Config::ipv6_prefix) changes that.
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
        Self::new(name.into(), anonymous, Per::ApiKey(header.into().trim().into()))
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

    fn new(name: String, quota: Quota, per: Per) -> Self {
        Self {
            described: policy::LimitSettings::new(name, per, quota),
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
        self.described.plans.push(NamedPlan::new(name.into(), quota, keys.into_iter()));
        self
    }

    /// Names the plan of a key that no plan lists, for keys that live in your own store. A key
    /// that this moves to another plan takes its bucket along, by the rule of
    /// [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). A name that no plan has counts as none, and
    /// is [reported](super::Limits::unknown_plans).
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
    /// covers `HEAD`.
    ///
    /// ```
    /// # use atomic_limiter::{Quota, http::Limit};
    /// Limit::per_address("search", Quota::per_minute(30)).matching(["GET /search/{index}", "/export/*"]);
    /// ```
    pub fn matching(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.described
            .patterns
            .get_or_insert_default()
            .extend(patterns.into_iter().map(Into::into));
        self
    }

    /// [`Config::refund_when`](super::Config::refund_when) for this limit, in place of the config's rule.
    pub fn refund_when(mut self, refund: impl Fn(u16) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.refund = Some(Arc::new(refund));
        self
    }

    /// Refuses a client for this long, from the first time that this limit refuses it. Later refusals do not
    /// extend that. It can be up to 366 days.
    pub fn block(mut self, duration: Duration) -> Self {
        self.described.block = Some(duration);
        self
    }

    /// Makes a request wait in turn for its tokens, if that takes no longer than this. Otherwise it is refused
    /// at once. It can be up to an hour.
    pub fn max_delay(mut self, duration: Duration) -> Self {
        self.described.max_delay = Some(duration);
        self
    }

    /// Limits the requests that each client of this limit has in progress in this process.
    pub fn max_concurrent(mut self, requests: u64) -> Self {
        self.described.max_concurrent = Some(requests);
        self
    }

    /// Lets a handler say what its request really cost, through its [`Bill`](super::Bill). The request then takes
    /// at least one token as it arrives.
    pub fn settled(mut self) -> Self {
        self.described.is_settled = true;
        self
    }

    /// With a Redis store, takes this limit's tokens in [batches](crate::RedisLimiter::leased).
    #[cfg(feature = "redis")]
    pub fn leased(mut self) -> Self {
        self.described.leased = true;
        self
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.described.fmt(f)
    }
}
