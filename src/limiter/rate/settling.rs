//! Settling a request's cost with one bucket.

use super::RateLimiter;
use crate::bucket::{Change, Settled, Status, Step, Stepped};
use crate::limiter::lockout::after_refund;
use crate::wait::BucketAccess;

impl RateLimiter {
    /// Takes one step, and also gives the status after it.
    pub(crate) fn settle(&self, step: Step) -> (Settled, Status) {
        let mut control = self.control();
        let layout = self.locked_layout(&control);
        let now = || self.stopwatch.elapsed();
        let Stepped { settled, level, memory } =
            layout.settle(&self.word, &control.terms, Some(&control.memory), now, step);
        if let Some(memory) = memory {
            self.remember(&mut control, memory, &level);
        }
        drop(control);
        match step.change {
            Change::Refund { .. } => (settled, after_refund(self, settled.tokens)),
            Change::Charge { .. } => (settled, self.status_for_headers()),
        }
    }
}
