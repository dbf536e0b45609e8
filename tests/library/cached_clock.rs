//! The clock that a thread keeps. These run in real time, and assert nothing that a busy machine could upset.

use crate::{ms, quota};
use atomic_limiter::{Clock, RateLimiter};

#[test]
fn it_moves_by_itself_and_is_never_ahead_of_the_system() {
    let clock = Clock::cached();
    let (start, mut last) = (clock.now(), clock.now());
    while last < start + ms(20) {
        let now = clock.now();
        assert!(last <= now && now <= Clock::system().now());
        last = now;
        std::thread::yield_now();
    }
}

#[test]
fn a_limiter_keeps_its_bound_in_the_clocks_own_time() {
    let clock = Clock::cached();
    let start = clock.now();
    let limiter = RateLimiter::with_clock(quota("10000/s burst 100"), clock.clone());
    let mut passed = 0;
    while passed < 500 {
        passed += u128::from(limiter.try_acquire(1).is_ok());
        assert!(passed <= 100 + (clock.now() - start).as_micros() / 100);
    }
}

#[test]
fn a_blocking_wait_takes_its_time() {
    let clock = Clock::cached();
    let start = clock.now();
    let limiter = RateLimiter::with_clock(quota("200/s burst 1"), clock);
    (0..21).for_each(|_| _ = limiter.acquire_blocking(1).unwrap());
    assert!(Clock::system().now() - start >= ms(99));
}

#[cfg(feature = "tokio")]
#[test]
fn a_waiter_does_not_spin_until_the_next_tick() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let limiter = RateLimiter::with_clock(quota("100/s burst 1"), Clock::cached());
    let mut polls = 0;
    let mut waits = std::pin::pin!(async {
        for _ in 0..20 {
            limiter.acquire(1).await.unwrap();
        }
    });
    runtime.block_on(std::future::poll_fn(|context| {
        polls += 1;
        waits.as_mut().poll(context)
    }));
    assert!(polls <= 3 * 20, "{polls} polls");
}
