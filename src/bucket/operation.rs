//! All that can be done to a bucket, as data.

use super::cas::WordOutcome;
use super::level::Level;
use super::status::Denied;
#[cfg(feature = "keyed")]
use super::status::Reserve;
#[cfg(feature = "std")]
use super::{gate::Standing, receipt::Receipt};

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Look,
    /// Takes so many tokens, or none.
    Take(u64),
    #[cfg(feature = "keyed")]
    TakeLeaving(u64, Reserve),
    TakeUpTo(u64),
    /// Takes as many as leave a burst of debt at most.
    Charge(u64),
    /// Gives so many back, stopping at the burst.
    Refund(u64),
    /// A waiter's take, which goes by its own standing and not by the line's hold.
    #[cfg(feature = "std")]
    TakeInTurn(u64, Standing),
    /// Gives back what has not refilled of a take, but no more than `most` tokens.
    #[cfg(feature = "std")]
    Undo {
        receipt: Receipt,
        most: u64,
    },
    /// A refund of tokens that were taken at this position.
    #[cfg(any(feature = "_http", atomic_limiter_loom))]
    RefundTo {
        position: u64,
        n: u64,
    },
    /// Brings the units that are owed into this range.
    #[cfg(feature = "std")]
    Owe {
        least: u64,
        most: u64,
    },
}

impl Operation {
    /// The tokens without which it is refused, or takes nothing.
    #[inline(always)]
    pub(crate) fn wanted(&self) -> u64 {
        match *self {
            Self::Take(n) => n,
            #[cfg(feature = "keyed")]
            Self::TakeLeaving(n, _) => n,
            Self::TakeUpTo(n) => n.min(1),
            _ => 0,
        }
    }

    /// The level after it, and the units that it took or gave back. It is `None` if there is nothing to
    /// write. That goes for a take of zero too, which therefore leaves the bucket's overflow as it is.
    #[inline(always)]
    pub(crate) fn apply(&self, level: Level) -> Option<(Level, u64)> {
        let token = level.scale.token;
        let taken = |(next, n): (Level, u64)| (n > 0).then_some((next, n * token));
        let moved = |next: Level| {
            Some((next, next.missing().abs_diff(level.missing()))).filter(|(_, units)| *units > 0)
        };
        match *self {
            Self::Look => None,
            Self::Take(n) => taken((level.take(n)?, n)),
            #[cfg(feature = "keyed")]
            Self::TakeLeaving(n, reserve) => {
                level.owing(level.status().leaving(n, reserve).missing as i64).take(n)?;
                taken((level.take(n)?, n))
            }
            Self::TakeUpTo(n) => taken(level.take_up_to(n, 0)),
            Self::Charge(n) => taken(level.take_up_to(n, level.scale.capacity)),
            Self::Refund(n) => moved(level.refund(n)),
            #[cfg(feature = "std")]
            Self::TakeInTurn(n, _) => Some((level.take_with_overflow(n)?, n * token)),
            #[cfg(feature = "std")]
            Self::Undo { receipt, most } => moved(level.undo(receipt, most)),
            #[cfg(any(feature = "_http", atomic_limiter_loom))]
            Self::RefundTo { position, n } => moved(level.refund_to(position, n)),
            #[cfg(feature = "std")]
            Self::Owe { least, most } => {
                moved(level.owing(level.missing().clamp(least, most) as i64))
            }
        }
    }
}

/// The answer to a take of `n` from a word that needs nothing beside it.
#[inline(always)]
pub(crate) fn plain_answer(outcome: WordOutcome<u64>, n: u64) -> Result<Level, Denied> {
    match outcome {
        Ok((level, _)) => Ok(level),
        Err(level) if n == 0 && level.take(0).is_some() => Ok(level),
        Err(level) => Err(level.status().deny(n)),
    }
}

/// The tokens that an operation on such a word took or gave back.
#[inline]
pub(crate) fn plain_tokens(outcome: WordOutcome<u64>) -> u64 {
    outcome.map_or(0, |(level, units)| level.tokens_in(units))
}
