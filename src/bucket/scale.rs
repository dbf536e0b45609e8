//! A quota in the bucket's own units.

use super::refill::{Refill, SLICES};
use super::status::{Status, Waits};
use crate::quota::{Quota, Shape};

/// A capacity is at most `2^CAPACITY_BITS` units, which the range of [`Quota`] guarantees.
pub(super) const CAPACITY_BITS: u32 = 59;

/// All that is needed to read and write a word under one quota.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Scale {
    pub(crate) refill: Refill,
    /// Units in a token: a power of two.
    pub(crate) token: u64,
    /// Units in the burst.
    pub(crate) capacity: u64,
    /// The bits of the word below the timestamp.
    pub(crate) mask: u64,
    /// What is added to every position. It differs for each quota that a bucket has had, so it
    /// also tells them apart.
    pub(crate) origin: u64,
    /// What is added to the time before a window or a slice is found. For a calendar it is the date at
    /// time zero. Otherwise it keeps the edges of a bucket that was saved by another process.
    pub(crate) shift: u64,
}

/// What a calendar needs to know of a limiter's clock.
#[cfg(feature = "std")]
#[derive(Clone, Copy)]
pub(crate) struct Date {
    /// The nanoseconds since 1970 at time zero. It wraps.
    pub(crate) at_zero: u64,
    /// The latest minute since 1970 that the limiter has seen.
    pub(crate) latest_minute: u32,
}

impl Scale {
    /// Every take fits it. No word is ever in this scale.
    pub(crate) const UNLIMITED: Self =
        Self { refill: Refill::Never, token: 1, capacity: u64::MAX, mask: 0, origin: 1, shift: 0 };

    /// The scale of a bucket that has had no other quota.
    pub(crate) const fn new(quota: Quota) -> Self {
        Self::after_changes(quota, 0)
    }

    /// The scale of a bucket whose quota has changed so many times.
    pub(crate) const fn after_changes(quota: Quota, changes: u64) -> Self {
        let (refill, token) = match quota.shape {
            Shape::Steady { count, period } => {
                // The coarsest unit that still tells one nanosecond from the next.
                let token = period.div_ceil(count).next_power_of_two();
                let rate = (((count * token) as u128) << 64).div_ceil(period as u128);
                (Refill::Steady { whole: (rate >> 64) as u64, fraction: rate as u64 }, token)
            }
            Shape::Window { .. } | Shape::Calendar { .. } if quota.burst == 0 => (Refill::Never, 1),
            Shape::Window { period, .. } => {
                (Refill::Window { length: period, step: quota.tokens_per_period() }, 1)
            }
            Shape::Calendar { edges, .. } => {
                (Refill::Calendar { edges, step: quota.tokens_per_period(), latest_minute: 0 }, 1)
            }
            Shape::Sliding { period, .. } => (Refill::Sliding { length: period / SLICES }, 1),
            Shape::Unlimited => return Self::UNLIMITED,
            // The finest unit that fits, to keep a fraction that an earlier quota left.
            Shape::Total => (Refill::Never, (1 << CAPACITY_BITS) / quota.burst.next_power_of_two()),
        };
        let capacity = quota.burst * token;
        debug_assert!(capacity <= 1 << CAPACITY_BITS);
        Self {
            refill,
            token,
            capacity,
            mask: (capacity.next_power_of_two() << 3) - 1,
            // Origins that are far apart keep the words of different quotas from being equal, so a
            // taker that sleeps through two changes still loses its swap.
            origin: changes.wrapping_mul(0x9E37_79B9_7F4A_7C15),
            shift: 0,
        }
    }

    /// The same scale, with the date in it if it follows the calendar.
    #[cfg(feature = "std")]
    #[inline(always)]
    pub(crate) fn on(mut self, date: Date) -> Self {
        if let Refill::Calendar { latest_minute, .. } = &mut self.refill {
            self.shift = date.at_zero;
            *latest_minute = date.latest_minute.max(*latest_minute);
        }
        self
    }

    /// The same scale. If it follows the calendar, any date before this minute since 1970 counts as that minute.
    #[cfg(feature = "std")]
    pub(super) fn held_at(mut self, minute: u32) -> Self {
        if let Refill::Calendar { latest_minute, .. } = &mut self.refill {
            *latest_minute = minute;
        }
        self
    }

    /// Whether it has windows or slices that are counted from time zero, and not by the calendar.
    #[cfg(feature = "std")]
    pub(super) fn has_own_edges(&self) -> bool {
        matches!(self.refill, Refill::Window { .. } | Refill::Sliding { .. })
    }

    /// The position after `elapsed` nanoseconds, with the origin added, and the phase.
    #[inline(always)]
    pub(crate) fn position(&self, elapsed: u64) -> (u64, u64) {
        let (position, phase) = match self.refill {
            Refill::Steady { .. } => self.refill.position(elapsed),
            _ => self.refill.position(elapsed.wrapping_add(self.shift)),
        };
        (position.wrapping_add(self.origin), phase)
    }

    /// The status of a bucket that is `missing` units short of full.
    #[inline]
    pub(crate) const fn status(&self, missing: u64, phase: u64) -> Status {
        let Self { refill, token, capacity, .. } = *self;
        Status { refill, phase, token, capacity, missing, waits: Waits::ByRefill, waited: 0 }
    }
}
