//! What one waiter asks of one line.

use crate::bucket::{Denied, Reason, Status};

/// The resolution of a timer, in nanoseconds.
pub(super) const TICK: u64 = 1_000_000;

/// The latest time that there is. It is the alarm of a waiter that only a change can help.
pub(super) const NEVER: u64 = u64::MAX;

/// How soon a waiter looks again if nothing would tell it of its tokens, as when its key has no room.
pub(super) const RECHECK: u64 = crate::quota::SECOND;

#[derive(Clone, Copy)]
pub(crate) struct Want {
    pub(crate) n: u64,
    /// Whether `n` may be up to [`largest_take`], and not only the burst.
    pub(crate) may_exceed_burst: bool,
    /// Whether the waiter is in other lines too, and must pass them all at once.
    pub(crate) is_joint: bool,
    pub(crate) patience: Patience,
}

/// How long a waiter stays.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    /// If its tokens come within so many nanoseconds.
    Within(u64),
    /// If its tokens come at all.
    WhileTokensCome,
    /// Also under a quota of zero, until that is changed.
    ThroughZero,
    /// Also on a spent total, and while its key has no room.
    #[cfg(feature = "_async")]
    ThroughAnything,
}

impl Want {
    pub(super) fn fits(&self, status: &Status) -> bool {
        self.n <= if self.may_exceed_burst { largest_take(status) } else { status.limit() }
    }

    /// Whether the waiter stays after this refusal, which has no retry time.
    pub(super) fn outlasts(&self, denied: &Denied) -> bool {
        let is_zero = denied.reason() == Reason::AboveBurst && denied.limit() == 0;
        match self.patience {
            Patience::Within(_) | Patience::WhileTokensCome => false,
            Patience::ThroughZero => is_zero,
            #[cfg(feature = "_async")]
            Patience::ThroughAnything => {
                is_zero || denied.reason() == Reason::NoRoom || !denied.status.refills()
            }
        }
    }
}

/// The burst, or what refills in a timer's tick if that is more. A waiter can gather that much from
/// the overflow, so a writer with a tiny burst needs one call for each tick and not for each burst.
pub(crate) fn largest_take(status: &Status) -> u64 {
    match status.limit() {
        0 => 0,
        limit => limit.max(status.refill.units_in(TICK) / status.token),
    }
}
