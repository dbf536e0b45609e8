//! A bucket for each key, in bounded memory.

mod key;
mod sweep;
mod table;

pub use key::Key;

use crate::access::Access;
use crate::clock::Stopwatch;
use crate::level::Level;
use crate::scale::Scale;
use crate::sync::{AtomicU64, Mutex, RwLock, locked};
use crate::wait::{Hold, Line, Waiter, Waiting};
use crate::{Clock, Denied, Quota, Status};
use ahash::RandomState;
use crossbeam_utils::CachePadded;
use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;
use sweep::Schedule;
use table::Table;

/// Enough that rebuilding one shard of five million keys takes about a millisecond.
const SHARDS: usize = if cfg!(atomic_limiter_loom) { 1 } else { 128 };

pub(crate) const DEFAULT_MAX_KEYS: usize = 5_000_000;

/// A bucket for each user, address or API key.
///
/// ```
/// use atomic_limiter::{KeyedLimiter, Quota};
///
/// let users = KeyedLimiter::<String>::new(Quota::per_minute(1));
/// assert!(users.try_acquire("alice", 1).is_ok());
/// assert!(users.try_acquire("alice", 1).is_err());
/// assert!(users.try_acquire("bob", 1).is_ok());
/// ```
///
/// # Memory
///
/// A key is stored when it first owes a token, and costs its own size plus one word. A full bucket
/// is the same as none, so keys leave once they have refilled: calls on any key pay for that in
/// passing, with no thread and nothing for you to call. A key that owes is never dropped.
///
/// At most [`max_keys`](Self::max_keys) are held. Past that, those held carry on exactly, and new
/// keys share 65,536 overflow buckets by a randomly keyed hash. They are never admitted too often,
/// but may be refused early. [`overflowed`](Self::overflowed) shows when that happens.
///
/// # Locks
///
/// Keys are spread over 128 shards. A take on a known key holds its shard's read lock around the
/// usual CAS. A key that is not held takes that shard's write lock. About once in 8 ms, one call
/// also takes the write lock of one shard to sweep it. Waiting takes a mutex of the key's shard.
pub struct KeyedLimiter<K> {
    shards: Box<[CachePadded<Shard<K>>; SHARDS]>,
    hasher: RandomState,
    stopwatch: Stopwatch,
    schedule: Schedule,
    counts: CachePadded<Counts>,
    /// The quota, and how many scales have been made. Held for the length of a change.
    control: Mutex<(Quota, u64)>,
}

struct Shard<K> {
    table: RwLock<Table<K>>,
    /// Locked before `table` by whoever needs both.
    lines: Mutex<HashMap<K, Line>>,
    waiting: Waiting,
}

/// These guard no other data, so `Relaxed` is enough.
struct Counts {
    held: AtomicU64,
    max: AtomicU64,
    overflowed: AtomicU64,
}

impl<K: Hash + Eq> KeyedLimiter<K> {
    /// Gives every key a full bucket of `quota`, on the [default clock](Clock).
    pub fn new(quota: Quota) -> Self {
        Self::with_clock(quota, Clock::default())
    }

    /// Gives every key a full bucket of `quota`, on the given clock.
    pub fn with_clock(quota: Quota, clock: Clock) -> Self {
        let scale = Scale::new(quota, 0);
        let shard = |_| {
            let table = RwLock::new(Table::new(scale));
            CachePadded::new(Shard {
                table,
                lines: Mutex::new(HashMap::new()),
                waiting: Waiting::new(),
            })
        };
        Self {
            shards: Box::new(std::array::from_fn(shard)),
            // Loom replays each schedule, so its tables must be laid out the same every time.
            hasher: if cfg!(atomic_limiter_loom) {
                RandomState::with_seeds(1, 2, 3, 4)
            } else {
                RandomState::new()
            },
            stopwatch: Stopwatch::start(clock),
            schedule: Schedule::new(),
            counts: CachePadded::new(Counts {
                held: AtomicU64::new(0),
                max: AtomicU64::new(DEFAULT_MAX_KEYS as u64),
                overflowed: AtomicU64::new(0),
            }),
            control: Mutex::new((quota, 0)),
        }
    }

    /// Sets how many keys may be held at once. The default is five million.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let limiter = KeyedLimiter::<u32>::new(Quota::per_hour(5)).max_keys(2);
    /// (0..3).for_each(|key| assert!(limiter.try_acquire(&key, 1).is_ok()));
    /// assert_eq!((limiter.len(), limiter.overflowed()), (2, 1));
    /// ```
    #[must_use]
    pub fn max_keys(self, keys: usize) -> Self {
        self.set_max_keys(keys);
        self
    }

    pub(crate) fn set_max_keys(&self, keys: usize) {
        self.counts.max.store(keys as u64, Relaxed);
    }

    /// One key's bucket, for [`try_acquire_all`](crate::try_acquire_all). This stores nothing.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let users = KeyedLimiter::<String>::new(Quota::per_second(10));
    /// let everyone = RateLimiter::new(Quota::per_second(1_000));
    /// assert!(try_acquire_all([(&users.key("alice"), 1), (&everyone, 1)]).is_ok());
    /// ```
    #[inline]
    pub fn key<'a, Q>(&'a self, key: &'a Q) -> Key<'a, K, Q>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        Key::new(self, key)
    }

    /// Takes `n` of the key's tokens now, or none. A known key costs no allocation.
    ///
    /// # Errors
    /// If the tokens are not there.
    #[inline]
    pub fn try_acquire<Q>(&self, key: &Q, n: u64) -> Result<Status, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.key(key).update(move |level| level.take(n)).map(|level| level.status())
    }

    /// [`RateLimiter::acquire_up_to`](crate::RateLimiter::acquire_up_to) for one key.
    pub fn acquire_up_to<Q>(&self, key: &Q, n: u64) -> u64
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.key(key).take_up_to(n, false)
    }

    /// [`RateLimiter::charge`](crate::RateLimiter::charge) for one key.
    pub fn charge<Q>(&self, key: &Q, n: u64) -> u64
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        n - self.key(key).take_up_to(n, true)
    }

    /// Looks at the key's bucket. This stores nothing.
    pub fn status<Q>(&self, key: &Q) -> Status
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.key(key).look().status()
    }

    /// Gives `n` tokens back to the key, stopping at the burst. It does nothing for a key that is
    /// not held, so it never credits an overflow bucket that others share.
    pub fn refund<Q>(&self, key: &Q, n: u64)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.key(key).only_if_held().give(|level| level.refund(n));
    }

    /// Fills the key's bucket and forgives any debt. Like a refund, it is for keys that are held.
    pub fn reset<Q>(&self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.refund(key, u64::MAX);
    }

    /// [`RateLimiter::acquire`](crate::RateLimiter::acquire) for one key. Each key has its own line.
    ///
    /// # Errors
    /// At once, if no wait would help.
    #[cfg(feature = "tokio")]
    pub async fn acquire<Q>(&self, key: &Q, n: u64) -> Result<Status, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        Waiter::new(&self.key(key), n, None).into_future().await
    }

    /// [`acquire`](Self::acquire) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met.
    #[cfg(feature = "tokio")]
    pub async fn acquire_timeout<Q>(
        &self,
        key: &Q,
        n: u64,
        timeout: Duration,
    ) -> Result<Status, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        Waiter::new(&self.key(key), n, Some(timeout)).into_future().await
    }

    /// [`RateLimiter::acquire_blocking`](crate::RateLimiter::acquire_blocking) for one key.
    ///
    /// # Errors
    /// At once, if no wait would help.
    pub fn acquire_blocking<Q>(&self, key: &Q, n: u64) -> Result<Status, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        Waiter::new(&self.key(key), n, None).block()
    }

    /// [`acquire_blocking`](Self::acquire_blocking) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met.
    pub fn acquire_blocking_timeout<Q>(
        &self,
        key: &Q,
        n: u64,
        timeout: Duration,
    ) -> Result<Status, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        Waiter::new(&self.key(key), n, Some(timeout)).block()
    }

    /// The quota of keys that have none of their own.
    pub fn quota(&self) -> Quota {
        locked(self.control.lock()).0
    }

    /// Changes the quota of every key that has none of its own. Each keeps its tokens, as with
    /// [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). This visits every key held, one
    /// shard at a time.
    pub fn set_quota(&self, quota: Quota) {
        let mut woken = Vec::new();
        let mut control = locked(self.control.lock());
        if control.0 == quota {
            return;
        }
        *control = (quota, control.1 + 1);
        let scale = Scale::new(quota, control.1);
        for shard in self.shards.iter() {
            let mut lines = locked(shard.lines.lock());
            let mut table = locked(shard.table.write());
            table.rescale(scale, self.stopwatch.elapsed(), |key, level| {
                carry(lines.get_mut(key), level, scale)
            });
            woken.extend(lines.values().flat_map(|line| line.stirred_by(quota)));
        }
        drop(control);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Gives one key a quota of its own, or with `None` puts it back on the common one. It keeps
    /// its tokens either way. A key with its own quota is held until you put it back, even past
    /// [`max_keys`](Self::max_keys).
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let users = KeyedLimiter::<String>::new(Quota::per_minute(10));
    /// users.set_key_quota("alice", Some(Quota::per_minute(1_000)));
    /// assert!(users.try_acquire("alice", 500).is_ok());
    /// assert!(users.try_acquire("bob", 500).is_err());
    /// ```
    pub fn set_key_quota<Q>(&self, key: &Q, quota: Option<Quota>)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let hash = self.hasher.hash_one(key);
        let shard = self.shard(hash);
        let woken: Vec<Waker> = {
            let mut control = locked(self.control.lock());
            let mut lines = locked(shard.lines.lock());
            let mut table = locked(shard.table.write());
            if table.own_quota(hash, key) == quota {
                return;
            }
            control.1 += 1;
            let scale = quota.map_or(table.scale, |quota| Scale::new(quota, control.1));
            let elapsed = self.stopwatch.elapsed();
            let level = table.remove(hash, key, elapsed).unwrap_or_else(|| {
                self.counts.held.fetch_add(1, Relaxed);
                table.newcomer(hash, elapsed)
            });
            table.insert(
                hash,
                key.to_owned(),
                &carry(lines.get_mut(key), level, scale),
                quota,
                &self.hasher,
            );
            lines
                .get(key)
                .into_iter()
                .flat_map(|line| line.stirred_by(quota.unwrap_or(control.0)))
                .collect()
        };
        woken.into_iter().for_each(Waker::wake);
    }
}

impl<K> KeyedLimiter<K> {
    /// How many keys are held. That includes keys that have refilled but not yet been swept.
    pub fn len(&self) -> usize {
        self.counts.held.load(Relaxed) as usize
    }

    /// Whether no key is held.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many takes have been served from overflow buckets. If this grows, so should
    /// [`max_keys`](Self::max_keys), unless it is a flood.
    pub fn overflowed(&self) -> u64 {
        self.counts.overflowed.load(Relaxed)
    }

    /// The table uses a hash's lowest and highest bits, so shards go by the middle ones.
    #[inline]
    fn shard(&self, hash: u64) -> &Shard<K> {
        &self.shards[(hash >> 32) as usize % SHARDS]
    }
}

/// Moves a key's bucket to another scale, with the hold of whoever is first in its line.
fn carry(line: Option<&mut Line>, level: Level, scale: Scale) -> Level {
    let Some(line) = line else { return level.rescale(scale) };
    let next: Level;
    (next, line.hold) = Hold::carry(line.hold, level, scale);
    next
}

impl<K> fmt::Debug for KeyedLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedLimiter")
            .field("quota", &locked(self.control.lock()).0)
            .field("len", &self.len())
            .finish()
    }
}
