//! Spreading writes over a few copies of a value, so that threads rarely share one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) const STRIPES: usize = 64;

/// The copy for this thread. Threads take them in turn.
#[inline]
pub(crate) fn own_stripe() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
    STRIPE.with(|stripe| *stripe)
}
