//! Loom's primitives, under the names of the real ones.

pub(crate) use loom::sync::atomic::{AtomicU64, fence};
pub(crate) use loom::sync::{Mutex, MutexGuard};
use std::sync::atomic::{
    AtomicI8, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};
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

/// A hint changes no answer, so the models need not explore its values.
pub(crate) fn load_hint(_: &AtomicU64) -> u64 {
    0
}

pub(crate) fn back_off() {}

pub(crate) fn joining() -> &'static Mutex<()> {
    loom::lazy_static!(static ref JOINING: Mutex<()> = Mutex::new(()););
    &JOINING
}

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
pub(crate) struct PerThread<T>([OnceLock<(loom::thread::ThreadId, T)>; 5]);

impl<T> PerThread<T> {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| OnceLock::new()))
    }

    pub(crate) fn get(&self) -> Option<&T> {
        let me = loom::thread::current().id();
        let mut values = self.0.iter().filter_map(OnceLock::get);
        values.find(|(id, _)| *id == me).map(|(_, value)| value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|slot| Some(&slot.get()?.1))
    }

    pub(crate) fn get_or(&self, create: impl FnOnce() -> T) -> Option<&T> {
        self.get().or_else(|| {
            let value = create();
            let free = self.0.iter().find(|slot| slot.get().is_none());
            let free = free.expect("loom runs at most five threads");
            Some(&free.get_or_init(|| (loom::thread::current().id(), value)).1)
        })
    }
}

pub(crate) struct TryLock<T>(Mutex<T>);

pub(crate) type TryLocked<'a, T> = MutexGuard<'a, T>;

impl<T> TryLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn try_lock(&self) -> Option<TryLocked<'_, T>> {
        self.0.try_lock().ok()
    }
}

pub(crate) type Loaded<T> = Box<T>;

/// It keeps every value that it has had, and loom sees the choice between them.
pub(crate) struct ArcSwap<T> {
    values: [OnceLock<Arc<T>>; 12],
    writes: AtomicUsize,
    current: AtomicU64,
}

impl<T> ArcSwap<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        let values: [OnceLock<_>; 12] = Default::default();
        values[0].get_or_init(|| value);
        Self { values, writes: 0.into(), current: AtomicU64::new(0) }
    }

    pub(crate) fn load(&self) -> Loaded<Arc<T>> {
        Box::new(self.load_full())
    }

    pub(crate) fn load_full(&self) -> Arc<T> {
        self.values[self.current.load(Acquire) as usize].get().expect("it was stored").clone()
    }

    pub(crate) fn store(&self, value: Arc<T>) {
        let index = self.writes.fetch_add(1, Relaxed) + 1;
        self.values[index].get_or_init(|| value);
        self.current.store(index as u64, Release);
    }
}
