//! One key's bucket, and all that can be done with it.

#[cfg(feature = "_named")]
use super::class::Plan;
use super::lookup::Lookup;
use super::map::Map;
use super::schedule::shard_of;
use crate::bucket::cas::Outcome;
use crate::bucket::{Denied, Level, Purpose, Status, Update};
use crate::clock::Stopwatch;
use crate::limiter::all::{Member, Sealed};
use crate::limiter::pieces::LongTake;
use crate::quota::{Quota, nanos};
use crate::sync::locked;
use crate::wait::{self, Line, LineCount, Lined, Waitable};
use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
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
pub struct Key<'a, K, Q: ?Sized = K>(pub(super) Lookup<'a, K, Q>);

impl<'a, K, Q> Key<'a, K, Q>
where
    K: Hash + Eq + Clone + Send + Sync + 'static + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    #[inline]
    pub(crate) fn new(map: &'a Map<K>, key: &'a Q) -> Self {
        Self(Lookup { map, key, hash: map.hasher.hash_one(key), plan: None })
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

    /// Gives `n` tokens back, stopping at the burst.
    pub fn refund(&self, n: u64) {
        self.give(|level| level.refund(n));
    }

    /// Fills the bucket, ends any pause, and forgives any debt and what it used under earlier quotas.
    pub fn reset(&self) {
        let Lookup { map, key, hash, .. } = self.0;
        let woken = self.change_pause(|| map.write(self.shard(), |it| it.forget(hash, key)));
        self.refund(u64::MAX);
        woken.into_iter().for_each(Waker::wake);
    }

    /// [`RateLimiter::pause_for`](crate::RateLimiter::pause_for) for this key. It is held until the
    /// pause is over, and past the limiter's `max_keys` it is among the last to be replaced.
    pub fn pause_for(&self, duration: Duration) {
        if !duration.is_zero() {
            let end = self.0.map.stopwatch.elapsed().saturating_add(nanos(duration));
            self.change_pause(|| self.0.pause_until(end)).into_iter().for_each(Waker::wake);
        }
    }

    /// [`RateLimiter::acquire`](crate::RateLimiter::acquire) for this key, which has its own line.
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place and costs no tokens, as with a `RateLimiter`.
    ///
    /// # Errors
    /// At once, if no wait would help.
    #[cfg(feature = "_async")]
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
    #[cfg(feature = "_async")]
    pub async fn acquire_timeout(&self, n: u64, timeout: Duration) -> Result<Status, Denied> {
        wait::Acquire::new(self, n, Some(timeout)).await
    }

    /// [`RateLimiter::acquire_blocking`](crate::RateLimiter::acquire_blocking) for this key.
    ///
    /// # Errors
    /// At once, if no wait would help.
    pub fn acquire_blocking(&self, n: u64) -> Result<Status, Denied> {
        wait::block(self, n, None)
    }

    /// [`acquire_blocking`](Self::acquire_blocking) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met.
    pub fn acquire_blocking_timeout(&self, n: u64, timeout: Duration) -> Result<Status, Denied> {
        wait::block(self, n, Some(timeout))
    }

    /// [`RateLimiter::acquire_in_pieces`](crate::RateLimiter::acquire_in_pieces) for this key.
    ///
    /// # Cancel safety
    /// Dropping the future gives back what has not refilled of the pieces that it has paid.
    ///
    /// # Errors
    /// As soon as the rest can never be paid.
    #[cfg(feature = "_async")]
    pub async fn acquire_in_pieces(&self, n: u64) -> Result<Status, Denied>
    where
        Q: Sync,
    {
        LongTake::new(self, n).wait().await
    }

    /// [`RateLimiter::acquire_in_pieces_blocking`](crate::RateLimiter::acquire_in_pieces_blocking) for
    /// this key.
    ///
    /// # Errors
    /// As soon as the rest can never be paid.
    pub fn acquire_in_pieces_blocking(&self, n: u64) -> Result<Status, Denied>
    where
        Q: Sync,
    {
        LongTake::new(self, n).block()
    }

    /// Gives this key a quota of its own, or with `None` puts it back on the common one. Either way
    /// its tokens follow the rule of [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). A
    /// key with its own quota is held until you put it back, even past the limiter's `max_keys`.
    pub fn set_quota(&self, quota: Option<Quota>) {
        let mut woken = Vec::new();
        let mut lines = locked(self.0.map.locks[self.shard()].lines.lock());
        self.0.map.write(self.shard(), |writer| {
            let own = quota.map(|quota| self.0.map.new_class(quota, true));
            let to = own.as_ref().unwrap_or(writer.class_of(None));
            writer.change_key((self.0.hash, self.0.key), to, |contents, from, to| {
                self.0.map.change_with_line(
                    lines.get_mut(self.0.key),
                    contents,
                    from,
                    to,
                    &mut woken,
                )
            });
        });
        drop(lines);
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
        Self(Lookup { plan: Some(plan), ..self.0 })
    }

    /// Says when the tokens that a sliding window owes were taken.
    #[cfg(feature = "redis")]
    pub(crate) fn set_slices(&self, slices: crate::bucket::Slices) {
        self.0.map.write(self.shard(), |writer| {
            let held = writer.get(self.0.hash, self.0.key);
            if let Some(held) = held.filter(|held| held.class.terms.has_ring()) {
                writer.reclassify((self.0.hash, &held), held.class.terms, |contents| {
                    let history = Some(crate::bucket::History::new(&contents.level, slices));
                    crate::bucket::Contents { history, ..contents }
                });
            }
        });
    }

    #[inline]
    fn shard(&self) -> usize {
        shard_of(self.0.hash)
    }

    /// Runs `change` and tells the key's line, all under that line's lock. Returns whom to wake.
    fn change_pause(&self, change: impl FnOnce()) -> Vec<Waker> {
        let mut lines = locked(self.0.map.locks[self.shard()].lines.lock());
        change();
        lines.get_mut(self.0.key).map(|line| line.pause_changed(self)).unwrap_or_default()
    }

    /// Counts or stops counting the key as one that has waiters, and so is never replaced.
    fn set_waited_on(&self, is_waited_on: bool) {
        let waited_on = &mut locked(self.0.map.locks[self.shard()].writer.lock()).waited_on;
        let keys = waited_on.remove(&self.0.hash).unwrap_or(0);
        match if is_waited_on { keys + 1 } else { keys - 1 } {
            0 => waited_on.shrink_to(waited_on.len() * 4),
            keys => _ = waited_on.insert(self.0.hash, keys),
        }
    }
}

impl<K, Q> Update for Key<'_, K, Q>
where
    K: Hash + Eq + Clone + Send + Sync + 'static + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    #[inline(always)]
    fn update_for<T>(
        &self,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Outcome<T> {
        self.0.update(purpose, operation)
    }
}

impl<K, Q> Waitable for Key<'_, K, Q>
where
    K: Hash + Eq + Clone + Send + Sync + 'static + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    fn stopwatch(&self) -> &Stopwatch {
        &self.0.map.stopwatch
    }

    #[inline]
    fn line_count(&self) -> &LineCount {
        &self.0.map.shards[self.shard()].line_count
    }

    fn key_hash(&self) -> u64 {
        self.0.hash
    }

    fn boxed_key(&self) -> Box<dyn Any> {
        Box::new(self.0.key.to_owned())
    }

    fn is_key(&self, key: &dyn Any) -> bool {
        key.downcast_ref::<K>().is_some_and(|key| key.borrow() == self.0.key)
    }

    fn lock_line<T>(&self, visit: impl FnOnce(&mut Option<Box<Line>>) -> T) -> T {
        let mut lines = locked(self.0.map.locks[self.shard()].lines.lock());
        let (key, mut line) = lines.remove_entry(self.0.key).unzip();
        let has_waiters =
            |line: &Option<Box<Line>>| line.as_ref().is_some_and(|it| it.has_waiters());
        if !has_waiters(&line) {
            self.set_waited_on(true);
        }
        let result = visit(&mut line);
        if !has_waiters(&line) {
            self.set_waited_on(false);
        }
        if let Some(line) = line {
            lines.insert(key.unwrap_or_else(|| self.0.key.to_owned()), line);
        }
        result
    }
}

impl<K, Q> Sealed for Key<'_, K, Q>
where
    K: Hash + Eq + Clone + Send + Sync + 'static + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + Sync + ?Sized,
{
    fn as_member(&self) -> &dyn Member {
        self
    }

    fn as_lined(&self) -> &dyn Lined {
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
        f.debug_tuple("Key").field(&self.0.key).finish()
    }
}
