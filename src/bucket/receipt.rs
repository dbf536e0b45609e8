//! The proof of a take, with which it can be undone.

use super::history::MARKS;
use super::level::Level;
use super::refill::Refill;

/// Says which stretch of refill pays for a take. The part of that stretch which is still to come
/// can be given back. The rest has refilled already, and giving it back would create tokens.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    pub(crate) issuer: Issuer,
    pub(crate) tokens: u64,
    /// The position at which the stretch starts, if the issuer is a word.
    pub(crate) start: u64,
    /// When the take was made, in nanoseconds on its bucket's clock.
    #[cfg_attr(not(feature = "_http"), allow(dead_code))]
    pub(crate) time: u64,
}

/// Where the tokens came from, and so where they can go back to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Issuer {
    /// A word, under the scale that has this origin.
    Word { origin: u64 },
    /// A server that holds the bucket.
    #[cfg(feature = "redis")]
    Server,
}

impl Level {
    /// The receipt for `n` tokens taken at this instant. It counts them as the first to refill,
    /// which is safe whatever else is taken or given back before the undo.
    #[inline]
    pub(crate) fn receipt(&self, n: u64) -> Receipt {
        Receipt { issuer: self.issuer(), tokens: n, start: self.position, time: self.elapsed }
    }

    #[inline]
    pub(crate) fn issuer(&self) -> Issuer {
        Issuer::Word { origin: self.scale.origin }
    }

    /// Gives back what has not refilled of a take, but no more than `most` tokens, and nothing to
    /// a later window.
    pub(crate) fn undo(self, receipt: Receipt, most: u64) -> Self {
        let is_window =
            matches!(self.scale.refill, Refill::Window { .. } | Refill::Calendar { .. });
        if is_window && receipt.start != self.position {
            return self;
        }
        let units = self.unrefilled(receipt).min(most.saturating_mul(self.scale.token));
        // This tells a sliding window which slice the tokens were taken in.
        let position = if self.is_sliding() { receipt.start } else { self.position };
        Self { position, ..self.owing(self.owed - units.min(self.missing()) as i64) }
    }

    /// [`refund`](Self::refund) of tokens that were taken at a `position`. A sliding window gives them back to
    /// that slice, and a later fixed window gets none.
    #[cfg(any(feature = "_http", atomic_limiter_loom))]
    pub(super) fn refund_to(self, position: u64, n: u64) -> Self {
        match self.scale.refill {
            Refill::Sliding { .. } => Self { position, ..self.refund(n) },
            Refill::Window { .. } | Refill::Calendar { .. } if position != self.position => self,
            _ => self.refund(n),
        }
    }

    /// The units of a receipt's stretch that are still to come. A receipt from an earlier quota
    /// has none, since the change may have cut those tokens anyway.
    pub(crate) fn unrefilled(&self, receipt: Receipt) -> u64 {
        if receipt.issuer != self.issuer() {
            return 0;
        }
        if self.is_sliding() {
            let is_in_window = self.position.wrapping_sub(receipt.start) < MARKS;
            return if is_in_window { receipt.tokens.min(self.missing()) } else { 0 };
        }
        let units = receipt.tokens.saturating_mul(self.scale.token);
        let end = receipt.start.wrapping_add(units);
        units.min((end.wrapping_sub(self.position) as i64).max(0) as u64)
    }
}
