//! The shared handle that frameworks hold.

use super::config::Config;
use super::enforced::{Edition, Enforced};
use super::limit::Limit;
use crate::bucket::Status;
use crate::policy::{ConfigError, ControlError};
use crate::quota::Quota;
use crate::sync::{Mutex, locked};
use arc_swap::{ArcSwap, Guard};
use crossbeam_utils::CachePadded;
use std::fmt;
use std::sync::Arc;

/// A tower layer and an actix-web middleware. Clones share their buckets, so make it once, outside
/// any closure that runs for each worker or connection.
#[derive(Clone)]
pub struct Limits(Arc<LimitsState>);

struct LimitsState {
    /// Padded, since a framework writes the count of this `Arc` for each request.
    edition: CachePadded<ArcSwap<Edition>>,
    reloading: Mutex<()>,
}

impl Limits {
    /// Gives each client address its own bucket of `quota`. The limit is named after the quota.
    #[must_use]
    pub fn per_address(quota: Quota) -> Self {
        let name: String = quota.to_string().chars().take(64).collect();
        Self::new(Config::new().limit(Limit::per_address(name, quota)))
            .expect("a quota's text is a valid name")
    }

    /// Enforces `config`.
    ///
    /// # Errors
    /// If it has no limit, or a setting in it is wrong or would do nothing.
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        let edition = ArcSwap::from_pointee(Edition::new(config, None)?);
        Ok(Self(Arc::new(LimitsState { edition: edition.into(), reloading: Mutex::new(()) })))
    }

    /// Enforces `config` from now on, in every clone. Under a limit of the same name each client
    /// keeps its bucket, even on another plan, and its tokens follow the rule of
    /// [`RateLimiter::set_quota`](crate::RateLimiter::set_quota).
    ///
    /// A file cannot hold closures, so a config that was read from one keeps those in force, but for any that
    /// it sets itself. Other settings that you added in code, such as limits or a Redis store, must be added
    /// again.
    ///
    /// This visits every key of a limit whose quota changed. With millions of them, call it off the
    /// async runtime.
    ///
    /// # Errors
    /// As [`new`](Self::new). The old limits then go on unchanged.
    pub fn reload(&self, config: Config) -> Result<(), ConfigError> {
        let _one_at_a_time = locked(self.0.reloading.lock());
        let new = Edition::new(config, Some(&self.enforced()));
        #[cfg(feature = "tracing")]
        match &new {
            Ok(_) => tracing::info!(target: "atomic_limiter", "reloaded the limits"),
            Err(error) => tracing::warn!(target: "atomic_limiter", %error, "kept the old limits"),
        }
        new.map(|new| self.0.edition.store(Arc::new(new)))
    }

    /// The state of every bucket, for [`restore`](Self::restore) in another process. It holds addresses,
    /// and digests of any other keys. Requests carry on meanwhile. With millions of clients, call it off
    /// the async runtime.
    ///
    /// # Errors
    /// If the buckets are in Redis, where they outlive a process anyway.
    #[cfg(feature = "serde")]
    pub fn save(&self) -> Result<Vec<u8>, crate::SnapshotError> {
        self.enforced().policy.save()
    }

    /// Goes on from a snapshot that [`save`](Self::save) made, with each bucket as in
    /// [`RateLimiter::restore`](crate::RateLimiter::restore). As in a [`reload`](Self::reload), limits
    /// are matched by name, and those that have gone are ignored.
    ///
    /// # Errors
    /// If the buckets are in Redis, or the snapshot is damaged, cut off, of another type or from a later
    /// release. Nothing changes.
    #[cfg(feature = "serde")]
    pub fn restore(&self, snapshot: &[u8]) -> Result<(), crate::SnapshotError> {
        let _one_at_a_time = locked(self.0.reloading.lock());
        let old = self.enforced();
        old.policy.restore(snapshot)?;
        // Plans that are made now have the edges of the saved windows, for the clients still to come.
        let (description, hooks) = (old.policy.description.clone(), old.hooks.clone());
        let new = Edition::new(Config { description, hooks, ..Config::new() }, Some(&old));
        self.0.edition.store(Arc::new(new.expect("these limits are in force already")));
        Ok(())
    }

    /// How many requests have been refused, or in shadow mode would have been.
    #[must_use]
    pub fn refused(&self) -> u64 {
        self.enforced().policy.reports.refusals()
    }

    /// How often [`plan_of`](Limit::plan_of) has named a plan that its limit does not have. Such a request is
    /// treated as if it had named none.
    #[must_use]
    pub fn unknown_plans(&self) -> u64 {
        self.enforced().policy.reports.unknown_plans()
    }

    /// Shows one client's bucket under the limit of this name. The client is its plain key or its address, and
    /// is ignored for a global limit.
    ///
    /// ```
    /// # use atomic_limiter::{Quota, http::*};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let limits = Limits::new(Config::new().limit(Limit::per_address("login", Quota::per_hour(5))))?;
    /// assert_eq!(limits.status("login", "192.0.2.1").await?.remaining(), 5);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    /// Dropping the future costs nothing.
    ///
    /// # Errors
    /// If there is no such limit, the client cannot be one of its clients, or nothing answers for the store. In
    /// a Redis outage the outage policy answers, as it would for a request. If the client's quota comes from a
    /// closure, use [`status_under`](Self::status_under).
    pub async fn status(&self, limit: &str, client: &str) -> Result<Status, ControlError> {
        self.enforced().policy.status(limit, client, None).await
    }

    /// [`status`](Self::status) for a client whose quota comes from [`quota_of`](Limit::quota_of) or
    /// [`plan_of`](Limit::plan_of). It shows what a request under that quota would find, and changes nothing.
    ///
    /// # Cancel safety
    /// Dropping the future costs nothing.
    ///
    /// # Errors
    /// As [`status`](Self::status), or if the limit is global.
    pub async fn status_under(
        &self,
        limit: &str,
        client: &str,
        quota: Quota,
    ) -> Result<Status, ControlError> {
        self.enforced().policy.status(limit, client, Some(quota)).await
    }

    /// Fills one client's bucket under the limit of this name, and ends any block. The client is as for
    /// [`status`](Self::status).
    ///
    /// # Cancel safety
    /// If the future is dropped, the reset may or may not have been made.
    ///
    /// # Errors
    /// If there is no such limit, the client cannot be one of its clients, or the store gives no answer. In a
    /// Redis outage only this replica's local bucket is reset, so call it again afterwards.
    pub async fn reset(&self, limit: &str, client: &str) -> Result<(), ControlError> {
        self.enforced().policy.reset(limit, client).await
    }

    /// Checks that the store works, as a store in this process always does. Call it at start-up, where a
    /// wrong Redis address should be an error and not an outage.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing.
    ///
    /// # Errors
    /// If Redis turns takes away or cannot be reached.
    pub async fn ping(&self) -> Result<(), ControlError> {
        self.enforced().policy.ping().await
    }

    /// The tokens that Redis has yet to be told of: settlements and refunds that are on their way, and use during
    /// an outage. They are lost if the process ends first, so once the server has stopped, wait for this to be zero.
    /// With the buckets in this process it always is.
    #[must_use]
    pub fn unsent(&self) -> u64 {
        self.enforced().policy.unsent()
    }

    /// The limits in force. Keep the guard only for the length of a call.
    #[inline(always)]
    pub(super) fn edition(&self) -> Guard<Arc<Edition>> {
        self.0.edition.load()
    }

    fn enforced(&self) -> Arc<Enforced> {
        self.0.edition.load().enforced.clone()
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.enforced().policy.description.limits.fmt(f)
    }
}
