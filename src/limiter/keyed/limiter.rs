//! The limiter with a bucket for each key.

use super::batch::take_each;
use super::key::{Key, tell_every_line};
use super::map::Map;
use crate::bucket::{Denied, Status};
use crate::clock::{Clock, Stopwatch};
use crate::limiter::calls::bucket_calls;
use crate::quota::Quota;
use crate::wait::BucketAccess;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;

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
/// A key is stored when it first owes a token. A full bucket is the same as none, so a key leaves again once it has
/// been full for a while, which is 90 seconds at most. Calls on any key pay for that in passing, with no thread and
/// nothing for you to call. That needs about one call a second, or ten if millions of keys are held. A key that owes
/// is not swept, and that includes what it used under an earlier quota, for as long as a change back would count it.
///
/// | A key that is | Bytes in a large table as it grows, at most |
/// | --- | --- |
/// | An integer of up to 64 bits, or an `Ipv4Addr` | 48 |
/// | A `u128`, an `IpAddr` or an `Ipv6Addr` | 90 |
/// | Of any other type | About 70, twice its own size, and what it has on the heap |
/// | A `u64` with its own quota | About 250 |
/// | A `u64` under a sliding window | 256 |
/// | A `u64` that is paused, holds tokens for a waiter or remembers use under an earlier quota | About 340 |
///
/// The first two rows are the quickest too, so key by the integer itself and not by a type that wraps it. They hold
/// for keys on the common quota. A key that still owes when that quota becomes `unlimited` costs as the third row.
///
/// A table shrinks once half of its keys have left. An empty limiter takes 56 KB, and 4 KB more for each thread that
/// has used it.
///
/// At most [`max_keys`](Self::max_keys) are held, though you can give any number their own quota. The guide says what
/// happens [past that cap](crate::manual::guide#the-cap-on-keys).
///
/// # Locks
///
/// A take on a key that is held takes no lock, and writes nothing shared but that key's word, even while its table
/// grows. It waits only while that key changes its quota, or gains or loses a pause, a hold or a past. A take for an
/// `unlimited` key takes no lock either, even if the key is not held.
///
/// Keys are spread over 256 shards. A key that is not held takes its shard's lock, and so does
/// waiting. Past a cap of under 5,000 or so, a new key takes all 256 for a few microseconds. About
/// once in 16 ms, one call also sweeps a shard, if its lock is free.
///
/// Keys are cloned when a table grows, and any thread may drop them some time after they have left.
pub struct KeyedLimiter<K>(pub(super) Map<K>);

impl<K> KeyedLimiter<K> {
    /// Gives every key a full bucket of `quota`, on the [default clock](Clock).
    #[must_use]
    pub fn new(quota: Quota) -> Self {
        Self::with_clock(quota, Clock::default())
    }

    /// Gives every key a full bucket of `quota`, on the given clock.
    #[must_use]
    pub fn with_clock(quota: Quota, clock: Clock) -> Self {
        Self::on(quota, Stopwatch::start(clock))
    }

    /// Sets how many keys may be held at once. The default is five million. With zero, every take
    /// is refused.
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

    pub(crate) fn on(quota: Quota, stopwatch: Stopwatch) -> Self {
        Self(Map::new(quota, stopwatch))
    }

    pub(crate) fn set_max_keys(&self, keys: usize) {
        self.0.set_max_keys(keys);
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> KeyedLimiter<K> {
    /// One key's bucket, for several calls on it or for [`try_acquire_all`](crate::try_acquire_all).
    /// This stores nothing.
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
        Key::new(&self.0, key)
    }

    bucket_calls!(|self, key: &Q| self.key(key));

    /// Takes for many keys in one call, which is faster when they are not in the CPU's cache. Each
    /// take is a key and a number of tokens. `answer` gets the index of each in turn, with what
    /// [`try_acquire`](Self::try_acquire) would have said. Known keys cost no allocation.
    ///
    /// The takes are independent, and are made in order. Up to 32 share one read of the clock, and
    /// are all made before their answers are given.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let senders = KeyedLimiter::<String>::new(Quota::per_minute(1));
    /// let mut dropped = Vec::new();
    /// senders.try_acquire_each([("alice", 1), ("bob", 1), ("alice", 1)], |index, answer| {
    ///     if answer.is_err() {
    ///         dropped.push(index);
    ///     }
    /// });
    /// assert_eq!(dropped, [2]);
    /// ```
    #[inline]
    pub fn try_acquire_each<'a, Q>(
        &self,
        takes: impl IntoIterator<Item = (&'a Q, u64)>,
        answer: impl FnMut(usize, Result<Status, Denied>),
    ) where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized + 'a,
    {
        take_each(&self.0, takes.into_iter(), answer);
    }

    /// Lists the keys held, each with its status, in no order. That includes keys that have refilled
    /// but not yet been swept.
    ///
    /// It copies one shard at a time, and holds no lock between items. Takes carry on meanwhile. A
    /// key that is held throughout is listed exactly once.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let users = KeyedLimiter::<String>::new(Quota::per_day(2));
    /// users.try_acquire("alice", 2)?;
    /// users.try_acquire("bob", 1)?;
    /// let spent = users.entries().filter(|(_, status)| status.remaining() == 0);
    /// assert_eq!(spent.map(|(user, _)| user).collect::<Vec<_>>(), ["alice"]);
    /// # Ok::<(), Denied>(())
    /// ```
    pub fn entries(&self) -> impl Iterator<Item = (K, Status)> {
        self.0.entries()
    }

    /// Does the sweeping that a call would do, at this time on its stopwatch.
    #[cfg(any(feature = "client", atomic_limiter_loom))]
    pub(crate) fn sweep_if_due(&self, elapsed: u64) {
        self.0.sweep_if_due(elapsed);
    }

    /// The quota of keys that have none of their own.
    pub fn quota(&self) -> Quota {
        self.0.quota()
    }

    /// Changes the quota of every key that has none of its own, each by the rule of
    /// [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). This visits every key held, one
    /// shard at a time. For five million keys that takes about a second.
    pub fn set_quota(&self, quota: Quota) {
        self.0.set_quota(quota);
        tell_every_line(&self.0);
    }

    /// The quota that one key is under, which is its own or else the common one.
    pub fn key_quota<Q>(&self, key: &Q) -> Quota
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.key(key).quota()
    }

    /// Gives one key a quota of its own, or with `None` puts it back on the common one. See
    /// [`Key::set_quota`].
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let users = KeyedLimiter::<String>::new(Quota::per_minute(10));
    /// users.set_key_quota("alice", Some(Quota::per_minute(1_000)));
    /// assert!(users.try_acquire("alice", 500).is_ok());
    /// assert!(users.try_acquire("bob", 500).is_err());
    /// assert_eq!(users.key_quota("alice"), Quota::per_minute(1_000));
    /// ```
    pub fn set_key_quota<Q>(&self, key: &Q, quota: Option<Quota>)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.key(key).set_quota(quota);
    }
}

impl<K> KeyedLimiter<K> {
    /// How many keys are held. That includes keys that have refilled but not yet been swept.
    #[must_use]
    pub fn len(&self) -> usize {
        self.0.len() as usize
    }

    /// Whether no key is held.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many new keys have come past the cap, and so have replaced one that owed or been refused. If
    /// this grows, so should [`max_keys`](Self::max_keys), unless it is a flood.
    #[must_use]
    pub fn overflowed(&self) -> u64 {
        self.0.overflowed()
    }
}

impl<K> fmt::Debug for KeyedLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedLimiter")
            .field("quota", &self.0.quota())
            .field("len", &self.len())
            .finish()
    }
}
