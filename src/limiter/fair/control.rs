//! The rule by which a rate follows its backend, as a pure function of what each look finds.
//!
//! When answers are slow the backend is working flat out, so what it has completed is its capacity. The rate goes a
//! little below that, and further below for a long backlog, until that has drained. It then grows for as long as
//! callers want more.

use crate::quota::{Quota, SECOND, Shape};

/// Work that hangs or is dropped counts as this many targets, and no work counts as more than twice that. So one
/// very slow answer cannot outweigh many quick ones.
pub(super) const SLOW: u64 = 2;

/// The part of the capacity that the rate is set to.
const BELOW_CAPACITY: f64 = 0.85;

/// Past so many targets of latency, the rate is cut deeper in proportion.
const LONG_BACKLOG: f64 = 1.5;

/// While answers stay slow, the capacity is a moving average, in which the newest look has this weight.
const WEIGHT: f64 = 0.25;

/// The weight of a look at which most callers gave up. It is small, since the backend's work for them goes unseen.
const WEIGHT_IF_UNSEEN: f64 = 0.03;

/// The rate is never cut below this part of the capacity.
const DEEPEST_CUT: f64 = 0.3;

/// While nobody is refused, fewer answers than this are kept for the next look. One slow answer on a quiet server says
/// nothing of its load.
const FEWEST_ANSWERS: u64 = 12;

/// With fewer than this, a look has not measured the capacity. It can then only halve the rate.
const ENOUGH_ANSWERS: u64 = 24;

/// For so many looks after timely answers, work that is dropped early is taken to be the caller's doing. Otherwise one
/// client who keeps hanging up could slow everyone.
const LOOKS_OF_TRUST: u8 = 4;

/// A rate that may grow first grows by this part of itself at a look.
const STEP: f64 = 0.03;

/// While the latency is level, each step is so many times the last, up to the longest step.
const STEP_GROWTH: f64 = 1.5;
const LONGEST_STEP: f64 = 0.25;

/// Near the last capacity the steps stay small, until the rate is so many times that capacity.
const PAST_CAPACITY: f64 = 1.06;

/// The burst is a quarter of a second of the rate. A low rate has up to a second of it, to leave room for reserves.
const BURST_TIME: f64 = 0.25;
const ROOMY_BURST: u64 = 100;
const LEAST_BURST: u64 = 4;

/// The period that a rate is written in, so that a small one is still fine enough.
const PERIOD: u64 = 1_000_000 * SECOND;

/// What has happened since the last look. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Findings {
    pub(super) time: u64,
    /// The work that was completed, the sum of its latencies, and its tokens.
    pub(super) completed: u64,
    pub(super) latency: u64,
    pub(super) tokens: u64,
    pub(super) overdue: u64,
    /// The work that was dropped after the target, and before it.
    pub(super) dropped_late: u64,
    pub(super) dropped_early: u64,
    pub(super) has_refused: bool,
}

#[derive(Clone, Copy)]
pub(super) struct RateControl {
    /// The most that it will try.
    pub(super) ceiling: Quota,
    /// In nanoseconds. With none, the rate is the ceiling's.
    pub(super) target: Option<u64>,
    learnt: Learnt,
}

#[derive(Clone, Copy, Default)]
struct Learnt {
    /// In tokens a second, if it is below the ceiling.
    rate: Option<f64>,
    /// In tokens a second, while answers are slow. Otherwise it is zero.
    capacity: f64,
    /// The same as it was when they were last slow.
    last_capacity: f64,
    step: f64,
    /// The mean at the last look.
    latency: u64,
    trust: u8,
    unjudged: Findings,
}

impl Findings {
    fn plus(self, earlier: Self) -> Self {
        Self {
            time: self.time.saturating_add(earlier.time),
            completed: self.completed + earlier.completed,
            latency: self.latency.saturating_add(earlier.latency),
            tokens: self.tokens.saturating_add(earlier.tokens),
            overdue: self.overdue + earlier.overdue,
            dropped_late: self.dropped_late + earlier.dropped_late,
            dropped_early: self.dropped_early + earlier.dropped_early,
            ..self
        }
    }
}

impl RateControl {
    pub(super) fn new(ceiling: Quota, target: Option<u64>) -> Self {
        Self { ceiling, target, learnt: Learnt::default() }
    }

    /// The same under other settings. It keeps a rate that it has learnt, if that is below the new ceiling.
    pub(super) fn with(self, ceiling: Quota, target: Option<u64>) -> Self {
        let new = Self::new(ceiling, target);
        let is_below = self.learnt.rate.is_some_and(|rate| rate < per_second(ceiling));
        if is_below && new.target_in_force().is_some() {
            Self { learnt: self.learnt, ..new }
        } else {
            new
        }
    }

    /// The target, unless there is no limit to move.
    pub(super) fn target_in_force(&self) -> Option<u64> {
        self.target.filter(|_| !self.ceiling.is_unlimited())
    }

    pub(super) fn after(self, findings: Findings) -> Self {
        let Some(target) = self.target_in_force() else { return self };
        let mut learnt = self.learnt;
        let found = findings.plus(std::mem::take(&mut learnt.unjudged));
        let is_timely = found.latency.checked_div(found.completed).map(|mean| mean <= target);
        learnt.trust = match is_timely {
            Some(true) => LOOKS_OF_TRUST,
            Some(false) => 0,
            None => learnt.trust.saturating_sub(1),
        };
        let dropped_early = if learnt.trust > 0 { 0 } else { found.dropped_early };
        let dropped = found.dropped_late + dropped_early;
        let unanswered = found.overdue + dropped;
        let answers = found.completed + unanswered;
        if answers < FEWEST_ANSWERS && !found.has_refused {
            let unjudged =
                if answers > 0 { Findings { dropped_early, ..found } } else { Findings::default() };
            return Self { learnt: Learnt { unjudged, ..learnt }, ..self };
        }
        let latency = found.latency.saturating_add(unanswered.saturating_mul(SLOW * target));
        let mean = latency.checked_div(answers);
        let most = per_second(self.ceiling);
        let mut rate = learnt.rate.unwrap_or(most);
        let step = std::mem::take(&mut learnt.step).max(STEP);
        let capacity = std::mem::take(&mut learnt.capacity);
        match mean {
            Some(mean) if mean > target => {
                let measured = found.tokens as f64 * SECOND as f64 / found.time as f64;
                let weight = if dropped > found.completed { WEIGHT_IF_UNSEEN } else { WEIGHT };
                let weight = if capacity > 0.0 { weight } else { 1.0 };
                learnt.capacity = capacity + weight * (measured - capacity);
                learnt.last_capacity = learnt.capacity;
                let depth = (LONG_BACKLOG * target as f64 / mean as f64).min(1.0);
                let cut = (BELOW_CAPACITY * depth * measured).max(DEEPEST_CUT * learnt.capacity);
                rate = cut.clamp(if answers < ENOUGH_ANSWERS { rate / 2.0 } else { 0.0 }, rate);
            }
            // With no answer, nothing shows that the backlog has gone.
            None if capacity > 0.0 => learnt.capacity = capacity,
            _ if rate < BELOW_CAPACITY * capacity => rate = BELOW_CAPACITY * capacity,
            _ if !found.has_refused => {}
            Some(mean) if mean <= learnt.latency + target / 16 => {
                rate *= 1.0 + step;
                let is_near =
                    (BELOW_CAPACITY..PAST_CAPACITY).contains(&(rate / learnt.last_capacity));
                learnt.step = if is_near { STEP } else { (step * STEP_GROWTH).min(LONGEST_STEP) };
            }
            // A backlog is building up already.
            Some(mean) if mean > learnt.latency + target / 8 => {}
            _ => {
                rate *= 1.0 + STEP;
                learnt.step = step;
            }
        }
        // The least rate lets a backend that has stopped show that it is back.
        let least = (most / 10.0).min(1.0);
        learnt.rate = Some(rate.max(least)).filter(|rate| *rate < most);
        learnt.latency = mean.unwrap_or(learnt.latency);
        Self { learnt, ..self }
    }

    /// The quota that is to be in force, with room for takes that are so `large`.
    pub(super) fn quota(&self, large: u64) -> Quota {
        if self.target_in_force().is_none() {
            return self.ceiling;
        }
        let rate = self.learnt.rate.unwrap_or(per_second(self.ceiling));
        let usual = ((rate * BURST_TIME) as u64).max((rate as u64).clamp(LEAST_BURST, ROOMY_BURST));
        let burst = usual.max(large.saturating_mul(2)).min(self.ceiling.burst);
        let in_period = |period: u64| {
            let count = (rate * (period / SECOND) as f64) as u64;
            Quota { shape: Shape::Steady { count, period }, burst }.try_burst(burst).ok()
        };
        let lowered =
            self.learnt.rate.and_then(|_| in_period(PERIOD).or_else(|| in_period(SECOND)));
        lowered
            .or(self.ceiling.try_burst(burst).ok())
            .filter(|it| it.is_steady())
            .unwrap_or(self.ceiling)
    }
}

pub(super) fn per_second(quota: Quota) -> f64 {
    quota.count() as f64 * SECOND as f64 / quota.period_nanos() as f64
}
