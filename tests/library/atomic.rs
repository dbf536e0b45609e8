//! The word by itself, and clocks that the caller supplies.

use crate::{drain, manual, ms, quota, race};
use atomic_limiter::{AtomicBucket, Clock, Quota, Rate, RateLimiter};
use std::cell::Cell;
use std::time::Duration;

#[test]
fn it_is_one_word_and_can_be_a_static() {
    const STOCK: Rate = Rate::new(Quota::total(50_000));
    static BUCKET: AtomicBucket = AtomicBucket::new();
    assert_eq!((size_of::<AtomicBucket>(), align_of::<AtomicBucket>()), (8, 8));
    let take = || BUCKET.try_acquire(&STOCK, || Duration::ZERO, 1).is_ok();
    assert_eq!(race(4, |_| drain(take)), 50_000);
}

#[test]
fn it_answers_as_a_rate_limiter_does() {
    for text in ["3/s burst 5", "4/2s fixed window", "6 total", "1000/s burst 2"] {
        let ((limiter, clock), mut rng) = (manual(text), fastrand::Rng::with_seed(1));
        let (bucket, rate, now) = (AtomicBucket::new(), &Rate::new(quota(text)), || clock.now());
        for _ in 0..2_000 {
            let n = rng.u64(..7);
            match rng.u8(..10) {
                0 | 1 => clock.advance(ms(rng.u64(..1_500))),
                2 => assert_eq!(bucket.acquire_up_to(rate, now, n), limiter.acquire_up_to(n)),
                3 => assert_eq!(bucket.charge(rate, now, n), limiter.charge(n)),
                4 => (_, _) = (bucket.refund(rate, now, n), limiter.refund(n)),
                5 => (_, _) = (bucket.reset(), limiter.reset()),
                _ => assert_eq!(bucket.try_acquire(rate, now, n), limiter.try_acquire(n)),
            }
            assert_eq!(bucket.status(rate, now), limiter.status());
        }
    }
}

/// Far from time zero, a word of zeros can look as if it was written in the future.
#[test]
fn a_new_bucket_is_full_and_refills_wherever_the_clock_starts() {
    let rate = &Rate::new(quota("1/day burst 1000"));
    for months in 0..1_200 {
        let (bucket, start) = (AtomicBucket::new(), Duration::from_secs(months * 2_600_000));
        assert_eq!(bucket.try_acquire(rate, || start, 1_000).unwrap().remaining(), 0);
        assert_eq!(bucket.status(rate, || start + ms(86_400_000)).remaining(), 1, "{months}");
    }
}

/// A rival's take, made while the time is being read, stands in for another thread.
#[test]
fn the_time_is_read_after_the_word_and_again_for_a_retry() {
    let (bucket, rate, reads) = (AtomicBucket::new(), &Rate::new(quota("1/s")), Cell::new(0));
    let now = || {
        reads.set(reads.get() + 1);
        if reads.get() == 1 {
            bucket.try_acquire(rate, || ms(0), 1).unwrap();
        }
        ms(1_000 * (reads.get() - 1))
    };
    assert!(bucket.try_acquire(rate, now, 1).is_ok());
    assert_eq!((reads.get(), bucket.status(rate, || ms(1_000)).remaining()), (2, 0));
}

#[test]
fn no_mix_of_rates_and_times_panics_or_shows_more_than_the_burst() {
    let (bucket, mut rng) = (AtomicBucket::new(), fastrand::Rng::with_seed(2));
    for _ in 0..20_000 {
        let rate = &Rate::new(crate::exact::random_quota(&mut rng).quota);
        let time = Duration::from_secs(rng.u64(..) >> rng.u32(..64));
        let (now, n) = (|| time, rng.u64(..) >> rng.u32(..64));
        match rng.u8(..3) {
            0 => drop(bucket.try_acquire(rate, now, n).map_err(|denied| denied.to_string())),
            1 => assert!(bucket.charge(rate, now, n) <= n),
            _ => bucket.refund(rate, now, n),
        }
        assert!(bucket.status(rate, now).remaining() <= rate.quota().burst_size());
    }
}

#[test]
fn a_waiter_on_the_callers_clock_ends_when_that_clock_says() {
    let start = std::time::Instant::now();
    let clock = Clock::from_fn(move || start.elapsed() / 2);
    let limiter = RateLimiter::with_clock(quota("100/s burst 1"), clock.clone()).starting_with(0);
    limiter.acquire_blocking(1).unwrap();
    assert!(clock.now() >= ms(10) && start.elapsed() >= ms(20));
}

/// That is what lets the processes on one host share a bucket, whenever each of them started.
#[test]
fn the_real_clocks_tell_the_date_and_move_on() {
    for clock in [Clock::default, Clock::system] {
        let date = || std::time::UNIX_EPOCH.elapsed().unwrap();
        let (before, first) = (date(), clock().now());
        std::thread::sleep(ms(5));
        let (second, after) = (clock().now(), date());
        assert!(second - first > ms(3), "{:?}", clock());
        assert!(before < first + ms(1_000) && second < after + ms(1_000), "{:?}", clock());
    }
}
