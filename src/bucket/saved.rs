//! A bucket as plain data that another process can go on from. `docs/snapshots.md` has the format.
//!
//! A word means nothing without its limiter's clock, so what is saved is what the bucket owed at a date.

use super::change::{LargerBurst, MAX_OVERFLOW, Terms};
use super::history::{History, MARKS, Slices};
use super::level::Level;
use super::refill::Refill;
use super::scale::{CAPACITY_BITS, Date, Scale};
use crate::quota::{MAX_TOKENS, Quota};
use serde::{Deserialize, Serialize};
use std::num::NonZeroU64;

/// No bucket owes more units than this, even in debt.
const MAX_OWED: u64 = 2 << CAPACITY_BITS;

/// What the buckets that were read at one instant, under the same terms, have in common.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTerms {
    /// In nanoseconds since 1970.
    pub(crate) date: u64,
    /// If the limit is switched off, this is the quota from before that.
    pub(crate) quota: Quota,
    off: bool,
    /// Units in a token.
    token: u64,
    /// The nanoseconds that had gone of the period of a fixed or sliding window.
    phase: u64,
    /// Its `until` counts from the date.
    larger: Option<LargerBurst>,
    /// The nanoseconds that were left of a pause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    paused: Option<NonZeroU64>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum SavedBucket {
    Owed(i64),
    /// Up to the oldest that has any tokens.
    Slices(Box<[u64]>),
}

/// Saved terms, moved to the clock of the limiter that goes on from them.
pub(crate) struct Resumed {
    pub(crate) terms: Terms,
    saved: SavedTerms,
    start_date: u64,
    /// The time after which more refill makes no difference. Any longer might wrap.
    longest_gap: u64,
}

impl SavedBucket {
    pub(crate) fn new((level, history): (Level, Option<History>)) -> Self {
        let Some(History { used, .. }) = history else { return Self::Owed(level.owed) };
        Self::Slices(
            used[..used.iter().rposition(|n| *n > 0).map_or(0, |oldest| oldest + 1)].into(),
        )
    }
}

impl SavedTerms {
    pub(crate) fn new(terms: &Terms, date: Date, elapsed: u64) -> Self {
        let Terms { quota, counted, scale, larger, pause_end } = *terms;
        let phase = elapsed.wrapping_add(scale.shift) % counted.period_nanos();
        Self {
            date: scale.on(date).refill.counted_date(date.at_zero.wrapping_add(elapsed)),
            quota: counted,
            off: quota.is_unlimited(),
            token: scale.token,
            phase: if scale.has_own_edges() { phase } else { 0 },
            larger: larger.map(|it| LargerBurst { until: it.until.saturating_sub(elapsed), ..it }),
            paused: NonZeroU64::new(pause_end.saturating_sub(elapsed)),
        }
    }

    /// Numbers that no limiter could have saved are cut to its range.
    pub(crate) fn resume(self, start_date: u64, changes: u64) -> Resumed {
        let Terms { counted, .. } = Terms::new(self.quota, changes);
        let gap_at_zero = i128::from(start_date.wrapping_sub(self.date) as i64);
        let time_after =
            |time: u64| (i128::from(time) - gap_at_zero).clamp(0, u64::MAX.into()) as u64;
        let pause_end = self.paused.map_or(0, |rest| time_after(rest.get()));
        let larger = self.larger.map(|larger| LargerBurst {
            burst: larger.burst.clamp(counted.burst, MAX_TOKENS),
            debt: larger.debt.min(MAX_OWED),
            surplus: larger.surplus.min(MAX_TOKENS),
            until: time_after(larger.until),
            ..larger
        });
        let shift =
            (i128::from(self.phase) + gap_at_zero).rem_euclid(counted.period_nanos().into());
        let largest = larger.map_or(counted.burst, |larger| larger.burst);
        let scale = Scale::after_changes(counted, changes, largest);
        let quota = if self.off { Quota::unlimited() } else { counted };
        Resumed {
            terms: Terms { quota, counted, scale, larger, pause_end }.shifted(shift as u64),
            longest_gap: match scale.refill {
                Refill::Sliding { .. } => u64::MAX,
                refill => refill.time_for(2 * MAX_OWED, 0).unwrap_or(0),
            },
            saved: self,
            start_date,
        }
    }
}

impl Resumed {
    /// A saved bucket at the time `elapsed`, under the quota of `to`. It has refilled under its own quota
    /// until then. `dated` gives a calendar's scale the date.
    pub(crate) fn bucket(
        &self,
        bucket: &SavedBucket,
        elapsed: u64,
        to: &Terms,
        dated: impl Fn(Scale) -> Scale,
    ) -> (Level, Option<History>, Terms) {
        let scale = Scale { origin: to.scale.origin, ..self.terms.scale };
        let terms = Terms { scale, ..self.terms };
        let (level, history) = self.refilled(bucket, Level::full(dated(scale), elapsed));
        let (level, terms) =
            if terms.quota == to.quota { (level, terms) } else { terms.change(level, to, dated) };
        (level, history, terms)
    }

    fn refilled(&self, bucket: &SavedBucket, full: Level) -> (Level, Option<History>) {
        let (SavedTerms { date, phase, token, .. }, scale) = (&self.saved, full.scale);
        let refill = self.terms.scale.refill;
        let (then, now) = match refill {
            Refill::Calendar { .. } => (*date, scale.refill.counted_date(full.phase)),
            _ => (*phase, self.start_date.wrapping_add(full.elapsed)),
        };
        let gap = now.saturating_sub(*date).min(self.longest_gap);
        let gained =
            refill.position(then.saturating_add(gap)).0.wrapping_sub(refill.position(then).0);
        let owed = match bucket {
            SavedBucket::Slices(saved) if full.is_sliding() => {
                let (mut used, mut room) = (Slices::default(), MAX_OWED);
                for (tokens, saved) in used.iter_mut().skip(gained.min(MARKS) as usize).zip(saved) {
                    *tokens = room.min(*saved);
                    room -= *tokens;
                }
                let history = History::new(&full, used);
                return (history.level(full, 0), Some(history));
            }
            SavedBucket::Owed(owed) if !full.is_sliding() => *owed,
            _ => scale.capacity as i64,
        };
        // Only a total's token can differ in size.
        let (scaled, token) =
            (i128::from(owed) * i128::from(scale.token), i128::from(*token).max(1));
        let owed = (scaled + token - 1).div_euclid(token).min(2 * i128::from(scale.capacity));
        (full.owing((owed - i128::from(gained)).max(-MAX_OVERFLOW) as i64), None)
    }
}
