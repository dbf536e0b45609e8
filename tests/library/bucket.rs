//! Taking and refilling. Most of these are faults that other limiters have shipped.

#[path = "../../benches/peers/mutex.rs"]
mod mutex;

use crate::{drain, manual, ms, race};
use atomic_limiter::{Clock, Quota, RateLimiter};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

type Answer = Result<(), Option<Duration>>;

/// The tests that the benchmarks' mutex baseline must pass too. `bucket` gives a function that
/// takes and one that advances the clock.
macro_rules! behaviour {
    () => {
        #[test]
        fn a_long_pause_gives_no_more_than_the_burst() {
            let (take, advance) = bucket(5, 1, 5);
            assert_eq!(drain(|| take(1).is_ok()), 5);
            advance(ms(2000));
            assert_eq!(drain(|| take(1).is_ok()), 5);
        }

        #[test]
        fn time_spent_full_is_not_credited_later() {
            let (take, advance) = bucket(20, 1, 100);
            advance(ms(5000));
            assert_eq!([take(100), take(1)], [Ok(()), Err(Some(ms(50)))]);
        }

        #[test]
        fn a_take_above_the_burst_is_refused_for_good_and_costs_nothing() {
            let (take, _) = bucket(100, 3600, 100);
            for n in [101, 512_409_559, 1 << 32, 1 << 63, u64::MAX] {
                assert_eq!(take(n), Err(None));
            }
            assert_eq!(take(100), Ok(()));
        }

        #[test]
        fn rates_above_one_a_millisecond_are_kept_exactly() {
            for rate in [1_500, 5_000] {
                let (take, advance) = bucket(rate, 1, 10);
                take(10).unwrap();
                let admitted = (0..10_000).map(|_| {
                    advance(Duration::from_micros(100));
                    drain(|| take(1).is_ok())
                });
                assert_eq!(admitted.sum::<usize>(), rate as usize);
            }
        }

        #[test]
        fn the_retry_time_counts_the_part_of_a_token_already_earned() {
            for (rate, passed, left) in [(2_000, 499, 1), (1, 200_000, 800_000), (2, 1, 499_999)] {
                let (take, advance) = bucket(rate, 1, 1);
                take(1).unwrap();
                advance(Duration::from_micros(passed));
                assert_eq!(take(1), Err(Some(Duration::from_micros(left))));
                advance(Duration::from_micros(left) - Duration::from_nanos(1));
                assert!(take(1).is_err());
                advance(Duration::from_nanos(1));
                assert_eq!(take(1), Ok(()));
            }
        }

        #[test]
        fn a_rate_of_zero_never_refills() {
            let (take, advance) = bucket(0, 60, 1);
            assert_eq!([take(1), take(1)], [Ok(()), Err(None)]);
            advance(ms(3_600_000));
            assert_eq!(take(1), Err(None));
        }

        #[test]
        fn a_burst_of_zero_admits_nothing() {
            for count in [0, 10] {
                let (take, advance) = bucket(count, 60, 0);
                advance(ms(3_600_000));
                assert_eq!(take(1), Err(None));
            }
        }

        #[test]
        fn polling_loses_no_fraction() {
            let (take, advance) = bucket(10, 1, 20);
            take(20).unwrap();
            let admitted = (0..20).filter(|_| {
                advance(ms(50));
                take(1).is_ok()
            });
            assert_eq!(admitted.count(), 10);
        }

        #[test]
        fn racing_threads_get_exactly_the_refill() {
            let (take, advance) = bucket(10, 1, 10);
            take(5).unwrap();
            advance(ms(1000));
            assert_eq!(race(8, |_| (0..1000).filter(|_| take(1).is_ok()).count()), 10);
            advance(ms(1000));
            assert_eq!(take(10), Ok(()));
        }

        #[test]
        fn racing_threads_never_oversell_a_total() {
            for stock in [100, 100_000] {
                let (take, _) = bucket(0, 1, stock);
                assert_eq!(race(8, |_| drain(|| take(1).is_ok())), stock as usize);
            }
        }
    };
}

fn bucket(
    count: u64,
    seconds: u64,
    burst: u64,
) -> (impl Fn(u64) -> Answer + Sync, impl Fn(Duration)) {
    let (limiter, clock) = manual(&format!("{count}/{seconds}s burst {burst}"));
    (
        move |n| limiter.try_acquire(n).map(drop).map_err(|denied| denied.retry_after()),
        move |by| clock.advance(by),
    )
}

behaviour!();

mod mutex_baseline {
    use super::mutex::{MutexBucket, SystemTime, Time};
    use super::*;
    use std::sync::Arc;

    impl Time for Arc<AtomicU64> {
        type Instant = Instant;

        fn now(&self) -> Instant {
            static START: std::sync::LazyLock<Instant> =
                std::sync::LazyLock::new(|| SystemTime.now());
            *START + Duration::from_nanos(self.load(SeqCst))
        }

        fn nanos_between(&self, earlier: Instant, later: Instant) -> u64 {
            SystemTime.nanos_between(earlier, later)
        }
    }

    fn bucket(
        count: u64,
        seconds: u64,
        burst: u64,
    ) -> (impl Fn(u64) -> Answer + Sync, impl Fn(Duration)) {
        let time = Arc::new(AtomicU64::new(0));
        let bucket = MutexBucket::new(count, Duration::from_secs(seconds), burst, time.clone());
        let take = move |n| bucket.try_acquire(n).map_err(|lacking| bucket.retry_after(n, lacking));
        (take, move |by: Duration| _ = time.fetch_add(by.as_nanos() as u64, SeqCst))
    }

    behaviour!();
}

#[test]
fn the_tokens_left_include_the_refill() {
    let (limiter, clock) = manual("5/min");
    assert_eq!([4, 1].map(|n| limiter.try_acquire(n).unwrap().remaining()), [1, 0]);
    clock.advance(ms(60_000));
    let status = limiter.try_acquire(1).unwrap();
    assert_eq!(
        (status.remaining(), status.limit(), status.reset_after()),
        (4, 5, Some(ms(12_000)))
    );
    let denied = limiter.try_acquire(5).unwrap_err();
    assert_eq!(
        (denied.remaining(), denied.limit(), denied.reset_after()),
        (4, 5, Some(ms(12_000)))
    );
    assert_eq!(limiter.status(), status);
    assert_ne!(limiter.try_acquire(1).unwrap(), status);
}

#[test]
fn a_refund_stops_at_the_burst() {
    for text in ["10/s", "10/s fixed window", "10 total"] {
        let (limiter, _) = manual(text);
        limiter.try_acquire(7).unwrap();
        for (refund, left) in [(0, 3), (2, 5), (6, 10), (u64::MAX, 10)] {
            limiter.refund(refund);
            assert_eq!(limiter.status().remaining(), left);
        }
        assert_eq!(drain(|| limiter.try_acquire(1).is_ok()), 10);
    }
}

#[test]
fn a_window_counts_from_creation_and_gives_the_time_to_its_edge() {
    let clock = Clock::manual();
    clock.advance(ms(7_000));
    let limiter = RateLimiter::with_clock(Quota::per_minute(10).fixed_window(), clock.clone());
    limiter.try_acquire(10).unwrap();
    clock.advance(ms(45_000));
    assert_eq!(limiter.try_acquire(1).unwrap_err().retry_after(), Some(ms(15_000)));
    clock.advance(ms(15_000));
    assert_eq!(limiter.try_acquire(1).unwrap().remaining(), 9);
}

#[test]
fn only_a_window_holds_one_period_to_its_count() {
    for (text, expected) in [("60/min", 119), ("60/min fixed window", 60)] {
        let (limiter, clock) = manual(text);
        limiter.try_acquire(60).unwrap();
        let later = (1..60).filter(|_| {
            clock.advance(ms(1000));
            limiter.try_acquire(1).is_ok()
        });
        assert_eq!(60 + later.count(), expected);
    }
}

#[test]
fn an_idle_bucket_is_full_however_long_it_was_idle() {
    for text in [
        "1_000_000/s",
        "12_500_000_000/s",
        "100_000_000_000/s burst 5",
        "1/366 days",
        "7/ms fixed window",
    ] {
        for years in [10, 19, 37, 100, 500] {
            let (limiter, clock) = manual(text);
            let burst = limiter.status().limit();
            limiter.try_acquire(burst).unwrap();
            clock.advance(Duration::from_secs(years * 365 * 86_400));
            assert!(limiter.try_acquire(burst).is_ok(), "{text} after {years} years");
            assert!(limiter.try_acquire(1).is_err(), "{text} after {years} years");
        }
    }
}

#[test]
fn threads_under_a_rate_they_cannot_reach_are_never_refused() {
    for quota in [Quota::per_second(1_000_000_001), Quota::per_second(1_000_000_000).burst(1_000)] {
        let limiter = RateLimiter::new(quota);
        assert_eq!(
            race(2, |_| (0..1_000_000).filter(|_| limiter.try_acquire(1).is_err()).count()),
            0
        );
    }
}

#[test]
fn the_real_clocks_keep_to_the_monotonic_clock() {
    for clock in [Clock::default(), Clock::system()] {
        let start = Instant::now();
        let limiter = RateLimiter::with_clock(Quota::per_second(5).burst(1), clock);
        limiter.try_acquire(1).unwrap();
        if let Err(denied) = limiter.try_acquire(1) {
            std::thread::sleep(denied.retry_after().unwrap());
            assert!(limiter.try_acquire(1).is_ok());
        }
        assert!(start.elapsed() >= ms(199));
    }
}

/// The anchor alone would keep a counter that is scaled wrongly within a millisecond.
#[test]
fn the_default_clocks_counter_is_scaled_to_nanoseconds() {
    let (counter, system) = (Clock::default(), Clock::system());
    let (start, leeway) = (system.now(), Duration::from_micros(250));
    while system.now() - start < ms(50) {
        let [before, now, after] = [&system, &counter, &system].map(Clock::now);
        assert!(before - leeway < now && now < after + leeway, "{before:?} {now:?} {after:?}");
    }
}

#[test]
fn a_refusal_says_why() {
    let (steady, _) = manual("2/s");
    let (stock, _) = manual("3 total");
    steady.try_acquire(2).unwrap();
    stock.try_acquire(2).unwrap();
    let denied = steady.try_acquire(1).unwrap_err();
    assert_eq!(denied.to_string(), "rate limited: retry in 500ms");
    assert_eq!(
        format!("{denied:?}"),
        "Denied { remaining: 0, limit: 2, retry_after: Some(500ms) }"
    );
    assert_eq!(
        format!("{:?}", stock.status()),
        "Status { remaining: 1, limit: 3, reset_after: None }"
    );
    assert_eq!(
        steady.try_acquire(3).unwrap_err().to_string(),
        "rate limited: a take of 3 never fits a burst of 2"
    );
    assert_eq!(
        stock.try_acquire(3).unwrap_err().to_string(),
        "rate limited: 1 left of a total of 3, which never refills"
    );
}
