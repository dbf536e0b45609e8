//! The limiter whose buckets are in Redis.

use super::error::RedisError;
use super::sources::Sources;
use super::store::RedisStore;
use super::take::{Target, take_all};
use super::wait::RedisWait;
use crate::bucket::Status;
use crate::limiter::Refused;
use crate::limiter::all::Take;
use crate::limiter::named::digest;
use crate::quota::Quota;
use std::fmt;
use std::time::Duration;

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
/// Each call is one round trip, exact to the microsecond on the server's clock. Calls that are waiting
/// at the same time share that round trip, and each gets its own answer, in order.
/// Windows are aligned to that clock. A key expires when its bucket is full again. The
/// promises hold for as long as Redis keeps the writes that it has acknowledged.
///
/// A limiter with the same name and another quota finds the same buckets, and their tokens follow
/// the rule of [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). A key learns of the new
/// quota at its next take, even a refused one, and refills at the old rate until then.
pub struct RedisLimiter(Sources);

impl RedisLimiter {
    /// A limit called `name`: 1 to 64 printable ASCII characters, without `"`, `\`, `:`, `{` or `}`.
    ///
    /// # Errors
    /// If the name or the store's prefix or timeout is not allowed, the quota's count or burst is
    /// above 10<sup>15</sup>, or its period is not a whole number of microseconds.
    pub fn new(store: &RedisStore, name: &str, quota: Quota) -> Result<Self, RedisError> {
        let sources = Sources::new(store, name, quota)?;
        store.connection.caps.add_limiter(|sum| store.connection.set_max_keys(sum));
        Ok(Self(sources))
    }

    /// The same limit under another quota, such as one that was read from a database for this call.
    /// It is cheap enough to make for each call, and it is in exact mode.
    ///
    /// ```no_run
    /// # use atomic_limiter::*;
    /// # async fn serve(api: &RedisLimiter, tenant: &str, plan: Quota) -> Result<(), RedisError> {
    /// api.with_quota(plan)?.try_acquire(tenant, 1).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the quota is out of range, as for [`new`](Self::new).
    pub fn with_quota(&self, quota: Quota) -> Result<Self, RedisError> {
        self.0.under(quota).map(Self)
    }

    /// Takes extra tokens from Redis and spends them locally, so that most takes on a hot key never
    /// touch the network. The tokens belong to this limiter, so keep it.
    ///
    /// A lease is 50 ms of the rate, and at most a tenth of the burst. Beyond the quota, the fleet
    /// can admit at once one lease for each replica; over its whole life it admits no more than the
    /// quota. It can strand as much. When Redis runs dry, a replica refuses locally until half a
    /// lease has refilled, or for half a second at most. [`Status`] is an estimate.
    ///
    /// Windows, totals and quotas whose lease would be under two tokens stay exact. So do
    /// keys longer than 128 bytes, and keys beyond 10,000 in use at a time.
    #[must_use]
    pub fn leased(self) -> Self {
        Self(self.0.leased())
    }

    /// Takes `n` of the key's tokens, or none.
    ///
    /// # Cancel safety
    /// A take whose future is dropped is not sent. If Redis has made it already, it is given back, less
    /// what the bucket has refilled since.
    ///
    /// # Errors
    /// If the tokens are not there, or if Redis gives no answer and the [`Outage`](crate::Outage) policy
    /// gives none in its place. [`RedisError`] has the cases.
    pub async fn try_acquire(&self, key: impl AsRef<[u8]>, n: u64) -> Result<Status, RedisError> {
        let key = key.as_ref();
        if let Some(answer) = self.0.leases.as_ref().and_then(|leases| leases.try_locally(key, n)) {
            return answer.map_err(RedisError::Denied);
        }
        // Boxed, so that a take from a lease does not pay for the size of this future.
        Box::pin(async move {
            let mut takes = [Take::new(Target { sources: &self.0, key }, n)];
            take_all(&mut takes).await.map_err(|error| error.map(|refused| refused.denied))?;
            Ok(takes[0].taken.expect("the take passed").0)
        })
        .await
    }

    /// Waits for `n` of the key's tokens, and takes them. Callers pass in about the order that they came, from every
    /// replica. It makes one call to Redis if the tokens are there, and otherwise two. It works on any executor.
    ///
    /// ```no_run
    /// # use atomic_limiter::*;
    /// # async fn crawl(store: &RedisStore) -> Result<(), RedisError> {
    /// let hosts = RedisLimiter::new(store, "hosts", Quota::per_second(10))?;
    /// let status = hosts.acquire("example.com", 1).await?;
    /// println!("held up for {:?}", status.waited());
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    /// Dropping the future costs no tokens. Its place goes to a later caller, and those behind it keep their times.
    ///
    /// # Errors
    /// If no wait will help, or if Redis gives no answer and the [`Outage`](crate::Outage) policy gives none in its
    /// place.
    pub async fn acquire(&self, key: impl AsRef<[u8]>, n: u64) -> Result<Status, RedisError> {
        self.acquire_timeout(key, n, Duration::MAX).await
    }

    /// [`acquire`](Self::acquire), if the tokens come within `timeout` of Redis's first answer. Otherwise it fails
    /// at once, and costs nothing. A caller that has been told to wait keeps its time, unless the key is then paused or
    /// moves to a lower quota or another shape. If it loses its place in any other way, as when Redis restarts, it
    /// waits again for up to twice the `timeout`.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire), and if the tokens would come too late.
    pub async fn acquire_timeout(
        &self,
        key: impl AsRef<[u8]>,
        n: u64,
        timeout: Duration,
    ) -> Result<Status, RedisError> {
        let key = key.as_ref();
        let leases = self.0.leases.as_ref();
        if let Some(Ok(status)) = leases.and_then(|leases| leases.try_locally(key, n)) {
            return Ok(status);
        }
        Box::pin(async move {
            let mut takes = [Take::new(Target { sources: &self.0, key }, n)];
            let mut wait = RedisWait::new([timeout]);
            while !wait.step(&mut takes).await.map_err(|error| error.map(|it| it.denied))? {}
            Ok(takes[0].status())
        })
        .await
    }

    /// Takes from every bucket, or from none. Each is a limiter, a key and a number of tokens.
    ///
    /// On one server, exact limits are taken in one atomic step. In a cluster each key lives on its
    /// own node, so they are looked at, taken and if need be undone in turn, as in
    /// [`try_acquire_all`](crate::try_acquire_all), with a round trip for each step.
    ///
    /// # Cancel safety
    /// As [`try_acquire`](Self::try_acquire), for each bucket.
    ///
    /// # Errors
    /// As [`try_acquire`](Self::try_acquire). A bucket that is named twice must have enough for both.
    pub async fn try_acquire_all<const N: usize>(
        takes: [(&Self, &str, u64); N],
    ) -> Result<[Status; N], RedisError<Refused>> {
        let targets =
            takes.map(|(limiter, key, _)| Target { sources: &limiter.0, key: key.as_bytes() });
        // A bucket that is named more than once is taken from once, in the place of its last name.
        let last = targets.map(|target| targets.iter().rposition(|other| other.is_same(&target)));
        let places: Vec<_> = (0..N).filter(|place| last[*place] == Some(*place)).collect();
        let merge = |&place: &usize| {
            let named = (0..N).filter(|other| last[*other] == Some(place));
            Take::new(
                targets[place],
                named.map(|other| takes[other].2).fold(0, u64::saturating_add),
            )
        };
        let mut merged: Vec<_> = places.iter().map(merge).collect();
        take_all(&mut merged).await.map_err(|error| {
            error.map(|refused| Refused { index: places[refused.index], ..refused })
        })?;
        Ok(last.map(|last| {
            let take = merged[places.partition_point(|place| Some(*place) < last)];
            take.taken.expect("every take passed").0
        }))
    }

    /// Takes as many of `n` of the key's tokens as there are, and returns how many that was. It always
    /// asks Redis, where leased tokens count as taken.
    ///
    /// # Cancel safety
    /// As [`try_acquire`](Self::try_acquire).
    ///
    /// # Errors
    /// As [`status`](Self::status).
    pub async fn acquire_up_to(&self, key: impl AsRef<[u8]>, n: u64) -> Result<u64, RedisError> {
        self.0.take_up_to(key.as_ref(), n).await
    }

    /// Charges the key for work that is already done. Its bucket may go into debt by up to one burst,
    /// and then refuses every take until that has refilled. Returns the tokens that it could *not*
    /// charge.
    ///
    /// # Cancel safety
    /// Once the future has been polled, the charge goes to Redis even if it is dropped. If the outage
    /// policy answers for it, it is sent when Redis is back.
    ///
    /// # Errors
    /// As [`status`](Self::status). A charge that gives an error is not sent later, but may have been made.
    pub async fn charge(&self, key: impl AsRef<[u8]>, n: u64) -> Result<u64, RedisError> {
        Ok(n.saturating_sub(self.0.charge(key.as_ref(), n).await?))
    }

    /// Looks at the key's bucket in Redis. Leased tokens count as taken. It shows what a take under this
    /// limiter's quota would find, and changes nothing.
    ///
    /// # Cancel safety
    /// Dropping the future costs nothing.
    ///
    /// # Errors
    /// If Redis gives no answer, and the [`Outage`](crate::Outage) policy gives none in its place.
    pub async fn status(&self, key: impl AsRef<[u8]>) -> Result<Status, RedisError> {
        self.0.status(key.as_ref(), 0).await
    }

    /// Gives `n` tokens back to the key, stopping at the burst. One call is never applied twice,
    /// even if it has to be sent again.
    ///
    /// # Cancel safety
    /// Once the future has been polled, the refund is made even if it is dropped.
    ///
    /// # Errors
    /// If Redis gives no answer. After [`RedisError::Unavailable`], the refund may have been applied.
    pub async fn refund(&self, key: impl AsRef<[u8]>, n: u64) -> Result<(), RedisError> {
        self.0.refund(key.as_ref(), n).await
    }

    /// Fills the key's bucket, ends any pause, and forgives what it used under earlier quotas.
    ///
    /// # Cancel safety
    /// As [`refund`](Self::refund).
    ///
    /// # Errors
    /// As [`refund`](Self::refund).
    pub async fn reset(&self, key: impl AsRef<[u8]>) -> Result<(), RedisError> {
        self.0.reset(key.as_ref()).await
    }

    /// [`RateLimiter::pause_for`](crate::RateLimiter::pause_for) for this key, in every replica. The pause
    /// counts from when Redis gets it. Another replica that has a [lease](Self::leased) can still spend that.
    ///
    /// # Cancel safety
    /// Once the future has been polled, the pause is made even if it is dropped.
    ///
    /// # Errors
    /// If Redis gives no answer. Under [`Outage::Local`](crate::Outage::Local), this replica still keeps the
    /// pause for as long as the outage lasts.
    pub async fn pause_for(
        &self,
        key: impl AsRef<[u8]>,
        duration: Duration,
    ) -> Result<(), RedisError> {
        self.0.pause_for(key.as_ref(), duration).await
    }

    /// Ends any pause of this key, in every replica. Unlike [`reset`](Self::reset), it gives no tokens.
    ///
    /// # Cancel safety
    /// As [`refund`](Self::refund).
    ///
    /// # Errors
    /// As [`refund`](Self::refund).
    pub async fn resume(&self, key: impl AsRef<[u8]>) -> Result<(), RedisError> {
        self.0.resume(key.as_ref()).await
    }

    /// The Redis key that holds this key's bucket, for looking at it by hand.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let logins = RedisLimiter::new(&RedisStore::open("redis://127.0.0.1")?, "logins", Quota::per_minute(5))?;
    /// assert_eq!(logins.redis_key("abc"), "atomic-limiter:logins:{ba7816bf8f01cfea414140de5dae2223}");
    /// # Ok::<(), RedisError>(())
    /// ```
    #[must_use]
    pub fn redis_key(&self, key: impl AsRef<[u8]>) -> String {
        self.0.buckets.redis_key(digest(key.as_ref()))
    }
}

impl fmt::Debug for RedisLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLimiter")
            .field("name", &&self.0.buckets.stem[self.0.store.prefix.len() + 1..])
            .field("quota", &self.0.buckets.quota)
            .field("store", &self.0.store)
            .finish()
    }
}
