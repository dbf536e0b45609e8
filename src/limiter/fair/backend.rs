//! The bucket that all clients share, and what is known of the backend behind it.
//!
//! There is no thread. Whoever first takes or finishes after a look is due makes that look, and nobody waits for it.

use super::cohorts::Cohorts;
use super::control::{Findings, RateControl, per_second};
use super::reserve::Weights;
use crate::bucket::cas::WordOutcome;
use crate::bucket::{Denied, Operation, Receipt, Status};
use crate::limiter::RateLimiter;
use crate::quota::{Quota, QuotaError, SECOND, nanos};
use crate::sync::{AtomicU64, Mutex, locked};
use crate::wait::BucketAccess;
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The time between two looks, unless the target is longer. A change of rate takes that long to show.
const INTERVAL: u64 = SECOND / 4;

const LONGEST_TARGET: Duration = Duration::from_secs(3_600);

/// Work that hangs or is dropped counts as this many targets, and no work counts as more than twice that. So one
/// very slow answer cannot outweigh many quick ones.
const SLOW: u64 = 2;

/// Only the bucket can make a take pass. The other atomics are settings and statistics, so `Relaxed` is enough.
pub(crate) struct Backend {
    bucket: Arc<RateLimiter>,
    /// The two [`Weights`]. A take that sees one from before a change is only a little less fair.
    fall: AtomicU64,
    slope: AtomicU64,
    /// The burst of the ceiling.
    most: AtomicU64,
    /// In nanoseconds. With no target it is zero, and no look is ever due.
    target: AtomicU64,
    next_look: AtomicU64,
    /// The largest take that has been refused since the last look.
    refused: AtomicU64,
    /// The bits of the rate in force, in tokens a second.
    rate: AtomicU64,
    answers: CachePadded<AnswerCounts>,
    /// The rule, and the time of the last look.
    control: Mutex<(RateControl, u64)>,
}

#[derive(Default)]
struct AnswerCounts {
    cohorts: Cohorts,
    count: AtomicU64,
    latency: AtomicU64,
    completed: AtomicU64,
}

/// When a piece of work began.
#[derive(Clone, Copy)]
pub(super) struct WorkStart {
    time: u64,
    cohort: u16,
}

impl Backend {
    /// It leaves the bucket as it is, until [`configure`](Self::configure).
    pub(crate) fn new(bucket: Arc<RateLimiter>) -> Self {
        let quota = bucket.quota();
        let Weights { fall, slope } = Weights::new(quota);
        Self {
            fall: AtomicU64::new(fall),
            slope: AtomicU64::new(slope),
            most: AtomicU64::new(quota.burst),
            target: AtomicU64::new(0),
            next_look: AtomicU64::new(u64::MAX),
            refused: AtomicU64::new(0),
            rate: AtomicU64::new(per_second(quota).to_bits()),
            answers: CachePadded::default(),
            control: Mutex::new((RateControl::new(quota), 0)),
            bucket,
        }
    }

    #[inline]
    pub(crate) fn bucket(&self) -> &Arc<RateLimiter> {
        &self.bucket
    }

    #[inline]
    pub(super) fn weights(&self) -> Weights {
        Weights { fall: self.fall.load(Relaxed), slope: self.slope.load(Relaxed) }
    }

    /// In tokens a second.
    pub(crate) fn rate(&self) -> f64 {
        f64::from_bits(self.rate.load(Relaxed))
    }

    /// The ceiling and the target.
    pub(super) fn settings(&self) -> (Quota, Option<Duration>) {
        let control = locked(self.control.lock()).0;
        (control.ceiling, control.target.map(Duration::from_nanos))
    }

    pub(crate) fn configure(&self, ceiling: Quota, target: Option<Duration>) {
        let mut guard = locked(self.control.lock());
        let (control, last_look) = &mut *guard;
        let had_target = control.target_in_force().is_some();
        *control = control.with(ceiling, target.map(nanos));
        if !had_target {
            *last_look = self.bucket.stopwatch().elapsed();
        }
        self.most.store(ceiling.burst, Relaxed);
        self.target.store(control.target_in_force().unwrap_or(0), Relaxed);
        self.put_in_force(control, *last_look);
    }

    /// Stops moving the rate, and leaves the bucket as it is.
    #[cfg(feature = "_http")]
    pub(crate) fn forget_target(&self) {
        let _no_look = locked(self.control.lock());
        self.target.store(0, Relaxed);
        self.next_look.store(u64::MAX, Relaxed);
    }

    /// Takes `n` tokens, if that leaves this part of the bucket.
    pub(super) fn take(&self, n: u64, reserve: u16) -> Result<(Status, Receipt), Denied> {
        let operation = Operation::TakeLeaving { n, reserve };
        if let Some(outcome) = self.bucket.try_plain(operation).filter(|_| n > 0) {
            return self.answer(outcome, n, reserve);
        }
        let mut found = None;
        let outcome = self.bucket.apply(&operation, &mut found);
        let now = outcome.level.elapsed;
        let answer = outcome.answer(n, found.as_ref());
        answer
            .inspect(|_| self.look_if_due(now))
            .map_err(|it| self.refuse(it.status, now, n, reserve))
    }

    /// The answer to such a take of at least one token, from a plain word.
    #[inline(always)]
    pub(super) fn answer(
        &self,
        outcome: WordOutcome<u64>,
        n: u64,
        reserve: u16,
    ) -> Result<(Status, Receipt), Denied> {
        match outcome {
            Ok((level, _)) => {
                self.look_if_due(level.elapsed);
                Ok((level.status(), level.receipt(n)))
            }
            Err(level) => Err(self.refuse(level.status(), level.elapsed, n, reserve)),
        }
    }

    /// The refusal that such a take would get.
    #[cfg(feature = "_http")]
    pub(super) fn refusal(&self, n: u64, reserve: u16) -> Option<Denied> {
        let status = self.bucket.status_for(n);
        let is_refused = status.leaving(n, reserve).deny(n).wait() != Some(0);
        is_refused.then(|| self.refuse(status, self.bucket.stopwatch().elapsed(), n, reserve))
    }

    #[inline(always)]
    fn refuse(&self, status: Status, now: u64, n: u64, reserve: u16) -> Denied {
        let fits = n <= self.most.load(Relaxed);
        // A pause says nothing of how much callers want.
        if fits && n > self.refused.load(Relaxed) && !status.is_paused() {
            self.refused.fetch_max(n, Relaxed);
        }
        self.look_if_due(now);
        if fits && n > status.limit() {
            // It is the burst in force that is too small, and the next look makes room.
            let wait = self.next_look.load(Relaxed).saturating_sub(now).clamp(1, self.interval());
            return status.too_small_for(n, wait).deny(n);
        }
        status.leaving(n, reserve).deny(n)
    }

    /// It gives `None` if there is no target.
    pub(super) fn begin(&self) -> Option<WorkStart> {
        (self.target.load(Relaxed) > 0).then(|| WorkStart {
            time: self.bucket.stopwatch().elapsed(),
            cohort: self.answers.cohorts.begin(),
        })
    }

    /// Work that was `completed` has its tokens there.
    pub(super) fn end(&self, start: WorkStart, completed: Option<u64>) {
        let now = self.bucket.stopwatch().elapsed();
        let slow = SLOW * self.target.load(Relaxed);
        let least = if completed.is_some() { 0 } else { slow };
        self.answers.cohorts.end(start.cohort);
        self.answers
            .latency
            .fetch_add(now.saturating_sub(start.time).clamp(least, 2 * slow), Relaxed);
        self.answers.count.fetch_add(1, Relaxed);
        self.answers.completed.fetch_add(completed.unwrap_or(0), Relaxed);
        self.look_if_due(now);
    }

    fn interval(&self) -> u64 {
        self.target.load(Relaxed).max(INTERVAL)
    }

    #[inline(always)]
    fn look_if_due(&self, now: u64) {
        if now >= self.next_look.load(Relaxed) {
            self.look(now);
        }
    }

    #[cold]
    fn look(&self, now: u64) {
        let Ok(mut guard) = self.control.try_lock() else { return };
        let (control, last_look) = &mut *guard;
        if now < self.next_look.load(Relaxed) {
            return;
        }
        let AnswerCounts { cohorts, count, latency, completed } = &*self.answers;
        let overdue = cohorts.look();
        let overdue_latency = overdue.saturating_mul(SLOW * self.target.load(Relaxed));
        let findings = Findings {
            // Any finish would have made a look, so a longer time was mostly spent idle or hung.
            time: now.saturating_sub(*last_look).clamp(1, 2 * self.interval()),
            answers: count.swap(0, Relaxed) + overdue,
            latency: latency.swap(0, Relaxed).saturating_add(overdue_latency),
            completed: completed.swap(0, Relaxed),
            refused: self.refused.swap(0, Relaxed),
        };
        *control = control.after(&findings);
        *last_look = now;
        self.put_in_force(control, now);
    }

    fn put_in_force(&self, control: &RateControl, last_look: u64) {
        let quota = control.quota();
        let next_look =
            control.target_in_force().map(|_| last_look.saturating_add(self.interval()));
        self.next_look.store(next_look.unwrap_or(u64::MAX), Relaxed);
        let Weights { fall, slope } = Weights::new(quota);
        self.fall.store(fall, Relaxed);
        self.slope.store(slope, Relaxed);
        self.rate.store(per_second(quota).to_bits(), Relaxed);
        self.bucket.set_quota(quota);
    }
}

pub(crate) fn check_target(target: Duration) -> Result<(), QuotaError> {
    let error = QuotaError::unfit("a target latency must be above zero and at most an hour");
    if target.is_zero() || target > LONGEST_TARGET { Err(error) } else { Ok(()) }
}
