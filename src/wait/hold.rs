//! The tokens set aside for the first in line, as pure arithmetic.

use crate::level::{Level, Receipt};
use crate::scale::Scale;

/// A take that is booked for the instant when its tokens will be there.
#[derive(Clone, Copy)]
pub(crate) struct Hold {
    n: u64,
    /// The position at which the tokens are the waiter's.
    due: u64,
    receipt: Receipt,
}

impl Hold {
    /// Books `n` tokens for a waiter that could have had them `late` nanoseconds ago. Gives `None`
    /// if they will never come, or while the bucket is in debt and has no room for more.
    pub(super) fn place(level: Level, n: u64, late: u64) -> Option<(Level, Self)> {
        let Level { scale, now, elapsed, .. } = level;
        if n > scale.burst() || level.missing() > scale.capacity {
            return None;
        }
        let cost = (n * scale.token) as i64;
        let then = scale.position(elapsed.saturating_sub(late)).0;
        let before = level.owed.max(then.wrapping_sub(now) as i64);
        let short = (before + cost - scale.capacity as i64).max(0) as u64;
        let (wait, after) = match short {
            0 => (0, before + cost),
            _ if !scale.refills() => return None,
            _ if scale.window == 0 => (short, before + cost),
            _ => {
                // A window's refill stops at the burst before the waiter takes from it.
                let wait = short.next_multiple_of(scale.rest);
                (wait, before.max(wait as i64) + cost)
            }
        };
        let due = now.wrapping_add(wait);
        let end = now.wrapping_add_signed(after);
        let receipt =
            Receipt { origin: scale.origin, units: (after - before) as u64, end, expiry: end };
        // A take dated so far back that it has refilled is written as of the instant when it had.
        let next =
            Level { now: now.wrapping_add_signed(after.min(0)), owed: after.max(0), ..level };
        Some((next, Self { n, due, receipt }))
    }

    /// Nanoseconds until the tokens are the waiter's, or `None` if the hold is void.
    pub(super) fn wait(&self, level: &Level) -> Option<u64> {
        let valid = self.receipt.origin == level.scale.origin;
        level.scale.time_for(level.units_until(self.due), level.phase).filter(|_| valid)
    }

    pub(super) fn lift(&self, level: Level) -> Level {
        level.undo(self.receipt)
    }

    /// Moves a bucket and its hold to another quota. The hold is booked again under the new one,
    /// or let go if it does not fit.
    pub(crate) fn carry(hold: Option<Self>, level: Level, scale: Scale) -> (Level, Option<Self>) {
        let Some(hold) = hold else { return (level.rescale(scale), None) };
        if hold.wait(&level) == Some(0) {
            // Already paid for: it stays granted, and only its receipt is void.
            let level = level.rescale(scale);
            let receipt = level.receipt(0);
            return (level, Some(Self { due: level.now, receipt, ..hold }));
        }
        let level = hold.lift(level).rescale(scale);
        Self::place(level, hold.n, 0).map_or((level, None), |(level, hold)| (level, Some(hold)))
    }
}
