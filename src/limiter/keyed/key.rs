//! One key's bucket, and the way from the key to its word.

use super::class::Plan;
use super::map::{Map, Shard, change_with_line};
use crate::bucket::{Denied, Level, Status, Update, cas};
use crate::clock::Stopwatch;
use crate::limiter::all::{Member, Sealed};
use crate::quota::Quota;
use crate::sync::locked;
use crate::wait::{self, Line, LineCount, Waitable};
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

/// One key of a [`KeyedLimiter`](crate::KeyedLimiter), with the calls of a
/// [`RateLimiter`](crate::RateLimiter). It is also a [`Bucket`](crate::Bucket). The key is hashed
/// once, however many calls follow.
///
/// ```
/// # use atomic_limiter::*;
/// let users = KeyedLimiter::<String>::new(Quota::per_hour(10));
/// let alice = users.key("alice");
/// alice.try_acquire(4)?;
/// alice.refund(1);
/// assert_eq!(alice.status().remaining(), 7);
/// # Ok::<(), Denied>(())
/// ```
#[must_use]
pub struct Key<'a, K, Q: ?Sized = K> {
    map: &'a Map<K>,
    key: &'a Q,
    hash: u64,
    /// The plan to move the key to, if it is on another.
    plan: Option<Plan<'a>>,
    /// Whether operations leave no trace unless the key has a word of its own.
    only_if_held: bool,
}

impl<'a, K, Q> Key<'a, K, Q>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    #[inline]
    pub(crate) fn new(map: &'a Map<K>, key: &'a Q) -> Self {
        Self { map, key, hash: map.hasher.hash_one(key), plan: None, only_if_held: false }
    }

    /// Takes `n` tokens now, or none. A known key costs no allocation.
    ///
    /// # Errors
    /// If the tokens are not there.
    #[inline(always)]
    pub fn try_acquire(&self, n: u64) -> Result<Status, Denied> {
        self.take(n).map(|level| level.status())
    }

    /// Takes as many of `n` tokens as there are, and returns how many that was.
    pub fn acquire_up_to(&self, n: u64) -> u64 {
        self.take_up_to(n, false)
    }

    /// [`RateLimiter::charge`](crate::RateLimiter::charge) for this key.
    pub fn charge(&self, n: u64) -> u64 {
        n - self.take_up_to(n, true)
    }

    /// Looks at the bucket. This stores nothing.
    #[must_use]
    pub fn status(&self) -> Status {
        self.look().status()
    }

    /// Gives `n` tokens back, stopping at the burst. It does nothing for a key that is not held, so
    /// it never credits an overflow bucket that others share.
    pub fn refund(&self, n: u64) {
        Self { only_if_held: true, ..*self }.give(|level| level.refund(n));
    }

    /// Fills the bucket, and forgives any debt and what it used under earlier quotas. Like a
    /// refund, it is for keys that are held.
    pub fn reset(&self) {
        locked(self.shard().table.write()).forget(self.hash, self.key);
        self.refund(u64::MAX);
    }

    /// [`RateLimiter::acquire`](crate::RateLimiter::acquire) for this key, which has its own line.
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place and costs no tokens, as with a `RateLimiter`.
    ///
    /// # Errors
    /// At once, if no wait would help.
    #[cfg(feature = "tokio")]
    pub async fn acquire(&self, n: u64) -> Result<Status, Denied> {
        wait::Acquire::new(self, n, None).await
    }

    /// [`acquire`](Self::acquire) with a deadline, `timeout` from its first poll.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met.
    #[cfg(feature = "tokio")]
    pub async fn acquire_timeout(&self, n: u64, timeout: Duration) -> Result<Status, Denied> {
        wait::Acquire::new(self, n, Some(timeout)).await
    }

    /// [`RateLimiter::acquire_blocking`](crate::RateLimiter::acquire_blocking) for this key.
    ///
    /// # Errors
    /// At once, if no wait would help.
    pub fn acquire_blocking(&self, n: u64) -> Result<Status, Denied> {
        wait::block(self, n, false, None).map(|(level, _)| level.status())
    }

    /// [`acquire_blocking`](Self::acquire_blocking) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met.
    pub fn acquire_blocking_timeout(&self, n: u64, timeout: Duration) -> Result<Status, Denied> {
        wait::block(self, n, false, Some(timeout)).map(|(level, _)| level.status())
    }

    /// Gives this key a quota of its own, or with `None` puts it back on the common one. Either way
    /// its tokens follow the rule of [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). A
    /// key with its own quota is held until you put it back, even past the limiter's `max_keys`.
    pub fn set_quota(&self, quota: Option<Quota>) {
        let mut woken = Vec::new();
        {
            let mut lines = locked(self.shard().lines.lock());
            let mut table = locked(self.shard().table.write());
            let to = match quota {
                Some(quota) => self.map.new_class(quota, true),
                None => table.class_of(None).clone(),
            };
            let elapsed = self.map.stopwatch.elapsed();
            table.change_key((self.hash, self.key), &to, elapsed, |level, from, to| {
                change_with_line(lines.get_mut(self.key), level, from, to, &mut woken)
            });
        }
        woken.into_iter().for_each(Waker::wake);
    }

    /// A wait that the loom models poll by hand. It gives `None` until it has an answer.
    #[cfg(atomic_limiter_loom)]
    pub fn waiter(self, n: u64) -> impl FnMut() -> Option<bool> {
        wait::Waiter::by_hand(Box::new(self), n)
    }

    #[cfg(feature = "_named")]
    #[inline]
    pub(crate) fn on_plan(self, plan: Plan<'a>) -> Self {
        Self { plan: Some(plan), ..self }
    }

    #[inline]
    fn shard(&self) -> &Shard<K> {
        self.map.shard(self.hash)
    }

    /// Sweeps a shard if that was due at the time of an update, whose outcome it passes on.
    #[inline(always)]
    fn sweep_after<T>(&self, outcome: Result<(Level, T), Level>) -> Result<(Level, T), Level> {
        match outcome {
            Ok((level, result)) => {
                self.map.sweep_if_due(level.elapsed);
                Ok((level, result))
            }
            Err(level) => {
                self.map.sweep_if_due(level.elapsed);
                Err(level)
            }
        }
    }

    /// `update` for a key that a moment ago was not held, or was on another plan.
    #[inline(never)]
    fn update_exclusively<T>(
        &self,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> Result<(Level, T), Level> {
        let Self { map, key, hash, plan, .. } = *self;
        let mut table = locked(self.shard().table.write());
        let elapsed = map.stopwatch.elapsed();
        let is_latest = plan.is_some_and(|plan| plan.edition == map.edition.load(Relaxed));
        if is_latest && table.get(hash, key, elapsed).is_some() {
            let to = table.class_of(plan).clone();
            table.change_key((hash, key), &to, elapsed, |level, from, to| from.change(level, to));
        }
        if let Some((word, scale)) = table.find(hash, key, None) {
            return cas::update(word, || Some(elapsed), move |_, _| Some(*scale), operation);
        }
        let (before, class) = table.newcomer(hash, table.class_of(plan), elapsed);
        let (after, result) = operation(before).ok_or(before)?;
        if self.only_if_held || after.owed == before.owed {
            return Ok((after, result));
        }
        if map.admit_key(&class.group) {
            let class = (!table.is_common(class)).then(|| class.clone());
            table.insert(hash, key.to_owned(), &after, class);
        } else {
            let class = class.clone();
            table.set_overflow(hash, &after, class);
            if after.owed > before.owed {
                map.count_overflow();
            }
        }
        Ok((after, result))
    }
}

impl<K, Q> Update for Key<'_, K, Q>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    #[inline(always)]
    fn update<T>(
        &self,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> Result<(Level, T), Level> {
        let (table, stopwatch) = (locked(self.shard().table.read()), &self.map.stopwatch);
        let Some((word, scale)) = table.find(self.hash, self.key, self.plan) else {
            drop(table);
            return self.sweep_after(self.update_exclusively(operation));
        };
        let now = move || stopwatch.checked_elapsed();
        let outcome = cas::update(word, now, move |_, _| Some(*scale), operation);
        drop(table);
        self.sweep_after(outcome)
    }
}

impl<K, Q> Waitable for Key<'_, K, Q>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    fn stopwatch(&self) -> &Stopwatch {
        &self.map.stopwatch
    }

    #[inline]
    fn line_count(&self) -> &LineCount {
        &self.shard().line_count
    }

    fn key_hash(&self) -> u64 {
        self.hash
    }

    fn lock_line<T>(&self, visit: impl FnOnce(&mut Option<Box<Line>>) -> T) -> T {
        let mut lines = locked(self.shard().lines.lock());
        let (key, mut line) = lines.remove_entry(self.key).unzip();
        let result = visit(&mut line);
        if let Some(line) = line {
            lines.insert(key.unwrap_or_else(|| self.key.to_owned()), line);
        }
        result
    }
}

impl<K, Q> Sealed for Key<'_, K, Q>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    fn as_member(&self) -> &dyn Member {
        self
    }
}

impl<K, Q: ?Sized> Clone for Key<'_, K, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, Q: ?Sized> Copy for Key<'_, K, Q> {}

impl<K, Q: fmt::Debug + ?Sized> fmt::Debug for Key<'_, K, Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.key).finish()
    }
}
