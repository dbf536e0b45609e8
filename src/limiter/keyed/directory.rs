//! How a taker gets hold of a shard's tables with no lock, and how old tables come to be freed.
//!
//! Tables are in an `Arc`, and go when its last clone does. A clone for each take would be two writes to memory that
//! all threads share. So each thread keeps a clone for each shard, in its *view*, and a shard's *stamp* tells it when
//! that is out of date.
//!
//! An idle thread must not keep old tables alive, so whoever replaces them also takes them out of every view. For
//! that a view has a flag, which its user holds for the length of a take. Nobody ever waits for the flag. A taker who
//! finds it held goes to the shard itself, and a writer comes back at the next sweep.

use super::schedule::SHARDS;
use super::tables::Tables;
use crate::sync::{ArcSwap, AtomicU64, Loaded, PerThread, TryLock, TryLocked, locked};
use crossbeam_utils::CachePadded;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

/// Only the holder of a shard's lock may call the methods that change it.
pub(super) struct Directory<K> {
    tables: Box<[ArcSwap<Tables<K>>; SHARDS]>,
    /// Each rises when its shard's tables are replaced, and is odd while a key is between two slots.
    stamps: Box<[AtomicU64; SHARDS]>,
    views: PerThread<CachePadded<TryLock<[Viewed<K>; SHARDS]>>>,
    /// The latest tables that have no slots. All the shards that hold no key share them.
    empty: Mutex<Arc<Tables<K>>>,
}

/// Keys are never changed, and a panic leaves a view at worst out of date.
impl<K> UnwindSafe for Directory<K> {}
impl<K> RefUnwindSafe for Directory<K> {}

/// Tables that were the shard's when it had this stamp, or later.
type Viewed<K> = Option<(u64, Arc<Tables<K>>)>;

/// This thread's view, with its flag held.
pub(super) struct View<'a, K> {
    directory: &'a Directory<K>,
    shards: TryLocked<'a, [Viewed<K>; SHARDS]>,
}

impl<K> Directory<K> {
    pub(super) fn new(empty: &Arc<Tables<K>>) -> Self {
        Self {
            tables: Box::new(std::array::from_fn(|_| ArcSwap::new(empty.clone()))),
            stamps: Box::new(std::array::from_fn(|_| AtomicU64::new(0))),
            views: PerThread::new(),
            empty: Mutex::new(empty.clone()),
        }
    }

    /// A shard's present tables. This needs no view, and takes no lock either.
    #[inline]
    pub(super) fn load(&self, shard: usize) -> Loaded<Arc<Tables<K>>> {
        self.tables[shard].load()
    }

    /// Read it before the tables.
    #[inline(always)]
    pub(super) fn stamp(&self, shard: usize) -> u64 {
        self.stamps[shard].load(Acquire)
    }

    /// Whether a key that a search has not found, in tables with this stamp, was really not held. Otherwise it may
    /// have been between two slots, or in newer tables.
    #[inline]
    pub(super) fn missed_nothing(&self, shard: usize, stamp: u64) -> bool {
        stamp.is_multiple_of(2) && self.stamp(shard) == stamp
    }

    /// It gives `None` if the flag is held, or this thread can keep nothing.
    #[inline(always)]
    pub(super) fn view(&self) -> Option<View<'_, K>> {
        let view = self.views.get().or_else(|| self.first_view())?;
        Some(View { directory: self, shards: view.try_lock()? })
    }

    #[cold]
    fn first_view(&self) -> Option<&CachePadded<TryLock<[Viewed<K>; SHARDS]>>> {
        self.views.get_or(|| CachePadded::new(TryLock::new(std::array::from_fn(|_| None))))
    }

    /// The same tables, or if they have no slots, those of the other such shards.
    pub(super) fn shared_if_empty(&self, tables: Arc<Tables<K>>) -> Arc<Tables<K>> {
        if tables.all_slots() > 0 {
            return tables;
        }
        let mut empty = locked(self.empty.lock());
        if !Arc::ptr_eq(&empty.common, &tables.common) {
            *empty = tables;
        }
        empty.clone()
    }

    /// Replaces a shard's tables. It says whether the old ones are out of every view.
    pub(super) fn publish(&self, shard: usize, tables: Arc<Tables<K>>) -> bool {
        self.tables[shard].store(tables);
        self.restamp(shard, |stamp| stamp + 2);
        self.clear_views(shard)
    }

    /// Takes a shard's tables out of each view whose flag is free, and says whether all were.
    pub(super) fn clear_views(&self, shard: usize) -> bool {
        let clear = |view: &CachePadded<TryLock<[Viewed<K>; SHARDS]>>| {
            // The flag is let go before the tables are freed.
            let cleared = view.try_lock().map(|mut shards| shards[shard].take());
            cleared.is_some()
        };
        self.views.iter().filter(|view| !clear(view)).count() == 0
    }

    /// Call it before a key is taken out of its slot to be stored again. The swap that takes it out publishes this.
    pub(super) fn begin_move(&self, shard: usize) {
        self.restamp(shard, |stamp| stamp | 1);
    }

    pub(super) fn end_move(&self, shard: usize) {
        self.restamp(shard, |stamp| (stamp | 1) + 1);
    }

    fn restamp(&self, shard: usize, next: impl FnOnce(u64) -> u64) {
        self.stamps[shard].store(next(self.stamps[shard].load(Relaxed)), Release);
    }
}

impl<K> View<'_, K> {
    /// Brings one shard up to date. A writer may still replace its tables at any time.
    #[inline(always)]
    pub(super) fn update(&mut self, shard: usize) {
        let stamp = self.directory.stamp(shard);
        if self.shards[shard].as_ref().is_none_or(|(seen, _)| *seen != stamp) {
            reload(&mut self.shards[shard], stamp, &self.directory.tables[shard]);
        }
    }

    /// A shard's stamp and tables. It gives `None` only if the shard has not been [updated](Self::update).
    #[inline(always)]
    pub(super) fn tables(&self, shard: usize) -> Option<(u64, &Tables<K>)> {
        let (stamp, tables) = self.shards[shard].as_ref()?;
        Some((*stamp, tables))
    }
}

#[cold]
fn reload<K>(viewed: &mut Viewed<K>, stamp: u64, tables: &ArcSwap<Tables<K>>) {
    *viewed = Some((stamp, tables.load_full()));
}
