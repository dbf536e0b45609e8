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
use crate::bucket::{Level, Update};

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

    pub(super) fn renewed(&mut self, reservation: Reservation) {
        self.current.iter_mut().for_each(|turn| turn.reservation = Some(reservation));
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
    /// is being polled, if any. Returns the level, if it looked.
    pub(super) fn give(
        &mut self,
        queue: &mut Queue,
        bucket: &impl Update,
        polled: Option<Ticket>,
    ) -> Option<Level> {
        self.withdraw_unless_first(queue, bucket);
        let first = queue.first().map(|first| first.ticket);
        let new_turn = first.map(|ticket| Turn { ticket, due: u64::MAX, reservation: None });
        self.current = self.current.or(new_turn);
        let level = match &mut self.current {
            Some(turn) => {
                let (n, old) = (queue.place(turn.ticket).n, turn.reservation);
                let (level, reservation) =
                    match bucket.update(|level| Reservation::improve(old, level, n)) {
                        Ok((level, new)) => (level, Some(new)),
                        Err(level) => (level, old.map(|old| old.shortened_to(&level))),
                    };
                // Only its own poll can make a turn later. Otherwise a waiter that is never polled
                // would keep the turn for as long as rivals kept taking its tokens.
                let due = due_time(&level, n, reservation);
                turn.due = if polled == Some(turn.ticket) { due } else { due.min(turn.due) };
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
            Some(due) if due.is_due(&bucket.look()) => self.current = Some(turn),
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
