//! Costs that are known late, and quotas that are given with each call.

use crate::proxy::Proxy;
use crate::{Server, admitted, limiter};
use atomic_limiter::{Clock, Outage, Quota, RateLimiter, RedisError, RedisLimiter};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A midnight, in microseconds.
const START: u64 = 20_000 * 86_400_000_000;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        charges_and_debt_give_the_in_process_answers,
        a_debt_holds_on_every_replica_and_in_an_outage,
        a_quota_for_each_call_finds_one_bucket_in_redis_and_in_an_outage,
    ]
}

async fn charges_and_debt_give_the_in_process_answers() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for text in ["3/s burst 50", "50/min fixed window", "50 total", "1000/h burst 1", "0 total"] {
        let (quota, clock) = (text.parse().unwrap(), Clock::manual());
        let (local, redis) = (RateLimiter::with_clock(quota, clock.clone()), limiter(&store, text));
        let mut rng = fastrand::Rng::with_seed(1);
        proxy.time.store(START, SeqCst);
        for _ in 0..200 {
            let pause = rng.u64(..20_000) >> rng.u32(..12);
            clock.advance(Duration::from_millis(pause));
            proxy.time.fetch_add(pause * 1_000, SeqCst);
            let n = if rng.u8(..20) == 0 { u64::MAX } else { rng.u64(..80) >> rng.u32(..6) };
            match rng.u8(..4) {
                0 => assert_eq!(redis.charge(text, n).await, Ok(local.charge(n))),
                1 => assert_eq!(redis.acquire_up_to(text, n).await, Ok(local.acquire_up_to(n))),
                2 => redis.refund(text, n).await.map(|()| local.refund(n)).unwrap(),
                _ => assert_eq!(
                    redis.try_acquire(text, n).await.is_ok(),
                    local.try_acquire(n).is_ok()
                ),
            }
            let micros = |status: atomic_limiter::Status| {
                (
                    status.remaining(),
                    status.reset_after().map(|time| (time.as_nanos() + 100) / 1_000),
                )
            };
            assert_eq!(micros(redis.status(text).await.unwrap()), micros(local.status()), "{text}");
        }
    }
}

async fn a_debt_holds_on_every_replica_and_in_an_outage() {
    let mut server = Server::start(&[]);
    let [first, second] = [(); 2].map(|()| limiter(&server.store(), "10_000/week"));
    first.try_acquire("key", 1).await.unwrap();
    assert_eq!(first.charge("key", 13_999).await, Ok(0));
    let wait = async |limiter: &RedisLimiter| match limiter.try_acquire("key", 1).await {
        Err(RedisError::Denied(denied)) => denied.retry_after().unwrap().as_secs() / 3_600,
        other => panic!("{other:?}"),
    };
    assert_eq!(wait(&second).await, 67);
    assert!(server.run::<i64>(&["PTTL", &first.redis_key("key")]) > 9 * 86_400_000);

    server.kill();
    assert_eq!(wait(&second).await, 67);
    assert_eq!(second.charge("key", 7_000).await, Ok(1_000));
    assert_eq!(second.acquire_up_to("other", 12_000).await, Ok(10_000));
    let under = |outage| limiter(&server.store().on_outage(outage), "10/week");
    assert_eq!(under(Outage::Allow).acquire_up_to("key", 12).await, Ok(10));
    assert!(matches!(
        under(Outage::Refuse).charge("key", 1).await,
        Err(RedisError::Unavailable(_))
    ));
}

async fn a_quota_for_each_call_finds_one_bucket_in_redis_and_in_an_outage() {
    let mut server = Server::start(&[]);
    let store = server.store();
    let api = limiter(&store, "1/week");
    let passes = async |key: &str, quota| {
        let mut passed = 0;
        for _ in 0..10 {
            passed += admitted(&api.with_quota(Quota::per_day(quota)).unwrap(), key, 1).await;
            passed += admitted(&limiter(&store, &format!("{quota}/day")), key, 1).await;
        }
        passed
    };
    assert_eq!([passes("a", 3).await, passes("a", 5).await, passes("b", 7).await], [3, 2, 7]);
    server.kill();
    assert_eq!([passes("a", 5).await, passes("a", 9).await, passes("c", 6).await], [0, 4, 6]);
    assert!(matches!(api.with_quota("1/1500ns".parse().unwrap()), Err(RedisError::Invalid(_))));
}
