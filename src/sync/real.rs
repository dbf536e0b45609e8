//! The primitives that ship.

pub(crate) use core::sync::atomic::AtomicU64;
#[cfg(feature = "std")]
pub(crate) use std::{
    sync::{Mutex, MutexGuard, atomic::fence},
    thread::{Thread, current, park, park_timeout},
};
#[cfg(feature = "keyed")]
pub(crate) use {
    arc_swap::{ArcSwap, Guard as Loaded},
    try_lock::{Locked as TryLocked, TryLock},
};

#[cfg(feature = "std")]
#[inline(always)]
pub(crate) fn load_all(fields: &[AtomicU64; 7]) -> [u64; 7] {
    let load = |index: usize| fields[index].load(core::sync::atomic::Ordering::Relaxed);
    [load(0), load(1), load(2), load(3), load(4), load(5), load(6)]
}

/// Leaves the cache line to the thread that won, so that it gets several takes out of it.
#[cold]
pub(crate) fn back_off() {
    for _ in 0..96 {
        core::hint::spin_loop();
    }
}

/// Reads a value that only picks between two ways to the same answer.
#[cfg(feature = "std")]
#[inline(always)]
pub(crate) fn load_hint(field: &AtomicU64) -> u64 {
    field.load(core::sync::atomic::Ordering::Relaxed)
}

/// The lock under which a waiter joins several lines.
#[cfg(feature = "std")]
pub(crate) fn joining() -> &'static Mutex<()> {
    static JOINING: Mutex<()> = Mutex::new(());
    &JOINING
}
