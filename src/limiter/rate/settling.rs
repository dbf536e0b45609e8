//! Settling a request's cost with one bucket.

use super::RateLimiter;
use crate::bucket::{Settled, Status, Step, Stepped, Update};
use crate::sync::locked;
use crate::wait::Waitable;

impl RateLimiter {
    /// Takes one step, and also gives the status after it.
    pub(crate) fn settle(&self, step: Step) -> (Settled, Status) {
        let mut control = locked(self.control.lock());
        let layout = self.locked_layout(&control);
        let now = || self.stopwatch.elapsed();
        let Stepped { settled, level, added, memory } =
            layout.settle(&self.word, &control.terms, Some(&control.memory), now, step);
        if let Some(memory) = memory {
            self.remember(&mut control, memory, &level);
        }
        drop(control);
        if added < 0 {
            self.tell_of_gain(&level, added.unsigned_abs());
        }
        (settled, self.status_for_headers())
    }
}
