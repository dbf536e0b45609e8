//! Tokens taken from Redis ahead of need, and spent from a local word.

use super::buckets::Buckets;
use super::error::RedisError;
use super::script::{self, Answer, Operation, Part};
use crate::bucket::{Denied, Issuer, Receipt, Scale, Status, cas};
use crate::clock::{Clock, Stopwatch};
use crate::quota::{Quota, SECOND, Shape, nanos};
use crate::sync::{AtomicU64, locked};
use crossbeam_utils::sync::ShardedLock;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A batch is this many nanoseconds of the rate.
const BATCH_TIME: u128 = 50_000_000;
const MAX_LEASES: usize = 10_000;
const MAX_KEY_BYTES: usize = 128;
/// A lease that has not been renewed for this long is dropped when a new one is made.
const IDLE: u64 = SECOND;

pub(super) struct Leases {
    batch: u64,
    scale: Scale,
    stopwatch: Stopwatch,
    /// A reader locks only its own thread's shard, so takers share no lock word.
    table: ShardedLock<Table>,
}

#[derive(Default)]
struct Table {
    leases: HashMap<Box<[u8]>, Arc<Lease>, ahash::RandomState>,
    swept_at: u64,
}

/// Only `tokens` decides whether a take passes. The rest are hints, so `Relaxed` is enough.
#[derive(Default)]
struct Lease {
    tokens: AtomicU64,
    /// The tokens that Redis had left at the last renewal.
    left_in_redis: AtomicU64,
    /// When that would have refilled, if no other replica had taken since.
    redis_full_at: AtomicU64,
    renewed_at: AtomicU64,
    renewal: tokio::sync::Mutex<()>,
}

impl Leases {
    /// `None` for a quota that must stay exact.
    pub(super) fn new(quota: Quota) -> Option<Self> {
        let Shape::Steady { count, period } = quota.shape else { return None };
        let batch = u128::from(count) * BATCH_TIME / u128::from(period);
        let batch = batch.min((quota.burst / 10).into()) as u64;
        (batch >= 2).then(|| Self {
            batch,
            scale: Scale::new(quota),
            stopwatch: Stopwatch::start(Clock::default()),
            table: ShardedLock::default(),
        })
    }

    /// The answer, if it needs no round trip.
    #[inline(always)]
    pub(super) fn try_locally(&self, key: &[u8], n: u64) -> Option<Result<Status, Denied>> {
        self.answer(locked(self.table.read()).leases.get(key)?, n)
    }

    #[inline(always)]
    fn answer(&self, lease: &Lease, n: u64) -> Option<Result<Status, Denied>> {
        let spent = cas::replace(&lease.tokens, move |tokens, _| {
            Some(tokens.checked_sub(n).map(|left| (left, left)).ok_or(()))
        });
        match spent {
            Ok(left) => Some(Ok(self.estimate(lease, left))),
            Err(()) => self.remembered_refusal(lease, n).map(Err),
        }
    }

    /// Refuses without asking Redis until it should have `n` tokens, or half a batch if that is
    /// more. Asking again for less would put most takes back on the network.
    fn remembered_refusal(&self, lease: &Lease, n: u64) -> Option<Denied> {
        let Scale { refill, token, capacity, .. } = self.scale;
        let Some(spare) = (capacity / token).checked_sub(n.max(self.batch / 2)) else {
            return Some(self.estimate(lease, 0).deny(n));
        };
        let worth_asking_at =
            lease.redis_full_at.load(Relaxed).saturating_sub(refill.time_for(spare * token, 0)?);
        let wait = worth_asking_at.checked_sub(self.stopwatch.elapsed())?;
        // A status in which `n` tokens are just that long away.
        let missing = capacity - n * token + refill.position(wait).0 + 1;
        Some(self.scale.status(missing, 0).deny(n))
    }

    /// Takes from the key's lease, renewing it from `buckets` if need be. It is `None` if the key
    /// gets no lease.
    pub(super) async fn take(
        &self,
        buckets: &Buckets,
        key: &[u8],
        n: u64,
    ) -> Option<Result<(Status, Receipt), RedisError>> {
        let answer = match self.try_locally(key, n) {
            Some(answer) => answer.map_err(RedisError::Denied),
            None => self.renew(&*self.lease(key)?, buckets, key, n).await,
        };
        let receipt = Receipt { issuer: Issuer::Lease, tokens: n, start: self.stopwatch.elapsed() };
        Some(answer.map(|status| (status, receipt)))
    }

    /// The microseconds since a receipt was issued.
    pub(super) fn age_of(&self, receipt: Receipt) -> u64 {
        self.stopwatch.elapsed().saturating_sub(receipt.start) / 1_000
    }

    async fn renew(
        &self,
        lease: &Lease,
        buckets: &Buckets,
        key: &[u8],
        n: u64,
    ) -> Result<Status, RedisError> {
        let store = &buckets.store;
        let Ok(_one_in_flight) = tokio::time::timeout(store.timeout, lease.renewal.lock()).await
        else {
            let cause = format!("no renewal within {:?}", store.timeout);
            store.connection.count_failure(&cause);
            return Err(RedisError::Unavailable(cause));
        };
        if let Some(answer) = self.answer(lease, n) {
            return answer.map_err(RedisError::Denied);
        }
        let take = Operation::Take { more: self.batch.saturating_sub(lease.tokens.load(Relaxed)) };
        let Answer { passed, buckets, .. } =
            script::run(take, &[Part::new(buckets, key, n)]).await?;
        let ((status, leased), now) = (buckets[0], self.stopwatch.elapsed());
        let until_full = status.reset_after().map_or(0, nanos);
        lease.left_in_redis.store(status.remaining(), Relaxed);
        lease.redis_full_at.store(now.saturating_add(until_full), Relaxed);
        lease.renewed_at.store(now, Relaxed);
        if !passed {
            let denied = self.remembered_refusal(lease, n).unwrap_or(status.deny(n));
            return Err(RedisError::Denied(denied));
        }
        Ok(self.estimate(lease, self.add(lease, leased)))
    }

    /// The status of a lease that holds `tokens`, with what Redis had left at the last renewal.
    #[inline]
    fn estimate(&self, lease: &Lease, tokens: u64) -> Status {
        let left = tokens + lease.left_in_redis.load(Relaxed);
        self.scale.status(self.scale.capacity.saturating_sub(left * self.scale.token), 0)
    }

    /// A lease never holds more than a batch, which is what bounds the fleet.
    fn add(&self, lease: &Lease, n: u64) -> u64 {
        let add = |tokens: u64, _| {
            let tokens = (tokens + n).min(self.batch);
            Some(Ok::<_, std::convert::Infallible>((tokens, tokens)))
        };
        let Ok(tokens) = cas::replace(&lease.tokens, add);
        tokens
    }

    pub(super) fn put_back(&self, key: &[u8], n: u64) {
        if let Some(lease) = locked(self.table.read()).leases.get(key) {
            self.add(lease, n);
        }
    }

    pub(super) fn forget_refusal(&self, key: &[u8]) {
        if let Some(lease) = locked(self.table.read()).leases.get(key) {
            lease.redis_full_at.store(0, Relaxed);
        }
    }

    fn lease(&self, key: &[u8]) -> Option<Arc<Lease>> {
        let now = self.stopwatch.elapsed();
        let sweep_is_due = |table: &Table| now > table.swept_at + IDLE;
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
                Arc::strong_count(lease) > 1 || now < lease.renewed_at.load(Relaxed) + IDLE
            });
        }
        (table.leases.len() < MAX_LEASES)
            .then(|| Arc::clone(table.leases.entry(key.into()).or_default()))
    }
}
