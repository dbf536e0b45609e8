//! Each recipe of `docs/servers.md`, with twenty requests in flight. Its TOML is read from that page, and its Rust is
//! in the files beside this one.

mod account;
mod budget;
mod layers;
mod operator;
mod query;
mod refusal;
mod sample;
mod socket;
#[allow(dead_code, reason = "its `main` has a fixed port")]
mod start;

use crate::client::{admitted, eventually, get, header, open, send};
use crate::{Server, quota, servers};
use atomic_limiter::Clock;
use atomic_limiter::http::{Config, Limits};
use axum::http::StatusCode;
use axum::{Extension, Router, routing};
use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use std::net::SocketAddr;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message;

const PAGE: &str = include_str!("../../../docs/servers.md");

fn toml(heading: &str) -> Config {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    Config::from_toml(section.split("```toml").nth(1).unwrap().split("```").next().unwrap())
        .unwrap()
}

async fn serve(app: Router) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );
    address
}

fn on_a_still_clock(config: Config) -> Limits {
    Limits::new(config.clock(Clock::manual())).unwrap()
}

/// Runs twenty at once, and counts each status that they get.
async fn twenty<B>(request: impl AsyncFn(usize) -> hyper::Response<B>) -> Vec<(u16, usize)> {
    let mut statuses =
        join_all((0..20).map(async |turn| request(turn).await.status().as_u16())).await;
    statuses.sort();
    statuses.chunk_by(|one, other| one == other).map(|run| (run[0], run.len())).collect()
}

impl Server {
    async fn passes(&self, target: &str) -> usize {
        admitted(20, self.address, target, &[]).await
    }
}

#[test]
fn the_page_has_just_the_recipes_that_are_run() {
    let page = PAGE.replace("\r\n", "\n");
    let files = [
        include_str!("account.rs"),
        include_str!("budget.rs"),
        include_str!("layers.rs"),
        include_str!("operator.rs"),
        include_str!("query.rs"),
        include_str!("refusal.rs"),
        include_str!("sample.rs"),
        include_str!("socket.rs"),
        include_str!("start.rs"),
    ];
    for file in files {
        assert!(page.contains(&format!("\n{}```", file.replace("\r\n", "\n"))), "{file}");
    }
    // That for replicas is run among the tests on Redis.
    assert_eq!(
        [page.matches("```rust").count(), page.matches("```toml").count()],
        [files.len(), 11]
    );
}

#[tokio::test]
async fn add_it_to_your_server() {
    let address = serve(start::app().unwrap()).await;
    let began = std::time::Instant::now();
    let passed = admitted(20, address, "/", &[]).await;
    assert!((10..=10 + began.elapsed().as_secs() as usize).contains(&passed), "{passed}");
}

#[tokio::test]
async fn put_the_layers_in_order() {
    let limits =
        on_a_still_clock(crate::per_address("20 total").refund_when(|status| status >= 500));
    let routes = Router::new()
        .route("/", routing::get(""))
        .route("/hang", routing::get(std::future::pending::<()>))
        .route(
            "/panic",
            routing::get(async || -> () { std::panic::resume_unwind(Box::new("asked")) }),
        );
    let address = serve(layers::with_layers(routes, limits, Duration::from_millis(50))).await;
    let origin: [(&str, &[u8]); 2] =
        [("origin", b"http://a.example"), ("access-control-request-method", b"GET")];
    for (target, status) in
        [("/hang", 504), ("/panic", 500), ("OPTIONS /", 200), ("/", 200), ("/", 429)]
    {
        assert_eq!(
            twenty(async |_| get(address, target, &origin).await).await,
            [(status, 20)],
            "{target}"
        );
    }
    assert_eq!(header(&get(address, "/", &origin).await, "access-control-allow-origin"), "*");
}

#[tokio::test]
async fn protect_a_login() {
    let login = async |status: String| {
        tokio::time::sleep(Duration::from_millis(20)).await;
        status.parse::<StatusCode>().unwrap()
    };
    let limits = on_a_still_clock(toml("Protect a login"));
    let address = serve(Router::new().route("/login", routing::post(login)).layer(limits)).await;
    let login = async |status| send(address, "POST /login", &[], status).await;
    for status in ["200", "503"] {
        twenty(async |_| login(status).await).await;
        assert_eq!(login("200").await.status(), 200);
    }
    assert_eq!(twenty(async |_| login("401").await).await, [(401, 5), (429, 15)]);
    assert_eq!(header(&login("200").await, "retry-after"), "3600");
}

#[tokio::test]
async fn limit_a_login_by_account() {
    let check = async |Extension(login): Extension<account::Login>| match &*login.password {
        "right" => StatusCode::OK,
        _ => StatusCode::UNAUTHORIZED,
    };
    let address =
        serve(Router::new().route("/login", account::limited(routing::post(check)).unwrap())).await;
    let login = async |account: &str, password: &str| {
        let body = serde_json::json!({ "account": account, "password": password }).to_string();
        send(address, "POST /login", &[("content-type", b"application/json")], &body).await
    };
    twenty(async |_| login("ann", "right").await).await;
    assert_eq!(
        twenty(async |turn| login(["ann", " ANN"][turn % 2], "wrong").await).await,
        [(401, 10), (429, 10)]
    );
    assert_eq!(login("bea", "right").await.status(), 200);
}

#[tokio::test]
async fn slow_a_client_down_before_refusing_it() {
    for server in servers(toml("Slow a client")) {
        let mut requests: JoinSet<_> =
            (0..20).map(|_| get(server.address, "/search/a", &[])).collect();
        let mut statuses = Vec::new();
        while requests.len() > 1 {
            statuses.push(requests.join_next().await.unwrap().unwrap().status());
        }
        assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 5);
        server.advance(2_000);
        assert_eq!(requests.join_next().await.unwrap().unwrap().status(), 200);
    }
}

#[tokio::test]
async fn let_some_requests_past() {
    for server in servers(toml("Let some requests past")) {
        for (target, passed) in [("/", 10), ("/health", 20), ("/static/a", 20), ("OPTIONS /", 20)] {
            assert_eq!(server.passes(target).await, passed, "{target}");
        }
    }
}

#[tokio::test]
async fn give_one_route_a_limit_of_its_own_and_test_that_config() {
    for server in servers(toml("Give one route")) {
        assert_eq!(sample::limits_on(&server.limits, "GET", "/catalog"), ["catalog"]);
        assert_eq!(sample::limits_on(&server.limits, "GET", "/Catalog"), ["default", "catalog"]);
        assert_eq!([server.passes("/catalog").await, server.passes("/").await], [15, 6]);
    }
}

#[tokio::test]
async fn give_api_keys_plans() {
    let keys: [(&str, &[u8]); 2] = [
        ("x-api-key", b"key-of-a-paying-client"),
        ("authorization", b"Bearer key-of-a-paying-client"),
    ];
    for server in servers(toml("Give API keys")) {
        let call =
            async |path, turn: usize| get(server.address, path, &keys[turn % 2..][..1]).await;
        assert_eq!(twenty(async |turn| call("/fail", turn).await).await, [(500, 20)]);
        assert_eq!(twenty(async |turn| call("/", turn).await).await, [(200, 20)]);
        assert_eq!(header(&call("/", 0).await, "ratelimit"), "\"client\";r=979;t=1");
        assert_eq!(
            [
                server.admits(&[("x-api-key", b"a")]).await,
                server.admits(&[("x-api-key", b"b")]).await
            ],
            [20, 0]
        );
    }
    for server in servers(Config::new().limit(query::by_key(|key| key == "a b"))) {
        let call = async |turn| match turn % 2 {
            0 => server.get("/?page=1&key=a+b").await,
            _ => get(server.address, "/", &[("x-api-key", b"a b")]).await,
        };
        assert_eq!(twenty(call).await, [(200, 10), (429, 10)]);
        assert_eq!([server.passes("/?key=c").await, server.passes("/?key=d").await], [10, 0]);
    }
}

#[tokio::test]
async fn give_each_tenant_a_budget_and_write_your_own_refusals() {
    let limits = on_a_still_clock(refusal::with_own_refusals(budget::with_tenants(toml(
        "Give each tenant",
    ))));
    let tenant = budget::Tenant { name: "acme".into(), budget: quota("100000/month") };
    let client = limits.client("budget", "acme").under(tenant.budget);
    let app = Router::new().route("/complete", routing::post(budget::complete));
    let address = serve(app.layer(limits).layer(Extension(tenant))).await;
    let call = async |_| get(address, "POST /complete", &[("x-request-id", b"a\"b")]).await;
    let (status, passed) = twenty(call).await[0];
    assert_eq!(
        (status, client.status().await.unwrap().remaining()),
        (200, 100_000 - 1_400 * passed as u64)
    );

    client.charge(100_000).await.unwrap();
    assert_eq!(twenty(call).await, [(402, 20)]);
    let response = call(0).await;
    assert_eq!(
        [header(&response, "x-should-retry"), header(&response, "content-type")],
        ["false", "application/json"]
    );
    assert_eq!(response.body(), r#"{"error":"too many requests","request_id":"a\"b"}"#);
}

#[tokio::test]
async fn cap_requests_in_progress() {
    for server in servers(toml("Cap requests")) {
        let streams = join_all((0..20).map(|_| open(server.address, "/stream", &[]))).await;
        assert_eq!(streams.iter().filter(|stream| stream.status() == 200).count(), 8);
        drop(streams);
        eventually(async || server.get("/").await.status() == 200).await;
    }
}

#[tokio::test]
async fn limit_a_websocket() {
    let user =
        |request: &atomic_limiter::http::Request| Some(request.extension::<socket::User>()?.0);
    let limits = on_a_still_clock(toml("Limit a WebSocket").key_function("user", user));
    let app = Router::new().route("/socket", routing::get(socket::echo)).with_state(limits.clone());
    let address = serve(app.layer(limits).layer(Extension(socket::User("ann".into())))).await;
    let connect = async |_| {
        let stream = tokio::net::TcpStream::connect(address).await.unwrap();
        tokio_tungstenite::client_async("ws://test/socket", stream)
            .await
            .ok()
            .map(|(socket, _)| socket)
    };
    let mut sockets: Vec<_> = join_all((0..20).map(connect)).await.into_iter().flatten().collect();
    assert!(sockets.len() == 2 && connect(0).await.is_none());
    sockets.pop();
    let mut socket = None;
    eventually(async || {
        socket = connect(0).await;
        socket.is_some()
    })
    .await;
    let mut socket = socket.unwrap();
    let mut echoed = 0;
    while socket.send(Message::text("a")).await.is_ok()
        && matches!(socket.next().await, Some(Ok(_)))
    {
        echoed += 1;
    }
    assert_eq!(echoed, 27);
}

#[tokio::test]
async fn run_behind_a_proxy() {
    let limits = on_a_still_clock(toml("Run behind a proxy"));
    let proxy = Extension(axum::extract::ConnectInfo(SocketAddr::from(([10, 0, 0, 1], 1))));
    let address =
        serve(Router::new().route("/", routing::get("")).layer(limits).layer(proxy)).await;
    for client in ["192.0.2.1", "192.0.2.2"] {
        let call = async |turn| {
            get(
                address,
                "/",
                &[("x-forwarded-for", format!("198.51.100.{turn}, {client}").as_bytes())],
            )
            .await
        };
        assert_eq!(twenty(call).await, [(200, 10), (429, 10)]);
    }
}

#[tokio::test]
async fn block_a_client_or_let_it_back_in() {
    for server in servers(toml("Let some requests past")) {
        assert_eq!(server.passes("/").await, 10);
        operator::block_the_heaviest(&server.limits).await.unwrap();
        server.advance(599_000);
        assert_eq!(server.passes("/").await, 0);
        operator::let_back_in(&server.limits, "127.0.0.1").await.unwrap();
        assert_eq!(server.passes("/").await, 10);
    }
}

#[tokio::test]
async fn keep_the_backend_useful_under_overload() {
    for server in servers(toml("Keep the backend useful")) {
        for target in ["POST /batch/1", "/", "/checkout"] {
            let mut passed = server.passes(target).await;
            assert_eq!(passed, 20, "{target}");
            while passed > 0 {
                passed = server.passes(target).await;
            }
        }
    }
}
