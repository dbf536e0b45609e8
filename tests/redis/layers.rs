use crate::Server;
use crate::client::{admitted, eventually, get, header};
use crate::frameworks::{FRAMEWORKS, Gate, serve, transparent};
use crate::proxy::Proxy;
use atomic_limiter::http::{Config, Limit, Limits};
use std::sync::atomic::Ordering::SeqCst;

/// Every Redis field that a released version reads for one server. It must always open.
fn config(server: &Server, quota: &str) -> Config {
    let text = format!(
        "redis = {:?}\nredis_prefix = 'app'\nredis_timeout_ms = 20_000\nredis_outage = 'local'\nrefund = ['5xx']
         limit = [{{ name = 'address', per = 'address', quota = '{quota}' }},
                  {{ name = 'all', per = 'global', quota = '5000/s', leased = true }}]",
        server.url()
    );
    Config::from_toml(&text).unwrap()
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        servers_on_every_framework_share_one_limit_from_a_file,
        the_recipe_for_replicas_shares_its_limit_and_stores_no_key,
        a_block_in_an_outage_is_lifted_by_a_refund_too,
        a_late_refund_is_whole_but_gives_nothing_to_a_later_window,
        a_layer_in_redis_has_every_shape_and_no_state_to_save,
        a_limit_that_guards_the_backend_stays_in_each_process,
    ]
}

async fn servers_on_every_framework_share_one_limit_from_a_file() {
    let mut server = Server::start(&[]);
    let fleet = FRAMEWORKS.map(|framework| {
        let limits = Limits::new(config(&server, "10 total")).unwrap();
        (serve(framework, [limits.clone(), transparent()], Gate::default()), limits)
    });
    for (address, _) in &fleet {
        assert_eq!(header(&get(*address, "/fail", &[]).await, "ratelimit"), "\"address\";r=10;t=0");
        assert!(server.run::<Vec<String>>(&["KEYS", "app:address:*}"]).is_empty());
    }
    for ((address, _), passes) in fleet.iter().zip([4, 4, 2]) {
        assert_eq!(admitted(4, *address, "/", &[]).await, passes);
    }
    fleet[0].1.reload(config(&server, "3/day")).unwrap();
    assert_eq!(admitted(4, fleet[0].0, "/", &[]).await, 0);

    server.kill();
    assert_eq!(get(fleet[0].0, "/", &[]).await.status(), 429);
    let response = get(fleet[2].0, "/", &[]).await;
    assert_eq!((response.status().as_u16(), &*header(&response, "retry-after")), (503, "1"));
}

async fn a_late_refund_is_whole_but_gives_nothing_to_a_later_window() {
    for (quota, pause, left) in [
        ("4/4s fixed window", 3_999, 2),
        ("4/4s fixed window", 4_000, 2),
        ("4/4s", 1_000, 3),
        ("4/4s", 600, 2),
    ] {
        let server = Server::start(&[]);
        let (proxy, store) = Proxy::start(server.port).await;
        proxy.time.store(1_800_000_000_000_000, SeqCst);
        let limit = Limit::global("all", quota.parse().unwrap())
            .cost(|request| request.path()[1..].parse().unwrap_or(1));
        let (limits, gate) = (
            Limits::new(
                Config::new().limit(limit).redis(store).refund_when(|status| status >= 500),
            )
            .unwrap(),
            Gate::default(),
        );
        let address = serve(FRAMEWORKS[0], [limits, transparent()], gate.clone());
        let closed = gate.write().await;
        let slow = tokio::spawn(get(address, "/fail", &[]));
        eventually(async || server.scripts_run() == 1).await;
        proxy.time.fetch_add(pause * 1_000, SeqCst);
        assert_eq!(get(address, "/2", &[]).await.status(), 200);
        drop(closed);
        slow.await.unwrap();
        eventually(async || server.scripts_run() == 3).await;
        assert_eq!(admitted(4, address, "/", &[]).await, left, "{quota} after {pause} ms");
    }
}

async fn a_layer_in_redis_has_every_shape_and_no_state_to_save() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    // This is 08:00 on 15 January 2027.
    proxy.time.store(1_800_000_000_000_000, SeqCst);
    let shapes = [("minute", "2/min sliding window"), ("month", "9/month"), ("off", "unlimited")];
    let config = shapes.into_iter().fold(Config::new(), |config, (name, quota)| {
        config.limit(Limit::per_address(name, quota.parse().unwrap()))
    });
    let limits = Limits::new(config.redis(store).refund_when(|status| status >= 500)).unwrap();
    let address = serve(FRAMEWORKS[0], [limits.clone(), transparent()], Gate::default());
    assert_eq!(get(address, "/fail", &[]).await.status(), 500);
    let response = get(address, "/", &[]).await;
    assert_eq!(header(&response, "ratelimit"), r#""minute";r=1;t=63, "month";r=8;t=1440000"#);
    assert_eq!(admitted(3, address, "/", &[]).await, 1);
    assert_eq!(header(&get(address, "/", &[]).await, "retry-after"), "63");
    assert!(limits.save().unwrap_err().to_string().contains("in Redis"));
}

async fn the_recipe_for_replicas_shares_its_limit_and_stores_no_key() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    proxy.time.store(1_800_000_000_000_000, SeqCst);
    let recipe =
        include_str!("../../docs/servers.md").split_once("redis_env = \"REDIS_URL\"").unwrap().1;
    let by_key = Limit::per_api_key("key", "x-api-key", "0/s".parse().unwrap());
    let config = Config::from_toml(recipe.split("```").next().unwrap()).unwrap();
    let config =
        config.limit(by_key.plan("pro", "99/day".parse().unwrap(), ["secret"])).redis(store);
    let replicas = FRAMEWORKS.map(|framework| {
        serve(framework, [Limits::new(config.clone()).unwrap(), transparent()], Gate::default())
    });
    let calls = replicas.map(|address| admitted(20, address, "/", &[("x-api-key", b"secret")]));
    assert_eq!(futures_util::future::join_all(calls).await.iter().sum::<usize>(), 10);
    let keys = server.run::<Vec<String>>(&["KEYS", "atomic-limiter:key:*"]);
    let value = server.run::<Vec<u8>>(&["GET", &keys[0]]);
    assert!(!keys[0].contains("secret") && !String::from_utf8_lossy(&value).contains("secret"));
    let error = Limits::new(config).unwrap().top_clients("key", 1).unwrap_err();
    assert!(error.to_string().contains("in Redis"));
}

async fn a_block_in_an_outage_is_lifted_by_a_refund_too() {
    for is_down_from_the_start in [false, true] {
        let mut server = Server::start(&[]);
        let limit = Limit::global("login", "1/h".parse().unwrap())
            .block(std::time::Duration::from_secs(7_200));
        let config = Config::new().limit(limit.refund_when(|status| status == 200));
        let limits = Limits::new(config.redis(server.store())).unwrap();
        let gate = Gate::default();
        let address = serve(FRAMEWORKS[0], [limits.clone(), transparent()], gate.clone());
        if is_down_from_the_start {
            server.kill();
        }
        let closed = gate.write().await;
        let slow = tokio::spawn(get(address, "/slow", &[]));
        eventually(async || limits.status("login", "").await.unwrap().remaining() == 0).await;
        assert_eq!(header(&get(address, "/", &[]).await, "retry-after"), "7200");
        server.kill();
        drop(closed);
        slow.await.unwrap();
        assert_eq!(get(address, "/", &[]).await.status(), 200);
    }
}

async fn a_limit_that_guards_the_backend_stays_in_each_process() {
    let server = Server::start(&[]);
    let backend = Limit::global("backend", "10/day".parse().unwrap()).low_priority(["/batch"]);
    let plan = Limit::per_address("plan", "28 total".parse().unwrap());
    let config = Config::new().limit(backend).limit(plan).redis(server.store());
    for (framework, others) in FRAMEWORKS.into_iter().zip([5, 5, 3]) {
        let limits = Limits::new(config.clone()).unwrap();
        let address = serve(framework, [limits.clone(), transparent()], Gate::default());
        let mut passed = 0;
        for _ in 0..2 {
            passed += admitted(20, address, "/batch", &[]).await;
            eventually(async || limits.unsent() == 0).await;
        }
        assert_eq!((passed, admitted(20, address, "/", &[]).await), (5, others));
        eventually(async || limits.unsent() == 0).await;
        assert_eq!(limits.status("backend", "").await.unwrap().remaining(), 5 - others as u64);
    }
    assert!(server.run::<Vec<String>>(&["KEYS", "*:backend:*"]).is_empty());
}
