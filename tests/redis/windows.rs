//! Sliding windows, calendar windows and no limit.

#[path = "../support/timestamps.rs"]
mod timestamps;

use crate::proxy::Proxy;
use crate::{PATIENT, Server, admitted, limiter};
use atomic_limiter::{Calendar, Clock, Outage, Quota, RateLimiter, RedisError, RedisLimiter};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, UNIX_EPOCH};
use timestamps::{Answer, CALENDARS, window_at};

const START: u64 = 1_800_000_000_000_000;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        redis_agrees_with_a_list_of_every_take,
        the_edges_of_months_and_years_are_where_jiff_has_them,
        a_sliding_window_gives_the_in_process_answers_to_every_operation,
        a_change_to_or_from_these_shapes_gives_back_nothing,
        a_billing_day_or_time_has_the_in_process_edges,
        the_fallback_has_the_same_edges_and_slices,
        no_limit_needs_no_server,
    ]
}

impl timestamps::Subject for (&Proxy, RedisLimiter) {
    async fn advance(&mut self, by: Duration) {
        self.0.time.fetch_add(by.as_micros() as u64, SeqCst);
    }

    async fn take(&mut self, n: u64) -> Answer {
        let answer = self.1.try_acquire("key", n).await.map_err(|error| match error {
            RedisError::Denied(denied) => denied,
            error => panic!("{error}"),
        });
        answer.into()
    }
}

async fn redis_agrees_with_a_list_of_every_take() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for seed in 0..80 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let case @ (quota, start) = timestamps::random_case(&mut rng);
        proxy.time.store(start.as_micros() as u64, SeqCst);
        let limiter = RedisLimiter::new(&store, &seed.to_string(), quota).unwrap().leased();
        timestamps::check((&*proxy, limiter), case, &mut rng).await;
    }
}

async fn the_edges_of_months_and_years_are_where_jiff_has_them() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for unit in [Calendar::Month, Calendar::Year] {
        let limiter =
            RedisLimiter::new(&store, &format!("{unit:?}"), Quota::per_calendar(1, unit)).unwrap();
        let mut now = Duration::from_secs(1_700_000_000);
        // This passes 2100, which is no leap year.
        while now.as_secs() < 4_200_000_000 {
            let end = window_at(unit, now)[1];
            proxy.time.store(now.as_micros() as u64, SeqCst);
            assert_eq!(admitted(&limiter, "key", 1).await, 1);
            assert_eq!(server.run::<u64>(&["GET", "px"]), (end - now).as_millis() as u64 + 2);
            proxy.time.store(end.as_micros() as u64 - 1, SeqCst);
            assert_eq!(admitted(&limiter, "key", 1).await, 0);
            now = end;
        }
    }
}

async fn a_sliding_window_gives_the_in_process_answers_to_every_operation() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for seed in 0..30 {
        let (mut rng, clock, key) =
            (fastrand::Rng::with_seed(seed), Clock::manual(), seed.to_string());
        let mut quota = Quota::per_second(20).sliding_window();
        let local = RateLimiter::with_clock(quota, clock.clone());
        proxy.time.store(START, SeqCst);
        for _ in 0..60 {
            let pause = rng.u64(..1_200_000) >> rng.u32(..6);
            clock.advance(Duration::from_micros(pause));
            proxy.time.fetch_add(pause, SeqCst);
            if rng.u8(..10) == 0 {
                quota = Quota::per_second(rng.u64(1..40)).sliding_window();
                local.set_quota(quota);
            }
            let (redis, n) = (limiter(&store, &quota.to_string()), rng.u64(..25));
            match rng.u8(..12) {
                0 => redis.reset(&key).await.map(|()| local.reset()).unwrap(),
                1 | 2 => redis.refund(&key, n).await.map(|()| local.refund(n)).unwrap(),
                3 | 4 => assert_eq!(redis.charge(&key, n).await, Ok(local.charge(n))),
                5 => assert_eq!(redis.acquire_up_to(&key, n).await, Ok(local.acquire_up_to(n))),
                _ => assert_eq!(
                    format!("{:?}", redis.try_acquire(&key, n).await),
                    format!("{:?}", local.try_acquire(n).map_err(RedisError::Denied))
                ),
            }
            assert_eq!(redis.status(&key).await, Ok(local.status()), "seed {seed}");
        }
    }
}

async fn a_change_to_or_from_these_shapes_gives_back_nothing() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for (quotas, left) in [
        (&["100/h sliding window", "80/day sliding window"][..], 10),
        (&["100/h sliding window", "10/h sliding window", "100/h sliding window"], 30),
        (&["100/h sliding window", "10/h sliding window", "10/h", "100/h"], 30),
        (&["100/h sliding window", "1/ms sliding window", "100/h sliding window"], 30),
        (&["100/month", "100/ms sliding window"], 30),
        (&["100/h sliding window", "200/month"], 130),
        (&["100/h sliding window", "200 total"], 30),
        (&["100/h", "80/h sliding window"], 10),
        (&["100 total", "10/h sliding window"], 0),
        (&["100/month", "10 per calendar day", "100/month"], 30),
        (&["100/month", "unlimited", "100/month"], 30),
    ] {
        proxy.time.store(START, SeqCst);
        let key = quotas.join(", ");
        limiter(&store, quotas[0]).try_acquire(&key, 70).await.unwrap();
        proxy.time.fetch_add(1_000_000, SeqCst);
        let mut remaining = None;
        for quota in quotas {
            remaining = Some(limiter(&store, quota).status(&key).await.unwrap().remaining());
        }
        assert_eq!(remaining, Some(left), "{key}");
    }
}

async fn a_billing_day_or_time_has_the_in_process_edges() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for text in [
        "1/month on day 20",
        "1/month on day 30 at 23:59",
        "1 per calendar day at 07:00",
        "1 per calendar week at 00:30",
        "1/year at 12:00",
    ] {
        let clock = Clock::manual_at(UNIX_EPOCH + Duration::from_micros(START));
        let (local, redis) =
            (RateLimiter::with_clock(text.parse().unwrap(), clock.clone()), limiter(&store, text));
        proxy.time.store(START, SeqCst);
        for _ in 0..30 {
            let wait = local.try_acquire(1).unwrap().reset_after().unwrap();
            assert_eq!(
                redis.try_acquire(text, 1).await.unwrap().reset_after(),
                Some(wait),
                "{text}"
            );
            proxy.time.fetch_add(wait.as_micros() as u64 - 1, SeqCst);
            assert_eq!(admitted(&redis, text, 1).await, 0, "{text}");
            proxy.time.fetch_add(1, SeqCst);
            clock.advance(wait);
        }
    }
}

async fn the_fallback_has_the_same_edges_and_slices() {
    let mut server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let now = UNIX_EPOCH.elapsed().unwrap();
    let sliding = limiter(&store, "10/366days sliding window");
    // Another replica made these takes, 200 days apart.
    let elsewhere = limiter(&store.clone().on_outage(Outage::Refuse), "10/366days sliding window");
    for time in [now - Duration::from_secs(200 * 86_400), now] {
        proxy.time.store(time.as_micros() as u64, SeqCst);
        elsewhere.try_acquire("key", 5).await.unwrap();
    }
    let retry_after = async |limiter: &RedisLimiter| match limiter.try_acquire("key", 5).await {
        Err(RedisError::Denied(denied)) => denied.retry_after().unwrap(),
        answer => panic!("{answer:?}"),
    };
    let in_redis = retry_after(&sliding).await;
    server.kill();
    assert!(in_redis.abs_diff(retry_after(&sliding).await) < PATIENT && store.failures() == 1);
    for unit in CALENDARS {
        let limiter =
            RedisLimiter::new(&store, &format!("{unit:?}"), Quota::per_calendar(5, unit)).unwrap();
        let end = || window_at(unit, UNIX_EPOCH.elapsed().unwrap())[1];
        let (before, status, after) = (end(), limiter.try_acquire("key", 5).await.unwrap(), end());
        let reset = UNIX_EPOCH.elapsed().unwrap() + status.reset_after().unwrap();
        assert!([before, after].iter().any(|end| end.abs_diff(reset) < PATIENT), "{unit:?}");
    }
}

async fn no_limit_needs_no_server() {
    let mut server = Server::start(&[]);
    let store = server.store().on_outage(Outage::Refuse);
    let (stock, off) = (limiter(&store, "5 total"), limiter(&store, "unlimited"));
    stock.try_acquire("key", 5).await.unwrap();
    off.reset("key").await.unwrap();
    let both = RedisLimiter::try_acquire_all([(&off, "other", u64::MAX), (&stock, "key", 2)]).await;
    assert_eq!(both.unwrap().map(|status| status.remaining()), [u64::MAX, 3]);
    server.kill();
    assert!(off.try_acquire("key", u64::MAX).await.is_ok() && off.refund("key", 1).await.is_ok());
    assert_eq!(
        (off.charge("key", u64::MAX).await, off.acquire_up_to("key", 9).await),
        (Ok(0), Ok(9))
    );
}
