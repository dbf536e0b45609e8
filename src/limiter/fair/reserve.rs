//! The part of the shared bucket that a take must leave, by its class and by its client's recent use.
//!
//! A client's use fades to 1/e in four times the time that the bucket takes to fill. So one who has the whole rate has a use
//! of four bursts, and must leave about a third of the bucket. The reserve goes with the square root of the use. That keeps
//! a gap between light and heavy clients even when fifty heavy ones split the rate.
//!
//! Use is kept in an ordinary keyed bucket, as the nanoseconds until it will have faded away. That is its logarithm,
//! which falls at a steady rate. So the key is swept when nothing is left, and the lightest are replaced first.

use crate::quota::{Quota, SECOND};

/// The longest time in which use fades to 1/e, in nanoseconds.
const LONGEST_FADE: f64 = 3_600.0 * SECOND as f64;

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
    /// The nanoseconds in which use fades to 1/e.
    pub(super) fade: f32,
    /// The reserve, for each unit of the root of the use.
    pub(super) slope: f32,
}

/// The square root of one more than a client's use.
#[derive(Clone, Copy)]
pub(super) struct RootOfUse(f32);

impl Priority {
    /// The whole reserve of a take whose client must leave so much `for_use`. Each class's is above all that the class
    /// over it can have. Nothing is kept for a high class unless there is one, which leaves the others more room.
    #[inline]
    pub(super) fn reserve(self, has_high: bool, for_use: f32) -> f32 {
        match (self, has_high) {
            (Self::High, _) => 0.72 * for_use,
            (Self::Normal, true) => 0.3 + 0.72 * for_use,
            (Self::Low, true) => 0.6 + 0.72 * for_use,
            (Self::Normal, false) => for_use,
            (Self::Low, false) => 0.5 + for_use,
        }
    }
}

impl Weights {
    pub(super) fn new(quota: Quota) -> Self {
        let per_token = quota.period_nanos() as f64 / quota.count() as f64;
        let fade = (4.0 * quota.burst as f64 * per_token).min(LONGEST_FADE);
        Self { fade: fade as f32, slope: (0.36 / (fade / per_token).max(1.0).sqrt()) as f32 }
    }

    pub(super) fn to_bits(self) -> u64 {
        u64::from(self.fade.to_bits()) << 32 | u64::from(self.slope.to_bits())
    }

    #[inline]
    pub(super) fn from_bits(bits: u64) -> Self {
        Self { fade: f32::from_bits((bits >> 32) as u32), slope: f32::from_bits(bits as u32) }
    }

    /// That of a client whose use will have faded in so many nanoseconds.
    #[inline]
    pub(super) fn root_of_use(self, nanoseconds: u64) -> RootOfUse {
        RootOfUse((nanoseconds as i64 as f32 * (0.5 / self.fade)).exp())
    }

    /// Use from under a higher rate could ask for more than a class has room for, so this is capped.
    #[inline]
    pub(super) fn reserve(self, RootOfUse(root): RootOfUse) -> f32 {
        ((root - 1.0) * self.slope).min(0.4)
    }

    /// The nanoseconds that `n` more tokens add to the time in which a client's use fades.
    #[inline]
    pub(super) fn time_for(self, RootOfUse(root): RootOfUse, n: u64) -> u64 {
        let growth = n as f32 / (root * root);
        // Most takes add little, and for those the start of the series is as good as the logarithm.
        let logarithm = if growth < 0.03 { growth * (1.0 - 0.5 * growth) } else { growth.ln_1p() };
        (logarithm * self.fade) as u64 + 1
    }
}
