//! Keeping a [`Past`] up to date beside a word whose takers never touch it.
//!
//! The past is stored with the word's *progress* at that instant, and is worked out again from the progress
//! since. One part of that cannot be read from the word: the refill that it lost by being full, which each take
//! clears. So while hidden use is fading, takes add what they clear to a [`Spill`].

use super::fine::{Fine, refill};
use super::level::Level;
use super::past::{Past, Stretch};
use crate::quota::{Quota, SECOND};
use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A past, as of one reading of its word.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    past: Past,
    since: Progress,
}

/// Running counts for one word. Those in units wrap.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub(super) elapsed: u64,
    pub(super) gained: u64,
    pub(super) spilled: u64,
}

/// The running count of the units that one word has lost by being full.
///
/// Too low a count only makes hidden use last longer, so an addition that is late or loses a race is dropped.
/// A taker reads the count before it swaps the word, and a change restarts it after its own swap. The word's
/// ordering therefore keeps an earlier quota's spill out of a later one's count, and `Relaxed` is enough.
pub(crate) struct Spill(AtomicU64);

/// What a taker is to add to a spill, once its swap of the word has succeeded.
#[derive(Clone, Copy)]
pub(crate) struct Cleared<'a> {
    spill: &'a Spill,
    before: u64,
    units: u64,
}

/// When takers can stop counting, because nothing that spills later will matter.
#[derive(Clone, Copy)]
pub(crate) struct CountUntil {
    pub(crate) count: u64,
    pub(crate) time: u64,
}

impl Memory {
    pub(crate) fn new(past: Past, since: Progress) -> Self {
        Self { past, since }
    }

    /// The past as of `now`, when the word is at `level` under the quota `in_force`.
    pub(super) fn at(&self, now: Progress, level: &Level, in_force: Quota) -> Past {
        let units =
            |now: u64, then| level.scale.fine((now.wrapping_sub(then) as i64).max(0) as u64);
        let stretch = Stretch {
            time: now.elapsed.saturating_sub(self.since.elapsed),
            gained: units(now.gained, self.since.gained),
            spilled: units(now.spilled, self.since.spilled),
        };
        self.past.after(stretch, in_force)
    }

    /// For how long takers must count what spills from a word at `level`, if they must.
    pub(crate) fn count_until(&self, level: &Level, in_force: Quota) -> Option<CountUntil> {
        let hidden = self.past.hidden.filter(|hidden| hidden.unshared > 0)?;
        if level.is_sliding() || in_force.count() == 0 {
            return None;
        }
        let spare_rate = (refill(hidden.quota, SECOND) - refill(in_force, SECOND)).max(0);
        // With no rate to spare this is infinite, which becomes the latest time that there is.
        let time = (hidden.unshared as f64 / spare_rate as f64 * SECOND as f64) as u64;
        let margin: Fine = level.scale.fine(level.scale.token);
        Some(CountUntil {
            count: self.since.spilled.wrapping_add(level.scale.units(hidden.unshared + margin)),
            time: self.since.elapsed.saturating_add(time).saturating_add(SECOND),
        })
    }
}

impl Progress {
    /// That of a word at `level`, whose spill has this count. A ring gives the tokens that have `returned`
    /// to it, and never spills.
    pub(super) fn new(level: &Level, spill: u64, returned: u64) -> Self {
        let elapsed = level.elapsed;
        if level.is_sliding() {
            return Self { elapsed, gained: returned, spilled: 0 };
        }
        Self { elapsed, gained: level.position, spilled: spill.wrapping_add(level.overflow()) }
    }

    /// That of a word which is written afresh at `level`, with a new spill.
    pub(crate) fn fresh(level: &Level) -> Self {
        Self::new(level, level.scale.origin, 0)
    }
}

impl Spill {
    /// One for a word that is written afresh at `level`. Each quota starts the count somewhere else, so that
    /// an addition from an earlier one fails.
    pub(crate) fn new(level: &Level) -> Self {
        Self(AtomicU64::new(level.scale.origin))
    }

    pub(crate) fn restart(&self, level: &Level) {
        self.0.swap(level.scale.origin, Relaxed);
    }

    pub(super) fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn has_reached(&self, count: u64) -> bool {
        self.count().wrapping_sub(count) as i64 >= 0
    }

    /// What an operation would clear that finds so much `overflow`, and leaves a word at `next`.
    #[inline]
    pub(super) fn cleared(&self, overflow: u64, next: &Level) -> Option<Cleared<'_>> {
        let units = overflow.saturating_sub(next.overflow());
        (units > 0).then(|| Cleared { spill: self, before: self.count(), units })
    }
}

impl Cleared<'_> {
    pub(crate) fn add(self) {
        let after = self.before.wrapping_add(self.units);
        let _ = self.spill.0.compare_exchange(self.before, after, Relaxed, Relaxed);
    }
}
