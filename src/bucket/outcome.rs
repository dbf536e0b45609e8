//! What came of an operation.

use super::level::Level;
use super::outlook::Outlook;
use super::receipt::Receipt;
#[cfg(feature = "keyed")]
use super::status::Waits;
use super::status::{Denied, Status};

#[allow(clippy::large_enum_variant, reason = "a take must not allocate")]
pub(crate) enum Outcome {
    /// It took or gave back so many units, and left the bucket at this level.
    Done { level: Level, units: u64 },
    /// It was a look, was refused, or had nothing to do.
    Untouched(Outlook),
    /// It needed a key to be stored, and the limiter has no room for one. The level is that of a new key.
    #[cfg(feature = "keyed")]
    NoRoom(Level),
}

impl Outcome {
    /// The answer, if the operation was a take of `n`.
    #[inline(never)]
    pub(crate) fn answer(&self, n: u64) -> Result<(Status, Receipt), Denied> {
        match self {
            Self::Done { level, .. } => Ok((level.status(), level.receipt(n))),
            Self::Untouched(outlook) => {
                let denied = outlook.status(n).deny(n);
                if n == 0 && denied.wait() == Some(0) {
                    Ok((denied.status, outlook.level.receipt(0)))
                } else {
                    Err(denied)
                }
            }
            #[cfg(feature = "keyed")]
            Self::NoRoom(level) => {
                let empty = level.owing(level.scale.capacity as i64).status();
                Err(Status { waits: Waits::NoRoom, ..empty }.deny(n))
            }
        }
    }

    /// The tokens that it took or gave back.
    pub(crate) fn tokens(&self) -> u64 {
        match self {
            Self::Done { level, units } => level.tokens_in(*units),
            _ => 0,
        }
    }

    pub(crate) fn level(&self) -> &Level {
        match self {
            Self::Done { level, .. } | Self::Untouched(Outlook { level, .. }) => level,
            #[cfg(feature = "keyed")]
            Self::NoRoom(level) => level,
        }
    }

    /// The bucket that it left. Only that of a look is sure to have a history and a gate.
    pub(crate) fn into_outlook(self) -> Outlook {
        if let Self::Untouched(outlook) = self { outlook } else { (*self.level()).into() }
    }
}
