//! Metrics, labelled by a limit's name and never by a client's key.

use super::description::Description;
use super::refusal::Refusal;
use super::store::Store;
use metrics::{Counter, Gauge, counter, gauge};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(super) struct Meters {
    /// Each limit's name and handles. They are registered at its first request, so the recorder may
    /// be installed after the limits are made.
    limits: Vec<(String, OnceLock<Handles>)>,
    /// Counting keys visits each plan, so with many of those only one request in so many does it.
    requests_per_count: u32,
    shadow: bool,
}

struct Handles {
    admitted: Counter,
    refused: Counter,
    overflowed: Counter,
    keys: Gauge,
    /// What `keys` and `overflowed` last showed, so that most requests write neither.
    shown: (AtomicU64, AtomicU64),
}

impl Meters {
    pub(super) fn new(description: &Description) -> Self {
        let limits = description.limits.iter().map(|limit| (limit.name.clone(), OnceLock::new()));
        let plans = description.limits.iter().map(|limit| limit.plans.len()).max().unwrap_or(0);
        Self {
            limits: limits.collect(),
            requests_per_count: (plans / 8) as u32,
            shadow: description.shadow,
        }
    }

    #[inline]
    pub(super) fn admitted(&self, limit: usize, store: &dyn Store) {
        self.handles(limit, store).admitted.increment(1);
    }

    pub(super) fn refused(&self, refusal: &Refusal, store: &dyn Store) {
        match refusal.bucket() {
            Some(bucket) => self.handles(bucket.limit, store).refused.increment(1),
            None => self.refusals(refusal.limit()).increment(1),
        }
    }

    fn refusals(&self, label: &str) -> Counter {
        let (limit, shadow) = (label.to_owned(), self.shadow.to_string());
        counter!("atomic_limiter_refused_total", "limit" => limit, "shadow" => shadow)
    }

    /// Also brings the counts of keys up to date.
    #[inline]
    fn handles(&self, limit: usize, store: &dyn Store) -> &Handles {
        let (name, handles) = &self.limits[limit];
        let handles = handles.get_or_init(|| Handles {
            admitted: counter!("atomic_limiter_admitted_total", "limit" => name.clone()),
            refused: self.refusals(name),
            overflowed: counter!("atomic_limiter_overflowed_total", "limit" => name.clone()),
            keys: gauge!("atomic_limiter_keys", "limit" => name.clone()),
            shown: (AtomicU64::new(u64::MAX), AtomicU64::new(0)),
        });
        if self.requests_per_count > 1 && fastrand::u32(..self.requests_per_count) > 0 {
            return handles;
        }
        let ((keys, overflowed), shown) = (store.key_counts(limit), &handles.shown);
        if (keys, overflowed) != (shown.0.load(Relaxed), shown.1.load(Relaxed)) {
            shown.0.store(keys, Relaxed);
            shown.1.store(overflowed, Relaxed);
            handles.keys.set(keys as f64);
            handles.overflowed.absolute(overflowed);
        }
        handles
    }
}
