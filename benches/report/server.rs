//! A trivial axum route under `wrk`, on loopback.

use crate::cases::direct::PLENTY;
use crate::table::{Table, interleave, ratio, spread};
use atomic_limiter::Quota;
use atomic_limiter::http::{Config, Headers, Limit, Limits};
use axum::Router;
use std::net::SocketAddr;
use std::process::Command;
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

fn apps() -> Vec<(&'static str, Router)> {
    let (quota, app) =
        (Quota::per_second(PLENTY), Router::new().route("/", axum::routing::get("hello\n")));
    let address = Config::new().limit(Limit::per_address("address", quota));
    let client = Limit::per_api_key("client", "x-api-key", quota).plan(
        "pro",
        quota,
        ["key-of-a-paying-client"],
    );
    let gateway = address
        .clone()
        .limit(client)
        .limit(Limit::global("global", quota))
        .refund_when(|status| status >= 500);
    let mut peer = GovernorConfigBuilder::default();
    peer.per_nanosecond(1).burst_size(PLENTY as u32);
    let limited = |config| app.clone().layer(Limits::new(config).unwrap());
    vec![
        ("bare", app.clone()),
        ("a layer that does nothing", app.clone().layer(tower::layer::util::Identity::new())),
        ("per address, no headers", limited(address.clone().headers(Headers::None))),
        ("per address, IETF headers", limited(address)),
        ("three-limit gateway, IETF headers", limited(gateway)),
        (
            "tower_governor, no headers",
            app.clone().layer(GovernorLayer::new(peer.finish().unwrap())),
        ),
        (
            "tower_governor, its headers",
            app.clone().layer(GovernorLayer::new(peer.use_headers().finish().unwrap())),
        ),
    ]
}

fn requests_a_second(server: SocketAddr) -> f64 {
    let flags = ["-t1", "-c64", "-d1s", "-H", "x-api-key: key-of-a-paying-client"];
    let output = Command::new("wrk")
        .args(flags)
        .arg(format!("http://{server}/"))
        .output()
        .expect("install wrk")
        .stdout;
    let output = String::from_utf8(output).unwrap();
    assert!(!output.contains("Non-2xx") && !output.contains("Socket errors"), "{output}");
    output
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

pub fn table() -> String {
    // One thread serves and one loads.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let serve = |(name, app): (_, Router)| {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(
            axum::serve(
                listener,
                app.with_state(()).into_make_service_with_connect_info::<SocketAddr>(),
            )
            .into_future(),
        );
        (name, address)
    };
    let servers: Vec<(&str, SocketAddr)> = apps().into_iter().map(serve).collect();
    let samples = interleave(15, servers.len(), |index| requests_a_second(servers[index].1));
    let mut table = Table::new(&["", "Requests a second", "Of the bare server"]);
    for ((name, _), own) in servers.iter().zip(&samples) {
        table.row(&[
            name.to_string(),
            spread(own, 0),
            format!("{:.1}%", 100.0 * ratio(own, &samples[0])),
        ]);
    }
    table.0
}
