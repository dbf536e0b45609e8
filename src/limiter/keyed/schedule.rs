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
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self { due: AtomicU64::new(INTERVAL) }
    }

    #[inline(always)]
    pub(super) fn is_due(&self, elapsed: u64) -> bool {
        elapsed >= self.due.load(Relaxed)
    }

    /// The next shard that the caller should sweep, if any is due.
    pub(super) fn claim(&self, elapsed: u64) -> Option<usize> {
        let due = self.due.load(Relaxed);
        // After a lull, whole rounds are skipped. So the order holds, and no shard is swept more than twice in
        // catching up.
        let skipped = (elapsed.checked_sub(due)? / ROUND).saturating_sub(1) * ROUND;
        let next = (due + skipped).checked_add(INTERVAL)?;
        self.due.compare_exchange(due, next, Relaxed, Relaxed).ok()?;
        Some((due / INTERVAL) as usize % SHARDS)
    }
}
