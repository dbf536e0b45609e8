//! The buckets that this process uses while Redis is away.
//!
//! They follow every answer from Redis, so an outage starts from what this process last knew. All the
//! limits of a connection share one map, which therefore outlives any one limiter.

use super::buckets::Report;
use crate::bucket::{Status, Update};
use crate::clock::{Clock, Stopwatch};
use crate::limiter::keyed::{Class, Key, Map, Plan};
use crate::limiter::named::{Classes, Digest};
use crate::quota::{Quota, nanos};
use crate::sync::AtomicU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// In nanoseconds.
const JITTER: u64 = 10_000_000;

pub(super) struct Fallback {
    map: Map<Digest>,
    /// It reads Unix time, so that windows open when they do in Redis.
    clock: Clock,
    classes: Classes,
    /// When all that was taken in outages will have refilled. It guards no other data.
    in_use_until: AtomicU64,
}

/// One limit's way to the fallback.
pub(super) struct LocalBuckets {
    fallback: Arc<Fallback>,
    class: Arc<Class>,
}

impl Fallback {
    pub(super) fn new() -> Self {
        let (date, start) = (UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());
        let clock = Clock::from_fn(move || date + start.elapsed());
        Self {
            // Every key names its own quota, so none is under this one.
            map: Map::new(Quota::total(0), Stopwatch::since_zero(clock.clone())),
            clock,
            classes: Classes::new("fallback"),
            in_use_until: AtomicU64::new(0),
        }
    }

    pub(super) fn under(self: &Arc<Self>, quota: Quota) -> LocalBuckets {
        let class = self.classes.visit(quota, || self.map.count_change(), Arc::clone);
        LocalBuckets { fallback: self.clone(), class }
    }

    #[cfg(feature = "_http")]
    pub(super) fn set_max_keys(&self, keys: usize) {
        self.map.set_max_keys(keys);
    }
}

impl LocalBuckets {
    /// A bucket that moves to this limit's quota when it is used, as it would in Redis.
    pub(super) fn key<'a>(&'a self, id: &'a Digest) -> Key<'a, Digest> {
        Key::new(&self.fallback.map, id).on_plan(Plan { class: Some(&self.class), edition: 0 })
    }

    /// Notes that tokens are about to be taken which Redis will not know of.
    pub(super) fn note_use(&self) {
        if self.class.terms.quota.is_unlimited() {
            return;
        }
        let refill_time = self.class.terms.quota.refill_time().unwrap_or(u64::MAX);
        let until = nanos(self.fallback.clock.now()).saturating_add(refill_time);
        self.fallback.in_use_until.fetch_max(until, Relaxed);
    }

    /// Sets a bucket to what Redis says of it. After an outage that can only lower it, or else each
    /// new outage would hand out the same tokens again.
    pub(super) fn follow(&self, id: &Digest, in_redis: Status, report: &Report) {
        // Each answer has a slightly different end, and storing a key again for each would be slow.
        let known = || self.key(id).status().rest_of_pause().unwrap_or(0);
        if let Some(rest) = report.pause.filter(|rest| *rest > known().saturating_add(JITTER)) {
            self.key(id).pause_for(Duration::from_nanos(rest));
        }
        let in_use_until = self.fallback.in_use_until.load(Relaxed);
        let owed = in_redis.missing.min(in_redis.capacity.saturating_mul(2));
        let outcome = self.key(id).adjust(|level| {
            let may_rise = level.elapsed >= in_use_until;
            let changes = owed > level.missing() || (may_rise && owed < level.missing());
            changes.then_some((level.owing(owed as i64), ()))
        });
        if let (Ok(_), Some(slices)) = (outcome, report.slices) {
            self.key(id).set_slices(slices);
        }
    }
}
