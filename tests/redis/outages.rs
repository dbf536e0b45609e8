use crate::client::eventually;
use crate::proxy::Proxy;
use crate::{PATIENT, Server, admitted, limiter};
use atomic_limiter::{Outage, RedisError, RedisLimiter, RedisStore};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

fn is_unavailable<T>(answer: Result<T, RedisError>) -> bool {
    matches!(answer, Err(RedisError::Unavailable(_)))
}

/// Sells a total from several tasks until it is gone, through whatever `disrupt` does meanwhile.
async fn sell_through(disrupt: impl AsyncFn(&mut Server, &RedisStore)) {
    let mut server = Server::start(&["--appendonly", "yes", "--appendfsync", "always"]);
    let store = server.store().timeout(Duration::from_millis(500));
    let stock = limiter(&store, "1000 total");
    stock.try_acquire("stock", 1).await.unwrap();
    let sell = async |stock: &RedisLimiter| {
        let mut sold = 0;
        loop {
            match stock.try_acquire("stock", 1).await {
                Ok(_) => sold += 1,
                Err(RedisError::Denied(_)) => return sold,
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let disruption = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        disrupt(&mut server, &store).await;
    };
    let (sold, ()) =
        tokio::join!(futures_util::future::join_all((0..4).map(|_| sell(&stock))), disruption);
    let sold: u64 = sold.iter().sum();
    assert!((995..=999).contains(&sold), "{sold} sold; only takes that were in flight may be lost");
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        each_policy_answers_as_it_says,
        an_outage_that_the_policy_hides_shows_in_the_metrics,
        a_total_is_never_oversold_through_a_kill_under_load,
        a_total_is_never_oversold_through_a_pause_under_load,
        a_lost_script_or_a_closed_connection_goes_unnoticed,
        a_resent_refund_is_applied_once_and_a_resent_take_keeps_its_expiry,
        the_fallback_starts_from_what_redis_last_said,
        a_window_in_the_fallback_ends_when_it_does_in_redis,
        outage_after_outage_hands_out_no_token_twice,
        a_stall_fails_the_whole_queue_and_its_late_takes_are_given_back,
        each_call_has_its_own_timeout,
        a_server_whose_writes_are_paused_gets_no_more_takes_until_they_resume,
        a_distant_server_is_no_outage_though_connecting_takes_longer_than_the_timeout,
        it_follows_a_failover_and_leaves_a_stalled_connection,
    ]
}

async fn each_policy_answers_as_it_says() {
    let mut server = Server::start(&[]);
    server.kill();
    let store = server.store();
    assert_eq!(admitted(&limiter(&store, "3/h"), "key", 10).await, 3);
    assert_eq!(admitted(&limiter(&store, "100/s burst 20").leased(), "key", 1).await, 1);
    assert!(is_unavailable(limiter(&store, "3 total").try_acquire("key", 1).await));
    assert!(is_unavailable(limiter(&store, "3/h").refund("key", 1).await));
    assert_eq!(
        admitted(&limiter(&store.clone().on_outage(Outage::Allow), "3/h"), "key", 10).await,
        10
    );
    assert!(is_unavailable(
        limiter(&store.clone().on_outage(Outage::Refuse), "3/h").try_acquire("key", 1).await
    ));
    assert_eq!(store.failures(), 24);
    assert!(
        store.last_failure().unwrap().contains("refused") && is_unavailable(store.ping().await)
    );
}

async fn an_outage_that_the_policy_hides_shows_in_the_metrics() {
    let mut server = Server::start(&[]);
    server.kill();
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _on_this_thread = metrics::set_default_local_recorder(&recorder);
    assert_eq!(admitted(&limiter(&server.store(), "3/h"), "key", 2).await, 2);
    assert!(recorder.handle().render().contains("atomic_limiter_redis_failures_total 2\n"));
}

async fn a_total_is_never_oversold_through_a_kill_under_load() {
    sell_through(async |server, store| {
        server.kill();
        eventually(async || store.failures() > 0).await;
        server.restart();
    })
    .await;
}

async fn a_total_is_never_oversold_through_a_pause_under_load() {
    sell_through(async |server, store| {
        server.signal("STOP");
        eventually(async || store.failures() > 20).await;
        server.signal("CONT");
    })
    .await;
}

async fn a_lost_script_or_a_closed_connection_goes_unnoticed() {
    let server = Server::start(&[]);
    let store = server.store();
    let limiter = limiter(&store, "100 total");
    limiter.try_acquire("key", 1).await.unwrap();
    server.run::<()>(&["SCRIPT", "FLUSH"]);
    assert_eq!(limiter.try_acquire("key", 1).await.unwrap().remaining(), 98);
    server.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    assert_eq!(limiter.try_acquire("key", 1).await.unwrap().remaining(), 97);
    assert_eq!(store.failures(), 0);
}

async fn a_resent_refund_is_applied_once_and_a_resent_take_keeps_its_expiry() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let limiter = limiter(&store, "100/week");
    limiter.try_acquire("key", 50).await.unwrap();
    let before = server.scripts_run();
    proxy.lose_next_reply.store(true, SeqCst);
    limiter.refund("key", 10).await.unwrap();
    assert_eq!(
        (server.scripts_run() - before, limiter.status("key").await.unwrap().remaining()),
        (2, 60)
    );
    proxy.lose_next_reply.store(true, SeqCst);
    assert_eq!(limiter.try_acquire("new", 1).await.unwrap().remaining(), 98);
    assert!(server.run::<i64>(&["PTTL", &limiter.redis_key("new")]) > 0);
}

async fn it_follows_a_failover_and_leaves_a_stalled_connection() {
    for stalls in [false, true] {
        let (old, new) = (Server::start(&[]), Server::start(&[]));
        let (proxy, store) = Proxy::start(old.port).await;
        let limiter = limiter(&store.timeout(Duration::from_millis(500)), "100 total");
        eventually(async || limiter.try_acquire("key", 1).await.is_ok()).await;
        proxy.port.store(new.port, SeqCst);
        match stalls {
            true => old.signal("STOP"),
            false => old.run(&["REPLICAOF", "127.0.0.1", &new.port.to_string()]),
        }
        assert!(is_unavailable(limiter.try_acquire("key", 1).await));
        eventually(async || limiter.try_acquire("key", 1).await.is_ok()).await;
        assert_eq!(new.run::<i64>(&["DBSIZE"]), 1);
    }
}

async fn the_fallback_starts_from_what_redis_last_said() {
    let mut server = Server::start(&[]);
    let [here, elsewhere] = [(); 2].map(|()| limiter(&server.store(), "5/day"));
    for (key, taken_elsewhere) in [("spent", 5), ("half", 2), ("reset", 5)] {
        elsewhere.try_acquire(key, taken_elsewhere).await.unwrap();
        admitted(&here, key, 1).await;
    }
    elsewhere.reset("reset").await.unwrap();
    assert_eq!(admitted(&here, "reset", 1).await, 1);
    server.kill();
    for (key, left) in [("spent", 0), ("half", 2), ("reset", 4), ("new", 5)] {
        assert_eq!(admitted(&here, key, 9).await, left, "{key}");
    }
}

async fn a_window_in_the_fallback_ends_when_it_does_in_redis() {
    let mut server = Server::start(&[]);
    let limiter = limiter(&server.store(), "5/366d fixed window");
    let until_reset = async || {
        limiter.acquire_up_to("key", 5).await.unwrap();
        limiter.status("key").await.unwrap().reset_after().unwrap()
    };
    let in_redis = until_reset().await;
    server.kill();
    assert!(in_redis.abs_diff(until_reset().await) < PATIENT);
}

async fn outage_after_outage_hands_out_no_token_twice() {
    let server = Server::start(&[]);
    let limiter = limiter(&server.store(), "10/day");
    let mut admin = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let mut set_scripts =
        |rule| redis::cmd("ACL").arg(&["SETUSER", "default", rule]).exec(&mut admin).unwrap();
    // Each key is another try at ending an outage while its dues are on their way.
    for key in (0..100).map(|key| key.to_string()) {
        for (outside, tries, in_outage) in [(1, 9, 9), (0, 2, 0), (0, 2, 0)] {
            assert_eq!(admitted(&limiter, &key, 1).await, outside);
            set_scripts("-@scripting");
            assert_eq!(admitted(&limiter, &key, tries).await, in_outage);
            set_scripts("+@scripting");
        }
    }
}

async fn a_stall_fails_the_whole_queue_and_its_late_takes_are_given_back() {
    let server = Server::start(&[]);
    let stock = limiter(&server.store().timeout(Duration::from_millis(500)), "1_000_000 total");
    eventually(async || stock.try_acquire("other", 1).await.is_ok()).await;
    let writes = server.calls_of("cmdstat_set");
    server.signal("STOP");
    // If each batch waited for a timeout of its own, this would outlast the test's limit.
    let takes = (0..150_000).map(|_| stock.try_acquire("key", 1));
    assert!(futures_util::future::join_all(takes).await.into_iter().all(is_unavailable));
    server.signal("CONT");
    eventually(async || server.calls_of("cmdstat_set") > writes).await;
    eventually(async || stock.status("key").await.is_ok_and(|it| it.remaining() == 1_000_000))
        .await;
}

async fn each_call_has_its_own_timeout() {
    let server = Server::start(&[]);
    let store = server.store();
    let patient = limiter(&store, "5 total");
    let hasty = limiter(&store.timeout(Duration::from_millis(50)), "5 total");
    patient.try_acquire("key", 1).await.unwrap();
    server.signal("STOP");
    let then_resume = async {
        assert!(is_unavailable(hasty.try_acquire("other", 1).await));
        server.signal("CONT");
    };
    let (answer, ()) = tokio::join!(biased; patient.try_acquire("key", 1), then_resume);
    assert_eq!(answer.unwrap().remaining(), 3);
}

async fn a_server_whose_writes_are_paused_gets_no_more_takes_until_they_resume() {
    let server = Server::start(&[]);
    let stock = limiter(&server.store().timeout(Duration::from_millis(200)), "1000 total");
    eventually(async || stock.try_acquire("other", 1).await.is_ok()).await;
    server.run::<()>(&["CLIENT", "PAUSE", "60000", "WRITE"]);
    assert!(is_unavailable(stock.try_acquire("other", 1).await));
    for _ in 0..30 {
        assert!(is_unavailable(stock.try_acquire("key", 1).await));
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
    let clients: String = server.run(&["CLIENT", "LIST"]);
    assert_eq!(clients.matches("cmd=evalsha").count(), 1, "{clients}");
    server.run::<()>(&["CLIENT", "UNPAUSE"]);
    eventually(async || stock.status("other").await.is_ok_and(|it| it.remaining() == 999)).await;
}

async fn a_distant_server_is_no_outage_though_connecting_takes_longer_than_the_timeout() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    // Choosing a database and the greeting are a round trip each.
    let url = format!("redis://{}/1", proxy.address.get().unwrap());
    proxy.delay_ms.store(600, SeqCst);
    let distant = RedisStore::open(&url).unwrap().timeout(Duration::from_secs(1));
    assert!(limiter(&distant, "5 total").try_acquire("key", 1).await.is_ok());
    assert!(is_unavailable(store.timeout(Duration::from_millis(100)).ping().await));
}
