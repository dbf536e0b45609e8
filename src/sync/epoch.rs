//! A pointer that readers follow with no lock, by epoch-based reclamation.
//!
//! A reader holds a [`Guard`], which writes only to its own thread's memory. A value that is
//! replaced is *retired*, and is freed once every guard that could have seen it has ended.

use sdd::{AtomicShared, Tag};
pub(crate) use sdd::{Guard, Shared};
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub(crate) struct Published<T>(AtomicShared<T>);

impl<T> Published<T> {
    pub(crate) fn empty() -> Self {
        Self(AtomicShared::null())
    }

    #[inline(always)]
    pub(crate) fn get<'g>(&'g self, guard: &'g Guard) -> Option<&'g T> {
        self.0.load(Acquire, guard).as_ref()
    }

    pub(crate) fn set(&self, value: Option<Shared<T>>) {
        self.0.swap((value, Tag::None), AcqRel);
    }
}

/// Frees what this thread has retired, unless another thread's guard is in the way. Whatever is
/// left is freed during this thread's later guards. Each guard here can move the epoch on by one.
/// A value is safe to free after three such moves, and the fourth guard frees it.
pub(crate) fn free_retired() {
    for _ in 0..4 {
        Guard::new().accelerate();
    }
}
