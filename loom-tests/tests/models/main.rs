//! Loom models of the shipped source.
//!
//! A model names every outcome that the promises allow, and passes only if loom finds exactly
//! those. An extra outcome is "too many" or "too few"; a missing one means that the model has lost
//! the race that it was written for. There is no limit on time or schedules, since loom counts
//! running out as a pass. The few models too large to exhaust state a bound on preemptions.

mod anchor;
mod broken;
mod bucket;
mod control;
mod fair;
mod hold;
mod isolation;
mod joint;
mod keyed;
mod leases;
mod pacer;
mod pauses;
mod permits;
mod plans;
mod settling;
mod sharded;
mod sliding;
mod waiting;

/// What the anchor's source imports.
mod sync {
    pub use loom::sync::atomic::AtomicU64;
}

use loom_tests::{Clock, RateLimiter};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What one thread does, and the number that it reports.
type Part<S> = fn(&S) -> u64;

/// Each part's report, and then that of the final look.
type Outcomes = BTreeSet<Vec<u64>>;

/// Runs `parts` on a thread each, in every schedule, and then `last` alone.
fn explore<S: Send + Sync + 'static>(
    setup: fn() -> S,
    parts: &[Part<S>],
    last: Part<S>,
) -> Outcomes {
    explore_within(None, setup, parts, last)
}

/// [`explore`], over every schedule that has at most this many preemptions.
fn explore_within<S: Send + Sync + 'static>(
    preemptions: Option<usize>,
    setup: fn() -> S,
    parts: &[Part<S>],
    last: Part<S>,
) -> Outcomes {
    isolation::in_own_process(|| explore_here(preemptions, setup, parts, last))
}

fn explore_here<S: Send + Sync + 'static>(
    preemptions: Option<usize>,
    setup: fn() -> S,
    parts: &[Part<S>],
    last: Part<S>,
) -> Outcomes {
    let outcomes = Arc::new(Mutex::new(Outcomes::new()));
    // Loom can skip schedules of a load followed by a write, so each part gets a turn to start first.
    for first in 0..parts.len() {
        let (outcomes, parts) = (outcomes.clone(), parts.to_vec());
        let mut model = loom::model::Builder::new();
        (model.max_duration, model.max_permutations, model.preemption_bound) =
            (None, None, preemptions);
        // This only tells a long run from an endless one, and reaching it is a failure.
        model.max_branches = 10_000;
        model.check(move || {
            let shared = Arc::new(setup());
            let spawn = |turn: usize| {
                let (shared, part) = (shared.clone(), parts[(first + turn) % parts.len()]);
                loom::thread::Builder::new()
                    .stack_size(1 << 16)
                    .spawn(move || part(&shared))
                    .unwrap()
            };
            let threads: Vec<_> = (0..parts.len()).map(spawn).collect();
            let mut outcome: Vec<u64> =
                threads.into_iter().map(|thread| thread.join().unwrap()).collect();
            outcome.rotate_right(first);
            outcome.push(last(&shared));
            outcomes.lock().unwrap().insert(outcome);
        });
    }
    outcomes.lock().unwrap().clone()
}

fn exactly<const N: usize>(outcomes: &[[u64; N]]) -> Outcomes {
    outcomes.iter().map(|outcome| outcome.to_vec()).collect()
}

/// A limiter and its manual clock. Actions with nothing to report give zero.
struct Rig {
    limiter: Arc<RateLimiter>,
    clock: Clock,
}

impl Rig {
    fn of(quota: &str, tokens: u64) -> Self {
        let clock = Clock::manual();
        Self {
            limiter: RateLimiter::with_clock(quota.parse().unwrap(), clock.clone())
                .starting_with(tokens)
                .into(),
            clock,
        }
    }

    /// A wait that is polled by hand. It gives `None` until it has an answer.
    fn waiter(&self, n: u64) -> impl FnMut() -> Option<bool> + use<> {
        loom_tests::waiter(vec![self.limiter.clone()], n)
    }

    fn refund(&self, n: u64) -> u64 {
        self.limiter.refund(n);
        0
    }

    fn set(&self, quota: &str) -> u64 {
        self.limiter.set_quota(quota.parse().unwrap());
        0
    }
}

/// A bucket of one token a second: the real one, or a broken one.
trait Subject: Send + Sync + 'static {
    fn new(burst: u64, tokens: u64) -> Self;
    /// One if the take passed.
    fn take(&self, n: u64) -> u64;
    fn advance(&self, seconds: u64) -> u64;
    fn left(&self) -> u64;
}

impl Subject for Rig {
    fn new(burst: u64, tokens: u64) -> Self {
        Self::of(&format!("1/s burst {burst}"), tokens)
    }

    fn take(&self, n: u64) -> u64 {
        self.limiter.try_acquire(n).is_ok().into()
    }

    fn advance(&self, seconds: u64) -> u64 {
        self.clock.advance(Duration::from_secs(seconds));
        0
    }

    fn left(&self) -> u64 {
        self.limiter.status().remaining()
    }
}
