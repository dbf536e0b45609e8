//! Whose turn it is, and whose tokens are set aside.
//!
//! - **The first waiter has the turn.** Its tokens are reserved, so that takers outside the line
//!   cannot starve it.
//! - **A waiter that misses its turn** by [`LEEWAY`] is marked absent, and the turn moves on. It
//!   keeps its place, and is present again as soon as it is polled.
//! - **One absent waiter's take stays paid for,** so a large take that is always late still passes.
//!   It is only one, so that late waiters cannot save up more than that to pass together.

use super::estimate::{LEEWAY, lacking, refill_time, time_when};
use super::queue::{Queue, Ticket};
use super::reservation::Reservation;
use crate::bucket::{Level, Purpose, Update};

#[derive(Default)]
pub(super) struct Turns {
    current: Option<Turn>,
    /// The absent waiter whose take is paid for.
    paid: Option<(Ticket, Reservation)>,
    /// The tokens that waiters gave up by being absent. That is a gain for those behind, but most
    /// absent waiters are back at once. So it is not worth waking anyone until a waiter uses these
    /// tokens to pass ahead of a sleeper.
    pub(super) forgone: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) ticket: Ticket,
    /// The time at which its tokens are there, or would be if its waiter had been polled.
    pub(super) due: u64,
    /// There is none if the tokens were there already, or if the word has no room for them.
    pub(super) reservation: Option<Reservation>,
    /// The time until which a joint waiter holds its tokens, because another limit keeps it waiting.
    /// It is zero for any other waiter.
    pub(super) release: u64,
}

impl Turn {
    /// Whether its tokens are reserved and its time has come, so that it can no longer be withdrawn.
    pub(super) fn is_owed(&self, level: &Level) -> bool {
        self.release <= level.elapsed && self.reservation.is_some_and(|it| it.is_due(level))
    }
}

impl Turns {
    pub(super) fn current(&self) -> Option<Turn> {
        self.current
    }

    /// The turn, if it is this waiter's.
    pub(super) fn of(&self, ticket: Ticket) -> Option<Turn> {
        self.current.filter(|turn| turn.ticket == ticket)
    }

    /// Takes away this waiter's turn, if it has it, and gives the reservation that went with it.
    pub(super) fn end(&mut self, ticket: Ticket) -> Option<Reservation> {
        self.current.take_if(|turn| turn.ticket == ticket)?.reservation
    }

    /// What is set aside for this waiter.
    pub(super) fn reserved_for(&self, ticket: Ticket) -> Option<Reservation> {
        let paid = self.paid.filter(|(payee, _)| *payee == ticket).map(|(_, paid)| paid);
        paid.or(self.of(ticket).and_then(|turn| turn.reservation))
    }

    /// Renews this waiter's reservation of `n` tokens if it is time to, and gives the level after that. A
    /// reservation that is void ends its turn, and gives `None`.
    pub(super) fn renew_if_due(
        &mut self,
        bucket: &impl Update,
        me: Ticket,
        n: u64,
        level: &Level,
    ) -> Option<Level> {
        let turn = self.of(me)?;
        let old = turn.reservation?;
        let renewed = old.wait(level).and_then(|_| {
            if level.elapsed < old.renewal_time(level) {
                Some((*level, old))
            } else {
                old.renew(bucket, n)
            }
        });
        self.current = renewed.map(|(_, new)| Turn { reservation: Some(new), ..turn });
        renewed.map(|(level, _)| level)
    }

    /// Gives back all that is set aside, and wakes the waiter whose turn it was.
    pub(super) fn withdraw_all(&mut self, queue: &mut Queue, bucket: &impl Update) {
        let turn = self.current.take();
        let paid = self.paid.take().map(|(_, paid)| paid);
        for reservation in [turn.and_then(|turn| turn.reservation), paid].into_iter().flatten() {
            reservation.give_back(bucket);
        }
        turn.into_iter().for_each(|turn| queue.wake_if_later_than(turn.ticket, queue.now));
    }

    #[cfg(feature = "serde")]
    pub(super) fn reserved(&self) -> super::reservation::Reserved {
        let turn = self.current.and_then(|turn| turn.reservation);
        super::reservation::Reserved([turn, self.paid.map(|(_, paid)| paid)])
    }

    /// Hands over the paid take, if it is this waiter's.
    pub(super) fn take_paid(&mut self, ticket: Ticket) -> Option<Reservation> {
        self.paid.take_if(|(payee, _)| *payee == ticket).map(|(_, paid)| paid)
    }

    /// Gives the turn to the first waiter who is present. Reserves its tokens if they are not
    /// there, or reserves them again if a gain has brought them closer. `polled` is the waiter that
    /// is being polled, if any, and its time of release. Returns the level, if it looked.
    pub(super) fn give(
        &mut self,
        queue: &mut Queue,
        bucket: &impl Update,
        polled: Option<(Ticket, u64)>,
    ) -> Option<Level> {
        self.withdraw_unless_first(queue, bucket);
        let first = queue.first().map(|first| first.ticket);
        let new_turn =
            first.map(|ticket| Turn { ticket, due: u64::MAX, reservation: None, release: 0 });
        self.current = self.current.or(new_turn);
        let level = match &mut self.current {
            Some(turn) => {
                let (n, old) = (queue.place(turn.ticket).n, turn.reservation);
                let own_poll = polled.filter(|(ticket, _)| *ticket == turn.ticket);
                turn.release = own_poll.map_or(turn.release, |(_, release)| release);
                let (release, has_moved) = (turn.release, own_poll.is_some() && turn.release > 0);
                let reserve = |level| Reservation::improve(old, level, (n, release), has_moved);
                let (level, reservation) = match bucket.update_for(Purpose::Take(0), reserve) {
                    Ok((level, new)) => (level, Some(new)),
                    Err(level) => (level, old.map(|old| old.shortened_to(&level))),
                };
                if level.pause_end().is_some() && old.is_none() {
                    self.current = None;
                    return Some(level);
                }
                // Only its own poll can make a turn later. Otherwise a waiter that is never polled
                // would keep the turn for as long as rivals kept taking its tokens.
                let due = due_time(&level, n, reservation).max(release);
                turn.due = if own_poll.is_some() { due } else { due.min(turn.due) };
                turn.reservation = reservation;
                let renewal = reservation.map_or(u64::MAX, |it| it.renewal_time(&level));
                queue.wake_if_later_than(turn.ticket, turn.due.min(renewal));
                level
            }
            None if self.paid.is_some() => bucket.look(),
            None => return None,
        };
        self.paid = self.paid.map(|(payee, paid)| (payee, paid.shortened_to(&level)));
        Some(level)
    }

    /// Takes the turn from a waiter when an earlier one has come back, unless its tokens are due.
    pub(super) fn withdraw_unless_first(&mut self, queue: &mut Queue, bucket: &impl Update) {
        let first = queue.first().map(|first| first.ticket);
        let Some(turn) = self.current.take_if(|turn| Some(turn.ticket) != first) else { return };
        match turn.reservation {
            Some(_) if turn.is_owed(&bucket.look()) => self.current = Some(turn),
            Some(reservation) => {
                self.forgone = self.forgone.saturating_add(reservation.give_back(bucket));
                queue.wake_if_later_than(turn.ticket, queue.now);
            }
            None => {}
        }
    }

    /// Moves the turn past those who have missed it, as far as the waiter `me`.
    ///
    /// A missed turn behind `me` matters too if it has a reservation. Left alone, that could be
    /// collected on top of the paid take, which would make two.
    pub(super) fn pass_over_absent(
        &mut self,
        queue: &mut Queue,
        bucket: &impl Update,
        level: &Level,
        me: Ticket,
    ) {
        while let Some(turn) = self.current.take_if(|turn| {
            let expected = turn.due.max(queue.place(turn.ticket).alarm);
            (turn.ticket < me || turn.reservation.is_some())
                && expected.saturating_add(LEEWAY) <= queue.now
        }) {
            queue.mark_absent(turn.ticket);
            match turn.reservation {
                Some(due) if due.is_due(level) && self.may_stay_paid(queue, turn.ticket, me) => {
                    if let Some((_, displaced)) = self.paid.replace((turn.ticket, due)) {
                        queue.gain(displaced.give_back(bucket));
                    }
                }
                unpaid => {
                    let n = queue.place(turn.ticket).n;
                    let forgone = unpaid.map_or(n, |reservation| reservation.give_back(bucket));
                    self.forgone = self.forgone.saturating_add(forgone);
                }
            }
            // The next turn began when this one was due, though nobody was there to see it.
            self.current = queue.first().map(|next| Turn {
                ticket: next.ticket,
                due: turn.due.saturating_add(refill_time(level, next.n)),
                reservation: None,
                release: 0,
            });
        }
    }

    /// The paid take goes to whoever has missed the most turns. A waiter must come back to miss
    /// another, so one that is never polled again cannot keep it from one that is only late.
    fn may_stay_paid(&self, queue: &Queue, ticket: Ticket, me: Ticket) -> bool {
        let missed = |ticket| queue.place(ticket).missed_turns;
        self.paid.is_none_or(|(payee, _)| payee != me && missed(ticket) > missed(payee))
    }

    /// Gives the turn the `reservation` that a change of quota left it, and wakes its waiter.
    pub(super) fn changed(
        &mut self,
        queue: &mut Queue,
        level: &Level,
        reservation: Option<Reservation>,
    ) {
        let Some(turn) = &mut self.current else { return };
        // A turn that is due stays due, or frequent changes could keep it from ever being missed.
        if turn.due > queue.now {
            turn.due = due_time(level, queue.place(turn.ticket).n, reservation);
        }
        turn.reservation = reservation;
        queue.wake_if_later_than(turn.ticket, queue.now);
    }
}

/// When the first waiter's `n` tokens will be there.
fn due_time(level: &Level, n: u64, reservation: Option<Reservation>) -> u64 {
    match reservation.and_then(|reservation| reservation.wait(level)) {
        Some(wait) => level.elapsed.saturating_add(wait),
        None => time_when(level, lacking(level, 0, n)),
    }
}
