//! One limit's buckets, wherever they are. An error is a message that holds no key or password.

use super::bucket_name::{BucketName, Order};
use super::config::Config;
use super::error::ConfigError;
use super::limit::Limit;
use super::local::LocalBuckets;
#[cfg(feature = "redis")]
use super::shared::SharedBuckets;
use crate::bucket::Status;
use crate::limiter::lockout::lock_out;
use crate::limiter::named::{Clients, Digest, Settlement};
use crate::quota::Quota;
use std::sync::Arc;
use std::time::Duration;

pub(crate) enum LimitBuckets {
    Local(LocalBuckets),
    #[cfg(feature = "redis")]
    Shared(SharedBuckets),
}

impl LimitBuckets {
    /// Goes on with the buckets of `old`, if they are in the same kind of place. It changes none of them until
    /// [`take_over`](Self::take_over), so a reload can still fail.
    #[cfg_attr(not(feature = "redis"), allow(clippy::unnecessary_wraps))]
    pub(super) fn new(
        limit: &Limit,
        config: &Config,
        old: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        #[cfg(feature = "redis")]
        if let Some(redis) = config.store().filter(|_| !limit.guards_backend()) {
            let shared = SharedBuckets::new(limit, redis, old.and_then(Self::shared));
            return shared
                .map(Self::Shared)
                .map_err(|it| ConfigError::caused_by(it.to_string(), it));
        }
        Ok(Self::Local(LocalBuckets::new(limit, config, old.and_then(Self::local))))
    }

    pub(super) fn take_over(&self, quota: Quota, moved: &[(Digest, usize)]) {
        match self {
            Self::Local(local) => local.take_over(quota, moved),
            #[cfg(feature = "redis")]
            Self::Shared(shared) => shared.take_over(),
        }
    }

    #[inline(always)]
    pub(super) fn local(&self) -> Option<&LocalBuckets> {
        match self {
            Self::Local(local) => Some(local),
            #[cfg(feature = "redis")]
            Self::Shared(_) => None,
        }
    }

    #[cfg(feature = "redis")]
    pub(super) fn shared(&self) -> Option<&SharedBuckets> {
        if let Self::Shared(shared) = self { Some(shared) } else { None }
    }

    /// Its clients, if it has a bucket for each in this process.
    #[inline]
    pub(crate) fn clients(&self) -> Option<&Clients> {
        self.local()?.clients()
    }

    /// A status that can say when the bucket will have `wanted` tokens. This changes nothing.
    pub(crate) async fn look(&self, name: &BucketName, wanted: u64) -> Result<Status, String> {
        match self {
            Self::Local(local) => Ok(local.look(name, wanted)),
            #[cfg(feature = "redis")]
            Self::Shared(shared) => shared.look(name, wanted).await.map_err(|it| it.to_string()),
        }
    }

    /// See [`lock_out`]. It gives `None` if the store gave no answer.
    pub(super) async fn lock_out(
        &self,
        name: &BucketName,
        n: u64,
        duration: Duration,
    ) -> Option<Status> {
        match self {
            Self::Local(local) => Some(local.visit(name, |found| lock_out(&*found, n, duration))),
            #[cfg(feature = "redis")]
            Self::Shared(shared) => shared.lock_out(name, n, duration).await.ok(),
        }
    }

    pub(crate) async fn obey(&self, name: &BucketName, order: Order) -> Result<(), String> {
        match self {
            Self::Local(local) => local.obey(name, order),
            #[cfg(feature = "redis")]
            Self::Shared(shared) => shared.obey(name, order).await.map_err(|it| it.to_string()),
        }
    }

    /// Takes the steps of a settlement, at once or in the background.
    pub(super) fn settle(&self, name: &BucketName, settlement: &Arc<Settlement>) {
        match self {
            Self::Local(local) => local.settle(name, settlement),
            #[cfg(feature = "redis")]
            Self::Shared(shared) => shared.settle(name, settlement),
        }
    }
}
