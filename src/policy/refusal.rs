//! Why a request does not pass.

use super::limit::BucketName;
use crate::bucket::Denied;
use std::fmt;
use std::time::Duration;

/// Why a request was refused, for [`Config::refusal_body`](crate::http::Config::refusal_body).
pub struct Refusal {
    /// The policy fills this in.
    pub(super) limit: String,
    pub(crate) cause: Cause,
    /// What to tell the client, in place of the cause's usual message.
    pub(crate) explanation: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Rate(BucketName, Denied),
    /// There is no permit for one more request in progress.
    Busy,
    /// A limit needs the client's address, and the server gave none.
    NoAddress,
    /// The store gave no answer.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Store,
}

impl Refusal {
    /// Boxed, so that the verdict on a request that passes stays small.
    pub(super) fn new(cause: Cause) -> Box<Self> {
        Box::new(Self { limit: String::new(), cause, explanation: None })
    }

    #[cfg(feature = "redis")]
    pub(super) fn explained(cause: Cause, explanation: String) -> Box<Self> {
        Box::new(Self { explanation: Some(explanation), ..*Self::new(cause) })
    }

    /// The name of the limit with the longest wait, or `max_concurrent`.
    #[must_use]
    pub fn limit(&self) -> &str {
        &self.limit
    }

    /// How long until every limit would pass the request, or `None` if no wait will help. Where
    /// that depends on other requests, it is one second.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        match &self.cause {
            Cause::Rate(_, denied) => denied.retry_after(),
            Cause::NoAddress => None,
            Cause::Busy | Cause::Store => Some(Duration::from_secs(1)),
        }
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("limit", &self.limit)
            .field("retry_after", &self.retry_after())
            .finish()
    }
}
