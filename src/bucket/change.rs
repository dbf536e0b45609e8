//! A change of quota, which never gives back what was used.
//!
//! A bucket that is lowered while it owes tokens remembers its larger burst. Tokens above the new
//! burst stay in the word as overflow, where no take can reach them. So going back up finds the
//! tokens that the bucket had, and only a burst above the remembered one adds any.
//!
//! For example, `1000/day` with 990 used becomes a full bucket of `10/day` that remembers 1,000.
//! Back on `1000/day` it has 10. On `1500/day` it has 510.

use super::level::Level;
use super::scale::{CAPACITY_BITS, Scale};
use crate::quota::Quota;

/// The most overflow that a change puts in the word, in units. At `1/day` that is 4,096 tokens.
pub(super) const MAX_OVERFLOW: i128 = 1 << CAPACITY_BITS;

/// The quota that a bucket is under, and what it remembers of earlier ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) quota: Quota,
    /// The quota that the word is under. It differs only while `quota` is unlimited, when it is the
    /// one before that.
    pub(super) counted: Quota,
    pub(crate) scale: Scale,
    pub(super) larger: Option<LargerBurst>,
    /// The time at which its latest pause ends, or zero.
    pub(crate) pause_end: u64,
}

/// What a bucket remembers after it was lowered.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct LargerBurst {
    pub(super) burst: u64,
    /// The longest that any of the larger quotas takes to fill. For a total it is `u64::MAX`.
    pub(super) refill_time: u64,
    /// Tokens of debt that did not fit under the lower burst.
    pub(super) debt: u64,
    /// Tokens above the lower burst that did not fit in the word's overflow. Like those that did,
    /// they last only until the next take.
    pub(super) surplus: u64,
    /// The time from which it is forgotten.
    pub(super) until: u64,
}

impl Terms {
    /// The terms of a bucket that remembers nothing. `changes` sets the scale's origin.
    pub(crate) fn new(quota: Quota, changes: u64) -> Self {
        let counted = if quota.is_unlimited() { Quota::total(0) } else { quota };
        let scale = Scale::after_changes(counted, changes, counted.burst);
        Self { quota, counted, scale, larger: None, pause_end: 0 }
    }

    /// The same terms, with the edges of any windows or slices this much earlier.
    pub(crate) fn shifted(self, shift: u64) -> Self {
        let shift = if self.scale.has_own_edges() { shift } else { 0 };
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

    /// The same terms with nothing remembered, as after a reset.
    pub(crate) fn forgetting(self) -> Self {
        Self { larger: None, pause_end: 0, ..self }
    }

    /// The same terms, paused until `end` at least.
    #[cfg(feature = "keyed")]
    pub(crate) fn paused_until(self, end: u64) -> Self {
        Self { pause_end: self.pause_end.max(end), ..self }
    }

    /// The terms that [`change`](Self::change) will give, but for what they remember.
    pub(crate) fn next(&self, to: &Self) -> Self {
        if to.quota.is_unlimited() {
            return Self { quota: to.quota, ..*self };
        }
        let largest = self.larger.map_or(self.counted.burst, |larger| larger.burst);
        let scale = Scale::after_changes(to.quota, 0, largest.max(to.quota.burst));
        let Scale { origin, shift, .. } = to.scale;
        let scale = Scale { origin, shift, ..scale };
        Self { scale, larger: None, pause_end: self.pause_end, ..*to }
    }

    /// Whether the bucket is the same as a new one, so that dropping it forgives nothing.
    #[cfg(feature = "keyed")]
    pub(crate) fn is_as_new(&self, level: &Level) -> bool {
        self.pause_end <= level.elapsed && self.is_full(level)
    }

    /// Whether the bucket would be full under the largest burst that it remembers.
    fn is_full(&self, level: &Level) -> bool {
        match self.larger_at(level.elapsed) {
            Some(larger) => larger.tokens(level) >= fine(larger.burst),
            None => level.owed <= 0,
        }
    }

    /// How much dropping the bucket would forgive, in the unit of [`fine`].
    pub(crate) fn used(&self, level: &Level) -> i128 {
        match self.larger_at(level.elapsed) {
            Some(larger) => fine(larger.burst) - larger.tokens(level),
            None => fine(self.counted.burst) - fine_tokens(level),
        }
    }

    /// Moves a bucket from these terms to the quota of `to`. `dated` gives a calendar's scale the date.
    pub(crate) fn change(
        &self,
        level: Level,
        to: &Self,
        dated: impl FnOnce(Scale) -> Scale,
    ) -> (Level, Self) {
        let terms @ Self { quota, scale, .. } = self.next(to);
        if quota.is_unlimited() {
            return (level, terms);
        }
        let full = Level::full(dated(scale), level.elapsed);
        if self.is_full(&level) {
            return (full, terms);
        }
        if quota.is_sliding_window() {
            // Its ring can hold more than the burst, so it has no need to remember a larger one.
            let used = (self.used(&level) + fine(1) - 1) >> CAPACITY_BITS;
            return (full.owing(used as i64), terms);
        }
        let remembered = self.larger_at(level.elapsed);
        let largest = remembered.map_or(self.counted.burst, |larger| larger.burst);
        // A total gains stock only by a refund.
        let upgrade = if quota.count() == 0 { 0 } else { quota.burst.saturating_sub(largest) };
        let tokens = remembered.map_or(fine_tokens(&level), |it| it.tokens(&level)) + fine(upgrade);

        // The word holds a burst of debt at most. The rest is remembered, in whole tokens.
        let kept = tokens.max(-fine(quota.burst));
        let debt = ((kept - tokens + fine(1) - 1) >> CAPACITY_BITS) as u64;
        let units = kept >> (CAPACITY_BITS - scale.token.trailing_zeros());
        let overflow = units - i128::from(scale.capacity);
        let owed = -overflow.min(MAX_OVERFLOW);
        let surplus = ((overflow + owed) / i128::from(scale.token)) as u64;

        // A sliding window that was lowered has debt in place of a larger burst.
        let larger = (largest > quota.burst || debt > 0).then(|| {
            let mut refill_time = remembered.map_or(0, |larger| larger.refill_time);
            if self.counted.burst > quota.burst || self.has_ring() {
                refill_time = refill_time.max(self.counted.refill_time().unwrap_or(u64::MAX));
            }
            let burst = largest.max(quota.burst);
            let larger = LargerBurst { burst, refill_time, debt, surplus, until: 0 };
            let time = larger.time_to_forget(quota, &full);
            LargerBurst { until: level.elapsed.saturating_add(time), ..larger }
        });
        (full.owing(owed as i64), Self { larger, ..terms })
    }

    fn larger_at(&self, elapsed: u64) -> Option<LargerBurst> {
        self.larger.filter(|larger| elapsed < larger.until)
    }
}

impl LargerBurst {
    /// The tokens that the bucket would have under this burst, in the unit of [`fine`].
    fn tokens(&self, level: &Level) -> i128 {
        let is_untouched = i128::from(level.owed) <= -MAX_OVERFLOW;
        fine_tokens(level) - fine(self.debt) + fine(if is_untouched { self.surplus } else { 0 })
    }

    /// How long a bucket that was put on `quota` must remember this. `full` is a full one at that time.
    ///
    /// A window forgets when the next one opens. Otherwise think of a twin that was never lowered.
    /// It may owe more than this bucket, by up to the difference between their bursts, but it also
    /// refills faster. Once that has made up the difference, forgetting gives this bucket no more
    /// than its twin has. From `1000/day` to `10/day`, 990 tokens at 990 a day take one day. Under a
    /// rate that is no slower, that time never comes.
    fn time_to_forget(&self, quota: Quota, full: &Level) -> u64 {
        if quota.is_fixed_window() {
            let period = quota.period_nanos();
            let next_window = full.scale.refill.time_for(1, full.phase);
            return next_window.unwrap_or(period - full.elapsed % period);
        }
        let refill_time = u128::from(self.refill_time);
        let lower_refill =
            (refill_time * u128::from(quota.count())).div_ceil(quota.period_nanos().into());
        let gain = u128::from(self.burst).saturating_sub(lower_refill);
        if gain == 0 {
            return u64::MAX;
        }
        let difference = u128::from(self.burst - quota.burst + self.debt);
        (refill_time * difference).div_ceil(gain).max(refill_time).try_into().unwrap_or(u64::MAX)
    }
}

/// Whole tokens in the finest unit that any scale has, so that two scales can be compared.
fn fine(tokens: u64) -> i128 {
    i128::from(tokens) << CAPACITY_BITS
}

/// The bucket's tokens in that unit, counting its overflow. They are negative in debt.
fn fine_tokens(level: &Level) -> i128 {
    let units = i128::from(level.scale.capacity) - i128::from(level.owed);
    units << (CAPACITY_BITS - level.scale.token.trailing_zeros())
}
