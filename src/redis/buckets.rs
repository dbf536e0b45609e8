//! Where one limit's buckets are in Redis, and under which quota.

use super::fallback::LocalBuckets;
use crate::bucket::{History, Level, Scale, Slices, Status};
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

/// A bucket as the script reports it.
#[derive(Clone, Copy)]
pub(super) struct Report {
    /// The microsecond on the server's clock.
    pub(super) time: u64,
    /// The whole tokens left. In debt it is negative.
    pub(super) left: i64,
    /// The fraction of another token, over the period in microseconds.
    pub(super) numerator: u64,
    pub(super) slices: Option<Slices>,
    /// The nanoseconds that are left of a pause.
    pub(super) pause: Option<u64>,
}

impl Buckets {
    pub(super) fn new(
        stem: String,
        quota: Quota,
        local: Option<LocalBuckets>,
    ) -> Result<Self, String> {
        let is_too_large = quota.count().max(quota.burst) > MAX_TOKENS && !quota.is_unlimited();
        if is_too_large || !quota.period_nanos().is_multiple_of(1_000) {
            return Err(format!(
                "{quota} is out of range for Redis, which needs a count and a burst of at most \
                 1_000_000_000_000_000, and a period in whole microseconds"
            ));
        }
        if matches!(quota.shape, crate::quota::Shape::Calendar { edges, .. } if edges.day > 1 || edges.minute > 0)
        {
            return Err(format!("{quota} does not work in Redis yet"));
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

    /// The status of a bucket, which can say when it will have `wanted` tokens.
    pub(super) fn status(&self, report: &Report, wanted: u64) -> Status {
        let status = self.unpaused_status(report, wanted);
        report.pause.map_or(status, |rest| status.paused_for(rest, wanted))
    }

    fn unpaused_status(&self, report: &Report, wanted: u64) -> Status {
        let (scale, period) = (self.scale, u128::from(self.quota.period_nanos() / 1_000));
        let full = Level::full(scale, report.time.saturating_mul(1_000));
        if self.quota.is_unlimited() {
            return full.status();
        }
        if let Some(slices) = report.slices {
            return History::new(&full, slices).level(full, wanted).status();
        }
        let earned = u128::from(report.numerator) * u128::from(scale.token);
        let phase = if self.quota.is_fixed_window() {
            full.phase
        } else {
            (((earned % period) << 64) / period) as u64
        };
        let units = i128::from(report.left) * i128::from(scale.token) + (earned / period) as i128;
        let missing = (i128::from(scale.capacity) - units).clamp(0, i64::MAX.into());
        scale.status(missing as u64, phase)
    }
}
