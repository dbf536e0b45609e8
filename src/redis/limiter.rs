//! The limiter whose buckets are in Redis.

use super::lease::Leases;
use super::script::{self, MAX_TOKENS, Part};
use super::take::{Take, take_all};
use super::{Outage, RedisError, RedisStore};
use crate::digest::{Digest, digest};
use crate::level::Level;
use crate::name::check_name;
use crate::scale::Scale;
use crate::{KeyedLimiter, Quota, Refused, Status};
use std::fmt;
use std::sync::Arc;

/// A bucket for each key, shared by every process that uses the same store and name.
///
/// ```no_run
/// use atomic_limiter::{Quota, RedisError, RedisLimiter, RedisStore};
///
/// # #[tokio::main] async fn main() -> Result<(), RedisError> {
/// let store = RedisStore::open("redis://127.0.0.1:6379")?;
/// let logins = RedisLimiter::new(&store, "logins", Quota::per_minute(5))?;
/// match logins.try_acquire("alice", 1).await {
///     Ok(status) => println!("{} left", status.remaining()),
///     Err(RedisError::Denied(denied)) => println!("retry in {:?}", denied.retry_after()),
///     Err(error) => println!("{error}"),
/// }
/// # Ok(()) }
/// ```
///
/// Each call is one round trip of one script, exact to the microsecond on the server's clock.
/// Fixed windows are aligned to that clock. A key expires when its bucket is full again. The
/// promises hold for as long as Redis keeps the writes that it has acknowledged.
pub struct RedisLimiter {
    pub(super) store: RedisStore,
    name: String,
    pub(crate) quota: Quota,
    pub(super) scale: Scale,
    pub(super) leases: Option<Leases>,
    pub(crate) fallback: Arc<KeyedLimiter<Digest>>,
}

impl RedisLimiter {
    /// A limit called `name`: 1 to 64 printable ASCII characters, without `"`, `\`, `:`, `{` or `}`.
    ///
    /// # Errors
    /// If the name or the store's prefix or timeout is not allowed, the quota's count or burst is
    /// above 10<sup>15</sup>, or its period is not a whole number of microseconds.
    pub fn new(store: &RedisStore, name: &str, quota: Quota) -> Result<Self, RedisError> {
        check_name(name).map_err(RedisError::Invalid)?;
        if store.prefix.contains(['{', '}']) {
            return Err(RedisError::Invalid(format!(
                "the prefix {:?} may not contain braces",
                store.prefix
            )));
        }
        if store.timeout.is_zero() {
            return Err(RedisError::Invalid("the Redis timeout must be more than zero".into()));
        }
        if quota.count.max(quota.burst) > MAX_TOKENS || !quota.period.is_multiple_of(1_000) {
            let rule = "a count and a burst of at most 1_000_000_000_000_000, and a period in whole microseconds";
            return Err(RedisError::Invalid(format!(
                "{quota} is out of range for Redis, which needs {rule}"
            )));
        }
        let fallback: Arc<KeyedLimiter<Digest>> = KeyedLimiter::new(quota).into();
        Ok(Self {
            store: store.clone(),
            name: name.into(),
            quota,
            scale: Scale::new(quota, 0),
            leases: None,
            fallback,
        })
    }

    /// Takes tokens from Redis in batches and spends them locally, so that most takes on a hot key
    /// never touch the network.
    ///
    /// A batch is 50 ms of the rate, and at most a tenth of the burst. Beyond the quota, the fleet
    /// can admit at once what its leases hold, which is one batch for each replica; over its whole
    /// life it admits no more than the quota. It can strand as much. When Redis runs dry, a replica
    /// refuses locally until half a batch has refilled. [`Status`] is an estimate.
    ///
    /// Fixed windows, totals and quotas whose batch would be under two tokens stay exact. So do
    /// keys longer than 128 bytes, and keys beyond 10,000 in use at a time.
    #[must_use]
    pub fn leased(self) -> Self {
        Self { leases: Leases::new(self.quota), ..self }
    }

    /// Takes `n` of the key's tokens, or none.
    ///
    /// # Errors
    /// If the tokens are not there, the key holds a foreign value, or Redis is away and the
    /// [`Outage`] policy does not answer.
    pub async fn try_acquire(&self, key: impl AsRef<[u8]>, n: u64) -> Result<Status, RedisError> {
        let take = Take { limiter: self, key: key.as_ref(), n };
        if let Some(answer) = self.leases.as_ref().and_then(|leases| leases.try_locally(take)) {
            return answer.map_err(RedisError::Denied);
        }
        // Boxed, so that a take from a lease does not pay for the size of this future.
        let grants = Box::pin(take_all(&[take])).await;
        grants.map(|grants| grants[0].status).map_err(|error| error.map(|refused| refused.denied))
    }

    /// Takes from every bucket, or from none. Each is a limiter, a key and a number of tokens.
    ///
    /// On one server, exact limits are taken in one atomic step. In a cluster each key lives on its
    /// own node, so they are looked at, taken and if need be undone in turn, as in
    /// [`try_acquire_all`](crate::try_acquire_all), with a round trip and a deadline for each step.
    ///
    /// # Errors
    /// As [`try_acquire`](Self::try_acquire).
    pub async fn try_acquire_all<const N: usize>(
        takes: [(&Self, &str, u64); N],
    ) -> Result<[Status; N], RedisError<Refused>> {
        let grants =
            take_all(&takes.map(|(limiter, key, n)| Take { limiter, key: key.as_bytes(), n }))
                .await?;
        Ok(std::array::from_fn(|index| grants[index].status))
    }

    /// Looks at the key's bucket in Redis. Leased tokens count as taken.
    ///
    /// # Errors
    /// If the key holds a foreign value, or Redis is away and the [`Outage`] policy does not answer.
    pub async fn status(&self, key: impl AsRef<[u8]>) -> Result<Status, RedisError> {
        let key = key.as_ref();
        match (script::run(&self.store, "look", &[self.part(key, 0, 0)], None).await, self.outage())
        {
            (Err(RedisError::Unavailable(_)), Outage::Local) => {
                Ok(self.fallback.status(&digest(key)))
            }
            (Err(RedisError::Unavailable(_)), Outage::Allow) => Ok(self.full().status()),
            (outcome, _) => outcome.map(|answer| answer.buckets[0].0),
        }
    }

    /// Gives `n` tokens back to the key, stopping at the burst. One call is never applied twice,
    /// even if it has to be sent again.
    ///
    /// # Errors
    /// If the key holds a foreign value, or Redis is away; the refund may then have been applied.
    pub async fn refund(&self, key: impl AsRef<[u8]>, n: u64) -> Result<(), RedisError> {
        self.fallback.refund(&digest(key.as_ref()), n);
        self.give_back(key.as_ref(), n, 0).await
    }

    /// Fills the key's bucket.
    ///
    /// # Errors
    /// As [`refund`](Self::refund).
    pub async fn reset(&self, key: impl AsRef<[u8]>) -> Result<(), RedisError> {
        self.refund(key, u64::MAX).await
    }

    /// The Redis key that holds this key's bucket, for looking at it by hand.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let logins = RedisLimiter::new(&RedisStore::open("redis://127.0.0.1")?, "logins", Quota::per_minute(5))?;
    /// assert_eq!(logins.redis_key("abc"), "atomic-limiter:logins:{ba7816bf8f01cfea414140de5dae2223}");
    /// # Ok::<(), RedisError>(())
    /// ```
    pub fn redis_key(&self, key: impl AsRef<[u8]>) -> String {
        format!("{}:{}:{{{:032x}}}", self.store.prefix, self.name, digest(key.as_ref()))
    }

    pub(super) fn part(&self, key: &[u8], n: u64, extra: i64) -> Part<'_> {
        Part { limiter: self, key: self.redis_key(key), n, extra }
    }

    /// `taken_at` is as the script takes it.
    pub(super) async fn give_back(
        &self,
        key: &[u8],
        n: u64,
        taken_at: i64,
    ) -> Result<(), RedisError> {
        let part = self.part(key, n, taken_at);
        let marker =
            format!("{}:refund:{:016x}", part.key, ahash::RandomState::new().hash_one(key));
        script::run(&self.store, "refund", &[part], Some(marker)).await?;
        self.leases.iter().for_each(|leases| leases.forget_refusal(key));
        Ok(())
    }

    pub(super) fn outage(&self) -> Outage {
        if self.store.outage == Outage::Local && self.quota.count == 0 {
            Outage::Refuse
        } else {
            self.store.outage
        }
    }

    pub(super) fn full(&self) -> Level {
        Level::full(self.scale, 0)
    }
}

impl fmt::Debug for RedisLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLimiter")
            .field("name", &self.name)
            .field("quota", &self.quota)
            .field("store", &self.store)
            .finish()
    }
}
