//! The clock that tests move by hand.

use crate::sync::{AtomicU64, Mutex, locked};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;

pub(super) struct Manual {
    /// Written only under the lock below, so that no sleeper misses an advance.
    now: AtomicU64,
    sleepers: Mutex<Vec<Waker>>,
}

impl Manual {
    pub(super) fn new() -> Self {
        Self { now: AtomicU64::new(0), sleepers: Mutex::new(Vec::new()) }
    }

    pub(super) fn now(&self) -> u64 {
        self.now.load(Acquire)
    }

    pub(super) fn advance(&self, by: u64) {
        let woken = {
            let mut sleepers = locked(self.sleepers.lock());
            self.now.store(self.now().saturating_add(by), Release);
            std::mem::take(&mut *sleepers)
        };
        woken.into_iter().for_each(Waker::wake);
    }

    /// Wakes `waker` at the next advance, or at once if it is already `time`.
    pub(super) fn wake_at(&self, time: u64, waker: &Waker) {
        let mut sleepers = locked(self.sleepers.lock());
        if self.now() >= time {
            drop(sleepers);
            waker.wake_by_ref();
        } else if !sleepers.iter().any(|sleeper| sleeper.will_wake(waker)) {
            sleepers.push(waker.clone());
        }
    }
}
