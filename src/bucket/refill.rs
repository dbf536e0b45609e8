//! How time turns into refill.
//!
//! A bucket counts both tokens and time in one *unit*. At `10/s` a token is 2^27 units, and about
//! 1.34 units come back each nanosecond. The *position* is the number of units that have come back
//! since time zero, so the refill between two instants is one position less the other.

/// How the position moves as time passes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refill {
    /// By `whole + fraction / 2^64` units each nanosecond. `whole` is at least one, and the
    /// fraction is rounded up, so that a token is never late.
    Steady { whole: u64, fraction: u64 },
    /// By `step` units once in each `length` nanoseconds. Neither is zero.
    Window { length: u64, step: u64 },
    /// Not at all.
    Never,
}

impl Refill {
    /// The position after `elapsed` nanoseconds, which wraps, and the *phase*. The phase is the
    /// progress towards the next move: a fraction of a unit, or the nanoseconds into the window.
    #[inline(always)]
    pub(crate) fn position(self, elapsed: u64) -> (u64, u64) {
        match self {
            Self::Steady { whole, fraction } => {
                let part = u128::from(elapsed) * u128::from(fraction);
                (elapsed.wrapping_mul(whole).wrapping_add((part >> 64) as u64), part as u64)
            }
            Self::Window { length, step } => {
                ((elapsed / length).wrapping_mul(step), elapsed % length)
            }
            Self::Never => (0, 0),
        }
    }

    /// The nanoseconds from `phase` until `units` more have come back, or `None` if they never will.
    pub(crate) fn time_for(self, units: u64, phase: u64) -> Option<u64> {
        let time = match self {
            _ if units == 0 => 0,
            Self::Steady { whole, fraction } => {
                let rate = (u128::from(whole) << 64) + u128::from(fraction);
                ((u128::from(units) << 64) - u128::from(phase)).div_ceil(rate)
            }
            Self::Window { length, step } => {
                debug_assert!(phase < length);
                u128::from(units.div_ceil(step)) * u128::from(length) - u128::from(phase)
            }
            Self::Never => return None,
        };
        Some(time.try_into().unwrap_or(u64::MAX))
    }
}
