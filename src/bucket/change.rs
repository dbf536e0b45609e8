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
use crate::quota::{Quota, Shape};

/// The most overflow that a change keeps, in units. It is months of refill at the highest rate.
const MAX_OVERFLOW: i128 = 1 << CAPACITY_BITS;

/// The quota that a bucket is under, and what it remembers of earlier ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) quota: Quota,
    pub(crate) scale: Scale,
    larger: Option<LargerBurst>,
}

/// What a bucket remembers after it was lowered.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LargerBurst {
    burst: u64,
    /// The longest that any of the larger quotas takes to fill. For a total it is `u64::MAX`.
    refill_time: u64,
    /// Tokens of debt that did not fit under the lower burst.
    debt: u64,
    /// The time from which it is forgotten.
    until: u64,
}

impl Terms {
    /// The terms of a bucket that remembers nothing. `changes` sets the scale's origin.
    pub(crate) fn new(quota: Quota, changes: u64) -> Self {
        Self { quota, scale: Scale::after_changes(quota, changes, quota.burst), larger: None }
    }

    /// The same terms with nothing remembered, as after a reset.
    pub(crate) fn forgetting(self) -> Self {
        Self { larger: None, ..self }
    }

    /// The scale that [`change`](Self::change) will put the bucket in.
    pub(crate) fn scale_after(&self, to: &Self) -> Scale {
        let largest = self.larger.map_or(self.quota.burst, |larger| larger.burst);
        let scale = Scale::after_changes(to.quota, 0, largest.max(to.quota.burst));
        Scale { origin: to.scale.origin, ..scale }
    }

    /// Whether the bucket would be full under the largest burst that it remembers. Such a bucket
    /// is the same as a new one, so dropping it forgives nothing.
    pub(crate) fn is_as_new(&self, level: &Level) -> bool {
        match self.larger_at(level.elapsed) {
            Some(larger) => fine_tokens(level) >= fine(larger.burst + larger.debt),
            None => level.owed <= 0,
        }
    }

    /// Moves a bucket from these terms to the quota of `to`.
    pub(crate) fn change(&self, level: Level, to: &Self) -> (Level, Self) {
        let (quota, scale) = (to.quota, self.scale_after(to));
        let full = Level::full(scale, level.elapsed);
        if self.is_as_new(&level) {
            return (full, Self { quota, scale, larger: None });
        }
        let remembered = self.larger_at(level.elapsed);
        let (largest, old_debt) =
            remembered.map_or((self.quota.burst, 0), |larger| (larger.burst, larger.debt));
        // A total gains stock only by a refund.
        let upgrade = if quota.count() == 0 { 0 } else { quota.burst.saturating_sub(largest) };
        let tokens = fine_tokens(&level) - fine(old_debt) + fine(upgrade);

        // The word holds a burst of debt at most. The rest is remembered, in whole tokens.
        let kept = tokens.max(-fine(quota.burst));
        let debt = ((kept - tokens + fine(1) - 1) >> CAPACITY_BITS) as u64;
        let units = kept >> (CAPACITY_BITS - scale.token.trailing_zeros());
        let owed = (i128::from(scale.capacity) - units).max(-MAX_OVERFLOW);

        let larger = (largest > quota.burst).then(|| {
            let mut refill_time = remembered.map_or(0, |larger| larger.refill_time);
            if self.quota.burst > quota.burst {
                refill_time = refill_time.max(self.quota.refill_time().unwrap_or(u64::MAX));
            }
            let larger = LargerBurst { burst: largest, refill_time, debt, until: 0 };
            let time = larger.time_to_forget(quota, level.elapsed);
            LargerBurst { until: level.elapsed.saturating_add(time), ..larger }
        });
        (full.owing(owed as i64), Self { quota, scale, larger })
    }

    fn larger_at(&self, elapsed: u64) -> Option<LargerBurst> {
        self.larger.filter(|larger| elapsed < larger.until)
    }
}

impl LargerBurst {
    /// How long a bucket that was put on `quota` at the time `elapsed` must remember this.
    ///
    /// A window forgets when the next one opens. Otherwise, a bucket with no change would gain on
    /// the lowered one by the difference between their rates. Once it has gained all that the
    /// lowered one cannot show, there is nothing left to remember. Under a rate that is no slower,
    /// that time never comes.
    fn time_to_forget(&self, quota: Quota, elapsed: u64) -> u64 {
        if let Shape::Window { period, .. } = quota.shape {
            return period - elapsed % period;
        }
        let refill_time = u128::from(self.refill_time);
        let lower_refill =
            (refill_time * u128::from(quota.count())).div_ceil(quota.period_nanos().into());
        let gain = u128::from(self.burst).saturating_sub(lower_refill);
        if gain == 0 {
            return u64::MAX;
        }
        let unseen = u128::from(self.burst - quota.burst + self.debt);
        (refill_time * unseen).div_ceil(gain).max(refill_time).try_into().unwrap_or(u64::MAX)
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
