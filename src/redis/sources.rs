//! The three places that one limit's tokens can come from, and the way back to each.

use super::buckets::Buckets;
use super::call::Reply;
use super::due::Account;
use super::error::RedisError;
use super::lease::{Lease, Leases};
use super::part::{Part, RedisOperation};
use super::store::{Outage, RedisStore};
use crate::bucket::{Level, Receipt, Status};
use crate::limiter::Key;
use crate::limiter::named::{Digest, check_name, digest};
use crate::quota::{Quota, nanos};
use std::sync::Arc;
use std::time::Duration;
#[cfg(feature = "_http")]
use {super::call::Load, crate::limiter::lockout::lock_out, crate::limiter::named::Settlement};

pub(crate) struct Sources {
    pub(super) store: RedisStore,
    pub(super) buckets: Arc<Buckets>,
    pub(super) leases: Option<Leases>,
}

impl Sources {
    pub(crate) fn new(store: &RedisStore, name: &str, quota: Quota) -> Result<Self, RedisError> {
        check_name(name).map_err(RedisError::Invalid)?;
        Self::at(store, store.stem(name)?, quota)
    }

    /// The limit whose keys start with `stem`.
    fn at(store: &RedisStore, stem: String, quota: Quota) -> Result<Self, RedisError> {
        // A total has no local buckets, since each replica would sell the whole stock.
        let is_total = quota.period().is_none() && !quota.is_unlimited();
        let is_local = store.outage == Outage::Local && !is_total;
        let local = is_local.then(|| store.connection.fallback.under(quota, store.replica_count()));
        let buckets = Buckets::new(stem, quota, local).map_err(RedisError::Invalid)?;
        Ok(Self { store: store.clone(), buckets: Arc::new(buckets), leases: None })
    }

    pub(crate) fn leased(self) -> Self {
        Self { leases: Leases::new(self.buckets.quota), ..self }
    }

    /// The same limit under another quota, in exact mode.
    pub(crate) fn under(&self, quota: Quota) -> Result<Self, RedisError> {
        Self::at(&self.store, self.buckets.stem.clone(), quota)
    }

    #[cfg(feature = "_http")]
    pub(crate) fn quota(&self) -> Quota {
        self.buckets.quota
    }

    /// The policy that holds for this limit.
    pub(super) fn outage(&self) -> Outage {
        self.store.outage_for(&self.buckets)
    }

    /// Visits the key's local bucket, if the limit has those.
    pub(super) fn local<T>(
        &self,
        key: &[u8],
        visit: impl FnOnce(Key<'_, Digest>) -> T,
    ) -> Option<T> {
        let local = self.buckets.local.as_ref()?;
        Some(visit(local.key(&self.buckets.bucket_id(digest(key)))))
    }

    /// What every bucket is with no limit, or while the outage policy is to allow.
    pub(super) fn full(&self) -> Level {
        Level::full(self.buckets.scale, self.store.connection.ledger.now())
    }

    /// Keeps a take that the outage policy has let pass, for when Redis is back.
    pub(super) fn owe(&self, key: &[u8], n: u64) {
        let account = Account {
            buckets: self.buckets.clone(),
            key: digest(key),
            timeout: self.store.timeout,
        };
        self.store.connection.ledger.keep_use(account, n, n, None);
    }

    /// The answer for a booking whose time has come in an outage.
    pub(super) fn promised(&self, n: u64) -> (Status, Receipt) {
        let full = self.full();
        (full.scale.status(full.scale.capacity, full.phase), full.receipt(n))
    }

    /// Has this process's waiters for the key look at it again.
    fn nudge(&self, key: &[u8]) {
        self.store.connection.fallback.nudges.nudge(self.buckets.bucket_id(digest(key)));
    }

    /// A part that asks for nothing on behalf of the key's lease.
    pub(super) fn part(&self, key: &[u8], n: u64) -> Part {
        let lease = self.leases.as_ref().and_then(|leases| leases.get(key));
        Part { lease: lease.map(Lease::watcher), ..Part::new(self.buckets.clone(), digest(key), n) }
    }

    /// Runs an operation on one key in Redis.
    pub(super) async fn run(
        &self,
        operation: RedisOperation,
        key: &[u8],
        n: u64,
    ) -> Result<Reply, RedisError> {
        let answer = self.store.call(operation, vec![self.part(key, n)]).await;
        let mut answer = answer.map_err(|failure| self.store.error(failure))?;
        answer.claim();
        Ok(answer.replies.remove(0))
    }

    /// A status that can say when the bucket will have `wanted` tokens.
    pub(crate) async fn status(&self, key: &[u8], wanted: u64) -> Result<Status, RedisError> {
        let status = self.run(RedisOperation::Look, key, wanted).await.map(|reply| reply.status);
        self.or_in_outage(status, self.full().status(), || {
            self.local(key, |key| key.preview(wanted))
        })
    }

    pub(crate) async fn reset(&self, key: &[u8]) -> Result<(), RedisError> {
        self.local(key, |key| key.reset());
        self.run(RedisOperation::Reset, key, 0).await.map(|_| self.nudge(key))
    }

    pub(crate) async fn pause_for(&self, key: &[u8], duration: Duration) -> Result<(), RedisError> {
        if duration.is_zero() {
            return Ok(());
        }
        self.local(key, |key| key.pause_for(duration));
        self.leases.iter().filter_map(|leases| leases.get(key)).for_each(|lease| lease.forfeit());
        let answer = self.run(RedisOperation::Pause, key, nanos(duration).div_ceil(1_000)).await;
        // An answer to an earlier call may have shown no pause meanwhile, and so ended the local one.
        answer.map(drop).inspect_err(|_| _ = self.local(key, |key| key.pause_for(duration)))
    }

    /// As [`lock_out`] does in this process.
    #[cfg(feature = "_http")]
    pub(crate) async fn lock_out(
        &self,
        key: &[u8],
        n: u64,
        duration: Duration,
    ) -> Result<Status, RedisError> {
        let operation = RedisOperation::LockOut { microseconds: nanos(duration).div_ceil(1_000) };
        let status = self.run(operation, key, n).await.map(|reply| reply.status);
        self.or_in_outage(status, self.full().status(), || {
            self.local(key, |key| lock_out(&key, n, duration))
        })
    }

    pub(crate) async fn resume(&self, key: &[u8]) -> Result<(), RedisError> {
        self.local(key, |key| key.resume());
        self.run(RedisOperation::Resume, key, 0).await.map(|_| self.nudge(key))
    }

    pub(crate) async fn refund(&self, key: &[u8], n: u64) -> Result<(), RedisError> {
        if self.buckets.quota.is_unlimited() {
            return Ok(());
        }
        self.local(key, |key| key.refund(n));
        self.run(RedisOperation::Refund, key, n).await.map(drop)
    }

    /// Takes as many of `n` as there are, and says how many that was.
    pub(super) async fn take_up_to(&self, key: &[u8], n: u64) -> Result<u64, RedisError> {
        let answer = self.run(RedisOperation::TakeUpTo, key, n).await.map(|reply| reply.tokens);
        let is_outage = answer.is_err();
        let taken = self.or_in_outage(answer, self.full().take_up_to(n, 0).1, || {
            self.local(key, |key| key.acquire_up_to(n))
        })?;
        if is_outage && taken > 0 {
            self.owe(key, taken);
        }
        Ok(taken)
    }

    /// Charges as many of `n` as leave a burst of debt at most, and says how many that was. In an outage its call
    /// leaves them in the ledger.
    pub(crate) async fn charge(&self, key: &[u8], n: u64) -> Result<u64, RedisError> {
        if self.buckets.quota.is_unlimited() {
            return Ok(n);
        }
        let answer = self.run(RedisOperation::Charge, key, n).await.map(|reply| reply.tokens);
        self.or_in_outage(answer, self.full().take_up_to(n, self.buckets.scale.capacity).1, || {
            self.local(key, |key| n - key.charge(n))
        })
    }

    /// Replaces the error of an outage with the policy's answer.
    fn or_in_outage<T>(
        &self,
        outcome: Result<T, RedisError>,
        allowed: T,
        local: impl FnOnce() -> Option<T>,
    ) -> Result<T, RedisError> {
        outcome.or_else(|error| match (&error, self.outage()) {
            (RedisError::Unavailable(_), Outage::Allow) => Ok(allowed),
            (RedisError::Unavailable(_), Outage::Local) => local().ok_or(error),
            _ => Err(error),
        })
    }

    /// Starts to take the steps of a settlement, and does not wait for them. With `moves_key`, the key is first
    /// put under this quota. Otherwise it stays on any that it has moved to.
    #[cfg(feature = "_http")]
    pub(crate) fn settle(&self, key: &[u8], settlement: Arc<Settlement>, moves_key: bool) {
        let Ok(queue) = self.store.connection.queue() else {
            return settlement.run(|step| (self.store.connection.ledger.lose(step), None));
        };
        // Its operation is the settlement's next step, which is chosen as it is sent.
        let _on_its_way = self.store.connection.ledger.on_its_way(settlement.gap());
        let load = Load::Settlement { settlement, moves_key, _on_its_way };
        queue
            .errand(RedisOperation::Charge, self.part(key, 0), self.store.timeout, Some(load))
            .send();
    }
}
