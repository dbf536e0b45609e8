//! The line of waiters for one bucket.
//!
//! A future can be kept and never polled again, so nothing here waits for a particular waiter to
//! act. Every waiter has its own timer, and whoever is polled does what is due for the whole line.
//!
//! - **A waiter passes** when the bucket has its tokens on top of those that are wanted ahead of
//!   it. It need not be first, so all whose tokens are there can pass in any order.
//! - **The first waiter has the turn.** Its tokens are reserved, so that takers outside the line
//!   cannot starve it.
//! - **A waiter that misses its turn** by [`LEEWAY`] is marked absent, and the turn moves on. It
//!   keeps its place, and is present again as soon as it is polled.
//! - **One absent waiter's take stays paid for,** so a large take that is always late still passes.
//!   It is only one, so that late waiters cannot save up more than that to pass together.

use super::estimate::{LEEWAY, lacking, refill_time, time_when, units_of, with_leeway};
use super::queue::{Queue, Ticket};
use super::reservation::Reservation;
use crate::bucket::{Denied, Level, Receipt, Update};
use std::ops::ControlFlow::{self, Break, Continue};
use std::task::Waker;

/// What one waiter asks for.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) n: u64,
    /// It would like this many, if further takes of `n` could pass at the same instant.
    pub(super) most: u64,
    pub(super) deadline: u64,
}

/// The bucket after a take and the take's receipt, or the refusal.
pub(super) type Answer = Result<(Level, Receipt), Denied>;

#[derive(Default)]
pub(crate) struct Line {
    queue: Queue,
    turn: Option<Turn>,
    /// The absent waiter whose take is paid for.
    paid: Option<(Ticket, Reservation)>,
    /// The tokens that absent waiters have freed, which the queue has not been told of. They are
    /// often only a little late, so waking others for this is put off until someone overtakes.
    freed: u64,
    /// When a waiter last passed late, and by how much. Whoever joins just after counts as having
    /// come that much sooner, so that one caller who waits in a loop keeps the rate too.
    late_pass: Option<(u64, u64)>,
    /// The time of the latest visit.
    now: u64,
}

#[derive(Clone, Copy)]
struct Turn {
    ticket: Ticket,
    /// The time at which its tokens are there, or would be if its waiter had been polled.
    due: u64,
    /// There is none if the tokens were there already, or while the bucket is in debt.
    reservation: Option<Reservation>,
}

impl Line {
    /// One look by a waiter, which joins the line if it has no ticket. Gives the answer, or else
    /// the time at which to look again.
    pub(super) fn poll(
        &mut self,
        bucket: &impl Update,
        ticket: &mut Option<Ticket>,
        request: Request,
        waker: &Waker,
    ) -> ControlFlow<Answer, u64> {
        let level = bucket.look();
        self.now = level.elapsed;
        let is_new = ticket.is_none();
        let since = self.now.saturating_sub(self.head_start(self.now));
        let me = *ticket.get_or_insert_with(|| self.queue.join(request.n, since));
        self.queue.stop_sleeping(me);
        self.pass_over_absent(bucket, &level, me);

        let level = match self.take(bucket, me, request.n, level) {
            Ok(taken) => {
                *ticket = None;
                return Break(Ok(self.pass(bucket, me, request, taken)));
            }
            Err(level) => level,
        };
        let (denied, wait) = self.refusal(me, request.n, level);
        if wait.is_none_or(|wait| level.elapsed.saturating_add(wait) > request.deadline) {
            *ticket = None;
            if is_new {
                // Nobody has counted on it, so there is no gain to tell of.
                self.queue.leave(me);
                self.turn.take_if(|turn| turn.ticket == me);
            } else {
                self.cancel(bucket, me);
            }
            return Break(Err(denied));
        }
        Continue(self.sleep(bucket, me, level, waker))
    }

    /// Takes a waiter out of the line, and gives back whatever was set aside for it.
    pub(super) fn cancel(&mut self, bucket: &impl Update, ticket: Ticket) {
        self.now = bucket.look().elapsed;
        let wanted = self.queue.leave(ticket);
        let paid = self.paid.take_if(|(payee, _)| *payee == ticket).map(|(_, paid)| paid);
        let turn = self.turn.take_if(|turn| turn.ticket == ticket);
        match paid.or(turn.and_then(|turn| turn.reservation)) {
            Some(reservation) => self.release(bucket, reservation),
            None => self.queue.gain(wanted, self.now),
        }
        self.give_turn(bucket);
    }

    /// Tells the line that the bucket was given `units`, which left it at `level`.
    pub(super) fn gained(&mut self, bucket: &impl Update, level: &Level, units: u64) {
        self.now = self.now.max(level.elapsed);
        self.queue.gain(units.div_ceil(level.scale.token), self.now);
        self.give_turn(bucket);
    }

    /// Applies a change of quota to `level`, and to the reservation in it if `line` has one. This
    /// is pure, so that it can run in a swap. Pass the reservation on to [`changed`](Self::changed).
    pub(crate) fn carry<T>(
        line: Option<&Self>,
        level: Level,
        change: impl Fn(Level) -> (Level, T),
    ) -> (Level, T, Option<Reservation>) {
        match line.and_then(|line| Some((line, line.turn?))) {
            Some((line, Turn { ticket, reservation: Some(reservation), .. })) => {
                reservation.carry(line.queue.place(ticket).n, level, change)
            }
            _ => {
                let (level, result) = change(level);
                (level, result, None)
            }
        }
    }

    /// Finishes a change of quota that left the bucket at `level`. Everyone must look again, so
    /// this returns their wakers, to be called once the line's lock is released.
    pub(crate) fn changed(
        &mut self,
        level: &Level,
        reservation: Option<Reservation>,
    ) -> Vec<Waker> {
        self.now = level.elapsed;
        self.queue.pass_over_more_than(level.status().limit());
        self.queue.wake_all(self.now);
        self.turn = self.turn.zip(reservation).map(|(turn, reservation)| {
            let due = self.now.saturating_add(reservation.wait(level).unwrap_or(0));
            let due = if due == self.now { due.min(turn.due) } else { due };
            Turn { due, reservation: Some(reservation), ..turn }
        });
        self.take_woken()
    }

    /// The wakers to call once the line's lock is released.
    pub(super) fn take_woken(&mut self) -> Vec<Waker> {
        self.queue.take_woken()
    }

    /// Whether the line could be dropped with no change to any answer, at `now` or at its latest
    /// visit, whichever is later.
    pub(crate) fn is_idle(&self, now: u64) -> bool {
        self.queue.is_empty() && self.head_start(now.max(self.now)) == 0
    }

    fn head_start(&self, now: u64) -> u64 {
        self.late_pass.filter(|(at, _)| now.saturating_sub(*at) <= LEEWAY).map_or(0, |(_, by)| by)
    }

    /// Moves the turn past those who have missed it, as far as the waiter `me`.
    fn pass_over_absent(&mut self, bucket: &impl Update, level: &Level, me: Ticket) {
        // An old reservation is dealt with wherever it is, since only one may stay paid for.
        while let Some(turn) = self.turn.take_if(|turn| {
            let expected = turn.due.max(self.queue.place(turn.ticket).alarm);
            (turn.ticket < me || turn.reservation.is_some())
                && expected.saturating_add(LEEWAY) <= self.now
        }) {
            self.queue.mark_absent(turn.ticket);
            match turn.reservation {
                Some(due) if due.is_due(level) && self.may_stay_paid(turn.ticket, me) => {
                    if let Some((_, displaced)) = self.paid.replace((turn.ticket, due)) {
                        self.release(bucket, displaced);
                    }
                }
                unpaid => {
                    let n = self.queue.place(turn.ticket).n;
                    let freed = unpaid.map_or(n, |reservation| give_back(bucket, reservation));
                    self.freed = self.freed.saturating_add(freed);
                }
            }
            // The next turn began when this one was due, though nobody was there to see it.
            self.turn = self.queue.first().map(|next| Turn {
                ticket: next.ticket,
                due: turn.due.saturating_add(refill_time(level, next.n)),
                reservation: None,
            });
        }
    }

    /// The paid take goes to whoever has missed the most turns. A waiter must come back to miss
    /// another, so one that is never polled again cannot keep it from one that is only late.
    fn may_stay_paid(&self, ticket: Ticket, me: Ticket) -> bool {
        let missed = |ticket| self.queue.place(ticket).missed_turns;
        self.paid.is_none_or(|(payee, _)| payee != me && missed(ticket) > missed(payee))
    }

    /// Takes the waiter's tokens if they are set aside, or are there behind those wanted ahead.
    fn take(
        &mut self,
        bucket: &impl Update,
        me: Ticket,
        n: u64,
        level: Level,
    ) -> Result<(Level, Receipt), Level> {
        if let Some((_, paid)) = self.paid.take_if(|(payee, _)| *payee == me) {
            return Ok((level, paid.collect(&level, n)));
        }
        self.queue.mark_present(me);
        self.withdraw_turn_unless_first(bucket);
        if let Some(reservation) = self.reservation_of(me) {
            match reservation.wait(&level) {
                Some(0) => return Ok((level, reservation.collect(&level, n))),
                Some(_) => return Err(level),
                None => self.turn = None,
            }
        }
        let (ahead, since) = (self.unreserved_ahead_of(me), self.waiting_since(me));
        let (level, ()) = bucket.update(|level| {
            let level = with_leeway(level, since);
            let fits = n <= level.status().limit() && lacking(&level, ahead, n) == 0;
            fits.then(|| (level.owing(level.owed + (n * level.scale.token) as i64), ()))
        })?;
        Ok((level, level.receipt(n)))
    }

    /// Lets a waiter that has its tokens out of the line.
    fn pass(
        &mut self,
        bucket: &impl Update,
        me: Ticket,
        request: Request,
        taken: (Level, Receipt),
    ) -> (Level, Receipt) {
        let (since, alarm) = (self.waiting_since(me), self.queue.place(me).alarm);
        if alarm < self.now {
            self.late_pass = Some((self.now, self.now - alarm));
        }
        self.queue.leave(me);
        self.turn.take_if(|turn| turn.ticket == me);
        if let Some(first) = self.queue.first() {
            if first.ticket < me {
                self.queue.gain(std::mem::take(&mut self.freed), self.now);
            }
            self.give_turn(bucket);
        } else if request.most > request.n {
            return take_more(bucket, request, since).unwrap_or(taken);
        }
        taken
    }

    /// What the waiter would be told if it gave up now, and the least time that it has left to wait.
    fn refusal(&self, me: Ticket, n: u64, level: Level) -> (Denied, Option<u64>) {
        if let Some(reservation) = self.reservation_of(me) {
            return (reservation.cancel(level).status().deny(n), reservation.wait(&level));
        }
        let level = with_leeway(level, self.waiting_since(me));
        let ahead = units_of(&level, self.unreserved_ahead_of(me));
        let missing = ahead.saturating_add_signed(level.owed.into());
        let missing = missing.try_into().unwrap_or(u64::MAX);
        let denied = level.scale.status(missing, level.phase).deny(n);
        (denied, denied.wait())
    }

    /// Puts a waiter to sleep that found the bucket at `level`. Returns its alarm.
    fn sleep(&mut self, bucket: &impl Update, me: Ticket, level: Level, waker: &Waker) -> u64 {
        let level = with_leeway(level, self.waiting_since(me));
        let ahead = self.unreserved_ahead_of(me);
        if let Some(turn) = self.turn.as_mut().filter(|turn| turn.ticket == me) {
            turn.due = u64::MAX;
        }
        let latest = self.give_turn(bucket).unwrap_or(level);
        let (alarm, slack) = match self.turn.filter(|turn| turn.ticket == me) {
            Some(Turn { due, reservation: Some(_), .. }) => (due, 0),
            // It can reserve once the debt is paid, which may be now.
            Some(_) => (time_when(&latest, lacking(&latest, 0, 0)), 0),
            None => {
                let until_due = lacking(&level, ahead, self.queue.place(me).n);
                let until_turn = lacking(&level, ahead, 0);
                let slack = self.queue.slack_for(me, until_turn / u128::from(level.scale.token));
                let early = |units| time_when(&level, units - units_of(&level, slack));
                // It also looks just after its turn should begin, in case nobody else hands it on.
                (early(until_due).min(early(until_turn).saturating_add(LEEWAY)), slack)
            }
        };
        self.queue.sleep(me, alarm, slack, waker);
        alarm
    }

    /// Gives the turn to the first waiter who is present. Reserves its tokens if they are not
    /// there, or reserves them again if a gain has brought them closer. Returns the level, if it
    /// looked.
    fn give_turn(&mut self, bucket: &impl Update) -> Option<Level> {
        self.withdraw_turn_unless_first(bucket);
        let first = self.queue.first().map(|first| first.ticket);
        let new_turn = first.map(|ticket| Turn { ticket, due: u64::MAX, reservation: None });
        self.turn = self.turn.or(new_turn);
        let level = match &mut self.turn {
            Some(turn) => {
                let (n, old) = (self.queue.place(turn.ticket).n, turn.reservation);
                let (level, reservation) =
                    match bucket.update(|level| Reservation::improve(old, level, n)) {
                        Ok((level, new)) => (level, Some(new)),
                        Err(level) => (level, old.map(|old| old.shortened_to(&level))),
                    };
                let wait = reservation.and_then(|reservation| reservation.wait(&level));
                let wait = wait.or(level.status().deny(n).wait()).unwrap_or(u64::MAX);
                turn.due = turn.due.min(level.elapsed.saturating_add(wait));
                turn.reservation = reservation;
                self.queue.wake_if_later_than(turn.ticket, turn.due, self.now);
                level
            }
            None if self.paid.is_some() => bucket.look(),
            None => return None,
        };
        self.paid = self.paid.map(|(payee, paid)| (payee, paid.shortened_to(&level)));
        Some(level)
    }

    /// Takes the turn from a waiter when an earlier one has come back, unless its tokens are due.
    fn withdraw_turn_unless_first(&mut self, bucket: &impl Update) {
        let first = self.queue.first().map(|first| first.ticket);
        let Some(turn) = self.turn.take_if(|turn| Some(turn.ticket) != first) else { return };
        match turn.reservation {
            Some(due) if due.is_due(&bucket.look()) => self.turn = Some(turn),
            // What this frees goes to the one who came back, so the others gain nothing by it.
            Some(reservation) => {
                self.freed = self.freed.saturating_add(give_back(bucket, reservation));
                self.queue.wake_if_later_than(turn.ticket, self.now, self.now);
            }
            None => {}
        }
    }

    fn release(&mut self, bucket: &impl Update, reservation: Reservation) {
        self.queue.gain(give_back(bucket, reservation), self.now);
    }

    fn reservation_of(&self, ticket: Ticket) -> Option<Reservation> {
        self.turn.filter(|turn| turn.ticket == ticket)?.reservation
    }

    /// The tokens wanted ahead of `me` that are not in the word already.
    fn unreserved_ahead_of(&self, me: Ticket) -> u128 {
        let reserved = self.turn.filter(|turn| turn.ticket < me && turn.reservation.is_some());
        let reserved = reserved.map_or(0, |turn| self.queue.place(turn.ticket).wanted());
        self.queue.wanted_ahead_of(me) - u128::from(reserved)
    }

    /// The overflow that `me` may use is shared with those ahead, so it dates from the first of them.
    fn waiting_since(&self, me: Ticket) -> u64 {
        let since = self.queue.place(me).since;
        self.queue.first().map_or(since, |first| first.since.min(since))
    }
}

/// Cancels a reservation, and returns the tokens that this freed.
fn give_back(bucket: &impl Update, reservation: Reservation) -> u64 {
    let (level, units) = bucket.add(|level| reservation.cancel(level));
    units.div_ceil(level.scale.token)
}

/// Adds to a take as many more of its size as the leeway has room for. A burst that is smaller than
/// the refill of a timer tick then costs a writer one call for each tick, and not one for each burst.
fn take_more(bucket: &impl Update, request: Request, since: u64) -> Option<(Level, Receipt)> {
    let Request { n, most, .. } = request;
    let outcome = bucket.update(|level| {
        let level = with_leeway(level, since);
        let overflow = level.owed.min(0).unsigned_abs() / level.scale.token;
        let more = overflow.min(most - n).checked_div(n)? * n;
        (more > 0).then(|| (level.owing(level.owed + (more * level.scale.token) as i64), more))
    });
    outcome.ok().map(|(level, more)| (level, level.receipt(n + more)))
}
