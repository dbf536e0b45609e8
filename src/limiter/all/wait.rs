//! One caller's wait for several buckets. `wait/joint.rs` has what each line does for it.

use super::member::Sealed;
use super::take::{Itself, Refused, Take, take_all};
use crate::sync::{joining, locked};
use crate::wait::{Seat, Step, block_on};
use std::ops::ControlFlow::{Break, Continue};
use std::task::Waker;
use std::time::Duration;
#[cfg(feature = "_async")]
use {
    crate::wait::{Timer, must_yield},
    std::task::{Context, Poll},
};

/// It can be used again once it has an answer. Dropping it gives up its places.
pub(crate) struct Joint<B: Sealed> {
    /// No bucket is here twice. After a wait that passed, each take has its receipt.
    pub(crate) takes: Vec<Take<B>>,
    /// Whether a take may be as large as a piece, and not only the burst.
    pub(crate) may_exceed_burst: bool,
    /// How long each take may wait. With none, there is no deadline.
    pub(crate) timeouts: Vec<Duration>,
    /// One for each take while it is waiting, and otherwise none.
    seats: Vec<Seat>,
    #[cfg(feature = "_async")]
    timer: Timer,
}

impl<B: Sealed> Default for Joint<B> {
    fn default() -> Self {
        Self {
            takes: Vec::new(),
            may_exceed_burst: false,
            timeouts: Vec::new(),
            seats: Vec::new(),
            #[cfg(feature = "_async")]
            timer: Timer::default(),
        }
    }
}

impl<B: Sealed> Joint<B> {
    pub(crate) fn is_waiting(&self) -> bool {
        !self.seats.is_empty()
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

    /// Gives up its places, if it has any.
    pub(crate) fn leave(&mut self) {
        for (take, mut seat) in self.takes.iter().zip(std::mem::take(&mut self.seats)) {
            take.bucket.as_lined().leave(&mut seat);
        }
    }

    /// Gives back what has not refilled of its takes, but no more than `most` tokens to each.
    pub(crate) fn undo(&mut self, most: u64) {
        for Take { bucket, taken, .. } in &mut self.takes {
            if let Some((_, receipt)) = taken.take() {
                bucket.as_member().undo_take(receipt, most);
            }
        }
    }

    pub(super) fn poll(&mut self, waker: &Waker) -> Step<Result<(), Refused>> {
        if !self.is_waiting() {
            self.join();
        }
        let step = match (&mut self.takes[..], &mut self.seats[..]) {
            ([take], [seat]) => {
                take.bucket.as_lined().poll_alone(seat, waker).map_break(|answer| {
                    take.taken = Some(answer.map_err(|denied| Refused { index: 0, denied })?);
                    Ok(())
                })
            }
            _ => self.poll_jointly(waker),
        };
        if step.is_break() {
            self.leave();
        }
        step
    }

    fn take_unless_in_line(&mut self) -> bool {
        if self.is_waiting() {
            return false;
        }
        self.takes.iter_mut().for_each(|take| take.taken = None);
        !self.takes.iter().any(|take| take.bucket.as_lined().has_line())
            && take_all(&mut self.takes, &Itself { may_repeat: false }).is_ok()
    }

    /// Joint waiters join one at a time, so that they are in the same order in every line.
    fn join(&mut self) {
        let is_joint = self.takes.len() > 1;
        let _one_at_a_time = is_joint.then(|| locked(joining().lock()));
        for (index, Take { bucket, n, taken }) in self.takes.iter_mut().enumerate() {
            let timeout = self.timeouts.get(index).copied();
            let mut seat = bucket.as_lined().seat(*n, self.may_exceed_burst, timeout);
            bucket.as_lined().join(&mut seat, is_joint);
            self.seats.push(seat);
            *taken = None;
        }
    }

    fn poll_jointly(&mut self, waker: &Waker) -> Step<Result<(), Refused>> {
        let (slowest, wait) = loop {
            match self.forecast() {
                Err(refused) => return Break(Err(refused)),
                Ok((_, 0)) if self.take_from_lines() => return Break(Ok(())),
                // A rival took first, so the forecast has changed.
                Ok((_, 0)) => self.undo(u64::MAX),
                Ok(slowest) => break slowest,
            }
        };
        let alarms = self.takes.iter().zip(&self.seats).enumerate().map(|(index, (take, seat))| {
            let others = if index == slowest { 0 } else { wait };
            take.bucket.as_lined().sleep_jointly(seat, others, waker)
        });
        Continue(alarms.flatten().min())
    }

    /// The bucket that has the longest wait, and that wait.
    fn forecast(&self) -> Result<(usize, u64), Refused> {
        let (mut slowest, mut refusal) = ((0, 0), None::<Refused>);
        for (index, (take, seat)) in self.takes.iter().zip(&self.seats).enumerate() {
            match take.bucket.as_lined().forecast(seat) {
                Ok(wait) if wait > slowest.1 => slowest = (index, wait),
                Ok(_) => {}
                Err(denied) => {
                    let new = Refused { index, denied };
                    refusal = Some(refusal.map_or(new, |so_far| so_far.or_longer(new)));
                }
            }
        }
        refusal.map_or(Ok(slowest), Err)
    }

    fn take_from_lines(&mut self) -> bool {
        self.takes.iter_mut().zip(&self.seats).all(|(take, seat)| {
            take.taken = take.bucket.as_lined().take_jointly(seat);
            take.taken.is_some()
        })
    }
}

impl<B: Sealed> Drop for Joint<B> {
    fn drop(&mut self) {
        self.leave();
    }
}
