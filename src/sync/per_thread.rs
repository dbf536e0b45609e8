//! A value for each thread, which a new thread inherits from one that has ended.
//!
//! The `thread_local` crate does the same, but aborts the process if it is used while a thread's
//! other thread-locals are being dropped.

use super::locked;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};

/// Threads past this many, alive at once, get no value.
const MAX_THREADS: usize = 1_024;

/// How many numbers have been handed out, and those that have come back. The lock also orders one
/// owner's use of a value before the next one's.
static NUMBERS: Mutex<(usize, BTreeSet<usize>)> = Mutex::new((0, BTreeSet::new()));

thread_local! {
    static OWNER: Owner = Owner::new();
    /// A copy of the owner's number. It has no destructor, so reading it needs no check.
    static NUMBER: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Holds the lowest free number until its thread ends.
struct Owner(usize);

impl Owner {
    fn new() -> Self {
        let (issued, free) = &mut *locked(NUMBERS.lock());
        NUMBER.set(free.pop_first().unwrap_or(*issued));
        *issued = (*issued).max(NUMBER.get() + 1);
        Self(NUMBER.get())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        NUMBER.set(usize::MAX);
        locked(NUMBERS.lock()).1.insert(self.0);
    }
}

pub(crate) struct PerThread<T>(Box<[OnceLock<Box<T>>; MAX_THREADS]>);

impl<T> PerThread<T> {
    pub(crate) fn new() -> Self {
        Self(Box::new([const { OnceLock::new() }; MAX_THREADS]))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get(NUMBER.get())?.get().map(|value| &**value)
    }

    /// The values of all threads.
    #[cfg(feature = "keyed")]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|value| Some(&**value.get()?))
    }

    /// Gives `None` to a thread that is ending, or is one too many.
    pub(crate) fn get_or(&self, create: impl FnOnce() -> T) -> Option<&T> {
        let number = OWNER.try_with(|owner| owner.0).ok()?;
        Some(self.0.get(number)?.get_or_init(|| Box::new(create())))
    }
}
