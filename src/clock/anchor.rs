//! Keeps a fast but untrusted counter tied to the system's monotonic clock.

use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// How long the counter is believed after a look at the system clock, in nanoseconds.
pub(super) const SPAN: u64 = 1_000_000;

/// A look that took longer than this was held up, and would set the counter back by as much.
const QUICK_LOOK: u64 = 400;

/// The counter only fills in the millisecond after a time that the system clock really showed.
/// Any reading outside it, early or late, goes back to the system clock.
///
/// That holds for any mix of old and new values in the two fields, so `Relaxed` is enough.
pub(super) struct Anchor {
    time: AtomicU64,
    /// System time minus counter time.
    offset: AtomicU64,
}

impl Anchor {
    pub(super) fn new() -> Self {
        Self { time: AtomicU64::new(u64::MAX / 2), offset: AtomicU64::new(0) }
    }

    /// The time, given both clocks in nanoseconds.
    #[inline(always)]
    pub(super) fn read(&self, counter: impl Fn() -> u64, system: impl Fn() -> u64) -> u64 {
        let count = counter();
        let now = count.wrapping_add(self.offset.load(Relaxed));
        if now.wrapping_sub(self.time.load(Relaxed)) < SPAN {
            now
        } else {
            self.look(count, counter, system)
        }
    }

    #[cold]
    #[inline(never)]
    fn look(&self, before: u64, counter: impl Fn() -> u64, system: impl Fn() -> u64) -> u64 {
        let offset = self.offset.load(Relaxed);
        let now = system();
        let after = counter();
        // A swap and not a store: a thread that is held up here must not put its aged offset in
        // the place of a newer one, which would set the time back by the drift in between.
        if after.wrapping_sub(before) < QUICK_LOOK
            && self
                .offset
                .compare_exchange(offset, now.wrapping_sub(after), Relaxed, Relaxed)
                .is_ok()
        {
            self.time.store(now, Relaxed);
        }
        now
    }
}
