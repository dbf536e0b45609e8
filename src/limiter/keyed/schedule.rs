//! When shards are swept: in turn, by whichever call finds one due.

use crate::quota::SECOND;
use crate::sync::{AtomicU64, load_hint};
use std::sync::atomic::Ordering::Relaxed;

/// Enough that rebuilding one shard of five million keys takes only a few milliseconds.
pub(crate) const SHARDS: usize = if cfg!(atomic_limiter_loom) { 1 } else { 256 };

/// Each shard is swept once in this long, or more often while room is scarce.
const ROUND: u64 = 4 * SECOND;
const HURRIED_ROUND: u64 = SECOND;

/// This only shares out work, and a shard's lock makes any sweep safe, so `Relaxed` is enough.
pub(crate) struct Schedule {
    due: AtomicU64,
    next_shard: AtomicU64,
    hurried_until: AtomicU64,
}

impl Schedule {
    pub(crate) fn new() -> Self {
        let [due, next_shard, hurried_until] = [ROUND / SHARDS as u64, 0, 0].map(AtomicU64::new);
        Self { due, next_shard, hurried_until }
    }

    /// Call it when a key comes near the cap. For the next few seconds, full keys then go as soon as they can.
    pub(super) fn hurry(&self, elapsed: u64) {
        if !self.is_hurried(elapsed.saturating_add(ROUND)) {
            self.hurried_until.store(elapsed.saturating_add(2 * ROUND), Relaxed);
        }
    }

    pub(super) fn is_hurried(&self, elapsed: u64) -> bool {
        elapsed < load_hint(&self.hurried_until)
    }

    #[inline(always)]
    pub(super) fn is_due(&self, elapsed: u64) -> bool {
        elapsed >= self.due.load(Relaxed)
    }

    /// The next shard that the caller should sweep, if any is due.
    pub(crate) fn claim(&self, elapsed: u64) -> Option<usize> {
        let due = Some(self.due.load(Relaxed)).filter(|due| *due <= elapsed)?;
        let round = if self.is_hurried(elapsed) { HURRIED_ROUND } else { ROUND };
        let interval = round / SHARDS as u64;
        // After a lull, sweeps catch up for one round at most.
        let next = due.max(elapsed.saturating_sub(round - interval)).checked_add(interval)?;
        self.due.compare_exchange(due, next, Relaxed, Relaxed).ok()?;
        Some(self.next_shard.fetch_add(1, Relaxed) as usize % SHARDS)
    }
}
