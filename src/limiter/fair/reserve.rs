//! The part of the shared bucket that a take must leave, by its class and by its client's recent use.
//!
//! A client's use fades to 1/e in four times the time that the bucket takes to fill. So one who has the whole rate has a use
//! of four bursts, and must leave about a third of the bucket. The reserve goes with the square root of the use. That keeps
//! a gap between light and heavy clients even when fifty heavy ones split the rate.
//!
//! Use is kept in an ordinary keyed bucket, as the nanoseconds until it will have faded away. That is its logarithm,
//! which falls at a steady rate. So the key is swept when nothing is left, and the lightest are replaced first.

use crate::quota::{Quota, SECOND};
use std::f64::consts::LOG2_E;

/// The longest time in which use fades to 1/e, in nanoseconds.
const LONGEST_FADE: f64 = 3_600.0 * SECOND as f64;

/// Reserves, roots and their logarithms are counted in parts, of which this many make one.
const ONE: u64 = 1 << 16;

/// Weights are counted in finer parts still.
const WEIGHT_BITS: u32 = 48;

/// How far the logarithm of a root falls while the use fades to 1/e, as a weight.
const FALL_IN_A_FADE: f64 = 0.5 * LOG2_E * (ONE as f64) * (1_u64 << WEIGHT_BITS) as f64;

/// That of the buckets that keep use. A token is a nanosecond, and the burst is enough for any use.
pub(super) const OF_USE: Quota = Quota::per_second(SECOND).burst(50 * LONGEST_FADE as u64);

/// How much a take matters. A class gets only what the higher ones leave of the rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Work that can wait, such as a batch. It is refused first.
    Low,
    /// Everything else.
    #[default]
    Normal,
    /// Work that must get through, such as a payment. It is refused last.
    High,
}

/// How use counts, under one quota.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    /// How much the logarithm of a [`RootOfUse`] falls in a nanosecond.
    pub(super) fall: u64,
    /// The reserve, for each unit of the root of the use.
    pub(super) slope: u64,
}

/// The square root of one more than a client's use.
#[derive(Clone, Copy)]
pub(super) struct RootOfUse(u64);

impl Priority {
    /// The whole reserve of a take whose client must leave so much `for_use`. Each class's is above all that the class
    /// over it can have. Nothing is kept for a high class unless there is one, which leaves the others more room.
    #[inline(always)]
    pub(super) fn reserve(self, has_high: bool, for_use: u64) -> u16 {
        let narrowed = for_use * 23 / 32;
        let reserve = match (self, has_high) {
            (Self::High, _) => narrowed,
            (Self::Normal, true) => ONE * 3 / 10 + narrowed,
            (Self::Low, true) => ONE * 6 / 10 + narrowed,
            (Self::Normal, false) => for_use,
            (Self::Low, false) => ONE / 2 + for_use,
        };
        reserve as u16
    }
}

impl Weights {
    pub(super) fn new(quota: Quota) -> Self {
        let per_token = quota.period_nanos() as f64 / quota.count() as f64;
        let fade = (4.0 * quota.burst as f64 * per_token).min(LONGEST_FADE);
        let slope = 0.36 / (fade / per_token).max(1.0).sqrt();
        Self {
            fall: (FALL_IN_A_FADE / fade) as u64,
            slope: (slope * (1_u64 << WEIGHT_BITS) as f64) as u64,
        }
    }

    /// That of a client whose use will have faded in so many nanoseconds. It goes in a straight line from one power of
    /// two to the next. That is within 6%, which is near enough for a share and much quicker than `exp`.
    #[inline(always)]
    pub(super) fn root_of_use(self, nanoseconds: u64) -> RootOfUse {
        let logarithm = weighed(nanoseconds, self.fall).min(40 * ONE);
        RootOfUse((ONE + logarithm % ONE) << (logarithm / ONE))
    }

    /// Use from under a higher rate could ask for more than a class has room for, so this is capped.
    #[inline(always)]
    pub(super) fn reserve(self, RootOfUse(root): RootOfUse) -> u64 {
        weighed(root - ONE, self.slope).min(ONE * 2 / 5)
    }

    /// The nanoseconds that `n` more tokens add to the time in which a client's use fades.
    #[inline(always)]
    pub(super) fn time_for(self, RootOfUse(root): RootOfUse, n: u64) -> u64 {
        let root = root as i64 as f64 / ONE as f64;
        let growth = n as i64 as f64 / (root * root);
        // Most takes add little, and for those the start of the series is as good as the logarithm.
        let logarithm = if growth < 0.03 { growth * (1.0 - 0.5 * growth) } else { growth.ln_1p() };
        (logarithm * (FALL_IN_A_FADE / self.fall as f64)) as i64 as u64 + 1
    }
}

#[inline(always)]
fn weighed(number: u64, weight: u64) -> u64 {
    ((u128::from(number) * u128::from(weight)) >> WEIGHT_BITS).try_into().unwrap_or(u64::MAX)
}
