//! Why a request does not pass.

use super::limit::BucketName;
use crate::bucket::Denied;
use std::fmt;
use std::time::Duration;

const NO_ADDRESS: &str = "the rate limiter cannot see the client's address. With axum, serve \
    app.into_make_service_with_connect_info::<SocketAddr>(). With hyper, call .with_peer(address) \
    on the service. With tonic, turn on atomic-limiter's `tonic` feature. Behind a proxy on a Unix \
    socket, put unix among the trusted proxies.";

/// Why a request was refused, for [`Config::refusal_body`](crate::http::Config::refusal_body) and
/// [`Config::on_refusal`](crate::http::Config::on_refusal).
pub struct Refusal {
    /// The policy fills this in.
    pub(super) limit: String,
    pub(crate) cause: Cause,
    /// What to tell the client, in place of the cause's usual message.
    pub(super) explanation: Option<String>,
    /// It is filled in only if a closure may ask for it.
    pub(crate) key: Option<String>,
    pub(super) is_shadow: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Rate(BucketName, Denied),
    /// There is no permit for one more request in progress.
    Busy,
    /// Nor is there for one more of this client's, under a limit that has its own cap.
    ClientBusy(BucketName),
    /// A limit needs the client's address, and the server gave none.
    NoAddress,
    /// The store gave no answer.
    Store,
}

impl Refusal {
    pub(super) fn new(cause: Cause) -> Box<Self> {
        Box::new(Self {
            limit: String::new(),
            cause,
            explanation: None,
            key: None,
            is_shadow: false,
        })
    }

    pub(crate) fn bucket(&self) -> Option<&BucketName> {
        match &self.cause {
            Cause::Rate(bucket, _) | Cause::ClientBusy(bucket) => Some(bucket),
            _ => None,
        }
    }

    /// The name of the limit with the longest wait, or else `max_concurrent`, `no_address` or `redis`.
    #[must_use]
    pub fn limit(&self) -> &str {
        &self.limit
    }

    /// The client under that limit, as [`Limits::reset`](crate::http::Limits::reset) takes it: a key, or an
    /// address. **It may be an API key,** so take care where you write it. A global limit has none.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The HTTP status: 429, or 503 if the store gave no answer, or 500 if the server gave no address.
    #[must_use]
    pub fn status(&self) -> u16 {
        match self.cause {
            Cause::Rate(..) | Cause::Busy | Cause::ClientBusy(_) => 429,
            Cause::NoAddress => 500,
            Cause::Store => 503,
        }
    }

    /// The text that the client gets if there is no custom body. It is printable ASCII.
    #[must_use]
    pub fn message(&self) -> &str {
        self.explanation.as_deref().unwrap_or(match self.cause {
            Cause::Rate(..) | Cause::Busy | Cause::ClientBusy(_) => "too many requests",
            Cause::NoAddress => NO_ADDRESS,
            Cause::Store => "the rate limiter's store is unavailable",
        })
    }

    /// Whether the request passed all the same, because the limits are in shadow mode.
    #[must_use]
    pub fn is_shadow(&self) -> bool {
        self.is_shadow
    }

    /// How long until every limit would pass the request, or `None` if no wait will help. Where
    /// that depends on other requests, it is one second.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        match &self.cause {
            Cause::Rate(_, denied) => denied.retry_after(),
            Cause::NoAddress => None,
            Cause::Busy | Cause::ClientBusy(_) | Cause::Store => Some(Duration::from_secs(1)),
        }
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("limit", &self.limit)
            .field("status", &self.status())
            .field("retry_after", &self.retry_after())
            .finish_non_exhaustive()
    }
}
