use crate::proxy::Proxy;
use crate::{Server, admitted, limiter};
use atomic_limiter::{Quota, RedisError, RedisLimiter};
use futures_util::future::join_all;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Batches of 100.
const QUOTA: &str = "2000/s";

/// A server whose clock stands still, so that nothing refills.
async fn frozen() -> (Server, std::sync::Arc<Proxy>, atomic_limiter::RedisStore) {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    proxy.time.store(1_800_000_000_000_000, SeqCst);
    (server, proxy, store)
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_fleet_admits_the_quota_and_strands_at_most_a_batch_each,
        most_takes_need_no_round_trip,
        a_crowd_gets_exactly_the_burst_and_no_outage,
        a_refusal_is_remembered_until_its_retry_time,
        windows_totals_and_slow_rates_stay_exact,
        refusals_by_an_exact_limit_do_not_drain_a_leased_one,
    ]
}

async fn a_fleet_admits_the_quota_and_strands_at_most_a_batch_each() {
    let (_server, proxy, store) = frozen().await;
    let fleet = [(); 4].map(|()| limiter(&store, QUOTA).leased());
    assert_eq!(join_all(fleet.iter().map(|replica| admitted(replica, "key", 1))).await, [1; 4]);
    assert_eq!(fleet[0].status("key").await.unwrap().remaining(), 2_000 - 4 - 4 * 100);
    // The bucket refills while the leases are full: the worst case.
    proxy.time.fetch_add(60_000_000, SeqCst);
    let total: usize =
        join_all(fleet.iter().map(|replica| admitted(replica, "key", 3_000))).await.iter().sum();
    assert_eq!(total, 2_000 + 4 * 100);
}

async fn most_takes_need_no_round_trip() {
    let (server, _proxy, store) = frozen().await;
    let replica = limiter(&store, QUOTA).leased();
    assert_eq!((admitted(&replica, "key", 1_010).await, server.scripts_run()), (1_010, 10));
}

async fn a_crowd_gets_exactly_the_burst_and_no_outage() {
    let (_server, proxy, store) = frozen().await;
    proxy.delay_ms.store(10, SeqCst);
    let store = store.timeout(Duration::from_secs(2));
    for (quota, callers, burst) in [("2400/min", 300, 2_400), (QUOTA, 2_000, 2_000)] {
        let replica = limiter(&store, quota).leased();
        let takes = (0..callers).map(|_| admitted(&replica, quota, burst / callers));
        assert_eq!(join_all(takes).await.iter().sum::<usize>(), burst);
        assert_eq!((admitted(&replica, quota, 100).await, store.failures()), (0, 0));
    }
}

async fn a_refusal_is_remembered_until_its_retry_time() {
    let server = Server::start(&[]);
    let replica = limiter(&server.store(), QUOTA).leased();
    replica.try_acquire("key", 2_000).await.unwrap();
    let before = server.scripts_run();
    let mut wait = None;
    for _ in 0..100 {
        let Err(RedisError::Denied(denied)) = replica.try_acquire("key", 2_000).await else {
            break;
        };
        assert_eq!(server.scripts_run(), before);
        wait = denied.retry_after();
    }
    tokio::time::sleep(wait.unwrap()).await;
    assert!(replica.try_acquire("key", 2_000).await.is_ok());
    assert!(
        matches!(replica.try_acquire("key", u64::MAX).await, Err(RedisError::Denied(denied)) if denied.retry_after().is_none())
    );
    replica.reset("key").await.unwrap();
    assert!(replica.try_acquire("key", 2_000).await.is_ok());
}

async fn windows_totals_and_slow_rates_stay_exact() {
    let (_server, _proxy, store) = frozen().await;
    for quota in ["2000/s fixed window", "2000 total", "2000/h"] {
        let replica = limiter(&store, quota).leased();
        replica.try_acquire(quota, 1).await.unwrap();
        assert_eq!(replica.status(quota).await.unwrap().remaining(), 1_999);
    }
}

async fn refusals_by_an_exact_limit_do_not_drain_a_leased_one() {
    let (_server, _proxy, store) = frozen().await;
    let all = limiter(&store, QUOTA).leased();
    let user = RedisLimiter::new(&store, "user", Quota::total(1)).unwrap();
    // Costs below, at and above a lease's size.
    for cost in [1, 30, 100, 150] {
        let key = &*cost.to_string();
        let take =
            async |_| RedisLimiter::try_acquire_all([(&all, key, cost), (&user, key, 1)]).await;
        assert!(take(0).await.is_ok());
        // Takes that pass keep the lease's renewals going while the refused ones hold its tokens.
        let (refused, passed) =
            tokio::join!(join_all((0..300).map(take)), admitted(&all, key, 500));
        assert!(refused.iter().all(Result::is_err) && passed == 500);
        let in_redis = all.acquire_up_to(key, 2_000).await.unwrap();
        assert_eq!(in_redis + admitted(&all, key, 200).await as u64, 2_000 - cost - 500);
    }
}
