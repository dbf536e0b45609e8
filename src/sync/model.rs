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

    pub(crate) fn get_or(&self, create: impl FnOnce() -> T) -> Option<&T> {
        self.get().or_else(|| {
            let value = create();
            let free = self.0.iter().find(|slot| slot.get().is_none());
            let free = free.expect("loom runs at most five threads");
            Some(&free.get_or_init(|| (loom::thread::current().id(), value)).1)
        })
    }
}

pub(crate) type Shared<T> = Arc<T>;

pub(crate) struct Guard;

impl Guard {
    pub(crate) fn new() -> Self {
        Self
    }
}

impl Drop for Guard {
    fn drop(&mut self) {}
}

pub(crate) fn free_retired() {}

/// It keeps every value that it has had, and loom sees the choice between them.
pub(crate) struct Published<T> {
    values: [OnceLock<Option<Arc<T>>>; 12],
    writes: AtomicUsize,
    current: AtomicU64,
}

impl<T> Published<T> {
    pub(crate) fn empty() -> Self {
        Self { values: Default::default(), writes: 0.into(), current: AtomicU64::new(0) }
    }

    pub(crate) fn get<'g>(&'g self, _: &'g Guard) -> Option<&'g T> {
        self.values[self.current.load(Acquire) as usize].get()?.as_deref()
    }

    pub(crate) fn set(&self, value: Option<Arc<T>>) {
        let index = self.writes.fetch_add(1, Relaxed) + 1;
        self.values[index].get_or_init(|| value);
        self.current.store(index as u64, Release);
    }
}
