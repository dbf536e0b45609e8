//! A bucket as plain data that another process can go on from. `docs/snapshots.md` has the format.
//!
//! A word means nothing without its limiter's clock, so what is saved is what the bucket owed at a date.

use super::fine::{Fine, fine};
use super::gate::Gate;
use super::history::{History, MARKS, Slices};
use super::level::Level;
use super::past::{Budget, FOR_EVER, Hidden, Past, Stretch};
use super::refill::{Refill, SLICES};
use super::scale::{CAPACITY_BITS, Date, Scale};
use super::terms::{Contents, Terms};
use crate::quota::{MAX_TOKENS, MINUTE, Quota, Shape};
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
    /// It is only read.
    larger: Option<LargerBurst>,
    /// The nanoseconds that were left of a pause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    paused: Option<NonZeroU64>,
    /// The nanoseconds since the instant from which the limiter counts its windows, if that is not the phase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    age: Option<u64>,
}

/// How the first releases saved hidden use. The tokens above the lower burst were kept as overflow.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct LargerBurst {
    burst: u64,
    /// The time in which the larger quota fills. For a total it is `u64::MAX`.
    refill_time: u64,
    /// Tokens of debt that did not fit under the lower burst.
    debt: u64,
    /// Tokens that did not fit in the overflow. They count only while that is at its greatest.
    surplus: u64,
    /// The time until it is forgotten.
    until: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum SavedBucket {
    Owed(i64),
    /// Up to the oldest that has any tokens.
    Slices(Box<[u64]>),
}

/// The clock of a limiter that goes on from a snapshot.
#[derive(Clone, Copy)]
pub(crate) struct Restart {
    /// The date at which it counts as having read zero. It is later than the true one if the date has gone
    /// back since the save, so that it is as if no time had passed.
    start_date: u64,
    /// The true date.
    date: u64,
    elapsed: u64,
}

/// Saved terms, moved to the clock of the limiter that goes on from them.
pub(crate) struct Resumed {
    pub(crate) terms: Terms,
    pub(crate) gate: Gate,
    saved: SavedTerms,
    start_date: u64,
    /// The time after which more refill makes no difference. Any longer might wrap.
    longest_gap: u64,
}

impl SavedBucket {
    pub(crate) fn new(contents: &Contents) -> Self {
        let Some(History { used, .. }) = &contents.history else {
            return Self::Owed(contents.level.missing() as i64);
        };
        Self::Slices(
            used[..used.iter().rposition(|n| *n > 0).map_or(0, |oldest| oldest + 1)].into(),
        )
    }
}

impl Restart {
    /// A calendar must keep to the true date, so its terms do not move the start. It stays in its saved window
    /// instead.
    pub(crate) fn new<'a>(
        date: Date,
        elapsed: u64,
        saved: impl IntoIterator<Item = &'a SavedTerms>,
    ) -> Self {
        let date = date.at_zero.wrapping_add(elapsed);
        let others = saved.into_iter().filter(|terms| terms.quota.calendar().is_none());
        let start_date = others.map(|terms| terms.date).fold(date, u64::max).wrapping_sub(elapsed);
        Self { start_date, date, elapsed }
    }

    /// How long before time zero the saved limiter began to count its windows. A snapshot with no age knows
    /// only each window's phase, and then the longest window's serves best for the others.
    pub(crate) fn shift<'a>(&self, saved: impl IntoIterator<Item = &'a SavedTerms>) -> Option<i64> {
        let rank = |terms: &&SavedTerms| {
            let has_edges = Scale::new(terms.quota).has_own_edges();
            (terms.age.is_some(), has_edges, terms.quota.period_nanos())
        };
        let terms = saved.into_iter().max_by_key(rank)?;
        Some((i128::from(terms.age.unwrap_or(terms.phase)) + self.gap_at_zero(terms)) as i64)
    }

    /// The time from a save to time zero, which is negative if the limiter is the older.
    fn gap_at_zero(&self, terms: &SavedTerms) -> i128 {
        i128::from(self.start_date.wrapping_sub(terms.date) as i64).max(-i128::from(self.elapsed))
    }
}

impl SavedTerms {
    /// `shift` is the limiter's own, as for [`Terms::shifted`].
    pub(crate) fn new(terms: &Terms, gate: &Gate, date: Date, elapsed: u64, shift: i64) -> Self {
        let Terms { quota, counted, scale } = *terms;
        let into_period = elapsed.wrapping_add(scale.shift) % counted.period_nanos();
        let phase = if scale.has_own_edges() { into_period } else { 0 };
        Self {
            date: scale.on(date).refill.counted_date(date.at_zero.wrapping_add(elapsed)),
            quota: counted,
            off: quota.is_unlimited(),
            token: scale.token,
            phase,
            larger: None,
            paused: gate.pause_end(elapsed).and_then(|end| NonZeroU64::new(end - elapsed)),
            age: Some(elapsed.saturating_add_signed(shift)).filter(|age| *age != phase),
        }
    }

    /// Numbers that no limiter could have saved are cut to its range.
    pub(crate) fn resume(self, restart: &Restart, changes: u64) -> Resumed {
        let gap_at_zero = restart.gap_at_zero(&self);
        let pause_end = self.paused.map_or(0, |rest| {
            (i128::from(rest.get()) - gap_at_zero).clamp(0, u64::MAX.into()) as u64
        });
        let terms = Terms::new(self.quota, changes);
        let shift =
            (i128::from(self.phase) + gap_at_zero) % i128::from(terms.counted.period_nanos());
        let Terms { counted, mut scale, .. } = terms.shifted(shift as i64);
        if self.date > restart.date {
            scale = scale.held_at((self.date / MINUTE) as u32);
        }
        let quota = if self.off { Quota::unlimited() } else { counted };
        Resumed {
            terms: Terms { quota, counted, scale },
            gate: Gate::default().paused_until(pause_end),
            longest_gap: match scale.refill {
                Refill::Sliding { .. } => u64::MAX,
                refill => refill.time_for(2 * MAX_OWED, 0).unwrap_or(0),
            },
            saved: self,
            start_date: restart.start_date,
        }
    }
}

impl Resumed {
    /// A saved bucket at the time `elapsed`, under the quota of `to`, and its terms. It has refilled under its
    /// own quota until then. `dated` gives a calendar's scale the date.
    pub(crate) fn bucket(
        &self,
        (bucket, past): (&SavedBucket, Option<&Past>),
        elapsed: u64,
        to: &Terms,
        dated: impl Fn(Scale) -> Scale,
    ) -> (Contents, Terms) {
        let scale = Scale { origin: to.scale.origin, ..self.terms.scale };
        let terms = Terms { scale, ..self.terms };
        let contents = self.refilled(bucket, past, Level::full(dated(scale), elapsed));
        if terms.quota == to.quota {
            return (contents, terms);
        }
        (terms.change(contents, to, dated), terms.next(to))
    }

    fn refilled(&self, bucket: &SavedBucket, past: Option<&Past>, full: Level) -> Contents {
        let SavedTerms { date, phase, token, larger, .. } = &self.saved;
        let scale = full.scale;
        let Terms { counted, scale: Scale { refill, .. }, .. } = self.terms;
        let (then, now) = match refill {
            Refill::Calendar { .. } => (*date, scale.refill.counted_date(full.phase)),
            _ => (*phase, self.start_date.wrapping_add(full.elapsed)),
        };
        let time = now.saturating_sub(*date);
        let position = |gap: u64| refill.position(then.saturating_add(gap)).0;
        let mut gained = position(time.min(self.longest_gap)).wrapping_sub(position(0));
        let mut past = past.map(Past::checked).unwrap_or_default();

        let (owed, history) = match bucket {
            SavedBucket::Slices(saved) if full.is_sliding() => {
                let mut used = Slices::default();
                used.iter_mut().zip(saved).for_each(|(slice, tokens)| *slice = *tokens);
                let saved = History::new(&full, used).checked(full.slice_length(), MAX_OWED);
                let history = saved.after(gained.min(MARKS) * full.slice_length());
                gained = saved.total() - history.total();
                (saved.total(), Some(history))
            }
            SavedBucket::Owed(owed) if !full.is_sliding() => {
                // Only a total's token can differ in size.
                let token = Fine::from(*token).max(1);
                let lacking = (fine(1) * Fine::from(*owed) + token - 1).div_euclid(token);
                if let Some(larger) = larger {
                    past.hidden =
                        larger.hidden(counted, *owed, lacking, time_to_edge(refill, then));
                }
                (scale.units(lacking).min(2 * scale.capacity), None)
            }
            _ => (scale.capacity, None),
        };
        let spilled = scale.fine(gained.saturating_sub(owed));
        let past = past.after(Stretch { time, gained: scale.fine(gained), spilled }, counted);
        let level = full.owing(owed.saturating_sub(gained) as i64);
        let level = history.map_or(level, |history| history.level(full));
        Contents { level, history, gate: self.gate, past }
    }
}

fn time_to_edge(refill: Refill, at: u64) -> u64 {
    refill.window_lasts(refill.position(at).1)
}

impl LargerBurst {
    /// What it means for a bucket under the quota `in_force`, whose word `owed` so many units and so was `lacking`
    /// this much of being full. `window` is the time until its window ends.
    fn hidden(self, in_force: Quota, owed: i64, lacking: Fine, window: u64) -> Option<Hidden> {
        let burst = self.burst.clamp(in_force.burst, MAX_TOKENS);
        let surplus = if owed <= -(1 << CAPACITY_BITS) { self.surplus } else { 0 };
        let excess = (fine(burst - in_force.burst) + lacking.min(0) - fine(surplus)).max(0);
        let tokens = excess + fine(self.debt.min(MAX_OWED));
        let (shape, lasts) = match self.refill_time {
            FOR_EVER => (Shape::Total, window),
            _ if in_force.is_fixed_window() => (in_force.shape, window),
            // A period can be no longer than a year, and a burst can take five to fill.
            time => {
                let periods = time.div_ceil(366 * 24 * 60 * MINUTE).max(1);
                (
                    Shape::Steady {
                        count: burst.div_ceil(periods).max(1),
                        period: (time / periods).max(1),
                    },
                    0,
                )
            }
        };
        let quota = Quota { shape, burst };
        let quota = quota.try_burst(burst).unwrap_or(in_force);
        (tokens > 0 && self.until > 0).then(|| Hidden::new(quota, lasts, tokens, excess))
    }
}

impl Past {
    /// The same past, with numbers that no limiter could have saved cut to range.
    fn checked(&self) -> Self {
        let cut = |amount: Fine| amount.clamp(0, fine(4 * MAX_OWED));
        let hidden = self.hidden.filter(|it| !it.quota.is_unlimited()).map(|hidden| Hidden {
            tokens: cut(hidden.tokens),
            unshared: hidden.unshared.clamp(-fine(4 * MAX_OWED), fine(4 * MAX_OWED)),
            excess: cut(hidden.excess),
            ..hidden
        });
        let budget = self.budget.as_deref().filter(|it| !it.quota.is_unlimited()).map(|budget| {
            let length = budget.quota.period_nanos() / SLICES;
            let history = budget.history.filter(|_| budget.quota.is_sliding_window());
            Box::new(Budget {
                used: cut(budget.used),
                debt: cut(budget.debt),
                history: history.map(|history| history.checked(length, MAX_OWED)),
                carried: cut(budget.carried),
                excused: cut(budget.excused),
                ..*budget
            })
        });
        Self { hidden, budget, unstocked: cut(self.unstocked) }
    }
}
