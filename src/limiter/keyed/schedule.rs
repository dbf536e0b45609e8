//! When idle keys are dropped: two shards at a time, by whichever call finds a sweep due.

use crate::quota::SECOND;
use crate::sync::AtomicU64;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Enough that rebuilding one shard of five million keys takes only a few milliseconds.
pub(super) const SHARDS: usize = if cfg!(atomic_limiter_loom) { 1 } else { 256 };

/// How many shards one call sweeps.
const BATCH: usize = if cfg!(atomic_limiter_loom) { 1 } else { 2 };

/// Each shard is swept once in this long.
pub(super) const ROUND: u64 = SECOND;
const INTERVAL: u64 = ROUND / (SHARDS / BATCH) as u64;

/// A table uses a hash's low half and its highest bits, so shards go by those between.
#[inline(always)]
pub(super) fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

/// This only shares out work, and a shard's lock makes any sweep safe, so `Relaxed` is enough.
pub(super) struct Schedule {
    due: AtomicU64,
    next_shard: AtomicU64,
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self { due: AtomicU64::new(INTERVAL), next_shard: AtomicU64::new(0) }
    }

    /// The shards that the caller should sweep now, if any.
    #[inline(always)]
    pub(super) fn shards_due(&self, elapsed: u64) -> Option<Range<usize>> {
        let due = self.due.load(Relaxed);
        if elapsed < due { None } else { self.claim(due, elapsed) }
    }

    #[cold]
    fn claim(&self, due: u64, elapsed: u64) -> Option<Range<usize>> {
        // After a lull, the next calls catch up by a batch each, for one round at most.
        let next = due.max(elapsed.saturating_sub(ROUND - INTERVAL)).saturating_add(INTERVAL);
        self.due.compare_exchange(due, next, Relaxed, Relaxed).ok()?;
        let first = self.next_shard.fetch_add(BATCH as u64, Relaxed) as usize % SHARDS;
        Some(first..first + BATCH)
    }
}
