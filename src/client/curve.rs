//! The rate that is learnt from refusals, as pure functions.
//!
//! A *spell* is the time from the end of one pause to the end of the next. What the server let through in it, over
//! its length, is a rate that the server can take. Each cut goes to about that. The rate then regrows on a cubic
//! curve: quickly at first, slowly around the rate that is likely to be refused, and ever faster if it is not.

use crate::quota::SECOND;

/// A cut leaves at most this part of the rate, and the curve is level at the rate that it was cut from.
const CUT: f64 = 0.9;

/// A sliding window that is kept in slices passes a little less than it publishes.
const OF_REFUSED_POLICY: f64 = 0.955;

/// A rate that is refused within its first second goes to what passed, but keeps at least this part, since the bucket
/// may only be shallow. Each such cut that follows at once may be deeper.
const DEEP_CUT: f64 = 0.75;

/// The curve is level again after so many seconds or so many calls, whichever takes longer. Each refusal costs a
/// pause and a call, so this is what keeps those costs small.
const REGROWTH_TIME: f64 = 18.0;
const REGROWTH_CALLS: f64 = 200.0;

/// It never takes more seconds than this. A long pause shows a long window, and the curve then takes longer than its
/// spell did. Each later cut shortens that a little.
const LONGEST_REGROWTH: f64 = 90.0;

/// A spell with so many calls and a longer pause than this has measured a long window. A window of one second can give
/// a pause of two.
const ENOUGH_CALLS: u64 = 100;
const SHORT_PAUSE: u64 = 2 * SECOND;

/// A longer pause than this is an outage, a ban or a window of hours. None of those has a rate that is worth keeping to.
const LONGEST_TELLING_PAUSE: u64 = 70 * SECOND;

/// Past its level, the rate is ten times as high after about the same time again.
const STEEPNESS: f64 = 10.0;

/// While the server shows that next to nothing is left, the rate regrows so many times more slowly.
const CAUTION: f64 = 20.0;

/// A search makes the rate so many times higher each second, and at most doubles it at a call.
const SEARCH_GROWTH: f64 = 1.4;

/// In calls a second.
const LEAST_RATE: f64 = 1.0 / 30.0;
const LEAST_FIRST_RATE: f64 = 1.0;
const LEAST_GENTLE_RATE: f64 = 20.0;
const MOST_RATE: f64 = 1e9;

#[derive(Clone, Copy)]
pub(super) enum Curve {
    /// Nothing shows yet where the limit is.
    Search { rate: f64 },
    Cubic {
        level: f64,
        /// It is zero at the cut, and one where the curve is level.
        progress: f64,
        /// The least part of the rate that the next cut leaves.
        deepest: f64,
        /// The seconds in which it comes level.
        time: f64,
    },
}

/// Times are in nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Spell {
    pub(super) passed: u64,
    pub(super) length: u64,
    /// The part of its length after the refusal.
    pub(super) pause: u64,
}

impl Curve {
    /// After the first refusal. It may have been for a burst alone, so the limit could be far higher.
    pub(super) fn first(spell: Spell) -> Self {
        match spell.is_of_a_long_window() {
            true => Self::regrowing(spell.rate(), DEEP_CUT, spell.regrowth_time()),
            false => Self::Search { rate: spell.rate().clamp(LEAST_FIRST_RATE, MOST_RATE) },
        }
    }

    /// After a published limit has been spent. Its count keeps calls within it, so this only spreads them over a quarter
    /// of a second when it is reset.
    pub(super) fn gentle(spell: Spell) -> Self {
        Self::Search { rate: (4.0 * spell.passed as f64).clamp(LEAST_GENTLE_RATE, MOST_RATE) }
    }

    /// After the first call since a pause was refused too, which has made the last spell longer.
    pub(super) fn again(curve: Option<Self>, spell: Spell) -> Option<Self> {
        match spell.pause {
            ..=SHORT_PAUSE => curve,
            ..=LONGEST_TELLING_PAUSE if !spell.is_of_a_long_window() && spell.passed > 0 => {
                Some(Self::Search { rate: spell.rate() })
            }
            _ => Some(Self::first(spell)),
        }
    }

    /// After a refusal at a published `rate`, which is unlikely to be far out.
    pub(super) fn just_below(rate: f64) -> Self {
        let level = OF_REFUSED_POLICY * rate;
        Self::Cubic { level, progress: 0.5, deepest: DEEP_CUT, time: REGROWTH_TIME }
    }

    fn regrowing(rate: f64, deepest: f64, time: f64) -> Self {
        let time = time.clamp(REGROWTH_TIME, LONGEST_REGROWTH);
        Self::Cubic { level: rate.max(LEAST_RATE) / CUT, progress: 0.0, deepest, time }
    }

    /// In calls a second.
    pub(super) fn rate(&self) -> f64 {
        let rate = match *self {
            Self::Search { rate } => rate,
            Self::Cubic { level, progress, .. } => {
                let steepness = if progress < 1.0 { 1.0 - CUT } else { STEEPNESS };
                level * (1.0 + steepness * (progress - 1.0).powi(3))
            }
        };
        rate.clamp(LEAST_RATE, MOST_RATE)
    }

    /// After a spell that ended at this `rate`, which is the curve's own or a lower one. A spell that ended with no
    /// refusal cost no call, so it is no reason for a deep cut.
    pub(super) fn cut(self, rate: f64, spell: Spell, is_refusal: bool) -> Self {
        if spell.pause > LONGEST_TELLING_PAUSE {
            return Self::first(spell);
        }
        let (deepest, time) = match self {
            Self::Cubic { deepest, progress, time, .. } if progress < 0.5 => (deepest, time),
            Self::Cubic { time, .. } => (DEEP_CUT, time),
            // A search begins at the rate of the first burst, which only a deep bucket refuses at once.
            Self::Search { .. } => (0.0, 0.0),
        };
        let deepest = if is_refusal { deepest } else { DEEP_CUT };
        let least = match spell.is_of_a_long_window() {
            true => 1.0 - spell.pause as f64 / spell.length as f64,
            false => deepest.max(CUT * spell.passed as f64 / rate),
        };
        let kept = (spell.rate() / rate).max(least).min(CUT);
        let deepest = if kept <= deepest { deepest * deepest } else { DEEP_CUT };
        Self::regrowing(rate * kept, deepest, spell.regrowth_time().max(CUT * time))
    }

    /// After a call that went at the curve's rate, and passed.
    pub(super) fn grown(self, is_nearly_spent: bool) -> Self {
        let rate = self.rate();
        match self {
            Self::Search { .. } => {
                Self::Search { rate: rate * SEARCH_GROWTH.powf(1.0 / rate).min(2.0) }
            }
            Self::Cubic { level, progress, deepest, time } => {
                let calls = (time * rate).max(REGROWTH_CALLS.min(LONGEST_REGROWTH * rate));
                let step = 1.0 / if is_nearly_spent { CAUTION * calls } else { calls };
                Self::Cubic { level, progress: progress + step, deepest, time }
            }
        }
    }
}

impl Spell {
    pub(super) fn paused_for(self, time: u64) -> Self {
        Self {
            length: self.length.saturating_add(time),
            pause: self.pause.saturating_add(time),
            ..self
        }
    }

    fn regrowth_time(&self) -> f64 {
        if self.is_of_a_long_window() { 1.5 * self.length as f64 / SECOND as f64 } else { 0.0 }
    }

    fn is_of_a_long_window(&self) -> bool {
        (SHORT_PAUSE + 1..=LONGEST_TELLING_PAUSE).contains(&self.pause)
            && self.passed >= ENOUGH_CALLS
    }

    fn rate(&self) -> f64 {
        self.passed as f64 * SECOND as f64 / self.length.max(1) as f64
    }
}
