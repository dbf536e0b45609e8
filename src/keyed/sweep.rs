//! When idle keys are dropped: one shard at a time, by whichever call finds a sweep due.

use super::{KeyedLimiter, SHARDS};
use crate::quota::SECOND;
use crate::sync::{AtomicU64, locked};
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

/// Each shard is swept once in this long, and a key stays for this long after it has refilled.
const ROUND: u64 = SECOND;
const TURN: u64 = ROUND / SHARDS as u64;

/// This only shares out work, and a shard's lock makes any sweep safe, so `Relaxed` is enough.
pub(super) struct Schedule {
    due: AtomicU64,
    next_shard: AtomicU64,
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self { due: AtomicU64::new(TURN), next_shard: AtomicU64::new(0) }
    }
}

impl<K: Hash + Eq> KeyedLimiter<K> {
    /// The caller must hold no table's lock.
    #[inline(always)]
    pub(super) fn sweep_if_due(&self, elapsed: u64) {
        let due = self.schedule.due.load(Relaxed);
        if elapsed >= due {
            self.sweep(due, elapsed);
        }
    }

    #[cold]
    fn sweep(&self, due: u64, elapsed: u64) {
        // After a lull, the next calls catch up by a shard each, for one round at most.
        let next = due.max(elapsed.saturating_sub(ROUND - TURN)).saturating_add(TURN);
        if self.schedule.due.compare_exchange(due, next, Relaxed, Relaxed).is_err() {
            return;
        }
        let shard = &self.shards[self.schedule.next_shard.fetch_add(1, Relaxed) as usize % SHARDS];
        let grace =
            if self.counts.held.load(Relaxed) < self.counts.max.load(Relaxed) { ROUND } else { 0 };
        let dropped =
            locked(shard.table.write()).sweep(elapsed.saturating_sub(grace), &self.hasher);
        self.counts.held.fetch_sub(dropped as u64, Relaxed);
        // The caller may be a waiter that holds this very lock.
        if let Ok(mut lines) = shard.lines.try_lock() {
            lines.retain(|_, line| !line.is_idle(elapsed));
            let room = lines.len() * 2;
            lines.shrink_to(room);
        }
    }
}
