//! A quota in the bucket's own unit, which counts both time and tokens, so that a refill is a
//! subtraction.

use crate::Quota;

/// A capacity is at most `2^CAPACITY_BITS` units, which the range of [`Quota`] guarantees.
const CAPACITY_BITS: u32 = 59;

/// How one quota maps nanoseconds and tokens to units.
///
/// Time is a position on a wrapping line of units. A steady rate moves along it smoothly, a fixed
/// window in steps, and a total not at all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Scale {
    /// A steady rate's whole units a nanosecond, which is at least one. Otherwise zero.
    pub(crate) whole: u64,
    /// The rest of a steady rate, over `2^64` and rounded up, so never late. For a window, the
    /// units of one step. Zero for a total.
    pub(crate) rest: u64,
    /// A window's length in nanoseconds, and otherwise zero.
    pub(crate) window: u64,
    /// Units in a token: a power of two.
    pub(crate) token: u64,
    /// Units in the burst.
    pub(crate) capacity: u64,
    /// The bits of the word below the timestamp.
    pub(crate) mask: u64,
    /// The position at time zero. It differs for each quota that a bucket has had, so it also
    /// serves as that quota's identity.
    pub(crate) origin: u64,
}

impl Scale {
    /// `generation` counts the changes of quota before this one.
    pub(crate) fn new(quota: Quota, generation: u64) -> Self {
        let Quota { count, period, burst, window } = quota;
        let (rate, token) = if count == 0 {
            // The finest unit that fits, to keep a fraction that an earlier quota left.
            (0, (1 << CAPACITY_BITS) / burst.next_power_of_two())
        } else if window {
            (quota.refill().into(), 1)
        } else {
            // The coarsest unit that still tells one nanosecond from the next.
            let token = period.div_ceil(count).next_power_of_two();
            ((u128::from(count * token) << 64).div_ceil(period.into()), token)
        };
        let tick = (burst * token).next_power_of_two();
        Self {
            whole: (rate >> 64) as u64,
            rest: rate as u64,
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
        if self.whole == 0 {
            let windows = elapsed.checked_div(self.window).unwrap_or(0);
            let position = windows.wrapping_mul(self.rest).wrapping_add(self.origin);
            return (position, elapsed.checked_rem(self.window).unwrap_or(0));
        }
        let whole = elapsed.wrapping_mul(self.whole).wrapping_add(self.origin);
        let rest = u128::from(elapsed) * u128::from(self.rest);
        (whole.wrapping_add((rest >> 64) as u64), rest as u64)
    }

    pub(crate) fn refills(&self) -> bool {
        self.whole > 0 || self.rest > 0
    }

    /// The nanoseconds until `units` more have refilled, or `None` if they never will.
    pub(crate) fn time_for(&self, units: u64, phase: u64) -> Option<u64> {
        let time = if units == 0 {
            0
        } else if !self.refills() {
            return None;
        } else if self.window == 0 {
            let rate = (u128::from(self.whole) << 64) + u128::from(self.rest);
            ((u128::from(units) << 64) - u128::from(phase)).div_ceil(rate)
        } else {
            u128::from(units.div_ceil(self.rest)) * u128::from(self.window) - u128::from(phase)
        };
        Some(time.try_into().unwrap_or(u64::MAX))
    }
}
