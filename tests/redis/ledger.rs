//! Use during an outage, which is charged when Redis is back.

use crate::billed::{self, begin};
use crate::client::eventually;
use crate::proxy::Proxy;
use crate::{Server, admitted, limiter};
use atomic_limiter::http::{Config, Limit, Limits};
use atomic_limiter::{Outage, Quota, RedisLimiter, RedisStore};
use futures_util::{FutureExt, future::join_all};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use tower::{Layer, Service};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_client_gets_its_allowance_once_through_a_stall,
        takes_and_charges_reach_a_restarted_server_with_no_further_call,
        settlements_in_a_stall_are_made_once,
        a_settlement_whose_reply_is_lost_is_made_once_and_leaves_no_marker_otherwise,
        requests_that_begin_and_end_in_an_outage_pay_what_they_settled,
        what_has_refilled_by_then_is_not_charged,
        a_charge_that_gives_an_error_is_left_to_its_caller,
        past_the_cap_use_is_dropped_and_counted,
        a_layers_cap_takes_no_room_from_others_on_the_same_store,
        use_past_a_burst_of_debt_is_counted_as_dropped,
        a_crowd_that_settles_in_a_stall_pays_once_each,
        a_settlement_is_unsent_until_redis_has_answered,
        a_cancelled_charge_in_a_stall_reaches_the_fallback_too,
    ]
}

/// A store that gives up quickly, and has worked.
async fn hasty(server: &Server, outage: Outage) -> RedisStore {
    let store = server.store().timeout(Duration::from_millis(300)).on_outage(outage);
    eventually(async || limiter(&store, "9 total").try_acquire("other", 1).await.is_ok()).await;
    store
}

/// What another replica sees.
async fn left(server: &Server, quota: &str, key: &str) -> u64 {
    limiter(&server.store(), quota).status(key).await.unwrap().remaining()
}

async fn budget_left(server: &Server, plan: &str) -> u64 {
    let limits = Limits::new(billed::config(billed::by_plan()).redis(server.store())).unwrap();
    limits.status_under("budget", "acme", plan.parse().unwrap()).await.unwrap().remaining()
}

fn set_scripts(server: &Server, are_allowed: bool) {
    server.run::<()>(&[
        "ACL",
        "SETUSER",
        "default",
        if are_allowed { "+@scripting" } else { "-@scripting" },
    ]);
}

async fn a_client_gets_its_allowance_once_through_a_stall() {
    for quota in ["100/year", "100/week", "100/week sliding window"] {
        let server = Server::start(&[]);
        let store = hasty(&server, Outage::Local).await;
        let limiter = limiter(&store, quota);
        let take_all = async || {
            join_all((0..20).map(|_| admitted(&limiter, "key", 10)))
                .await
                .into_iter()
                .sum::<usize>()
        };
        assert_eq!(admitted(&limiter, "key", 1).await, 1);
        server.signal("STOP");
        assert_eq!((take_all().await, store.unsent()), (99, 99), "{quota}");
        server.signal("CONT");
        while store.unsent() > 0 {
            assert_eq!(take_all().await, 0, "{quota}");
        }
        // The takes that were in flight have been given back, so there is no debt.
        eventually(async || limiter.try_acquire("key", 0).await.is_ok()).await;
        assert_eq!((take_all().await, left(&server, quota, "key").await), (0, 0), "{quota}");
    }
}

async fn takes_and_charges_reach_a_restarted_server_with_no_further_call() {
    for (outage, quota) in
        [(Outage::Local, "100/year"), (Outage::Allow, "100/week"), (Outage::Allow, "100 total")]
    {
        let mut server = Server::start(&["--appendonly", "yes", "--appendfsync", "always"]);
        let store = hasty(&server, outage).await;
        let limiter = limiter(&store, quota);
        limiter.try_acquire("0", 5).await.unwrap();
        server.kill();
        for key in (0..1_000).map(|key| key.to_string()) {
            limiter.try_acquire(&key, 1).await.unwrap();
            assert_eq!(
                (limiter.acquire_up_to(&key, 2).await, limiter.charge(&key, 4).await),
                (Ok(2), Ok(0))
            );
        }
        assert_eq!(store.unsent(), 7_000);
        server.restart();
        eventually(async || store.unsent() == 0).await;
        assert_eq!(
            [left(&server, quota, "0").await, left(&server, quota, "999").await, store.dropped()],
            [88, 93, 0]
        );
    }
}

async fn settlements_in_a_stall_are_made_once() {
    for (outage, plan) in [
        (Outage::Local, "10000/year"),
        (Outage::Refuse, "10000/week"),
        (Outage::Local, "10000 total"),
        (Outage::Refuse, "10000/366days"),
        (Outage::Allow, "10000/366days"),
    ] {
        let server = Server::start(&[]);
        let store = hasty(&server, outage).await;
        let limits = Limits::new(billed::config(billed::by_plan()).redis(store.clone())).unwrap();
        let mut requests = Vec::new();
        for estimate in [1, 900, 1, 40] {
            requests.push(begin(&limits, plan, estimate).await.unwrap());
        }
        server.signal("STOP");
        // The first is in flight when the server stops, and the rest are never sent.
        for (request, cost) in requests.drain(..3).zip([2, 100, 5_000]) {
            request.bill.settle(cost);
            request.end(200).await;
        }
        requests[0].bill.settle(u64::MAX);
        requests[0].bill.settle(0);
        requests.remove(0).end(500).await;
        server.signal("CONT");
        eventually(async || store.unsent() == 0).await;
        // Under a steady rate a fraction has refilled meanwhile, and the sum is rounded up to a whole token.
        let least = if plan.ends_with("week") || plan.ends_with("days") { 4_897 } else { 4_898 };
        let left = budget_left(&server, plan).await;
        assert!((least..=4_898).contains(&left), "{plan}: {left}");
    }
}

async fn a_settlement_whose_reply_is_lost_is_made_once_and_leaves_no_marker_otherwise() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let limits = Limits::new(billed::config(billed::by_plan()).redis(store)).unwrap();
    for (is_lost, left) in [(false, 900), (true, 800), (false, 700)] {
        let request = begin(&limits, "1000 total", 1).await.unwrap();
        proxy.lose_next_reply.store(is_lost, SeqCst);
        request.bill.settle(100);
        assert_eq!(request.end(200).await, Some(left));
    }
    begin(&limits, "1000 total", 1).await.unwrap();
    assert_eq!(server.run::<Vec<String>>(&["KEYS", "*:refund:*"]).len(), 1);
}

async fn requests_that_begin_and_end_in_an_outage_pay_what_they_settled() {
    for plan in ["10000/year", "10000/366days", "10000/week sliding window"] {
        let server = Server::start(&[]);
        let store = hasty(&server, Outage::Local).await;
        let limits = Limits::new(billed::config(billed::by_plan()).redis(store.clone())).unwrap();
        set_scripts(&server, false);
        let outlasting = begin(&limits, plan, 1_000).await.unwrap();
        for turn in 1..=20 {
            let request = begin(&limits, plan, 4_000).await.unwrap();
            request.bill.settle(50);
            assert_eq!(request.end(200).await, Some(9_000 - 50 * turn), "{plan}");
        }
        set_scripts(&server, true);
        eventually(async || store.unsent() == 0).await;
        assert_eq!(budget_left(&server, plan).await, 8_000, "{plan}");
        assert_eq!(outlasting.end(500).await, Some(9_000), "{plan}");
    }
}

async fn what_has_refilled_by_then_is_not_charged() {
    let server = Server::start(&[]);
    let store = hasty(&server, Outage::Local).await;
    set_scripts(&server, false);
    for quota in ["50/200ms", "50/200ms fixed window", "50/200ms sliding window"] {
        limiter(&store, quota).try_acquire(quota, 50).await.unwrap();
    }
    eventually(async || store.unsent() == 0).await;
    let writes = server.calls_of("cmdstat_set");
    set_scripts(&server, true);
    assert_eq!(limiter(&store, "50/200ms").status("50/200ms").await.unwrap().remaining(), 50);
    assert_eq!((server.calls_of("cmdstat_set"), store.dropped()), (writes, 0));
}

async fn a_charge_that_gives_an_error_is_left_to_its_caller() {
    let server = Server::start(&[]);
    let store = hasty(&server, Outage::Refuse).await;
    let budget = RedisLimiter::new(&store, "test", Quota::per_day(9)).unwrap();
    set_scripts(&server, false);
    assert!(budget.charge("key", 4).await.is_err());
    set_scripts(&server, true);
    assert_eq!((store.unsent(), budget.status("key").await.unwrap().remaining()), (0, 9));
}

/// A layer of `9/week` for each address, in a store that only layers use.
async fn capped(store: &RedisStore, name: &str, max_keys: usize) -> Limits {
    let limit = Limit::per_address(name, "9/week".parse().unwrap()).cost(|_| 3);
    let config = Config::new().limit(limit).max_keys(max_keys).redis(store.clone());
    let limits = Limits::new(config).unwrap();
    eventually(async || limits.ping().await.is_ok()).await;
    limits
}

async fn call_from_ten_addresses(limits: &Limits) {
    let app = tower::service_fn(async |_| hyper::Response::builder().body(String::new()));
    for host in 0..10 {
        let mut service = limits.layer(app).with_peer(([192, 0, 2, host], 1).into());
        assert_eq!(service.call(hyper::Request::new(())).await.unwrap().status(), 200);
    }
}

async fn past_the_cap_use_is_dropped_and_counted() {
    let server = Server::start(&[]);
    let store = server.store().on_outage(Outage::Allow);
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _on_this_thread = metrics::set_default_local_recorder(&recorder);
    let limits = capped(&store, "small", 4).await;
    set_scripts(&server, false);
    call_from_ten_addresses(&limits).await;
    assert_eq!(store.unsent() + store.dropped(), 30);
    let text = recorder.handle().render();
    assert!(store.dropped() >= 15, "{text}");
    assert!(
        text.contains("atomic_limiter_redis_unsent_tokens ")
            && text.contains("atomic_limiter_redis_dropped_tokens_total "),
        "{text}"
    );
}

async fn a_layers_cap_takes_no_room_from_others_on_the_same_store() {
    let server = Server::start(&[]);
    let store = server.store();
    let large = capped(&store, "large", 10).await;
    let _small = capped(&store, "small", 1).await;
    set_scripts(&server, false);
    call_from_ten_addresses(&large).await;
    assert_eq!((large.unsent(), store.dropped()), (30, 0));
    for key in 0..10 {
        limiter(&store, "9/week").try_acquire(key.to_string(), 1).await.unwrap();
    }
    assert_eq!((large.unsent(), store.dropped()), (40, 0));
}

async fn use_past_a_burst_of_debt_is_counted_as_dropped() {
    let server = Server::start(&[]);
    let store = hasty(&server, Outage::Allow).await;
    set_scripts(&server, false);
    assert_eq!(admitted(&limiter(&store, "10/year"), "key", 25).await, 25);
    // What a call has in flight is added to the rest, and cut, once that call has failed.
    eventually(async || (store.unsent(), store.dropped()) == (20, 5)).await;
    set_scripts(&server, true);
    eventually(async || store.unsent() == 0).await;
    assert_eq!(store.dropped(), 5);

    // Only Redis knows that another replica has used seven.
    assert_eq!(admitted(&limiter(&server.store(), "10/year"), "shared", 7).await, 7);
    set_scripts(&server, false);
    assert_eq!(admitted(&limiter(&store, "10/year"), "shared", 20).await, 20);
    set_scripts(&server, true);
    eventually(async || store.unsent() == 0).await;
    assert_eq!(store.dropped(), 12);
}

async fn a_crowd_that_settles_in_a_stall_pays_once_each() {
    let server = Server::start(&[]);
    let store = hasty(&server, Outage::Local).await;
    let limits = Limits::new(billed::config(billed::by_plan()).redis(store.clone())).unwrap();
    let plan = "10000000/year";
    let crowd = join_all((0..50_000).map(|_| begin(&limits, plan, 100))).await;
    server.signal("STOP");
    // Every request is cancelled once it has settled.
    for (request, cost) in crowd.into_iter().zip([7, 150].into_iter().cycle()) {
        request.unwrap().bill.settle(cost);
    }
    assert!(limits.ping().await.is_err());
    server.signal("CONT");
    eventually(async || limits.unsent() == 0).await;
    assert_eq!((budget_left(&server, plan).await, store.dropped()), (10_000_000 - 25_000 * 157, 0));
}

async fn a_settlement_is_unsent_until_redis_has_answered() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let limits = Limits::new(billed::config(billed::by_plan()).redis(store)).unwrap();
    let request = begin(&limits, "1000 total", 800).await.unwrap();
    proxy.holds_replies.store(true, SeqCst);
    request.bill.settle(10);
    assert_eq!(limits.unsent(), 790);
    proxy.holds_replies.store(false, SeqCst);
    eventually(async || limits.unsent() == 0).await;
    assert_eq!(budget_left(&server, "1000 total").await, 990);
}

async fn a_cancelled_charge_in_a_stall_reaches_the_fallback_too() {
    let server = Server::start(&[]);
    let store = hasty(&server, Outage::Local).await;
    let budget = limiter(&store, "1000/year");
    server.signal("STOP");
    assert!(budget.charge("key", 900).now_or_never().is_none());
    assert_eq!(store.unsent(), 900);
    assert_eq!(budget.status("key").await.unwrap().remaining(), 100);
    server.signal("CONT");
    eventually(async || store.unsent() == 0).await;
    assert_eq!(left(&server, "1000/year", "key").await, 100);
}
