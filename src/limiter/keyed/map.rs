//! All the keys of a limiter, spread over shards, and the changes that visit every one.

use super::class::{Class, Group};
use super::schedule::{ROUND, SHARDS, Schedule, shard_of};
use super::shard::{Locks, Shard, WriterState};
use super::words::Storable;
use super::writer::Writer;
use crate::bucket::{Status, Terms, cas};
use crate::clock::Stopwatch;
use crate::quota::Quota;
use crate::sync::{AtomicU64, Guard, Mutex, MutexGuard, free_retired, locked, try_locked};
use crate::wait::LineCount;
use ahash::RandomState;
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) const DEFAULT_MAX_KEYS: usize = 5_000_000;

pub(crate) struct Map<K> {
    pub(super) shards: Box<[Shard<K>; SHARDS]>,
    pub(super) locks: Box<[CachePadded<Locks<K>>; SHARDS]>,
    pub(super) hasher: RandomState,
    pub(super) stopwatch: Stopwatch,
    schedule: Schedule,
    /// The keys that are on no plan.
    pub(super) group: Arc<Group>,
    /// The latest list of plans. It is set before a reload moves any key, and read under the lock
    /// that a move takes, so `Relaxed` is enough.
    pub(crate) edition: AtomicU64,
    /// How long before time zero its windows are counted from, as an `i64`. Only a restore moves it, and only
    /// new classes read it, so `Relaxed` is enough.
    pub(super) shift: AtomicU64,
    counts: CachePadded<KeyCounts>,
    /// The common quota. It is locked for the length of a change.
    pub(super) quota: Mutex<Quota>,
}

/// These guard no other data, so `Relaxed` is enough.
struct KeyCounts {
    max_keys: AtomicU64,
    overflowed: AtomicU64,
    changes: AtomicU64,
}

impl<K> Map<K> {
    pub(crate) fn new(quota: Quota, stopwatch: Stopwatch) -> Self {
        // Loom replays each schedule, so its tables must be laid out the same every time.
        let hasher = if cfg!(atomic_limiter_loom) {
            RandomState::with_seeds(1, 2, 3, 4)
        } else {
            RandomState::new()
        };
        let group = Arc::new(Group::new(""));
        let common =
            Arc::new(Class { terms: Terms::new(quota, 0), group: group.clone(), is_own: false });
        let shards = Box::new(std::array::from_fn(|_| Shard::new()));
        let locks = Box::new(std::array::from_fn(|_| CachePadded::new(Locks::new(common.clone()))));
        let counts = CachePadded::new(KeyCounts {
            max_keys: AtomicU64::new(DEFAULT_MAX_KEYS as u64),
            overflowed: AtomicU64::new(0),
            changes: AtomicU64::new(0),
        });
        Self {
            shards,
            locks,
            hasher,
            stopwatch,
            schedule: Schedule::new(),
            group,
            edition: AtomicU64::new(0),
            shift: AtomicU64::new(0),
            counts,
            quota: Mutex::new(quota),
        }
    }

    pub(super) fn quota(&self) -> Quota {
        *locked(self.quota.lock())
    }

    #[inline]
    pub(super) fn line_count(&self, hash: u64) -> &LineCount {
        &self.shards[shard_of(hash)].line_count
    }

    /// The keys held that are on no plan.
    pub(crate) fn len(&self) -> u64 {
        self.group.held.load(Relaxed)
    }

    pub(crate) fn overflowed(&self) -> u64 {
        self.counts.overflowed.load(Relaxed)
    }

    pub(crate) fn set_max_keys(&self, keys: usize) {
        self.counts.max_keys.store(keys as u64, Relaxed);
    }

    /// Gives each new quota a number of its own, for [`Terms::new`].
    pub(super) fn count_change(&self) -> u64 {
        self.counts.changes.fetch_add(1, Relaxed) + 1
    }

    /// The terms of a new class.
    pub(crate) fn new_terms(&self, quota: Quota) -> Terms {
        self.align(Terms::new(quota, self.count_change()))
    }

    /// `terms` with this map's edges.
    pub(crate) fn align(&self, terms: Terms) -> Terms {
        terms.shifted(self.shift())
    }

    pub(super) fn shift(&self) -> i64 {
        self.shift.load(Relaxed) as i64
    }

    pub(super) fn new_class(&self, quota: Quota, is_own: bool) -> Arc<Class> {
        Arc::new(Class { terms: self.new_terms(quota), group: self.group.clone(), is_own })
    }

    /// Counts one more key in `group`, if it has room.
    pub(super) fn admit_key(&self, group: &Group) -> bool {
        let admit = |held, _| {
            Some(if held < self.counts.max_keys.load(Relaxed) {
                Ok((held + 1, ()))
            } else {
                Err(())
            })
        };
        cas::replace(&group.held, admit).is_ok()
    }

    /// Whether `group` is past the cap, even without the keys that have their own quota. That happens
    /// when such keys go back to the common one, or when the cap is lowered.
    pub(super) fn is_overfull(&self, group: &Group) -> bool {
        let keys = group.held.load(Relaxed).saturating_sub(group.own.load(Relaxed));
        keys > self.counts.max_keys.load(Relaxed)
    }

    pub(super) fn count_overflow(&self) {
        self.counts.overflowed.fetch_add(1, Relaxed);
    }

    /// Runs `visit` under a shard's lock.
    pub(super) fn write<T>(&self, shard: usize, visit: impl FnOnce(&mut Writer<'_, K>) -> T) -> T {
        self.write_with(shard, locked(self.locks[shard].writer.lock()), visit)
    }

    /// Runs `visit` under the locks of all the shards, which it takes in order.
    pub(super) fn write_all<T>(&self, visit: impl FnOnce(&[Writer<'_, K>]) -> T) -> T {
        let guard = Guard::new();
        let lock =
            |shard: usize| self.writer(shard, &guard, locked(self.locks[shard].writer.lock()));
        let writers: Vec<_> = (0..SHARDS).map(lock).collect();
        let (result, has_retired) =
            (visit(&writers), writers.iter().any(|it| it.has_retired.get()));
        drop(writers);
        drop(guard);
        if has_retired {
            free_retired();
        }
        result
    }

    /// Runs `visit` under a lock that is held already, and then frees the tables that it replaced.
    fn write_with<T>(
        &self,
        shard: usize,
        state: MutexGuard<'_, WriterState>,
        visit: impl FnOnce(&mut Writer<'_, K>) -> T,
    ) -> T {
        let guard = Guard::new();
        let mut writer = self.writer(shard, &guard, state);
        let (result, has_retired) = (visit(&mut writer), writer.has_retired.get());
        drop(writer);
        drop(guard);
        if has_retired {
            free_retired();
        }
        result
    }

    pub(super) fn writer<'g>(
        &'g self,
        shard: usize,
        guard: &'g Guard,
        state: MutexGuard<'g, WriterState>,
    ) -> Writer<'g, K> {
        let (Self { hasher, stopwatch, .. }, shard) = (self, &self.shards[shard]);
        Writer { shard, state, guard, hasher, stopwatch, has_retired: Cell::new(false) }
    }
}

impl<K: Storable> Map<K> {
    /// Changes the common quota, one shard at a time. The caller must then tell every line.
    pub(crate) fn set_quota(&self, quota: Quota) {
        let mut current = locked(self.quota.lock());
        if std::mem::replace(&mut *current, quota) == quota {
            return;
        }
        let common = self.new_class(quota, false);
        self.change_classes(|class| class.is_in(&common.group).then_some(&common));
    }

    /// Moves keys to the classes that `target` gives, within their groups.
    pub(crate) fn change_classes<'a>(&self, target: impl Fn(&Class) -> Option<&'a Arc<Class>>) {
        let target = |class: &Class| target(class).filter(|to| class.is_in(&to.group));
        (0..SHARDS).for_each(|shard| self.write(shard, |writer| writer.change_classes(target)));
    }

    /// The keys that one shard holds, each with its status.
    pub(super) fn list(&self, shard: usize) -> Vec<(K, Status)> {
        self.write(shard, |writer| {
            let keys = writer.keys().map(|held| {
                let outlook = held.class.terms.outlook(&held.contents(&self.stopwatch));
                (held.key.clone(), outlook.status(0))
            });
            keys.collect()
        })
    }

    /// The keys of one shard that have a line.
    pub(super) fn keys_in_line(&self, shard: usize) -> Vec<K> {
        locked(self.locks[shard].lines.lock()).keys().cloned().collect()
    }

    /// Sweeps the shards that are due, if their locks are free.
    #[inline(always)]
    pub(super) fn sweep_if_due(&self, elapsed: u64) {
        if let Some(shards) = self.schedule.shards_due(elapsed) {
            shards.for_each(|shard| self.sweep(shard, elapsed));
        }
    }

    #[cold]
    fn sweep(&self, shard: usize, elapsed: u64) {
        // While there is room, a key stays for a round after it has refilled, in case it comes back.
        let grace = if self.len() < self.counts.max_keys.load(Relaxed) { ROUND } else { 0 };
        if let Some(state) = try_locked(self.locks[shard].writer.try_lock()) {
            self.write_with(shard, state, |writer| writer.sweep(elapsed.saturating_sub(grace)));
        }
        if let Some(mut lines) = try_locked(self.locks[shard].lines.try_lock()) {
            let before = lines.len();
            lines.retain(|_, line| !line.is_idle(elapsed));
            let after = lines.len();
            lines.shrink_to(after * 2);
            self.shards[shard].line_count.remove(before - after);
        }
    }
}

/// The tables are freed now, and not whenever this thread next uses a keyed limiter.
impl<K> Drop for Map<K> {
    fn drop(&mut self) {
        for Shard { plain, classed, own, sliding, recorded, .. } in self.shards.iter() {
            plain.clear();
            classed.clear();
            own.clear();
            sliding.clear();
            recorded.clear();
        }
        free_retired();
    }
}
