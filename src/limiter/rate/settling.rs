//! Settling a request's cost with one bucket.

use super::RateLimiter;
use crate::bucket::{Memory, Settled, Status, Step, Update};
use crate::sync::locked;
use crate::wait::Waitable;
use std::sync::atomic::Ordering::Acquire;

impl RateLimiter {
    /// Takes one step, and also gives the status after it.
    pub(crate) fn settle(&self, step: Step) -> (Settled, Status) {
        let mut control = locked(self.control.lock());
        let terms = control.terms;
        let layout = self.locked_layout(&control);
        let now = || self.stopwatch.elapsed();
        let seen = self.word.load(Acquire);
        let contents = layout.contents(seen, now(), &terms, Some(&control.memory));
        let before = contents.level;
        let old_past = contents.past.clone();
        let progress = layout.progress(seen, &before);

        let mut level = before;
        let mut added = 0;
        let (settled, past) = terms.settle(contents, step, &mut |operation| {
            (level, added) = layout.adjust(&self.word, now, operation);
            added
        });
        if past != old_past {
            self.remember(&mut control, Memory::new(past, progress), &before);
        }
        drop(control);
        if added < 0 {
            self.tell_of_gain(&level, added.unsigned_abs());
        }
        (settled, self.status_for_headers())
    }
}
