//! Tokens in the finest unit that any scale has, so that use under two quotas can be added up.

use super::level::Level;
use super::scale::{CAPACITY_BITS, Scale};
use crate::quota::Quota;

/// A number of tokens, times 2^59.
pub(crate) type Fine = i128;

/// No refill needs to be told apart from a larger one than this many tokens.
const MOST_REFILL: u128 = 1 << 62;

pub(super) fn fine(tokens: u64) -> Fine {
    Fine::from(tokens) << CAPACITY_BITS
}

/// The whole tokens that cover an amount.
pub(super) fn whole(amount: Fine) -> u64 {
    ((amount.max(0) + fine(1) - 1) >> CAPACITY_BITS).try_into().unwrap_or(u64::MAX)
}

/// What a quota brings in `time`, with a window's tokens spread evenly over it. It is rounded up.
pub(super) fn refill(quota: Quota, time: u64) -> Fine {
    let period = u128::from(quota.period_nanos());
    let earned = u128::from(time) * u128::from(quota.tokens_per_period());
    let fraction = ((earned % period) << CAPACITY_BITS).div_ceil(period);
    (((earned / period).min(MOST_REFILL) << CAPACITY_BITS) + fraction) as Fine
}

impl Scale {
    pub(super) fn fine(&self, units: u64) -> Fine {
        Fine::from(units) << (CAPACITY_BITS - self.token.trailing_zeros())
    }

    /// The units that cover an amount.
    pub(super) fn units(&self, amount: Fine) -> u64 {
        ((amount.max(0) + self.fine(1) - 1) / self.fine(1)).min(i64::MAX.into()) as u64
    }
}

impl Level {
    /// The use that the word shows, which is what it lacks of being full.
    pub(super) fn shown(&self) -> Fine {
        self.scale.fine(self.missing())
    }
}
