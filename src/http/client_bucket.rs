//! One client's bucket under one limit, for an operator or a handler.

use super::edition::InForce;
use super::error::ControlError;
use crate::bucket::Status;
use crate::limiter::named::Digest;
use crate::policy::{
    ActiveLimit, BucketName, Cause, Claim, Order, Per, Policy, decide_later, take_now,
};
use crate::quota::Quota;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// One client's bucket under one limit, in this process or in Redis. It is the bucket that the client's requests
/// take from, and it follows reloads. Get one from [`Limits::client`](super::Limits::client).
///
/// ```
/// # use atomic_limiter::{Quota, http::*};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limits = Limits::new(Config::new().limit(Limit::per_address("client", Quota::per_hour(5))))?;
/// let client = limits.client("client", "192.0.2.1");
/// assert_eq!(client.take(2).await?.remaining(), 3);
/// client.block(Duration::from_secs(600)).await?;
/// assert!(client.take(1).await.unwrap_err().denied().is_some());
/// # Ok(()) }
/// ```
///
/// # Errors
/// Each call fails if there is no such limit, the client cannot be one of its clients, or the store gives no
/// answer. If a closure gives the client's quota, then `status`, `take`, `charge` and `refund` need
/// [`under`](Self::under).
///
/// In a Redis outage, the outage policy answers for `status`, `take` and `charge`. The other calls reach only this
/// replica's local bucket and then fail, so make them again afterwards.
///
/// # Cancel safety
/// Dropping the future of `status` or `take` costs nothing. Any other call may or may not have been made.
#[derive(Clone)]
#[must_use]
pub struct ClientBucket {
    pub(super) in_force: Arc<InForce>,
    pub(super) limit: String,
    pub(super) name: Option<String>,
    pub(super) meaning: Meaning,
    pub(super) quota: Option<Quota>,
}

/// Which bucket a client's name stands for.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    KeyOrAddress,
    Address,
    /// The one that is held under this digest, whose name may not be known.
    Held(Digest),
}

impl ClientBucket {
    /// Gives the quota of a client who gets it from [`quota_of`](super::Limit::quota_of) or
    /// [`plan_of`](super::Limit::plan_of). The calls then act as a request under that quota would.
    pub fn under(self, quota: Quota) -> Self {
        Self { quota: Some(quota), ..self }
    }

    /// The client's key or address. **It may be an API key,** so take care where you write it. It is `None` only
    /// for one from [`top_clients`](super::Limits::top_clients) whose key is no longer known.
    #[must_use]
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// What a request would find. This changes nothing.
    ///
    /// # Errors
    /// As for [every call](Self#errors).
    pub async fn status(&self) -> Result<Status, ControlError> {
        let policy = self.in_force.policy();
        let (limit, buckets) = self.find_with_quota(&policy)?;
        let mut statuses = Vec::new();
        for bucket in buckets {
            statuses.push(limit.buckets.look(&bucket, 0).await.map_err(ControlError::new)?);
        }
        Ok(statuses.into_iter().min_by_key(Status::remaining).expect("a client has a bucket"))
    }

    /// Takes `n` tokens as a request would, but from this limit alone. So it waits for up to the limit's
    /// `max_delay`, a refusal starts its `block` and is counted, and a shadow refuses nothing. It holds no permit.
    ///
    /// # Errors
    /// If the limit refuses, and [`ControlError::denied`] then has its answer. Otherwise as for
    /// [every call](Self#errors).
    pub async fn take(&self, n: u64) -> Result<Status, ControlError> {
        let policy = self.in_force.policy();
        let (limit, buckets) = self.find_with_quota(&policy)?;
        let mut claim = Claim::default();
        claim.add(buckets[0], n);
        claim.confirm(limit);
        let verdict = match take_now(&policy, &mut claim) {
            Some(verdict) => verdict,
            None => decide_later(&policy, &mut claim).await,
        };
        if let Some(cause) = verdict.err().filter(|cause| !policy.refusal(cause).is_shadow()) {
            return Err(match *cause {
                Cause::Rate(_, denied) => ControlError::of_refusal(denied),
                _ => ControlError::new(policy.refusal(&cause).message().into()),
            });
        }
        match claim.statuses().next().map(|(_, status)| *status) {
            Some(status) => Ok(status),
            None => self.status().await,
        }
    }

    /// Charges for work that is already done. The bucket may go into debt by up to one burst.
    ///
    /// # Errors
    /// As for [every call](Self#errors).
    pub async fn charge(&self, n: u64) -> Result<(), ControlError> {
        let policy = self.in_force.policy();
        let (limit, buckets) = self.find_with_quota(&policy)?;
        limit.obey(&buckets[0], Order::Charge(n)).await.map_err(ControlError::new)
    }

    /// Gives `n` tokens back, stopping at the burst. A block goes on until you [`unblock`](Self::unblock) the client.
    ///
    /// # Errors
    /// As for [every call](Self#errors).
    pub async fn refund(&self, n: u64) -> Result<(), ControlError> {
        let policy = self.in_force.policy();
        obey(self.find_with_quota(&policy)?, Order::Refund(n)).await
    }

    /// Refuses the client for this long, or for as long as it is blocked already if that is longer. Unlike the
    /// block that a refusal starts, no refund ends it. A shadow only reports it, as it does any refusal.
    ///
    /// # Errors
    /// If the client is `unlimited`, since such a one is never refused, or is new and no key can make room for it.
    /// Otherwise as for [every call](Self#errors).
    pub async fn block(&self, duration: Duration) -> Result<(), ControlError> {
        let policy = self.in_force.policy();
        let (limit, buckets) = self.find(&policy)?;
        let is_unlimited =
            |it: &BucketName| !needs_quota(limit, it) && limit.quota_of(it).is_unlimited();
        if buckets.iter().all(is_unlimited) {
            return Err(self.error("is unlimited for that client, so a block would do nothing"));
        }
        if limit.is_fair() && self.name.as_deref().is_some_and(|name| !name.is_empty()) {
            return Err(self.error(
                "has one bucket for all its clients, so a block would stop them all; name none",
            ));
        }
        obey((limit, buckets), Order::Pause(duration)).await
    }

    /// Ends any block now. Unlike [`reset`](Self::reset), it gives no tokens.
    ///
    /// # Errors
    /// As for [every call](Self#errors).
    pub async fn unblock(&self) -> Result<(), ControlError> {
        obey(self.find(&self.in_force.policy())?, Order::Resume).await
    }

    /// Fills the bucket, and ends any block. A limit with a target latency goes back to its quota's rate.
    ///
    /// # Errors
    /// As for [every call](Self#errors).
    pub async fn reset(&self) -> Result<(), ControlError> {
        obey(self.find(&self.in_force.policy())?, Order::Reset).await
    }

    /// A key's bucket comes before an address's.
    fn find<'a>(
        &self,
        policy: &'a Policy,
    ) -> Result<(&'a ActiveLimit, Vec<BucketName>), ControlError> {
        let limit = limit_named(policy, &self.limit)?;
        if self.quota.is_some() && limit.settings.per == Per::Global {
            return Err(self.error("is global, so it has only its own quota"));
        }
        let named = self.name.as_deref().map_or(Ok(Vec::new()), |name| limit.buckets_of(name));
        let mut buckets = match self.meaning {
            Meaning::KeyOrAddress => named.map_err(ControlError::new)?,
            Meaning::Address => named.map_err(ControlError::new)?.pop().into_iter().collect(),
            Meaning::Held(key) => {
                let listed = named.into_iter().flatten().find(|it| it.key == key);
                vec![listed.unwrap_or(limit.bucket(key))]
            }
        };
        buckets.iter_mut().for_each(|bucket| bucket.quota = self.quota);
        Ok((limit, buckets))
    }

    fn find_with_quota<'a>(
        &self,
        policy: &'a Policy,
    ) -> Result<(&'a ActiveLimit, Vec<BucketName>), ControlError> {
        let (limit, buckets) = self.find(policy)?;
        if needs_quota(limit, &buckets[0]) {
            return Err(self.error(
                "gets a client's quota from a closure, so pass that quota to status_under or to \
                 ClientBucket::under",
            ));
        }
        Ok((limit, buckets))
    }

    fn error(&self, cause: &str) -> ControlError {
        ControlError::new(format!("limit {:?} {cause}", self.limit))
    }
}

pub(super) fn limit_named<'a>(
    policy: &'a Policy,
    name: &str,
) -> Result<&'a ActiveLimit, ControlError> {
    let unknown = || ControlError::new(format!("there is no limit named {name:?}"));
    policy.limit(name.trim()).ok_or_else(unknown)
}

/// Whether only the program knows which quota a bucket is under, and has not said.
fn needs_quota(limit: &ActiveLimit, bucket: &BucketName) -> bool {
    bucket.quota.is_none() && limit.settings.takes_quota_from_code(bucket.plan > 0)
}

/// Each bucket is given the order even if one fails, since an outage's local buckets still obey.
async fn obey(
    (limit, buckets): (&ActiveLimit, Vec<BucketName>),
    order: Order,
) -> Result<(), ControlError> {
    let mut outcome = Ok(());
    for bucket in buckets {
        outcome = outcome.and(limit.obey(&bucket, order).await);
    }
    outcome.map_err(ControlError::new)
}

impl fmt::Debug for ClientBucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBucket").field("limit", &self.limit).finish_non_exhaustive()
    }
}
