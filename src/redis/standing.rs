//! How far one take has got with its wait.

use super::call::{HeldBooking, Reply};
use super::part::Queueing;
use super::stored::StoredQuota;
use crate::bucket::{Receipt, Status};
use std::time::{Duration, Instant};

pub(super) struct TakeStanding {
    /// The longest that it may wait, counted from the answer that first told it to.
    patience: Duration,
    /// It may wait so many times that. It is above one for a waiter who has lost its place through no fault of its own.
    allowance: u32,
    since: Option<Instant>,
    booking: Option<(HeldBooking, Instant)>,
    /// The quota that the key was under at its latest booking.
    booked_under: Option<StoredQuota>,
    /// Whether its booking is with a call.
    is_at_turn: bool,
    /// Its tokens, if it has got them in this process while Redis was away.
    pub(super) paid: Option<(Status, Receipt)>,
}

impl TakeStanding {
    pub(super) fn new(patience: Duration) -> Self {
        Self {
            patience,
            allowance: 1,
            since: None,
            booking: None,
            booked_under: None,
            is_at_turn: false,
            paid: None,
        }
    }

    /// The time that it may still wait.
    pub(super) fn patience(&self) -> Duration {
        let whole = self.patience.saturating_mul(self.allowance);
        self.since.map_or(whole, |since| whole.saturating_sub(since.elapsed()))
    }

    /// When the time of its booking comes, if it has one.
    pub(super) fn due(&self) -> Option<Instant> {
        self.booking.as_ref().map(|(_, due)| *due)
    }

    pub(super) fn is_at_turn(&self) -> bool {
        self.is_at_turn
    }

    /// Says how its next take is to be made, and hands that any booking.
    pub(super) fn queueing(&mut self) -> Queueing {
        let patience = self.patience().as_micros().try_into().unwrap_or(u64::MAX);
        self.is_at_turn = self.booking.is_some();
        match self.booking.take() {
            Some((held, _)) => Queueing::Turn(held.into_booking()),
            None if self.booked_under.is_some() => Queueing::Again(patience),
            None => Queueing::Within(patience),
        }
    }

    /// Keeps the booking that a reply came with, unless a pause has made that useless.
    pub(super) fn keep(&mut self, reply: &mut Reply) {
        let Some(line) = &mut reply.line else { return };
        let now = Instant::now();
        match line.booking.take() {
            // This process has timed the wait. That counts, even if the server's clock is slower.
            Some((booking, _)) if self.is_at_turn && !reply.status.is_paused() => {
                self.booking = Some((booking, now));
            }
            Some((booking, due)) if !self.is_at_turn => {
                self.since.get_or_insert(now);
                self.booked_under = Some(line.quota);
                self.booking = Some((booking, due));
            }
            _ => self.lose_booking(reply),
        }
    }

    /// Gives up its booking if a check shows that the line has ended.
    pub(super) fn review(&mut self, reply: &Reply) {
        let number = reply.line_number();
        if self.booking.as_ref().is_some_and(|(held, _)| number != Some(held.booking.line)) {
            self.lose_booking(reply);
        }
    }

    /// Only a pause or another quota may cost a waiter its deadline.
    fn lose_booking(&mut self, reply: &Reply) {
        self.booking = None;
        let quota = reply.line.as_ref().map(|line| line.quota);
        if !reply.status.is_paused() && self.booked_under == quota {
            self.begin_again(1);
        }
    }

    /// Gives up any booking, to wait in a line that is so many times `slower`. Newcomers may have filled that line up to
    /// the same deadline, and others like it may be ahead too. So it has twice the time.
    pub(super) fn begin_again(&mut self, slower: u32) {
        self.booking = None;
        self.since = None;
        self.allowance = 2 * slower;
    }

    /// Call it when another of its caller's takes has had a wait. If this one must wait too, it is no newcomer.
    pub(super) fn count_as_waiting(&mut self) {
        if self.since.is_none() {
            self.allowance = self.allowance.max(2);
        }
    }

    /// Starts to count its time, for a wait that needs no booking.
    pub(super) fn start_waiting(&mut self) {
        self.since.get_or_insert_with(Instant::now);
    }
}
