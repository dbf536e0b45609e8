//! Many callers at once, callers who leave, and runtimes that stall. None of these is an outage.

use crate::client::eventually;
use crate::proxy::Proxy;
use crate::{Server, admitted, limiter, poll_once};
use atomic_limiter::{Outage, Quota, RedisError, RedisLimiter};
use futures_util::future::join_all;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_crowd_that_waits_longer_than_the_timeout_gets_the_answers_of_redis,
        a_batch_gives_the_answers_of_the_same_calls_made_in_turn,
        takes_on_one_key_are_merged,
        a_blocked_runtime_holds_up_nobody_else,
        calls_need_no_runtime,
        callers_who_leave_cost_nothing,
        a_charge_or_a_refund_is_made_for_a_caller_who_leaves,
        past_a_million_waiting_calls_the_next_is_refused_under_any_policy,
    ]
}

async fn a_crowd_that_waits_longer_than_the_timeout_gets_the_answers_of_redis() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    // At 512 calls a round trip, the last caller waits four seconds or more.
    proxy.delay_ms.store(20, SeqCst);
    let store = store.timeout(Duration::from_secs(2));
    let stock = Arc::new(limiter(&store, "10000 total"));
    let daily = Arc::new(RedisLimiter::new(&store, "daily", Quota::per_day(100)).unwrap());
    let callers: Vec<_> = (0..100_000)
        .map(|caller| {
            let limiter = [&stock, &daily][caller % 2].clone();
            tokio::spawn(async move { admitted(&limiter, "key", 1).await })
        })
        .collect();
    let mut passed = [0, 0];
    for (index, caller) in callers.into_iter().enumerate() {
        passed[index % 2] += caller.await.unwrap();
    }
    assert_eq!((passed, store.failures()), ([10_000, 100], 0));
}

async fn a_batch_gives_the_answers_of_the_same_calls_made_in_turn() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    proxy.time.store(1_800_000_000_000_000, SeqCst);
    let quotas =
        ["20/min", "7/s burst 30", "20/min fixed window", "25 total", "20/min sliding window"];
    let limiters = quotas.map(|quota| limiter(&store, quota));
    let other = RedisLimiter::new(&store, "other", Quota::per_hour(40)).unwrap();
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let calls: Vec<_> = (0..120)
            .map(|_| {
                let quota = if rng.u8(..8) == 0 { rng.usize(..5) } else { seed as usize % 5 };
                (rng.u8(..20), quota, rng.u8(..3), if rng.bool() { 2 } else { rng.u64(..33) })
            })
            .collect();
        let run = async |(operation, quota, key, n): (u8, usize, u8, u64), way: &str| {
            let (limiter, key) = (&limiters[quota], format!("{way} {seed} {key}"));
            match operation {
                0 => format!("{:?}", limiter.status(&key).await),
                1 => format!("{:?}", limiter.reset(&key).await),
                2 | 3 => format!("{:?}", limiter.refund(&key, n).await),
                4 => format!("{:?}", limiter.charge(&key, n).await),
                5 => format!("{:?}", limiter.acquire_up_to(&key, n).await),
                6..=8 => {
                    let takes = [(&other, &*format!("{way} {seed}"), 1), (limiter, &key, n)];
                    format!("{:?}", RedisLimiter::try_acquire_all(takes).await)
                }
                _ => format!("{:?}", limiter.try_acquire(&key, n).await),
            }
        };
        let together = join_all(calls.iter().map(|call| run(*call, "together"))).await;
        for (call, answer) in calls.iter().zip(together) {
            assert_eq!(answer, run(*call, "in turn").await, "seed {seed}, {call:?}");
        }
    }
}

async fn takes_on_one_key_are_merged() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    proxy.delay_ms.store(50, SeqCst);
    let stock = limiter(&store, "150 total");
    let answers = join_all((0..200).map(|_| stock.try_acquire("key", 1))).await;
    let left: Vec<_> = answers.iter().map(|it| it.as_ref().ok().map(|it| it.remaining())).collect();
    assert_eq!(left, (0..200).map(|turn| 149u64.checked_sub(turn)).collect::<Vec<_>>());
    assert!(server.calls_of("cmdstat_get") < 20);
}

async fn a_blocked_runtime_holds_up_nobody_else() {
    let server = Server::start(&[]);
    let store = server.store().timeout(Duration::from_secs(1));
    let logins = Arc::new(limiter(&store, "5/day"));
    let (blocked, is_blocked) = tokio::sync::oneshot::channel();
    let (release, is_released) = std::sync::mpsc::channel();
    // It makes the first call, as one actix worker would, and blocks with another in flight.
    let worker = std::thread::spawn({
        let logins = logins.clone();
        move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                assert_eq!(admitted(&logins, "key", 5).await, 5);
                let block = async {
                    blocked.send(()).unwrap();
                    is_released.recv().unwrap()
                };
                tokio::join!(biased; admitted(&logins, "key", 1), block).0
            })
        }
    });
    is_blocked.await.unwrap();
    assert_eq!(admitted(&logins, "key", 5).await, 0);
    tokio::time::sleep(Duration::from_millis(1_200)).await;
    release.send(()).unwrap();
    assert_eq!((worker.join().unwrap(), store.failures()), (0, 0));
}

async fn calls_need_no_runtime() {
    let server = Server::start(&[]);
    let stock = limiter(&server.store(), "3 total");
    let outside = std::thread::spawn(move || {
        let mut take = Box::pin(admitted(&stock, "key", 5));
        std::iter::repeat_with(|| poll_once(&mut take)).flatten().next()
    });
    assert_eq!(outside.join().unwrap(), Some(3));
}

async fn callers_who_leave_cost_nothing() {
    let (server, other) = (Server::start(&[]), Server::start(&[]));
    let (proxy, store) = Proxy::start(server.port).await;
    let (stock, elsewhere) = (limiter(&store, "5000 total"), limiter(&other.store(), "9 total"));
    let left = async |limiter: &RedisLimiter| limiter.status("key").await.unwrap().remaining();
    let watcher = limiter(&server.store(), "5000 total");
    assert_eq!(left(&stock).await, 5_000);

    // They leave while waiting, while in flight, and with an answer that they have not read.
    for reply_has_come in [false, true] {
        proxy.holds_replies.store(true, SeqCst);
        let mut takes: Vec<_> = (0..2_000).map(|_| Box::pin(stock.try_acquire("key", 2))).collect();
        let mut up_to = Box::pin(stock.acquire_up_to("key", 7));
        assert!(takes.iter_mut().all(|take| poll_once(take).is_none()));
        assert!(poll_once(&mut up_to).is_none());
        eventually(async || left(&watcher).await < 5_000).await;
        assert!(left(&watcher).await >= 5_000 - 2 * 512, "no more than 512 are in flight");
        if reply_has_come {
            proxy.holds_replies.store(false, SeqCst);
            assert_eq!(left(&stock).await, 5_000 - 4_000 - 7);
        }
        drop((takes, up_to));
        proxy.holds_replies.store(false, SeqCst);
        eventually(async || left(&stock).await == 5_000).await;
    }

    // One leaves between the two servers of a take from several limits.
    let mut both =
        Box::pin(RedisLimiter::try_acquire_all([(&elsewhere, "key", 4), (&stock, "key", 4)]));
    eventually(async || poll_once(&mut both).is_none() && left(&elsewhere).await == 5).await;
    drop(both);
    eventually(async || (left(&elsewhere).await, left(&stock).await) == (9, 5_000)).await;
}

async fn a_charge_or_a_refund_is_made_for_a_caller_who_leaves() {
    let server = Server::start(&[]);
    let stock = limiter(&server.store(), "100 total");
    poll_once(&mut Box::pin(stock.charge("key", 30)));
    poll_once(&mut Box::pin(stock.refund("key", 10)));
    assert_eq!(stock.status("key").await.unwrap().remaining(), 80);
}

async fn past_a_million_waiting_calls_the_next_is_refused_under_any_policy() {
    let server = Server::start(&[]);
    let store = server.store().timeout(Duration::from_secs(100)).on_outage(Outage::Allow);
    let limiter = limiter(&store, "10/day");
    server.signal("STOP");
    // A charge stays in the queue when its future is dropped, which keeps this test's memory small.
    let queued = std::iter::repeat_with(|| poll_once(&mut Box::pin(limiter.charge("", 0))));
    assert_eq!(queued.take(1_100_000).take_while(Option::is_none).count(), 1_000_000);
    assert_eq!(limiter.try_acquire("key", 1).await, Err(RedisError::Overloaded));
    assert_eq!(store.failures(), 0);
}
