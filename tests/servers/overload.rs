//! A limit that guards the backend. `tests/library/fair.rs` has the figures for its rules.

use crate::client::{admitted, eventually, get, header};
use crate::traffic::{Client, Finish, Traffic, clients, sum};
use crate::{quota, servers};
use atomic_limiter::http::{Config, Limit, Limits};
use atomic_limiter::{Clock, Priority};
use futures_util::FutureExt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;
use tower::{Layer, Service};

const ENDLESS: f64 = 1e9;

fn file(settings: &str) -> Config {
    let text = format!("[[limit]]\nname = 'backend'\nper = 'global'\n{settings}");
    Config::from_toml(&text).unwrap()
}

fn start(config: Config) -> (Limits, Clock) {
    let clock = Clock::manual();
    (Limits::new(config.clock(clock.clone())).unwrap(), clock)
}

/// Sends a request to a service that answers when it is told to.
fn send(limits: &Limits, client: usize, path: &str) -> Option<Finish> {
    let is_done = Arc::new(AtomicBool::new(false));
    let flag = is_done.clone();
    let service = tower::service_fn(move |_| {
        let flag = flag.clone();
        std::future::poll_fn(move |_| match flag.load(Relaxed) {
            true => Poll::Ready(Ok::<_, ()>(hyper::Response::new(String::new()))),
            false => Poll::Pending,
        })
    });
    let peer = SocketAddr::from(([192, 0, 2, client as u8], 1));
    let request = hyper::Request::post(path).header("tenant", client).body(()).unwrap();
    let mut response = Box::pin(limits.layer(service).with_peer(peer).call(request));
    (&mut response).now_or_never().is_none().then(|| {
        Box::new(move || {
            is_done.store(true, Relaxed);
            assert!(response.now_or_never().is_some());
        }) as Finish
    })
}

fn traffic(
    (limits, clock): &(Limits, Clock),
) -> Traffic<impl FnMut(usize, Priority) -> Option<Finish> + use<>> {
    let limits = limits.clone();
    let paths = ["/batch/1", "/", "/checkout"];
    Traffic::new(clock, move |client, priority| send(&limits, client, paths[priority as usize]))
}

fn left(limits: &Limits, name: &str, client: &str) -> atomic_limiter::Status {
    limits.status(name, client).now_or_never().unwrap().unwrap()
}

#[test]
fn a_tenant_that_floods_within_its_plan_leaves_the_others_their_requests() {
    let tenant =
        |request: &atomic_limiter::http::Request<'_>| request.header("tenant").map(String::from);
    for config in [
        file("quota = '200/s'\nfair = ' Address '"),
        file("quota = '200/s'\nfair = 'tenant'").key_function("tenant", tenant),
        Config::new().limit(Limit::global("backend", quota("200/s")).fair_by_key(tenant)),
    ] {
        let subject = start(config.limit(Limit::per_address("plan", quota("1500/s"))));
        let all = [clients(10, 4.0), clients(1, 300.0), clients(1, 1_000.0)].concat();
        let tallies = traffic(&subject).run(10.0, ENDLESS, &all);
        let light = sum(&tallies[..10]);
        assert!(
            light.passed >= 0.97 * light.sent && sum(&tallies).passed >= 1_940.0,
            "{tallies:?}"
        );
        assert!(tallies[10].passed >= 0.9 * tallies[11].passed, "{tallies:?}");
    }
}

#[test]
fn every_setting_together_follows_the_backend_through_a_reload() {
    let settings = "quota = '1000/s'\nfair = 'address'\nlow_priority = ['POST /batch/*']
                    high_priority = ['/checkout']\ntarget_latency = '200ms'";
    let subject = start(file(settings));
    let mut traffic = traffic(&subject);
    let class = |rate, priority| vec![Client { rate, priority }];
    let all = [
        class(20.0, Priority::High),
        clients(10, 2.0),
        clients(1, 900.0),
        class(300.0, Priority::Low),
    ];
    traffic.run(5.0, 300.0, &all.concat());
    for capacity in [300.0, 150.0, 600.0] {
        let before = left(&subject.0, "backend", "");
        subject.0.reload(file(settings)).unwrap();
        assert_eq!(left(&subject.0, "backend", ""), before);
        let tallies = traffic.run(20.0, capacity, &all.concat());
        let light = sum(&tallies[..11]);
        assert!(sum(&tallies).answered >= 0.85 * 20.0 * capacity, "{tallies:?}");
        assert!(
            light.in_time >= 0.9 * light.sent && tallies[12].passed < 0.02 * tallies[12].sent,
            "{tallies:?}"
        );
    }
    subject.0.reload(file("quota = '1000/s'")).unwrap();
    traffic.run(3.0, 10.0, &clients(1, 50.0));
    assert_eq!(left(&subject.0, "backend", "").limit(), 1_000);
}

#[test]
fn a_refusal_by_either_limit_costs_the_other_nothing() {
    let config = file("quota = '10/h'\nlow_priority = ['/batch/*']");
    let (limits, _) = start(config.limit(Limit::per_address("plan", quota("3/h"))));
    let passes = |client, path| (0..20).filter_map(|_| send(&limits, client, path)).count();
    assert_eq!([passes(1, "/batch/1"), passes(2, "/batch/1"), passes(3, "/")], [3, 2, 3]);
    assert_eq!(left(&limits, "backend", "").remaining(), 2);
    assert_eq!(left(&limits, "plan", "192.0.2.2").remaining(), 1);
}

#[test]
fn a_low_pattern_matches_any_spelling_and_a_high_one_only_its_own() {
    let limit = Limit::global("backend", quota("9/s"))
        .low_priority(["/batch/*", "/pay/reports"])
        .high_priority(["/pay/*", "/batch/urgent"])
        .priority(|request| (request.query() == Some("vip")).then_some(Priority::High));
    let (limits, _) = start(Config::new().limit(limit));
    for (path, priority) in [
        ("/", Priority::Normal),
        ("/BATCH/1", Priority::Low),
        ("/batch/urgent", Priority::High),
        ("/batch/1?vip", Priority::High),
        ("/pay/now", Priority::High),
        ("/PAY/now", Priority::Normal),
        ("/pay/../batch/1", Priority::Low),
        ("/pay/reports", Priority::Low),
    ] {
        let request = hyper::Request::get(path).body(()).unwrap();
        assert_eq!(
            limits.applying_to(&request, [192, 0, 2, 1].into())[0].priority,
            priority,
            "{path}"
        );
    }
}

#[test]
fn a_setting_that_cannot_work_is_an_error_that_says_why() {
    for (settings, cause) in [
        ("quota = '9/s fixed window'\nfair = 'address'", "steady rate"),
        ("quota = '9/s sliding window'\nlow_priority = ['/a']", "steady rate"),
        ("quota = '9/month'\nhigh_priority = ['/a']", "steady rate"),
        ("quota = '9 total'\ntarget_latency = '1s'", "steady rate"),
        ("quota = '9/s burst 1'\nfair = 'address'", "burst above one"),
        ("quota = '9/s'\nfair = 'tenant'", "fair: the program has registered no such function"),
        ("quota = '9/s'\nfair = 'address'\nmax_delay = '1s'", "max_delay"),
        ("quota = '9/s'\nfair = 'address'\nblock = '1s'", "lock everyone out"),
        ("quota = '9/s'\nfair = 'address'\nleased = true", "stays in this process"),
        (
            "quota = '9/s'\ntarget_latency = '0s'",
            "target_latency: a target latency must be above zero",
        ),
        ("quota = '9/s'\nfair = 'address'\nsettle = true", "settle"),
        ("quota = '9/s'\nlow_priority = ['batch']", "low_priority"),
        ("quota = '9/s'\nlow_priority = ['/a']\nhigh_priority = ['/a']", "would do nothing"),
    ] {
        let error = Limits::new(file(settings)).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("backend"), "{error}");
    }
    let each = Config::new().limit(Limit::per_address("each", quota("9/s")).fair_by_address());
    assert!(Limits::new(each).unwrap_err().to_string().contains("global"));
    let (off, _) = start(file("quota = 'unlimited'\nfair = 'address'\ntarget_latency = '1s'"));
    assert!(send(&off, 1, "/").is_some());
}

#[tokio::test]
async fn each_framework_sheds_by_class_and_refunds_and_blocks_as_any_limit_does() {
    let config = file(
        "quota = '10/h'\nlow_priority = ['/batch']\nhigh_priority = ['/checkout']\nrefund = ['5xx']",
    );
    for server in servers(config) {
        assert_eq!(server.get("/fail").await.status(), 500);
        assert_eq!(admitted(20, server.address, "/batch", &[]).await, 4);
        assert_eq!(header(&server.get("/batch").await, "retry-after"), "144");
        assert_eq!(admitted(20, server.address, "/", &[]).await, 3);
        assert_eq!(admitted(20, server.address, "/checkout", &[]).await, 3);
        let backend = server.limits.client("backend", "");
        backend.reset().await.unwrap();
        backend.block(Duration::from_secs(5)).await.unwrap();
        assert_eq!(header(&server.get("/checkout").await, "retry-after"), "5");
    }
}

#[tokio::test]
async fn each_framework_times_its_requests_and_counts_those_that_hang() {
    for server in servers(file("quota = '1000/s'\ntarget_latency = '100ms'")) {
        let burst = async || server.limits.status("backend", "").await.unwrap().limit();
        let step = async || {
            server.advance(250);
            server.get("/").await
        };
        for _ in 0..4 {
            assert_eq!(server.admits(&[]).await, 20);
            step().await;
        }
        assert_eq!(burst().await, 250);
        let closed = server.gate.write().await;
        let hung = Vec::from_iter((0..30).map(|_| tokio::spawn(get(server.address, "/slow", &[]))));
        eventually(async || server.limits.status("backend", "").await.unwrap().remaining() == 219)
            .await;
        step().await;
        step().await;
        assert_eq!(burst().await, 4);
        server.limits.reset("backend", "").await.unwrap();
        assert_eq!(burst().await, 250);
        drop(closed);
        assert!(
            futures_util::future::join_all(hung)
                .await
                .into_iter()
                .all(|it| it.unwrap().status() == 200)
        );
    }
}

#[test]
fn a_snapshot_keeps_the_shared_bucket() {
    let config = || file("quota = '10/h'\nfair = 'address'\ntarget_latency = '1s'");
    let (limits, _) = start(config());
    (1..=3).for_each(|client| send(&limits, client, "/").unwrap()());
    let (restarted, _) = start(config());
    restarted.restore(&limits.save().unwrap()).unwrap();
    assert_eq!(left(&restarted, "backend", "").remaining(), 1);
}

#[cfg(feature = "metrics")]
#[test]
fn the_rate_in_force_is_a_metric() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let shown = || {
        let text = recorder.handle().render();
        let line =
            text.lines().find_map(|it| it.strip_prefix("atomic_limiter_rate{limit=\"backend\"} "));
        line.unwrap().parse::<f64>().unwrap()
    };
    metrics::with_local_recorder(&recorder, || {
        let mut traffic = traffic(&start(file("quota = '1000/s'\ntarget_latency = '200ms'")));
        traffic.run(1.0, ENDLESS, &clients(1, 50.0));
        assert_eq!(shown(), 1_000.0);
        traffic.run(10.0, 300.0, &clients(1, 600.0));
        assert!((150.0..450.0).contains(&shown()), "{}", shown());
    });
}

#[tokio::test]
async fn a_guards_refusal_hides_no_longer_wait_or_block() {
    let plan = Limit::per_address("plan", quota("2/h")).block(Duration::from_secs(7_200));
    for server in servers(file("quota = '2/s'\nfair = 'address'").limit(plan)) {
        server.limits.client("plan", "127.0.0.1").take(1).await.unwrap();
        assert_eq!(server.admits(&[]).await, 1);
        assert_eq!(header(&server.get("/").await, "retry-after"), "7200");
    }
}

#[tokio::test]
async fn a_take_by_name_counts_against_that_clients_share_and_none_can_be_blocked_alone() {
    let (limits, _) = start(file("quota = '100/s'\nfair = 'address'"));
    let heavy = limits.client("backend", "192.0.2.1");
    while heavy.take(1).await.is_ok() {}
    assert!(send(&limits, 1, "/").is_none());
    limits.client("backend", "192.0.2.2").take(1).await.unwrap();
    assert!(
        heavy
            .block(Duration::from_secs(1))
            .await
            .unwrap_err()
            .to_string()
            .contains("stop them all")
    );
}
