//! The bucket that all clients share, and what is known of the backend behind it.
//!
//! There is no thread. Whoever first takes or finishes after a look is due makes that look, and nobody waits for it.

use super::cohorts::Cohorts;
use super::control::{Findings, RateControl, SLOW, per_second};
use super::reserve::Weights;
use crate::bucket::cas::WordOutcome;
use crate::bucket::{Denied, Operation, Receipt, Reserve, Status};
use crate::limiter::RateLimiter;
use crate::quota::{MINUTE, Quota, QuotaError, SECOND, nanos};
use crate::sync::{AtomicU64, Mutex, locked};
use crate::wait::BucketAccess;
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// The time between two looks, unless the target is longer. A change of rate takes that long to show.
const INTERVAL: u64 = SECOND / 4;

const LONGEST_TARGET: Duration = Duration::from_secs(3_600);

/// How long room is kept for a large take, after the last of about its size.
const LARGE_TIME: u64 = MINUTE;

/// Only the bucket can make a take pass. The other atomics are settings and statistics, so `Relaxed` is enough.
pub(crate) struct Backend {
    bucket: Arc<RateLimiter>,
    /// The two [`Weights`]. A take that sees one from before a change is only a little less fair.
    fall: AtomicU64,
    slope: AtomicU64,
    /// The burst of the ceiling.
    most: AtomicU64,
    /// The largest take that has been refused of late, and when one of about that size was last seen. All takes are
    /// judged as if they were so large. Otherwise a flood of small ones would keep the bucket too low for it.
    large: AtomicU64,
    large_seen_at: AtomicU64,
    /// In nanoseconds. With no target it is zero, and no look is ever due.
    target: AtomicU64,
    next_look: AtomicU64,
    has_refused: AtomicBool,
    /// The bits of the rate in force, in tokens a second.
    rate: AtomicU64,
    answers: CachePadded<AnswerCounts>,
    /// The rule, and the time of the last look.
    control: Mutex<(RateControl, u64)>,
}

/// They are as in [`Findings`].
#[derive(Default)]
struct AnswerCounts {
    cohorts: Cohorts,
    completed: AtomicU64,
    latency: AtomicU64,
    tokens: AtomicU64,
    dropped_late: AtomicU64,
    dropped_early: AtomicU64,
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
            large: AtomicU64::new(1),
            large_seen_at: AtomicU64::new(0),
            target: AtomicU64::new(0),
            next_look: AtomicU64::new(u64::MAX),
            has_refused: AtomicBool::new(false),
            rate: AtomicU64::new(per_second(quota).to_bits()),
            answers: CachePadded::default(),
            control: Mutex::new((RateControl::new(quota, None), 0)),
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

    #[inline]
    pub(super) fn reserve(&self, parts: u16) -> Reserve {
        Reserve { parts, large: self.large.load(Relaxed) }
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
        self.change(|control| control.with(ceiling, target.map(nanos)));
    }

    /// Goes back to the ceiling.
    #[cfg(feature = "_http")]
    pub(crate) fn forget_rate(&self) {
        self.change(|control| RateControl::new(control.ceiling, control.target));
    }

    /// Stops moving the rate, and leaves the bucket as it is.
    #[cfg(feature = "_http")]
    pub(crate) fn forget_target(&self) {
        let _no_look = locked(self.control.lock());
        self.target.store(0, Relaxed);
        self.next_look.store(u64::MAX, Relaxed);
    }

    fn change(&self, change: impl FnOnce(RateControl) -> RateControl) {
        let mut guard = locked(self.control.lock());
        let (control, last_look) = &mut *guard;
        if control.target_in_force().is_none() {
            *last_look = self.bucket.stopwatch().elapsed();
        }
        *control = change(*control);
        self.most.store(control.ceiling.burst, Relaxed);
        self.target.store(control.target_in_force().unwrap_or(0), Relaxed);
        self.put_in_force(control, *last_look);
    }

    /// Takes `n` tokens, if that leaves this part of the bucket.
    pub(super) fn take(&self, n: u64, reserve: Reserve) -> Result<(Status, Receipt), Denied> {
        self.make_room(n);
        let operation = Operation::TakeLeaving(n, reserve);
        if let Some(outcome) = self.bucket.try_plain(operation).filter(|_| n > 0) {
            return self.answer(outcome, n, reserve);
        }
        let mut found = None;
        let outcome = self.bucket.apply(&operation, &mut found);
        let now = outcome.level.elapsed;
        let answer = outcome.answer(n, found.as_ref());
        answer
            .inspect(|_| self.see_pass(n, now))
            .map_err(|it| self.refuse(it.status, now, n, reserve))
    }

    /// The answer to such a take of at least one token, from a plain word.
    #[inline(always)]
    pub(super) fn answer(
        &self,
        outcome: WordOutcome<u64>,
        n: u64,
        reserve: Reserve,
    ) -> Result<(Status, Receipt), Denied> {
        match outcome {
            Ok((level, _)) => {
                self.see_pass(n, level.elapsed);
                Ok((level.status(), level.receipt(n)))
            }
            Err(level) => Err(self.refuse(level.status(), level.elapsed, n, reserve)),
        }
    }

    /// The refusal that such a take would get.
    #[cfg(feature = "_http")]
    pub(super) fn refusal(&self, n: u64, reserve: Reserve) -> Option<Denied> {
        self.make_room(n);
        let status = self.bucket.status_for(n);
        let is_refused = status.leaving(n, reserve).deny(n).wait() != Some(0);
        is_refused.then(|| self.refuse(status, self.bucket.stopwatch().elapsed(), n, reserve))
    }

    /// Raises the burst in force at once, if only that is too small for a take.
    #[inline]
    fn make_room(&self, n: u64) {
        if n > 1 && self.target.load(Relaxed) > 0 && n <= self.most.load(Relaxed) {
            self.grow_for(n);
        }
    }

    #[inline(never)]
    fn grow_for(&self, n: u64) {
        if n <= self.bucket.status().limit() {
            return;
        }
        self.see_large(n, self.bucket.stopwatch().elapsed());
        let guard = self.control.try_lock().ok().filter(|_| self.target.load(Relaxed) > 0);
        if let Some((control, last_look)) = guard.as_deref() {
            self.put_in_force(control, *last_look);
        }
    }

    #[inline(always)]
    fn see_pass(&self, n: u64, now: u64) {
        if n > 1 {
            let large = self.large.load(Relaxed);
            if large > 1 && n >= large / 2 {
                self.see_large(large, now);
            }
        }
        self.look_if_due(now);
    }

    /// It writes only what has changed, so that a flood's threads share no cache line that they write.
    fn see_large(&self, n: u64, now: u64) {
        if n > self.large.load(Relaxed) {
            self.large.fetch_max(n, Relaxed);
        }
        if now.saturating_sub(self.large_seen_at.load(Relaxed)) > SECOND {
            self.large_seen_at.store(now, Relaxed);
        }
    }

    fn forget_large_if_old(&self, now: u64) {
        if now.saturating_sub(self.large_seen_at.load(Relaxed)) > LARGE_TIME {
            self.large.store(1, Relaxed);
        }
    }

    #[inline(always)]
    fn refuse(&self, status: Status, now: u64, n: u64, reserve: Reserve) -> Denied {
        // A pause says nothing of how much callers want.
        let is_wanted = n <= self.most.load(Relaxed) && !status.is_paused();
        if is_wanted && !self.has_refused.load(Relaxed) {
            self.has_refused.store(true, Relaxed);
        }
        if is_wanted && n > 1 && n >= reserve.large / 2 {
            self.see_large(n, now);
        } else if reserve.large > 1 {
            self.forget_large_if_old(now);
        }
        self.look_if_due(now);
        if is_wanted && n > status.limit() {
            // Another take was changing the quota, and the next look makes room.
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
        let latency = now.saturating_sub(start.time);
        let target = self.target.load(Relaxed);
        let answers = &*self.answers;
        answers.cohorts.end(start.cohort);
        let count = match completed {
            Some(tokens) => {
                answers.latency.fetch_add(latency.min(2 * SLOW * target), Relaxed);
                answers.tokens.fetch_add(tokens, Relaxed);
                &answers.completed
            }
            None if latency < target => &answers.dropped_early,
            None => &answers.dropped_late,
        };
        count.fetch_add(1, Relaxed);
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
        let answers = &*self.answers;
        *control = control.after(Findings {
            // Any finish would have made a look, so a longer time was mostly spent idle or hung.
            time: now.saturating_sub(*last_look).clamp(1, 2 * self.interval()),
            completed: answers.completed.swap(0, Relaxed),
            latency: answers.latency.swap(0, Relaxed),
            tokens: answers.tokens.swap(0, Relaxed),
            overdue: answers.cohorts.look(),
            dropped_late: answers.dropped_late.swap(0, Relaxed),
            dropped_early: answers.dropped_early.swap(0, Relaxed),
            has_refused: self.has_refused.swap(false, Relaxed),
        });
        *last_look = now;
        self.forget_large_if_old(now);
        self.put_in_force(control, now);
    }

    fn put_in_force(&self, control: &RateControl, last_look: u64) {
        let quota = control.quota(self.large.load(Relaxed));
        let next_look =
            control.target_in_force().map(|_| last_look.saturating_add(self.interval()));
        let Weights { fall, slope } = Weights::new(quota);
        self.next_look.store(next_look.unwrap_or(u64::MAX), Relaxed);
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
