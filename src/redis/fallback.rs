//! The buckets that this process uses while Redis is away.
//!
//! They follow every answer from Redis, so an outage starts from what this process last knew. All the
//! limits of a connection share one map, which therefore outlives any one limiter.
//!
//! If the store knows how many replicas there are, these buckets have a part of the quota. Each is then as full, in
//! proportion, as the one in Redis.

use super::nudges::Nudges;
use super::stored::StoredBucket;
use crate::bucket::{Operation, Scale, Status};
use crate::clock::{Clock, Stopwatch};
use crate::limiter::keyed::{Assignment, Key, Map, Plan};
use crate::limiter::named::{Digest, GivenPlans};
use crate::quota::{Quota, Shape, nanos};
use crate::wait::BucketAccess;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

pub(super) struct Fallback {
    map: Map<Digest>,
    /// It reads Unix time, so that windows open when they do in Redis.
    pub(super) clock: Clock,
    plans: GivenPlans,
    pub(super) nudges: Arc<Nudges>,
}

/// One limit's way to the fallback.
pub(super) struct FallbackBuckets {
    fallback: Arc<Fallback>,
    plan: Arc<Plan>,
    /// The units in the burst of the whole quota.
    whole: u64,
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
            nudges: Nudges::new().into(),
        }
    }

    pub(super) fn under(self: &Arc<Self>, quota: Quota, replicas: u64) -> FallbackBuckets {
        let share = share_of(quota, replicas);
        let plan = self.plans.visit(share, || self.map.new_terms(share), Arc::clone);
        FallbackBuckets { fallback: self.clone(), plan, whole: Scale::new(quota).capacity }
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

    /// The units of the whole quota that a bucket lacked of being full before its latest `taken` tokens. There are
    /// none if it is under another quota.
    pub(super) fn used(&self, id: &Digest, taken: u64) -> u64 {
        let key = self.key(id);
        let Scale { token, capacity, .. } = self.plan.terms.scale;
        let missing = if key.is_on_another_plan() { 0 } else { key.look().level.missing() };
        in_proportion(missing.saturating_sub(taken.saturating_mul(token)), self.whole, capacity)
    }

    /// An error is the cause of a take that can never pass here.
    pub(super) fn check_fits(&self, n: u64) -> Result<(), String> {
        let burst = self.plan.terms.quota.burst;
        let cause =
            || format!("a take of {n} is above this replica's part of the burst, which is {burst}");
        if n <= burst { Ok(()) } else { Err(cause()) }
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
        // Those who wait here because of an outage can go back to the line in Redis.
        if key.has_line() {
            self.fallback.nudges.nudge(*id);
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
        let share = |units| in_proportion(units, self.plan.terms.scale.capacity, self.whole);
        let least = share(in_redis.missing.min(in_redis.capacity.saturating_mul(2)));
        let moved =
            key.adjust(Operation::Owe { least, most: if is_behind { u64::MAX } else { least } });
        if let Some(mut slices) = bucket.slices.filter(|_| moved > 0) {
            // Their sums from the oldest are rounded, and not each slice. The current one has all that is left.
            let mut sum = 0;
            for tokens in slices[1..].iter_mut().rev() {
                let earlier = share(sum);
                sum += *tokens;
                *tokens = share(sum) - earlier;
            }
            slices[0] = least.saturating_sub(share(sum));
            key.set_slices(slices);
        }
    }
}

/// One replica's part of a number of tokens or permits. It is rounded down, but never to nothing.
pub(super) fn part_of(whole: u64, replicas: u64) -> u64 {
    (whole / replicas).max(whole.min(1))
}

/// One replica's part of a quota. A steady rate is divided exactly, unless its period would then be too long.
fn share_of(quota: Quota, replicas: u64) -> Quota {
    let part = |whole| part_of(whole, replicas);
    let checked = |shape| Quota { shape, ..quota }.try_burst(part(quota.burst)).ok();
    let share = match quota.shape {
        _ if replicas == 1 => None,
        Shape::Steady { count, period } => {
            checked(Shape::Steady { count, period: period.saturating_mul(replicas) })
                .or_else(|| checked(Shape::Steady { count: part(count), period }))
        }
        Shape::Window { count, period } => checked(Shape::Window { count: part(count), period }),
        Shape::Sliding { count, period } => checked(Shape::Sliding { count: part(count), period }),
        Shape::Calendar { count, edges } => checked(Shape::Calendar { count: part(count), edges }),
        Shape::Total | Shape::Unlimited => None,
    };
    share.unwrap_or(quota)
}

/// The units that are to `capacity` as so many are to `of_capacity`, rounded up.
fn in_proportion(units: u64, capacity: u64, of_capacity: u64) -> u64 {
    if capacity == of_capacity {
        return units;
    }
    (u128::from(units) * u128::from(capacity)).div_ceil(of_capacity.max(1).into()) as u64
}
