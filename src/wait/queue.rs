//! Who is waiting, in order, and whom to wake when the queue moves faster than expected.
//!
//! Each waiter sleeps on its own timer, set by how much is wanted ahead of it. A *gain*, such as a
//! refund or a cancelled waiter, makes those timers too late. Waking everyone for each gain would
//! take quadratic time. So a waiter may set its timer early, which gives it *slack*: it is woken
//! only when the gains since add up to more than that.

use super::sums::Sums;
use std::collections::BTreeSet;
use std::task::Waker;

/// Names a place in the queue. Earlier places have lower tickets.
pub(super) type Ticket = u64;

/// The slack of a waiter that no gain can help.
pub(super) const ENDLESS_SLACK: u128 = 1 << 100;

#[derive(Default)]
pub(super) struct Queue {
    /// The time of the latest visit, which each visitor sets.
    pub(super) now: u64,
    /// In order of ticket. Those who have left stay here until they are most of it.
    places: Vec<Place>,
    /// What each place wants, or zero if its waiter is not present.
    wanted: Sums,
    waiters: usize,
    next_ticket: Ticket,
    /// All the gains so far, added up.
    gained: u128,
    /// The sleepers, by the value of `gained` at which their slack is used up.
    sleepers: BTreeSet<(u128, Ticket)>,
    /// The sleepers who are present and wait for nothing else.
    sleepers_in_turn: BTreeSet<Ticket>,
    /// To be woken once the lock is released.
    woken: Vec<Waker>,
}

pub(super) struct Place {
    pub(super) ticket: Ticket,
    pub(super) n: u64,
    /// The time from which the waiter counts as waiting.
    pub(super) since: u64,
    /// The time at which the waiter is expected to look again.
    pub(super) alarm: u64,
    /// The time at which the waiter gives up.
    pub(super) deadline: u64,
    /// Whether the waiter is in other lines too.
    pub(super) is_joint: bool,
    /// The time until which another line keeps the waiter, if one does.
    pub(super) release: Option<u64>,
    /// How often it has been passed over.
    pub(super) missed_turns: u32,
    state: Presence,
    /// The queue's `gained` when the waiter last went to sleep.
    gained_then: Option<u128>,
    /// Its key among the sleepers, and its waker.
    sleep: Option<(u128, Waker)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Present,
    /// It keeps its place, but those behind it do not wait for it.
    Absent,
    /// It has been handed what it wants, and has not yet come for it.
    Served,
    Left,
}

impl Place {
    pub(super) fn has_slept(&self) -> bool {
        self.gained_then.is_some()
    }

    pub(super) fn is_served(&self) -> bool {
        self.state == Presence::Served
    }

    pub(super) fn wanted(&self) -> u64 {
        if self.state == Presence::Present { self.n } else { 0 }
    }
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.waiters == 0
    }

    pub(super) fn join(&mut self, n: u64, since: u64) -> Ticket {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        self.waiters += 1;
        self.wanted.push(n);
        self.places.push(Place {
            ticket,
            n,
            since,
            alarm: self.now,
            deadline: u64::MAX,
            is_joint: false,
            release: None,
            missed_turns: 0,
            state: Presence::Present,
            gained_then: None,
            sleep: None,
        });
        ticket
    }

    pub(super) fn leave(&mut self, ticket: Ticket) {
        debug_assert!(self.place(ticket).sleep.is_none());
        self.set_state(ticket, Presence::Left);
        self.waiters -= 1;
        if self.places.len() > 2 * self.waiters + 16 {
            self.places.retain(|place| place.state != Presence::Left);
            self.places.shrink_to(2 * self.waiters + 16);
            self.wanted = Sums::default();
            self.places.iter().for_each(|place| self.wanted.push(place.wanted()));
        }
    }

    pub(super) fn place(&self, ticket: Ticket) -> &Place {
        &self.places[self.index(ticket)]
    }

    /// The first waiter who is present and wants anything.
    pub(super) fn first(&self) -> Option<&Place> {
        Some(&self.places[self.wanted.first_nonzero()?])
    }

    /// How much those who are present ahead of `ticket` want.
    pub(super) fn wanted_ahead_of(&self, ticket: Ticket) -> u128 {
        self.wanted.before(self.index(ticket))
    }

    /// Whether any who are present behind `ticket` want anything.
    pub(super) fn has_any_behind(&self, ticket: Ticket) -> bool {
        self.wanted_ahead_of(ticket + 1) < self.wanted_ahead_of(Ticket::MAX)
    }

    pub(super) fn mark_present(&mut self, ticket: Ticket) {
        self.set_state(ticket, Presence::Present);
    }

    pub(super) fn mark_absent(&mut self, ticket: Ticket) {
        let place = self.place_mut(ticket);
        place.missed_turns = place.missed_turns.saturating_add(1);
        self.set_state(ticket, Presence::Absent);
    }

    /// Makes a waiter absent by its own choice.
    pub(super) fn stand_aside(&mut self, ticket: Ticket) {
        self.set_state(ticket, Presence::Absent);
    }

    pub(super) fn serve(&mut self, ticket: Ticket) {
        self.set_state(ticket, Presence::Served);
        self.wake(vec![ticket]);
    }

    pub(super) fn place_mut(&mut self, ticket: Ticket) -> &mut Place {
        let index = self.index(ticket);
        &mut self.places[index]
    }

    /// Marks as absent all who want more than `most`, and wakes them.
    pub(super) fn pass_over_more_than(&mut self, most: u64) {
        let is_waiting =
            |place: &&Place| matches!(place.state, Presence::Present | Presence::Absent);
        let too_large = self.places.iter().filter(is_waiting).filter(|place| place.n > most);
        let tickets: Vec<_> = too_large.map(|place| place.ticket).collect();
        let freed = tickets.iter().map(|ticket| self.set_state(*ticket, Presence::Absent));
        let freed = freed.fold(0, u64::saturating_add);
        self.wake(tickets);
        self.gain(freed);
    }

    /// The slack for a waiter that has `distance` still to be served before its turn.
    ///
    /// On joining it takes a little, so that one gain does not wake a whole crowd at once. If there
    /// was a gain during its last sleep, it expects more and takes half. Otherwise it takes none.
    pub(super) fn slack_for(&self, ticket: Ticket, distance: u128) -> u128 {
        match self.place(ticket).has_slept() {
            false => distance / 16,
            true if self.has_gained_since_sleep(ticket) => distance / 2,
            true => 0,
        }
    }

    pub(super) fn has_gained_since_sleep(&self, ticket: Ticket) -> bool {
        self.place(ticket).gained_then.is_some_and(|then| then < self.gained)
    }

    /// Notes that the waiter will look again at `alarm`, which is soon enough for gains of `slack`.
    pub(super) fn sleep(&mut self, ticket: Ticket, alarm: u64, slack: u128, waker: &Waker) {
        let index = self.index(ticket);
        let place = &mut self.places[index];
        debug_assert!(place.sleep.is_none());
        place.alarm = alarm;
        place.gained_then = Some(self.gained);
        place.sleep = Some((self.gained + slack, waker.clone()));
        self.sleepers.insert((self.gained + slack, ticket));
        if place.state == Presence::Present && slack < ENDLESS_SLACK {
            self.sleepers_in_turn.insert(ticket);
        }
    }

    pub(super) fn stop_sleeping(&mut self, ticket: Ticket) -> Option<Waker> {
        let index = self.index(ticket);
        let (key, waker) = self.places[index].sleep.take()?;
        self.sleepers.remove(&(key, ticket));
        self.sleepers_in_turn.remove(&ticket);
        Some(waker)
    }

    /// Adds a gain, and wakes those whose slack it uses up.
    pub(super) fn gain(&mut self, amount: u64) {
        self.gained += u128::from(amount);
        let out_of_slack = self.sleepers.range(..(self.gained, 0));
        self.wake(out_of_slack.map(|(_, ticket)| *ticket).collect());
    }

    /// Wakes a waiter whose alarm is after `time`.
    pub(super) fn wake_if_later_than(&mut self, ticket: Ticket, time: u64) {
        let place = self.place(ticket);
        if place.sleep.is_some() && place.alarm > time {
            self.wake(vec![ticket]);
        }
    }

    /// Wakes those ahead of `ticket` who wait only for their turn.
    pub(super) fn wake_ahead_of(&mut self, ticket: Ticket) {
        self.wake(self.sleepers_in_turn.range(..ticket).copied().collect());
    }

    pub(super) fn wake_all(&mut self) {
        self.wake(self.sleepers.iter().map(|(_, ticket)| *ticket).collect());
    }

    /// Wakes those whose deadlines are before `time`.
    pub(super) fn wake_if_due_before(&mut self, time: u64) {
        let late =
            self.places.iter().filter(|place| place.deadline < time && place.sleep.is_some());
        self.wake(late.map(|place| place.ticket).collect());
    }

    pub(super) fn take_woken(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }

    /// Wakes them in the order of the queue, which is the order in which most runtimes then poll.
    fn wake(&mut self, mut tickets: Vec<Ticket>) {
        tickets.sort_unstable();
        for ticket in tickets {
            let index = self.index(ticket);
            self.places[index].alarm = self.places[index].alarm.min(self.now);
            let waker = self.stop_sleeping(ticket);
            self.woken.extend(waker);
        }
    }

    /// Returns what the place wanted before.
    fn set_state(&mut self, ticket: Ticket, state: Presence) -> u64 {
        let index = self.index(ticket);
        let place = &mut self.places[index];
        let before = place.wanted();
        place.state = state;
        if place.wanted() != before {
            self.wanted.add(index, i128::from(place.wanted()) - i128::from(before));
        }
        before
    }

    fn index(&self, ticket: Ticket) -> usize {
        // Most waiters leave from the front, so the tickets at the back seldom have gaps.
        let from_back = self.next_ticket.saturating_sub(ticket) as usize;
        let guess = self.places.len().saturating_sub(from_back);
        match self.places.get(guess) {
            Some(place) if place.ticket == ticket => guess,
            _ => self.places.partition_point(|place| place.ticket < ticket),
        }
    }
}
