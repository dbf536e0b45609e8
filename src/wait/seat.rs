//! One waiter's place in one line. Each of its steps is one visit.

use super::access::{BucketAccess, Visitor, visit_line};
use super::line::Line;
use super::queue::Ticket;
use super::request::{NEVER, Patience, RECHECK, Want};
use crate::bucket::{Denied, Effect, Operation, Outlook, Receipt, Status};
use crate::clock::AlarmId;
use std::task::Waker;
use std::time::Duration;

/// Every call must be given the bucket that it joined, and the last must be [`leave`](Self::leave).
pub(crate) struct Seat {
    want: Want,
    ticket: Ticket,
    joined_at: u64,
    /// Its alarm on a manual clock.
    alarm: Option<AlarmId>,
}

/// What came of a waiter's try to take.
pub(crate) enum Attempt {
    Passed(Status, Receipt),
    Refused(Denied),
    /// It is asleep in the line, and its tokens are `wait` nanoseconds away. Its alarm has yet to be set.
    Asleep {
        wait: u64,
        alarm: u64,
    },
}

impl Seat {
    pub(crate) fn join(bucket: &dyn BucketAccess, want: Want) -> Self {
        let seat = visit_line(bucket, Visitor::Newcomer, |line, outlook| {
            let deadline = match want.patience {
                Patience::Within(timeout) => outlook.now().saturating_add(timeout),
                _ => NEVER,
            };
            Self { want, ticket: line.join(&want, deadline), joined_at: outlook.now(), alarm: None }
        });
        seat.expect("a newcomer makes the line")
    }

    /// The nanoseconds until the line could let it pass, or its refusal.
    pub(crate) fn forecast(&self, bucket: &dyn BucketAccess) -> Result<u64, Denied> {
        self.visit(bucket, |line, outlook| self.wait_in(line, outlook))
    }

    #[cfg(feature = "_async")]
    pub(crate) fn is_behind_others(&self, bucket: &dyn BucketAccess) -> bool {
        self.visit(bucket, |line, _| line.queue.wanted_ahead_of(self.ticket) > 0)
    }

    /// Takes its tokens, or else goes to sleep until the line could let it pass.
    ///
    /// If the take is refused, what that take found decides the rest, and never gives an alarm that is due. So a
    /// look that disagrees with a take cannot make a waiter spin.
    pub(crate) fn attempt(&self, bucket: &dyn BucketAccess, waker: &Waker) -> Attempt {
        self.visit(bucket, |line, outlook| {
            let mut wait = self.wait_in(line, outlook);
            if wait == Ok(0) {
                if let Some(attempt) = self.take(bucket, line, outlook, waker) {
                    return attempt;
                }
                wait = self.wait_in(line, outlook);
            }
            match wait {
                Err(denied) => Attempt::Refused(denied),
                Ok(wait) => {
                    let alarm = line.sleep(outlook, (self.ticket, &self.want), None, waker);
                    Attempt::Asleep {
                        wait: wait.max(1),
                        alarm: alarm.max(outlook.now().saturating_add(1)),
                    }
                }
            }
        })
    }

    /// Goes to sleep, and gives its alarm. `elsewhere` is its wait in another line, if that is the longest.
    pub(crate) fn sleep(
        &self,
        bucket: &dyn BucketAccess,
        elsewhere: Option<u64>,
        waker: &Waker,
    ) -> u64 {
        self.visit(bucket, |line, outlook| {
            let release = elsewhere.map(|wait| outlook.now().saturating_add(wait));
            line.sleep(outlook, (self.ticket, &self.want), release, waker)
        })
    }

    /// Gives how long to sleep until `alarm`. There is no timer to set on a manual clock, or for a waiter that has
    /// nothing to look for.
    pub(crate) fn set_alarm(
        &mut self,
        bucket: &dyn BucketAccess,
        alarm: u64,
        waker: &Waker,
    ) -> Option<Duration> {
        let stopwatch = bucket.stopwatch();
        let alarm = match self.want.patience {
            _ if alarm != NEVER => alarm,
            Patience::Within(_) | Patience::WhileTokensCome => return None,
            // It is not woken when its limiter's last other owner goes. So it checks, at doubling intervals.
            _ => {
                let now = stopwatch.elapsed();
                now.checked_add(now.saturating_sub(self.joined_at).max(RECHECK))?
            }
        };
        stopwatch.alarm(alarm, waker, &mut self.alarm)
    }

    /// `patience` may have run out since it joined. A deadline stays as it is.
    pub(crate) fn review(&mut self, patience: impl FnOnce() -> Patience) {
        if !matches!(self.want.patience, Patience::Within(_)) {
            self.want.patience = patience();
        }
    }

    /// Gives the nanoseconds since it joined, or zero if it never had to sleep.
    pub(crate) fn leave(mut self, bucket: &dyn BucketAccess) -> u64 {
        bucket.stopwatch().cancel_alarm(&mut self.alarm);
        self.visit(bucket, |line, outlook| {
            let has_slept = line.queue.place(self.ticket).has_slept();
            line.leave(self.ticket);
            if has_slept { outlook.now().saturating_sub(self.joined_at) } else { 0 }
        })
    }

    fn wait_in(&self, line: &Line, outlook: &Outlook) -> Result<u64, Denied> {
        match line.forecast(outlook, self.ticket, &self.want) {
            Ok(due) => Ok(due - outlook.now()),
            Err(denied) if self.want.outlasts(&denied) => Ok(NEVER),
            Err(denied) => Err(denied),
        }
    }

    /// Gives `None` if the tokens were gone, and then leaves the bucket that it found in `outlook`.
    fn take(
        &self,
        bucket: &dyn BucketAccess,
        line: &mut Line,
        outlook: &mut Outlook,
        waker: &Waker,
    ) -> Option<Attempt> {
        let n = self.want.n;
        let standing = line.standing(outlook, self.ticket);
        let mut found = None;
        let outcome = bucket.apply(&Operation::TakeInTurn(n, standing), &mut found);
        if let Effect::Untouched = outcome.effect {
            *outlook = found.unwrap_or_else(|| outcome.level.into());
            return None;
        }
        Some(match outcome.answer(n, None) {
            Ok((status, receipt)) => {
                line.pass(outlook, self.ticket);
                *outlook = bucket.look();
                line.arrive(outlook, Some(self.ticket));
                Attempt::Passed(status, receipt)
            }
            Err(denied) if self.want.outlasts(&denied) => {
                let alarm = outlook.now().saturating_add(RECHECK);
                line.stand_aside(self.ticket, alarm, waker);
                Attempt::Asleep { wait: RECHECK, alarm }
            }
            Err(denied) => Attempt::Refused(denied),
        })
    }

    fn visit<T>(
        &self,
        bucket: &dyn BucketAccess,
        step: impl FnOnce(&mut Line, &mut Outlook) -> T,
    ) -> T {
        visit_line(bucket, Visitor::Waiter(self.ticket), step)
            .expect("a line lasts while it has a waiter")
    }
}
