//! Where the buckets are, and what to do when that is out of reach.

use super::connection::Connection;
use super::error::RedisError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A Redis or Valkey server or cluster. Clones share one connection, which is made at the first
/// call and made again whenever it fails. Calls need a tokio runtime.
///
/// ```
/// use atomic_limiter::{Outage, RedisStore};
/// use std::time::Duration;
///
/// let store = RedisStore::open("rediss://:password@cache.example:6380")?
///     .prefix("shop")
///     .timeout(Duration::from_millis(50))
///     .on_outage(Outage::Refuse);
/// # Ok::<(), atomic_limiter::RedisError>(())
/// ```
#[derive(Clone)]
pub struct RedisStore {
    pub(super) connection: Arc<Connection>,
    pub(super) prefix: String,
    pub(super) timeout: Duration,
    pub(super) outage: Outage,
}

/// How takes are answered while Redis is away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Outage {
    /// Each replica enforces the quota by itself, so the service stays up and the fleet admits at
    /// most the quota for each replica. A total sells nothing, and answers as under `Refuse`.
    #[default]
    Local,
    /// Every take that fits the burst passes, even from a total.
    Allow,
    /// Every take fails with [`RedisError::Unavailable`].
    Refuse,
}

impl RedisStore {
    /// One server, at `redis://[user][:password]@host[:port][/db]`, or `rediss://` for TLS.
    ///
    /// # Errors
    /// If the URL cannot be read. This does not connect: see [`ping`](Self::ping).
    pub fn open(url: &str) -> Result<Self, RedisError> {
        Connection::new(vec![url.trim().into()], false).map(Self::new)
    }

    /// A cluster, found through any of these nodes.
    ///
    /// # Errors
    /// If there is no URL, or one cannot be read.
    pub fn cluster(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, RedisError> {
        Connection::new(urls.into_iter().map(|url| url.as_ref().trim().into()).collect(), true)
            .map(Self::new)
    }

    fn new(connection: Connection) -> Self {
        Self {
            connection: Arc::new(connection),
            prefix: "atomic-limiter".into(),
            timeout: Duration::from_millis(100),
            outage: Outage::default(),
        }
    }

    /// Starts every key with this, instead of `atomic-limiter`. It may not contain braces.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Sets the deadline of each call, instead of 100 ms.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Chooses how takes are answered while Redis is away.
    #[must_use]
    pub fn on_outage(self, outage: Outage) -> Self {
        Self { outage, ..self }
    }

    /// Checks that Redis answers. Call it at start-up, where a wrong address or password should be
    /// an error and not an outage.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing. A connection that it started goes on being made.
    ///
    /// # Errors
    /// If Redis does not answer within a few seconds.
    pub async fn ping(&self) -> Result<(), RedisError> {
        self.connection.ping().await.map_err(RedisError::Unavailable)
    }

    /// How many calls Redis has failed to answer, including those that the outage policy answered.
    #[must_use]
    pub fn failures(&self) -> u64 {
        self.connection.failures().0
    }

    /// The cause of the latest of those.
    #[must_use]
    pub fn last_failure(&self) -> Option<String> {
        self.connection.failures().1
    }

    #[cfg(feature = "_http")]
    pub(crate) fn reuse_connection(&mut self, old: &Self) {
        if self.connection.has_same_target(&old.connection) {
            self.connection = Arc::clone(&old.connection);
        }
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .field("outage", &self.outage)
            .finish_non_exhaustive()
    }
}
