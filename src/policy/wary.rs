//! Whether a limit's buckets are worth a look before a request takes from those of other limits.
//!
//! A request that one limit refuses must have its earlier takes undone. That costs those buckets a moment of their
//! refill, so a flood must not keep doing it. A look first prevents it, and costs nearly as much as a take. So a
//! limit is looked at while it is refusing anyone, and causes about one undo a second at most.

use crate::quota::SECOND;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The time until which it is wary, on its buckets' clock, or zero. It is only a hint, and a take is all or
/// nothing whatever it holds. So `Relaxed` is enough.
#[derive(Default)]
pub(super) struct Wariness(AtomicU64);

impl Wariness {
    #[inline(always)]
    pub(super) fn is_wary(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// The limit has refused a request. A flood of those only reads this.
    pub(super) fn see_refusal(&self, now: impl FnOnce() -> u64) {
        if !self.is_wary() {
            self.0.store(now().saturating_add(SECOND), Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn see_take(&self, time: u64) {
        if (1..=time).contains(&self.0.load(Relaxed)) {
            self.0.store(0, Relaxed);
        }
    }
}
