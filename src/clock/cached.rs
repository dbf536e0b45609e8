//! The time as a thread last stored it.

use super::system;
use crate::sync::locked;
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{process, thread};

const PERIOD: Duration = Duration::from_millis(1);

/// It only rises, so whoever sees a word also sees a time no earlier than its writer did. `Relaxed` is enough.
pub(super) struct Cached(CachePadded<AtomicU64>);

impl Cached {
    /// The process's one cached time. Its thread runs until the last clone of this is dropped.
    pub(super) fn shared() -> Arc<Self> {
        /// It is kept with the id of its process, since a thread does not survive a fork.
        static SHARED: Mutex<(u32, Weak<Cached>)> = Mutex::new((0, Weak::new()));
        let (owner, shared) = &mut *locked(SHARED.lock());
        if let Some(cached) = shared.upgrade().filter(|_| *owner == process::id()) {
            return cached;
        }
        let cached = Arc::new(Self(CachePadded::new(AtomicU64::new(system::now()))));
        let weak = Arc::downgrade(&cached);
        let keep_up = move || {
            while weak.upgrade().map(|cached| cached.update()).is_some() {
                thread::sleep(PERIOD);
            }
        };
        let started = thread::Builder::new().name("limiter-clock".into()).spawn(keep_up);
        started.expect("the thread of a cached clock could not be started");
        *owner = process::id();
        *shared = Arc::downgrade(&cached);
        cached
    }

    #[inline(always)]
    pub(super) fn now(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Stores the system's time, and gives it.
    pub(super) fn update(&self) -> u64 {
        let now = system::now();
        self.0.fetch_max(now, Relaxed).max(now)
    }
}
