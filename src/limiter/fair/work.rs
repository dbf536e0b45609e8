//! One piece of work that a backend is doing.

use super::backend::{Backend, WorkStart};
use std::fmt;
use std::sync::Arc;

/// Work that is being timed for a [`FairLimiter`](crate::FairLimiter)'s target. Call [`finish`](Self::finish) when the
/// backend has answered. If it is dropped instead, or is kept for too long, it counts as slow. Only while
/// other work is being finished in time does an early drop count for nothing. It has no lifetime, so it
/// can move into a task or a thread.
#[must_use = "work that is dropped counts as slow"]
pub struct Work {
    /// It is `None` if there is no target, or the work has ended.
    timed: Option<(Arc<Backend>, WorkStart)>,
    tokens: u64,
}

impl Work {
    pub(super) fn begin(backend: &Arc<Backend>, tokens: u64) -> Self {
        Self { timed: backend.begin().map(|start| (backend.clone(), start)), tokens }
    }

    /// Says that the backend has answered, even if that was with an error.
    pub fn finish(mut self) {
        if let Some((backend, start)) = self.timed.take() {
            backend.end(start, Some(self.tokens));
        }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if let Some((backend, start)) = self.timed.take() {
            backend.end(start, None);
        }
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").field("tokens", &self.tokens).finish_non_exhaustive()
    }
}
