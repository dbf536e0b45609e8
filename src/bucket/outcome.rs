//! What came of an operation.

use super::aside::Aside;
use super::level::Level;
use super::outlook::Outlook;
use super::receipt::Receipt;
use super::status::{Denied, Status, Waits};

/// An [`Outlook`] is large, so the general way writes one to a place that its caller gives, and only if it has
/// left the bucket untouched.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    /// The bucket as the caller saw it afterwards.
    pub(crate) level: Level,
    pub(crate) effect: Effect,
}

#[derive(Clone, Copy)]
pub(crate) enum Effect {
    /// It took or gave back so many units.
    Moved(u64),
    /// It was a look, was refused, or had nothing to do.
    Untouched,
    /// It needed a key to be stored, and the limiter has no room for one.
    #[cfg_attr(not(feature = "keyed"), allow(dead_code))]
    NoRoom,
}

impl Outcome {
    /// That of an operation which left the word at this level.
    #[inline(always)]
    pub(super) fn moved(aside: Aside, level: Level, units: u64) -> Self {
        Self { level: level.owing(level.owed + aside.units), effect: Effect::Moved(units) }
    }

    /// The answer, if the operation was a take of `n`. `found` is the outlook that went with it, if any did.
    #[inline(always)]
    pub(crate) fn answer(
        &self,
        n: u64,
        found: Option<&Outlook>,
    ) -> Result<(Status, Receipt), Denied> {
        let Self { level, effect } = self;
        let status = match effect {
            Effect::Moved(_) => return Ok((level.status(), level.receipt(n))),
            Effect::Untouched => found.map_or_else(|| level.status(), |outlook| outlook.status(n)),
            Effect::NoRoom => {
                Status { missing: level.scale.capacity, waits: Waits::NoRoom, ..level.status() }
            }
        };
        let denied = status.deny(n);
        if n == 0 && denied.wait() == Some(0) {
            Ok((status, level.receipt(0)))
        } else {
            Err(denied)
        }
    }

    /// The units that it took or gave back.
    pub(crate) fn units(&self) -> u64 {
        if let Effect::Moved(units) = self.effect { units } else { 0 }
    }
}
