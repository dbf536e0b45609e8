//! Everything that a policy enforces, as plain data. Code and files both build this.

use super::limit::Limit;
use super::store::Backend;
use crate::clock::Clock;
use crate::limiter::DEFAULT_MAX_KEYS;
use std::ops::RangeInclusive;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Description {
    pub(crate) limits: Vec<Limit>,
    pub(crate) max_concurrent: Option<u64>,
    pub(crate) max_keys: usize,
    pub(crate) exempt_paths: Vec<String>,
    /// The statuses of the responses whose requests are refunded.
    pub(crate) refund: Vec<RangeInclusive<u16>>,
    pub(crate) shadow: bool,
    pub(crate) trusted_proxies: Vec<String>,
    pub(crate) forwarded_header: String,
    pub(crate) headers: Headers,
    /// Where the buckets are, if not in this process.
    pub(crate) backend: Option<Arc<dyn Backend>>,
    /// The clock of new buckets in this process, if not the default one.
    pub(crate) clock: Option<Clock>,
}

impl Default for Description {
    fn default() -> Self {
        Self {
            limits: Vec::new(),
            max_concurrent: None,
            max_keys: DEFAULT_MAX_KEYS,
            exempt_paths: Vec::new(),
            refund: Vec::new(),
            shadow: false,
            trusted_proxies: Vec::new(),
            forwarded_header: "x-forwarded-for".into(),
            headers: Headers::default(),
            backend: None,
            clock: None,
        }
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
    /// `r` is the tokens left and `t` the seconds until the bucket is full, or in a 429 until the
    /// retry. `q` tokens refill in `w` seconds, which is the time that the burst takes.
    #[default]
    Ietf,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset` (in seconds from now), for the limit that has
    /// the fewest tokens left.
    #[cfg_attr(feature = "serde", serde(rename = "x-ratelimit"))]
    XRateLimit,
    /// No such headers.
    None,
}
