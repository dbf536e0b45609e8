//! Everything that a policy enforces, as plain data. Code and files both build this.

use super::error::ConfigError;
use super::limit::LimitSettings;
use super::store::Store;
use crate::clock::Clock;
use crate::limiter::DEFAULT_MAX_KEYS;
use std::any::Any;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub(crate) struct Description {
    pub(crate) limits: Vec<LimitSettings>,
    pub(crate) max_concurrent: Option<u64>,
    pub(crate) max_keys: usize,
    pub(crate) exempt_paths: Vec<String>,
    pub(crate) exempt_addresses: Vec<String>,
    pub(crate) ipv6_prefix: Option<u8>,
    /// The statuses of the responses whose requests are refunded.
    pub(crate) refund: Vec<RangeInclusive<u16>>,
    pub(crate) shadow: bool,
    pub(crate) trusted_proxies: Vec<String>,
    pub(crate) forwarded_header: Option<String>,
    pub(crate) headers: Headers,
    /// Where the buckets are, if not in this process.
    pub(crate) backend: Option<Arc<dyn Backend>>,
    /// The clock of new buckets in this process, if not the default one.
    pub(crate) clock: Option<Clock>,
}

/// A place to keep buckets.
pub(crate) trait Backend: Send + Sync {
    /// Makes a store that shares the buckets of `old` wherever a limit has the same name. Until
    /// [`Store::take_over`] it changes none of them, so a reload can still fail.
    fn open(
        &self,
        description: &Description,
        old: Option<&dyn Any>,
    ) -> Result<Box<dyn Store>, ConfigError>;
}

impl Default for Description {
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
            backend: None,
            clock: None,
        }
    }
}

impl Description {
    /// How long a request may be made to wait for a limit. A shadow delays nothing.
    pub(super) fn delay_of(&self, limit: &LimitSettings) -> Option<Duration> {
        limit.max_delay.filter(|_| !self.shadow)
    }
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
