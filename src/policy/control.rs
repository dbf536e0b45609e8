//! What an operator can do to one client's bucket.

use super::address::Address;
use super::engine::Policy;
use super::limit::{BucketName, Per, without_bearer};
use crate::bucket::Status;
use crate::limiter::named::digest;
use crate::quota::Quota;
use std::fmt;

/// Why [`Limits`](crate::http::Limits) could not show or reset a bucket, or reach its store. The message
/// names the cause, and holds no key or password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlError(String);

impl Policy {
    pub(crate) async fn status(
        &self,
        limit: &str,
        client: &str,
        quota: Option<Quota>,
    ) -> Result<Status, ControlError> {
        let (buckets, mut emptiest) = (self.buckets_of(limit, client)?, None::<Status>);
        let described = &self.description.limits[buckets[0].limit];
        let is_listed = buckets[0].plan > 0;
        if quota.is_some() && described.per == Per::Global {
            return Err(ControlError(format!(
                "limit {limit:?} is global, so it has only its own quota"
            )));
        } else if quota.is_none()
            && (described.has_quota_of || (described.has_plan_of && !is_listed))
        {
            let cause = "gets a client's quota from a closure, so pass that quota to status_under";
            return Err(ControlError(format!("limit {limit:?} {cause}")));
        }
        for bucket in buckets {
            let status =
                self.store.look(&BucketName { quota, ..bucket }, 0).await.map_err(ControlError)?;
            emptiest =
                emptiest.filter(|so_far| so_far.remaining() <= status.remaining()).or(Some(status));
        }
        Ok(emptiest.expect("a client has a bucket"))
    }

    pub(crate) async fn reset(&self, limit: &str, client: &str) -> Result<(), ControlError> {
        for bucket in self.buckets_of(limit, client)? {
            self.store.reset(&bucket).await.map_err(ControlError)?;
        }
        Ok(())
    }

    pub(crate) async fn ping(&self) -> Result<(), ControlError> {
        self.store.ping().await.map_err(ControlError)
    }

    pub(crate) fn unsent(&self) -> u64 {
        self.store.unsent()
    }

    /// The bucket of a client, given as plain text. Under a limit per key, text that reads as an address
    /// could be either, so it has two.
    fn buckets_of(&self, name: &str, client: &str) -> Result<Vec<BucketName>, ControlError> {
        let limit = self.place_of(name.trim());
        let limit =
            limit.ok_or_else(|| ControlError(format!("there is no limit named {name:?}")))?;
        let bucket = |plan, key| BucketName { limit, plan, quota: None, key };
        let address =
            client.trim().parse().ok().map(|it| bucket(0, self.address_key(Address::new(it))));
        let described = &self.description.limits[limit];
        let key = match described.per {
            Per::Global => return Ok(vec![bucket(0, 0)]),
            Per::Address => {
                let cause = || format!("limit {name:?} is per address, so it needs an IP address");
                return address.map(|it| vec![it]).ok_or_else(|| ControlError(cause()));
            }
            Per::ApiKey(_) => digest(without_bearer(client).as_bytes()),
            Per::Key => digest(client.as_bytes()),
        };
        if let Some(plan) = self.lookups.plans[limit].by_key.get(&key) {
            return Ok(vec![bucket(*plan, key)]);
        }
        let may_be_key =
            described.per == Per::Key || described.has_plan_of || described.has_quota_of;
        let buckets: Vec<_> =
            may_be_key.then(|| bucket(0, key)).into_iter().chain(address).collect();
        if buckets.is_empty() {
            return Err(ControlError(format!(
                "no plan of limit {name:?} lists that key, and it is not an address"
            )));
        }
        Ok(buckets)
    }
}

impl fmt::Display for ControlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ControlError {}
