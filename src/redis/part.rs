//! One bucket's part in a call, and what is to be done to it.

use super::buckets::Buckets;
use super::lease::Reservation;
use crate::bucket::{Change, Step};
use crate::limiter::named::Digest;
use crate::quota::Quota;
use std::sync::Arc;
use std::time::Duration;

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
    Leave(Booking),
    /// Says that this replica's waiters are still there, and asks after their line.
    Renew,
    /// Says that this replica has so many permits, and asks for up to `wanted` more. It wants none if fewer than the
    /// part's number are free.
    Hold {
        held: u64,
        wanted: u64,
        lifetime: Duration,
    },
}

/// A waiter's place in a line in Redis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Booking {
    pub(super) line: u64,
    /// The microsecond on the server's clock at which its tokens will have come.
    pub(super) time: u64,
}

/// How a take gets its tokens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queueing {
    /// If they are not there, it makes a booking within so many microseconds.
    Within(u64),
    /// The same for a waiter who has lost its booking, and who leaves the key under whatever quota it has now.
    Again(u64),
    /// It has a booking whose time has come. The call owns that until it is answered.
    Turn(Booking),
}

pub(super) struct Part {
    pub(super) buckets: Arc<Buckets>,
    pub(super) key: Digest,
    pub(super) n: u64,
    /// The key's lease, which is told the answer and gets any extra tokens that it has room for.
    pub(super) lease: Option<Reservation>,
    pub(super) queueing: Queueing,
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
    pub(super) fn new(buckets: Arc<Buckets>, key: Digest, n: u64) -> Self {
        Self { buckets, key, n, lease: None, queueing: Queueing::Within(0) }
    }

    pub(super) fn has_booking(&self) -> bool {
        matches!(self.queueing, Queueing::Turn(_))
    }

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
