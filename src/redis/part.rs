//! One bucket's part in a call, and what is to be done to it.

use super::buckets::Buckets;
use super::lease::Reservation;
use crate::bucket::{Change, Step};
use crate::limiter::named::Digest;
use crate::quota::Quota;
use std::sync::Arc;

/// Its times are in nanoseconds since 1970.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RedisOperation {
    /// It changes nothing.
    Look,
    /// A look that is part of a take, and so moves the key to its quota.
    Check,
    Take,
    TakeUpTo,
    Charge,
    Refund,
    /// Gives back what has not refilled of a take that no caller saw. Nobody waits for it.
    Undo {
        taken_at: u64,
    },
    /// One step in settling tokens that were paid under `quota`, which the key may since have left. With
    /// `is_late`, a charge is for use at that time too, and not for use now.
    Settle {
        change: Change,
        quota: Quota,
        paid_at: u64,
        is_late: bool,
    },
    /// Its number is in microseconds, and not in tokens.
    Pause,
    /// A pause that a settlement's refund lifts. It begins only if the bucket lacks the part's tokens.
    #[cfg(feature = "_http")]
    LockOut {
        microseconds: u64,
    },
    Resume,
    Reset,
}

pub(super) struct Part {
    pub(super) buckets: Arc<Buckets>,
    pub(super) key: Digest,
    pub(super) n: u64,
    /// The key's lease, which is told the answer and gets any extra tokens that it has room for.
    pub(super) lease: Option<Reservation>,
}

impl RedisOperation {
    pub(super) fn settle(Step { stamp, change }: Step, is_late: bool) -> Self {
        Self::Settle { change, quota: stamp.quota, paid_at: stamp.time, is_late }
    }

    pub(super) fn takes(self) -> bool {
        matches!(self, Self::Take | Self::TakeUpTo)
    }
}

impl Part {
    pub(super) fn bucket_id(&self) -> Digest {
        self.buckets.bucket_id(self.key)
    }

    pub(super) fn redis_key(&self) -> String {
        self.buckets.redis_key(self.key)
    }

    /// The extra tokens that its lease has room for.
    pub(super) fn room(&self) -> u64 {
        self.lease.as_ref().map_or(0, |lease| lease.room)
    }
}
