//! One limit's metrics, labelled by its name and never by a client's key.
//!
//! An exporter may drop a series that has been idle, and a handle to that series then counts for nothing. So no
//! handle is kept, and each count asks the recorder for its series.

use super::config::Config;
use super::limit::Limit;
use super::refusal::Refusal;
use crate::limiter::named::Clients;
use metrics::{Key, Label, Level, Metadata, with_recorder};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static METADATA: Metadata<'static> =
    Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

/// Counts of keys that have not changed are shown again after so many nanoseconds, in case they were dropped.
const SHOW_AGAIN: u64 = 10_000_000;

pub(super) struct Meters {
    admitted: Key,
    refused: Key,
    overflowed: Key,
    keys: Key,
    /// What `keys` and `overflowed` last showed, and when, so that most requests write neither. They are
    /// statistics, so `Relaxed` is enough.
    shown_keys: AtomicU64,
    shown_overflowed: AtomicU64,
    shown_at: AtomicU64,
    /// Whether its buckets' clock is known to keep real time, as the exporter's does.
    has_real_time: bool,
    /// Counting keys visits each plan, so with many of those only one request in so many does it.
    requests_per_count: u32,
}

impl Meters {
    pub(super) fn new(limit: &Limit, config: &Config) -> Self {
        let key = |name| Key::from_parts(name, vec![Label::new("limit", limit.name.clone())]);
        Self {
            admitted: key("atomic_limiter_admitted_total"),
            refused: refusals(&limit.name, config.shadow),
            overflowed: key("atomic_limiter_overflowed_total"),
            keys: key("atomic_limiter_keys"),
            shown_keys: u64::MAX.into(),
            shown_overflowed: 0.into(),
            shown_at: 0.into(),
            has_real_time: config.from_code.clock.is_none(),
            requests_per_count: (limit.plans.len() / 8) as u32,
        }
    }

    /// `time` is that of the take, on its bucket's clock.
    #[inline]
    pub(super) fn admitted(&self, time: u64, clients: Option<&Clients>) {
        with_recorder(|recorder| recorder.register_counter(&self.admitted, &METADATA).increment(1));
        let is_stale = time.abs_diff(self.shown_at.load(Relaxed)) > SHOW_AGAIN;
        if is_stale {
            self.shown_at.store(time, Relaxed);
        }
        self.count_keys(clients, is_stale || !self.has_real_time);
    }

    pub(super) fn refused(&self, clients: Option<&Clients>) {
        with_recorder(|recorder| recorder.register_counter(&self.refused, &METADATA).increment(1));
        self.count_keys(clients, false);
    }

    #[inline]
    fn count_keys(&self, clients: Option<&Clients>, is_stale: bool) {
        if !is_stale && self.requests_per_count > 1 && fastrand::u32(..self.requests_per_count) > 0
        {
            return;
        }
        let (keys, overflowed) = clients.map(Clients::counts).unwrap_or_default();
        if is_stale
            || keys != self.shown_keys.load(Relaxed)
            || overflowed != self.shown_overflowed.load(Relaxed)
        {
            self.show(keys, overflowed);
        }
    }

    #[cold]
    fn show(&self, keys: u64, overflowed: u64) {
        self.shown_keys.store(keys, Relaxed);
        self.shown_overflowed.store(overflowed, Relaxed);
        with_recorder(|recorder| {
            recorder.register_gauge(&self.keys, &METADATA).set(keys as f64);
            recorder.register_counter(&self.overflowed, &METADATA).absolute(overflowed);
            // A dashboard needs a zero before the first refusal, to show that as a rise.
            recorder.register_counter(&self.refused, &METADATA).increment(0);
        });
    }
}

/// Counts a refusal that is under no limit's name.
pub(super) fn refused_by_no_limit(refusal: &Refusal<'_>) {
    let key = refusals(refusal.limit(), refusal.is_shadow());
    with_recorder(|recorder| recorder.register_counter(&key, &METADATA).increment(1));
}

fn refusals(limit: &str, is_shadow: bool) -> Key {
    let shadow = if is_shadow { "true" } else { "false" };
    let labels = vec![Label::new("limit", limit.to_owned()), Label::new("shadow", shadow)];
    Key::from_parts("atomic_limiter_refused_total", labels)
}
