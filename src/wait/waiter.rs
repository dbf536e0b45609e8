//! One caller's wait, as a state machine that a task or a thread drives.

use super::{CATCH_UP, Hold, Line};
use crate::access::Access;
use crate::clock::nanos;
use crate::level::Level;
use crate::{Denied, Status};
use std::convert::Infallible;
use std::ops::{ControlFlow, Deref};
use std::task::Waker;
use std::time::Duration;

/// The answer, or else when to look again if nobody wakes the waiter first.
pub(super) type Step<T> = ControlFlow<Result<Status, Denied>, Option<T>>;

pub(crate) struct Waiter<B: Deref<Target: Access>> {
    bucket: B,
    wish: Wish,
}

struct Wish {
    n: u64,
    /// The time from which this waiter counts.
    since: u64,
    deadline: Option<u64>,
    ticket: Option<u64>,
    /// When its hold falls due.
    due: Option<u64>,
}

impl<B: Deref<Target: Access>> Waiter<B> {
    pub(crate) fn new(bucket: B, n: u64, timeout: Option<Duration>) -> Self {
        bucket.waiting().enter();
        let since = bucket.stopwatch().elapsed();
        let deadline = timeout.map(|timeout| since.saturating_add(nanos(timeout)));
        Self { bucket, wish: Wish { n, since, deadline, ticket: None, due: None } }
    }

    pub(super) fn poll(&mut self, waker: &Waker) -> Step<Duration> {
        let (bucket, wish) = (&*self.bucket, &mut self.wish);
        let (step, next) = bucket.line(|line| {
            if wish.ticket.is_none() {
                wish.since = wish.since.saturating_sub(line.lateness(wish.since));
            }
            let step = if line.is_first(wish.ticket) {
                wish.lead(bucket, line)
            } else {
                wish.follow(bucket, line)
            };
            if step.is_break() {
                return (step, wish.leave(bucket, line));
            }
            wish.ticket = Some(line.stand(wish.ticket, wish.n, waker));
            (step, None)
        });
        next.into_iter().for_each(Waker::wake);
        step.map_continue(|until| bucket.stopwatch().alarm(until?, waker))
    }
}

impl<B: Deref<Target: Access>> Drop for Waiter<B> {
    fn drop(&mut self) {
        let bucket = &*self.bucket;
        if self.wish.ticket.is_some() {
            bucket.line(|line| self.wish.leave(bucket, line)).into_iter().for_each(Waker::wake);
        }
        bucket.waiting().exit();
    }
}

impl Wish {
    /// The first in line books its tokens, or books them again if a refund has brought them closer.
    fn lead(&mut self, bucket: &impl Access, line: &mut Line) -> Step<u64> {
        let held = line.hold;
        let mut wait = None;
        let mut unheld = None;
        let outcome = bucket.update(|level| {
            let free = held.map_or(level, |hold| hold.lift(level));
            unheld = Some(free);
            wait = held.and_then(|hold| hold.wait(&level));
            line.hold = wait.and(held);
            let late = level.elapsed.saturating_sub(self.since).min(CATCH_UP);
            let (next, hold) = Hold::place(free, self.n, late).ok_or(level)?;
            let new_wait = hold.wait(&level);
            if wait.is_some_and(|old| new_wait >= Some(old)) || !self.in_time(&level, new_wait) {
                return Err(level);
            }
            (wait, line.hold) = (new_wait, Some(hold));
            Ok(next)
        });
        let (Ok(level) | Err(level)) = outcome;
        if wait == Some(0) {
            if let Some(due) = self.due.filter(|due| *due < level.elapsed) {
                line.note_late_timer(level.elapsed, level.elapsed - due);
            }
            line.hold = None;
            return Step::Break(Ok(level.status()));
        }
        let free = unheld.unwrap_or(level).status();
        let denied = free.deny(self.n);
        if !self.in_time(&level, wait.or(denied.wait())) {
            return Step::Break(Err(denied));
        }
        // With no hold the bucket is in debt, and has room for one when that is paid.
        self.due = wait.or(free.deny(0).wait()).map(|wait| level.elapsed.saturating_add(wait));
        Step::Continue(self.due)
    }

    /// Those behind only check that there is still a point in waiting.
    fn follow(&self, bucket: &impl Access, line: &Line) -> Step<u64> {
        let level = bucket.look();
        let ahead = line.unbooked().saturating_sub(self.ticket.map_or(0, |_| self.n.into()));
        let missing =
            ahead.saturating_mul(level.scale.token.into()).saturating_add(level.missing().into());
        let status = Status { missing: missing.try_into().unwrap_or(u64::MAX), ..level.status() };
        let denied = status.deny(self.n);
        // Only on joining is everyone in line ahead of this waiter.
        let least_wait = match self.ticket {
            None => denied.wait(),
            Some(_) => (self.n <= level.scale.burst()).then_some(0),
        };
        let expired = self.deadline.map(|deadline| deadline.saturating_add(1));
        if self.in_time(&level, least_wait) && expired.is_none_or(|expired| level.elapsed < expired)
        {
            Step::Continue(expired)
        } else {
            Step::Break(Err(denied))
        }
    }

    fn in_time(&self, level: &Level, wait: Option<u64>) -> bool {
        let time_left =
            self.deadline.map_or(u64::MAX, |deadline| deadline.saturating_sub(level.elapsed));
        wait.is_some_and(|wait| wait <= time_left)
    }

    /// Gives up the place in line, and any hold that was not collected.
    fn leave(&mut self, bucket: &impl Access, line: &mut Line) -> Option<Waker> {
        let ticket = self.ticket.take()?;
        let is_first = line.is_first(Some(ticket));
        if let Some(hold) = line.hold.take_if(|_| is_first) {
            let Ok(_) = bucket.update(|level| Ok::<_, Infallible>(hold.lift(level)));
        }
        line.leave(ticket)
    }
}

#[cfg(atomic_limiter_loom)]
impl crate::RateLimiter {
    /// Polls a wait once and drops it, as a cancelled future does. The models have no runtime.
    pub fn acquire_or_cancel(&self, n: u64, waker: &Waker) -> bool {
        matches!(Waiter::new(self, n, None).poll(waker), Step::Break(Ok(_)))
    }
}
