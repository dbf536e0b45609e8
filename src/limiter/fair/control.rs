//! The rule by which a rate follows its backend, as a pure function of what each look finds.
//!
//! When answers are slow the backend is working flat out, so what it has completed is its capacity. The rate goes a
//! little below that, and further below for a long backlog, until that has drained. It then grows for as long as
//! callers want more.

use crate::quota::{Quota, SECOND, Shape};

/// The part of the capacity that the rate is set to.
const BELOW_CAPACITY: f64 = 0.85;

/// Past so many targets of latency, the rate is cut deeper in proportion.
const LONG_BACKLOG: f64 = 1.5;

/// The look at which a backlog ends sees too few completed. So the capacity falls no faster than this.
const CAPACITY_KEPT: f64 = 0.9;

/// With fewer answers than this, a look has not measured the capacity. It can then only halve the rate.
const ENOUGH_ANSWERS: u64 = 16;

/// The rate grows by this much at a look. While the latency is low or steady, each step is larger than the last.
const STEP: f64 = 0.03;
const LONGEST_STEP: f64 = 0.25;

/// In tokens a second. It lets a backend that has stopped show that it is back.
const LEAST_RATE: f64 = 1.0;

/// The burst is so many seconds of the rate, but leaves room for reserves.
const BURST_TIME: f64 = 0.25;
const LEAST_BURST: u64 = 4;

/// The period that a rate is written in, so that a small one is still fine enough.
const PERIOD: u64 = 1_000 * SECOND;

/// What has happened since the last look. Times are in nanoseconds.
pub(super) struct Findings {
    pub(super) time: u64,
    /// Those that have ended or are overdue, and the sum of their latencies.
    pub(super) answers: u64,
    pub(super) latency: u64,
    /// The tokens of those that were completed.
    pub(super) completed: u64,
    /// The largest take that was refused, or zero.
    pub(super) refused: u64,
}

#[derive(Clone, Copy)]
pub(super) struct RateControl {
    /// The most that it will try.
    pub(super) ceiling: Quota,
    /// In nanoseconds. With none, the rate is the ceiling's.
    pub(super) target: Option<u64>,
    /// In tokens a second, while answers are slow. Otherwise it is zero.
    capacity: f64,
    /// In tokens a second, if it is below the ceiling.
    rate: Option<f64>,
    step: f64,
    /// The mean at the last look.
    latency: u64,
    /// A take of this size has been refused, so the burst must have room for it.
    largest: u64,
}

impl RateControl {
    pub(super) fn new(ceiling: Quota) -> Self {
        Self {
            ceiling,
            target: None,
            capacity: 0.0,
            rate: None,
            step: STEP,
            latency: 0,
            largest: 0,
        }
    }

    /// The same under other settings. It keeps what it has learnt, if that is below the new ceiling.
    pub(super) fn with(self, ceiling: Quota, target: Option<u64>) -> Self {
        let rate = self.rate.filter(|rate| target.is_some() && *rate < per_second(ceiling));
        Self { ceiling, target, rate, ..self }
    }

    /// The target, unless there is no limit to move.
    pub(super) fn target_in_force(&self) -> Option<u64> {
        self.target.filter(|_| !self.ceiling.is_unlimited())
    }

    pub(super) fn after(self, findings: &Findings) -> Self {
        let Some(target) = self.target_in_force() else { return self };
        let Findings { time, answers, latency, completed, refused } = *findings;
        let most = per_second(self.ceiling);
        let rate = self.rate.unwrap_or(most);
        let mean = latency.checked_div(answers);
        let mut capacity = 0.0;
        let (rate, step) = match mean {
            Some(mean) if mean > target => {
                let measured = completed as f64 * SECOND as f64 / time as f64;
                let depth = (LONG_BACKLOG * target as f64 / mean as f64).min(1.0);
                let cut = BELOW_CAPACITY * depth * measured;
                capacity = measured.max(CAPACITY_KEPT * self.capacity);
                (if answers < ENOUGH_ANSWERS { cut.clamp(rate / 2.0, rate) } else { cut }, STEP)
            }
            _ if rate < BELOW_CAPACITY * self.capacity => (BELOW_CAPACITY * self.capacity, STEP),
            _ if refused == 0 => (rate, STEP),
            Some(mean) if mean < target / 2 || mean <= self.latency + self.latency / 16 => {
                (rate * (1.0 + self.step), (self.step + STEP / 2.0).min(LONGEST_STEP))
            }
            _ => (rate * (1.0 + STEP), STEP),
        };
        let rate = Some(rate.max(LEAST_RATE)).filter(|rate| *rate < most);
        // It fades, so that the burst stays large for as long as such a take keeps being tried.
        let largest = refused.max(self.largest - self.largest.div_ceil(16));
        Self { capacity, rate, step, latency: mean.unwrap_or(0), largest, ..self }
    }

    /// The quota that is to be in force.
    pub(super) fn quota(&self) -> Quota {
        if self.target_in_force().is_none() {
            return self.ceiling;
        }
        let rate = self.rate.unwrap_or(per_second(self.ceiling));
        let wanted = ((rate * BURST_TIME) as u64).max(LEAST_BURST);
        let burst =
            wanted.max(self.largest.saturating_add(self.largest / 2)).min(self.ceiling.burst);
        let count = |rate: f64| (rate * (PERIOD / SECOND) as f64) as u64;
        let lowered = self.rate.map(|rate| Shape::Steady { count: count(rate), period: PERIOD });
        let quota = Quota { shape: lowered.unwrap_or(self.ceiling.shape), burst };
        quota.try_burst(burst).unwrap_or(self.ceiling)
    }
}

pub(super) fn per_second(quota: Quota) -> f64 {
    quota.count() as f64 * SECOND as f64 / quota.period_nanos() as f64
}
