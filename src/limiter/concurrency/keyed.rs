//! A cap on work in progress for each key.

use super::{Busy, ConcurrencyLimiter};
use crate::sync::{Mutex, MutexGuard, locked};
use ahash::RandomState;
use crossbeam_utils::CachePadded;
use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

const SHARDS: usize = if cfg!(atomic_limiter_loom) { 1 } else { 32 };

/// A [`ConcurrencyLimiter`] for each key, such as four requests in flight for each host. A key is stored
/// only while it has a permit out or a waiter, so idle keys cost nothing.
///
/// ```
/// use atomic_limiter::KeyedConcurrencyLimiter;
///
/// let hosts = KeyedConcurrencyLimiter::<String>::new(1);
/// let permit = hosts.try_acquire("example.com", 1)?;
/// assert!(hosts.try_acquire("example.com", 1).is_err());
/// assert!(hosts.try_acquire("example.org", 1).is_ok());
/// drop(permit);
/// assert!(hosts.is_empty());
/// # Ok::<(), atomic_limiter::Busy>(())
/// ```
///
/// Taking and dropping a permit each lock one of 32 shards for a moment.
pub struct KeyedConcurrencyLimiter<K> {
    hasher: RandomState,
    shards: [Arc<CachePadded<Mutex<PermitShard<K>>>>; SHARDS],
    /// It is locked for the length of a change.
    limit: Mutex<u64>,
}

struct PermitShard<K> {
    limit: u64,
    /// The keys that have a limit of their own.
    own_limits: HashMap<K, u64, RandomState>,
    /// Each key's limiter, and how many [`KeyedPermit`]s lead to it.
    keys: HashMap<K, (Arc<ConcurrencyLimiter>, usize), RandomState>,
}

/// Tokens of one key of a [`KeyedConcurrencyLimiter`]. They go back when this is dropped. It has no
/// lifetime, so it can move into a task or a thread.
#[must_use = "the tokens go back as soon as the permit is dropped"]
pub struct KeyedPermit<K: Hash + Eq> {
    shard: Arc<CachePadded<Mutex<PermitShard<K>>>>,
    key: K,
    limiter: Arc<ConcurrencyLimiter>,
    /// It is zero until the tokens have come. Until then this only keeps the key stored.
    n: u64,
}

impl<K> KeyedConcurrencyLimiter<K> {
    /// Allows `limit` tokens out at once for each key.
    #[must_use]
    pub fn new(limit: u64) -> Self {
        let shard = |_| {
            Mutex::new(PermitShard {
                limit,
                own_limits: HashMap::default(),
                keys: HashMap::default(),
            })
        };
        let shards = std::array::from_fn(|index| Arc::new(CachePadded::new(shard(index))));
        Self { hasher: RandomState::new(), shards, limit: Mutex::new(limit) }
    }

    /// The limit of the keys that have none of their own.
    #[must_use]
    pub fn limit(&self) -> u64 {
        *locked(self.limit.lock())
    }

    /// How many keys have a permit out or a waiter.
    #[must_use]
    pub fn len(&self) -> usize {
        self.locked_shards().map(|shard| shard.keys.len()).sum()
    }

    /// Whether every key is idle.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn locked_shards(&self) -> impl Iterator<Item = MutexGuard<'_, PermitShard<K>>> {
        self.shards.iter().map(|shard| locked(shard.lock()))
    }
}

impl<K: Hash + Eq> KeyedConcurrencyLimiter<K> {
    /// Takes `n` of the key's tokens until the permit is dropped.
    ///
    /// # Errors
    /// If fewer than `n` are free, or anyone is waiting for this key.
    pub fn try_acquire<Q>(&self, key: &Q, n: u64) -> Result<KeyedPermit<K>, Busy>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let permit = self.enter(key);
        permit.limiter.take(n).map(|()| permit.holding(n))
    }

    /// [`ConcurrencyLimiter::acquire`] for this key, which has its own queue.
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place, and any tokens that it was handed.
    ///
    /// # Errors
    /// If `n` is above the limit, or the limit is lowered below it.
    pub async fn acquire<Q>(&self, key: &Q, n: u64) -> Result<KeyedPermit<K>, Busy>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let permit = self.enter(key);
        permit.limiter.wait(n).await.map(|()| permit.holding(n))
    }

    /// [`acquire`](Self::acquire) with a deadline, `timeout` from its first poll.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire), or once the deadline has passed.
    #[cfg(feature = "_async")]
    pub async fn acquire_timeout<Q>(
        &self,
        key: &Q,
        n: u64,
        timeout: Duration,
    ) -> Result<KeyedPermit<K>, Busy>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let permit = self.enter(key);
        permit.limiter.wait_for(n, timeout).await.map(|()| permit.holding(n))
    }

    /// Blocks this thread until it has `n` of the key's tokens.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    pub fn acquire_blocking<Q>(&self, key: &Q, n: u64) -> Result<KeyedPermit<K>, Busy>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let permit = self.enter(key);
        permit.limiter.block(n, None).map(|()| permit.holding(n))
    }

    /// [`acquire_blocking`](Self::acquire_blocking) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire), or once the deadline has passed.
    pub fn acquire_blocking_timeout<Q>(
        &self,
        key: &Q,
        n: u64,
        timeout: Duration,
    ) -> Result<KeyedPermit<K>, Busy>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let permit = self.enter(key);
        permit.limiter.block(n, Some(timeout)).map(|()| permit.holding(n))
    }

    /// [`ConcurrencyLimiter::set_limit`] for every key that has no limit of its own.
    pub fn set_limit(&self, limit: u64) {
        let mut current = locked(self.limit.lock());
        *current = limit;
        let mut woken = Vec::new();
        for mut shard in self.locked_shards() {
            shard.limit = limit;
            let common = shard.keys.iter().filter(|(key, _)| !shard.own_limits.contains_key(key));
            woken.extend(common.flat_map(|(_, (limiter, _))| limiter.0.change_limit(limit)));
        }
        drop(current);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Gives one key a limit of its own, or with `None` puts it back on the common one. Either is a change as in
    /// [`ConcurrencyLimiter::set_limit`]. A key's own limit is kept until you put it back.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let hosts = KeyedConcurrencyLimiter::<String>::new(4);
    /// hosts.set_key_limit("fragile.example", Some(1));
    /// assert_eq!((hosts.key_limit("fragile.example"), hosts.key_limit("example.com")), (1, 4));
    /// ```
    pub fn set_key_limit<Q>(&self, key: &Q, limit: Option<u64>)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let mut shard = locked(self.shard_of(key).lock());
        match limit {
            Some(limit) => shard.own_limits.insert(key.to_owned(), limit),
            None => shard.own_limits.remove(key),
        };
        let woken =
            shard.keys.get(key).map(|(limiter, _)| limiter.0.change_limit(shard.limit_of(key)));
        drop(shard);
        woken.into_iter().flatten().for_each(Waker::wake);
    }

    /// The limit that one key is under, which is its own or else the common one.
    #[must_use]
    pub fn key_limit<Q>(&self, key: &Q) -> u64
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        locked(self.shard_of(key).lock()).limit_of(key)
    }

    /// The key's tokens that are free. This stores nothing.
    #[must_use]
    pub fn remaining<Q>(&self, key: &Q) -> u64
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let shard = locked(self.shard_of(key).lock());
        shard.keys.get(key).map_or_else(|| shard.limit_of(key), |(limiter, _)| limiter.remaining())
    }

    /// Stores the key if need be, and gives a permit for none of its tokens.
    fn enter<Q>(&self, key: &Q) -> KeyedPermit<K>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let shard = self.shard_of(key).clone();
        let owned = key.to_owned();
        let mut guard = locked(shard.lock());
        let limit = guard.limit_of(key);
        let (limiter, users) = match guard.keys.get_mut(key) {
            Some(held) => held,
            None => guard
                .keys
                .entry(key.to_owned())
                .or_insert((ConcurrencyLimiter::new(limit).into(), 0)),
        };
        *users += 1;
        let limiter = limiter.clone();
        drop(guard);
        KeyedPermit { shard, key: owned, limiter, n: 0 }
    }

    fn shard_of<Q: Hash + ?Sized>(&self, key: &Q) -> &Arc<CachePadded<Mutex<PermitShard<K>>>> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }
}

impl<K: Hash + Eq> PermitShard<K> {
    fn limit_of<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> u64
    where
        K: Borrow<Q>,
    {
        self.own_limits.get(key).copied().unwrap_or(self.limit)
    }
}

impl<K: Hash + Eq> KeyedPermit<K> {
    fn holding(mut self, n: u64) -> Self {
        self.n = n;
        self
    }
}

impl<K: Hash + Eq> Drop for KeyedPermit<K> {
    fn drop(&mut self) {
        self.limiter.0.give_back(self.n);
        let keys = &mut locked(self.shard.lock()).keys;
        let Some((_, users)) = keys.get_mut(&self.key) else { return };
        *users -= 1;
        if *users == 0 {
            keys.remove(&self.key);
            if keys.capacity() > 8 * keys.len() + 16 {
                keys.shrink_to(2 * keys.len());
            }
        }
    }
}

impl<K> fmt::Debug for KeyedConcurrencyLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedConcurrencyLimiter")
            .field("limit", &self.limit())
            .field("len", &self.len())
            .finish()
    }
}

impl<K: Hash + Eq> fmt::Debug for KeyedPermit<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedPermit").field("n", &self.n).finish_non_exhaustive()
    }
}
