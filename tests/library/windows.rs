//! Sliding windows, calendar windows and no limit.

use crate::timestamps::{self, Answer, CALENDARS, Subject, window_at};
use crate::{drain, manual, ms, quota, race, seeds};
use atomic_limiter::{Calendar, Clock, Quota, Rate, RateLimiter, try_acquire_all};
use futures_util::FutureExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};

const DAY: Duration = Duration::from_secs(86_400);

impl<F: FnMut(u64) -> Answer> Subject for (Clock, F) {
    async fn advance(&mut self, by: Duration) {
        self.0.advance(by);
    }

    async fn take(&mut self, n: u64) -> Answer {
        self.1(n)
    }
}

/// `make` gives the way to take from a limiter that has this quota and clock.
pub fn check<F: FnMut(u64) -> Answer>(make: impl Fn(Quota, Clock) -> F) {
    for seed in 0..seeds(200) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let case @ (quota, start) = timestamps::random_case(&mut rng);
        let clock = Clock::manual_at(UNIX_EPOCH + start);
        let subject = (clock.clone(), make(quota, clock));
        timestamps::check(subject, case, &mut rng).now_or_never().unwrap();
    }
}

#[test]
fn one_bucket_agrees_with_a_list_of_every_take() {
    check(|quota, clock| {
        let limiter = RateLimiter::with_clock(quota, clock);
        move |n| limiter.try_acquire(n).into()
    });
}

#[test]
fn a_take_from_several_limits_agrees_with_it_and_is_undone_whole() {
    check(|quota, clock| {
        let [limiter, open, shut] = [quota, Quota::unlimited(), Quota::total(0)]
            .map(|quota| RateLimiter::with_clock(quota, clock.clone()));
        move |n| {
            assert!(try_acquire_all([(&limiter, n), (&shut, 1)]).is_err());
            let answer = try_acquire_all([(&open, n), (&limiter, n)]);
            answer.map(|[_, status]| status).map_err(|refused| refused.denied()).into()
        }
    });
}

#[cfg(feature = "keyed")]
#[test]
fn a_key_agrees_with_it_on_the_common_quota_on_its_own_and_in_a_batch() {
    use atomic_limiter::KeyedLimiter;
    for way in ["common", "own", "batch"] {
        check(|quota, clock| {
            let common = if way == "own" { Quota::total(1) } else { quota };
            let keys = KeyedLimiter::<u8>::with_clock(common, clock);
            keys.set_key_quota(&0, (way == "own").then_some(quota));
            move |n| {
                // One call catches up on all the sweeps of so small a map.
                _ = keys.status(&1);
                let mut answer = None;
                match way {
                    "batch" => keys.try_acquire_each([(&0, n)], |_, it| answer = Some(it)),
                    _ => answer = Some(keys.try_acquire(&0, n)),
                }
                answer.unwrap().into()
            }
        });
    }
}

#[cfg(feature = "sharded")]
#[test]
fn a_sharded_limiter_agrees_with_it() {
    check(|quota, clock| {
        let limiter = atomic_limiter::ShardedLimiter::with_clock(quota, clock);
        move |n| {
            let denied = limiter.try_acquire(n).err();
            let remaining =
                limiter.try_acquire(u64::MAX).err().map_or(u64::MAX, |it| it.remaining());
            Answer {
                passed: denied.is_none(),
                remaining,
                retry_after: denied.and_then(|it| it.retry_after()),
            }
        }
    });
}

#[test]
fn a_sliding_window_keeps_95_percent_of_its_rate_and_no_more_than_all() {
    let (limiter, clock) = manual("100/min sliding window");
    let mut passed = Vec::new();
    for _ in 0..100 * 600 {
        passed.push(limiter.acquire_up_to(1));
        clock.advance(ms(100));
    }
    assert!(passed.iter().sum::<u64>() >= 9_500);
    assert_eq!(passed.windows(601).map(|minute| minute.iter().sum::<u64>()).max(), Some(100));
}

/// The guide's table. Each run starts a nanosecond before an edge, and takes all that it can.
#[test]
fn each_shape_passes_the_most_that_the_guide_says_in_one_period() {
    for (text, most) in [
        ("100/min", 199),
        ("100/min burst 10", 109),
        ("100/min sliding window", 100),
        ("100/min fixed window", 200),
        ("100 per calendar day", 200),
    ] {
        let (limiter, clock) = manual(text);
        let period = limiter.quota().period().unwrap();
        clock.advance(period - Duration::from_nanos(1));
        let take = |_| (limiter.acquire_up_to(1_000), clock.advance(period / 1_000)).0;
        assert_eq!((0..1_000).map(take).sum::<u64>(), most, "{text}");
        let row = include_str!("../../docs/guide.md")
            .lines()
            .find(|it| it.contains(&format!("| `{text}` |")));
        assert!(row.unwrap().contains(&format!("| {most}")), "{text}");
    }
}

#[test]
fn racing_threads_get_exactly_each_windows_count() {
    let (limiter, clock) = manual("5000/s sliding window");
    for _ in 0..10 {
        let take = |thread| {
            (0..2_000)
                .filter(|turn| {
                    if thread == 0 && turn % 100 == 99 {
                        clock.advance(ms(50));
                    }
                    limiter.try_acquire(1).is_ok()
                })
                .count()
        };
        assert_eq!(race(4, take), 5_000);
        clock.advance(ms(1_050));
    }
}

#[test]
fn a_sliding_window_refunds_its_latest_takes_and_holds_debt_for_a_period() {
    let (limiter, clock) = manual("10/s sliding window");
    limiter.try_acquire(4).unwrap();
    clock.advance(ms(500));
    assert_eq!(limiter.charge(20), 4);
    limiter.refund(7);
    assert_eq!(limiter.try_acquire(1).unwrap_err().retry_after(), Some(ms(550)));
    assert_eq!(limiter.try_acquire(2).unwrap_err().retry_after(), Some(ms(1_050)));
    limiter.reset();
    assert_eq!(drain(|| limiter.try_acquire(1).is_ok()), 10);
}

#[test]
fn every_calendar_edge_for_five_centuries_is_where_jiff_has_it() {
    for unit in CALENDARS {
        let clock = Clock::manual();
        let limiter = RateLimiter::with_clock(Quota::per_calendar(1, unit), clock.clone());
        let years = if unit == Calendar::Hour { 5 } else { 500 };
        while clock.now() < years * 365 * DAY {
            let wait = window_at(unit, clock.now())[1] - clock.now();
            assert_eq!(limiter.try_acquire(1).unwrap().reset_after(), Some(wait), "{unit:?}");
            clock.advance(wait - Duration::from_nanos(1));
            assert_eq!(limiter.status().remaining(), 0);
            clock.advance(Duration::from_nanos(1));
        }
    }
}

#[test]
fn a_billing_day_or_time_moves_every_edge_and_a_short_month_uses_its_last_day() {
    for (unit, day, minutes) in [
        (Calendar::Day, 1, 7 * 60),
        (Calendar::Week, 1, 23 * 60 + 59),
        (Calendar::Month, 20, 0),
        (Calendar::Month, 29, 1),
        (Calendar::Month, 31, 12 * 60 + 30),
        (Calendar::Year, 1, 90),
    ] {
        let quota = Quota::per_calendar(1, unit).at((minutes / 60) as u8, (minutes % 60) as u8);
        let quota = if day > 1 { quota.on_day(day as u8) } else { quota };
        let clock = Clock::manual();
        let limiter = RateLimiter::with_clock(quota, clock.clone());
        let [mut start, mut end] = window_at(unit, Duration::ZERO);
        if unit == Calendar::Week {
            [start, end] = window_at(unit, end);
        }
        while start < 140 * 365 * DAY {
            let edge = (start + (day - 1) * DAY).min(end - DAY) + minutes * ms(60_000);
            assert_eq!(limiter.try_acquire(1).unwrap().reset_after(), Some(edge - clock.now()));
            clock.advance(edge - clock.now() - Duration::from_nanos(1));
            assert_eq!(limiter.status().remaining(), 0, "{quota}");
            clock.advance(Duration::from_nanos(1));
            [start, end] = window_at(unit, end);
        }
    }
    assert!(quota("1/day").try_at(7, 0).is_err() && quota("1/month").try_on_day(32).is_err());
}

#[test]
fn the_default_clock_follows_the_systems_date() {
    let limiter = RateLimiter::new(quota("1/month"));
    let end = || window_at(Calendar::Month, UNIX_EPOCH.elapsed().unwrap())[1];
    let (before, status, after) = (end(), limiter.try_acquire(1).unwrap(), end());
    let reset = UNIX_EPOCH.elapsed().unwrap() + status.reset_after().unwrap();
    assert!([before, after].iter().any(|end| end.abs_diff(reset) < ms(20_000)));
}

#[test]
fn a_date_that_goes_back_and_forth_opens_a_window_once() {
    let seconds = Arc::new(AtomicU64::new(0));
    let clock = Clock::from_fn({
        let seconds = seconds.clone();
        move || 20_000 * DAY + Duration::from_secs(seconds.load(SeqCst))
    });
    let limiter = RateLimiter::with_clock(quota("5 per calendar hour"), clock);
    let passed =
        [(3_599, 9), (3_600, 1), (0, 2), (3_600, 9), (7_200, 9), (3_599, 9)].map(|(now, n)| {
            seconds.store(now, SeqCst);
            limiter.acquire_up_to(n)
        });
    assert_eq!(passed, [5, 1, 2, 2, 5, 0]);
    assert_eq!(limiter.try_acquire(1).unwrap_err().retry_after(), Some(ms(7_201_000)));
}

#[cfg(feature = "keyed")]
#[test]
fn idle_keys_leave_from_among_more_busy_ones_than_a_sweep_looks_at() {
    let clock = Clock::manual();
    let keys =
        atomic_limiter::KeyedLimiter::<u32>::with_clock(quota("1/h sliding window"), clock.clone());
    for (range, minutes) in [(0..20_000, 30), (20_000..220_000, 34)] {
        range.for_each(|key| _ = keys.charge(&key, 1));
        clock.advance(minutes * ms(60_000));
    }
    for _ in 0..8 {
        (0..128).for_each(|_| _ = keys.status(&0));
        clock.advance(ms(1_000));
    }
    assert_eq!(keys.len(), 200_000);
}

#[test]
fn no_limit_admits_any_take() {
    let (limiter, _) = manual("unlimited");
    for _ in 0..3 {
        assert_eq!(limiter.try_acquire(u64::MAX).unwrap().reset_after(), Some(Duration::ZERO));
        assert_eq!((limiter.acquire_up_to(u64::MAX), limiter.charge(u64::MAX)), (u64::MAX, 0));
        assert!(limiter.acquire_blocking(u64::MAX).is_ok());
    }
}

#[test]
fn eight_bytes_refuse_the_shapes_that_they_cannot_hold() {
    for (text, cause) in [("5/s sliding window", "sliding window"), ("5/month", "calendar")] {
        let error = Rate::try_from(quota(text)).unwrap_err().to_string();
        assert!(error.contains("AtomicBucket") && error.contains(cause), "{error}");
    }
    let (bucket, rate) = (atomic_limiter::AtomicBucket::new(), Rate::new(Quota::unlimited()));
    assert!((0..3).all(|_| bucket.try_acquire(&rate, || Duration::ZERO, u64::MAX).is_ok()));
}

#[cfg(feature = "tokio")]
mod waiting {
    use super::*;
    use tokio::time::Instant;

    #[tokio::test(start_paused = true)]
    async fn waiters_keep_their_order_the_window_and_95_percent_of_the_rate() {
        for seed in 0..seeds(20) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let limiter = RateLimiter::with_clock(quota("12/s sliding window"), Clock::tokio());
            let (start, n) = (Instant::now(), rng.choice([1, 2, 3, 12]).unwrap());
            let wait = async |late| {
                tokio::time::sleep(ms(late)).await;
                limiter.acquire(n).await.unwrap();
                start.elapsed()
            };
            // Timers for the same millisecond fire in any order, so no two waiters come together.
            let (first, gap) = (rng.u64(..2_000), rng.u64(1..50));
            let waiters = (0..240 / n).map(|turn| wait(first + turn * gap));
            let times = futures_util::future::join_all(waiters).await;
            assert!(times.is_sorted(), "seed {seed}: {times:?}");
            for pair in times.windows(12 / n as usize + 1) {
                let apart = pair[pair.len() - 1] - pair[0];
                assert!(apart > ms(1_000) && apart <= ms(1_052), "seed {seed}: {apart:?}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_waiter_is_not_starved_and_its_tokens_count_from_when_it_goes() {
        let limiter = RateLimiter::with_clock(quota("10/s sliding window"), Clock::tokio());
        let (start, takes) = (Instant::now(), std::cell::RefCell::new(Vec::new()));
        let rival = async {
            while start.elapsed() < ms(6_000) {
                takes.borrow_mut().push((start.elapsed(), limiter.acquire_up_to(1)));
                tokio::time::sleep(ms(90)).await;
            }
        };
        let large = async {
            tokio::time::sleep(ms(2_000)).await;
            limiter.acquire(10).await.unwrap();
            assert!(start.elapsed() <= ms(3_052));
            takes.borrow_mut().push((start.elapsed(), 10));
        };
        tokio::join!(rival, large);
        let takes = takes.into_inner();
        for (from, _) in &takes {
            let within = takes.iter().filter(|(at, _)| (*from..=*from + ms(1_000)).contains(at));
            assert!(within.map(|(_, n)| n).sum::<u64>() <= 10, "from {from:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_that_leaves_or_cannot_make_its_deadline_costs_nothing() {
        let limiter = RateLimiter::with_clock(quota("10/s sliding window"), Clock::tokio());
        limiter.try_acquire(7).unwrap();
        assert!(limiter.acquire_timeout(5, ms(900)).await.is_err());
        assert!(tokio::time::timeout(ms(600), limiter.acquire(5)).await.is_err());
        assert_eq!(limiter.status().remaining(), 3);
        tokio::time::sleep(ms(450)).await;
        assert_eq!(limiter.status().remaining(), 10);
    }

    #[test]
    fn a_deadline_behind_a_waiter_allows_for_when_that_waiter_will_take() {
        let (limiter, _) = manual("10/min sliding window");
        limiter.try_acquire(10).unwrap();
        let mut first = Box::pin(limiter.acquire(8));
        assert!((&mut first).now_or_never().is_none());
        for (n, timeout, wait) in [(2, 60_000, 63_000), (3, 100_000, 126_000)] {
            let answer = limiter.acquire_timeout(n, ms(timeout)).now_or_never().unwrap();
            assert_eq!(answer.unwrap_err().retry_after(), Some(ms(wait)));
        }
    }

    #[cfg(feature = "keyed")]
    #[test]
    fn a_change_of_quota_takes_a_waiters_tokens_out_of_their_own_slice() {
        for own in [false, true] {
            let (one, clock) = manual("100/min sliding window");
            let keys = atomic_limiter::KeyedLimiter::<u8>::with_clock(one.quota(), clock.clone());
            let take = |n| [one.acquire_up_to(n), keys.acquire_up_to(&0, n)];
            take(100);
            clock.advance(ms(35_000));
            let mut waiters = [one.acquire(40).boxed(), keys.acquire(&0, 40).boxed()];
            let mut poll = || waiters.each_mut().map(|waiter| waiter.now_or_never().is_some());
            assert_eq!(poll(), [false; 2]);
            clock.advance(ms(28_000));
            assert_eq!(take(40), [40; 2]);
            let new = quota("99/min sliding window");
            one.set_quota(new);
            if own {
                keys.set_key_quota(&0, Some(new))
            } else {
                keys.set_quota(new)
            }
            assert_eq!(poll(), [true; 2]);
            clock.advance(ms(36_000));
            assert_eq!(take(100), [19; 2]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn throttled_io_gets_a_windows_rate_whatever_its_buffers() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        for text in ["1000/s sliding window", "1000/s fixed window"] {
            for (writers, buffer, pipe) in [(1, 5_000, 64), (1, 510, 10_000), (3, 5_000, 400)] {
                let limiter = Arc::new(RateLimiter::with_clock(quota(text), Clock::tokio()));
                let moved = std::cell::Cell::new(0);
                let pump = async |_| {
                    let (near, mut far) = tokio::io::duplex(pipe);
                    let mut writer = atomic_limiter::ThrottledIo::new(near, limiter.clone());
                    let write = async { while writer.write_all(&vec![0; buffer]).await.is_ok() {} };
                    let read = async {
                        while let Ok(bytes) = far.read(&mut [0; 1_000]).await {
                            moved.set(moved.get() + bytes);
                        }
                    };
                    tokio::join!(write, read)
                };
                let pumps = futures_util::future::join_all((0..writers).map(pump));
                tokio::time::timeout(ms(39_990), pumps).await.unwrap_err();
                let least = if writers == 1 { 38_000 } else { 36_000 };
                assert!((least..=40_000).contains(&moved.get()), "{text}, {pipe}: {moved:?}");
            }
        }
    }

    #[test]
    fn a_waiter_goes_when_its_month_opens_or_its_limit_is_switched_off() {
        for text in ["5/month", "5/30days sliding window"] {
            let (limiter, clock) = manual(text);
            limiter.try_acquire(5).unwrap();
            let mut waiters = [(); 3].map(|()| Box::pin(limiter.acquire(5)));
            let mut poll = |index: usize| (&mut waiters[index]).now_or_never().map(|it| it.is_ok());
            assert_eq!([0, 1, 2].map(&mut poll), [None; 3]);
            clock.advance(30 * DAY);
            assert_eq!([0, 1, 2].map(&mut poll), [None; 3]);
            clock.advance(DAY * 3 / 2);
            assert_eq!([0, 1, 2].map(&mut poll), [Some(true), None, None], "{text}");
            limiter.set_quota(Quota::unlimited());
            assert_eq!([1, 2].map(&mut poll), [Some(true); 2], "{text}");
        }
    }
}
