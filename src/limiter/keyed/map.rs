//! All the keys of a limiter, spread over shards, and the changes that visit every one.

use super::change::change_plans;
use super::directory::Directory;
use super::lines::KeyLines;
use super::plan::{Plan, Tally};
use super::probe::Storable;
use super::schedule::{SHARDS, Schedule};
use super::sweep::{GRACE, sweep};
use super::tables::Tables;
use super::writer::{Writer, WriterState};
use crate::bucket::{Status, Terms, cas};
use crate::clock::Stopwatch;
use crate::quota::Quota;
use crate::sync::{AtomicU64, Mutex, MutexGuard, locked, try_locked};
use crate::wait::LineCount;
use ahash::RandomState;
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) const DEFAULT_MAX_KEYS: usize = 5_000_000;

/// When sweeps are behind, one call goes on with them until their work is that of so many words, which takes
/// under a millisecond.
const MOST_SWEPT: usize = 65_536;

pub(crate) struct Map<K> {
    pub(super) directory: Directory<K>,
    pub(super) line_counts: Box<[LineCount; SHARDS]>,
    pub(super) locks: Box<[CachePadded<Locks<K>>; SHARDS]>,
    pub(super) hasher: RandomState,
    pub(super) stopwatch: Stopwatch,
    schedule: Schedule,
    /// The keys on the common plan, and those with a quota of their own.
    pub(super) tally: Arc<Tally>,
    /// The latest list of plans. It is set before a reload moves any key, and read under the lock
    /// that a move takes, so `Relaxed` is enough.
    pub(crate) edition: AtomicU64,
    /// How long before time zero its windows are counted from, as an `i64`. Only a restore moves it, and only
    /// new plans read it, so `Relaxed` is enough.
    pub(super) shift: AtomicU64,
    counts: CachePadded<KeyCounts>,
    /// The common quota. It is locked for the length of a change.
    pub(super) quota: Mutex<Quota>,
}

pub(super) struct Locks<K> {
    /// Locked before `writer` by whoever waits for both.
    pub(super) lines: Mutex<KeyLines<K>>,
    /// Held by whoever adds, moves or drops a key of the shard.
    pub(super) writer: Mutex<WriterState<K>>,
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
        let tally = Arc::new(Tally::new(""));
        let common = Plan { terms: Terms::new(quota, 0), tally: tally.clone(), is_own: false };
        let empty = Tables::empty(Arc::new(common));
        let locks = |_| {
            let writer = Mutex::new(WriterState::new(empty.clone()));
            CachePadded::new(Locks { lines: Mutex::new(KeyLines::NONE), writer })
        };
        let counts = CachePadded::new(KeyCounts {
            max_keys: AtomicU64::new(DEFAULT_MAX_KEYS as u64),
            overflowed: AtomicU64::new(0),
            changes: AtomicU64::new(0),
        });
        Self {
            directory: Directory::new(&empty),
            line_counts: Box::new(std::array::from_fn(|_| LineCount::default())),
            locks: Box::new(std::array::from_fn(locks)),
            hasher,
            stopwatch,
            schedule: Schedule::new(),
            tally,
            edition: AtomicU64::new(0),
            shift: AtomicU64::new(0),
            counts,
            quota: Mutex::new(quota),
        }
    }

    pub(super) fn quota(&self) -> Quota {
        *locked(self.quota.lock())
    }

    /// The keys held that are on no named plan.
    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.tally.held()
    }

    #[inline]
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

    /// The terms of a new plan.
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

    /// A common plan, or one key's own.
    pub(super) fn new_plan(&self, quota: Quota, is_own: bool) -> Arc<Plan> {
        Arc::new(Plan { terms: self.new_terms(quota), tally: self.tally.clone(), is_own })
    }

    /// Counts one more key as held at the time `elapsed`, if there is room under the cap.
    pub(super) fn admit_key(&self, tally: &Tally, elapsed: u64) -> bool {
        let max_keys = self.counts.max_keys.load(Relaxed);
        let admit = |held, _| Some(if held < max_keys { Ok((held + 1, held)) } else { Err(held) });
        let admitted = cas::replace(&tally.held, admit);
        let (Ok(held) | Err(held)) = admitted;
        if held >= max_keys - max_keys / 8 {
            self.schedule.hurry(elapsed);
        }
        admitted.is_ok()
    }

    /// Whether a tally is past the cap, even without the keys that have their own quota. That happens
    /// when such keys go back to the common one, or when the cap is lowered.
    pub(super) fn is_overfull(&self, tally: &Tally) -> bool {
        tally.without_own() > self.counts.max_keys.load(Relaxed)
    }

    pub(super) fn count_overflow(&self) {
        self.counts.overflowed.fetch_add(1, Relaxed);
    }

    /// Takes a shard's lock. Whoever takes several takes them in order.
    #[inline]
    pub(super) fn write(&self, shard: usize) -> Writer<'_, K> {
        self.writer(shard, locked(self.locks[shard].writer.lock()))
    }

    #[inline]
    fn writer<'a>(&'a self, shard: usize, state: MutexGuard<'a, WriterState<K>>) -> Writer<'a, K> {
        let Self { directory, hasher, stopwatch, .. } = self;
        Writer { shard, state, directory, hasher, stopwatch }
    }
}

impl<K: Storable> Map<K> {
    /// Changes the common quota, one shard at a time. The caller must then tell every line.
    pub(crate) fn set_quota(&self, quota: Quota) {
        let mut current = locked(self.quota.lock());
        if std::mem::replace(&mut *current, quota) == quota {
            return;
        }
        let common = self.new_plan(quota, false);
        self.change_plans(|_| Some(&common));
    }

    /// Puts keys on the plans that `target` gives for their present ones, if those share their cap.
    pub(crate) fn change_plans<'a>(&self, target: impl Fn(&Plan) -> Option<&'a Arc<Plan>>) {
        let target = |plan: &Plan| target(plan).filter(|to| plan.shares_cap_with(to));
        (0..SHARDS).for_each(|shard| change_plans(&mut self.write(shard), target));
    }

    /// The keys held, each with its status. It copies out one shard at a time.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (K, Status)> {
        (0..SHARDS).flat_map(|shard| self.list(shard))
    }

    fn list(&self, shard: usize) -> Vec<(K, Status)> {
        let writer = self.write(shard);
        let keys = writer.state.tables.keys().map(|held| {
            (held.key(), held.plan.terms.outlook(&held.look(&self.stopwatch)).status(0))
        });
        keys.collect()
    }

    /// The keys of one shard that have a line.
    pub(super) fn keys_in_line(&self, shard: usize) -> Vec<K> {
        locked(self.locks[shard].lines.lock()).keys()
    }

    #[inline(always)]
    pub(super) fn sweep_if_due(&self, elapsed: u64) {
        if self.schedule.is_due(elapsed) {
            self.sweep(elapsed);
        }
    }

    /// Sweeps the shards that are due, if their locks are free.
    #[cold]
    #[inline(never)]
    fn sweep(&self, elapsed: u64) {
        let mut work = 0;
        while work < MOST_SWEPT {
            let Some(shard) = self.schedule.claim(elapsed) else { return };
            if let Some(state) = try_locked(self.locks[shard].writer.try_lock()) {
                let grace = if self.schedule.is_hurried(elapsed) { 0 } else { GRACE };
                work += sweep(&mut self.writer(shard, state), elapsed, grace);
            }
            if let Some(mut lines) = try_locked(self.locks[shard].lines.try_lock()) {
                match lines.sweep(elapsed) {
                    0 => {}
                    dropped => self.line_counts[shard].remove(dropped),
                }
            }
        }
    }
}
