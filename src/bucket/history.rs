//! When a sliding window's tokens were taken, as plain numbers.

use super::level::Level;
use super::refill::{Refill, SLICES};

/// The slices whose tokens are in use: the current one, and a period's worth before it.
pub(crate) const MARKS: u64 = SLICES + 1;

/// The tokens taken in each slice, by its *age*. The current slice has age zero.
pub(crate) type Slices = [u64; MARKS as usize];

#[derive(Clone, Copy)]
pub(crate) struct History {
    /// The length of a slice in nanoseconds, and how much of the current one has gone.
    length: u64,
    phase: u64,
    pub(super) used: Slices,
}

impl History {
    /// One whose current slice is that of `level`.
    pub(crate) fn new(level: &Level, used: Slices) -> Self {
        Self { length: level.slice_length(), phase: level.phase, used }
    }

    /// `used_since` gives the tokens taken in the slices up to an age.
    pub(super) fn from_sums(level: &Level, used_since: impl Fn(u64) -> u64) -> Self {
        let (mut used, mut rest) = ([0; MARKS as usize], used_since(MARKS - 1));
        for age in (1..MARKS).rev() {
            // While a refund is under way, a later sum may be the larger.
            let later = used_since(age - 1).min(rest);
            (used[age as usize], rest) = (rest - later, later);
        }
        used[0] = rest;
        Self::new(level, used)
    }

    /// The tokens that `level` owes, in its own slices. They keep the times that they have in `earlier`,
    /// rounded towards now, and any that it does not account for count as taken now. Those that are too
    /// old for a shorter window go in its oldest slice, so that the change itself gives nothing back.
    pub(super) fn for_level(level: &Level, earlier: Option<&Self>) -> Self {
        let (length, phase) = (level.slice_length(), level.phase);
        let (mut used, mut rest) = ([0; MARKS as usize], level.missing());
        for (ago, tokens) in earlier.into_iter().flat_map(Self::oldest_first) {
            let (age, tokens) = (ago.saturating_sub(phase).div_ceil(length), tokens.min(rest));
            rest -= tokens;
            used[age.min(MARKS - 1) as usize] += tokens;
        }
        used[0] += rest;
        Self::new(level, used)
    }

    /// Takes `tokens` out of the slice of this age, and out of earlier ones if it has too few.
    pub(crate) fn remove(&mut self, age: u64, mut tokens: u64) {
        for used in self.used.iter_mut().skip(age.min(MARKS) as usize) {
            let removed = tokens.min(*used);
            (*used, tokens) = (*used - removed, tokens - removed);
        }
    }

    /// The history for a `level` that replaces a bucket in use, in which no token comes back sooner than it
    /// would have from either.
    #[cfg(feature = "serde")]
    pub(crate) fn merge(level: &Level, new: Option<Self>, old: Option<Self>) -> Option<Self> {
        let Some(old) = old.filter(|_| level.is_sliding()) else { return new };
        let old_tokens = old.sums()[SLICES as usize].min(level.missing());
        let old = Self::for_level(&level.owing(old_tokens as i64), Some(&old)).sums();
        let new = Self::for_level(level, new.as_ref()).sums();
        Some(Self::from_sums(level, |age| new[age as usize].max(old[age as usize])))
    }

    /// For each slice that has tokens, the least time that can have passed since its takes, and how many.
    fn oldest_first(&self) -> impl Iterator<Item = (u64, u64)> {
        let ago =
            |age: u64| age.checked_sub(1).map_or(0, |whole| self.phase + whole * self.length + 1);
        (0..MARKS).rev().map(move |age| (ago(age), self.used[age as usize])).filter(|(_, n)| *n > 0)
    }

    /// The bucket that has this history, [`timed`](Level::timed) for `wanted` tokens. `full` is a full
    /// one at the same time.
    pub(crate) fn level(&self, full: Level, wanted: u64) -> Level {
        let sums = self.sums();
        full.owing(sums[SLICES as usize] as i64).timed(wanted, |age| sums[age as usize])
    }

    /// The tokens taken in the slices up to each age.
    fn sums(&self) -> Slices {
        let mut sum = 0;
        self.used.map(|tokens| {
            sum += tokens;
            sum
        })
    }
}

impl Level {
    pub(crate) fn is_sliding(&self) -> bool {
        matches!(self.scale.refill, Refill::Sliding { .. })
    }

    pub(crate) fn slice_length(&self) -> u64 {
        match self.scale.refill {
            Refill::Sliding { length, .. } => length,
            _ => unreachable!("only a sliding window has slices"),
        }
    }

    /// A sliding window's level that knows when it will be full, and when it will have had `wanted`
    /// tokens. `used_since` gives the tokens taken in the slices up to an age.
    pub(crate) fn timed(mut self, wanted: u64, used_since: impl Fn(u64) -> u64) -> Self {
        // After `k` more slices have begun, only those up to the age `MARKS - 1 - k` still count.
        let slices_until = |at_most| {
            (0..MARKS).find(|slices| used_since(MARKS - 1 - slices) <= at_most).unwrap_or(MARKS)
        };
        // Each whole burst of what is wanted must be taken and come back before the rest is there.
        let capacity = self.scale.capacity;
        let rounds = wanted.saturating_sub(1) / capacity;
        let last_round = slices_until(capacity - (wanted - rounds * capacity));
        self.scale.refill = Refill::Sliding {
            length: self.slice_length(),
            lacking: self.missing().saturating_add(wanted).saturating_sub(capacity),
            until_enough: rounds
                .saturating_mul(MARKS)
                .saturating_add(last_round)
                .min(u32::MAX.into()) as u32,
            until_full: slices_until(0) as u8,
        };
        self
    }
}
