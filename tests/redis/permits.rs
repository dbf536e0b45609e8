//! A cap on work in progress across replicas.

use crate::client::{eventually, get};
use crate::frameworks::{FRAMEWORKS, Gate, serve, transparent};
use crate::proxy::Proxy;
use crate::{Server, limiter, poll_once};
use atomic_limiter::http::{Config, Limits};
use atomic_limiter::{Outage, RedisConcurrencyLimiter, RedisError, RedisPermit, RedisStore};
use futures_util::future::join_all;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        replicas_never_hold_more_than_the_limit_and_leave_nothing_behind,
        a_cancelled_call_and_a_lost_reply_keep_no_permit,
        a_kept_permit_is_renewed_and_a_dead_replicas_come_back_in_ten_seconds,
        a_restarted_server_learns_of_the_permits_that_are_out,
        permits_follow_the_outage_policy_and_are_counted_afterwards,
        limits_of_one_name_share_a_count_and_no_bucket,
        servers_on_every_framework_share_one_cap,
        a_shared_cap_needs_redis_and_a_number_above_zero,
    ]
}

fn cap(store: &RedisStore, limit: u64) -> RedisConcurrencyLimiter {
    RedisConcurrencyLimiter::new(store, "test", limit).unwrap()
}

async fn granted(cap: &RedisConcurrencyLimiter, callers: usize) -> Vec<RedisPermit> {
    join_all((0..callers).map(|_| cap.try_acquire("key", 1))).await.into_iter().flatten().collect()
}

async fn replicas_never_hold_more_than_the_limit_and_leave_nothing_behind() {
    let server = Server::start(&[]);
    let fleet = [(); 3].map(|()| cap(&server.store(), 10));
    let permits = join_all(fleet.iter().map(|replica| granted(replica, 2_000))).await;
    assert_eq!(permits.iter().flatten().count(), 10);
    drop(permits);
    let [out, passed] = [(); 2].map(|()| AtomicU64::new(0));
    let callers = (0..60).map(async |caller| {
        let n = 1 + caller % 4;
        for _ in 0..100 {
            if let Ok(_permit) = fleet[caller as usize % 3].try_acquire("key", n).await {
                assert!(out.fetch_add(n, SeqCst) + n <= 10);
                tokio::time::sleep(Duration::from_millis(1)).await;
                out.fetch_sub(n, SeqCst);
                passed.fetch_add(1, SeqCst);
            }
        }
    });
    join_all(callers).await;
    assert!(passed.into_inner() >= 3);
    for replica in &fleet {
        replica.remaining("key").await.unwrap();
    }
    assert_eq!(server.run::<u64>(&["DBSIZE"]), 0);
}

async fn a_cancelled_call_and_a_lost_reply_keep_no_permit() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let [ours, theirs] = [cap(&store, 5), cap(&server.store(), 5)];
    ours.remaining("key").await.unwrap();
    proxy.holds_replies.store(true, SeqCst);
    let mut call = Box::pin(ours.try_acquire("key", 2));
    assert!(poll_once(&mut call).is_none());
    eventually(async || theirs.remaining("key").await == Ok(3)).await;
    drop(call);
    proxy.holds_replies.store(false, SeqCst);
    eventually(async || theirs.remaining("key").await == Ok(5)).await;

    proxy.lose_next_reply.store(true, SeqCst);
    let _permit = ours.try_acquire("key", 2).await.unwrap();
    assert_eq!(theirs.remaining("key").await, Ok(3));
}

async fn a_kept_permit_is_renewed_and_a_dead_replicas_come_back_in_ten_seconds() {
    let server = Server::start(&[]);
    let (first_clock, first) = Proxy::start(server.port).await;
    let (second_clock, second) = Proxy::start(server.port).await;
    let set_time = |microseconds: u64| {
        for clock in [&first_clock, &second_clock] {
            clock.time.store(1_800_000_000_000_000 + microseconds, SeqCst);
        }
    };
    set_time(0);
    let _permit = cap(&first, 1).try_acquire("key", 1).await.unwrap();
    drop(first);
    set_time(9_000_000);
    let before = server.scripts_run();
    eventually(async || server.scripts_run() > before).await;
    // The holder is cut off from here on.
    first_clock.port.store(crate::redis_server::free_port(), SeqCst);
    server.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    for (time, free) in [(18_999_999, 0), (19_000_000, 1)] {
        set_time(time);
        assert_eq!(cap(&second, 1).remaining("key").await, Ok(free));
    }
}

async fn a_restarted_server_learns_of_the_permits_that_are_out() {
    let mut server = Server::start(&[]);
    let _permits = granted(&cap(&server.store(), 5), 3).await;
    server.restart();
    let other = cap(&server.store(), 5);
    eventually(async || other.remaining("key").await == Ok(2)).await;
}

async fn permits_follow_the_outage_policy_and_are_counted_afterwards() {
    let mut server = Server::start(&[]);
    let stores = [
        (server.store(), 5),
        (server.store().replicas(3), 1),
        (server.store().on_outage(Outage::Allow), 20),
        (server.store().on_outage(Outage::Refuse), 0),
    ];
    let mut permits = Vec::new();
    for (store, _) in &stores {
        permits.extend(granted(&cap(store, 6), 1).await);
    }
    server.kill();
    for (store, more) in &stores {
        let before = permits.len();
        permits.extend(granted(&cap(store, 6), 20).await);
        assert_eq!(permits.len() - before, *more, "{store:?}");
    }
    let refused = cap(&stores[3].0, 6).try_acquire("key", 1).await;
    assert!(matches!(refused, Err(RedisError::Unavailable(_))));
    server.restart();
    let other = cap(&server.store(), 100);
    eventually(async || other.remaining("key").await == Ok(70)).await;
    drop(permits);
    eventually(async || other.remaining("key").await == Ok(100)).await;
}

async fn limits_of_one_name_share_a_count_and_no_bucket() {
    let server = Server::start(&[]);
    let store = server.store();
    let stock = limiter(&store, "9 total");
    stock.try_acquire("key", 1).await.unwrap();
    let [low, high] = [2, 5].map(|limit| cap(&store, limit));
    let (first, second) = tokio::join!(granted(&low, 9), granted(&high, 9));
    assert_eq!((first.len(), second.len()), (2, 3));
    assert_eq!((low.remaining("key").await, high.remaining("other").await), (Ok(0), Ok(5)));
    assert!(low.try_acquire("other", 3).await.unwrap_err().to_string().contains("never fits"));
    assert_eq!(stock.status("key").await.unwrap().remaining(), 8);
    assert!(RedisConcurrencyLimiter::new(&store, "test", u64::MAX).is_err());
    assert!(cap(&store, 0).try_acquire("key", 1).await.is_err());
}

async fn servers_on_every_framework_share_one_cap() {
    for quota in ["100/day", "unlimited"] {
        let server = Server::start(&[]);
        let text = format!(
            "redis = {:?}\nredis_timeout_ms = 20_000
             limit = [{{ name = 'client', per = 'address', quota = '{quota}', max_concurrent_shared = 2 }}]",
            server.url()
        );
        let gate = Gate::default();
        let fleet = FRAMEWORKS.map(|framework| {
            let limits = Limits::new(Config::from_toml(&text).unwrap()).unwrap();
            (serve(framework, [limits.clone(), transparent()], gate.clone()), limits)
        });
        let closed = gate.write().await;
        let mut requests = tokio::task::JoinSet::new();
        for turn in 0..21 {
            requests.spawn(get(fleet[turn % 3].0, "/slow", &[]));
        }
        for _ in 0..19 {
            assert_eq!(requests.join_next().await.unwrap().unwrap().status(), 429);
        }
        for (address, limits) in &fleet {
            limits.reload(Config::from_toml(&text).unwrap()).unwrap();
            assert_eq!(get(*address, "/", &[]).await.status(), 429);
        }
        drop(closed);
        assert!(requests.join_all().await.iter().all(|response| response.status() == 200));
        eventually(async || server.run::<Vec<String>>(&["KEYS", "*:permits"]).is_empty()).await;
        let left = fleet[0].1.status("client", "127.0.0.1").await.unwrap().remaining();
        assert_eq!(left, if quota == "unlimited" { u64::MAX } else { 98 });
    }
}

async fn a_shared_cap_needs_redis_and_a_number_above_zero() {
    for (top, most, cause) in [("", 2, "needs Redis"), ("redis = 'redis://127.0.0.1'", 0, "zero")] {
        let text = format!(
            "{top}\nlimit = [{{ name = 'all', per = 'global', quota = '1/s', max_concurrent_shared = {most} }}]"
        );
        let error = Limits::new(Config::from_toml(&text).unwrap()).unwrap_err().to_string();
        assert!(error.contains("max_concurrent_shared") && error.contains(cause), "{error}");
    }
}
