//! One caller's wait, for one bucket or for several at once.
//!
//! A caller of several has a seat in each line. Each time that it is polled, it asks them all for a forecast. If
//! none has a wait it takes from them all, and otherwise it sleeps in them all until the longest wait is over.

use super::take::{Refused, Take, lend, take_all};
use crate::bucket::Operation;
use crate::quota::nanos;
use crate::sync::{joining, locked};
use crate::wait::{Attempt, BucketAccess, Patience, Polled, Seat, Want, block_on};
use std::ops::ControlFlow::{Break, Continue};
use std::task::Waker;
use std::time::Duration;
#[cfg(feature = "_async")]
use {
    crate::wait::{Timer, must_yield},
    std::task::{Context, Poll},
};

/// It can be used again once it has an answer. Dropping it gives up its places.
pub(crate) struct Wait<B: BucketAccess> {
    /// No bucket is here twice. After a wait that passed, each take has its receipt.
    pub(crate) takes: Vec<Take<B>>,
    /// Whether a take may be as large as a piece, and not only the burst.
    pub(crate) may_exceed_burst: bool,
    /// How long each take may wait. With none, `patience` says.
    pub(crate) timeouts: Vec<Duration>,
    pub(crate) patience: fn(&B) -> Patience,
    /// The nanoseconds that it has spent in line, in all its uses.
    pub(crate) waited: u64,
    /// One for each take while it is waiting, and otherwise none.
    seats: Vec<Seat>,
    #[cfg(feature = "_async")]
    timer: Timer,
}

impl<B: BucketAccess> Wait<B> {
    pub(crate) fn new(takes: Vec<Take<B>>) -> Self {
        Self {
            takes,
            may_exceed_burst: false,
            timeouts: Vec::new(),
            patience: |_| Patience::WhileTokensCome,
            waited: 0,
            seats: Vec::new(),
            #[cfg(feature = "_async")]
            timer: Timer::default(),
        }
    }

    pub(crate) fn within(mut self, timeout: Option<Duration>) -> Self {
        self.timeouts = timeout.map(|it| vec![it; self.takes.len()]).unwrap_or_default();
        self
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.seats.is_empty()
    }

    /// Whether it could pass now, and others ahead of it have yet to.
    #[cfg(feature = "_async")]
    pub(crate) fn would_overtake(&self) -> bool {
        let seats = || self.takes.iter().zip(&self.seats);
        seats().any(|(take, seat)| seat.is_behind_others(&take.bucket))
            && seats().all(|(take, seat)| seat.forecast(&take.bucket) == Ok(0))
    }

    pub(crate) fn block(&mut self) -> Result<(), Refused> {
        if self.take_unless_in_line() { Ok(()) } else { block_on(|waker| self.poll(waker)) }
    }

    #[cfg(feature = "_async")]
    pub(crate) fn poll_task(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Refused>> {
        if !self.is_waiting() && !self.takes.is_empty() && must_yield(context) {
            self.join();
            return Poll::Pending;
        }
        if self.take_unless_in_line() {
            return Poll::Ready(Ok(()));
        }
        let mut timer = std::mem::take(&mut self.timer);
        let answer = timer.drive(context, |waker| self.poll(waker));
        if answer.is_pending() {
            self.timer = timer;
        }
        answer
    }

    /// Takes its places. Joint waiters do so one at a time, so that they are in the same order in every line.
    pub(crate) fn join(&mut self) {
        let is_joint = self.takes.len() > 1;
        let _one_at_a_time = is_joint.then(|| locked(joining().lock()));
        self.seats.reserve_exact(self.takes.len());
        for (index, Take { bucket, n, taken }) in self.takes.iter_mut().enumerate() {
            let timeout = self.timeouts.get(index).map(|it| Patience::Within(nanos(*it)));
            let patience = timeout.unwrap_or_else(|| (self.patience)(bucket));
            let want = Want { n: *n, may_exceed_burst: self.may_exceed_burst, is_joint, patience };
            self.seats.push(Seat::join(bucket, want));
            *taken = None;
        }
    }

    /// Gives up its places, if it has any.
    pub(crate) fn leave(&mut self) {
        let seats = self.takes.iter().zip(std::mem::take(&mut self.seats));
        let waited = seats.map(|(take, seat)| seat.leave(&take.bucket)).max();
        self.waited = self.waited.saturating_add(waited.unwrap_or(0));
    }

    /// Gives back what has not refilled of its takes, but no more than `most` tokens to each.
    pub(crate) fn undo(&mut self, most: u64) {
        for Take { bucket, taken, .. } in &mut self.takes {
            if let Some((_, receipt)) = taken.take() {
                bucket.give(Operation::Undo { receipt, most });
            }
        }
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Polled<Result<(), Refused>> {
        if !self.is_waiting() {
            self.join();
        }
        for (take, seat) in self.takes.iter().zip(&mut self.seats) {
            seat.review(|| (self.patience)(&take.bucket));
        }
        let polled = match self.longest_wait() {
            Err(refused) => Break(Err(refused)),
            Ok(None) => self.take_from_lines(waker),
            Ok(Some((slowest, wait))) => {
                let alarm = self.seats[slowest].sleep(&self.takes[slowest].bucket, None, waker);
                Continue(self.sleep_in_others(slowest, wait, alarm, waker))
            }
        };
        if polled.is_break() {
            self.leave();
            let taken = self.takes.iter_mut().filter_map(|take| take.taken.as_mut());
            taken.for_each(|(status, _)| status.waited = self.waited);
        }
        polled
    }

    fn take_unless_in_line(&mut self) -> bool {
        if self.is_waiting() {
            return false;
        }
        self.takes.iter_mut().for_each(|take| take.taken = None);
        !self.takes.iter().any(|take| take.bucket.has_line())
            && take_all(&mut self.takes, lend).is_ok()
    }

    /// The bucket that has the longest wait, and that wait, if any has one. A lone bucket needs no forecast,
    /// since there is no take to undo if it refuses.
    fn longest_wait(&self) -> Result<Option<(usize, u64)>, Refused> {
        if self.takes.len() == 1 {
            return Ok(None);
        }
        let mut longest = None;
        let mut refusal = None::<Refused>;
        for (index, (take, seat)) in self.takes.iter().zip(&self.seats).enumerate() {
            match seat.forecast(&take.bucket) {
                Ok(wait) if wait > longest.map_or(0, |(_, so_far)| so_far) => {
                    longest = Some((index, wait))
                }
                Ok(_) => {}
                Err(denied) => {
                    let new = Refused { index, denied };
                    refusal = Some(refusal.map_or(new, |so_far| so_far.or_longer(new)));
                }
            }
        }
        refusal.map_or(Ok(longest), Err)
    }

    fn take_from_lines(&mut self, waker: &Waker) -> Polled<Result<(), Refused>> {
        for index in 0..self.takes.len() {
            match self.seats[index].attempt(&self.takes[index].bucket, waker) {
                Attempt::Passed(status, receipt) => {
                    self.takes[index].taken = Some((status, receipt))
                }
                Attempt::Refused(denied) => {
                    self.undo(u64::MAX);
                    return Break(Err(Refused { index, denied }));
                }
                Attempt::Asleep { wait, alarm } => {
                    self.undo(u64::MAX);
                    return Continue(self.sleep_in_others(index, wait, alarm, waker));
                }
            }
        }
        Break(Ok(()))
    }

    /// It is asleep in the `slowest` line, with this `wait` and `alarm`. Gives the time until its first alarm.
    fn sleep_in_others(
        &mut self,
        slowest: usize,
        wait: u64,
        alarm: u64,
        waker: &Waker,
    ) -> Option<Duration> {
        let naps =
            self.takes.iter().zip(&mut self.seats).enumerate().map(|(index, (take, seat))| {
                let alarm = if index == slowest {
                    alarm
                } else {
                    seat.sleep(&take.bucket, Some(wait), waker)
                };
                seat.set_alarm(&take.bucket, alarm, waker)
            });
        naps.flatten().min()
    }
}

impl<B: BucketAccess> Drop for Wait<B> {
    fn drop(&mut self) {
        self.leave();
    }
}
