//! Tokens taken from Redis ahead of need, and spent in this process.
//!
//! Nobody waits for a renewal. A take that finds too few tokens goes to Redis as an exact one does,
//! and also asks for whatever room its lease has.

use super::purse::Purse;
use crate::bucket::{Denied, Issuer, Receipt, Scale, Status};
use crate::clock::Clock;
use crate::quota::{Quota, SECOND, Shape, nanos};
use crate::sync::{AtomicU64, locked};
use crossbeam_utils::sync::ShardedLock;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A lease holds this many nanoseconds of the rate.
const LEASE_TIME: u128 = 50_000_000;
const MAX_LEASES: usize = 10_000;
const MAX_KEY_BYTES: usize = 128;
/// A lease that has not been renewed for this long is dropped when a new one is made.
const IDLE: u64 = SECOND;
/// A refusal is remembered for no longer than this, since another replica may reset or refund the key.
const REFUSAL_TIME: u64 = SECOND / 2;

pub(super) struct Leases {
    size: u64,
    scale: Scale,
    clock: Clock,
    /// A reader locks only its own thread's shard, so takers share no lock word.
    table: ShardedLock<LeaseTable>,
}

#[derive(Default)]
struct LeaseTable {
    leases: HashMap<Box<[u8]>, Arc<Lease>, ahash::RandomState>,
    swept_at: u64,
}

/// Only the purse can make a take pass. The atomics are hints from Redis's latest answer, so `Relaxed`
/// is enough.
pub(super) struct Lease {
    purse: Purse,
    scale: Scale,
    clock: Clock,
    left_in_redis: AtomicU64,
    /// When Redis's bucket would be full, if no other replica took from it.
    redis_full_at: AtomicU64,
    answered_at: AtomicU64,
    /// The server's clock less this one, in microseconds. It wraps.
    clock_offset: AtomicU64,
}

/// Reserved room in a lease. When it is dropped, its tokens go into that room.
pub(super) struct Reservation {
    pub(super) lease: Arc<Lease>,
    pub(super) room: u64,
    tokens: u64,
}

impl Leases {
    /// `None` for a quota that must stay exact.
    pub(super) fn new(quota: Quota) -> Option<Self> {
        let Shape::Steady { count, period } = quota.shape else { return None };
        let size = u128::from(count) * LEASE_TIME / u128::from(period);
        let size = size.min((quota.burst / 10).into()) as u64;
        (size >= 2).then(|| Self {
            size,
            scale: Scale::new(quota),
            clock: Clock::default(),
            table: ShardedLock::default(),
        })
    }

    /// The answer, if it needs no round trip.
    #[inline(always)]
    pub(super) fn try_locally(&self, key: &[u8], n: u64) -> Option<Result<Status, Denied>> {
        let table = locked(self.table.read());
        let lease = table.leases.get(key)?;
        match lease.purse.spend(n) {
            Some(left) => Some(Ok(lease.estimate(left))),
            None => lease.remembered_refusal(n).map(Err),
        }
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Arc<Lease>> {
        locked(self.table.read()).leases.get(key).cloned()
    }

    /// `None` if the key gets no lease.
    pub(super) fn get_or_add(&self, key: &[u8]) -> Option<Arc<Lease>> {
        let now = nanos(self.clock.now());
        let sweep_is_due = |table: &LeaseTable| now > table.swept_at + IDLE;
        {
            let table = locked(self.table.read());
            let no_room = table.leases.len() >= MAX_LEASES && !sweep_is_due(&table);
            if no_room || key.len() > MAX_KEY_BYTES || table.leases.contains_key(key) {
                return table.leases.get(key).cloned();
            }
        }
        let mut table = locked(self.table.write());
        if sweep_is_due(&table) {
            table.swept_at = now;
            table.leases.retain(|_, lease| {
                Arc::strong_count(lease) > 1 || now < lease.answered_at.load(Relaxed) + IDLE
            });
        }
        (table.leases.len() < MAX_LEASES)
            .then(|| table.leases.entry(key.into()).or_insert_with(|| self.new_lease()).clone())
    }

    fn new_lease(&self) -> Arc<Lease> {
        Arc::new(Lease {
            purse: Purse::new(self.size),
            scale: self.scale,
            clock: self.clock.clone(),
            left_in_redis: AtomicU64::new(0),
            redis_full_at: AtomicU64::new(0),
            answered_at: AtomicU64::new(0),
            clock_offset: AtomicU64::new(0),
        })
    }
}

impl Lease {
    /// Takes `n` tokens, which go back when the reservation is dropped unless they are kept.
    pub(super) fn lend(self: &Arc<Self>, n: u64) -> Option<(Reservation, Status, Receipt)> {
        let status = self.estimate(self.purse.lend(n)?);
        let micros = (self.now() / 1_000).wrapping_add(self.clock_offset.load(Relaxed));
        let receipt = Receipt {
            issuer: Issuer::Server,
            tokens: n,
            start: 0,
            time: micros.saturating_mul(1_000),
        };
        Some((Reservation { lease: self.clone(), room: n, tokens: n }, status, receipt))
    }

    /// Reserves all the room that there is, for tokens from Redis.
    pub(super) fn renewal(self: Arc<Self>) -> Reservation {
        Reservation { room: self.purse.reserve(), tokens: 0, lease: self }
    }

    /// A reservation of no room, for a call whose answer the lease should hear of.
    pub(super) fn watcher(self: Arc<Self>) -> Reservation {
        Reservation { lease: self, room: 0, tokens: 0 }
    }

    pub(super) fn holds(&self, n: u64) -> bool {
        self.purse.tokens() >= n
    }

    /// Takes note of an answer that Redis gave at `server_time`.
    pub(super) fn follow(&self, in_redis: Status, server_time: u64) {
        let (now, until_full) = (self.now(), in_redis.reset_after().map_or(0, nanos));
        self.left_in_redis.store(in_redis.remaining(), Relaxed);
        self.redis_full_at.store(now.saturating_add(until_full), Relaxed);
        self.answered_at.store(now, Relaxed);
        self.clock_offset.store(server_time.wrapping_sub(now / 1_000), Relaxed);
    }

    /// Drops its tokens and what it knows of Redis, so that each take asks Redis. That is the only way to
    /// keep a pause with no cost to a take.
    pub(super) fn forfeit(&self) {
        while self.purse.tokens() > 0 && self.purse.spend(self.purse.tokens()).is_none() {}
        self.redis_full_at.store(0, Relaxed);
    }

    /// Refuses without asking Redis until it should have `n` tokens, or half a lease if that is
    /// more. Asking again for less would put most takes back on the network.
    pub(super) fn remembered_refusal(&self, n: u64) -> Option<Denied> {
        let Scale { refill, token, capacity, .. } = self.scale;
        let Some(spare) = (capacity / token).checked_sub(n.max(self.purse.size / 2)) else {
            return Some(self.estimate(0).deny(n));
        };
        let worth_asking_at =
            self.redis_full_at.load(Relaxed).saturating_sub(refill.time_for(spare * token, 0)?);
        let now = self.now();
        let is_recent = now < self.answered_at.load(Relaxed) + REFUSAL_TIME;
        let wait = worth_asking_at.checked_sub(now).filter(|_| is_recent)?;
        // A status in which `n` tokens are just that long away.
        let missing = (capacity - n * token + 1).saturating_add(refill.position(wait).0);
        Some(self.scale.status(missing, 0).deny(n))
    }

    /// The status of a lease that holds `tokens`, with what Redis last had.
    #[inline]
    fn estimate(&self, tokens: u64) -> Status {
        let left = tokens + self.left_in_redis.load(Relaxed);
        self.scale.status(self.scale.capacity.saturating_sub(left * self.scale.token), 0)
    }

    fn now(&self) -> u64 {
        nanos(self.clock.now())
    }
}

impl Reservation {
    /// Ends the reservation now, with as many of `tokens` as it has room for.
    pub(super) fn fill(&mut self, tokens: u64) {
        let room = std::mem::take(&mut self.room);
        if room > 0 {
            self.lease.purse.release(room, tokens.min(room));
        }
    }

    /// Keeps the tokens that were lent.
    pub(super) fn keep(&mut self) {
        self.fill(0);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.fill(self.tokens);
    }
}
