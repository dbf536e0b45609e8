//! The use that a bucket remembers from earlier quotas, beside what its word shows.
//!
//! A word can only show up to its own burst, and refills at its own rate. So a change of quota can leave two
//! things beside it. Takes read neither, and only the next change brings them back.
//!
//! - **Hidden use** is what a lower burst cannot show. `1000/day` with 600 used becomes a full bucket of
//!   `10/day` with 600 hidden, and has 400 again on the way back.
//! - **A budget** is a window or a total that the bucket has left. A spent `1000/month` is still spent after
//!   a spell on `1000/s`, although that refilled the word in a second.
//!
//! Every number here is as of one instant, and times count from it. So the same data goes in a snapshot.
//! `src/redis/lua/past.lua` keeps the same numbers.

use super::fine::{Fine, fine, refill, whole};
use super::history::History;
use crate::quota::Quota;

/// How long a total lasts.
pub(super) const FOR_EVER: u64 = u64::MAX;

#[derive(Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Past {
    pub(super) hidden: Option<Hidden>,
    pub(super) budget: Option<Box<Budget>>,
    /// What the total in force, or the one that is remembered, lacks because its count was raised and it got
    /// no stock for that. No other quota counts this as use.
    pub(super) unstocked: Fine,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Hidden {
    /// The quota that it was taken under. Under a steady rate it fades at that rate, and otherwise it all
    /// goes at once, after `lasts`.
    pub(super) quota: Quota,
    pub(super) lasts: u64,
    pub(super) tokens: Fine,
    /// What would be left of it if it shared the higher of the two rates with the word, and the word was
    /// served first. It may be no less than this, or the bucket would refill at the sum of both rates.
    pub(super) unshared: Fine,
    /// How much use beyond the burst in force is not debt. The rest is from a charge, and stays owed.
    pub(super) excess: Fine,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Budget {
    pub(super) quota: Quota,
    /// The time until its window ends. After that it is kept only until the word has refilled what it
    /// carried over, so that none of that counts against the next window.
    pub(super) lasts: u64,
    pub(super) used: Fine,
    /// The part of that which is from a charge past the burst.
    pub(super) debt: Fine,
    /// When a sliding window's tokens were taken.
    pub(super) history: Option<History>,
    /// The part of the word's use that is from before the last change. It is the first to refill, and the
    /// rest are the takes and refunds since.
    pub(super) carried: Fine,
    /// Use that the bucket in force still counts, and that this budget has forgiven or never had.
    pub(super) excused: Fine,
}

/// What happened to a word between two instants.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub(super) time: u64,
    /// What its quota brought.
    pub(super) gained: Fine,
    /// The part of that which it lost by being full.
    pub(super) spilled: Fine,
}

impl Past {
    #[cfg(any(feature = "keyed", feature = "serde"))]
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.hidden.is_none() && self.budget.is_none() && self.unstocked == 0
    }

    /// The same use, at the end of a stretch in which the word was under the quota `in_force`.
    pub(super) fn after(&self, stretch: Stretch, in_force: Quota) -> Self {
        Self {
            hidden: self.hidden.and_then(|hidden| hidden.after(stretch, in_force)),
            budget: self.budget.as_deref().and_then(|budget| budget.after(stretch)).map(Box::new),
            unstocked: self.unstocked,
        }
    }

    pub(super) fn hidden_tokens(&self, in_force: Quota) -> Fine {
        self.hidden.map_or(0, |hidden| hidden.tokens(in_force))
    }

    /// Lowers the hidden use by up to `n` tokens, and says how many that was.
    #[cfg(any(feature = "_http", atomic_limiter_loom))]
    pub(super) fn forgive_hidden(&mut self, n: u64, in_force: Quota) -> u64 {
        let n = n.min(whole(self.hidden_tokens(in_force)));
        if let Some(hidden) = self.hidden.as_mut().filter(|_| n > 0) {
            hidden.tokens = (hidden.tokens - fine(n)).max(0);
            hidden.unshared -= fine(n);
            hidden.excess = hidden.excess.min(hidden.tokens(in_force));
        }
        self.hidden.take_if(|hidden| n > 0 && hidden.tokens(in_force) == 0);
        n
    }
}

impl Hidden {
    /// `window` is the time until the window of `quota` ends, if it is not a steady rate.
    pub(super) fn new(quota: Quota, window: u64, tokens: Fine, excess: Fine) -> Self {
        let (lasts, unshared) = if quota.is_steady() { (0, tokens) } else { (window, 0) };
        Self { quota, lasts, tokens, unshared, excess }
    }

    pub(super) fn tokens(&self, in_force: Quota) -> Fine {
        // A window's tokens come in lumps, so it can be a burst ahead of its rate with no fault.
        let lump = if in_force.is_window() { fine(in_force.burst) } else { 0 };
        self.tokens.max(self.unshared - lump)
    }

    /// The time until it is gone, if nothing more is taken.
    pub(super) fn lasts(&self, in_force: Quota) -> u64 {
        if self.quota.is_steady() {
            refill_time(self.quota, self.tokens(in_force))
        } else {
            self.lasts
        }
    }

    fn after(mut self, stretch: Stretch, in_force: Quota) -> Option<Self> {
        if !self.quota.is_steady() {
            self.lasts = time_left(self.lasts, stretch.time);
            return (self.lasts > 0).then_some(self);
        }
        let own = refill(self.quota, stretch.time);
        let highest = own.max(refill(in_force, stretch.time));
        self.tokens = (self.tokens - own).max(0);
        let ahead = stretch.gained - stretch.spilled - highest;
        // Only a window gets ahead of its rate. For any other quota that is the rounding of its unit.
        self.unshared += if in_force.is_window() { ahead } else { ahead.min(0) };
        (self.tokens > 0 || self.unshared > 0).then_some(self)
    }
}

impl Budget {
    /// Adds to its use, or with a negative amount lowers it, for tokens that were taken so long `ago`.
    pub(super) fn add(&mut self, tokens: Fine, ago: u64) {
        let Some(history) = &mut self.history else {
            self.used = (self.used + tokens).max(0);
            return;
        };
        history.add(history.age_of(ago), whole(tokens));
        history.remove(history.age_of(ago), (-tokens / fine(1)).max(0) as u64);
        self.used = fine(history.total());
        self.lasts = self.lasts.max(history.lasts());
    }

    fn after(mut self, stretch: Stretch) -> Option<Self> {
        self.lasts = time_left(self.lasts, stretch.time);
        self.history = self.history.map(|history| history.after(stretch.time));
        let used = match self.history {
            Some(history) => fine(history.total()),
            None if self.lasts == 0 => 0,
            None => self.used,
        };
        self.excused += self.used - used;
        self.used = used;
        self.carried = (self.carried - stretch.gained).max(0);
        (self.lasts > 0 || self.carried > 0).then_some(self)
    }
}

/// The time in which a steady rate brings an amount. It only ranks two uses, so it need not be exact.
pub(super) fn refill_time(quota: Quota, tokens: Fine) -> u64 {
    let periods = tokens as f64 / fine(quota.count()) as f64;
    ((periods * quota.period_nanos() as f64).ceil() as u64).min(FOR_EVER - 1)
}

fn time_left(lasts: u64, time: u64) -> u64 {
    if lasts == FOR_EVER { lasts } else { lasts.saturating_sub(time) }
}
