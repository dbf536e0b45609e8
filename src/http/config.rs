//! The description of everything that a layer enforces.

use super::limit::Hook;
use super::{Headers, Limit, Refusal, Request};
use crate::Clock;
use crate::keyed::DEFAULT_MAX_KEYS;
use std::fmt;
use std::sync::Arc;

type BodyOf = Arc<dyn Fn(&Refusal) -> String + Send + Sync>;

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
#[derive(Clone)]
pub struct Config {
    pub(super) limits: Vec<Limit>,
    pub(super) max_concurrent: Option<u64>,
    pub(super) max_keys: usize,
    pub(super) trusted_proxies: Vec<String>,
    pub(super) forwarded_header: String,
    pub(super) headers: Headers,
    pub(super) shadow: bool,
    pub(super) exempt: Vec<Hook<bool>>,
    pub(super) refund: Option<Arc<dyn Fn(u16) -> bool + Send + Sync>>,
    pub(super) refusal_body: Option<(&'static str, BodyOf)>,
    pub(super) clock: Option<Clock>,
    #[cfg(feature = "redis")]
    pub(super) redis: Option<crate::RedisStore>,
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}

impl Config {
    /// No limits yet, no trusted proxies, and the IETF headers.
    pub fn new() -> Self {
        Self {
            limits: Vec::new(),
            max_concurrent: None,
            max_keys: DEFAULT_MAX_KEYS,
            trusted_proxies: Vec::new(),
            forwarded_header: "x-forwarded-for".into(),
            headers: Headers::default(),
            shadow: false,
            exempt: Vec::new(),
            refund: None,
            refusal_body: None,
            clock: None,
            #[cfg(feature = "redis")]
            redis: None,
        }
    }

    /// Adds a limit.
    #[must_use]
    pub fn limit(mut self, limit: Limit) -> Self {
        self.limits.push(limit);
        self
    }

    /// Limits the requests in progress in this process. One counts until its response body has
    /// ended or its client has gone.
    #[must_use]
    pub fn max_concurrent(self, requests: u64) -> Self {
        Self { max_concurrent: Some(requests), ..self }
    }

    /// Sets [`KeyedLimiter::max_keys`](crate::KeyedLimiter::max_keys) for each limit and plan.
    #[must_use]
    pub fn max_keys(self, keys: usize) -> Self {
        Self { max_keys: keys, ..self }
    }

    /// Believes the forwarding header when it comes from these addresses or CIDR networks.
    #[must_use]
    pub fn trust_proxies(mut self, networks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.trusted_proxies.extend(networks.into_iter().map(Into::into));
        self
    }

    /// Names the header in which trusted proxies list addresses, instead of `X-Forwarded-For`.
    #[must_use]
    pub fn forwarded_header(self, name: impl Into<String>) -> Self {
        Self { forwarded_header: name.into(), ..self }
    }

    /// Chooses the headers that tell clients about their limits.
    #[must_use]
    pub fn headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    /// Counts what would be refused, refuses nothing and sends no headers. Read the count from
    /// [`Limits::refused`](super::Limits::refused) or the metrics.
    #[must_use]
    pub fn shadow(self, shadow: bool) -> Self {
        Self { shadow, ..self }
    }

    /// Lets these requests past every limit, as well as any that are exempt already.
    #[must_use]
    pub fn exempt(mut self, exempt: impl Fn(&Request<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.exempt.push(Arc::new(exempt));
        self
    }

    /// Gives a request's tokens back if its response has such a status. Only the part that has not
    /// refilled meanwhile goes back, and never to a later window.
    ///
    /// A service's error counts as 500. So does a gRPC response whose headers hold a server fault:
    /// `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE` or `DATA_LOSS`.
    #[must_use]
    pub fn refund_when(self, refund: impl Fn(u16) -> bool + Send + Sync + 'static) -> Self {
        Self { refund: Some(Arc::new(refund)), ..self }
    }

    /// Replaces the plain text of a 429.
    ///
    /// ```
    /// # use atomic_limiter::http::Config;
    /// Config::new().refusal_body("application/json", |refusal| format!(r#"{{"limit":"{}"}}"#, refusal.limit()));
    /// ```
    #[must_use]
    pub fn refusal_body(
        self,
        content_type: &'static str,
        body: impl Fn(&Refusal) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { refusal_body: Some((content_type, Arc::new(body))), ..self }
    }

    /// Times new in-process buckets by this clock, as tests do with a manual one.
    #[must_use]
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// Keeps the buckets in Redis, shared with every server that has limits of the same names.
    #[cfg(feature = "redis")]
    #[must_use]
    pub fn redis(self, store: crate::RedisStore) -> Self {
        Self { redis: Some(store), ..self }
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

/// A [`Config`] that cannot be read or enforced. The message names the place and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError(pub(super) String);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}
