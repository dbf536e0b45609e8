use crate::proxy::Proxy;
use crate::{Server, admitted, limiter};
use atomic_limiter::{Clock, Quota, RateLimiter, RedisError, RedisLimiter, Status};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const START: u64 = 1_800_000_000_000_000;
const YEAR: u64 = 366 * 86_400_000_000;

/// The in-process bucket may be early by 2 ns, which at high rates is whole tokens.
fn assert_agree(redis: Status, local: Status, slack: u64) {
    assert!(
        redis.limit() == local.limit() && local.remaining().abs_diff(redis.remaining()) <= slack,
        "{redis:?}, {local:?}"
    );
    assert_close(redis.reset_after(), local.reset_after());
}

fn assert_close(redis: Option<Duration>, local: Option<Duration>) {
    assert!(
        redis == local || redis.zip(local).is_some_and(|(a, b)| a.abs_diff(b).as_nanos() <= 3),
        "{redis:?}, {local:?}"
    );
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        the_script_gives_the_in_process_answers_to_the_microsecond,
        a_key_expires_when_its_bucket_is_full_and_a_total_never,
        racing_replicas_get_exactly_the_burst_in_one_round_trip_each,
        several_limits_are_all_or_nothing_in_one_script,
        replicas_with_different_quotas_neither_mint_nor_lock_out,
        a_server_clock_that_steps_back_locks_nobody_out,
        a_clock_that_steps_back_over_an_edge_grants_a_window_once,
        a_foreign_value_fails_that_call_alone_and_is_left_as_it_is,
        no_text_reaches_another_limits_key,
    ]
}

async fn the_script_gives_the_in_process_answers_to_the_microsecond() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut spread = |most: u64| rng.u64(..=most) >> rng.u32(..=most.max(1).ilog2());
        let (count, period, burst, quota) = loop {
            let (count, period, burst) =
                (spread(10u64.pow(15)) * (seed % 7).min(1), spread(YEAR), spread(10u64.pow(15)));
            if let Ok(quota) = Quota::new(count, Duration::from_micros(period))
                .and_then(|quota| quota.try_burst(burst))
            {
                break (
                    count,
                    period,
                    burst,
                    if seed % 4 == 0 { quota.fixed_window() } else { quota },
                );
            }
        };
        let (clock, key, slack) = (
            Clock::manual(),
            seed.to_string(),
            if seed % 4 == 0 { 0 } else { count / period / 500 + u64::from(count / period > 0) },
        );
        let (local, redis) = (
            RateLimiter::with_clock(quota, clock.clone()),
            RedisLimiter::new(&store, "p", quota).unwrap(),
        );
        proxy.time.store(START - START % period, SeqCst);
        for _ in 0..40 {
            let pause = spread(
                (u128::from(burst) * u128::from(period) / u128::from(count.max(1))).min(YEAR.into())
                    as u64
                    + 1,
            );
            clock.advance(Duration::from_micros(pause));
            proxy.time.fetch_add(pause, SeqCst);
            let (before, n) = (
                local.status(),
                if spread(3) == 0 { spread(burst + 1) } else { burst - spread(burst) },
            );
            assert_agree(redis.status(&key).await.unwrap(), before, slack);
            if spread(7) > 2 {
                local.refund(n);
                redis.refund(&key, n).await.unwrap();
            } else if slack == 0 || n.abs_diff(before.remaining()) > slack {
                match (redis.try_acquire(&key, n).await, local.try_acquire(n)) {
                    (Err(RedisError::Denied(redis)), Err(local)) => {
                        assert_close(redis.retry_after(), local.retry_after())
                    }
                    (Ok(redis), Ok(local)) => assert_agree(redis, local, slack),
                    answers => panic!("{quota}: {answers:?}"),
                }
            }
        }
    }
}

async fn a_key_expires_when_its_bucket_is_full_and_a_total_never() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    proxy.time.store(START + 15_000_000, SeqCst);
    for (quota, expiry) in [
        ("1000/min", "182"),
        ("10_000_000/s", "2"),
        ("5/min fixed window", "45002"),
        ("5 total", "never"),
    ] {
        assert_eq!(admitted(&limiter(&store, quota), quota, 3).await, 3);
        assert_eq!(server.run::<String>(&["GET", "px"]), expiry);
    }
    let real = limiter(&server.store(), "10/h");
    real.try_acquire("real", 1).await.unwrap();
    assert!((300_000..=360_002).contains(&server.run::<i64>(&["PTTL", &real.redis_key("real")])));
    real.reset("real").await.unwrap();
    real.status("real").await.unwrap();
    assert_eq!(server.run::<i64>(&["EXISTS", &real.redis_key("real")]), 0);
}

async fn racing_replicas_get_exactly_the_burst_in_one_round_trip_each() {
    let server = Server::start(&[]);
    let replicas: Vec<_> = (0..50).map(|_| limiter(&server.store(), "1000/week")).collect();
    replicas[0].status("key").await.unwrap();
    let before = server.scripts_run();
    let counts =
        futures_util::future::join_all(replicas.iter().map(|replica| admitted(replica, "key", 40)))
            .await;
    assert_eq!((counts.iter().sum::<usize>(), server.scripts_run() - before), (1_000, 2_000));
}

async fn several_limits_are_all_or_nothing_in_one_script() {
    let server = Server::start(&[]);
    let store = server.store();
    let (all, user) = (
        limiter(&store, "10 total"),
        RedisLimiter::new(&store, "user", Quota::per_day(2)).unwrap(),
    );
    all.status("").await.unwrap();
    let before = server.scripts_run();
    for turn in 0..5 {
        match RedisLimiter::try_acquire_all([(&all, "", 1), (&user, "alice", 1)]).await {
            Ok(statuses) => {
                assert_eq!(statuses.map(|status| status.remaining()), [9 - turn, 1 - turn])
            }
            Err(error) => assert!(
                turn >= 2 && matches!(error, RedisError::Denied(refused) if refused.index() == 1)
            ),
        }
    }
    assert_eq!(server.scripts_run() - before, 5);
    assert!(RedisLimiter::try_acquire_all([(&all, "", 5), (&all, "", 5)]).await.is_err());
    assert_eq!(all.status("").await.unwrap().remaining(), 8);
}

async fn replicas_with_different_quotas_neither_mint_nor_lock_out() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let (large, small) = (limiter(&store, "10/s burst 100"), limiter(&store, "600/min burst 10"));
    proxy.time.store(START, SeqCst);
    large.try_acquire("key", 100).await.unwrap();
    proxy.time.fetch_add(150_000, SeqCst);
    assert_eq!(admitted(&small, "key", 5).await, 1);
    assert_eq!(server.run::<u64>(&["GET", "px"]), 9_952, "the key outlives the smaller burst");
    proxy.time.fetch_add(1_950_000, SeqCst);
    assert_eq!(admitted(&large, "key", 50).await, 20);
}

async fn a_server_clock_that_steps_back_locks_nobody_out() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let limiter = limiter(&store, "1/s");
    for (time, passes) in [(START, 1), (START - YEAR, 0), (START - YEAR + 1_000_000, 1)] {
        proxy.time.store(time, SeqCst);
        assert_eq!(admitted(&limiter, "key", 2).await, passes);
    }
}

async fn a_clock_that_steps_back_over_an_edge_grants_a_window_once() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let (midnight, minute) = (START - START % 86_400_000_000, 60_000_000);
    for quota in ["5 per calendar day", "5/day fixed window"] {
        let limiter = limiter(&store, quota);
        for (time, passes) in
            [(midnight + minute, 3), (midnight - minute, 2), (midnight + 2 * minute, 0)]
        {
            proxy.time.store(time, SeqCst);
            assert_eq!(admitted(&limiter, quota, 3).await, passes, "{quota}");
        }
    }
    proxy.time.store(midnight - minute, SeqCst);
    let status = limiter(&store, "5 per calendar day").status("5 per calendar day").await.unwrap();
    assert_eq!(status.reset_after(), Some(Duration::from_secs(86_460)));
}

async fn a_foreign_value_fails_that_call_alone_and_is_left_as_it_is() {
    let server = Server::start(&[]);
    let store = server.store();
    let limiter = limiter(&store, "100/day");
    let key = limiter.redis_key("bad");
    let huge = format!("1 {} 0 1 1 1", "9".repeat(400));
    for (verb, value) in [
        ("SET", "word"),
        ("SET", ""),
        ("SET", "2 1 0 1 1 1"),
        ("SET", "1 -1 0 1 1 1"),
        ("SET", "1 1 0 0 1 1"),
        ("SET", "3 5 1000000 1"),
        ("SET", "3 5 0 1 1"),
        ("SET", &huge.replacen('1', "3 5 1000", 1)),
        ("SET", &huge),
        ("SET", "4 1800000009000000 apples"),
        ("SET", "5"),
        ("SET", &"5".repeat(80)),
        ("SET", &format!("5r{}", "\0".repeat(51))),
        ("LPUSH", "list"),
    ] {
        server.run::<()>(&[verb, &key, value]);
        assert_eq!(limiter.try_acquire("bad", 1).await, Err(RedisError::ForeignValue(key.clone())));
        assert_eq!(limiter.reset("bad").await, Err(RedisError::ForeignValue(key.clone())));
        assert_eq!(
            (admitted(&limiter, "good", 1).await, server.run::<i64>(&["DEL", &key])),
            (1, 1)
        );
    }
    assert_eq!(store.failures(), 0);
}

async fn no_text_reaches_another_limits_key() {
    let server = Server::start(&[]);
    let store = server.store().prefix("shop");
    let [a, ab] = ["a", "ab"].map(|name| RedisLimiter::new(&store, name, Quota::total(1)).unwrap());
    for (limiter, key) in [
        (&ab, "c"),
        (&a, "bc"),
        (&a, "b:c"),
        (&a, &ab.redis_key("c")),
        (&a, "{x}\r\n"),
        (&a, &"x".repeat(1 << 20)),
    ] {
        assert_eq!(admitted(limiter, key, 2).await, 1);
    }
    assert!(
        server
            .run::<Vec<String>>(&["KEYS", "*"])
            .iter()
            .all(|key| key.starts_with("shop:a") && key.len() < 50)
    );
    for (store, name, quota) in [
        (store.clone(), "a:b", "1/s"),
        (store.clone().prefix("{}"), "a", "1/s"),
        (store, "a", "1/1500ns"),
    ] {
        assert!(matches!(
            RedisLimiter::new(&store, name, quota.parse().unwrap()),
            Err(RedisError::Invalid(_))
        ));
    }
}
