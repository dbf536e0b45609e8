//! The clock that tests move by hand.

use crate::sync::{AtomicU64, Mutex, locked};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;

pub(super) struct Manual {
    /// In nanoseconds since 1970.
    pub(super) start_date: u64,
    /// Written only under the lock below, so that no sleeper misses an advance.
    now: AtomicU64,
    /// Whom to wake at each time.
    sleepers: Mutex<BTreeMap<u64, Vec<Waker>>>,
}

impl Manual {
    pub(super) fn new(start_date: u64) -> Self {
        Self { start_date, now: AtomicU64::new(0), sleepers: Mutex::new(BTreeMap::new()) }
    }

    pub(super) fn now(&self) -> u64 {
        self.now.load(Acquire)
    }

    pub(super) fn advance(&self, by: u64) {
        let mut sleepers = locked(self.sleepers.lock());
        let now = self.now().saturating_add(by);
        self.now.store(now, Release);
        let mut woken = Vec::new();
        while let Some(due) = sleepers.first_entry().filter(|entry| *entry.key() <= now) {
            woken.extend(due.remove());
        }
        drop(sleepers);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Wakes `waker` when the clock reaches `time`, or at once if it has.
    pub(super) fn wake_at(&self, time: u64, waker: &Waker) {
        let mut sleepers = locked(self.sleepers.lock());
        if self.now() >= time {
            drop(sleepers);
            return waker.wake_by_ref();
        }
        let wakers = sleepers.entry(time).or_default();
        if !wakers.last().is_some_and(|last| last.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }
}
