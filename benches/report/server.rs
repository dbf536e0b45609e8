//! A trivial axum route under `wrk`, on loopback.

use crate::cases::direct::PLENTY;
use crate::table::{Table, interleave, ratio, spread};
use atomic_limiter::Quota;
use atomic_limiter::http::{Config, Headers, Limit, Limits};
use axum::Router;
use std::net::SocketAddr;
use std::process::Command;
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

const ROUNDS: usize = 35;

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

/// The nanoseconds of this process's CPU time that a request costs. `wrk`'s own time is not counted.
fn cpu_time(server: SocketAddr) -> f64 {
    let start = cpu_time::ProcessTime::now();
    let flags = ["-t1", "-c64", "-d1s", "-H", "x-api-key: key-of-a-paying-client"];
    let output = Command::new("wrk")
        .args(flags)
        .arg(format!("http://{server}/"))
        .output()
        .expect("install wrk")
        .stdout;
    let output = String::from_utf8(output).unwrap();
    assert!(!output.contains("Non-2xx") && !output.contains("Socket errors"), "{output}");
    let requests = output.lines().find_map(|line| line.trim().split_once(" requests in"));
    start.elapsed().as_nanos() as f64 / requests.unwrap().0.parse::<f64>().unwrap()
}

/// Each app's samples, on a server with so many threads.
fn samples(threads: usize) -> Vec<Vec<f64>> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()
        .unwrap();
    let serve = |(_, app): (_, Router)| {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, app) = (listener.local_addr().unwrap(), app.with_state(()));
        runtime.spawn(
            axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
                .into_future(),
        );
        address
    };
    let servers: Vec<_> = apps().into_iter().map(serve).collect();
    interleave(ROUNDS, servers.len(), |index| cpu_time(servers[index]))
}

pub fn table() -> String {
    let runs = [1, 2].map(samples);
    let mut table = Table::new(&[
        "CPU time a request, ns",
        "One thread",
        "Of the bare server's speed",
        "Two threads",
        "Of the bare server's speed",
    ]);
    for (index, (name, _)) in apps().into_iter().enumerate() {
        let cells = runs.iter().flat_map(|run| {
            [spread(&run[index], 0), format!("{:.1}%", 100.0 * ratio(&run[0], &run[index]))]
        });
        table.row(&[name.to_string()].into_iter().chain(cells).collect::<Vec<_>>());
    }
    table.0
}
