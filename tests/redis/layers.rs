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
        a_late_refund_is_whole_but_gives_nothing_to_a_later_window,
        a_layer_in_redis_has_every_shape_and_no_state_to_save,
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
