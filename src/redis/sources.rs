//! The three places that one limit's tokens can come from, and the way back to each.

use super::buckets::Buckets;
use super::error::RedisError;
use super::lease::Leases;
use super::script::{self, Operation, Part};
use super::store::Outage;
use crate::bucket::{Issuer, Level, Receipt, Status};
use crate::limiter::Key;
use crate::limiter::all::Member;
use crate::limiter::named::{Digest, Plans, digest};
use std::sync::Arc;

pub(crate) struct Sources {
    pub(super) buckets: Buckets,
    pub(super) leases: Option<Leases>,
    /// The local buckets for an outage, and which of their plans this limit is.
    fallback: (Arc<Plans>, usize),
}

impl Sources {
    pub(crate) fn new(buckets: Buckets, fallback: Arc<Plans>, plan: usize) -> Self {
        Self { buckets, leases: None, fallback: (fallback, plan) }
    }

    pub(crate) fn leased(self) -> Self {
        Self { leases: Leases::new(self.buckets.quota), ..self }
    }

    /// A total has no local fallback, since each replica would sell the whole stock.
    pub(super) fn outage(&self) -> Outage {
        match self.buckets.store.outage {
            Outage::Local if self.buckets.quota.count() == 0 => Outage::Refuse,
            outage => outage,
        }
    }

    pub(super) fn fallback_key<T>(
        &self,
        key: &[u8],
        visit: impl FnOnce(Key<'_, Digest>) -> T,
    ) -> T {
        visit(self.fallback.0.key(self.fallback.1, &digest(key)))
    }

    /// What every bucket is while the outage policy is to allow.
    pub(super) fn full(&self) -> Level {
        Level::full(self.buckets.scale, 0)
    }

    pub(super) async fn status(&self, key: &[u8]) -> Result<Status, RedisError> {
        let outcome = script::run(Operation::Look, &[Part::new(&self.buckets, key, 0)]).await;
        match (outcome, self.outage()) {
            (Err(RedisError::Unavailable(_)), Outage::Local) => {
                Ok(self.fallback_key(key, |key| key.status()))
            }
            (Err(RedisError::Unavailable(_)), Outage::Allow) => Ok(self.full().status()),
            (outcome, _) => outcome.map(|answer| answer.buckets[0].0),
        }
    }

    /// Runs an operation that adds tokens in Redis.
    pub(super) async fn give(
        &self,
        operation: Operation,
        key: &[u8],
        n: u64,
    ) -> Result<(), RedisError> {
        script::run(operation, &[Part::new(&self.buckets, key, n)]).await?;
        if let Some(leases) = &self.leases {
            leases.forget_refusal(key);
        }
        Ok(())
    }

    /// Gives back what has not refilled of a take. If that fails the tokens are lost, which is the
    /// safe side, and the store has counted the failure.
    pub(crate) async fn undo(&self, key: &[u8], receipt: Receipt) {
        let operation = match receipt.issuer {
            Issuer::Server => Operation::Undo { time: receipt.start },
            Issuer::Lease => {
                Operation::Refund { age: self.leases.as_ref().map_or(0, |it| it.age_of(receipt)) }
            }
            Issuer::Word { .. } => {
                self.fallback_key(key, |key| key.undo_take(receipt));
                return;
            }
        };
        let _ = self.give(operation, key, receipt.tokens).await;
    }
}
