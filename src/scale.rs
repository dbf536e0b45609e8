//! A quota in the bucket's own unit, which counts both time and tokens, so that a refill is a
//! subtraction.

use crate::Quota;

/// The multiplier's binary point. 57 leaves room for 100 units a nanosecond.
pub(crate) const POINT: u32 = 57;

/// A capacity is at most `2^CAPACITY_BITS` units, which the range of [`Quota`] guarantees.
const CAPACITY_BITS: u32 = 59;

/// How one quota maps nanoseconds and tokens to units.
///
/// Time is a position on a wrapping line of units. A steady rate moves along it smoothly, a fixed
/// window in steps, and a total not at all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Scale {
    /// Units a nanosecond, times `2^POINT` and rounded up, so never late. For a window, whole
    /// units a period. Zero for a total.
    pub(crate) multiplier: u64,
    /// A window's length in nanoseconds, and otherwise zero.
    pub(crate) window: u64,
    /// Units in a token: a power of two.
    pub(crate) token: u64,
    /// Units in the burst.
    pub(crate) capacity: u64,
    /// The bits of the word below the timestamp.
    pub(crate) mask: u64,
    /// The position at time zero. It differs for each quota that a bucket has had, so it also
    /// serves as that quota's identity, and its lowest bit alternates.
    pub(crate) origin: u64,
}

impl Scale {
    /// `generation` counts the changes of quota before this one.
    pub(crate) fn new(quota: Quota, generation: u64) -> Self {
        let Quota { count, period, burst, window } = quota;
        let (multiplier, token): (u64, u64) = if count == 0 {
            // The finest unit that fits, to keep a fraction that an earlier quota left.
            (0, (1 << CAPACITY_BITS) / burst.next_power_of_two())
        } else if window {
            (count.min(burst), 1)
        } else {
            // The coarsest unit that still tells one nanosecond from the next.
            let token: u64 = period.div_ceil(count).next_power_of_two();
            let per_period: u128 = u128::from(count * token) << POINT;
            (per_period.div_ceil(period.into()) as u64, token)
        };
        let tick: u64 = (burst * token).next_power_of_two();
        Self {
            multiplier,
            window: if window { period } else { 0 },
            token,
            capacity: burst * token,
            mask: (tick << 3) - 1,
            // Far-flung origins keep the words of different generations from being equal, so a
            // taker that sleeps through two changes still loses its CAS.
            origin: generation.wrapping_mul(0x9E37_79B9_7F4A_7C15),
        }
    }

    #[inline]
    pub(crate) fn burst(&self) -> u64 {
        self.capacity >> self.token.trailing_zeros()
    }

    /// The position after `elapsed` nanoseconds, and the progress towards the next move: a
    /// fraction of a unit, or the nanoseconds since the window opened.
    #[inline]
    pub(crate) fn position(&self, elapsed: u64) -> (u64, u64) {
        let (units, phase): (u64, u64) = if self.window == 0 {
            let product: u128 = u128::from(elapsed) * u128::from(self.multiplier);
            ((product >> POINT) as u64, product as u64 % (1 << POINT))
        } else {
            ((elapsed / self.window).wrapping_mul(self.multiplier), elapsed % self.window)
        };
        (units.wrapping_add(self.origin), phase)
    }

    /// The nanoseconds until `units` more have refilled, or `None` if they never will.
    pub(crate) fn time_for(&self, units: u64, phase: u64) -> Option<u64> {
        let time: u128 = if units == 0 {
            0
        } else if self.multiplier == 0 {
            return None;
        } else if self.window == 0 {
            ((u128::from(units) << POINT) - u128::from(phase)).div_ceil(self.multiplier.into())
        } else {
            u128::from(units.div_ceil(self.multiplier)) * u128::from(self.window)
                - u128::from(phase)
        };
        Some(time.try_into().unwrap_or(u64::MAX))
    }
}
