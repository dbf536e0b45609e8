//! The three places that one limit's tokens can come from, and the way back to each.

use super::buckets::Buckets;
use super::call::{Operation, Part, Reply};
use super::error::RedisError;
use super::lease::{Lease, Leases};
use super::store::{Outage, RedisStore};
#[cfg(feature = "_http")]
use crate::bucket::{Issuer, Receipt};
use crate::bucket::{Level, Status, Update};
use crate::limiter::Key;
use crate::limiter::named::{Digest, check_name, digest};
use crate::quota::{Quota, nanos};
use std::sync::Arc;
use std::time::Duration;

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
        let local = is_local.then(|| store.connection.fallback.under(quota));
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
        match self.store.outage {
            Outage::Local if self.buckets.local.is_none() => Outage::Refuse,
            Outage::Refuse if self.buckets.quota.is_unlimited() => Outage::Allow,
            outage => outage,
        }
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
        Level::full(self.buckets.scale, 0)
    }

    /// A part that asks for nothing on behalf of the key's lease.
    pub(super) fn part(&self, key: &[u8], n: u64) -> Part {
        let lease = self.leases.as_ref().and_then(|leases| leases.get(key));
        Part {
            buckets: self.buckets.clone(),
            key: digest(key),
            n,
            lease: lease.map(Lease::watcher),
        }
    }

    /// Runs an operation on one key in Redis.
    pub(super) async fn run(
        &self,
        operation: Operation,
        key: &[u8],
        n: u64,
    ) -> Result<Reply, RedisError> {
        // With no limit, only a pause can change an answer, and these ignore that.
        if self.buckets.quota.is_unlimited()
            && matches!(operation, Operation::Charge { .. } | Operation::Refund)
        {
            return Ok(Reply { status: self.full().status(), taken: n });
        }
        let answer = self.store.call(operation, vec![self.part(key, n)]).await;
        let mut answer = answer.map_err(|failure| self.store.error(failure))?;
        answer.claim();
        Ok(answer.replies[0])
    }

    /// A status that can say when the bucket will have `wanted` tokens.
    pub(crate) async fn status(&self, key: &[u8], wanted: u64) -> Result<Status, RedisError> {
        let status = self.run(Operation::Look, key, wanted).await.map(|reply| reply.status);
        self.or_in_outage(status, self.full().status(), || {
            self.local(key, |key| key.look_for(wanted).status())
        })
    }

    pub(crate) async fn reset(&self, key: &[u8]) -> Result<(), RedisError> {
        self.local(key, |key| key.reset());
        self.run(Operation::Reset, key, 0).await.map(drop)
    }

    pub(crate) async fn pause_for(&self, key: &[u8], duration: Duration) -> Result<(), RedisError> {
        if duration.is_zero() {
            return Ok(());
        }
        self.local(key, |key| key.pause_for(duration));
        self.leases.iter().filter_map(|leases| leases.get(key)).for_each(|lease| lease.forfeit());
        self.run(Operation::Pause, key, nanos(duration).div_ceil(1_000)).await.map(drop)
    }

    /// Takes as many of `n` as there are, with up to a burst of debt if `overdraw` is set.
    pub(super) async fn take_up_to(
        &self,
        key: &[u8],
        n: u64,
        overdraw: bool,
    ) -> Result<u64, RedisError> {
        let operation =
            if overdraw { Operation::Charge { taken_at: 0 } } else { Operation::TakeUpTo };
        let taken = self.run(operation, key, n).await.map(|reply| reply.taken);
        let debt = if overdraw { self.buckets.scale.capacity } else { 0 };
        self.or_in_outage(taken, self.full().take_up_to(n, debt).1, || {
            self.buckets.local.as_ref()?.note_use();
            self.local(key, |key| key.take_up_to(n, overdraw))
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

    /// Charges for work that is done, and does not wait for that. The local bucket is charged too, in case
    /// Redis is away. If it is not, its answer sets that bucket right.
    ///
    /// If this quota is that of an earlier `take`, the key may since have moved to another, and stays there.
    #[cfg(feature = "_http")]
    pub(crate) fn charge_and_go(&self, key: &[u8], take: Option<Receipt>, n: u64) {
        self.local(key, |key| key.charge(n));
        // A take in an outage has no time on the server's clock, so it counts as long ago.
        let taken_at = take.map_or(0, |it| if it.issuer == Issuer::Server { it.start } else { 1 });
        drop(self.store.call(Operation::Charge { taken_at }, vec![self.part(key, n)]));
    }

    /// Gives back what has not refilled of a take, and does not wait for that.
    #[cfg(feature = "_http")]
    pub(crate) fn undo(&self, key: &[u8], receipt: Receipt) {
        use crate::limiter::all::Member;
        match receipt.issuer {
            Issuer::Server => {
                if let Ok(queue) = self.store.connection.queue() {
                    queue.undo(self.part(key, receipt.tokens), receipt.start, self.store.timeout);
                }
            }
            Issuer::Word { .. } => _ = self.local(key, |key| key.undo_take(receipt, u64::MAX)),
        }
    }
}
