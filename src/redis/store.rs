//! Where the buckets are, and what to do when that is out of reach.

use super::buckets::Buckets;
use super::call::{Answer, CallQueue, Load};
use super::connection::Connection;
use super::credentials::RedisCredentials;
use super::endpoint::Endpoint;
use super::error::RedisError;
use super::failure::Failure;
use super::link::CONNECT_TIMEOUT;
use super::part::{Part, RedisOperation};
use crate::quota::Quota;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Enough keys that a ping all but surely reaches each node of a small cluster.
const PING_KEYS: u128 = 64;

const MAX_REPLICAS: u32 = 10_000;

/// A Redis or Valkey server or cluster. Clones share one connection, which is made at the first
/// call and made again whenever it fails. It runs on a thread of its own, so calls work on any executor.
///
/// ```
/// use atomic_limiter::{Outage, RedisStore};
/// use std::time::Duration;
///
/// let store = RedisStore::open("redis://:password@cache.example:6379")?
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
    /// How many processes share the quotas, if the user has said.
    replicas: Option<u32>,
    history: Arc<StoreHistory>,
}

/// What tells a wrong setting from an outage. Each prefix has its own, since permissions go by key.
#[derive(Default)]
struct StoreHistory {
    /// Whether a take has ever passed. Less would prove nothing, since a replica can refuse.
    has_worked: AtomicBool,
    /// Why Redis first turned the store away.
    rejection: OnceLock<Arc<str>>,
}

/// How takes are answered while Redis is away. Those that pass are charged to Redis when it is back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Outage {
    /// Each replica enforces the quota by itself, starting from what Redis last told it. So the service
    /// stays up, and the fleet admits at most the quota for each replica. With [`RedisStore::replicas`], each keeps
    /// to its part instead. A total sells nothing, and answers as under `Refuse`.
    #[default]
    Local,
    /// Every take that fits the burst passes, even from a total.
    Allow,
    /// Every take fails with [`RedisError::Unavailable`].
    Refuse,
}

impl RedisStore {
    /// The server at `redis://[user][:password]@host[:port][/db]`, or with the `redis-tls` feature at
    /// `rediss://`. If it turns out to be part of a cluster, the store finds the other nodes. With
    /// `redis+sentinel://host:port,host:port/name`, it follows the master that those Sentinels know by that name.
    ///
    /// # Errors
    /// If the URL cannot be read. This does not connect: see [`ping`](Self::ping).
    pub fn open(url: &str) -> Result<Self, RedisError> {
        Endpoint::new(vec![url.trim().into()], false).map(Self::new)
    }

    /// A cluster, found through any of these nodes.
    ///
    /// # Errors
    /// If there is no URL, or one cannot be read.
    pub fn cluster(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, RedisError> {
        Endpoint::new(urls.into_iter().map(|url| url.as_ref().trim().into()).collect(), true)
            .map(Self::new)
    }

    fn new(endpoint: Endpoint) -> Self {
        Self {
            connection: Arc::new(Connection::new(endpoint)),
            prefix: "atomic-limiter".into(),
            timeout: Duration::from_millis(100),
            outage: Outage::default(),
            replicas: None,
            history: Arc::default(),
        }
    }

    /// Checks the server's certificate against these authorities, instead of the system's. They are PEM.
    ///
    /// # Errors
    /// If they cannot be read, or the URL is not one for TLS.
    #[cfg(feature = "redis-tls")]
    pub fn ca_certificates(self, pem: impl Into<Vec<u8>>) -> Result<Self, RedisError> {
        let endpoint = self.connection.endpoint.with_certificates(|it| it.roots = Some(pem.into()));
        Ok(self.through(endpoint?))
    }

    /// Shows this certificate to a server that asks for one. The chain and its private key are PEM.
    ///
    /// # Errors
    /// If they cannot be read, or the URL is not one for TLS.
    #[cfg(feature = "redis-tls")]
    pub fn client_certificate(
        self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Result<Self, RedisError> {
        let client = Some((chain.into(), key.into()));
        let endpoint = self.connection.endpoint.with_certificates(|it| it.client = client);
        Ok(self.through(endpoint?))
    }

    /// Logs in with what `fetch` gives, for tokens that expire. The store calls it at first use, when half of the
    /// last token's lifetime has gone, and when Redis turns a token down. Open connections log in again, so no call
    /// waits for that.
    ///
    /// It runs on the store's own thread, in a tokio runtime, and must not block. If it fails or takes 30 seconds,
    /// the store keeps the last token and tries again each second. Having none yet is an outage.
    ///
    /// ```
    /// use atomic_limiter::{RedisCredentials, RedisStore};
    /// use std::time::Duration;
    ///
    /// # async fn new_token() -> std::io::Result<String> { Ok(String::new()) }
    /// let store = RedisStore::open("redis://cache.example")?.credentials(|| async {
    ///     new_token().await.map(|token| RedisCredentials::new("limiter", token, Duration::from_secs(900)))
    /// })?;
    /// # Ok::<(), atomic_limiter::RedisError>(())
    /// ```
    ///
    /// # Errors
    /// If the URL has a password too.
    pub fn credentials<F, E>(
        self,
        fetch: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Self, RedisError>
    where
        F: Future<Output = Result<RedisCredentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        let endpoint = self.connection.endpoint.with_credentials(Arc::new(move || {
            let credentials = fetch();
            Box::pin(async { credentials.await.map_err(|error| error.to_string()) })
        }));
        Ok(self.through(endpoint?))
    }

    /// The same settings, on a connection of their own.
    fn through(self, endpoint: Endpoint) -> Self {
        Self { connection: Arc::new(Connection::new(endpoint)), history: Arc::default(), ..self }
    }

    /// Starts every key with this, instead of `atomic-limiter`. It may not contain braces.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), history: Arc::default(), ..self }
    }

    /// Sets how long Redis may be silent before that counts as an outage, instead of 100 ms. The time
    /// that a call waits its turn while Redis is answering others does not count.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Chooses how takes are answered while Redis is away.
    #[must_use]
    pub fn on_outage(self, outage: Outage) -> Self {
        Self { outage, ..self }
    }

    /// Says how many processes share the limits, from 1 to 10,000. While Redis is away, each then keeps to its part of
    /// every quota and cap, and not to the whole. It needs [`Outage::Local`].
    ///
    /// A part is rounded down, but has room for at least one token or permit. In an outage, a take that fits the
    /// quota's burst and not its part fails with [`RedisError::Unavailable`].
    #[must_use]
    pub fn replicas(self, count: u32) -> Self {
        Self { replicas: Some(count), ..self }
    }

    /// Checks that takes work, by making some on keys of its own that expire at once. Call it at
    /// start-up, where a wrong address should be an error and not an outage.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing. A connection that it started goes on being made.
    ///
    /// # Errors
    /// If Redis turns the takes away, cannot be reached within a few seconds, or is too far away to
    /// answer within the [`timeout`](Self::timeout).
    pub async fn ping(&self) -> Result<(), RedisError> {
        // No limit has the empty name.
        let buckets = Buckets::new(self.stem("")?, Quota::per_second(1_000_000), None);
        let buckets = Arc::new(buckets.map_err(RedisError::Invalid)?);
        let take_all = async |store: &Self| {
            let part = |key| Part::new(buckets.clone(), key, 1);
            let takes = (0..PING_KEYS).map(|key| store.call(RedisOperation::Take, vec![part(key)]));
            for take in takes.collect::<Vec<_>>() {
                take.await?.claim();
            }
            Ok(())
        };
        // It has a history of its own, since a cluster has not worked until every node has.
        let patient = self.clone().prefix(&self.prefix).timeout(self.timeout.max(CONNECT_TIMEOUT));
        let mut outcome = take_all(&patient).await;
        // A node that is silent uses up one try, and the next goes to another.
        for _ in 1..self.connection.endpoint.urls.len() {
            if matches!(outcome, Err(Failure::Outage(_))) {
                outcome = take_all(&patient).await;
            }
        }
        if outcome.is_ok() {
            outcome = take_all(self).await;
        }
        outcome.map_err(|failure| self.error(failure))
    }

    /// How many calls Redis has failed to answer, including those that the outage policy answered.
    #[must_use]
    pub fn failures(&self) -> u64 {
        self.connection.failures().0
    }

    /// The cause of the latest of those.
    #[must_use]
    pub fn last_failure(&self) -> Option<String> {
        self.connection.failures().1.map(|cause| cause.to_string())
    }

    /// The tokens that Redis has yet to be told of: charges and settlements that are on their way, and use during
    /// an outage. They are lost if the process ends first, so wait for this to be zero before you stop.
    #[must_use]
    pub fn unsent(&self) -> u64 {
        self.connection.ledger.unsent()
    }

    /// How many such tokens have been given up, because too many keys had some, a key reached its limit of debt,
    /// or it held a foreign value.
    #[must_use]
    pub fn dropped(&self) -> u64 {
        self.connection.ledger.dropped()
    }

    /// The start of the keys of the limit called `name`.
    pub(super) fn stem(&self, name: &str) -> Result<String, RedisError> {
        if self.prefix.contains(['{', '}']) {
            let cause = format!("the prefix {:?} may not contain braces", self.prefix);
            return Err(RedisError::Invalid(cause));
        }
        if self.timeout.is_zero() {
            return Err(RedisError::Invalid("the Redis timeout must be more than zero".into()));
        }
        let cause = match self.replicas {
            Some(count) if !(1..=MAX_REPLICAS).contains(&count) => {
                format!("the number of replicas must be 1 to {MAX_REPLICAS}, and it is {count}")
            }
            Some(_) if self.outage != Outage::Local => {
                "the number of replicas would do nothing, since the outage policy is not local"
                    .into()
            }
            _ => return Ok(format!("{}:{name}", self.prefix)),
        };
        Err(RedisError::Invalid(cause))
    }

    pub(super) fn replica_count(&self) -> u64 {
        self.replicas.unwrap_or(1).into()
    }

    /// Queues a call at once, and gives the future of its answer.
    pub(super) fn call(
        &self,
        operation: RedisOperation,
        parts: Vec<Part>,
    ) -> impl Future<Output = Result<Answer, Failure>> + use<> {
        let has_worked = self.history.has_worked.load(Relaxed);
        let is_rejected = !has_worked && self.history.rejection.get().is_some();
        // A charge that gives its caller an error is the caller's to make again.
        let is_owed = operation == RedisOperation::Charge
            && !is_rejected
            && self.outage_for(&parts[0].buckets) != Outage::Refuse;
        let queue = self.connection.queue();
        let load = is_owed.then(|| Load::Charge {
            has_worked,
            _on_its_way: self.connection.ledger.on_its_way(parts[0].n),
        });
        // A waiter has been counted since it was booked.
        let is_counted = parts.iter().any(Part::has_booking);
        let queue = if is_counted { queue } else { queue.and_then(CallQueue::if_not_full) };
        let answer = queue.map(|queue| queue.call(operation, parts, self.timeout, load));
        let unproven = (!has_worked).then(|| self.history.clone());
        #[cfg(feature = "tracing")]
        let on_recovery = self.connection.on_recovery();
        async move {
            let answer = answer?.await.map_err(|_| Failure::stopped())??;
            #[cfg(feature = "tracing")]
            on_recovery.into_iter().for_each(|report| report());
            if let Some(history) = unproven
                && answer.replies.iter().any(|reply| reply.tokens > 0 || reply.has_booking())
            {
                history.has_worked.store(true, Relaxed);
            }
            Ok(answer)
        }
    }

    /// Notes that Redis has made a write for this store.
    pub(super) fn count_write(&self) {
        if !self.history.has_worked.load(Relaxed) {
            self.history.has_worked.store(true, Relaxed);
        }
    }

    /// The policy that holds for one limit.
    pub(super) fn outage_for(&self, buckets: &Buckets) -> Outage {
        match self.outage {
            Outage::Local if buckets.local.is_none() => Outage::Refuse,
            Outage::Refuse if buckets.quota.is_unlimited() => Outage::Allow,
            outage => outage,
        }
    }

    /// What a failure means to the caller. Only [`RedisError::Unavailable`] is an outage.
    pub(super) fn error<D>(&self, failure: Failure) -> RedisError<D> {
        let StoreHistory { has_worked, rejection } = &*self.history;
        let (cause, rejection) = match &failure {
            Failure::Outage(cause) => (cause, rejection.get()),
            Failure::TurnedAway(cause) => {
                rejection.get_or_init(|| cause.clone());
                (cause, Some(cause))
            }
            Failure::Foreign(key) => return RedisError::ForeignValue(key.clone()),
            Failure::Overloaded => return RedisError::Overloaded,
            Failure::NeedsSplitting => unreachable!("a take from several buckets tries again"),
        };
        self.connection.count_failure(cause);
        match rejection {
            Some(cause) if !has_worked.load(Relaxed) => RedisError::Rejected(cause.to_string()),
            _ => RedisError::Unavailable(cause.to_string()),
        }
    }
}

/// What only a server's limits need.
#[cfg(feature = "_http")]
impl RedisStore {
    /// Carries on where the store that this replaces left off, if they reach the same servers in the same way.
    pub(crate) fn carry_on_from(&mut self, old: &Self) {
        if self.connection.endpoint.is_same(&old.connection.endpoint) {
            self.connection = old.connection.clone();
            if self.prefix == old.prefix {
                self.history = old.history.clone();
            }
        }
    }

    /// Has every waiter in this process look at its key again, since a quota has changed.
    pub(crate) fn nudge_waiters(&self) {
        self.connection.fallback.nudges.nudge_all();
    }

    pub(crate) fn set_max_local_keys(&self, share: &super::caps::CapShare, keys: usize) {
        self.connection.caps.set(share, keys, |sum| self.connection.set_max_keys(sum));
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .field("outage", &self.outage)
            .field("replicas", &self.replicas)
            .finish_non_exhaustive()
    }
}
