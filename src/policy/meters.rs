//! One limit's metrics, labelled by its name and never by a client's key.
//!
//! An exporter may drop a series that has been idle, and a handle to that series then counts for nothing. But to ask
//! the recorder for a series costs more than the rest of a request. So a thread keeps each handle for a moment.

use super::config::Config;
use super::guard::BackendGuard;
use super::limit::Limit;
use super::refusal::Refusal;
use crate::clock::Clock;
use crate::limiter::fair::Backend;
use crate::limiter::named::Clients;
use crate::quota::nanos;
use metrics::{Counter, Key, Label, Level, Metadata, with_recorder};
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static METADATA: Metadata<'static> =
    Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

/// How long a handle is kept, in nanoseconds. No exporter drops a series that was written so lately.
const HANDLE_LIFE: u64 = 10_000_000;
const HANDLES: usize = 128;

thread_local! {
    static KEPT: RefCell<[KeptHandle; HANDLES]> = const {
        RefCell::new([const { KeptHandle { series: 0, since: 0, counter: Counter::noop() } }; HANDLES])
    };
}

struct KeptHandle {
    series: u64,
    since: u64,
    counter: Counter,
}

struct Series {
    /// No other has the same, and none has zero.
    id: u64,
    key: Key,
}

pub(super) struct Meters {
    admitted: Series,
    refused: Series,
    overflowed: Key,
    keys: Key,
    /// What `keys` and `overflowed` last showed, so that most requests write neither. They are statistics, so
    /// `Relaxed` is enough.
    shown_keys: AtomicU64,
    shown_overflowed: AtomicU64,
    /// The rate in force of a limit that guards the backend, and the bits that it last showed.
    rate: Option<(Key, Arc<Backend>)>,
    shown_rate: AtomicU64,
    clock: Clock,
    /// Whether its buckets are on that clock too, so that a take's time will do for a reading.
    shares_clock: bool,
    /// Counting keys visits each plan, so with many of those only one request in so many does it.
    requests_per_count: u32,
}

impl Series {
    fn new(key: Key) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        Self { id: COUNT.fetch_add(1, Relaxed), key }
    }

    /// Counts one at the time `now`, and says whether that needed a new handle.
    #[inline(always)]
    fn increment(&self, now: u64) -> bool {
        let with_kept = |kept: &RefCell<[KeptHandle; HANDLES]>| {
            let kept = &kept.try_borrow().ok()?[self.id as usize % HANDLES];
            let is_fresh = kept.series == self.id && now.wrapping_sub(kept.since) < HANDLE_LIFE;
            is_fresh.then(|| kept.counter.increment(1))
        };
        let needs_handle = KEPT.try_with(with_kept).ok().flatten().is_none();
        if needs_handle {
            self.increment_with_new_handle(now);
        }
        needs_handle
    }

    #[cold]
    fn increment_with_new_handle(&self, now: u64) {
        let counter = with_recorder(|recorder| recorder.register_counter(&self.key, &METADATA));
        counter.increment(1);
        let _ = KEPT.try_with(|kept| {
            if let Ok(mut kept) = kept.try_borrow_mut() {
                kept[self.id as usize % HANDLES] =
                    KeptHandle { series: self.id, since: now, counter };
            }
        });
    }
}

impl Meters {
    pub(super) fn new(
        limit: &Limit,
        config: &Config,
        is_local: bool,
        guard: Option<&BackendGuard>,
    ) -> Self {
        let key = |name| Key::from_parts(name, vec![Label::new("limit", limit.name.clone())]);
        Self {
            admitted: Series::new(key("atomic_limiter_admitted_total")),
            refused: Series::new(refusals(&limit.name, config.shadow)),
            overflowed: key("atomic_limiter_overflowed_total"),
            keys: key("atomic_limiter_keys"),
            shown_keys: 0.into(),
            shown_overflowed: 0.into(),
            rate: guard.map(|it| (key("atomic_limiter_rate"), it.limiter.backend().clone())),
            shown_rate: 0.into(),
            clock: Clock::default(),
            shares_clock: is_local && config.from_code.clock.is_none(),
            requests_per_count: (limit.plans.len() / 8) as u32,
        }
    }

    /// `time` is that of the take, on its bucket's clock.
    #[inline(always)]
    pub(super) fn admitted(&self, time: u64, clients: Option<&Clients>) {
        let now = if self.shares_clock { time } else { self.now() };
        self.count_keys(clients, self.admitted.increment(now));
    }

    pub(super) fn refused(&self, clients: Option<&Clients>) {
        self.count_keys(clients, self.refused.increment(self.now()));
    }

    /// Shows the rate in force, if that has changed.
    pub(super) fn see_rate(&self) {
        let shown = self.shown_rate.load(Relaxed);
        if self.rate.as_ref().is_some_and(|(_, backend)| backend.rate().to_bits() != shown) {
            self.show_rate();
        }
    }

    fn show_rate(&self) {
        let Some((key, backend)) = &self.rate else { return };
        let rate = backend.rate();
        self.shown_rate.store(rate.to_bits(), Relaxed);
        with_recorder(|recorder| recorder.register_gauge(key, &METADATA).set(rate));
    }

    fn now(&self) -> u64 {
        nanos(self.clock.now())
    }

    /// Shows the counts of keys if they have changed, or `may_have_gone` from the exporter.
    #[inline(always)]
    fn count_keys(&self, clients: Option<&Clients>, may_have_gone: bool) {
        let is_skipped =
            || self.requests_per_count > 1 && fastrand::u32(..self.requests_per_count) > 0;
        if !may_have_gone && is_skipped() {
            return;
        }
        let (keys, overflowed) = clients.map(Clients::counts).unwrap_or_default();
        if may_have_gone
            || keys != self.shown_keys.load(Relaxed)
            || overflowed != self.shown_overflowed.load(Relaxed)
        {
            self.show(keys, overflowed);
        }
    }

    #[cold]
    fn show(&self, keys: u64, overflowed: u64) {
        self.show_rate();
        self.shown_keys.store(keys, Relaxed);
        self.shown_overflowed.store(overflowed, Relaxed);
        with_recorder(|recorder| {
            recorder.register_gauge(&self.keys, &METADATA).set(keys as f64);
            recorder.register_counter(&self.overflowed, &METADATA).absolute(overflowed);
            // A dashboard needs a zero before the first refusal, to show that as a rise.
            recorder.register_counter(&self.refused.key, &METADATA).increment(0);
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
