//! Tokens set aside for a waiter.

use super::estimate::{LEEWAY, units_until};
use crate::bucket::{Contents, History, Level, MARKS, Receipt, Refill, Terms, Update};

/// A take that is written into the word ahead of its tokens, as debt. Other takers are refused
/// until it has refilled, so they cannot starve it.
///
/// A sliding window must count tokens from when they are really taken. So there the waiter *renews* its
/// reservation as it passes, by taking the tokens again and giving the first lot back. It also does so
/// every half period, since they would otherwise come back, and a rival could have them.
#[derive(Clone, Copy)]
pub(crate) struct Reservation {
    /// The position at which the tokens are the waiter's.
    due: u64,
    /// These tokens count as the last to refill, so all of them can be given back until the bucket
    /// is nearly full again.
    receipt: Receipt,
    /// What it added to the word. The receipt rounds that up to whole tokens.
    units: u64,
}

impl Reservation {
    /// Reserves `n` tokens, to be taken no sooner than the time `release`. Gives `None` if they will never
    /// come, or while the bucket is in debt and the word has no room for more.
    fn new(level: Level, n: u64, release: u64) -> Option<(Level, Self)> {
        let (scale, before) = (level.scale, level.missing());
        if n > level.status().limit() || before > scale.capacity {
            return None;
        }
        let cost = n * scale.token;
        let lacking = (before + cost).saturating_sub(scale.capacity);
        let (wait, after) = match scale.refill {
            Refill::Sliding { .. } => {
                return Some((level.owing((before + cost) as i64), Self::taken_at(&level, n)));
            }
            Refill::Steady { .. } => {
                // As with a window below, the reservation uses up what would overflow before it is due.
                let wait = units_until(&level, release).min(scale.capacity).max(lacking);
                (wait, before.max(wait) + cost)
            }
            Refill::Never | Refill::Paused { .. } => return None,
            Refill::Window { step, .. } | Refill::Calendar { step, .. } => {
                // The waiter takes when its window opens. Refill above the burst is lost then, so
                // the reservation uses that up as well.
                let wait =
                    units_until(&level, release).min(cost).max(lacking).next_multiple_of(step);
                (wait, before.max(wait) + cost)
            }
        };
        let (units, due) = (after - before, level.position.wrapping_add(wait));
        let tokens = units.div_ceil(scale.token);
        let start = level.position.wrapping_add(after).wrapping_sub(tokens * scale.token);
        let receipt = Receipt { start, ..level.receipt(tokens) };
        Some((level.owing(after as i64), Self { due, receipt, units }))
    }

    /// One that is due at once, and whose tokens count from `level`.
    fn taken_at(level: &Level, n: u64) -> Self {
        Self { due: level.position, receipt: level.receipt(n), units: n * level.scale.token }
    }

    /// Reserves `n` tokens for the time `release` or later, unless they can be taken now or the `old`
    /// reservation is as soon. If the release `has_moved`, the old one is replaced in any case.
    pub(super) fn improve(
        old: Option<Self>,
        level: Level,
        (n, release): (u64, u64),
        has_moved: bool,
    ) -> Option<(Level, Self)> {
        let Some((old, old_wait)) = old.and_then(|old| Some((old, old.wait(&level)?))) else {
            let must_wait = level.take(n).is_none() || release > level.elapsed;
            return Self::new(level, n, release).filter(|_| must_wait);
        };
        // A sliding window's reservation has no fixed time, so a gain brings it closer as it is.
        let new = (!level.is_sliding()).then(|| Self::new(old.cancel(level), n, release))?;
        new.filter(|(_, new)| has_moved || new.wait(&level) < Some(old_wait))
    }

    /// Nanoseconds until the tokens are the waiter's. It is `None` if the reservation is void,
    /// because its key was dropped and stored again under another scale, or it was not renewed.
    pub(super) fn wait(&self, level: &Level) -> Option<u64> {
        let units = if level.is_sliding() {
            let debt = level.missing().saturating_sub(level.scale.capacity);
            (level.unrefilled(self.receipt) > 0).then_some(debt)?
        } else {
            level.units_until(self.due)
        };
        let wait = level.scale.refill.time_for(units, level.phase);
        wait.filter(|_| self.receipt.issuer == level.issuer())
    }

    /// The time at which to renew it, which is never unless the window slides.
    pub(super) fn renewal_time(&self, level: &Level) -> u64 {
        if !level.is_sliding() {
            return u64::MAX;
        }
        let slices = (MARKS / 2).saturating_sub(level.position.wrapping_sub(self.receipt.start));
        level.elapsed + (slices * level.slice_length()).saturating_sub(level.phase)
    }

    /// Moves its `n` tokens to a sliding window's current slice, and gives the level after that. If they
    /// are not all there any more, it gives back the rest.
    pub(super) fn renew(self, bucket: &impl Update, n: u64) -> Option<(Level, Self)> {
        let is_whole =
            move |level: &Level| level.is_sliding() && level.unrefilled(self.receipt) == n;
        let again = bucket
            .adjust(|level| is_whole(&level).then(|| (level.owing(level.owed + n as i64), ())));
        let (level, _) = bucket.add(|level| self.cancel(level));
        again.ok().map(|(taken, ())| (level, Self::taken_at(&taken, n)))
    }

    pub(super) fn is_due(&self, level: &Level) -> bool {
        self.wait(level) == Some(0)
    }

    /// Whether to [`collect`](Self::collect) it now would count its tokens from now, to within a timer's
    /// leeway. A sliding window's always would.
    pub(super) fn is_for_now(&self, level: &Level) -> bool {
        let since = |position: u64| level.position.wrapping_sub(position) as i64;
        let refilled = since(self.due).min(since(self.receipt.start));
        let is_recent = refilled <= level.scale.refill.units_in(LEEWAY) as i64;
        level.is_sliding() || (self.is_due(level) && is_recent)
    }

    /// The bucket as it would be without this reservation.
    pub(super) fn cancel(&self, level: Level) -> Level {
        level.without(self.receipt, self.units)
    }

    /// [`cancel`](Self::cancel) for a level that is not written back. It stays at the current position,
    /// where `cancel` moves a sliding window's to the reservation's slice.
    pub(super) fn left_out_of(&self, level: Level) -> Level {
        level.owing(self.cancel(level).owed)
    }

    /// Takes it out of the history of a sliding window that is at `level`.
    fn remove_from(&self, history: &mut Option<History>, level: &Level) {
        if let Some(history) = history {
            history.remove(
                level.position.wrapping_sub(self.receipt.start),
                level.unrefilled(self.receipt),
            );
        }
    }

    /// Cancels it in the word, and returns the tokens that this freed.
    pub(super) fn give_back(&self, bucket: &impl Update) -> u64 {
        let (level, units) = bucket.add(|level| self.cancel(level));
        units.div_ceil(level.scale.token)
    }

    /// The same reservation, for a bucket that may have been given tokens and so will fill sooner.
    /// Otherwise a later cancel would give back tokens that had refilled already.
    pub(super) fn shortened_to(mut self, level: &Level) -> Self {
        if level.is_sliding() {
            self.receipt.tokens = self.receipt.tokens.min(level.missing());
            return self;
        }
        let units = self.receipt.tokens.saturating_mul(level.scale.token);
        let excess = level.units_until(self.receipt.start.wrapping_add(units));
        self.receipt.start =
            self.receipt.start.wrapping_sub(excess.saturating_sub(level.missing()));
        self
    }

    /// Hands the `n` tokens of a reservation that is due to its waiter, or gives `None` if it is void.
    ///
    /// The receipt is that of an ordinary take: in the window that was reserved, or else now. If some
    /// of the tokens have refilled already, it dates from when that began.
    pub(super) fn collect(
        self,
        bucket: &impl Update,
        level: Level,
        n: u64,
    ) -> Option<(Level, Receipt)> {
        let began = self.receipt.tokens.saturating_sub(n) * level.scale.token;
        let began = self.receipt.start.wrapping_add(began);
        let start = match level.scale.refill {
            Refill::Sliding { .. } => {
                return self.renew(bucket, n).map(|(level, renewed)| (level, renewed.receipt));
            }
            Refill::Window { .. } | Refill::Calendar { .. } => self.due,
            _ if level.units_until(began) > 0 => level.position,
            _ => began,
        };
        // Tokens of a window that has ended count as taken long ago, so no refund reaches this one.
        let is_earlier_window = level.window_lasts() < u64::MAX && start != level.position;
        let time = if is_earlier_window { 0 } else { level.elapsed };
        Some((level, Receipt { tokens: n, start, time, ..self.receipt }))
    }

    /// Applies a change to the terms `to` to a bucket that has this reservation for `n` tokens. It is
    /// made again under the new quota. If it does not fit, or there is a ring to fill, it is let go, and
    /// its waiter starts again.
    pub(super) fn carry(
        self,
        n: u64,
        contents: Contents,
        to: &Terms,
        change: impl Fn(Contents) -> Contents,
    ) -> (Contents, Option<Self>) {
        let can_hold = !to.has_ring() && !to.quota.is_unlimited();
        if self.is_due(&contents.level) && can_hold {
            // It is paid for, so it stays granted. Only the right to cancel it is lost.
            let contents = change(contents);
            let granted = Self::taken_at(&contents.level, 0);
            return (contents, Some(granted));
        }
        let contents = change(self.without(contents));
        match Self::new(contents.level, n, 0).filter(|_| can_hold) {
            Some((level, reservation)) => (Contents { level, ..contents }, Some(reservation)),
            None => (contents, None),
        }
    }

    /// All that a bucket would hold without this reservation.
    fn without(&self, mut contents: Contents) -> Contents {
        self.remove_from(&mut contents.history, &contents.level);
        Contents { level: self.left_out_of(contents.level), ..contents }
    }
}

/// All that is in a word for waiters who have not passed.
#[cfg(feature = "serde")]
#[derive(Clone, Copy, Default)]
pub(crate) struct Reserved(pub(super) [Option<Reservation>; 2]);

#[cfg(feature = "serde")]
impl Reserved {
    /// A bucket as it would be if those waiters left.
    pub(crate) fn cancel(self, contents: Contents) -> Contents {
        self.0
            .iter()
            .flatten()
            .fold(contents, |contents, reservation| reservation.without(contents))
    }
}
