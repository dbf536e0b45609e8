//! The builder of everything that a layer enforces.

use super::error::ConfigError;
use super::from_code::FromCode;
use super::limit::{Limit, RefundWhen, plain_word};
use super::refusal::Refusal;
use super::request::Request;
use crate::clock::Clock;
use crate::limiter::DEFAULT_MAX_KEYS;
use crate::quota::Quota;
#[cfg(feature = "redis")]
use crate::redis::RedisStore;
use bytes::Bytes;
use http::Response;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// What [`Limits`](crate::http::Limits) enforces. A request takes from all of its limits or from none.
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
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(super) limits: Vec<Limit>,
    pub(super) max_concurrent: Option<u64>,
    pub(super) max_keys: usize,
    pub(super) exempt_paths: Vec<String>,
    pub(super) exempt_addresses: Vec<String>,
    pub(super) ipv6_prefix: Option<u8>,
    /// The statuses of the responses whose requests are refunded.
    pub(super) refund: Vec<RangeInclusive<u16>>,
    pub(super) shadow: bool,
    pub(super) trusted_proxies: Vec<String>,
    pub(super) forwarded_header: Option<String>,
    pub(crate) headers: Headers,
    /// The store that its file names.
    #[cfg(feature = "redis")]
    pub(super) file_store: Option<RedisStore>,
    pub(crate) from_code: FromCode,
    /// Whether a reload to it keeps what the config in force has from code.
    pub(super) is_from_file: bool,
}

/// Which headers describe a client's limits. A 429 has `Retry-After` whichever you choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Headers {
    /// `RateLimit` and `RateLimit-Policy`, as in draft 10 of the IETF's specification, with an item
    /// for each limit: `"client";r=19;t=1` and `"client";q=20;w=2`.
    ///
    /// `r` is the tokens left and `t` the seconds until there is one more, or in a 429 until the
    /// retry. `q` tokens refill in `w` seconds, which is the time that the burst takes.
    #[default]
    Ietf,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset` (in seconds from now), for the limit that has
    /// the fewest tokens left, and among those the longest wait.
    #[cfg_attr(feature = "serde", serde(rename = "x-ratelimit"))]
    XRateLimit,
    /// No such headers.
    None,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            limits: Vec::new(),
            max_concurrent: None,
            max_keys: DEFAULT_MAX_KEYS,
            exempt_paths: Vec::new(),
            exempt_addresses: Vec::new(),
            ipv6_prefix: None,
            refund: Vec::new(),
            shadow: false,
            trusted_proxies: Vec::new(),
            forwarded_header: None,
            headers: Headers::default(),
            #[cfg(feature = "redis")]
            file_store: None,
            from_code: FromCode::default(),
            is_from_file: false,
        }
    }
}

impl Config {
    /// No limits yet, no trusted proxies, and the IETF headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a limit.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.from_code.limits.insert(limit.name.clone(), limit.hooks.clone());
        self.limits.push(limit);
        self
    }

    /// Registers a function that a file can name, with `per = "key"` and `key = "NAME"`. It is as for
    /// [`Limit::per_key`], and lasts through reloads of that file.
    pub fn key_function(
        mut self,
        name: &str,
        key: impl Fn(&Request<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.from_code.key_functions.insert(plain_word(name), Arc::new(key));
        self
    }

    /// Registers a function that a file can name, with `quota_of = "NAME"`. It is as for [`Limit::quota_of`],
    /// and lasts through reloads of that file.
    pub fn quota_function(
        mut self,
        name: &str,
        quota: impl Fn(&Request<'_>) -> Option<Quota> + Send + Sync + 'static,
    ) -> Self {
        self.from_code.quota_functions.insert(plain_word(name), Arc::new(quota));
        self
    }

    /// Registers a function that a file can name, with `cost_of = "NAME"`. It is as for [`Limit::cost`], and
    /// lasts through reloads of that file.
    pub fn cost_function(
        mut self,
        name: &str,
        cost: impl Fn(&Request<'_>) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.from_code.cost_functions.insert(plain_word(name), Arc::new(cost));
        self
    }

    /// Limits the requests in progress in this process. One counts until its response body has
    /// ended or its client has gone.
    pub fn max_concurrent(mut self, requests: u64) -> Self {
        self.max_concurrent = Some(requests);
        self
    }

    /// Sets [`KeyedLimiter::max_keys`](crate::KeyedLimiter::max_keys) for each limit and plan.
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.max_keys = keys;
        self
    }

    /// Believes the forwarding header when it comes from these addresses or CIDR networks. `"unix"` stands for
    /// a peer that has no address, as on a Unix socket.
    pub fn trust_proxies(mut self, networks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.trusted_proxies.extend(networks.into_iter().map(Into::into));
        self
    }

    /// Names the header in which trusted proxies list addresses, instead of `X-Forwarded-For`.
    pub fn forwarded_header(mut self, name: impl Into<String>) -> Self {
        self.forwarded_header = Some(name.into());
        self
    }

    /// Sets how many leading bits of an IPv6 address make one client, instead of 56.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.ipv6_prefix = Some(bits);
        self
    }

    /// Chooses the headers that tell clients about their limits.
    pub fn headers(mut self, headers: Headers) -> Self {
        self.headers = headers;
        self
    }

    /// Counts what would be refused, refuses nothing and sends no headers. Read the count from
    /// [`Limits::refused`](crate::http::Limits::refused) or the metrics.
    pub fn shadow(mut self, shadow: bool) -> Self {
        self.shadow = shadow;
        self
    }

    /// Lets these requests past every limit, as well as any that are exempt already.
    pub fn exempt(mut self, exempt: impl Fn(&Request<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.from_code.exempt.push(Arc::new(exempt));
        self
    }

    /// Lets requests past every limit if they match one of these [patterns](Limit::matching).
    pub fn exempt_paths(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.exempt_paths.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Lets clients past every limit if they have one of these addresses, or are in one of these CIDR networks.
    pub fn exempt_addresses(
        mut self,
        networks: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.exempt_addresses.extend(networks.into_iter().map(Into::into));
        self
    }

    /// Gives a request's tokens back if its response has such a status. They all go back, up to the burst,
    /// but never to a later window or to a quota of another shape.
    ///
    /// A service's error or panic counts as 500. A gRPC call counts by the status in its headers or trailers. `OK` is
    /// 200, and a server's fault is 500: `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE` or
    /// `DATA_LOSS`. The rest are from 400 to 499, such as 401 for `UNAUTHENTICATED`.
    pub fn refund_when(mut self, refund: impl Fn(u16) -> bool + Send + Sync + 'static) -> Self {
        self.from_code.refund = Some(Arc::new(refund));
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
        body: impl Fn(&Refusal<'_>) -> String + Send + Sync + 'static,
    ) -> Self {
        self.from_code.refusal_body = Some((content_type, Arc::new(body)));
        self
    }

    /// Lets `shape` change the whole response to each request that is refused: its status, its headers and its
    /// body. It is given the response that would be sent, in the types of the `http` crate, on any framework.
    ///
    /// A gRPC call gets the headers as metadata, and neither the status nor the body. To change its answer, set
    /// `grpc-status` and `grpc-message`.
    ///
    /// ```
    /// # use atomic_limiter::http::{Config, RefusalKind};
    /// use http::{HeaderValue, StatusCode};
    ///
    /// Config::new().refusal_response(|_request, refusal, response| {
    ///     if refusal.limit() == "budget" && matches!(refusal.kind(), RefusalKind::Quota(_)) {
    ///         *response.status_mut() = StatusCode::PAYMENT_REQUIRED;
    ///         response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    ///         *response.body_mut() = "your plan is spent\n".into();
    ///     }
    /// });
    /// ```
    pub fn refusal_response(
        mut self,
        shape: impl Fn(&Request<'_>, &Refusal<'_>, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        self.from_code.refusal_response = Some(Arc::new(shape));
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
        see: impl Fn(&Request<'_>, &Refusal<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.from_code.on_refusal = Some(Arc::new(see));
        self
    }

    /// Times new in-process buckets by this clock, as tests do with a manual one.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.from_code.clock = Some(clock);
        self
    }

    /// Keeps the buckets in Redis, shared with every server that has limits of the same names. The store lasts
    /// through reloads from a file, unless that file names one.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, store: RedisStore) -> Self {
        self.from_code.store = Some(store);
        self.file_store = None;
        self
    }

    /// Where the buckets are, if not in this process.
    #[cfg(feature = "redis")]
    #[inline]
    pub(crate) fn store(&self) -> Option<&RedisStore> {
        self.file_store.as_ref().or(self.from_code.store.as_ref())
    }

    /// Adds what it keeps of the config that it replaces, and gives each limit its closures.
    pub(super) fn complete(&mut self, old: Option<&Self>) -> Result<(), ConfigError> {
        if let Some(old) = old.filter(|_| self.is_from_file) {
            self.from_code.inherit(old.from_code.clone());
        }
        #[cfg(feature = "redis")]
        if let Some(old) = old.and_then(Self::store) {
            let new = self.file_store.as_mut().or(self.from_code.store.as_mut());
            new.into_iter().for_each(|new| new.carry_on_from(old));
        }
        for limit in &mut self.limits {
            limit.hooks = self.from_code.hooks_of(limit).map_err(|it| it.in_limit(&limit.name))?;
        }
        Ok(())
    }

    /// A limit's own rule comes before the config's, and at either level a closure comes before a list.
    pub(super) fn refund_rule(&self, limit: &Limit) -> Option<RefundWhen> {
        let list = match (&limit.hooks.refund, &limit.refund, &self.from_code.refund) {
            (Some(rule), ..) | (None, None, Some(rule)) => return Some(rule.clone()),
            (None, list, _) => list.as_ref().unwrap_or(&self.refund).clone(),
        };
        let is_empty = list.is_empty();
        let rule = move |status| list.iter().any(|range| range.contains(&status));
        (!is_empty).then(|| Arc::new(rule) as _)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("limits", &self.limits)
            .field("shadow", &self.shadow)
            .finish_non_exhaustive()
    }
}
