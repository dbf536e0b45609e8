//! All the keys of a limiter, spread over shards, and the changes that visit every one.

use super::class::{Class, Group};
use super::schedule::{ROUND, SHARDS, Schedule};
use super::table::Table;
use crate::bucket::{Level, Terms, cas};
use crate::clock::{Clock, Stopwatch};
use crate::quota::Quota;
use crate::sync::{AtomicU64, Mutex, RwLock, locked};
use crate::wait::{Line, LineCount};
use ahash::RandomState;
use crossbeam_utils::CachePadded;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

pub(crate) const DEFAULT_MAX_KEYS: usize = 5_000_000;

pub(crate) struct Map<K> {
    shards: Box<[CachePadded<Shard<K>>; SHARDS]>,
    pub(super) hasher: RandomState,
    pub(super) stopwatch: Stopwatch,
    schedule: Schedule,
    /// The keys that are on no plan.
    pub(super) group: Arc<Group>,
    /// The latest list of plans. It is set before a reload moves any key, and read under the lock
    /// that a move takes, so `Relaxed` is enough.
    pub(crate) edition: AtomicU64,
    counts: CachePadded<Counts>,
    /// The common quota. It is locked for the length of a change.
    quota: Mutex<Quota>,
}

pub(super) struct Shard<K> {
    pub(super) table: RwLock<Table<K>>,
    /// Locked before `table` by whoever needs both.
    pub(super) lines: Mutex<HashMap<K, Box<Line>>>,
    pub(super) line_count: LineCount,
}

/// These guard no other data, so `Relaxed` is enough.
struct Counts {
    max_keys: AtomicU64,
    overflowed: AtomicU64,
    changes: AtomicU64,
}

impl<K: Hash + Eq> Map<K> {
    pub(crate) fn new(quota: Quota, clock: Clock) -> Self {
        // Loom replays each schedule, so its tables must be laid out the same every time.
        let hasher = if cfg!(atomic_limiter_loom) {
            RandomState::with_seeds(1, 2, 3, 4)
        } else {
            RandomState::new()
        };
        let group = Arc::new(Group::new(""));
        let common =
            Arc::new(Class { terms: Terms::new(quota, 0), group: group.clone(), is_own: false });
        let shards = Box::new(std::array::from_fn(|_| {
            CachePadded::new(Shard {
                table: RwLock::new(Table::new(common.clone(), hasher.clone())),
                lines: Mutex::new(HashMap::new()),
                line_count: LineCount::default(),
            })
        }));
        let counts = CachePadded::new(Counts {
            max_keys: AtomicU64::new(DEFAULT_MAX_KEYS as u64),
            overflowed: AtomicU64::new(0),
            changes: AtomicU64::new(0),
        });
        let (stopwatch, schedule) = (Stopwatch::start(clock), Schedule::new());
        Self {
            shards,
            hasher,
            stopwatch,
            schedule,
            group,
            edition: AtomicU64::new(0),
            counts,
            quota: Mutex::new(quota),
        }
    }

    /// Changes the common quota, one shard at a time.
    pub(crate) fn set_quota(&self, quota: Quota) {
        let mut current = locked(self.quota.lock());
        if std::mem::replace(&mut *current, quota) == quota {
            return;
        }
        let common = self.new_class(quota, false);
        let mut woken = Vec::new();
        for shard in self.shards.iter() {
            let mut lines = locked(shard.lines.lock());
            let mut table = locked(shard.table.write());
            let elapsed = self.stopwatch.elapsed();
            let old = Level::full(table.class_of(None).terms.scale, elapsed);
            table.change_common(&common, elapsed, |key, level, from, to| {
                change_with_line(
                    key.and_then(|key| lines.get_mut(key)),
                    level,
                    from,
                    to,
                    &mut woken,
                )
            });
            // A key can have waiters and not be held, if they have not been polled since it refilled.
            for (key, line) in lines.iter_mut() {
                let hash = self.hasher.hash_one(key);
                if table.get(hash, key, elapsed).is_none() {
                    let (new, _) = table.newcomer(hash, &common, elapsed);
                    woken.extend(line.changed(&old, &new, None));
                }
            }
        }
        drop(current);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Moves the keys of plans to the classes that `target` gives. Such keys have no waiters.
    #[cfg(feature = "_named")]
    pub(crate) fn change_classes<'a>(&self, target: impl Fn(&Class) -> Option<&'a Arc<Class>>) {
        let target = |class: &Class| target(class).filter(|to| class.is_in(&to.group));
        for shard in self.shards.iter() {
            let mut table = locked(shard.table.write());
            let elapsed = self.stopwatch.elapsed();
            table.change_classes(elapsed, target, |_, level, from, to| from.change(level, to));
        }
    }

    /// The caller must hold no table's lock.
    #[inline(always)]
    pub(super) fn sweep_if_due(&self, elapsed: u64) {
        if let Some(index) = self.schedule.shard_due(elapsed) {
            self.sweep(&self.shards[index], elapsed);
        }
    }

    #[cold]
    fn sweep(&self, shard: &Shard<K>, elapsed: u64) {
        // While there is room, a key stays for a round after it has refilled, in case it comes back.
        let grace = if self.len() < self.counts.max_keys.load(Relaxed) { ROUND } else { 0 };
        locked(shard.table.write()).sweep(elapsed.saturating_sub(grace));
        // The caller may be a waiter that holds this very lock.
        if let Ok(mut lines) = shard.lines.try_lock() {
            let before = lines.len();
            lines.retain(|_, line| !line.is_idle(elapsed));
            let after = lines.len();
            lines.shrink_to(after * 2);
            shard.line_count.remove(before - after);
        }
    }
}

impl<K> Map<K> {
    /// The table uses a hash's lowest and highest bits, so shards go by the middle ones.
    #[inline]
    pub(super) fn shard(&self, hash: u64) -> &Shard<K> {
        &self.shards[(hash >> 32) as usize % SHARDS]
    }

    pub(super) fn quota(&self) -> Quota {
        *locked(self.quota.lock())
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
    pub(crate) fn count_change(&self) -> u64 {
        self.counts.changes.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn new_class(&self, quota: Quota, is_own: bool) -> Arc<Class> {
        let terms = Terms::new(quota, self.count_change());
        Arc::new(Class { terms, group: self.group.clone(), is_own })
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

    pub(super) fn count_overflow(&self) {
        self.counts.overflowed.fetch_add(1, Relaxed);
    }
}

/// Changes a key's terms along with its line, if it has one. Adds whom to wake to `woken`.
pub(super) fn change_with_line(
    line: Option<&mut Box<Line>>,
    level: Level,
    from: &Terms,
    to: &Terms,
    woken: &mut Vec<Waker>,
) -> (Level, Terms) {
    let Some(line) = line else { return from.change(level, to) };
    let (after, terms, reservation) =
        Line::carry(Some(line), level, |level| from.change(level, to));
    woken.extend(line.changed(&level, &after, reservation));
    (after, terms)
}
