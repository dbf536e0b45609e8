//! When a sliding window's tokens were taken, as plain numbers.

use super::level::Level;
use super::refill::{Refill, SLICES};

/// The slices whose tokens are in use: the current one, and a period's worth before it.
pub(crate) const MARKS: u64 = SLICES + 1;

/// The tokens taken in each slice, by its *age*. The current slice has age zero.
pub(crate) type Slices = [u64; MARKS as usize];

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
    /// old for a shorter window go in its oldest slice, so that the change itself gives nothing back. If
    /// `earlier` has too many, the latest are kept.
    pub(super) fn for_level(level: &Level, earlier: Option<&Self>) -> Self {
        let (length, phase) = (level.slice_length(), level.phase);
        let (mut used, mut rest) = ([0; MARKS as usize], level.missing());
        for (ago, tokens) in earlier.into_iter().flat_map(Self::latest_first) {
            let (age, tokens) = (ago.saturating_sub(phase).div_ceil(length), tokens.min(rest));
            rest -= tokens;
            used[age.min(MARKS - 1) as usize] += tokens;
        }
        used[0] += rest;
        Self::new(level, used)
    }

    /// The same takes, this much later.
    pub(super) fn after(&self, time: u64) -> Self {
        let since_edge = self.phase.saturating_add(time);
        let mut used = Slices::default();
        let older = used.iter_mut().skip((since_edge / self.length).min(MARKS) as usize);
        older.zip(self.used).for_each(|(slice, tokens)| *slice = tokens);
        Self { length: self.length, phase: since_edge % self.length, used }
    }

    /// The tokens that come back within this time.
    pub(super) fn back_within(&self, time: u64) -> u64 {
        self.up_from(MARKS.saturating_sub(self.phase.saturating_add(time) / self.length))
    }

    /// The age of the slice that held the instant so long `ago`, or of the oldest.
    pub(super) fn age_of(&self, ago: u64) -> u64 {
        ago.saturating_sub(self.phase).div_ceil(self.length).min(MARKS - 1)
    }

    pub(super) fn total(&self) -> u64 {
        self.up_from(0)
    }

    /// The tokens in the slice of this age, and in earlier ones.
    pub(super) fn up_from(&self, age: u64) -> u64 {
        self.used[age as usize..].iter().sum()
    }

    /// The time until the latest token is back.
    pub(super) fn lasts(&self) -> u64 {
        let latest = self.used.iter().position(|tokens| *tokens > 0);
        latest.map_or(0, |age| (MARKS - age as u64) * self.length - self.phase)
    }

    pub(super) fn add(&mut self, age: u64, tokens: u64) {
        self.used[age as usize] += tokens;
    }

    /// The same takes in slices of this length, with numbers that no limiter could have saved cut to range.
    #[cfg(feature = "serde")]
    pub(super) fn checked(self, length: u64, mut room: u64) -> Self {
        let used = self.used.map(|tokens| {
            let tokens = tokens.min(room);
            room -= tokens;
            tokens
        });
        Self { length, phase: self.phase % length, used }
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
    fn latest_first(&self) -> impl Iterator<Item = (u64, u64)> {
        let ago =
            |age: u64| age.checked_sub(1).map_or(0, |whole| self.phase + whole * self.length + 1);
        (0..MARKS).map(move |age| (ago(age), self.used[age as usize])).filter(|(_, n)| *n > 0)
    }

    /// The bucket that has this history. `full` is a full one at the same time.
    pub(crate) fn level(&self, full: Level) -> Level {
        full.owing(self.total() as i64)
    }

    /// The nanoseconds until no more than `at_most` tokens are in use.
    pub(super) fn time_until(&self, at_most: u64) -> u64 {
        (self.slices_until(at_most) * self.length).saturating_sub(self.phase)
    }

    /// The nanoseconds until a window of this `capacity` has brought `wanted` tokens, if each is taken as it
    /// comes. Each whole burst of them must be taken and come back before the rest is there.
    pub(super) fn time_for(&self, wanted: u64, capacity: u64) -> u64 {
        let rounds = wanted.saturating_sub(1) / capacity;
        let last_round = self.slices_until(capacity - (wanted - rounds * capacity));
        let slices = rounds.saturating_mul(MARKS).saturating_add(last_round);
        slices.saturating_mul(self.length).saturating_sub(self.phase)
    }

    /// How many more slices must begin before no more than `at_most` tokens are in use.
    fn slices_until(&self, at_most: u64) -> u64 {
        self.sums().iter().filter(|used| **used > at_most).count() as u64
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
            Refill::Sliding { length } => length,
            _ => unreachable!("only a sliding window has slices"),
        }
    }
}
