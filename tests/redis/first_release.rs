//! A rolling deploy, in which replicas of 0.1.0 use the same keys. `first_release.lua` is their script.

use crate::proxy::{Proxy, at_time};
use crate::{Server, limiter};
use atomic_limiter::{Quota, RedisLimiter};
use std::sync::atomic::Ordering::SeqCst;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_mixed_fleet_gives_the_answers_of_one_that_is_all_old,
        an_old_replica_refuses_a_bucket_in_debt_and_leaves_it_alone,
    ]
}

/// The verdict and the tokens left, for an operation as 0.1.0 sends it.
fn old(server: &Server, time: u64, operation: &str, key: &str, quota: Quota, n: u64) -> (i64, u64) {
    let script = at_time(include_str!("first_release.lua"), time);
    let marker = format!("{key}:refund:{time}");
    let keys = if operation == "refund" { vec!["2", key, &marker] } else { vec!["1", key] };
    let period = quota.period().map_or(1_000_000, |period| period.as_micros() as u64);
    let burst = quota.burst_size();
    let numbers =
        [quota.count(), period, burst, quota.is_fixed_window().into(), n.min(burst + 1), 0];
    let numbers = numbers.map(|number| number.to_string());
    let command =
        [&["EVAL", &script][..], &keys, &[operation], &numbers.each_ref().map(|it| &**it)];
    let reply: Vec<i64> = server.run(&command.concat());
    (reply[0], reply.get(2).map_or(0, |left| *left as u64))
}

async fn a_mixed_fleet_gives_the_answers_of_one_that_is_all_old() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let mut rng = fastrand::Rng::with_seed(1);
    for text in ["3/s burst 40", "40/min fixed window", "40 total", "999_999_937/week"] {
        let (new, quota): (RedisLimiter, Quota) = (limiter(&store, text), text.parse().unwrap());
        let (mixed, all_old) = (new.redis_key(text), format!("old {text}"));
        let mut time = 1_800_000_000_000_000;
        for _ in 0..150 {
            time += 1 + (rng.u64(..10_000_000) >> rng.u32(..16));
            proxy.time.store(time, SeqCst);
            let operation = ["take", "take", "refund"][rng.usize(..3)];
            let n = rng.u64(..quota.burst_size() / 2);
            let passed = match (rng.bool(), operation) {
                (true, _) => old(&server, time, operation, &mixed, quota, n).0 == 1,
                (false, "take") => new.try_acquire(text, n).await.is_ok(),
                (false, _) => new.refund(text, n).await.is_ok(),
            };
            let (verdict, left) = old(&server, time, operation, &all_old, quota, n);
            assert_eq!(
                (passed, old(&server, time, "look", &mixed, quota, 0)),
                (verdict == 1, (1, left))
            );
            assert_eq!(new.status(text).await.unwrap().remaining(), left, "{text}");
        }
    }
}

async fn an_old_replica_refuses_a_bucket_in_debt_and_leaves_it_alone() {
    let server = Server::start(&[]);
    let (new, quota) = (limiter(&server.store(), "10 total"), Quota::total(10));
    let take = || old(&server, 1_800_000_000_000_000, "take", &new.redis_key("key"), quota, 1);
    new.charge("key", 4).await.unwrap();
    assert_eq!(take(), (1, 5));
    new.charge("key", 8).await.unwrap();
    assert_eq!(take().0, -1);
    new.refund("key", 5).await.unwrap();
    assert_eq!(take(), (1, 1));
}
