//! The shared handle that frameworks hold.

use super::request::Head;
use super::rules::Rules;
use super::ticket::Ticket;
use super::{Config, ConfigError, Limit};
use crate::Quota;
use crate::sync::{AtomicU64, Mutex, locked};
use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A tower layer and an actix-web middleware. Clones share their buckets, so make it once, outside
/// any closure that runs for each worker or connection.
#[derive(Clone)]
pub struct Limits(Arc<Shared>);

struct Shared {
    rules: ArcSwap<Rules>,
    reloading: Mutex<()>,
    /// A statistic, so `Relaxed` is enough.
    refused: CachePadded<AtomicU64>,
}

impl Limits {
    /// Gives each client address its own bucket of `quota`. The limit is named after the quota.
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
        let rules = ArcSwap::from_pointee(Rules::new(config, None).map_err(ConfigError)?);
        Ok(Self(Arc::new(Shared {
            rules,
            reloading: Mutex::new(()),
            refused: CachePadded::default(),
        })))
    }

    /// Enforces `config` from now on, in every clone. Under a limit of the same name each client
    /// keeps its tokens, cut to the new burst, as does a listed key that changes plan.
    ///
    /// This visits every key of a limit whose quota changed. With millions of them, call it off the
    /// async runtime.
    ///
    /// # Errors
    /// As [`new`](Self::new). The old limits then go on unchanged.
    pub fn reload(&self, config: Config) -> Result<(), ConfigError> {
        let _one_at_a_time = locked(self.0.reloading.lock());
        let old = self.0.rules.load_full();
        let new = Rules::new(config, Some(&old)).map_err(ConfigError)?;
        new.take_over(&old);
        self.0.rules.store(Arc::new(new));
        Ok(())
    }

    /// How many requests have been refused, or in shadow mode would have been.
    pub fn refused(&self) -> u64 {
        self.0.refused.load(Relaxed)
    }

    pub(super) fn count_refusal(&self) {
        self.0.refused.fetch_add(1, Relaxed);
    }

    pub(super) fn decide(&self, head: Head<'_>, peer: Option<IpAddr>) -> Ticket {
        Ticket::new(self, self.0.rules.load_full(), head, peer)
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.rules.load().rules.iter().map(|rule| &rule.limit)).finish()
    }
}
