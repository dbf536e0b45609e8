//! A pause, during which every take is refused.
//!
//! The word knows nothing of it, and goes on refilling. The time at which it ends is kept with the
//! bucket's terms, and a bucket that has one is left out of the short ways that takes usually go.

use super::history::MARKS;
use super::level::Level;
use super::refill::Refill;
use super::scale::Scale;
use super::status::Status;
use std::num::NonZeroU64;

impl Level {
    /// What a take of `wanted` tokens is shown of this bucket, which is paused until the time `end`. It
    /// is a bucket in debt, in which a unit is a whole token and the phase is the rest of the pause.
    #[cold]
    pub(super) fn paused_until(self, end: u64, wanted: u64) -> Self {
        let (Scale { refill, token, capacity, .. }, rest) = (self.scale, end - self.elapsed);
        // No more than a burst is there when the pause ends, so anything above that comes after it.
        let cost = wanted.saturating_mul(token);
        let above_burst = cost.saturating_sub(capacity);
        let after_pause = match refill {
            Refill::Sliding { length, .. } => {
                Some(above_burst.div_ceil(capacity).saturating_mul((MARKS - 1) * length))
            }
            _ => refill.time_for(above_burst, self.scale.position(end).1),
        };
        let lacking = self.missing().saturating_add(cost).saturating_sub(capacity);
        let unpaused = refill.time_for(lacking, self.phase);
        let wait = unpaused.zip(after_pause).map(|(a, b)| a.max(rest.saturating_add(b)));
        let status = self.status().with_waits(wait, rest);
        let scale =
            Scale { refill: status.refill, token: 1, capacity: status.capacity, ..self.scale };
        Self { scale, phase: rest, owed: status.missing as i64, ..self }
    }

    /// The time at which the pause ends, if this is what a paused bucket shows.
    pub(crate) fn pause_end(&self) -> Option<u64> {
        self.status().rest_of_pause().map(|rest| self.elapsed + rest)
    }
}

impl Status {
    /// The nanoseconds that are left of a pause, if this is what a paused bucket shows.
    pub(crate) fn rest_of_pause(&self) -> Option<u64> {
        matches!(self.refill, Refill::Paused { .. }).then_some(self.phase)
    }

    /// What a take of `wanted` tokens is told, if this bucket is paused for another `rest` nanoseconds.
    #[cfg(any(feature = "redis", feature = "_http"))]
    pub(crate) fn paused_for(self, rest: u64, wanted: u64) -> Self {
        let lacking = self.missing.saturating_add(wanted.saturating_mul(self.token));
        let wait = self.refill.time_for(lacking.saturating_sub(self.capacity), self.phase);
        self.with_waits(wait.map(|wait| wait.max(rest)), rest)
    }

    fn with_waits(self, wait: Option<u64>, rest: u64) -> Self {
        let until_full = self.refill.time_for(self.missing, self.phase).map(|time| time.max(rest));
        let [until_enough, until_full] = [wait, until_full].map(|it| it.and_then(NonZeroU64::new));
        // Its debt must fit in a level, even if there is no limit.
        let capacity = self.limit().min(i64::MAX as u64 - 1);
        let refill = Refill::Paused { until_enough, until_full };
        Self { refill, phase: rest, token: 1, capacity, missing: capacity + 1 }
    }
}
