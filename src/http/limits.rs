//! The shared handle that frameworks hold.

use super::client_bucket::{ClientBucket, Meaning, limit_named};
use super::edition::InForce;
use super::error::ControlError;
use super::sample::{AppliedLimit, applying_to};
use crate::bucket::Status;
use crate::policy::{Address, Config, ConfigError, Head, Limit, Policy};
use crate::quota::Quota;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

/// A tower layer and an actix-web middleware. Clones share their buckets, so make it once, outside
/// any closure that runs for each worker or connection.
#[derive(Clone)]
pub struct Limits(pub(super) Arc<InForce>);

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
        Ok(Self(Arc::new(InForce::new(Policy::new(config, None)?))))
    }

    /// Enforces `config` from now on, in every clone. Under a limit of the same name each client
    /// keeps its bucket, even on another plan, and its tokens follow the rule of
    /// [`RateLimiter::set_quota`](crate::RateLimiter::set_quota).
    ///
    /// A config that was read from a file keeps the closures in force, and any clock or Redis store that was set in
    /// code, but for those that it sets itself. Settings that a file could hold, such as limits, must be added again.
    ///
    /// This visits every key of a limit whose quota changed. With millions of them, call it off the
    /// async runtime.
    ///
    /// # Errors
    /// As [`new`](Self::new). The old limits then go on unchanged.
    pub fn reload(&self, config: Config) -> Result<(), ConfigError> {
        let outcome = self.0.change(|old| Policy::new(config, Some(old)));
        #[cfg(feature = "tracing")]
        match &outcome {
            Ok(()) => tracing::info!(target: "atomic_limiter", "reloaded the limits"),
            Err(error) => tracing::warn!(target: "atomic_limiter", %error, "kept the old limits"),
        }
        outcome
    }

    /// The state of every bucket, for [`restore`](Self::restore) in another process. It holds addresses,
    /// and digests of any other keys. Requests carry on meanwhile. With millions of clients, call it off
    /// the async runtime.
    ///
    /// # Errors
    /// If the buckets are in Redis, where they outlive a process anyway.
    #[cfg(feature = "serde")]
    pub fn save(&self) -> Result<Vec<u8>, crate::SnapshotError> {
        crate::policy::saving::save(&self.0.policy())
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
        self.0.change(|old| {
            crate::policy::saving::restore(old, snapshot)?;
            // Plans that are made now have the edges of the saved windows, for the clients still to come.
            Ok(Policy::new(old.to_config(), Some(old)).expect("these limits are in force already"))
        })
    }

    /// How many requests have been refused, or in shadow mode would have been.
    #[must_use]
    pub fn refused(&self) -> u64 {
        self.0.policy().reports.refusals()
    }

    /// How often [`plan_of`](Limit::plan_of) has named a plan that its limit does not have. Such a request is
    /// treated as if it had named none.
    #[must_use]
    pub fn unknown_plans(&self) -> u64 {
        self.0.policy().reports.unknown_plans()
    }

    /// One client's bucket under the limit of this name, to look at, take from, charge, refund or block. The client
    /// is its plain key or its address. A global limit has one bucket, so there the client matters only if the limit
    /// is shared fairly: a take then counts against that client's share.
    ///
    /// Under a limit per key, text that reads as an address could be either, and most calls reach both buckets. But
    /// users may choose their own names, so `take` and `charge` reach only the key's. Use
    /// [`client_at`](Self::client_at) for the address's.
    pub fn client(&self, limit: &str, client: &str) -> ClientBucket {
        ClientBucket {
            in_force: self.0.clone(),
            limit: limit.into(),
            name: Some(client.into()),
            meaning: Meaning::KeyOrAddress,
            quota: None,
        }
    }

    /// [`client`](Self::client) for one that is known only by its address.
    pub fn client_at(&self, limit: &str, address: IpAddr) -> ClientBucket {
        ClientBucket { meaning: Meaning::Address, ..self.client(limit, &address.to_string()) }
    }

    /// Short for [`client`](Self::client) and [`ClientBucket::status`].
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
    /// As for [any call on a client](ClientBucket#errors).
    pub async fn status(&self, limit: &str, client: &str) -> Result<Status, ControlError> {
        self.client(limit, client).status().await
    }

    /// [`status`](Self::status) for a client whose quota comes from a closure. See [`ClientBucket::under`].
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
        self.client(limit, client).under(quota).status().await
    }

    /// Short for [`client`](Self::client) and [`ClientBucket::reset`].
    ///
    /// # Cancel safety
    /// If the future is dropped, the reset may or may not have been made.
    ///
    /// # Errors
    /// As for [any call on a client](ClientBucket#errors).
    pub async fn reset(&self, limit: &str, client: &str) -> Result<(), ControlError> {
        self.client(limit, client).reset().await
    }

    /// Up to `count` clients of the limit of this name, from the one that has used most. Each comes with the tokens
    /// that it lacks of a full bucket. An IPv6 client is named by the first address of its prefix, if that has at most 64 bits.
    ///
    /// A bucket keeps only a digest of its key. So the [names](ClientBucket::name) of keys that no plan lists are
    /// kept apart, for the few thousand that have used most, if they are at most 256 bytes long. After a
    /// [`restore`](Self::restore), such a key has no name until its next request.
    ///
    /// This visits every client. With millions of them, call it off the async runtime.
    ///
    /// ```
    /// # use atomic_limiter::{Quota, http::*};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let limits = Limits::new(Config::new().limit(Limit::per_address("client", Quota::per_day(90))))?;
    /// limits.client("client", "192.0.2.1").take(7).await?;
    /// let (client, used) = &limits.top_clients("client", 10)?[0];
    /// assert_eq!((client.name(), *used), (Some("192.0.2.1"), 7));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If there is no such limit, it is global, or its buckets are in Redis.
    pub fn top_clients(
        &self,
        limit: &str,
        count: usize,
    ) -> Result<Vec<(ClientBucket, u64)>, ControlError> {
        let policy = self.0.policy();
        let active = limit_named(&policy, limit)?;
        let clients = active.buckets.clients().ok_or_else(|| {
            ControlError::new(format!(
                "limit {limit:?} is global or in Redis, so it has no list of clients"
            ))
        })?;
        let most = clients.most_used(count);
        let names = active.client_texts(most.iter().map(|(key, _)| *key));
        let client = |((key, used), name)| {
            (ClientBucket { name, meaning: Meaning::Held(key), ..self.client(limit, "") }, used)
        };
        Ok(most.into_iter().zip(names).map(client).collect())
    }

    /// The limits that a request from `peer` would count against, in the config's order. This takes nothing, and
    /// asks Redis nothing, so a test can check a config with it. Your closures are called as usual.
    ///
    /// ```
    /// # use atomic_limiter::{Quota, http::*};
    /// let login = Limit::per_address("login", Quota::per_hour(5)).matching(["POST /login"]);
    /// let limits = Limits::new(Config::new().limit(login))?;
    /// let request = http::Request::post("/Login/").body(())?;
    /// assert_eq!(limits.applying_to(&request, "192.0.2.1".parse()?)[0].name, "login");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn applying_to<B>(&self, request: &http::Request<B>, peer: IpAddr) -> Vec<AppliedLimit> {
        applying_to(&self.0.policy(), Head::of(request), Address::new(peer))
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
        #[cfg(feature = "redis")]
        if let Some(store) = self.0.policy().config.store() {
            return store.ping().await.map_err(|error| ControlError::new(error.to_string()));
        }
        Ok(())
    }

    /// The tokens that Redis has yet to be told of: settlements and refunds that are on their way, and use during
    /// an outage. They are lost if the process ends first, so once the server has stopped, wait for this to be zero.
    /// With the buckets in this process it always is.
    #[must_use]
    pub fn unsent(&self) -> u64 {
        #[cfg(feature = "redis")]
        if let Some(store) = self.0.policy().config.store() {
            return store.unsent();
        }
        0
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.policy().limits.iter().map(|limit| &limit.settings)).finish()
    }
}
