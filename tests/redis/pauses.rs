use crate::proxy::Proxy;
use crate::{Server, admitted, limiter};
use atomic_limiter::{Clock, Quota, RateLimiter, RedisError, RedisLimiter};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, UNIX_EPOCH};

const START: u64 = 1_800_000_000_000_000;
const SHAPES: [&str; 6] =
    ["10/s", "10/s fixed window", "10/s sliding window", "10/month", "10 total", "unlimited"];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_pause_gives_the_in_process_answers_under_every_shape,
        a_pause_lasts_through_any_change_of_quota_even_within_one_batch,
        a_paused_replica_spends_no_lease_and_keeps_the_pause_in_an_outage,
        a_resume_ends_a_pause_in_every_replica_and_gives_no_tokens,
    ]
}

async fn retry(limiter: &RedisLimiter, key: &str) -> Option<Duration> {
    match limiter.try_acquire(key, 1).await {
        Err(RedisError::Denied(denied)) => denied.retry_after(),
        answer => panic!("{key}: {answer:?}"),
    }
}

async fn a_pause_gives_the_in_process_answers_under_every_shape() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for (seed, text) in (0..24).zip(SHAPES.into_iter().cycle()) {
        proxy.time.store(START, SeqCst);
        let (mut rng, key) = (fastrand::Rng::with_seed(seed), seed.to_string());
        let clock = Clock::manual_at(UNIX_EPOCH + Duration::from_micros(START));
        let local = RateLimiter::with_clock(text.parse::<Quota>().unwrap(), clock.clone());
        let redis = limiter(&store, text);
        for _ in 0..80 {
            let (n, time) = (rng.u64(..12), Duration::from_millis(100 * rng.u64(..12)));
            match rng.u8(..12) {
                0 | 1 => redis.pause_for(&key, time).await.map(|()| local.pause_for(time)).unwrap(),
                2 => redis.reset(&key).await.map(|()| local.reset()).unwrap(),
                3 => assert_eq!(redis.charge(&key, n).await, Ok(local.charge(n))),
                4 => redis.refund(&key, n).await.map(|()| local.refund(n)).unwrap(),
                5 => assert_eq!(redis.acquire_up_to(&key, n).await, Ok(local.acquire_up_to(n))),
                6..9 => {
                    proxy.time.fetch_add(time.as_micros() as u64, SeqCst);
                    clock.advance(time);
                }
                _ => assert_eq!(
                    redis.try_acquire(&key, n).await,
                    local.try_acquire(n).map_err(RedisError::Denied),
                    "{text}, seed {seed}"
                ),
            }
            assert_eq!(redis.status(&key).await, Ok(local.status()), "{text}, seed {seed}");
        }
    }
}

async fn a_pause_lasts_through_any_change_of_quota_even_within_one_batch() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for (from, to) in SHAPES.into_iter().flat_map(|from| SHAPES.map(|to| (from, to))) {
        proxy.time.store(START, SeqCst);
        let (key, minute) = (format!("{from} to {to}"), Duration::from_secs(60));
        let [stock, from, to] = ["10 total", from, to].map(|text| limiter(&store, text));
        let (taken, paused, waits) = tokio::join!(
            biased;
            stock.try_acquire(&key, 4),
            from.pause_for(&key, minute),
            async { tokio::join!(retry(&to, &key), retry(&stock, &key)) }
        );
        assert!(taken.is_ok() && paused.is_ok());
        assert_eq!(waits, (Some(minute), Some(minute)), "{key}");
        proxy.time.fetch_add(60_000_000, SeqCst);
        assert_eq!(admitted(&stock, &key, 12).await, 6, "{key}");
    }
}

async fn a_paused_replica_spends_no_lease_and_keeps_the_pause_in_an_outage() {
    let mut server = Server::start(&[]);
    let [here, there] = [(); 2].map(|()| limiter(&server.store(), "2000/s").leased());
    assert_eq!(admitted(&here, "key", 1).await + admitted(&there, "key", 1).await, 2);
    here.pause_for("key", Duration::from_secs(600)).await.unwrap();
    assert_eq!((admitted(&here, "key", 150).await, admitted(&there, "key", 150).await), (0, 100));
    for is_down in [false, true] {
        if is_down {
            server.kill();
        }
        for replica in [&here, &there] {
            assert!(retry(replica, "key").await > Some(Duration::from_secs(500)));
        }
    }
}

async fn a_resume_ends_a_pause_in_every_replica_and_gives_no_tokens() {
    let mut server = Server::start(&[]);
    let [here, there] = [(); 2].map(|()| limiter(&server.store(), "10/day"));
    assert_eq!(admitted(&here, "key", 4).await, 4);
    here.pause_for("key", Duration::MAX).await.unwrap();
    assert_eq!(admitted(&there, "key", 1).await, 0);
    here.resume("key").await.unwrap();
    here.resume("never paused").await.unwrap();
    assert_eq!(admitted(&there, "key", 3).await, 3);
    server.kill();
    assert_eq!(admitted(&there, "key", 9).await, 3, "its fallback has heard of the resume");
}
