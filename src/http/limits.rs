//! The shared handle that frameworks hold.

use super::config::Config;
use super::limit::Limit;
use super::request::Head;
use super::ticket::{Enforced, Ticket};
use crate::policy::{ConfigError, Outcome};
use crate::quota::Quota;
use crate::sync::{Mutex, locked};
use arc_swap::ArcSwap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

/// A tower layer and an actix-web middleware. Clones share their buckets, so make it once, outside
/// any closure that runs for each worker or connection.
#[derive(Clone)]
pub struct Limits(Arc<Shared>);

struct Shared {
    enforced: ArcSwap<Enforced>,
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
    /// If it has no limit, or a name, plan or network in it is wrong.
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        let enforced =
            ArcSwap::from_pointee(Enforced::new(config.description, config.hooks, None)?);
        Ok(Self(Arc::new(Shared { enforced, reloading: Mutex::new(()) })))
    }

    /// Enforces `config` from now on, in every clone. Under a limit of the same name each client
    /// keeps its bucket, even on another plan, and its tokens follow the rule of
    /// [`RateLimiter::set_quota`](crate::RateLimiter::set_quota).
    ///
    /// This visits every key of a limit whose quota changed. With millions of them, call it off the
    /// async runtime.
    ///
    /// # Errors
    /// As [`new`](Self::new). The old limits then go on unchanged.
    pub fn reload(&self, config: Config) -> Result<(), ConfigError> {
        let _one_at_a_time = locked(self.0.reloading.lock());
        let old = self.0.enforced.load_full();
        let new = Enforced::new(config.description, config.hooks, Some(&old))?;
        self.0.enforced.store(Arc::new(new));
        Ok(())
    }

    /// The state of every bucket, for [`restore`](Self::restore) in another process. It holds addresses,
    /// and digests of any other keys. Requests carry on meanwhile. With millions of clients, call it off
    /// the async runtime.
    ///
    /// # Errors
    /// If the buckets are in Redis, where they outlive a process anyway.
    #[cfg(feature = "serde")]
    pub fn save(&self) -> Result<Vec<u8>, crate::SnapshotError> {
        self.0.enforced.load_full().policy.save()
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
        let old = self.0.enforced.load_full();
        old.policy.restore(snapshot)?;
        // Plans that are made now have the edges of the saved windows, for the clients still to come.
        let new = Enforced::new(old.policy.description.clone(), old.hooks.clone(), Some(&old));
        self.0.enforced.store(Arc::new(new.expect("these limits are in force already")));
        Ok(())
    }

    /// How many requests have been refused, or in shadow mode would have been.
    #[must_use]
    pub fn refused(&self) -> u64 {
        self.0.enforced.load().policy.refused()
    }

    pub(super) fn decide(&self, head: Head<'_>, peer: Option<IpAddr>) -> Outcome<Ticket> {
        self.0.enforced.load_full().decide(head, peer)
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.enforced.load().policy.description.limits.fmt(f)
    }
}
