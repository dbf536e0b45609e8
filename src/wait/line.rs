//! The line of waiters for one bucket.
//!
//! A future can be kept and never polled again, so nothing here waits for a particular waiter to
//! act. Every waiter has its own timer, and whoever is polled moves the turn on for the whole line.
//!
//! A waiter passes when the bucket has its tokens on top of those that are wanted ahead of it. It
//! need not be first, so all whose tokens are there can pass in any order.
//!
//! The line never writes to the bucket. Each visit shows it the bucket as it is, and gets back the [`Hold`] that
//! takers outside the line must heed.

use super::aside::stands_aside_until;
use super::queue::{ENDLESS_SLACK, Queue, Ticket};
use super::request::{NEVER, RECHECK, TICK, Want};
use super::turn::{LEEWAY, Turn, Turns};
use super::watch::Watch;
use crate::bucket::{Denied, Hold, Outlook, Share, Standing};
use std::task::Waker;

#[derive(Default)]
pub(crate) struct Line {
    pub(super) queue: Queue,
    turns: Turns,
    watch: Watch,
    /// When a waiter last passed late, and by how much. Whoever joins just after counts as having
    /// come that much sooner, so that one caller who waits in a loop keeps the rate too.
    late_pass: Option<(u64, u64)>,
    /// When the waiter that last stood aside from its turn will be back, unless another has passed since.
    first_returns: u64,
}

impl Line {
    /// Brings the line up to date, as a visit begins or after a take. `me` is the visitor, if it is a waiter.
    pub(super) fn arrive(&mut self, outlook: &Outlook, me: Option<Ticket>) {
        self.queue.now = outlook.now();
        self.turns.pass_over_absent(&mut self.queue, &outlook.level, me);
        self.watch.notice(outlook, &mut self.queue, &mut self.turns);
        self.give_turn(outlook);
    }

    /// Ends a visit, and gives what is to be held until the next. A waiter that has not slept may yet be refused
    /// at once, so nothing is held for it.
    pub(super) fn depart(&mut self, outlook: &Outlook) -> Hold {
        self.give_turn(outlook);
        let mut hold = self.turns.hold(&self.queue, outlook);
        if self.turns.current.is_some_and(|turn| !self.queue.place(turn.ticket).has_slept()) {
            hold.first = Share::default();
        }
        if outlook.level.refills() { hold } else { Hold::default() }
    }

    /// Gives a waiter its place. A joint one stands aside until it first sleeps.
    pub(super) fn join(&mut self, want: &Want, deadline: u64) -> Ticket {
        let now = self.queue.now;
        let me = self.queue.join(want.n, now.saturating_sub(self.head_start(now)));
        self.queue.place_mut(me).deadline = deadline;
        self.queue.place_mut(me).is_joint = want.is_joint;
        if want.is_joint {
            self.queue.stand_aside(me);
        }
        me
    }

    /// The earliest time at which this line can let a waiter pass, or its refusal.
    pub(super) fn forecast(
        &self,
        outlook: &Outlook,
        me: Ticket,
        want: &Want,
    ) -> Result<u64, Denied> {
        let standing = self.standing(outlook, me);
        let due =
            outlook.time_for(&standing, want.n).filter(|_| want.fits(&outlook.level.status()));
        // Others may have what the first waiter will not need, but those in line keep their order.
        let due = due.map(|due| due.max(self.not_before(outlook, me)));
        // A take above the burst cannot be had as debt. If rivals have had its tokens once, it gives up.
        let is_robbed =
            want.n > outlook.level.status().limit() && self.queue.place(me).missed_turns > 0;
        let deadline = if is_robbed { 0 } else { self.queue.place(me).deadline };
        let in_time = due.filter(|due| *due <= deadline.max(outlook.now()));
        in_time.ok_or_else(|| outlook.status_for(&standing, want.n).deny(want.n))
    }

    /// Moves the line on from a waiter that has its tokens. It keeps its place, in case another line fails it.
    pub(super) fn pass(&mut self, outlook: &Outlook, me: Ticket) {
        let place = self.queue.place(me);
        if place.has_slept() && place.alarm < self.queue.now {
            self.late_pass = Some((self.queue.now, self.queue.now - place.alarm));
        }
        self.queue.stand_aside(me);
        self.turns.end(me);
        self.first_returns = 0;
        // It has left the tokens of any who sleep ahead of it, unless this is a total.
        if outlook.level.refills() {
            self.queue.wake_ahead_of(me);
        }
    }

    /// Takes a waiter out of the line. That is a gain for any who counted on its take.
    pub(super) fn leave(&mut self, me: Ticket) {
        let freed = match self.turns.end(me) {
            true => self.queue.place(me).n,
            false if self.queue.has_any_behind(me) => self.queue.place(me).wanted(),
            false => 0,
        };
        self.queue.leave(me);
        self.queue.gain(freed);
    }

    /// Puts a waiter to sleep, and returns its alarm. A joint one has a time of `release` if its longest wait is
    /// in another line.
    pub(super) fn sleep(
        &mut self,
        outlook: &Outlook,
        (me, want): (Ticket, &Want),
        release: Option<u64>,
        waker: &Waker,
    ) -> u64 {
        self.turns.end(me);
        let place = self.queue.place_mut(me);
        place.release = release;
        // What overflows while it waits for another limit is not its to use. A take above the burst can
        // have only that, so it starts a tick early.
        let early = if want.may_exceed_burst { TICK } else { 0 };
        place.since = release.map_or(place.since.min(outlook.now()), |it| it.saturating_sub(early));

        let due = match self.forecast(outlook, me, want) {
            Ok(due) => due,
            Err(denied) if want.outlasts(&denied) => {
                return self.sleep_until_changed(outlook, me, waker);
            }
            // The bucket has changed since its forecast, and the next one will refuse it.
            Err(_) => return self.stand_aside(me, outlook.now(), waker),
        };
        if let Some(alarm) = self.aside_until(outlook, me, due) {
            return self.stand_aside(me, alarm, waker);
        }
        self.queue.mark_present(me);
        self.give_turn(outlook);
        let (alarm, slack) = match self.turns.current.filter(|turn| turn.ticket != me) {
            Some(turn) => self.alarm_behind(outlook, me, &turn),
            None => (due, 0),
        };
        let alarm = alarm.max(release.unwrap_or(0));
        self.queue.sleep(me, alarm, if release.is_some() { ENDLESS_SLACK } else { slack }, waker);
        alarm
    }

    /// Puts a waiter to sleep that nobody is to wait for meanwhile, and returns its alarm.
    pub(super) fn stand_aside(&mut self, me: Ticket, alarm: u64, waker: &Waker) -> u64 {
        if self.queue.first().is_some_and(|first| first.ticket == me) {
            self.first_returns = alarm;
        }
        self.turns.end(me);
        self.queue.stand_aside(me);
        self.queue.sleep(me, alarm, ENDLESS_SLACK, waker);
        alarm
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

    /// Whether any waiter wants its tokens now.
    pub(super) fn is_contended(&self) -> bool {
        self.queue.first().is_some()
    }

    /// Puts a waiter to sleep that only a change or a refund can help, and returns its alarm.
    ///
    /// At first any refund wakes it. Once one has gone to others, it sleeps through as many as those ahead want. They
    /// may never come for those, so it then sets a timer too.
    fn sleep_until_changed(&mut self, outlook: &Outlook, me: Ticket, waker: &Waker) -> u64 {
        if outlook.level.refills() {
            return self.stand_aside(me, NEVER, waker);
        }
        self.queue.mark_present(me);
        let (alarm, slack) = match self.queue.has_gained_since_sleep(me) {
            true => (outlook.now().saturating_add(RECHECK), self.queue.wanted_ahead_of(me)),
            false => (NEVER, 0),
        };
        self.queue.sleep(me, alarm, slack, waker);
        alarm
    }

    fn head_start(&self, now: u64) -> u64 {
        self.late_pass.filter(|(at, _)| now.saturating_sub(*at) <= LEEWAY).map_or(0, |(_, by)| by)
    }

    /// Gives the turn to the first waiter who is present, and wakes it if its tokens come before its alarm.
    ///
    /// A turn that is due stays due until its waiter is polled. Otherwise one that never is could keep it.
    fn give_turn(&mut self, outlook: &Outlook) {
        let now = outlook.now();
        let first = self.queue.first().map(|first| first.ticket);
        self.turns.current.take_if(|turn| now < turn.due || first != Some(turn.ticket));
        // After a gain or a change, a joint waiter may be in line too soon. It need not be polled to step aside.
        while let Some(first) = self.first_if_too_soon(outlook) {
            self.turns.end(first);
            self.queue.stand_aside(first);
            self.queue.wake_if_later_than(first, now);
        }
        let Some(ticket) = self.queue.first().map(|first| first.ticket) else { return };
        let place = self.queue.place(ticket);
        let due = || self.first_due(outlook, ticket).max(place.release.unwrap_or(0));
        let due = self.turns.current.map_or_else(due, |turn| turn.due);
        self.turns.current.get_or_insert(Turn { ticket, due, given: now });
        // Joint waiters behind one that stood aside often wait for the same other limit. To wake each in turn would
        // move the whole line there and back, so that is done only if it could at least double a waiter's sleep.
        let is_left_asleep = place.is_joint
            && now < self.first_returns
            && (self.first_returns - now) / 2 <= place.alarm.saturating_sub(now);
        if !is_left_asleep {
            self.queue.wake_if_later_than(ticket, due);
        }
    }

    pub(super) fn standing(&self, outlook: &Outlook, me: Ticket) -> Standing {
        let hold = self.turns.hold(&self.queue, outlook);
        // It goes by the first waiter's time if that is earlier, since a take clears any older overflow, and
        // those ahead still need theirs.
        let since = self.queue.place(me).since;
        let since = self.queue.first().map_or(since, |first| first.since.min(since));
        let leeway = outlook.now().saturating_sub(since.max(self.watch.opens)).min(LEEWAY);
        if self.turns.late.is_some_and(|turn| turn.ticket == me) {
            return Standing { ahead: Hold::default(), others: 0, leeway, missed: hold.late };
        }
        let is_behind = self.turns.current.is_some_and(|turn| turn.ticket < me);
        let ahead = if is_behind { hold } else { Hold { first: Share::default(), ..hold } };
        let others = self.queue.wanted_ahead_of(me) - u128::from(ahead.first.tokens);
        Standing {
            ahead,
            others: others.try_into().unwrap_or(u64::MAX),
            leeway,
            missed: Share::default(),
        }
    }

    /// When the waiter whose turn it is can pass, if it is ahead of `me` and waits for this bucket alone.
    fn not_before(&self, outlook: &Outlook, me: Ticket) -> u64 {
        let is_ahead =
            |turn: &Turn| turn.ticket < me && self.queue.place(turn.ticket).release.is_none();
        let keeps_order =
            outlook.level.refills() && self.turns.late.is_none_or(|it| it.ticket != me);
        self.turns.current.filter(|turn| keeps_order && is_ahead(turn)).map_or(0, |turn| turn.due)
    }

    fn first_if_too_soon(&self, outlook: &Outlook) -> Option<Ticket> {
        let first = self.queue.first().filter(|first| first.release.is_some())?.ticket;
        self.aside_until(outlook, first, self.first_due(outlook, first)).map(|_| first)
    }

    /// When this bucket has the tokens of the first waiter who is present.
    fn first_due(&self, outlook: &Outlook, first: Ticket) -> u64 {
        outlook.time_for(&self.standing(outlook, first), self.queue.place(first).n).unwrap_or(NEVER)
    }

    /// The time until which a waiter can stand aside, if it can. This bucket has its tokens at `due`.
    fn aside_until(&self, outlook: &Outlook, me: Ticket, due: u64) -> Option<u64> {
        let place = self.queue.place(me);
        match place.release.filter(|release| due < *release)? {
            NEVER => Some(NEVER),
            release => stands_aside_until(outlook, place.n, release),
        }
    }

    /// The alarm and the slack of a waiter that is behind this turn.
    fn alarm_behind(&self, outlook: &Outlook, me: Ticket, turn: &Turn) -> (u64, u128) {
        let mut standing = self.standing(outlook, me);
        let distance = standing.others.saturating_sub(outlook.level.status().tokens());
        let slack = self.queue.slack_for(me, distance.into());
        standing.others -= slack as u64;
        let early = |n| outlook.time_for(&standing, n).unwrap_or(0);
        let due = early(self.queue.place(me).n).max(self.not_before(outlook, me));
        // It also looks just after its turn should begin, in case nobody else hands it on.
        let alarm = due.min(early(0).max(turn.due).saturating_add(LEEWAY));
        (self.watch.allow_for_changes(alarm, outlook.now()), slack)
    }
}
