//! The cap on work in progress whose counts are in Redis.

use super::buckets::Buckets;
use super::due::Account;
use super::error::RedisError;
use super::failure::Failure;
use super::fallback::part_of;
use super::keeper::{Grant, Offer, Wish};
use super::store::{Outage, RedisStore};
use crate::limiter::Busy;
use crate::limiter::named::{check_name, digest};
use std::fmt;
use std::sync::Arc;
use tokio::sync::oneshot;

/// A cap on work in progress for each key, shared by every process that uses the same store and name.
///
/// ```no_run
/// use atomic_limiter::{RedisConcurrencyLimiter, RedisError, RedisStore};
///
/// # #[tokio::main] async fn main() -> Result<(), RedisError> {
/// let store = RedisStore::open("redis://127.0.0.1:6379")?;
/// let streams = RedisConcurrencyLimiter::new(&store, "streams", 4)?;
/// match streams.try_acquire("alice", 1).await {
///     Ok(_permit) => println!("streaming until the permit is dropped"),
///     Err(RedisError::Denied(busy)) => println!("{busy}"),
///     Err(error) => println!("{error}"),
/// }
/// # Ok(()) }
/// ```
///
/// A permit stays valid for as long as it is kept, because the store's own thread renews it. Those of a process that
/// has died come back within ten seconds.
#[derive(Clone)]
pub struct RedisConcurrencyLimiter {
    store: RedisStore,
    buckets: Arc<Buckets>,
}

/// Permits of one key of a [`RedisConcurrencyLimiter`]. They go back when this is dropped. This process can use them
/// again at once, and others after a round trip. It has no lifetime, so it can move into a task or a thread.
#[must_use = "the permits go back as soon as this is dropped"]
pub struct RedisPermit(Grant);

impl RedisConcurrencyLimiter {
    /// Allows `limit` permits out at once for each key. The name is as for a [`RedisLimiter`](crate::RedisLimiter), and
    /// may be that of one. Limiters of one name share their counts whatever their limits, and each keeps to its own.
    /// So you can make one for each call, with a limit from a database.
    ///
    /// # Errors
    /// If the name or a setting of the store is not allowed, or the limit is above 10<sup>15</sup>.
    pub fn new(store: &RedisStore, name: &str, limit: u64) -> Result<Self, RedisError> {
        check_name(name).map_err(RedisError::Invalid)?;
        let buckets = Buckets::of_permits(store.stem(name)?, limit).map_err(RedisError::Invalid)?;
        Ok(Self { store: store.clone(), buckets: Arc::new(buckets) })
    }

    /// The most permits that a key can have out.
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.buckets.quota.burst
    }

    /// Takes `n` of the key's permits, until the answer is dropped.
    ///
    /// # Cancel safety
    /// Dropping the future gives back any permits that it was granted.
    ///
    /// # Errors
    /// If fewer than `n` are free, or if Redis gives no answer and the [`Outage`] policy gives none in its place.
    pub async fn try_acquire(
        &self,
        key: impl AsRef<[u8]>,
        n: u64,
    ) -> Result<RedisPermit, RedisError<Busy>> {
        let limit = self.limit();
        if n > limit {
            return Err(RedisError::Denied(Busy::above_limit(n, limit)));
        }
        let Offer { grant, remaining } = self.ask(key.as_ref(), n).await?;
        grant.map(RedisPermit).ok_or(RedisError::Denied(Busy::with(remaining)))
    }

    /// How many of the key's permits are free. Once it has answered, Redis has heard of every permit of that key
    /// which this process had dropped.
    ///
    /// # Cancel safety
    /// Dropping the future costs nothing.
    ///
    /// # Errors
    /// If Redis gives no answer, and the [`Outage`] policy gives none in its place.
    pub async fn remaining(&self, key: impl AsRef<[u8]>) -> Result<u64, RedisError<Busy>> {
        Ok(self.ask(key.as_ref(), 0).await?.remaining.min(self.limit()))
    }

    async fn ask(&self, key: &[u8], n: u64) -> Result<Offer, RedisError<Busy>> {
        let store = &self.store;
        let account =
            Account { buckets: self.buckets.clone(), key: digest(key), timeout: store.timeout };
        let error = match self.wish(account.clone(), n, None).await {
            Ok(offer) => {
                store.count_write();
                return Ok(offer);
            }
            Err(failure) => store.error(failure),
        };
        let limit = match (&error, store.outage) {
            (RedisError::Unavailable(_), Outage::Local) => {
                part_of(self.limit(), store.replica_count())
            }
            (RedisError::Unavailable(_), Outage::Allow) => u64::MAX,
            _ => return Err(error),
        };
        self.wish(account, n, Some(limit)).await.map_err(|failure| store.error(failure))
    }

    async fn wish(
        &self,
        account: Account,
        n: u64,
        local_limit: Option<u64>,
    ) -> Result<Offer, Failure> {
        let (queue, keeper) = self.store.connection.thread()?;
        let (caller, offer) = oneshot::channel();
        keeper.wish(Wish { account, n, local_limit, queue: queue.if_not_full()?, caller });
        offer.await.map_err(|_| Failure::stopped())?
    }
}

impl fmt::Debug for RedisConcurrencyLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisConcurrencyLimiter")
            .field("name", &&self.buckets.stem[self.store.prefix.len() + 1..])
            .field("limit", &self.limit())
            .field("store", &self.store)
            .finish()
    }
}

impl fmt::Debug for RedisPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisPermit").field(&self.0.n).finish()
    }
}
