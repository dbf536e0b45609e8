//! The ordinary jobs of an API, with the buckets in Redis.

use crate::Server;
use crate::client::{admitted, eventually, get, header, send};
use crate::example::{example, start};
use crate::frameworks::{FRAMEWORKS, Gate, serve, transparent};
use crate::jobs::{self, Api};
use crate::proxy::Proxy;
use atomic_limiter::http::{Config, Limit, Limits};
use http_body_util::BodyExt;
use std::sync::atomic::Ordering::SeqCst;

macro_rules! in_redis {
    ($($job:ident),*) => {
        $(async fn $job() {
            for framework in FRAMEWORKS {
                let server = Server::start(&[]);
                let (proxy, store) = Proxy::start(server.port).await;
                proxy.time.store(1_800_000_000_000_000, SeqCst);
                let ((config, seen), gate) = (jobs::config(), Gate::default());
                let add_store = Box::new(move |config: Config| config.redis(store.clone()));
                let limits = Limits::new(add_store(config)).unwrap();
                let address = serve(framework, [limits.clone(), transparent()], gate.clone());
                let advance = Box::new(move |time: std::time::Duration| {
                    proxy.time.fetch_add(time.as_micros() as u64, SeqCst);
                });
                jobs::$job(Api { address, limits, gate, advance, add_store }, seen).await;
            }
        })*

        pub fn trials() -> Vec<libtest_mimic::Trial> {
            crate::trials![
                $($job,)*
                two_gateways_on_one_redis_are_one_api,
                a_delayed_request_that_is_not_polled_stops_no_other,
                an_outage_gets_the_custom_body_and_fails_a_ping,
                buckets_for_a_64_are_found_again_with_that_prefix,
            ]
        }
    };
}

crate::for_each_job!(in_redis);

async fn two_gateways_on_one_redis_are_one_api() {
    let server = Server::start(&["--requirepass", "secret"]);
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("gateway-in-redis.toml");
    let file = include_str!("../../examples/gateway.toml");
    std::fs::write(&path, file.replace("# redis_env", "redis_timeout_ms = 20_000\nredis_env"))
        .unwrap();
    let gateway = || {
        let mut command = example("gateway");
        command.args(["--listen", "127.0.0.1:0", "--config"]).arg(&path).env_remove("REDIS_URL");
        command
    };
    let unset = String::from_utf8(gateway().output().unwrap().stderr).unwrap();
    assert!(
        unset.contains("redis_env: the environment variable REDIS_URL holds no URL"),
        "{unset}"
    );
    let url = server.url().replace("//", "//:secret@");
    let replicas = [(); 2].map(|()| start(gateway().env("REDIS_URL", &url)));
    let address = |turn: usize| replicas[turn % 2].address;
    let (free, pro) =
        ([("x-api-key", &b"demo-free-key"[..])], [("x-api-key", &b"demo-pro-key"[..])]);

    for turn in 0..5 {
        assert_eq!(send(address(turn), "POST /login", &pro, "guess").await.status(), 401);
    }
    for turn in 0..2 {
        let blocked = send(address(turn), "POST /login", &pro, "open sesame").await;
        assert!(
            blocked.status() == 429
                && header(&blocked, "retry-after").parse::<u64>().unwrap() > 3_500
        );
    }

    let searches = [0, 1].map(|turn| admitted(6, address(turn), "/search/books", &pro));
    let passed: usize = futures_util::future::join_all(searches).await.iter().sum();
    assert!((6..12).contains(&passed), "{passed}");

    for turn in 0..2 {
        let answer = send(address(turn), "POST /complete", &free, &"word ".repeat(600)).await;
        assert_eq!(answer.into_body().collect().await.unwrap().to_bytes().len(), 3_000);
    }
    eventually(async || get(address(0), "POST /complete", &free).await.status() == 429).await;
    let spent =
        get(address(1), "POST /complete", &[("authorization", b"Bearer demo-free-key")]).await;
    assert_eq!(header(&spent, "x-should-retry"), "false");
    let other_tenant = get(address(1), "POST /complete", &pro).await;
    assert!(header(&other_tenant, "ratelimit").contains("\"budget\";r=999999;"));
}

async fn a_delayed_request_that_is_not_polled_stops_no_other() {
    use std::time::Duration;
    use tower::{Layer, ServiceExt};
    let server = Server::start(&[]);
    let limit =
        Limit::global("one", "2/s burst 1".parse().unwrap()).max_delay(Duration::from_secs(5));
    let limits = Limits::new(Config::new().limit(limit).redis(server.store())).unwrap();
    let app = tower::service_fn(async |_| Ok::<_, ()>(hyper::Response::new(String::new())));
    let call = || limits.layer(app).oneshot(hyper::Request::new(()));
    assert_eq!(call().await.unwrap().status(), 200);
    let mut forgotten = std::pin::pin!(call());
    let _ = tokio::time::timeout(Duration::from_millis(200), &mut forgotten).await;
    assert_eq!(call().await.unwrap().status(), 200);
}

async fn an_outage_gets_the_custom_body_and_fails_a_ping() {
    let mut server = Server::start(&[]);
    let config = Config::new()
        .limit(Limit::global("stock", "5 total".parse().unwrap()))
        .redis(server.store());
    let limits =
        Limits::new(config.refusal_body("application/json", |it| format!("[{}]", it.status())))
            .unwrap();
    server.kill();
    for framework in FRAMEWORKS {
        let response =
            get(serve(framework, [limits.clone(), transparent()], Gate::default()), "/", &[]).await;
        assert_eq!((response.status().as_u16(), &**response.body()), (503, "[503]"));
    }
    assert!(limits.ping().await.unwrap_err().to_string().contains("unavailable"));
    assert!(limits.reset("stock", "").await.is_err());
}

/// The first release stored an IPv6 client's bucket under its /64. This test may never change.
async fn buckets_for_a_64_are_found_again_with_that_prefix() {
    let server = Server::start(&[]);
    let quota = "5 total".parse().unwrap();
    let stored = atomic_limiter::RedisLimiter::new(&server.store(), "address", quota).unwrap();
    stored.try_acquire(((6u128 << 64) + 0x2001_0db8_0001_00ff).to_be_bytes(), 4).await.unwrap();
    let config = Config::new().limit(Limit::per_address("address", quota)).redis(server.store());
    let limits = Limits::new(config.ipv6_prefix(64)).unwrap();
    assert_eq!(limits.status("address", "2001:db8:1:ff::9").await.unwrap().remaining(), 1);
}
