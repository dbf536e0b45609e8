//! What can be done to a bucket, as pure functions: no atomics and no clock.

use super::scale::Scale;
use super::status::Status;

/// A bucket at one instant.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub(crate) scale: Scale,
    /// The instant, in nanoseconds since time zero.
    #[cfg_attr(not(feature = "std"), allow(dead_code))]
    pub(crate) elapsed: u64,
    /// The same instant as a position, with the scale's origin added.
    pub(crate) position: u64,
    pub(crate) phase: u64,
    /// Units until the bucket is full. Above the capacity, the bucket is in debt. Below zero, it
    /// is full, and this much more has overflowed since. A take ignores the overflow and clears
    /// it. Only late waiters can draw on it.
    pub(crate) owed: i64,
    /// The word's flag bit, which a take or a refund keeps as it is.
    pub(crate) flag: u64,
}

impl Level {
    #[inline(always)]
    pub(crate) fn full(scale: Scale, elapsed: u64) -> Self {
        let (position, phase) = scale.position(elapsed);
        Self { scale, elapsed, position, phase, owed: 0, flag: 0 }
    }

    /// [`full`](Self::full) for a scale that has the date at `elapsed`, which is therefore in or before its latest
    /// minute. `window_of` gives the number of the window that holds a minute.
    #[cfg(feature = "std")]
    #[inline(always)]
    pub(crate) fn full_by_calendar(
        scale: Scale,
        elapsed: u64,
        window_of: impl FnOnce(crate::quota::Edges, u32) -> u64,
    ) -> Self {
        let super::refill::Refill::Calendar { edges, step, latest_minute } = scale.refill else {
            return Self::full(scale, elapsed);
        };
        let position =
            window_of(edges, latest_minute).wrapping_mul(step).wrapping_add(scale.origin);
        let phase = elapsed.wrapping_add(scale.shift);
        Self { scale, elapsed, position, phase, owed: 0, flag: 0 }
    }

    /// Units until the bucket is full, which is zero if it is.
    #[inline]
    pub(crate) fn missing(&self) -> u64 {
        self.owed.max(0) as u64
    }

    /// The units that have come back since the bucket was full, and so were lost.
    #[cfg(feature = "std")]
    pub(crate) fn overflow(&self) -> u64 {
        self.owed.min(0).unsigned_abs()
    }

    /// The time until tokens that are taken now no longer count against a window.
    #[cfg(feature = "std")]
    pub(crate) fn window_lasts(&self) -> u64 {
        self.scale.refill.window_lasts(self.phase)
    }

    /// Whether waiting brings it any tokens.
    #[cfg(feature = "std")]
    pub(crate) fn refills(&self) -> bool {
        self.scale.refill != super::refill::Refill::Never
    }

    /// The whole tokens that cover so many units.
    #[inline]
    pub(crate) fn tokens_in(&self, units: u64) -> u64 {
        units.div_ceil(self.scale.token)
    }

    #[inline]
    pub(crate) fn owing(self, owed: i64) -> Self {
        Self { owed, ..self }
    }

    #[inline]
    pub(crate) fn status(&self) -> Status {
        self.scale.status(self.missing(), self.phase)
    }

    /// The level after a take of `n`, if the tokens are there.
    #[inline]
    pub(crate) fn take(self, n: u64) -> Option<Self> {
        // Checked, so that no `n` can wrap round and look small.
        let cost = n.checked_mul(self.scale.token)?;
        let spare = self.scale.capacity.checked_sub(cost)?;
        // The sign bit is clear already. Clearing it tells the compiler so, which shortens `pack`.
        let owed = (self.missing() + cost) as i64 & i64::MAX;
        (self.missing() <= spare).then_some(self.owing(owed))
    }

    /// [`take`](Self::take) for a waiter, to whom the overflow counts as being there.
    #[cfg(feature = "std")]
    pub(crate) fn take_with_overflow(self, n: u64) -> Option<Self> {
        let owed = i128::from(self.owed) + i128::from(n.checked_mul(self.scale.token)?);
        (owed <= self.scale.capacity.into()).then_some(self.owing(owed as i64))
    }

    /// Takes as many of `n` as leave at most `debt` units of debt, and says how many that is.
    #[inline]
    pub(crate) fn take_up_to(self, n: u64, debt: u64) -> (Self, u64) {
        let Scale { capacity, token, .. } = self.scale;
        debug_assert!(debt <= capacity, "the word holds a burst of debt at most");
        let room = capacity.saturating_add(debt).saturating_sub(self.missing());
        let taken = n.min(room >> token.trailing_zeros());
        (self.owing((self.missing() + taken * token) as i64), taken)
    }

    /// Adds `n` tokens, stopping at the burst. A full bucket keeps its overflow.
    pub(crate) fn refund(self, n: u64) -> Self {
        self.owing(self.owed - self.missing().min(n.saturating_mul(self.scale.token)) as i64)
    }
}
