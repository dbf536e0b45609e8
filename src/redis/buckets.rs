//! Where one limit's buckets are in Redis, and under which quota.

use super::error::RedisError;
use super::store::RedisStore;
use crate::bucket::Scale;
use crate::limiter::named::{check_name, digest};
use crate::quota::Quota;

/// Lua's numbers are exact to 2^53, which leaves room to add a few of these.
const MAX_TOKENS: u64 = 1_000_000_000_000_000;

pub(crate) struct Buckets {
    pub(super) store: RedisStore,
    pub(super) name: String,
    pub(super) quota: Quota,
    /// Turns the script's answers into a [`Status`](crate::Status).
    pub(super) scale: Scale,
}

impl Buckets {
    pub(crate) fn new(store: &RedisStore, name: &str, quota: Quota) -> Result<Self, RedisError> {
        check(store, name, quota).map_err(RedisError::Invalid)?;
        Ok(Self { store: store.clone(), name: name.into(), quota, scale: Scale::new(quota) })
    }

    pub(super) fn redis_key(&self, key: &[u8]) -> String {
        format!("{}:{}:{{{:032x}}}", self.store.prefix, self.name, digest(key))
    }
}

fn check(store: &RedisStore, name: &str, quota: Quota) -> Result<(), String> {
    check_name(name)?;
    if store.prefix.contains(['{', '}']) {
        return Err(format!("the prefix {:?} may not contain braces", store.prefix));
    }
    if store.timeout.is_zero() {
        return Err("the Redis timeout must be more than zero".into());
    }
    if quota.count().max(quota.burst) > MAX_TOKENS || !quota.period_nanos().is_multiple_of(1_000) {
        return Err(format!(
            "{quota} is out of range for Redis, which needs a count and a burst of at most \
             1_000_000_000_000_000, and a period in whole microseconds"
        ));
    }
    Ok(())
}
