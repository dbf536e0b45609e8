//! When shards are swept: in turn, by whichever call finds one due.

use crate::quota::SECOND;
use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Enough that rebuilding one shard of five million keys takes only a few milliseconds.
pub(super) const SHARDS: usize = if cfg!(atomic_limiter_loom) { 1 } else { 256 };

/// Each shard is swept once in this long.
pub(super) const ROUND: u64 = 4 * SECOND;
const INTERVAL: u64 = ROUND / SHARDS as u64;

/// This only shares out work, and a shard's lock makes any sweep safe, so `Relaxed` is enough.
pub(super) struct Schedule {
    due: AtomicU64,
    next_shard: AtomicU64,
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self { due: AtomicU64::new(INTERVAL), next_shard: AtomicU64::new(0) }
    }

    #[inline(always)]
    pub(super) fn is_due(&self, elapsed: u64) -> bool {
        elapsed >= self.due.load(Relaxed)
    }

    /// The next shard that the caller should sweep, if any is due.
    pub(super) fn claim(&self, elapsed: u64) -> Option<usize> {
        let due = Some(self.due.load(Relaxed)).filter(|due| *due <= elapsed)?;
        // After a lull, sweeps catch up for one round at most.
        let next = due.max(elapsed.saturating_sub(ROUND - INTERVAL)).checked_add(INTERVAL)?;
        self.due.compare_exchange(due, next, Relaxed, Relaxed).ok()?;
        Some(self.next_shard.fetch_add(1, Relaxed) as usize % SHARDS)
    }
}
