//! The quota that a bucket is under, and all that a bucket holds.

use super::fine::Fine;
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
    /// The time at which its latest pause ends, or zero.
    pub(crate) pause_end: u64,
}

/// A bucket at one instant, with all that it knows of its use.
#[derive(Clone)]
pub(crate) struct Contents {
    pub(crate) level: Level,
    /// When a sliding window's tokens were taken.
    pub(crate) history: Option<History>,
    pub(crate) past: Past,
}

impl From<Level> for Contents {
    fn from(level: Level) -> Self {
        Self { level, history: None, past: Past::default() }
    }
}

impl Terms {
    /// `changes` sets the scale's origin.
    pub(crate) fn new(quota: Quota, changes: u64) -> Self {
        let counted = if quota.is_unlimited() { Quota::total(0) } else { quota };
        Self { quota, counted, scale: Scale::after_changes(counted, changes), pause_end: 0 }
    }

    /// The same terms, with any windows or slices counted from this long before time zero.
    pub(crate) fn shifted(self, shift: i64) -> Self {
        let period = self.counted.period_nanos() as i64;
        let shift = if self.scale.has_own_edges() { shift.rem_euclid(period) as u64 } else { 0 };
        Self { scale: Scale { shift, ..self.scale }, ..self }
    }

    /// Whether the bucket needs a ring, even if it is switched off.
    pub(crate) fn has_ring(&self) -> bool {
        self.counted.is_sliding_window()
    }

    /// What a caller sees of a bucket whose word holds `level`.
    pub(crate) fn visible(&self, level: Level) -> Level {
        if self.quota.is_unlimited() { Level::full(Scale::UNLIMITED, level.elapsed) } else { level }
    }

    /// What a take of `wanted` tokens would find in a bucket that has these contents.
    #[cfg(feature = "_named")]
    pub(crate) fn status(&self, contents: &Contents, wanted: u64) -> super::status::Status {
        let level = contents.history.map_or(contents.level, |it| it.level(contents.level, wanted));
        let level = self.visible(level);
        let is_paused = level.elapsed < self.pause_end;
        if is_paused { level.paused_until(self.pause_end, wanted) } else { level }.status()
    }

    /// The same terms as after a reset: with no pause, and in the calendar's present window.
    pub(crate) fn reset(self) -> Self {
        Self { scale: self.scale.held_at(0), pause_end: 0, ..self }
    }

    /// The same terms, paused until `end` at least.
    #[cfg(feature = "keyed")]
    pub(crate) fn paused_until(self, end: u64) -> Self {
        Self { pause_end: self.pause_end.max(end), ..self }
    }

    /// The terms after a change to the quota of `to`. A pause lasts, and so do the edges of windows that
    /// keep their period.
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
        Self { scale, pause_end: self.pause_end, ..*to }
    }

    /// Whether the bucket is the same as a new one, so that dropping it forgives nothing.
    #[cfg(feature = "keyed")]
    pub(crate) fn is_as_new(&self, level: &Level, past: &Past) -> bool {
        self.pause_end <= level.elapsed && level.owed <= 0 && past.is_empty()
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
