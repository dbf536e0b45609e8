//! The buckets that this process uses while Redis is away.
//!
//! They follow every answer from Redis, so an outage starts from what this process last knew. All the
//! limits of a connection share one map, which therefore outlives any one limiter.

use super::stored::StoredBucket;
use crate::bucket::{Operation, Status};
use crate::clock::{Clock, Stopwatch};
use crate::limiter::keyed::{Assignment, Key, Map, Plan};
use crate::limiter::named::{Digest, GivenPlans};
use crate::quota::{Quota, nanos};
use crate::wait::BucketAccess;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

pub(super) struct Fallback {
    map: Map<Digest>,
    /// It reads Unix time, so that windows open when they do in Redis.
    pub(super) clock: Clock,
    plans: GivenPlans,
}

/// One limit's way to the fallback.
pub(super) struct FallbackBuckets {
    fallback: Arc<Fallback>,
    plan: Arc<Plan>,
}

impl Fallback {
    pub(super) fn new() -> Self {
        let (date, start) = (UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());
        let clock = Clock::from_fn(move || date + start.elapsed());
        Self {
            // Every key names its own quota, so none is under this one.
            map: Map::new(Quota::total(0), Stopwatch::since_zero(clock.clone())),
            clock,
            plans: GivenPlans::new("fallback"),
        }
    }

    pub(super) fn under(self: &Arc<Self>, quota: Quota) -> FallbackBuckets {
        let plan = self.plans.visit(quota, || self.map.new_terms(quota), Arc::clone);
        FallbackBuckets { fallback: self.clone(), plan }
    }

    pub(super) fn set_max_keys(&self, keys: usize) {
        self.map.set_max_keys(keys);
    }
}

impl FallbackBuckets {
    /// A bucket that moves to this limit's quota when it is used, as it would in Redis.
    pub(super) fn key<'a>(&'a self, id: &'a Digest) -> Key<'a, Digest> {
        Key::new(&self.fallback.map, id).assigned(Assignment { plan: Some(&self.plan), edition: 0 })
    }

    /// The units that a bucket lacks of being full, or none if it is under another quota.
    pub(super) fn used(&self, id: &Digest) -> u64 {
        let key = self.key(id);
        if key.is_on_another_plan() { 0 } else { key.look().level.missing() }
    }

    /// Sets a bucket to what Redis says of it at the microsecond `now`. If Redis `is_behind` this process, that
    /// can only lower it. A look moves no bucket to its quota, here as in Redis.
    pub(super) fn follow(
        &self,
        id: &Digest,
        in_redis: Status,
        bucket: &StoredBucket,
        now: u64,
        (is_behind, is_look): (bool, bool),
    ) {
        let key = self.key(id);
        if is_look && key.is_on_another_plan() {
            return;
        }
        match bucket.pause_end.map(|end| Duration::from_micros(end.saturating_sub(now))) {
            Some(rest) if bucket.is_locked_out => {
                let now = key.stopwatch().elapsed();
                key.change_gate(&|gate| gate.locked_out(now, nanos(rest)));
            }
            Some(rest) => key.pause_for(rest),
            None if !is_behind && key.status().is_paused() => key.resume(),
            None => {}
        }
        let least = in_redis.missing.min(in_redis.capacity.saturating_mul(2));
        let moved =
            key.adjust(Operation::Owe { least, most: if is_behind { u64::MAX } else { least } });
        if let Some(slices) = bucket.slices.filter(|_| moved > 0) {
            key.set_slices(slices);
        }
    }
}
