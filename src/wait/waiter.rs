//! One caller's place in a line, as a state machine that a task or a thread drives.

use super::estimate::piece_size;
use super::line::{Line, Request};
use super::queue::Ticket;
use super::waitable::Waitable;
use crate::bucket::{Denied, Receipt, Status};
use crate::quota::nanos;
use std::ops::{ControlFlow, Deref};
use std::task::Waker;
use std::time::Duration;

/// The answer of a wait, or else how long to sleep before the next poll. There is no time to sleep for if
/// something else will call the waker, as a manual clock does.
pub(crate) type Step<T> = ControlFlow<T, Option<Duration>>;

/// What a waiter asks of one line, and its ticket once it has joined. It is public in name only.
pub struct Seat {
    request: Request,
    ticket: Option<Ticket>,
}

/// What a waiter can do in a bucket's line, whatever the type of the bucket. It is public in name only.
pub trait Lined: Sync {
    /// A seat that has not joined yet. With `may_exceed_burst`, `n` can be as large as
    /// [`piece_size`](Self::piece_size) gives. One above the burst is refused if a rival gets its tokens
    /// first.
    fn seat(&self, n: u64, may_exceed_burst: bool, timeout: Option<Duration>) -> Seat;

    /// Whether anyone may be waiting. This takes no lock.
    fn has_line(&self) -> bool;

    /// The most that one piece of a long take should ask for. It is zero if no token will ever come.
    fn piece_size(&self, is_behind: bool) -> u64;

    /// Takes a place without looking at the tokens.
    fn join(&self, seat: &mut Seat, is_joint: bool);

    /// Gives up the seat's place, if it has one.
    fn leave(&self, seat: &mut Seat);

    /// One look by a waiter that is in no other line. It joins if it must.
    fn poll_alone(&self, seat: &mut Seat, waker: &Waker)
    -> Step<Result<(Status, Receipt), Denied>>;

    /// This and the next two are the steps of a joint waiter, which `joint.rs` explains.
    fn forecast(&self, seat: &Seat) -> Result<u64, Denied>;

    fn take_jointly(&self, seat: &Seat) -> Option<(Status, Receipt)>;

    fn sleep_jointly(&self, seat: &Seat, others: u64, waker: &Waker) -> Option<Duration>;
}

impl<W: Waitable + Sync> Lined for W {
    fn seat(&self, n: u64, may_exceed_burst: bool, timeout: Option<Duration>) -> Seat {
        seat(self, n, may_exceed_burst, timeout)
    }

    #[inline]
    fn has_line(&self) -> bool {
        !self.line_count().is_zero()
    }

    fn piece_size(&self, is_behind: bool) -> u64 {
        piece_size(&self.look_past_pause().status(), is_behind, self.has_line())
    }

    fn join(&self, seat: &mut Seat, is_joint: bool) {
        join(self, seat, is_joint);
    }

    fn leave(&self, seat: &mut Seat) {
        leave(self, seat);
    }

    fn poll_alone(
        &self,
        seat: &mut Seat,
        waker: &Waker,
    ) -> Step<Result<(Status, Receipt), Denied>> {
        poll(self, seat, waker)
    }

    fn forecast(&self, seat: &Seat) -> Result<u64, Denied> {
        visit(self, seat.ticket, |line| line.forecast(self, seat.joined(), seat.request))
    }

    fn take_jointly(&self, seat: &Seat) -> Option<(Status, Receipt)> {
        let take = |line: &mut Line| line.take_jointly(self, seat.joined(), seat.request);
        visit(self, seat.ticket, take).map(|(level, receipt)| (level.status(), receipt))
    }

    fn sleep_jointly(&self, seat: &Seat, others: u64, waker: &Waker) -> Option<Duration> {
        let me = (seat.joined(), seat.request);
        let alarm = visit(self, seat.ticket, |line| line.sleep_jointly(self, me, others, waker));
        self.stopwatch().alarm(alarm, waker)
    }
}

impl Seat {
    fn joined(&self) -> Ticket {
        self.ticket.expect("a joint waiter joins before it is polled")
    }
}

/// A wait in one line. It joins when it is first polled, and dropping it gives up its place.
pub(crate) struct Waiter<B: Deref<Target: Waitable>> {
    bucket: B,
    seat: Seat,
}

impl<B: Deref<Target: Waitable>> Waiter<B> {
    pub(crate) fn new(bucket: B, n: u64, timeout: Option<Duration>) -> Self {
        Self { seat: seat(&*bucket, n, false, timeout), bucket }
    }

    /// Takes its place in line now, for a caller that must yield before it polls.
    #[cfg(feature = "_async")]
    pub(super) fn join(&mut self) {
        join(&*self.bucket, &mut self.seat, false);
    }

    pub(super) fn poll(&mut self, waker: &Waker) -> Step<Result<Status, Denied>> {
        poll(&*self.bucket, &mut self.seat, waker).map_break(|answer| Ok(answer?.0))
    }

    /// A wait that is polled by hand, for the loom models. It gives `None` until it has an answer.
    #[cfg(atomic_limiter_loom)]
    pub(crate) fn by_hand(bucket: B, n: u64) -> impl FnMut() -> Option<bool> {
        let mut waiter = Self::new(bucket, n, None);
        move || Some(waiter.poll(Waker::noop()).break_value()?.is_ok())
    }
}

impl<B: Deref<Target: Waitable>> Drop for Waiter<B> {
    fn drop(&mut self) {
        leave(&*self.bucket, &mut self.seat);
    }
}

fn seat(bucket: &impl Waitable, n: u64, may_exceed_burst: bool, timeout: Option<Duration>) -> Seat {
    let after = |timeout| bucket.stopwatch().elapsed().saturating_add(nanos(timeout));
    let request = Request { n, may_exceed_burst, deadline: timeout.map_or(u64::MAX, after) };
    Seat { request, ticket: None }
}

fn join(bucket: &impl Waitable, seat: &mut Seat, is_joint: bool) {
    let (now, join) =
        (bucket.stopwatch().elapsed(), if is_joint { Line::join_aside } else { Line::join });
    seat.ticket = Some(visit(bucket, None, |line| join(line, seat.request.n, now)));
}

fn leave(bucket: &impl Waitable, seat: &mut Seat) {
    if let Some(ticket) = seat.ticket.take() {
        visit(bucket, Some(ticket), |line| line.cancel(bucket, ticket));
    }
}

fn poll(
    bucket: &impl Waitable,
    Seat { request, ticket }: &mut Seat,
    waker: &Waker,
) -> Step<Result<(Status, Receipt), Denied>> {
    visit(bucket, *ticket, |line| line.poll(bucket, ticket, *request, waker))
        .map_break(|answer| answer.map(|(level, receipt)| (level.status(), receipt)))
        .map_continue(|alarm| bucket.stopwatch().alarm(alarm, waker))
}

/// Visits the line as the waiter with this ticket, who is then no longer asleep. Dropping the waker that
/// it left can drop a task that has other waiters, so that happens after the line's lock is released.
fn visit<T>(bucket: &impl Waitable, me: Option<Ticket>, step: impl FnOnce(&mut Line) -> T) -> T {
    let visited = bucket.visit_line(true, |line| {
        let old_waker = me.and_then(|me| line.queue.stop_sleeping(me));
        (step(line), old_waker)
    });
    visited.expect("the visit creates the line").0
}
