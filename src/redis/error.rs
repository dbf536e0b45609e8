//! Why a call on Redis did not pass.

use crate::bucket::Denied;
use std::fmt;

/// Why a call on a [`RedisLimiter`](crate::RedisLimiter) did not pass. No message holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RedisError<D = Denied> {
    /// The limit refused the take.
    Denied(D),
    /// Redis did not answer in time, or not properly, and the [`Outage`](crate::Outage) policy gave
    /// no answer in its place. A take that was in flight may have cost its tokens all the same.
    Unavailable(String),
    /// The store has never worked, and Redis turns it away for this reason: a wrong password, a missing
    /// permission, a replica's URL. That is a wrong setting, so no [`Outage`](crate::Outage) policy
    /// answers in its place.
    Rejected(String),
    /// A million calls are waiting for Redis already, or the process could not start the connection's
    /// thread. This call was not sent, and cost nothing.
    Overloaded,
    /// This key holds something that is not a bucket. It is left as it is.
    ForeignValue(String),
    /// A URL, name or quota that cannot be used.
    Invalid(String),
}

impl<D> RedisError<D> {
    pub(super) fn map<T>(self, convert: impl FnOnce(D) -> T) -> RedisError<T> {
        match self {
            Self::Denied(denied) => RedisError::Denied(convert(denied)),
            Self::Unavailable(cause) => RedisError::Unavailable(cause),
            Self::Rejected(cause) => RedisError::Rejected(cause),
            Self::Overloaded => RedisError::Overloaded,
            Self::ForeignValue(key) => RedisError::ForeignValue(key),
            Self::Invalid(cause) => RedisError::Invalid(cause),
        }
    }
}

impl<D: fmt::Display> fmt::Display for RedisError<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(denied) => denied.fmt(f),
            Self::Unavailable(cause) => write!(f, "Redis is unavailable: {cause}"),
            Self::Rejected(cause) => write!(f, "the Redis settings do not work: {cause}"),
            Self::Overloaded => f.write_str("too many calls are waiting for Redis"),
            Self::ForeignValue(key) => {
                write!(f, "the Redis key {key:?} holds something that is not a bucket")
            }
            Self::Invalid(cause) => f.write_str(cause),
        }
    }
}

impl<D: std::error::Error> std::error::Error for RedisError<D> {}
