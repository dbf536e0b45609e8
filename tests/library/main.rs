//! The in-process limiters, through the public API.

mod all_or_nothing;
mod atomic;
mod bucket;
mod cached_clock;
mod changes;
mod concurrency;
mod control;
mod exact;
#[cfg(feature = "futures")]
mod executors;
#[cfg(feature = "keyed")]
mod fair;
mod faulty_counter;
#[cfg(feature = "tokio")]
mod hold;
#[cfg(feature = "tokio")]
mod joint;
#[cfg(all(feature = "keyed", feature = "tokio"))]
mod key_calls;
#[cfg(feature = "keyed")]
mod key_cap;
#[cfg(feature = "keyed")]
mod key_types;
#[cfg(feature = "keyed")]
mod keyed;
mod modelled;
mod pauses;
#[cfg(feature = "tokio")]
mod pieces;
mod quota;
mod reasons;
#[cfg(all(feature = "serde", feature = "keyed"))]
mod saving;
#[path = "../support/series.rs"]
mod series;
#[cfg(feature = "sharded")]
mod sharded;
#[cfg(feature = "tokio")]
mod simulation;
#[cfg(feature = "tokio")]
mod tasks;
mod threads;
mod throttle;
#[cfg(all(feature = "keyed", feature = "tokio"))]
mod throttle_limits;
#[path = "../support/timestamps.rs"]
mod timestamps;
#[cfg(feature = "keyed")]
#[path = "../support/traffic.rs"]
mod traffic;
#[cfg(feature = "tokio")]
mod unpolled;
mod windows;

/// What the anchor's source imports.
mod sync {
    pub use std::sync::atomic::AtomicU64;
}

use atomic_limiter::{Clock, Quota, RateLimiter};
use series::seeds;
use std::time::Duration;

fn quota(text: &str) -> Quota {
    text.parse().unwrap()
}

fn manual(text: &str) -> (RateLimiter, Clock) {
    let clock = Clock::manual();
    (RateLimiter::with_clock(quota(text), clock.clone()), clock)
}

fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// Runs `work` on that many threads at once, and sums what they return.
fn race(threads: usize, work: impl Fn(usize) -> usize + Sync) -> usize {
    let start = std::sync::Barrier::new(threads);
    let run = |thread| {
        start.wait();
        work(thread)
    };
    std::thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|thread| scope.spawn(move || run(thread))).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).sum()
    })
}

/// Calls `take` until it fails, and counts the successes.
fn drain(take: impl Fn() -> bool) -> usize {
    (0..10_000_000).take_while(|_| take()).count()
}
