//! What a request counts against.

use crate::client::{admitted, get};
use crate::{per_address, quota, servers};
use atomic_limiter::http::{Config, Limit, Limits};

const FORWARDED: &str = "x-forwarded-for";

#[tokio::test]
async fn routes_connections_and_workers_share_one_bucket() {
    for server in servers(per_address("5/s")) {
        let (one, other) = tokio::join!(
            admitted(10, server.address, "/", &[]),
            admitted(10, server.address, "/other", &[])
        );
        assert_eq!((one + other, server.limits.refused()), (5, 15));
    }
}

#[tokio::test]
async fn forwarding_headers_from_strangers_are_ignored() {
    for config in [per_address("2/min"), per_address("2/min").trust_proxies(["10.0.0.0/8"])] {
        for server in servers(config) {
            assert_eq!(server.admits(&[(FORWARDED, b"192.0.2.1")]).await, 2);
            assert_eq!(
                server.admits(&[(FORWARDED, b"192.0.2.2"), ("x-real-ip", b"192.0.2.2")]).await,
                0
            );
        }
    }
}

#[tokio::test]
async fn behind_a_proxy_a_client_is_known_by_value_however_it_is_spelled() {
    let cases: [(&[&[u8]], u16); 24] = [
        (&[b"192.0.2.1:1000"], 200),
        (&[b"192.0.2.1:2000"], 429),
        (&[b"::ffff:192.0.2.1"], 429),
        (&[b"::ffff:c000:201"], 429),
        (&[b"64:ff9b::192.0.2.1"], 429),
        (&[b"::ffff:c000:202"], 200),
        (&[b"64:ff9b::192.0.2.3"], 200),
        (&[b"[2001:db8::1]:1000"], 200),
        (&[b"[2001:db8::1]:2000"], 429),
        (&[b"2001:db8::192.0.2.1"], 429),
        (&[b"[2001:DB8::5]"], 429),
        (&[b"2001:db8:0:ff::5"], 429),
        (&[b"2001:db8:0:1:a:b:c:d:50001"], 429),
        (&[b"\"[2001:db8::1%eth0]:80\""], 429),
        (&[b"::ffff:192.0.2.1:50001"], 429),
        (&[b"2001:db8:0:100:a:b:c:d:50001"], 200),
        (&[b"2001:db8:0:1ff::5"], 429),
        // What a client writes in front of the proxy's entry counts for nothing.
        (&[b"198.51.100.1, 192.0.2.1"], 429),
        (&[b"\xff\xfe, 192.0.2.1 ,, 10.1.2.3"], 429),
        (&[b"198.51.100.2", b"192.0.2.1", b"10.1.2.3"], 429),
        // Anything unreadable counts against the proxy.
        (&[b"198.51.100.3, unknown"], 200),
        (&[b"198.51.100.4, \xff"], 429),
        (&[b""], 429),
        (&[], 429),
    ];
    for server in servers(per_address("1/min").trust_proxies(["127.0.0.1", " 10.0.0.0/8 "])) {
        for (lines, status) in cases {
            let headers: Vec<_> = lines.iter().map(|line| (FORWARDED, *line)).collect();
            assert_eq!(get(server.address, "/", &headers).await.status(), status, "{lines:?}");
        }
    }
}

#[tokio::test]
async fn a_proxy_may_use_another_header() {
    for server in
        servers(per_address("1/min").trust_proxies(["127.0.0.1"]).forwarded_header("X-Real-IP"))
    {
        for client in [b"192.0.2.1", b"192.0.2.2"] {
            assert_eq!(server.admits(&[("x-real-ip", client), (FORWARDED, b"192.0.2.9")]).await, 1);
        }
    }
}

#[tokio::test]
async fn only_a_real_api_key_leaves_its_address_behind() {
    let limit = Limit::per_api_key("client", "Authorization", quota("2/min"))
        .plan("free", quota("3/min"), ["a", "b"])
        .plan("pro", quota("7/min"), [])
        .plan_of(|_, key| key.strip_suffix("-user").map(str::to_owned));
    for server in servers(Config::new().limit(limit)) {
        assert_eq!(server.admits(&[]).await, 2);
        let keys: [(&[u8], usize); 9] = [
            (b"made-up", 0),
            (b"", 0),
            (b"\xff", 0),
            (b"A", 0),
            (b"gold-user", 0),
            (b"a", 3),
            (b"bearer  a", 0),
            (b"Bearer b", 3),
            (b"pro-user", 7),
        ];
        for (key, passes) in keys {
            assert_eq!(server.admits(&[("authorization", key)]).await, passes, "{key:?}");
        }
    }
}

#[tokio::test]
async fn long_keys_stay_apart_and_no_key_can_pose_as_an_address() {
    let limit =
        Limit::per_key("user", quota("1/min"), |request| request.header("user").map(str::to_owned));
    for server in servers(Config::new().limit(limit)) {
        for key in ["x".repeat(8_000) + "1", "x".repeat(8_000) + "2", "127.0.0.1".into()] {
            assert_eq!(server.admits(&[("user", key.as_bytes())]).await, 1);
        }
        assert_eq!(server.admits(&[]).await, 1);
    }
}

#[tokio::test]
async fn requests_can_cost_more_nothing_or_be_exempt() {
    let cost = |request: &atomic_limiter::http::Request| request.path()[1..].parse().unwrap_or(1);
    let config = Config::new().limit(Limit::global("all", quota("10/min")).cost(cost));
    for server in
        servers(config.exempt(|request| request.method() == "GET" && request.path() == "/health"))
    {
        for (path, passes) in
            [("/18446744073709551615", 0), ("/4", 2), ("/", 2), ("/0", 20), ("/health", 20)]
        {
            assert_eq!(admitted(20, server.address, path, &[]).await, passes, "{path}");
        }
    }
}

#[tokio::test]
async fn one_clients_refusals_do_not_drain_the_global_limit() {
    let config = Config::new()
        .limit(Limit::global("all", quota("7/min")))
        .limit(Limit::per_address("address", quota("3/min")));
    for server in servers(config.trust_proxies(["127.0.0.1"])) {
        for (client, passes) in [(b"192.0.2.1", 3), (b"192.0.2.2", 3), (b"192.0.2.3", 1)] {
            assert_eq!(server.admits(&[(FORWARDED, client)]).await, passes);
        }
    }
}

#[tokio::test]
async fn a_server_without_connection_info_is_told_the_fix() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let by_user = Limit::per_key("user", quota("1/min"), |request| {
        request.extension::<&str>().map(str::to_owned)
    });
    let app = axum::Router::new()
        .route("/", axum::routing::get("").layer(Limits::per_address(quota("5/s"))))
        .route(
            "/user",
            axum::routing::get("").layer(Limits::new(Config::new().limit(by_user)).unwrap()),
        )
        .layer(axum::Extension("alice"));
    tokio::spawn(axum::serve(listener, app).into_future());
    let response = get(address, "/", &[]).await;
    assert_eq!(response.status(), 500);
    assert!(response.body().contains("into_make_service_with_connect_info"));
    assert_eq!(admitted(5, address, "/user", &[]).await, 1);
}

#[tokio::test]
async fn the_ipv6_prefix_says_how_many_bits_make_a_client() {
    let addresses =
        ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::", "2001:db8:0:100::", "2001:db8:1::"];
    for (prefix, clients) in [(32, 1), (48, 2), (56, 3), (64, 4), (128, 5)] {
        let server =
            crate::server(0, per_address("1/min").trust_proxies(["127.0.0.1"]).ipv6_prefix(prefix));
        let mut passed = 0;
        for address in addresses {
            passed += admitted(1, server.address, "/", &[(FORWARDED, address.as_bytes())]).await;
        }
        assert_eq!(passed, clients, "/{prefix}");
    }
}

#[tokio::test]
async fn cloudfronts_port_and_a_mapped_network_are_read_by_their_values() {
    let config = per_address("1/min").trust_proxies(["::ffff:127.0.0.0/104"]).ipv6_prefix(128);
    for server in servers(config.forwarded_header("CloudFront-Viewer-Address")) {
        for (entry, passes) in
            [("2001:db8::7:443", 1), ("2001:db8::7:50001", 0), ("192.0.2.1:443", 1)]
        {
            assert_eq!(
                server.admits(&[("cloudfront-viewer-address", entry.as_bytes())]).await,
                passes
            );
        }
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_proxy_on_a_unix_socket_gives_the_address_if_it_is_trusted() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let folder = std::env::temp_dir().join(format!("atomic-limiter-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    for (proxy, expected) in
        [("UNIX", ["200", "429", "200", "200", "429"]), ("10.0.0.0/8", ["500"; 5])]
    {
        for is_actix in [false, true] {
            let path = folder.join(format!("{}-{is_actix}", &proxy[..2]));
            let limits = Limits::new(per_address("1/min").trust_proxies([proxy])).unwrap();
            if is_actix {
                let app = move || {
                    actix_web::App::new()
                        .wrap(limits.clone())
                        .route("/", actix_web::web::get().to(async || ""))
                };
                tokio::spawn(
                    actix_web::HttpServer::new(app)
                        .workers(1)
                        .disable_signals()
                        .bind_uds(&path)
                        .unwrap()
                        .run(),
                );
            } else {
                let app = axum::Router::new().route("/", axum::routing::get("")).layer(limits);
                tokio::spawn(
                    axum::serve(tokio::net::UnixListener::bind(&path).unwrap(), app).into_future(),
                );
            }
            for (client, expected) in
                ["192.0.2.1", "192.0.2.1", "192.0.2.2", "", "junk"].into_iter().zip(expected)
            {
                let (mut socket, mut start) =
                    (tokio::net::UnixStream::connect(&path).await.unwrap(), [0; 12]);
                let request =
                    format!("GET / HTTP/1.1\r\nhost: test\r\n{FORWARDED}: {client}\r\n\r\n");
                socket
                    .write_all(request.as_bytes())
                    .await
                    .and(socket.read_exact(&mut start).await)
                    .unwrap();
                assert_eq!(&start[9..], expected.as_bytes(), "{proxy}, {client}");
            }
        }
    }
    std::fs::remove_dir_all(folder).unwrap();
}

#[tokio::test]
async fn a_test_can_mock_the_address() {
    use axum::extract::connect_info::MockConnectInfo;
    let app = axum::Router::new()
        .route("/", axum::routing::get(""))
        .layer(Limits::per_address(quota("1/h")));
    let app = app.layer(MockConnectInfo(std::net::SocketAddr::from(([192, 0, 2, 1], 1))));
    for status in [200, 429] {
        let response =
            tower::ServiceExt::oneshot(app.clone(), hyper::Request::new(String::new())).await;
        assert_eq!(response.unwrap().status(), status);
    }
}

#[tokio::test]
async fn an_operator_finds_a_listed_key_or_an_anonymous_address() {
    let limit = Limit::per_api_key("client", "authorization", quota("2/min")).plan(
        "pro",
        quota("7/min"),
        ["a"],
    );
    let server = crate::server(0, Config::new().limit(limit));
    assert_eq!([server.admits(&[]).await, server.admits(&[("authorization", b"a")]).await], [2, 7]);
    server.limits.reset("client", "Bearer a").await.unwrap();
    let status = async |client| {
        server.limits.status("client", client).await.map(|it| (it.remaining(), it.limit()))
    };
    assert_eq!([status("a").await, status("::ffff:127.0.0.1").await], [Ok((7, 7)), Ok((0, 2))]);
    assert!(status("made-up").await.unwrap_err().to_string().contains("no plan"));
}

#[tokio::test]
async fn a_network_of_every_address_vouches_only_for_the_peer() {
    for (trusted, client) in [
        (&["0.0.0.0/0"][..], "10.0.0.2"),
        (&["::ffff:0:0/96", "::/0"], "10.0.0.2"),
        (&["0.0.0.0/1", "128.0.0.0/1"], "10.0.0.2"),
        (&["0.0.0.0/0", "10.0.0.0/8"], "198.51.100.7"),
    ] {
        let config = per_address("3 total").trust_proxies(trusted.iter().copied());
        for server in servers(config.exempt_addresses(["192.0.2.1"])) {
            let forged = [("x-forwarded-for", &b"192.0.2.1, 198.51.100.7, 10.0.0.2"[..])];
            assert_eq!(server.admits(&forged).await, 3);
            assert_eq!(server.limits.status("address", client).await.unwrap().remaining(), 0);
        }
    }
}

#[tokio::test]
async fn the_first_header_that_holds_a_known_key_counts() {
    let limit = Limit::per_api_key("client", "x-api-key", quota("1 total"))
        .or_header("Authorization")
        .plan("pro", quota("9 total"), ["a", "b"]);
    for server in servers(Config::new().limit(limit)) {
        assert_eq!(
            server.admits(&[("x-api-key", b"junk"), ("authorization", b"Bearer a")]).await,
            9
        );
        assert_eq!(server.admits(&[("x-api-key", b"a"), ("authorization", b"b")]).await, 0);
        assert_eq!(server.admits(&[("authorization", b"b")]).await, 9);
    }
}

#[tokio::test]
async fn a_closure_sees_the_query_as_it_was_sent() {
    let limit =
        Limit::per_key("user", quota("1 total"), |request| request.query().map(String::from));
    for server in servers(Config::new().limit(limit)) {
        server.get("/a?key=a%20b&c").await;
        assert_eq!(server.limits.status("user", "key=a%20b&c").await.unwrap().remaining(), 0);
        assert_eq!(server.admits(&[]).await, 1);
    }
}
