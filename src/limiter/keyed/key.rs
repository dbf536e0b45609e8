//! One key's bucket, and all that can be done with it.

use super::change::{change_key, forget_past};
use super::lookup::Lookup;
use super::map::Map;
#[cfg(feature = "_named")]
use super::plan::Assignment;
use super::probe::{Probe, Storable};
use super::schedule::SHARDS;
use crate::bucket::cas::WordOutcome;
use crate::bucket::{Gate, Level, Operation, Outcome, Outlook};
use crate::clock::Stopwatch;
use crate::limiter::calls::bucket_calls;
use crate::quota::Quota;
use crate::sync::locked;
use crate::wait::{BucketAccess, Line, LineCount};
use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;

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
        Self(Lookup { map, probe: Probe::new(key, &map.hasher), assignment: None })
    }

    bucket_calls!(|self| *self);

    /// The quota that this key is under, which is its own or else the common one.
    pub fn quota(&self) -> Quota {
        let Lookup { map, probe, assignment } = self.0;
        let writer = map.write(self.shard());
        writer.get(probe).map_or(writer.plan_of(assignment), |held| held.plan).terms.quota
    }

    /// Gives this key a quota of its own, or with `None` puts it back on the common one. Either way
    /// its tokens follow the rule of [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). A
    /// key with its own quota is held until you put it back, even past the limiter's `max_keys`.
    pub fn set_quota(&self, quota: Option<Quota>) {
        self.set_quota_quietly(quota);
        self.tell_line(0);
    }

    /// [`set_quota`](Self::set_quota) for a caller that holds a lock, and will tell the line itself.
    pub(crate) fn set_quota_quietly(&self, quota: Option<Quota>) {
        let Lookup { map, probe, .. } = self.0;
        let mut writer = map.write(self.shard());
        let plan = quota.map_or_else(|| writer.plan_of(None).clone(), |it| map.new_plan(it, true));
        change_key(&mut writer, probe, &plan);
    }

    #[cfg(feature = "_named")]
    #[inline]
    pub(crate) fn assigned(self, assignment: Assignment<'a>) -> Self {
        Self(Lookup { assignment: Some(assignment), ..self.0 })
    }

    /// Says when the tokens that a sliding window owes were taken.
    #[cfg(feature = "redis")]
    pub(crate) fn set_slices(&self, slices: crate::bucket::Slices) {
        let mut writer = self.0.map.write(self.shard());
        if let Some(held) = writer.tables().find(self.0.probe).filter(|held| held.ring.is_some()) {
            writer.move_key(&held, |_, contents| {
                let history = Some(crate::bucket::History::new(&contents.level, slices));
                (crate::bucket::Contents { history, ..contents }, held.plan.clone())
            });
        }
    }

    /// Shows `choose` the bucket, and applies any operation that it gives, with one search and one reading of the
    /// clock. The two are not one atomic step, so the operation must be one that is never refused. It gives `None`,
    /// having changed nothing, if the key is not held as a plain word or `choose` gives none.
    #[inline(always)]
    pub(crate) fn try_look_and_adjust<T>(
        &self,
        choose: impl FnOnce(Level) -> Option<(T, Option<Operation>)>,
    ) -> Option<T> {
        let (answer, unapplied) = self.0.try_look_and_adjust(choose)?;
        if let Some(operation) = unapplied {
            self.adjust_after_all(operation);
        }
        Some(answer)
    }

    #[cold]
    #[inline(never)]
    fn adjust_after_all(self, operation: Operation) {
        self.adjust(operation);
    }

    #[inline]
    fn shard(&self) -> usize {
        self.0.probe.shard()
    }

    /// Counts or stops counting the key as one that has waiters, and so is never replaced.
    fn set_waited_on(&self, is_waited_on: bool) {
        let waited_on = &mut self.0.map.write(self.shard()).state.waited_on;
        let hash = self.0.probe.hash as u32;
        let keys = waited_on.remove(&hash).unwrap_or(0);
        match if is_waited_on { keys + 1 } else { keys - 1 } {
            // A tree that has been emptied keeps a node.
            0 if waited_on.is_empty() => waited_on.clear(),
            0 => {}
            keys => _ = waited_on.insert(hash, keys),
        }
    }
}

/// Call it after a change that can reach any key of a map.
pub(crate) fn tell_every_line<K: Storable>(map: &Map<K>) {
    let keys = (0..SHARDS).flat_map(|shard| map.keys_in_line(shard));
    keys.for_each(|key| Key::new(map, &key).tell_line(0));
}

impl<K, Q> BucketAccess for Key<'_, K, Q>
where
    K: Hash + Eq + Clone + Send + Sync + 'static + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    #[inline(always)]
    fn try_plain(&self, operation: Operation) -> Option<WordOutcome<u64>> {
        self.0.try_plain(operation)
    }

    /// The general way gets a copy of the key, so that the first try can keep its values in registers.
    #[inline(always)]
    fn apply(&self, operation: &Operation, found: &mut Option<Outlook>) -> Outcome {
        Lookup { ..self.0 }.apply(operation, found)
    }

    fn change_gate(&self, change: &dyn Fn(Gate) -> Gate) {
        self.0.change_gate(change);
    }

    fn forget_past(&self) {
        let mut writer = self.0.map.write(self.shard());
        if let Some(held) = writer.tables().find(self.0.probe) {
            forget_past(&mut writer, &held);
        }
    }

    fn stopwatch(&self) -> &Stopwatch {
        &self.0.map.stopwatch
    }

    #[inline]
    fn line_count(&self) -> &LineCount {
        &self.0.map.line_counts[self.shard()]
    }

    fn key_hash(&self) -> u64 {
        self.0.probe.hash
    }

    fn boxed_key(&self) -> Box<dyn Any> {
        Box::new(self.0.probe.key.to_owned())
    }

    fn has_key(&self, key: &dyn Any) -> bool {
        key.downcast_ref::<K>().is_some_and(|key| key.borrow() == self.0.probe.key)
    }

    fn lock_line(&self, visit: &mut dyn FnMut(&mut Option<Box<Line>>)) {
        let mut lines = locked(self.0.map.locks[self.shard()].lines.lock());
        lines.visit(self.0.probe.key, |line| {
            let had_waiters = line.as_deref().is_some_and(Line::has_waiters);
            visit(line);
            if line.as_deref().is_some_and(Line::has_waiters) != had_waiters {
                self.set_waited_on(!had_waiters);
            }
        });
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
        f.debug_tuple("Key").field(&self.0.probe.key).finish()
    }
}
