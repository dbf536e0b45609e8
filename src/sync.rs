//! The one place where the loom models swap in their own primitives.

#[cfg(atomic_limiter_loom)]
pub(crate) use model::*;
#[cfg(not(atomic_limiter_loom))]
pub(crate) use real::*;

/// Takes a lock whether or not an earlier holder panicked. Only users' `Hash`, `Eq`, clock and waker
/// code can panic under our locks, and that should not turn every later call into a panic too.
#[cfg(feature = "std")]
#[inline]
pub(crate) fn locked<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[cfg(not(atomic_limiter_loom))]
mod real {
    pub(crate) use core::sync::atomic::AtomicU64;
    #[cfg(feature = "keyed")]
    pub(crate) use std::sync::RwLock;
    #[cfg(feature = "std")]
    pub(crate) use std::{
        sync::{Mutex, atomic::fence},
        thread::{Thread, current, park, park_timeout},
    };
    #[cfg(feature = "sharded")]
    pub(crate) use thread_local::ThreadLocal;

    #[cfg(feature = "std")]
    #[inline(always)]
    pub(crate) fn load_all(fields: &[AtomicU64; 7]) -> [u64; 7] {
        let load = |index: usize| fields[index].load(core::sync::atomic::Ordering::Relaxed);
        [load(0), load(1), load(2), load(3), load(4), load(5), load(6)]
    }

    /// Leaves the cache line to the thread that won, so that it gets several takes out of it.
    #[cold]
    pub(crate) fn back_off() {
        for _ in 0..32 {
            core::hint::spin_loop();
        }
    }
}

#[cfg(atomic_limiter_loom)]
mod model {
    pub(crate) use loom::sync::atomic::{AtomicU64, fence};
    pub(crate) use loom::sync::{Mutex, RwLock};
    use std::sync::atomic::{AtomicI8, Ordering::Relaxed};
    use std::sync::{Arc, OnceLock};

    /// Two fields show every kind of torn read. All seven are too many to explore.
    pub(crate) fn load_all(fields: &[AtomicU64; 7]) -> [u64; 7] {
        let load = |index: usize| fields[index].load(Relaxed);
        let [first, second] = [load(0), load(1)];
        loom::stop_exploring();
        let values = [first, second, load(2), load(3), load(4), load(5), load(6)];
        loom::explore();
        values
    }

    pub(crate) fn back_off() {}

    /// Loom forgets an unpark if its thread waits for a mutex before it parks, and std does not. So
    /// the models keep count themselves: one after an unpark, and minus one while parked.
    #[derive(Clone)]
    pub(crate) struct Thread(loom::thread::Thread, Arc<AtomicI8>);

    impl Thread {
        pub(crate) fn unpark(&self) {
            if self.1.swap(1, Relaxed) < 0 {
                self.0.unpark();
            }
        }
    }

    pub(crate) fn current() -> Thread {
        loom::thread_local!(static CURRENT: Thread = Thread(loom::thread::current(), Arc::default()));
        CURRENT.with(Thread::clone)
    }

    pub(crate) fn park() {
        let Thread(_, unparks) = current();
        if unparks.fetch_sub(1, Relaxed) == 0 {
            loom::thread::park();
            unparks.store(0, Relaxed);
        }
    }

    pub(crate) fn park_timeout(_: std::time::Duration) {
        unreachable!("models run on the manual clock, which sets no timers");
    }

    /// A value for each loom thread. They all run on one system thread.
    pub(crate) struct ThreadLocal<T>([OnceLock<(loom::thread::ThreadId, T)>; 5]);

    impl<T> ThreadLocal<T> {
        pub(crate) fn new() -> Self {
            Self(std::array::from_fn(|_| OnceLock::new()))
        }

        pub(crate) fn get(&self) -> Option<&T> {
            let me = loom::thread::current().id();
            let mut values = self.0.iter().filter_map(OnceLock::get);
            values.find(|(id, _)| *id == me).map(|(_, value)| value)
        }

        pub(crate) fn get_or(&self, create: impl FnOnce() -> T) -> &T {
            self.get().unwrap_or_else(|| {
                let value = create();
                let free = self.0.iter().find(|slot| slot.get().is_none());
                let free = free.expect("loom runs at most five threads");
                &free.get_or_init(|| (loom::thread::current().id(), value)).1
            })
        }
    }
}
