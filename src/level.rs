//! What can be done to a bucket, as pure functions: no atomics and no clock.

use crate::scale::Scale;
use crate::{Denied, Status};

/// A bucket at one instant.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub(crate) scale: Scale,
    /// The instant, in nanoseconds since the limiter was made.
    pub(crate) elapsed: u64,
    /// The same instant as [`Scale::position`] gives it.
    pub(crate) now: u64,
    pub(crate) phase: u64,
    /// Units until the bucket is full. Past the capacity, it is in debt. Below zero, it has been
    /// full for that long; each operation's result is zero or more.
    pub(crate) owed: i64,
    /// The word's flag bit, which every write but a change of quota keeps as it is.
    pub(crate) flag: u64,
}

/// The stretch of refill that pays for a take. What is still to come of it can be given back.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    /// Names the quota that it was issued under.
    pub(crate) origin: u64,
    pub(crate) units: u64,
    /// The position at which the stretch ends.
    pub(crate) end: u64,
    /// The position from which it is worth nothing.
    pub(crate) expiry: u64,
}

impl Level {
    pub(crate) fn full(scale: Scale, elapsed: u64) -> Self {
        let (now, phase) = scale.position(elapsed);
        Self { scale, elapsed, now, phase, owed: 0, flag: 0 }
    }

    #[inline]
    pub(crate) fn missing(&self) -> u64 {
        self.owed.max(0) as u64
    }

    /// Whether it is in debt, with a burst that refills in some tens of microseconds or less.
    #[inline]
    pub(crate) fn is_in_brief_debt(&self) -> bool {
        self.missing() > self.scale.capacity && self.scale.capacity >> 16 < self.scale.whole
    }

    #[inline]
    pub(crate) fn owing(self, units: u64) -> Self {
        Self { owed: units as i64, ..self }
    }

    #[inline]
    pub(crate) fn status(&self) -> Status {
        Status { scale: self.scale, phase: self.phase, missing: self.missing() }
    }

    #[inline]
    pub(crate) fn take(self, n: u64) -> Result<Self, Denied> {
        // Checked, so that no `n` can wrap round and look small.
        match n.checked_mul(self.scale.token).and_then(|cost| self.scale.capacity.checked_sub(cost))
        {
            Some(spare) if self.missing() <= spare => {
                Ok(self.owing(self.missing() + n * self.scale.token))
            }
            _ => Err(self.status().deny(n)),
        }
    }

    /// Takes as many of `n` as leave at most `debt` units of debt, and says how many that is.
    #[inline]
    pub(crate) fn take_up_to(self, n: u64, debt: u64) -> (Self, u64) {
        let Scale { capacity, token, .. } = self.scale;
        let room = (capacity + debt).saturating_sub(self.missing());
        let taken = n.min(room >> token.trailing_zeros());
        (self.owing(self.missing() + taken * token), taken)
    }

    pub(crate) fn refund(self, n: u64) -> Self {
        self.owing(self.missing().saturating_sub(n.saturating_mul(self.scale.token)))
    }

    /// The receipt for `n` tokens taken at this instant. It counts them as the first to refill,
    /// which holds whatever else is taken or given back before the undo.
    #[inline]
    pub(crate) fn receipt(&self, n: u64) -> Receipt {
        let units = n * self.scale.token;
        let end = self.now.wrapping_add(units);
        // A window's receipt runs out at its edge, even where one refill does not cover it.
        let expiry = if self.scale.window == 0 { end } else { self.now.wrapping_add(1) };
        Receipt { origin: self.scale.origin, units, end, expiry }
    }

    /// Gives back the part of a take that has not refilled. A receipt from an earlier quota is
    /// void, since the change may have cut those tokens anyway.
    pub(crate) fn undo(self, receipt: Receipt) -> Self {
        let valid = receipt.origin == self.scale.origin && self.units_until(receipt.expiry) > 0;
        let units = if valid { receipt.units.min(self.units_until(receipt.end)) } else { 0 };
        self.owing(self.missing().saturating_sub(units))
    }

    pub(crate) fn units_until(&self, position: u64) -> u64 {
        (position.wrapping_sub(self.now) as i64).max(0) as u64
    }

    /// The same tokens under another quota: rounded down to its unit, cut to its burst, and with
    /// at most its burst of debt. A full bucket stays full.
    pub(crate) fn rescale(self, scale: Scale) -> Self {
        let full = Self::full(scale, self.elapsed);
        if self.owed <= 0 {
            return full;
        }
        let left = i128::from(self.scale.capacity) - i128::from(self.owed);
        let left = (left * i128::from(scale.token)).div_euclid(self.scale.token.into());
        let capacity: i128 = scale.capacity.into();
        full.owing((capacity - left.clamp(-capacity, capacity)) as u64)
    }
}
