//! What a line does for a *joint* waiter, which is in several lines and must pass them all at once.
//!
//! Each time that it is polled, it asks every line for a forecast. If none has a wait, it takes from
//! them all. Otherwise the longest wait gives its time of *release*. In that line it waits as anyone
//! does, and in each of the others it does one of two things.
//!
//! - It **stands aside** for as long as whatever others take will be back by its release. So a caller who
//!   waits an hour for one limit does not hold up the users of another.
//! - From then on it **holds** its tokens, so that nobody can starve it. They are reserved as of the
//!   release, and so count against the limit from the moment when it really passes.
//!
//! Joint waiters are in the same order in every line. So the earliest of them waits for no other, and they
//! cannot deadlock.

use super::estimate::{TICK, lacking, time_to_hold, time_when, with_leeway};
use super::line::{Line, Request};
use super::queue::{ENDLESS_SLACK, Ticket};
use super::turn::Turn;
use crate::bucket::{Denied, Level, Purpose, Receipt, Update};
use std::task::Waker;

impl Line {
    /// Gives a joint waiter its place. It stands aside until it is told otherwise.
    pub(super) fn join_aside(&mut self, n: u64, now: u64) -> Ticket {
        let ticket = self.join(n, now);
        self.queue.stand_aside(ticket);
        ticket
    }

    /// The nanoseconds until this line could let the waiter pass, or its refusal.
    pub(super) fn forecast(
        &mut self,
        bucket: &impl Update,
        me: Ticket,
        request: Request,
    ) -> Result<u64, Denied> {
        let level = bucket.look();
        self.arrive(bucket, (me, request), &level);
        if self.turns.reserved_for(me).is_some_and(|reservation| reservation.is_due(&level)) {
            return Ok(0);
        }
        let (level, ahead) = self.view(bucket, me);
        if request.fits(&level) && lacking(&level, ahead, request.n) == 0 {
            return Ok(0);
        }
        let due = time_when(&level, lacking(&level, ahead, request.n));
        if self.can_pass(me, request, &level) && due <= request.deadline {
            return Ok((due - level.elapsed).max(1));
        }
        Err(self.refusal(me, request, self.look_for(bucket, me)).0)
    }

    /// Takes the waiter's tokens, and leaves it its place in case another line fails it.
    pub(super) fn take_jointly(
        &mut self,
        bucket: &impl Update,
        me: Ticket,
        request: Request,
    ) -> Option<(Level, Receipt)> {
        let level = bucket.look();
        self.arrive(bucket, (me, request), &level);
        let retaken = self.retake(bucket, me, &level);
        let taken = retaken.or_else(|| self.take(bucket, me, request, level).ok())?;
        self.pass(bucket, me);
        Some(taken)
    }

    /// Puts the waiter to sleep, and returns its alarm. `others` is the longest wait in its other lines,
    /// or zero if this line's is the longest.
    pub(super) fn sleep_jointly(
        &mut self,
        bucket: &impl Update,
        (me, request): (Ticket, Request),
        others: u64,
        waker: &Waker,
    ) -> u64 {
        self.arrive(bucket, (me, request), &bucket.look());
        let now = self.queue.now;
        let release = if others == 0 { 0 } else { now.saturating_add(others) };
        // What overflows while it waits for another limit is not its to use. A take above the burst can
        // have only that, so it starts a tick early.
        let since = release.saturating_sub(if request.may_exceed_burst { TICK } else { 0 });
        let since = if others == 0 { self.queue.place(me).since.min(now) } else { since };
        self.queue.place_mut(me).since = since;
        if let Some(paid) = self.turns.take_paid(me) {
            self.queue.gain(paid.give_back(bucket));
        }
        let (level, ahead) = self.view(bucket, me);
        if let Some(alarm) = time_to_hold(bucket, &level, (ahead, request.n), release) {
            self.step_aside(bucket, me);
            self.queue.sleep(me, alarm, ENDLESS_SLACK, waker);
            return alarm;
        }
        self.queue.mark_present(me);
        self.turns.withdraw_unless_first(&mut self.queue, bucket);
        self.turns.renew_if_due(bucket, me, request.n, &bucket.look());
        self.sleep(bucket, (me, release), self.look_for(bucket, me), waker)
    }

    /// The bucket as the waiter would find it if it were present and had reserved nothing, and the tokens
    /// that are wanted ahead of it.
    fn view(&self, bucket: &impl Update, me: Ticket) -> (Level, u128) {
        let (ahead, n) = (self.unreserved_ahead_of(me), self.queue.place(me).n);
        let mut level = self.look_for(bucket, me);
        if let Some(turn @ Turn { ticket, reservation: Some(it), .. }) = self.turns.current() {
            if ticket == me || (ticket > me && !turn.is_owed(&level)) {
                // A sliding window's level can time only the number of tokens that it was asked for.
                if level.is_sliding() {
                    let wanted = (ahead + u128::from(n)).try_into().unwrap_or(u64::MAX);
                    level = bucket.look_for(wanted.saturating_sub(self.queue.place(ticket).n));
                }
                level = it.left_out_of(level);
            }
        }
        (with_leeway(level, self.waiting_since(me)), ahead)
    }

    /// The bucket, as it is shown to a take of the waiter's tokens and those that are wanted ahead.
    fn look_for(&self, bucket: &impl Update, me: Ticket) -> Level {
        let wanted = self.unreserved_ahead_of(me) + u128::from(self.queue.place(me).n);
        bucket.look_for(wanted.try_into().unwrap_or(u64::MAX))
    }

    /// Swaps a reservation that was made for another time for a take that counts from now.
    fn retake(
        &mut self,
        bucket: &impl Update,
        me: Ticket,
        level: &Level,
    ) -> Option<(Level, Receipt)> {
        let (n, old) = (self.queue.place(me).n, self.turns.reserved_for(me)?);
        if old.is_for_now(level) {
            return None;
        }
        let retake = |level| Some((old.cancel(level).take(n)?, ()));
        let (level, ()) = bucket.update_for(Purpose::Take(n), retake).ok()?;
        self.turns.end(me).or(self.turns.take_paid(me));
        Some((level, level.receipt(n)))
    }

    /// This wakes only the waiter whose turn it then is. Most who step aside come back before those behind
    /// could pass, and waking those would set off more steps in and out.
    fn step_aside(&mut self, bucket: &impl Update, me: Ticket) {
        let wanted = self.queue.stand_aside(me);
        if wanted > 0 {
            let freed =
                self.turns.end(me).map_or(wanted, |reservation| reservation.give_back(bucket));
            self.turns.forgone = self.turns.forgone.saturating_add(freed);
            self.turns.give(&mut self.queue, bucket, None);
        }
    }
}
