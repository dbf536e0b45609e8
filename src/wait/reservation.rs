//! Tokens set aside for a waiter.

use crate::bucket::{Level, Receipt, Refill, Update};

/// A take that is written into the word ahead of its tokens, as debt. Other takers are refused
/// until it has refilled, so they cannot starve it.
#[derive(Clone, Copy)]
pub(crate) struct Reservation {
    /// The position at which the tokens are the waiter's.
    due: u64,
    /// These tokens count as the last to refill, so all of them can be given back until the bucket
    /// is nearly full again.
    receipt: Receipt,
}

impl Reservation {
    /// Reserves `n` tokens. Gives `None` if they will never come, or while the bucket is in debt
    /// and the word has no room for more.
    fn new(level: Level, n: u64) -> Option<(Level, Self)> {
        let (scale, before) = (level.scale, level.missing());
        if n > level.status().limit() || before > scale.capacity {
            return None;
        }
        let cost = n * scale.token;
        let lacking = (before + cost).saturating_sub(scale.capacity);
        let (wait, after) = match scale.refill {
            _ if lacking == 0 => (0, before + cost),
            Refill::Steady { .. } => (lacking, before + cost),
            Refill::Window { step, .. } => {
                // The waiter takes when its window opens. Refill above the burst is lost then, so
                // the reservation uses that up as well.
                let wait = lacking.next_multiple_of(step);
                (wait, before.max(wait) + cost)
            }
            Refill::Never => return None,
        };
        let receipt = Receipt {
            issuer: level.issuer(),
            tokens: (after - before) / scale.token,
            start: level.position.wrapping_add(before),
        };
        Some((level.owing(after as i64), Self { due: level.position.wrapping_add(wait), receipt }))
    }

    /// Reserves `n` tokens, unless they are there already or the `old` reservation is as soon.
    pub(super) fn improve(old: Option<Self>, level: Level, n: u64) -> Option<(Level, Self)> {
        let Some((old, old_wait)) = old.and_then(|old| Some((old, old.wait(&level)?))) else {
            return Self::new(level, n).filter(|_| level.take(n).is_none());
        };
        Self::new(old.cancel(level), n).filter(|(_, new)| new.wait(&level) < Some(old_wait))
    }

    /// Nanoseconds until the tokens are the waiter's. It is `None` if the reservation is void,
    /// because its key was dropped and stored again under another scale.
    pub(super) fn wait(&self, level: &Level) -> Option<u64> {
        let wait = level.scale.refill.time_for(level.units_until(self.due), level.phase);
        wait.filter(|_| self.receipt.issuer == level.issuer())
    }

    pub(super) fn is_due(&self, level: &Level) -> bool {
        self.wait(level) == Some(0)
    }

    /// The bucket as it would be without this reservation.
    pub(super) fn cancel(&self, level: Level) -> Level {
        level.owing(level.owed - level.unrefilled(self.receipt) as i64)
    }

    /// Cancels it in the word, and returns the tokens that this freed.
    pub(super) fn give_back(&self, bucket: &impl Update) -> u64 {
        let (level, units) = bucket.add(|level| self.cancel(level));
        units.div_ceil(level.scale.token)
    }

    /// The same reservation, for a bucket that may have been given tokens and so will fill sooner.
    /// Otherwise a later cancel would give back tokens that had refilled already.
    pub(super) fn shortened_to(mut self, level: &Level) -> Self {
        let units = self.receipt.tokens.saturating_mul(level.scale.token);
        let excess = level.units_until(self.receipt.start.wrapping_add(units));
        self.receipt.start =
            self.receipt.start.wrapping_sub(excess.saturating_sub(level.missing()));
        self
    }

    /// The receipt for the `n` tokens of a reservation that is due, as its waiter takes them.
    /// It is that of an ordinary take: in the window that was reserved, or else now. If some of the
    /// tokens have refilled already, it dates from when that began.
    pub(super) fn collect(&self, level: &Level, n: u64) -> Receipt {
        let start = match level.scale.refill {
            Refill::Window { .. } => self.due,
            _ if level.units_until(self.receipt.start) > 0 => level.position,
            _ => self.receipt.start,
        };
        Receipt { tokens: n, start, ..self.receipt }
    }

    /// Applies a change of quota to a bucket that has this reservation for `n` tokens. It is made
    /// again under the new quota, or let go if it does not fit.
    pub(super) fn carry<T>(
        self,
        n: u64,
        level: Level,
        change: impl Fn(Level) -> (Level, T),
    ) -> (Level, T, Option<Self>) {
        if self.is_due(&level) {
            // It is paid for, so it stays granted. Only the right to cancel it is lost.
            let (level, result) = change(level);
            return (level, result, Some(Self { due: level.position, receipt: level.receipt(0) }));
        }
        let (level, result) = change(self.cancel(level));
        match Self::new(level, n) {
            Some((level, reservation)) => (level, result, Some(reservation)),
            None => (level, result, None),
        }
    }
}
