//! The default clock's anchor on a scripted counter, since a faulty one cannot be had to order.

#[path = "../../src/clock/anchor.rs"]
mod shipped;

use atomic_limiter::{AtomicBucket, Clock, Quota, Rate, RateLimiter};
use shipped::{Anchor, SPAN};
use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const SECOND: u64 = 1_000_000_000;

struct Scripted {
    anchor: Anchor,
    counter_and_system: Mutex<(u64, u64)>,
    /// Readings that come before any other, last first.
    stale: Mutex<Vec<u64>>,
}

impl Scripted {
    fn now(&self) -> u64 {
        let (counter, system) = *self.counter_and_system.lock().unwrap();
        let counter = self.stale.lock().unwrap().pop().unwrap_or(counter);
        self.anchor.read(|| counter, || system)
    }
}

fn limiter_and_script(quota: Quota) -> (RateLimiter, Arc<Scripted>) {
    let script = Arc::new(Scripted {
        anchor: Anchor::new(),
        counter_and_system: Mutex::default(),
        stale: Mutex::default(),
    });
    let source = script.clone();
    let clock = Clock::from_fn(move || Duration::from_nanos(source.now()));
    (RateLimiter::with_clock(quota, clock), script)
}

/// A limiter, and a function that sets the counter and the system clock.
fn scripted(quota: Quota) -> (RateLimiter, impl Fn(u64, u64)) {
    let (limiter, script) = limiter_and_script(quota);
    (limiter, move |counter, system| *script.counter_and_system.lock().unwrap() = (counter, system))
}

#[test]
fn readings_that_alternate_between_cores_mint_nothing() {
    let (limiter, set) = scripted(Quota::per_second(10));
    let admitted = (0..100).filter(|turn| {
        set((10 - turn % 2) * SECOND, 10 * SECOND);
        limiter.try_acquire(1).is_ok()
    });
    assert_eq!(admitted.count(), 10);
}

#[test]
fn a_counter_that_steps_back_locks_nobody_out() {
    let (limiter, set) = scripted(Quota::per_second(1).burst(10));
    set(3600 * SECOND, 3600 * SECOND);
    assert!(limiter.try_acquire(10).is_ok());
    set(1800 * SECOND, 3600 * SECOND);
    assert!(limiter.try_acquire(1).is_err());
    set(1801 * SECOND, 3601 * SECOND);
    assert_eq!(limiter.try_acquire(1).unwrap().remaining(), 0);
}

#[test]
fn a_counter_that_jumps_ahead_mints_nothing() {
    let (limiter, set) = scripted(Quota::per_second(10).fixed_window());
    assert!(limiter.try_acquire(10).is_ok());
    set(3600 * SECOND, SECOND / 2);
    assert_eq!(limiter.status().remaining(), 0);
    set(3600 * SECOND + SECOND / 2, SECOND);
    assert_eq!(limiter.status().remaining(), 10);
}

#[test]
fn cores_that_disagree_by_seconds_give_the_same_answer() {
    let (limiter, set) = scripted(Quota::per_second(1));
    for (counter, system, admitted) in
        [(100, 100, true), (84, 100, false), (100, 100, false), (94, 110, true)]
    {
        set(counter * SECOND / 10, system * SECOND / 10);
        assert_eq!(limiter.try_acquire(1).is_ok(), admitted);
    }
}

#[test]
fn a_reading_older_than_the_word_is_taken_again_but_not_for_ever() {
    // From an earlier tick, and from the tick of the word.
    for (stale, stale_readings, admitted) in
        [(100_000, 3, true), (100_000, 4, false), (499_000, 3, true), (499_000, 4, false)]
    {
        let (limiter, script) = limiter_and_script(Quota::per_second(1_000_000).burst(10));
        *script.counter_and_system.lock().unwrap() = (500_000, 500_000);
        assert!(limiter.try_acquire(10).is_ok());
        *script.counter_and_system.lock().unwrap() = (520_000, 520_000);
        *script.stale.lock().unwrap() = vec![stale; stale_readings];
        assert_eq!(limiter.try_acquire(10).is_ok(), admitted);
    }
}

#[test]
fn an_early_reading_does_not_hide_the_token_that_a_rival_left() {
    for (quota, n) in [("10/s burst 2", 1), ("1M/s burst 2", 1), ("1GB/s burst 1MB", 500_000)] {
        let (limiter, script) = limiter_and_script(crate::quota(quota));
        *script.counter_and_system.lock().unwrap() = (500_000, 500_000);
        assert!(limiter.try_acquire(n).is_ok());
        *script.stale.lock().unwrap() = vec![499_900];
        assert!(limiter.try_acquire(n).is_ok(), "{quota}");
        assert!(limiter.try_acquire(n).is_err(), "{quota}");
    }
}

#[test]
fn readings_are_doubted_afresh_each_time_that_a_rival_gets_in() {
    let rate = Rate::new(Quota::per_second(1_000_000_000).burst(1_000));
    let (bucket, rivals) = (AtomicBucket::new(), Cell::new(0));
    let at = |turn: u64| Duration::from_nanos(1_024 * (10 + turn) + 1_020);
    bucket.try_acquire(&rate, || at(0), 1).unwrap();
    // Each of the first ten readings is from before the word that was loaded, and a rival then writes a later one.
    let now = || {
        let turn = rivals.replace(rivals.get() + 1);
        if turn >= 10 {
            return at(10);
        }
        bucket.try_acquire(&rate, || at(turn + 1), 1).unwrap();
        at(turn) - Duration::from_nanos(2_500)
    };
    assert_eq!(bucket.try_acquire(&rate, now, 1).map(|it| it.remaining()), Ok(998));
}

#[test]
fn on_a_core_that_is_behind_time_stands_at_the_words_timestamp() {
    let (limiter, set) = scripted(Quota::per_second(1_000_000).burst(10));
    set(500_000, 500_000);
    assert!(limiter.try_acquire(10).is_ok());
    set(100_000, 500_000);
    // A tick is 16 µs here, and the take came 4 µs into one.
    assert_eq!(limiter.status().reset_after().unwrap().as_nanos(), 14_000);
}

#[test]
fn skew_too_small_to_notice_is_credited_once_and_not_at_each_hop() {
    let (limiter, set) = scripted(Quota::per_second(1_000_000).burst(10));
    let admitted = (0..1000).filter(|turn| {
        set(turn % 2 * (SPAN - 1), 0);
        limiter.try_acquire(1).is_ok()
    });
    assert_eq!(admitted.count(), 1 + 10);
}
