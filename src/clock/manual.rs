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
    sleepers: Mutex<Sleepers>,
}

#[derive(Default)]
struct Sleepers {
    wakers: BTreeMap<AlarmId, Waker>,
    alarms_set: u64,
}

/// Names an alarm by its time, and then by the order in which it was set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AlarmId(u64, u64);

impl Manual {
    pub(super) fn new(start_date: u64) -> Self {
        Self { start_date, now: AtomicU64::new(0), sleepers: Mutex::default() }
    }

    pub(super) fn now(&self) -> u64 {
        self.now.load(Acquire)
    }

    pub(super) fn advance(&self, by: u64) {
        let mut sleepers = locked(self.sleepers.lock());
        let now = self.now().saturating_add(by);
        self.now.store(now, Release);
        let mut woken = Vec::new();
        while let Some(due) = sleepers.wakers.first_entry().filter(|entry| entry.key().0 <= now) {
            woken.push(due.remove());
        }
        drop(sleepers);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Wakes `waker` when the clock reaches `time`, or at once if it has.
    pub(super) fn wake_at(&self, time: u64, waker: &Waker) -> Option<AlarmId> {
        let mut sleepers = locked(self.sleepers.lock());
        if self.now() >= time {
            drop(sleepers);
            waker.wake_by_ref();
            return None;
        }
        sleepers.alarms_set += 1;
        let alarm = AlarmId(time, sleepers.alarms_set);
        sleepers.wakers.insert(alarm, waker.clone());
        Some(alarm)
    }

    /// The waker is dropped after the lock is released, since it may own another waiter.
    pub(super) fn cancel(&self, alarm: AlarmId) {
        let _waker = locked(self.sleepers.lock()).wakers.remove(&alarm);
    }
}
