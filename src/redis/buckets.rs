//! Where one limit's buckets are in Redis, and under which quota.

use super::fallback::LocalBuckets;
use crate::bucket::{Scale, Status};
use crate::limiter::named::{Digest, digest};
use crate::quota::Quota;

/// Lua's numbers are exact to 2^53, which leaves room to add a few of these.
pub(super) const MAX_TOKENS: u64 = 1_000_000_000_000_000;

pub(super) struct Buckets {
    /// The start of each key: the store's prefix, a colon and the limit's name.
    pub(super) stem: String,
    stem_digest: Digest,
    pub(super) quota: Quota,
    pub(super) scale: Scale,
    /// Set if this limit is enforced in this process during an outage.
    pub(super) local: Option<LocalBuckets>,
}

impl Buckets {
    pub(super) fn new(
        stem: String,
        quota: Quota,
        local: Option<LocalBuckets>,
    ) -> Result<Self, String> {
        if quota.count().max(quota.burst) > MAX_TOKENS
            || !quota.period_nanos().is_multiple_of(1_000)
        {
            return Err(format!(
                "{quota} is out of range for Redis, which needs a count and a burst of at most \
                 1_000_000_000_000_000, and a period in whole microseconds"
            ));
        }
        let stem_digest = digest(stem.as_bytes());
        Ok(Self { stem, stem_digest, quota, scale: Scale::new(quota), local })
    }

    pub(super) fn redis_key(&self, key: Digest) -> String {
        format!("{}:{{{key:032x}}}", self.stem)
    }

    /// Tells a key's bucket from those of every other key and limit, as its Redis key does.
    pub(super) fn bucket_id(&self, key: Digest) -> Digest {
        // Rotated, so that a key and a stem cannot swap places.
        key ^ self.stem_digest.rotate_left(1)
    }

    /// The status of a bucket that has `left` tokens, and `numerator` over the period of another, at
    /// the time `now` on the server's clock. In debt, `left` is negative.
    pub(super) fn status(&self, left: i64, numerator: u64, now: u64) -> Status {
        let (scale, period) = (self.scale, u128::from(self.quota.period_nanos() / 1_000));
        let earned = u128::from(numerator) * u128::from(scale.token);
        let phase = if self.quota.is_fixed_window() {
            u128::from(now) % period * 1_000
        } else {
            ((earned % period) << 64) / period
        };
        let units = i128::from(left) * i128::from(scale.token) + (earned / period) as i128;
        let missing = (i128::from(scale.capacity) - units).clamp(0, i64::MAX.into());
        scale.status(missing as u64, phase as u64)
    }
}
