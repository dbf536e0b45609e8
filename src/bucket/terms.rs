//! The quota that a bucket is under, and all that a bucket holds.

use super::fine::Fine;
use super::gate::Gate;
use super::history::History;
use super::level::Level;
use super::past::Past;
use super::refill::Refill;
use super::scale::Scale;
use crate::quota::Quota;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) quota: Quota,
    /// The quota that the word is under. It differs only while `quota` is unlimited, when it is the
    /// one before that.
    pub(crate) counted: Quota,
    pub(crate) scale: Scale,
}

/// A bucket at one instant, with all that it knows of its use.
#[derive(Clone)]
pub(crate) struct Contents {
    pub(crate) level: Level,
    /// When a sliding window's tokens were taken.
    pub(crate) history: Option<History>,
    pub(crate) gate: Gate,
    pub(crate) past: Past,
}

impl From<Level> for Contents {
    #[inline]
    fn from(level: Level) -> Self {
        Self { level, history: None, gate: Gate::default(), past: Past::default() }
    }
}

impl Contents {
    /// Whether the bucket is the same as a new one, so that dropping it forgives nothing.
    #[cfg(feature = "keyed")]
    pub(crate) fn is_as_new(&self) -> bool {
        self.level.owed <= 0 && self.fits_a_word()
    }

    /// Whether it needs nothing beside its word, or its word and its ring.
    #[cfg(feature = "keyed")]
    #[inline]
    pub(crate) fn fits_a_word(&self) -> bool {
        self.past.is_empty() && self.gate.is_open(self.level.elapsed)
    }
}

impl Terms {
    /// `changes` sets the scale's origin.
    pub(crate) fn new(quota: Quota, changes: u64) -> Self {
        let counted = if quota.is_unlimited() { Quota::total(0) } else { quota };
        Self { quota, counted, scale: Scale::after_changes(counted, changes) }
    }

    /// The same terms, with any windows or slices counted from this long before time zero.
    pub(crate) fn shifted(self, shift: i64) -> Self {
        let period = self.counted.period_nanos() as i64;
        let shift = if self.scale.has_own_edges() { shift.rem_euclid(period) as u64 } else { 0 };
        Self { scale: Scale { shift, ..self.scale }, ..self }
    }

    /// Whether the bucket needs a ring, even if it is switched off.
    #[cfg(feature = "keyed")]
    pub(crate) fn has_ring(&self) -> bool {
        self.counted.is_sliding_window()
    }

    /// What a caller sees of a bucket that has these contents.
    #[cfg(feature = "keyed")]
    pub(crate) fn outlook(&self, contents: &Contents) -> super::outlook::Outlook {
        let Contents { level, history, gate, .. } = *contents;
        match self.quota.is_unlimited() {
            true => super::outlook::Outlook {
                gate,
                ..Level::full(Scale::UNLIMITED, level.elapsed).into()
            },
            false => super::outlook::Outlook { level, history, gate },
        }
    }

    /// The same terms as after a reset, which is in the calendar's present window.
    pub(crate) fn reset(self) -> Self {
        Self { scale: self.scale.held_at(0), ..self }
    }

    /// The terms after a change to the quota of `to`. Windows that keep their period keep their edges.
    pub(crate) fn next(&self, to: &Self) -> Self {
        if to.quota.is_unlimited() {
            return Self { quota: to.quota, ..*self };
        }
        let keeps_edges = self.counted.has_windows_of(to.counted);
        let mut scale =
            Scale { shift: if keeps_edges { self } else { to }.scale.shift, ..to.scale };
        if let Refill::Calendar { latest_minute, .. } = self.scale.refill {
            scale = scale.held_at(latest_minute);
        }
        Self { scale, ..*to }
    }

    /// How much dropping the bucket would forgive.
    #[cfg(any(feature = "keyed", feature = "serde"))]
    pub(crate) fn used(&self, level: &Level, past: &Past) -> Fine {
        self.owed(level, past).max(past.budget.as_ref().map_or(0, |budget| budget.used))
    }

    /// The use that counts under any quota: what the word shows, and what it cannot.
    pub(super) fn owed(&self, level: &Level, past: &Past) -> Fine {
        level.shown() + past.hidden_tokens(self.counted)
    }
}
