//! The builder of everything that a layer enforces.

use super::hooks::Hooks;
use super::limit::Limit;
use super::request::Request;
use crate::clock::Clock;
#[cfg(feature = "serde")]
use crate::policy::ConfigError;
use crate::policy::{Description, Headers, Refusal, plain_word};
use crate::quota::Quota;
use std::fmt;
use std::sync::Arc;

/// What [`Limits`](super::Limits) enforces. A request takes from all of its limits or from none.
///
/// ```
/// use atomic_limiter::Quota;
/// use atomic_limiter::http::{Config, Limit, Limits};
///
/// let config = Config::new()
///     .limit(Limit::per_address("address", Quota::per_second(10).burst(20)))
///     .limit(Limit::global("global", Quota::per_second(5_000)))
///     .trust_proxies(["10.0.0.0/8"])
///     .exempt(|request| request.path() == "/health")
///     .refund_when(|status| status >= 500);
/// let limits = Limits::new(config)?;
/// # Ok::<(), atomic_limiter::http::ConfigError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    pub(super) description: Description,
    pub(super) hooks: Hooks,
    /// Whether a reload to it keeps the closures in force.
    pub(super) is_from_file: bool,
}

impl Config {
    /// No limits yet, no trusted proxies, and the IETF headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a limit.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.hooks.limits.insert(limit.described.name.clone(), limit.hooks);
        self.description.limits.push(limit.described);
        self
    }

    /// Registers a function that a file can name, with `per = "key"` and `key = "NAME"`. It is as for
    /// [`Limit::per_key`], and lasts through reloads of that file.
    pub fn key_function(
        mut self,
        name: &str,
        key: impl Fn(&Request<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.key_functions.insert(plain_word(name), Arc::new(key));
        self
    }

    /// Registers a function that a file can name, with `quota_of = "NAME"`. It is as for [`Limit::quota_of`],
    /// and lasts through reloads of that file.
    pub fn quota_function(
        mut self,
        name: &str,
        quota: impl Fn(&Request<'_>) -> Option<Quota> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.quota_functions.insert(plain_word(name), Arc::new(quota));
        self
    }

    /// Registers a function that a file can name, with `cost_of = "NAME"`. It is as for [`Limit::cost`], and
    /// lasts through reloads of that file.
    pub fn cost_function(
        mut self,
        name: &str,
        cost: impl Fn(&Request<'_>) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.hooks.cost_functions.insert(plain_word(name), Arc::new(cost));
        self
    }

    /// Limits the requests in progress in this process. One counts until its response body has
    /// ended or its client has gone.
    pub fn max_concurrent(mut self, requests: u64) -> Self {
        self.description.max_concurrent = Some(requests);
        self
    }

    /// Sets [`KeyedLimiter::max_keys`](crate::KeyedLimiter::max_keys) for each limit and plan.
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.description.max_keys = keys;
        self
    }

    /// Believes the forwarding header when it comes from these addresses or CIDR networks. `"unix"` stands for
    /// a peer that has no address, as on a Unix socket.
    pub fn trust_proxies(mut self, networks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.description.trusted_proxies.extend(networks.into_iter().map(Into::into));
        self
    }

    /// Names the header in which trusted proxies list addresses, instead of `X-Forwarded-For`.
    pub fn forwarded_header(mut self, name: impl Into<String>) -> Self {
        self.description.forwarded_header = Some(name.into());
        self
    }

    /// Sets how many leading bits of an IPv6 address make one client, instead of 56.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.description.ipv6_prefix = Some(bits);
        self
    }

    /// Chooses the headers that tell clients about their limits.
    pub fn headers(mut self, headers: Headers) -> Self {
        self.description.headers = headers;
        self
    }

    /// Counts what would be refused, refuses nothing and sends no headers. Read the count from
    /// [`Limits::refused`](super::Limits::refused) or the metrics.
    pub fn shadow(mut self, shadow: bool) -> Self {
        self.description.shadow = shadow;
        self
    }

    /// Lets these requests past every limit, as well as any that are exempt already.
    pub fn exempt(mut self, exempt: impl Fn(&Request<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.exempt.push(Arc::new(exempt));
        self
    }

    /// Lets requests past every limit if they match one of these [patterns](Limit::matching).
    pub fn exempt_paths(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.description.exempt_paths.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Lets clients past every limit if they have one of these addresses, or are in one of these CIDR networks.
    pub fn exempt_addresses(
        mut self,
        networks: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.description.exempt_addresses.extend(networks.into_iter().map(Into::into));
        self
    }

    /// Gives a request's tokens back if its response has such a status. They all go back, up to the burst,
    /// but never to a later window or to a quota of another shape.
    ///
    /// A service's error counts as 500. A gRPC call counts by the status in its headers or trailers. `OK` is
    /// 200, and a server's fault is 500: `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE` or
    /// `DATA_LOSS`. The rest are from 400 to 499, such as 401 for `UNAUTHENTICATED`.
    pub fn refund_when(mut self, refund: impl Fn(u16) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.refund = Some(Arc::new(refund));
        self
    }

    /// Replaces the plain text of every refusal, whatever its [status](Refusal::status). gRPC calls have no body.
    ///
    /// ```
    /// # use atomic_limiter::http::Config;
    /// Config::new().refusal_body("application/json", |refusal| format!(r#"{{"limit":"{}"}}"#, refusal.limit()));
    /// ```
    pub fn refusal_body(
        mut self,
        content_type: &'static str,
        body: impl Fn(&Refusal) -> String + Send + Sync + 'static,
    ) -> Self {
        self.hooks.refusal_body = Some((content_type, Arc::new(body)));
        self
    }

    /// Calls `see` with each request that is refused, or in shadow mode would have been. It runs on the
    /// request's task, so it should be quick.
    ///
    /// ```
    /// # use atomic_limiter::http::Config;
    /// Config::new().on_refusal(|request, refusal| eprintln!("{} refused {}", refusal.limit(), request.path()));
    /// ```
    pub fn on_refusal(
        mut self,
        see: impl Fn(&Request<'_>, &Refusal) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_refusal = Some(Arc::new(see));
        self
    }

    /// Times new in-process buckets by this clock, as tests do with a manual one.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.description.clock = Some(clock);
        self
    }

    /// Keeps the buckets in Redis, shared with every server that has limits of the same names.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, store: crate::redis::RedisStore) -> Self {
        self.description.backend = Some(Arc::new(store));
        self
    }
}

#[cfg(feature = "serde")]
impl Config {
    /// Reads a file: JSON if its name ends in `.json`, and otherwise TOML.
    ///
    /// # Errors
    /// If it cannot be read, is over 100 MB, or has an unknown field or a bad value.
    pub fn from_file(path: impl AsRef<std::path::Path>) -> Result<Self, ConfigError> {
        Description::from_file(path.as_ref()).map(Self::without_hooks)
    }

    /// Reads TOML. `docs/config.md` lists the fields.
    ///
    /// ```
    /// let config = atomic_limiter::http::Config::from_toml(r#"
    ///     [[limit]]
    ///     name = "address"
    ///     per = "address"
    ///     quota = "10/s burst 20"
    /// "#)?;
    /// # Ok::<(), atomic_limiter::http::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// If it has an unknown field or a bad value.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        Description::from_toml(text).map(Self::without_hooks)
    }

    /// Reads JSON with the same fields as the TOML.
    ///
    /// # Errors
    /// If it has an unknown field or a bad value.
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        Description::from_json(text).map(Self::without_hooks)
    }

    fn without_hooks(description: Description) -> Self {
        Self { description, is_from_file: true, ..Self::default() }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("limits", &self.description.limits)
            .field("shadow", &self.description.shadow)
            .finish_non_exhaustive()
    }
}
