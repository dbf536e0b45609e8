//! Tokens taken from Redis ahead of need, and spent from a local word.

use super::RedisError;
use super::script::{self, Answer};
use super::take::Take;
use crate::clock::Stopwatch;
use crate::quota::SECOND;
use crate::scale::Scale;
use crate::sync::{AtomicU64, locked};
use crate::{Clock, Denied, Quota, Status, cas};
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
        let batch = (u128::from(quota.count) * BATCH_TIME / u128::from(quota.period))
            .min((quota.burst / 10).into()) as u64;
        (batch >= 2 && !quota.window).then(|| Self {
            batch,
            stopwatch: Stopwatch::start(Clock::default()),
            table: ShardedLock::default(),
        })
    }

    /// The answer, if it needs no round trip.
    #[inline(always)]
    pub(super) fn try_locally(&self, take: Take<'_>) -> Option<Result<Status, Denied>> {
        self.answer(locked(self.table.read()).leases.get(take.key)?, take)
    }

    #[inline(always)]
    fn answer(&self, lease: &Lease, take: Take<'_>) -> Option<Result<Status, Denied>> {
        let spend = move |tokens: u64, _| {
            Some(tokens.checked_sub(take.n).map(|left| (left, left)).ok_or(()))
        };
        match cas::replace(&lease.tokens, spend) {
            Ok(left) => Some(Ok(estimate(take.limiter.scale, lease, left))),
            Err(()) => self.remembered_refusal(lease, take).map(Err),
        }
    }

    /// Asking again for less than half a batch would put most takes back on the network.
    fn remembered_refusal(
        &self,
        lease: &Lease,
        Take { limiter, n, .. }: Take<'_>,
    ) -> Option<Denied> {
        let scale = limiter.scale;
        let Some(spare) = scale.burst().checked_sub(n.max(self.batch / 2)) else {
            return Some(estimate(scale, lease, 0).deny(n));
        };
        let worth_asking_at = lease
            .redis_full_at
            .load(Relaxed)
            .saturating_sub(scale.time_for(spare * scale.token, 0)?);
        let wait = worth_asking_at.checked_sub(self.stopwatch.elapsed())?;
        let missing = scale.capacity - n * scale.token + scale.position(wait).0 + 1;
        Some(Status { scale, phase: 0, missing }.deny(n))
    }

    /// Takes from the key's lease, renewing it if need be. `None` if the key gets no lease.
    pub(super) async fn take(&self, take: Take<'_>) -> Option<Result<Status, RedisError>> {
        if let Some(answer) = self.try_locally(take) {
            return Some(answer.map_err(RedisError::Denied));
        }
        let lease = self.lease(take.key)?;
        Some(self.renew(&lease, take).await)
    }

    async fn renew(&self, lease: &Lease, take: Take<'_>) -> Result<Status, RedisError> {
        let Take { limiter, key, n } = take;
        let Ok(_one_in_flight) =
            tokio::time::timeout(limiter.store.timeout, lease.renewal.lock()).await
        else {
            let cause = format!("no renewal within {:?}", limiter.store.timeout);
            limiter.store.connection.count_failure(&cause);
            return Err(RedisError::Unavailable(cause));
        };
        if let Some(answer) = self.answer(lease, take) {
            return answer.map_err(RedisError::Denied);
        }
        let part =
            limiter.part(key, n, self.batch.saturating_sub(lease.tokens.load(Relaxed)) as i64);
        let Answer { passed, buckets, .. } =
            script::run(&limiter.store, "take", &[part], None).await?;
        let ((status, leased), now) = (buckets[0], self.stopwatch.elapsed());
        lease.left_in_redis.store(status.remaining(), Relaxed);
        lease.redis_full_at.store(
            now.saturating_add(status.scale.time_for(status.missing, status.phase).unwrap_or(0)),
            Relaxed,
        );
        lease.renewed_at.store(now, Relaxed);
        if !passed {
            return Err(RedisError::Denied(
                self.remembered_refusal(lease, take).unwrap_or(status.deny(n)),
            ));
        }
        Ok(estimate(limiter.scale, lease, self.add(lease, leased)))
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

    pub(super) fn put_back(&self, take: Take<'_>) {
        if let Some(lease) = locked(self.table.read()).leases.get(take.key) {
            self.add(lease, take.n);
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

#[inline]
fn estimate(scale: Scale, lease: &Lease, tokens: u64) -> Status {
    let left = tokens + lease.left_in_redis.load(Relaxed);
    Status { scale, phase: 0, missing: scale.capacity.saturating_sub(left * scale.token) }
}
