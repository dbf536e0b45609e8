//! Where one limit's buckets are in Redis, and under which quota.

use super::fallback::FallbackBuckets;
use super::stored::{MAX_TOKENS, StoredBucket, StoredQuota, StoredValue};
use crate::bucket::{Date, History, Level, Outlook, Scale, Status};
use crate::limiter::named::{Digest, digest};
use crate::quota::{MINUTE, Quota};

pub(super) struct Buckets {
    /// The start of each key: the store's prefix, a colon and the limit's name.
    pub(super) stem: String,
    /// The end of each key, which keeps a limit's permits apart from its tokens.
    suffix: &'static str,
    stem_digest: Digest,
    pub(super) quota: Quota,
    pub(super) stored_quota: StoredQuota,
    pub(super) scale: Scale,
    /// Set if this limit is enforced in this process during an outage.
    pub(super) local: Option<FallbackBuckets>,
}

impl Buckets {
    pub(super) fn new(
        stem: String,
        quota: Quota,
        local: Option<FallbackBuckets>,
    ) -> Result<Self, String> {
        let is_too_large = quota.count().max(quota.burst) > MAX_TOKENS && !quota.is_unlimited();
        if is_too_large || !quota.period_nanos().is_multiple_of(1_000) {
            return Err(format!(
                "{quota} is out of range for Redis, which needs a count and a burst of at most \
                 1_000_000_000_000_000, and a period in whole microseconds"
            ));
        }
        let stem_digest = digest(stem.as_bytes());
        let scale = Scale::new(quota);
        Ok(Self { stem, suffix: "", stem_digest, quota, stored_quota: quota.into(), scale, local })
    }

    /// Those that count a limit's permits. Each is a total of `limit` that no take draws on.
    pub(super) fn of_permits(stem: String, limit: u64) -> Result<Self, String> {
        if limit > MAX_TOKENS {
            return Err(format!("a limit of {limit} at once is above 1_000_000_000_000_000"));
        }
        let buckets = Self::new(stem, Quota::total(limit), None)?;
        Ok(Self { suffix: ":permits", stem_digest: !buckets.stem_digest, ..buckets })
    }

    pub(super) fn redis_key(&self, key: Digest) -> String {
        let mut text =
            String::with_capacity(self.stem.len() + ":{}".len() + 32 + self.suffix.len());
        text.push_str(&self.stem);
        text.push_str(":{");
        let digit = |place: usize| b"0123456789abcdef"[(key >> (4 * place)) as usize % 16];
        let digits: [u8; 32] = std::array::from_fn(|place| digit(31 - place));
        text.push_str(str::from_utf8(&digits).expect("they are ASCII"));
        text.push('}');
        text.push_str(self.suffix);
        text
    }

    /// Tells a key's bucket from those of every other key and limit, as its Redis key does.
    pub(super) fn bucket_id(&self, key: Digest) -> Digest {
        // Rotated, so that a key and a stem cannot swap places.
        key ^ self.stem_digest.rotate_left(1)
    }

    /// The status of a bucket at the microsecond `now`, which can say when it will have `wanted` tokens.
    pub(super) fn status(&self, value: &StoredValue, now: u64, wanted: u64) -> Status {
        let status = self.unpaused_status(value, now, wanted);
        let rest = value.bucket.pause_end.map(|end| end.saturating_sub(now).saturating_mul(1_000));
        rest.map_or(status, |rest| status.paused_for(rest, wanted))
    }

    /// [`status`](Self::status) as if there were no pause.
    pub(super) fn unpaused_status(&self, value: &StoredValue, now: u64, wanted: u64) -> Status {
        let status = self.plain_status(&value.bucket, now, wanted);
        let Some(tail) = value.tail.as_ref().filter(|_| !self.quota.is_unlimited()) else {
            return status;
        };
        let ahead = tail.stamp.saturating_sub(now).saturating_mul(1_000);
        status.behind(self.plain_status(tail, tail.stamp.max(now), wanted), ahead, wanted)
    }

    /// The same as if there were no waiters either. The bucket may be under another quota than this one.
    pub(super) fn plain_status(&self, bucket: &StoredBucket, now: u64, wanted: u64) -> Status {
        if self.quota.is_unlimited() {
            return Level::full(self.scale, 0).status();
        }
        let other = (bucket.quota != self.stored_quota).then(|| bucket.quota.to_quota()).flatten();
        let (quota, scale) = other.map_or((self.quota, self.scale), |it| (it, Scale::new(it)));
        let stamp = bucket.stamp.saturating_mul(1_000);
        let full = match quota.calendar() {
            Some(_) => {
                let date = Date { at_zero: 0, latest_minute: (stamp / MINUTE) as u32 };
                Level::full(scale.on(date), now.saturating_mul(1_000))
            }
            None => Level::full(scale, stamp),
        };
        if let Some(slices) = bucket.slices.filter(|_| full.is_sliding()) {
            let history = History::new(&full, slices);
            return Outlook { history: Some(history), ..history.level(full).into() }.status(wanted);
        }
        let period = u128::from(bucket.quota.period);
        let earned = u128::from(bucket.fraction) * u128::from(scale.token);
        let phase = if quota.is_window() {
            full.phase
        } else {
            (((earned % period) << 64) / period) as u64
        };
        let units = i128::from(bucket.left) * i128::from(scale.token) + (earned / period) as i128;
        let missing = (i128::from(scale.capacity) - units).clamp(0, i64::MAX.into());
        full.scale.status(missing as u64, phase)
    }
}
