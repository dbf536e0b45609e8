//! How time turns into refill.
//!
//! A bucket counts both tokens and time in one *unit*. At `10/s` a token is 2^27 units, and about
//! 1.34 units come back each nanosecond. The *position* is the number of units that have come back
//! since time zero, so the refill between two instants is one position less the other.

use crate::quota::{Edges, MINUTE};

/// The slices that a sliding window's period is cut into. Loom could not explore a ring of 21 marks.
pub(crate) const SLICES: u64 = if cfg!(atomic_limiter_loom) { 2 } else { 20 };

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
    /// By `step` units as each window of the calendar opens. Its time is the date. `latest_minute` is the
    /// latest that the limiter has seen, counted from 1970, and an earlier date counts as that minute.
    Calendar { edges: Edges, step: u64, latest_minute: u32 },
    /// By one in each slice of `length` nanoseconds. When tokens come back depends on when they were taken,
    /// which only a bucket's history knows. Here they all count as taken now.
    Sliding { length: u64 },
}

impl Refill {
    /// The position after `elapsed` nanoseconds, which wraps, and the *phase*. The phase is the
    /// progress towards the next move: a fraction of a unit, the nanoseconds into the window or the
    /// slice, or a calendar's date.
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
            Self::Calendar { edges, step, .. } => {
                (edges.window_of(self.counted_date(elapsed)).wrapping_mul(step), elapsed)
            }
            Self::Sliding { length } => (elapsed / length, elapsed % length),
        }
    }

    /// The date that decides which window a calendar is in.
    pub(crate) fn counted_date(self, date: u64) -> u64 {
        match self {
            Self::Calendar { latest_minute, .. } => date.max(u64::from(latest_minute) * MINUTE),
            _ => date,
        }
    }

    /// The nanoseconds from `phase` until the present window ends, or a sliding one gives back a token that is
    /// taken now. With no windows that is never, which is the latest time that there is.
    #[cfg(feature = "std")]
    pub(crate) fn window_lasts(self, phase: u64) -> u64 {
        match self {
            Self::Steady { .. } => u64::MAX,
            _ => self.time_for(1, phase).unwrap_or(u64::MAX),
        }
    }

    /// The nanoseconds since the present fixed or calendar window opened. With no such edge behind it, that
    /// is the longest time that there is.
    #[cfg(feature = "_named")]
    pub(crate) fn window_age(self, phase: u64) -> u64 {
        let age = match self {
            Self::Window { .. } => Some(phase),
            Self::Calendar { edges, .. } => {
                let window = Some(edges.window_of(self.counted_date(phase))).filter(|it| *it > 0);
                window.and_then(|window| phase.checked_sub(edges.start_of(window) as u64))
            }
            _ => None,
        };
        age.unwrap_or(u64::MAX)
    }

    /// The units that come back in a short `time`, whatever was taken.
    #[cfg(feature = "std")]
    pub(crate) fn units_in(self, time: u64) -> u64 {
        if matches!(self, Self::Calendar { .. }) { 0 } else { self.units_after(0, time) as u64 }
    }

    /// The units that come back in `time` from `phase` on, whatever was taken. This does not wrap.
    #[cfg(feature = "std")]
    pub(crate) fn units_after(self, phase: u64, time: u64) -> u128 {
        let later = u128::from(phase) + u128::from(time);
        match self {
            Self::Steady { whole, fraction } => {
                let part = u128::from(time) * u128::from(fraction) + u128::from(phase);
                u128::from(time) * u128::from(whole) + (part >> 64)
            }
            Self::Window { length, step } => later / u128::from(length) * u128::from(step),
            Self::Calendar { edges, step, .. } => {
                let window = |date| edges.window_of(self.counted_date(date));
                u128::from(window(phase.saturating_add(time)) - window(phase)) * u128::from(step)
            }
            Self::Never | Self::Sliding { .. } => 0,
        }
    }

    /// The nanoseconds in which so many units come back to a bucket of this `capacity`, with a window's spread
    /// evenly over it.
    #[cfg(feature = "std")]
    pub(crate) fn mean_time_for(self, units: u64, capacity: u64) -> u64 {
        let (length, step) = match self {
            Self::Window { length, step } => (length, step),
            Self::Calendar { edges, step, .. } => (edges.unit.longest(), step),
            Self::Sliding { length } => ((SLICES + 1) * length, capacity),
            Self::Steady { .. } | Self::Never => return self.time_for(units, 0).unwrap_or(0),
        };
        (u128::from(units) * u128::from(length) / u128::from(step)).try_into().unwrap_or(u64::MAX)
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
            Self::Calendar { edges, step, .. } => {
                let window =
                    edges.window_of(self.counted_date(phase)).saturating_add(units.div_ceil(step));
                edges.start_of(window) - u128::from(phase)
            }
            Self::Sliding { length } => ((SLICES + 1) * length - phase).into(),
        };
        Some(time.try_into().unwrap_or(u64::MAX))
    }
}
