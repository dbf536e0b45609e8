//! One bucket, on two threads that work between their takes, as a server's do.

use super::direct::{PLENTY, SECOND, governor_quota};
use super::mutex::{MutexBucket, SystemTime};
use super::{Case, Expect, Group, case};
use atomic_limiter::{AtomicBucket, Clock, Quota, Rate, RateLimiter};
use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Instant;

/// The quickest of several timings, since the machine may be busy for some of them.
static NANOS_A_STEP: LazyLock<f64> = LazyLock::new(|| {
    let time = |_| {
        let start = Instant::now();
        black_box(compute(black_box(1), 1_000_000));
        start.elapsed()
    };
    (0..20).map(time).min().unwrap().as_nanos() as f64 / 1e6
});

pub(super) fn groups() -> Vec<Group> {
    let group = |name, cases| Group { name, threads: vec![2], cases };
    vec![
        group("50 ns of work", || contenders(50.0)),
        group("100 ns of work", || contenders(100.0)),
        group("300 ns of work", || contenders(300.0)),
        group("2 us of work", || contenders(2_000.0)),
    ]
}

/// Each step needs the one before, so the CPU cannot hurry it.
#[inline(never)]
fn compute(seed: u64, steps: u64) -> u64 {
    (0..steps).fold(seed, |value, _| (value ^ value >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9))
}

/// The work varies from half to one and a half times `nanos`, so the threads do not fall into step.
fn after_work(name: &'static str, nanos: f64, take: impl Fn() -> bool + Sync + 'static) -> Case {
    let steps = (nanos / *NANOS_A_STEP) as u64;
    case(name, Expect::Admits, move |mixed| {
        black_box(compute(mixed, steps / 2 + (((mixed >> 32) * (steps + 1)) >> 32)));
        take()
    })
}

fn contenders(nanos: f64) -> Vec<Case> {
    let ours = RateLimiter::new(Quota::per_second(PLENTY));
    let (word, rate, time) = (AtomicBucket::new(), Rate::new(ours.quota()), Clock::default());
    let governor = governor::RateLimiter::direct(governor_quota(PLENTY, SECOND, PLENTY));
    let mutex = MutexBucket::new(PLENTY, SECOND, PLENTY, SystemTime);
    let mutex_tsc = MutexBucket::new(PLENTY, SECOND, PLENTY, quanta::Clock::new());
    vec![
        after_work("atomic-limiter", nanos, move || ours.try_acquire(1).is_ok()),
        after_work("governor", nanos, move || governor.check().is_ok()),
        after_work("mutex", nanos, move || mutex.try_acquire(1).is_ok()),
        after_work("mutex on the TSC", nanos, move || mutex_tsc.try_acquire(1).is_ok()),
        after_work("AtomicBucket", nanos, move || {
            word.try_acquire(&rate, || time.now(), 1).is_ok()
        }),
    ]
}
