//! Blocking waits.

use crate::{manual, ms, quota, race};
use atomic_limiter::RateLimiter;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

#[test]
fn a_wait_that_cannot_end_in_time_fails_at_once() {
    let (limiter, _) = manual("1/s burst 5");
    limiter.acquire_blocking(5).unwrap();
    assert_eq!(limiter.acquire_blocking(6).unwrap_err().retry_after(), None);
    assert_eq!(
        limiter.acquire_blocking_timeout(2, ms(1_999)).unwrap_err().retry_after(),
        Some(ms(2_000))
    );
    assert_eq!(limiter.status().reset_after(), Some(ms(5_000)));
    assert_eq!(
        manual("1 total").0.starting_with(0).acquire_blocking(1).unwrap_err().retry_after(),
        None
    );
}

#[test]
fn advancing_a_manual_clock_wakes_a_blocked_thread() {
    let (limiter, clock) = manual("1/h");
    limiter.try_acquire(1).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| limiter.acquire_blocking_timeout(1, Duration::MAX));
        while limiter.status().reset_after() != Some(ms(7_200_000)) {
            std::thread::yield_now();
        }
        clock.advance(ms(3_600_000));
        assert_eq!(waiter.join().unwrap().unwrap().remaining(), 0);
    });
}

#[test]
fn waits_on_a_running_clock_never_end_early() {
    let start = Instant::now();
    let limiter = RateLimiter::new(quota("100/s burst 1"));
    for turn in 0..10 {
        limiter.acquire_blocking(1).unwrap();
        assert!(start.elapsed() + Duration::from_micros(10) >= ms(10 * turn));
    }
}

#[test]
fn a_large_take_is_not_starved_by_threads_that_never_wait() {
    let (limiter, done) =
        (RateLimiter::new(quota("1000/s burst 50")).starting_with(0), AtomicBool::new(false));
    let served = race(3, |thread| {
        if thread == 0 {
            let served =
                (0..3).filter(|_| limiter.acquire_blocking_timeout(50, ms(20_000)).is_ok()).count();
            done.store(true, SeqCst);
            return served;
        }
        while !done.load(SeqCst) {
            let _ = limiter.try_acquire(1);
        }
        0
    });
    assert_eq!(served, 3);
}
