//! Why a request does not pass.

use super::bucket_name::BucketName;
use crate::bucket::{Denied, Reason};
use crate::limiter::Refused;
use bytes::Bytes;
use std::fmt;
use std::time::Duration;

const NO_ADDRESS: &str = "the rate limiter cannot see the client's address. With axum, serve \
    app.into_make_service_with_connect_info::<SocketAddr>(). With hyper, call .with_peer(address) \
    on the service. With tonic, turn on atomic-limiter's `tonic` feature. Behind a proxy on a Unix \
    socket, put unix among the trusted proxies.\n";

/// Why a request was refused, for [`Config::refusal_response`](crate::http::Config::refusal_response) and
/// [`Config::on_refusal`](crate::http::Config::on_refusal).
pub struct Refusal<'a> {
    pub(super) limit: &'a str,
    pub(crate) cause: &'a Cause,
    /// It is filled in only if a closure may ask for it.
    pub(crate) key: Option<String>,
    pub(super) is_shadow: bool,
}

/// What stopped a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// A limit had no tokens for it. A client that is blocked has [`Reason::Paused`], and one that has spent a
    /// window has [`Reason::TooSoon`], however long that window is.
    Quota(Reason),
    /// A `max_concurrent` or `max_concurrent_shared` had been reached.
    Busy,
    /// A limit needs the client's address, and the server gave none.
    NoAddress,
    /// Redis gave no answer.
    Store,
}

pub(crate) enum Cause {
    Rate(BucketName, Denied),
    /// There is no permit for one more request in progress.
    Busy,
    /// Nor is there for one more of this client's, under a limit that has its own cap.
    ClientBusy(BucketName),
    NoAddress,
    /// It may have a cause that the client can be told.
    Store(Option<String>),
}

/// Why a take that needed a round trip or a wait did not pass.
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
pub(super) enum TakeFailure {
    /// It names the bucket with the longest wait.
    Denied(Refused),
    /// The request was accepted to wait, and its tokens did not come in time.
    TimedOut(Refused),
    /// As [`Cause::Store`].
    Store(Option<String>),
}

impl Cause {
    pub(crate) fn bucket(&self) -> Option<&BucketName> {
        match self {
            Self::Rate(bucket, _) | Self::ClientBusy(bucket) => Some(bucket),
            _ => None,
        }
    }
}

impl Refusal<'_> {
    /// What stopped the request.
    #[must_use]
    pub fn kind(&self) -> RefusalKind {
        match self.cause {
            Cause::Rate(_, denied) => RefusalKind::Quota(denied.reason()),
            Cause::Busy | Cause::ClientBusy(_) => RefusalKind::Busy,
            Cause::NoAddress => RefusalKind::NoAddress,
            Cause::Store(_) => RefusalKind::Store,
        }
    }

    /// The name of the limit with the longest wait, or else `max_concurrent`, `no_address` or `redis`.
    #[must_use]
    pub fn limit(&self) -> &str {
        self.limit
    }

    /// The client under that limit, as [`Limits::client`](crate::http::Limits::client) takes it: a key, or an
    /// address. **It may be an API key,** so take care where you write it. A global limit has none.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The usual HTTP status: 429, or 503 if the store gave no answer, or 500 if the server gave no address.
    #[must_use]
    pub fn status(&self) -> u16 {
        match self.cause {
            Cause::Rate(..) | Cause::Busy | Cause::ClientBusy(_) => 429,
            Cause::NoAddress => 500,
            Cause::Store(_) => 503,
        }
    }

    /// The text that the client gets if there is no custom body. It is printable ASCII.
    #[must_use]
    pub fn message(&self) -> &str {
        match self.cause {
            Cause::Store(Some(cause)) => cause,
            _ => self.usual_line().trim_end(),
        }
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
        match self.cause {
            Cause::Rate(_, denied) => denied.retry_after(),
            Cause::NoAddress => None,
            Cause::Busy | Cause::ClientBusy(_) | Cause::Store(_) => Some(Duration::from_secs(1)),
        }
    }

    /// The message as a line of text.
    pub(crate) fn body(&self) -> Bytes {
        match self.cause {
            Cause::Store(Some(cause)) => format!("{cause}\n").into(),
            _ => self.usual_line().into(),
        }
    }

    fn usual_line(&self) -> &'static str {
        match self.cause {
            Cause::Rate(..) | Cause::Busy | Cause::ClientBusy(_) => "too many requests\n",
            Cause::NoAddress => NO_ADDRESS,
            Cause::Store(_) => "the rate limiter's store is unavailable\n",
        }
    }
}

impl fmt::Debug for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("limit", &self.limit)
            .field("kind", &self.kind())
            .field("status", &self.status())
            .field("retry_after", &self.retry_after())
            .finish_non_exhaustive()
    }
}
