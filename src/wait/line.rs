//! The line of waiters for one bucket.
//!
//! A future can be kept and never polled again, so nothing here waits for a particular waiter to
//! act. Every waiter has its own timer, and whoever is polled moves the turn on for the whole line.
//!
//! A waiter passes when the bucket has its tokens on top of those that are wanted ahead of it. It
//! need not be first, so all whose tokens are there can pass in any order.

use super::estimate::{
    LEEWAY, TICK, lacking, largest_take, steady_rate, taken_from, time_when, time_when_in,
    tokens_gained, units_of, with_leeway,
};
use super::queue::{ENDLESS_SLACK, Queue, Ticket};
use super::reservation::Reservation;
use super::turn::{Turn, Turns};
use crate::bucket::{Contents, Denied, Level, Purpose, Receipt, Refill, Terms, Update};
use std::ops::ControlFlow::{self, Break, Continue};
use std::task::Waker;

/// What one waiter asks for.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) n: u64,
    /// Whether `n` may be up to [`largest_take`], and not only the burst.
    pub(super) may_exceed_burst: bool,
    pub(super) deadline: u64,
}

/// The bucket after a take and the take's receipt, or the refusal.
pub(super) type Answer = Result<(Level, Receipt), Denied>;

#[derive(Default)]
pub(crate) struct Line {
    pub(super) queue: Queue,
    pub(super) turns: Turns,
    /// When the latest pause ends. What overflowed before then is not for late waiters to use.
    pause_end: u64,
    /// A total keeps no order, and a paused bucket does not show that it is one.
    is_paused_total: bool,
    /// When a waiter last passed late, and by how much. Whoever joins just after counts as having
    /// come that much sooner, so that one caller who waits in a loop keeps the rate too.
    late_pass: Option<(u64, u64)>,
    /// Once the quota has changed, more changes are likely, and waking everyone for each would take
    /// quadratic time. So waiters then sleep for only half their wait. This is the highest rate, in
    /// tokens a nanosecond, under which every such alarm is still soon enough.
    rate_allowed_for: Option<f64>,
}

impl Line {
    /// Gives a waiter its place, without looking at its tokens. It is expected to poll at once.
    pub(super) fn join(&mut self, n: u64, now: u64) -> Ticket {
        self.queue.now = now;
        self.queue.join(n, now.saturating_sub(self.head_start(now)))
    }

    /// One look by a waiter, which joins the line if it has no ticket. Gives the answer, or else
    /// the time at which to look again.
    pub(super) fn poll(
        &mut self,
        bucket: &impl Update,
        ticket: &mut Option<Ticket>,
        request: Request,
        waker: &Waker,
    ) -> ControlFlow<Answer, u64> {
        let (level, is_new) = (bucket.look(), ticket.is_none());
        let me = *ticket.get_or_insert_with(|| self.join(request.n, level.elapsed));
        self.arrive(bucket, (me, request), &level);

        let level = match self.take(bucket, me, request, level) {
            Ok(taken) => {
                *ticket = None;
                self.pass(bucket, me);
                self.queue.leave(me);
                return Break(Ok(taken));
            }
            Err(level) => level,
        };
        let (denied, due) = self.refusal(me, request, level);
        if due.is_some_and(|due| due <= request.deadline) {
            return Continue(self.sleep(bucket, (me, 0), level, waker));
        }
        *ticket = None;
        if is_new {
            // Nobody has counted on it, so there is no gain to tell of.
            self.queue.leave(me);
            self.turns.end(me);
        } else {
            self.cancel(bucket, me);
        }
        Break(Err(denied))
    }

    /// Takes a waiter out of the line, and gives back whatever was set aside for it.
    pub(super) fn cancel(&mut self, bucket: &impl Update, ticket: Ticket) {
        self.queue.now = bucket.look().elapsed;
        let wanted = self.queue.leave(ticket);
        self.free(bucket, ticket, wanted);
    }

    /// Tells the line that a pause has begun, grown or been ended. Returns the wakers to call once the
    /// line's lock is released.
    pub(crate) fn pause_changed(&mut self, bucket: &impl Update) -> Vec<Waker> {
        let level = bucket.look();
        self.note_pause(bucket, &level);
        match level.pause_end() {
            // The rest will find it when their alarms go off.
            Some(end) => self.queue.wake_if_due_before(end),
            None => self.queue.wake_all(),
        }
        self.take_woken()
    }

    /// Tells the line that the bucket was given `units`, which left it at `level`.
    pub(super) fn gained(&mut self, bucket: &impl Update, level: &Level, units: u64) {
        self.queue.now = self.queue.now.max(level.elapsed);
        self.queue.gain(units.div_ceil(level.scale.token));
        self.turns.give(&mut self.queue, bucket, None);
    }

    /// Applies a change of quota to a bucket, and to the reservation in it if `line` has one. It can run in a
    /// swap. Pass the reservation on to [`changed`](Self::changed).
    pub(crate) fn carry(
        line: Option<&Self>,
        contents: Contents,
        to: &Terms,
        change: impl Fn(Contents) -> Contents,
    ) -> (Contents, Option<Reservation>) {
        match line.and_then(|line| Some((line, line.turns.current()?))) {
            Some((line, Turn { ticket, reservation: Some(reservation), .. })) => {
                reservation.carry(line.queue.place(ticket).n, contents, to, change)
            }
            _ => (change(contents), None),
        }
    }

    /// What is set aside for the waiters of `line`, which is nothing if there is none.
    #[cfg(feature = "serde")]
    pub(crate) fn reserved(line: Option<&Self>) -> super::reservation::Reserved {
        line.map(|line| line.turns.reserved()).unwrap_or_default()
    }

    /// Finishes a change of quota that took the bucket from one level to another. Returns the
    /// wakers to call once the line's lock is released.
    pub(crate) fn changed(
        &mut self,
        before: &Level,
        after: &Level,
        reservation: Option<Reservation>,
    ) -> Vec<Waker> {
        self.queue.now = after.elapsed;
        self.turns.changed(&mut self.queue, after, reservation);
        if after.status().limit() < before.status().limit() {
            self.queue.pass_over_more_than(after.status().limit());
        }
        let (old, new) = (steady_rate(before), steady_rate(after));
        match self.rate_allowed_for.or(old).zip(new).filter(|_| old.is_some()) {
            Some((allowed, new)) if new <= allowed => {
                self.rate_allowed_for = Some(allowed.min(2.0 * new));
                self.queue.gain(tokens_gained(before, after));
            }
            _ => {
                self.rate_allowed_for = new.map(|new| 2.0 * new);
                self.queue.wake_all();
            }
        }
        self.take_woken()
    }

    /// The wakers to call once the line's lock is released.
    pub(super) fn take_woken(&mut self) -> Vec<Waker> {
        self.queue.take_woken()
    }

    /// Whether the line could be dropped with no change to any answer, at `now` or at its latest
    /// visit, whichever is later.
    pub(crate) fn is_idle(&self, now: u64) -> bool {
        self.queue.is_empty() && self.head_start(now.max(self.queue.now)) == 0
    }

    #[cfg(feature = "keyed")]
    pub(crate) fn has_waiters(&self) -> bool {
        !self.queue.is_empty()
    }

    fn head_start(&self, now: u64) -> u64 {
        self.late_pass.filter(|(at, _)| now.saturating_sub(*at) <= LEEWAY).map_or(0, |(_, by)| by)
    }

    /// Brings the line up to date for a waiter that has found the bucket at `level`.
    pub(super) fn arrive(
        &mut self,
        bucket: &impl Update,
        (me, request): (Ticket, Request),
        level: &Level,
    ) {
        self.queue.place_mut(me).deadline = request.deadline;
        self.note_pause(bucket, level);
        self.turns.pass_over_absent(&mut self.queue, bucket, level, me);
    }

    /// Nothing stays set aside during a pause, since it would pass on top of the burst that refills.
    fn note_pause(&mut self, bucket: &impl Update, level: &Level) {
        self.queue.now = level.elapsed;
        self.pause_end = level.pause_end().unwrap_or(self.pause_end.min(level.elapsed));
        let is_paused = level.pause_end().is_some();
        self.is_paused_total = is_paused && bucket.look_past_pause().scale.refill == Refill::Never;
        if is_paused {
            self.turns.withdraw_all(&mut self.queue, bucket);
        }
    }

    /// Gives back whatever was set aside for a waiter that no longer wants its `wanted` tokens.
    pub(super) fn free(&mut self, bucket: &impl Update, ticket: Ticket, wanted: u64) {
        let reservation = self.turns.end(ticket).or(self.turns.take_paid(ticket));
        self.queue.gain(reservation.map_or(wanted, |reservation| reservation.give_back(bucket)));
        self.turns.give(&mut self.queue, bucket, None);
    }

    /// Takes the waiter's tokens if they are set aside, or are there behind those wanted ahead.
    pub(super) fn take(
        &mut self,
        bucket: &impl Update,
        me: Ticket,
        request: Request,
        level: Level,
    ) -> Result<(Level, Receipt), Level> {
        let n = request.n;
        if let Some(taken) = self.turns.take_paid(me).and_then(|it| it.collect(bucket, level, n)) {
            return Ok(taken);
        }
        self.queue.mark_present(me);
        self.turns.withdraw_unless_first(&mut self.queue, bucket);
        if let Some(reservation) = self.turns.of(me).and_then(|turn| turn.reservation) {
            let taken = reservation.is_due(&level).then(|| reservation.collect(bucket, level, n));
            match taken {
                Some(Some(taken)) => return Ok(taken),
                Some(None) => _ = self.turns.end(me),
                None => {
                    if let Some(level) = self.turns.renew_if_due(bucket, me, n, &level) {
                        return Err(level);
                    }
                }
            }
        }
        let (ahead, since) = (self.unreserved_ahead_of(me), self.waiting_since(me));
        let wanted = (ahead + u128::from(n)).try_into().unwrap_or(u64::MAX);
        let (level, ()) = bucket.update_for(Purpose::Take(wanted), |level| {
            let level = with_leeway(level, since);
            let is_there = request.fits(&level) && lacking(&level, ahead, n) == 0;
            is_there.then(|| (level.owing(level.owed + (n * level.scale.token) as i64), ()))
        })?;
        Ok((level, level.receipt(n)))
    }

    /// Moves the line on from a waiter that has its tokens.
    pub(super) fn pass(&mut self, bucket: &impl Update, me: Ticket) {
        let (place, now) = (self.queue.place(me), self.queue.now);
        if place.has_slept() && place.alarm < now {
            self.late_pass = Some((now, now - place.alarm));
        }
        self.queue.stand_aside(me);
        self.turns.end(me);
        if self.queue.first().is_some_and(|first| first.ticket < me) {
            self.queue.gain(std::mem::take(&mut self.turns.forgone));
        }
        self.turns.give(&mut self.queue, bucket, None);
    }

    /// What the waiter would be told if it gave up now, and the earliest time at which it can pass.
    pub(super) fn refusal(
        &self,
        me: Ticket,
        request: Request,
        level: Level,
    ) -> (Denied, Option<u64>) {
        let (n, turn) = (request.n, self.turns.of(me));
        if let Some(Turn { reservation: Some(reservation), .. }) = turn {
            let due = reservation.wait(&level).map(|wait| level.elapsed.saturating_add(wait));
            return (reservation.cancel(level).status().deny(n), due);
        }
        let (mut level, ahead) =
            (with_leeway(level, self.waiting_since(me)), self.unreserved_ahead_of(me));
        if let Some(Turn { ticket, due, reservation: Some(_), .. }) =
            self.turns.current().filter(|turn| turn.ticket < me)
        {
            let wanted = u128::from(self.queue.place(ticket).n) + ahead + u128::from(n);
            level = taken_from(level, due, wanted);
        }
        let missing = units_of(&level, ahead).saturating_add_signed(level.owed.into());
        let denied =
            level.scale.status(missing.try_into().unwrap_or(u64::MAX), level.phase).deny(n);
        let can_pass = self.can_pass(me, request, &level);
        (denied, can_pass.then(|| time_when(&level, lacking(&level, ahead, n))))
    }

    /// Whether waiting can bring the tokens that a waiter lacks.
    pub(super) fn can_pass(&self, me: Ticket, request: Request, level: &Level) -> bool {
        // A take above the burst cannot be reserved. If a rival has had its tokens once, it gives up.
        let was_robbed = request.n > level.status().limit()
            && self.turns.of(me).is_some_and(|turn| turn.due <= level.elapsed);
        request.fits(level) && level.scale.refill.time_for(1, level.phase).is_some() && !was_robbed
    }

    /// Puts a waiter to sleep that found the bucket at `level`, and that will not pass before the time
    /// `release`. Returns its alarm.
    pub(super) fn sleep(
        &mut self,
        bucket: &impl Update,
        (me, release): (Ticket, u64),
        level: Level,
        waker: &Waker,
    ) -> u64 {
        let level = with_leeway(level, self.waiting_since(me));
        let (ahead, n) = (self.unreserved_ahead_of(me), self.queue.place(me).n);
        let latest = self.turns.give(&mut self.queue, bucket, Some((me, release))).unwrap_or(level);
        let turn = self.turns.of(me);
        let (alarm, slack) = match turn {
            Some(Turn { due, reservation: Some(_), .. }) => (due, 0),
            Some(_) if n > level.status().limit() => (time_when(&level, lacking(&level, 0, n)), 0),
            // It can reserve once the debt is paid, which may be now.
            Some(_) => (time_when(&latest, lacking(&latest, 0, 0)), 0),
            None => self.alarm_behind(bucket, me, &level, ahead, n),
        };
        let renewal = turn.and_then(|turn| Some(turn.reservation?.renewal_time(&latest)));
        let alarm = alarm.max(release).min(renewal.unwrap_or(u64::MAX));
        self.queue.sleep(me, alarm, if release > 0 { ENDLESS_SLACK } else { slack }, waker);
        alarm
    }

    /// The alarm and the slack of a waiter for `n` tokens that has `ahead` others before it.
    fn alarm_behind(
        &self,
        bucket: &impl Update,
        me: Ticket,
        level: &Level,
        ahead: u128,
        n: u64,
    ) -> (u64, u128) {
        let (until_turn, until_due) = (lacking(level, ahead, 0), lacking(level, ahead, n));
        let slack = self.queue.slack_for(me, until_turn / u128::from(level.scale.token));
        let early = |units| time_when_in(bucket, level, units - units_of(level, slack));
        // It also looks just after its turn should begin, in case nobody else hands it on.
        let turn_begins = early(until_turn).max(self.turns.current().map_or(0, |it| it.release));
        let alarm = early(until_due).min(turn_begins.saturating_add(LEEWAY));
        let wait = alarm - level.elapsed;
        let is_halved = self.rate_allowed_for.is_some() && wait > TICK;
        (if is_halved { alarm - wait / 2 } else { alarm }, slack)
    }

    /// The tokens wanted ahead of `me` that are not in the word already.
    pub(super) fn unreserved_ahead_of(&self, me: Ticket) -> u128 {
        if self.is_paused_total {
            return 0;
        }
        let turn = self.turns.current();
        let reserved = turn.filter(|turn| turn.ticket < me && turn.reservation.is_some());
        let reserved = reserved.map_or(0, |turn| self.queue.place(turn.ticket).wanted());
        self.queue.wanted_ahead_of(me) - u128::from(reserved)
    }

    /// The time from which `me` may use what has overflowed. It goes by the first waiter if that is
    /// earlier, since a take clears any older overflow, and those ahead still need theirs.
    pub(super) fn waiting_since(&self, me: Ticket) -> u64 {
        let since = self.queue.place(me).since;
        self.queue.first().map_or(since, |first| first.since.min(since)).max(self.pause_end)
    }
}

impl Request {
    pub(super) fn fits(&self, level: &Level) -> bool {
        let status = level.status();
        self.n <= if self.may_exceed_burst { largest_take(&status) } else { status.limit() }
    }
}
