//! Headers, refunds, permits and shadow mode.

use crate::client::{eventually, get, header, open};
use crate::frameworks::{FRAMEWORKS, serve};
use crate::{per_address, quota, servers};
use atomic_limiter::Clock;
use atomic_limiter::http::{Config, Headers, Limit, Limits};
use std::time::Duration;

#[tokio::test]
async fn retry_after_is_rounded_up_and_no_further() {
    for server in servers(per_address("1/2s")) {
        server.get("/").await;
        for (pause, seconds) in [(0, "2"), (500, "2"), (1_400, "1")] {
            server.advance(pause);
            let response = server.get("/").await;
            assert_eq!(
                (response.status().as_u16(), &*header(&response, "retry-after")),
                (429, seconds)
            );
            assert_eq!(header(&response, "ratelimit"), format!("\"address\";r=0;t={seconds}"));
            assert_eq!(response.body(), "too many requests\n");
        }
    }
}

#[tokio::test]
async fn a_spent_total_gives_no_retry_time() {
    for server in servers(per_address("0 total")) {
        let response = server.get("/").await;
        assert_eq!((response.status().as_u16(), &*header(&response, "retry-after")), (429, ""));
    }
}

#[tokio::test]
async fn each_limit_is_an_item_of_the_ietf_headers() {
    let limits = [
        ("w", "60/min fixed window"),
        ("t", "5 total"),
        ("fast", "100/s burst 1"),
        ("slow", "1/10s burst 3 fixed window"),
        ("odd", "100/min burst 1"),
    ];
    let config = limits.iter().fold(per_address("10/s burst 20"), |config, (name, text)| {
        config.limit(Limit::per_address(*name, quota(text)))
    });
    for server in servers(config) {
        let response = server.get("/").await;
        assert_eq!(
            header(&response, "ratelimit-policy"),
            r#""address";q=20;w=2, "w";q=60;w=60, "t";q=5, "fast";q=100;w=1, "slow";q=3;w=30, "odd";q=5;w=3"#
        );
        assert_eq!(
            header(&response, "ratelimit"),
            r#""address";r=19;t=1, "w";r=59;t=60, "t";r=4, "fast";r=0;t=1, "slow";r=2;t=10, "odd";r=0;t=1"#
        );
        assert_eq!(header(&response, "content-length"), "5");
    }
}

#[tokio::test]
async fn stacked_layers_list_both_limits_or_show_the_tighter() {
    let layer = |name, text, headers| {
        Limits::new(
            Config::new()
                .limit(Limit::global(name, quota(text)))
                .headers(headers)
                .clock(Clock::manual()),
        )
        .unwrap()
    };
    for framework in FRAMEWORKS {
        let stack = async |headers, outer, inner| {
            get(
                serve(
                    framework,
                    [layer("outer", outer, headers), layer("inner", inner, headers)],
                    Default::default(),
                ),
                "/",
                &[],
            )
            .await
        };
        assert_eq!(
            header(&stack(Headers::Ietf, "9/s", "3/min").await, "ratelimit"),
            r#""inner";r=2;t=20, "outer";r=8;t=1"#
        );
        assert!(
            !stack(Headers::None, "9/s", "3/min")
                .await
                .headers()
                .keys()
                .any(|name| name.as_str().contains("ratelimit"))
        );
        for (outer, inner, expected) in [
            ("9/s", "3/min", ["3", "2", "20"]),
            ("3/min", "9/s", ["3", "2", "20"]),
            ("2 total", "9/s", ["2", "1", ""]),
        ] {
            let response = stack(Headers::XRateLimit, outer, inner).await;
            assert_eq!(
                ["limit", "remaining", "reset"]
                    .map(|part| header(&response, &format!("x-ratelimit-{part}"))),
                expected
            );
        }
    }
}

#[tokio::test]
async fn the_refusals_body_can_be_replaced() {
    let config = per_address("0/s")
        .refusal_body("application/json", |refusal| format!("[{:?}]", refusal.limit()));
    for server in servers(config) {
        let response = server.get("/").await;
        assert_eq!(
            (&*header(&response, "content-type"), &**response.body()),
            ("application/json", "[\"address\"]")
        );
    }
}

#[tokio::test]
async fn a_failed_request_is_refunded_to_every_limit() {
    for server in servers(
        per_address("2/min")
            .limit(Limit::per_address("all", quota("3 total")))
            .refund_when(|status| status >= 500),
    ) {
        for _ in 0..5 {
            assert_eq!(
                header(&server.get("/fail").await, "ratelimit"),
                r#""address";r=2;t=0, "all";r=3;t=0"#
            );
        }
        assert_eq!(server.admits(&[]).await, 2);
    }
}

#[tokio::test]
async fn a_late_refund_is_whole_but_gives_nothing_to_a_later_window_or_another_shape() {
    // `/fail` takes four, and is refunded after the pause, a reload, and a take of one.
    for (text, pause, reloaded, left) in [
        ("4/10s fixed window", 11_000, "4/10s fixed window", 3),
        ("5/10s fixed window", 9_000, "5/10s fixed window", 4),
        ("2/10s burst 9 fixed window", 11_000, "2/10s burst 9 fixed window", 6),
        ("4/10s", 11_000, "4/10s", 4),
        ("1/s burst 9", 1_000, "1/s burst 9", 9),
        ("9 total", 0, "8 total", 8),
        ("9/h", 0, "9/day", 8),
        ("9/h", 0, "9 total", 4),
    ] {
        // `/look` costs too much ever to pass, and its refusal shows the tokens left.
        let config = |text| {
            let limit = Limit::global("all", quota(text)).cost(|request| match request.path() {
                "/look" => 99,
                "/fail" => 4,
                _ => 1,
            });
            Config::new().limit(limit).refund_when(|status| status >= 500)
        };
        for server in servers(config(text)) {
            let look = async || header(&server.get("/look").await, "ratelimit");
            let (full, closed) = (look().await, server.gate.write().await);
            let slow = tokio::spawn(get(server.address, "/fail", &[]));
            eventually(async || look().await != full).await;
            server.advance(pause);
            server.limits.reload(config(reloaded)).unwrap();
            assert_eq!(server.get("/").await.status(), 200);
            drop(closed);
            assert_eq!(slow.await.unwrap().status(), 500);
            assert_eq!(server.admits(&[]).await, left, "{text}");
        }
    }
}

#[tokio::test]
async fn a_permit_is_held_until_the_body_ends_or_the_client_goes() {
    for server in servers(per_address("1000/h").max_concurrent(1)) {
        let streaming = open(server.address, "/stream", &[]).await;
        let response = server.get("/").await;
        assert_eq!((response.status().as_u16(), &*header(&response, "retry-after")), (429, "1"));
        drop(streaming);
        for remaining in ["998", "997"] {
            eventually(async || header(&server.get("/").await, "ratelimit").contains(remaining))
                .await;
        }
    }
}

#[tokio::test]
async fn shadow_mode_counts_and_refuses_nothing() {
    for server in servers(per_address("5/min").shadow(true)) {
        assert_eq!(header(&server.get("/").await, "ratelimit"), "");
        assert_eq!((server.admits(&[]).await, server.limits.refused()), (20, 16));
    }
}

#[tokio::test]
async fn the_ietf_reset_is_the_time_to_the_next_token() {
    for (text, expected) in [("1000/day", "r=0;t=87"), ("1000/day fixed window", "r=0;t=86400")] {
        let limit = Limit::per_address("day", quota(text)).cost(|_| 1_000);
        for server in servers(Config::new().limit(limit)) {
            assert_eq!(header(&server.get("/").await, "ratelimit"), format!("\"day\";{expected}"));
        }
    }
    for server in servers(per_address("2/100s sliding window")) {
        server.get("/").await;
        server.advance(60_000);
        assert_eq!(header(&server.get("/").await, "ratelimit"), "\"address\";r=0;t=45");
    }
}

#[tokio::test]
async fn of_two_spent_limits_or_layers_the_longer_wait_is_shown() {
    let limit = |text: &str| Limit::per_address(text, quota(text));
    let config = || Config::new().headers(Headers::XRateLimit).clock(Clock::manual());
    for (framework, [a, b]) in
        FRAMEWORKS.into_iter().flat_map(|it| [(it, ["1/s", "1/h"]), (it, ["1/h", "1/s"])])
    {
        let together = [
            Limits::new(config().limit(limit(a)).limit(limit(b))).unwrap(),
            crate::frameworks::transparent(),
        ];
        for layers in
            [together, [a, b].map(|text| Limits::new(config().limit(limit(text))).unwrap())]
        {
            let response = get(serve(framework, layers, Default::default()), "/", &[]).await;
            assert_eq!(header(&response, "x-ratelimit-reset"), "3600");
        }
    }
}

#[tokio::test]
async fn a_global_limit_beside_others_is_shown_only_when_it_refuses() {
    for server in servers(per_address("9/min").limit(Limit::global("all", quota("1/min")))) {
        assert_eq!(header(&server.get("/").await, "ratelimit"), "\"address\";r=8;t=7");
        assert_eq!(header(&server.get("/").await, "ratelimit"), "\"all\";r=0;t=60");
    }
}

#[tokio::test]
async fn only_a_post_is_a_grpc_call_and_each_flavour_gets_its_own_type() {
    for server in servers(per_address("1/366days").limit(Limit::global("all", quota("9/s")))) {
        server.get("/").await;
        for (target, sent, status, answered) in [
            ("GET /", "application/grpc", 429, "text/plain; charset=utf-8"),
            ("POST /", "application/grpcx", 429, "text/plain; charset=utf-8"),
            ("POST /", "application/grpc+\u{e9}", 429, "text/plain; charset=utf-8"),
            ("POST /", "Application/GRPC+proto", 200, "application/grpc+proto"),
            (
                "POST /",
                "application/grpc-web+json; charset=utf-8",
                200,
                "application/grpc-web+json",
            ),
            ("POST /", "application/grpc-web-text", 200, "application/grpc-web-text"),
        ] {
            let response = get(server.address, target, &[("content-type", sent.as_bytes())]).await;
            assert_eq!(
                (response.status().as_u16(), &*header(&response, "content-type")),
                (status, answered)
            );
            let grpc =
                ["grpc-status", "grpc-retry-pushback-ms"].map(|name| header(&response, name));
            assert_eq!(grpc, if status == 200 { ["8", "2147483647"] } else { ["", ""] });
        }
    }
}

#[tokio::test]
async fn a_limits_own_refund_rule_replaces_the_configs() {
    let limit = |name| Limit::per_address(name, quota("9 total"));
    let config = Config::new()
        .limit(limit("shared"))
        .limit(limit("own").refund_when(|status| status == 200));
    for server in servers(config.refund_when(|status| status == 500)) {
        assert_eq!(
            header(&server.get("/fail").await, "ratelimit"),
            r#""shared";r=9;t=0, "own";r=8"#
        );
        assert_eq!(header(&server.get("/").await, "ratelimit"), r#""shared";r=8, "own";r=8"#);
    }
}

#[tokio::test]
async fn a_delayed_request_whose_client_leaves_costs_nothing_and_frees_its_permit() {
    let limit = Limit::per_address("address", quota("1/min"))
        .max_delay(Duration::from_secs(90))
        .max_concurrent(2);
    for server in servers(Config::new().limit(limit)) {
        server.get("/").await;
        let until_full =
            async || server.limits.status("address", "127.0.0.1").await.unwrap().reset_after();
        for _ in 0..3 {
            let mut socket = std::net::TcpStream::connect(server.address).unwrap();
            std::io::Write::write_all(&mut socket, b"GET / HTTP/1.1\r\nhost: test\r\n\r\n")
                .unwrap();
            eventually(async || until_full().await == Some(Duration::from_secs(120))).await;
            drop(socket);
            eventually(async || until_full().await == Some(Duration::from_secs(60))).await;
        }
    }
}

#[tokio::test]
async fn a_delayed_request_for_a_key_that_has_no_room_is_refused() {
    let limit = Limit::per_key("user", quota("5 total"), |request| Some(request.path().to_owned()));
    let slow = Limit::per_address("address", quota("1/s")).max_delay(Duration::from_secs(90));
    for server in servers(Config::new().max_keys(1).limit(limit).limit(slow)) {
        assert_eq!(server.get("/").await.status(), 200);
        let advance = async {
            let status = async || server.limits.status("address", "127.0.0.1").await.unwrap();
            eventually(async || status().await.reset_after() == Some(Duration::from_secs(2))).await;
            server.advance(1_000);
        };
        let (response, ()) = tokio::join!(server.get("/other"), advance);
        assert_eq!(
            (response.status().as_u16(), response.headers().get("retry-after")),
            (429, None)
        );
        assert_eq!(server.limits.status("address", "127.0.0.1").await.unwrap().remaining(), 1);
    }
}

#[tokio::test]
async fn a_limit_blocks_a_client_whom_it_refuses_though_another_has_the_longer_wait() {
    let blocking =
        |name, text| Limit::per_address(name, quota(text)).block(Duration::from_secs(7_200));
    for server in
        servers(per_address("1/h").limit(blocking("spent", "1/s")).limit(blocking("roomy", "9/s")))
    {
        server.get("/").await;
        assert_eq!(header(&server.get("/").await, "ratelimit"), "\"spent\";r=0;t=7200");
        assert_eq!(server.limits.status("roomy", "127.0.0.1").await.unwrap().remaining(), 8);
    }
}

#[tokio::test]
async fn a_hook_sees_the_kind_of_each_refusal_and_shapes_all_of_it() {
    let config =
        per_address("1 total").max_concurrent(1).refusal_response(|request, refusal, response| {
            *response.status_mut() = hyper::StatusCode::PAYMENT_REQUIRED;
            response.headers_mut().remove("ratelimit");
            response.headers_mut().append("x-own", "1".parse().unwrap());
            response.headers_mut().append("x-own", "2".parse().unwrap());
            *response.body_mut() = format!("{} {:?}", request.path(), refusal.kind()).into();
        });
    for server in servers(config) {
        let stream = open(server.address, "/stream", &[]).await;
        assert_eq!(server.get("/a").await.body(), "/a Busy");
        drop(stream);
        eventually(async || server.get("/b").await.body() == "/b Quota(Spent)").await;
        let response = server.get("/").await;
        assert_eq!((response.status().as_u16(), header(&response, "x-own")), (402, "1, 2".into()));
        assert_eq!(header(&response, "ratelimit"), "");
        let call = get(server.address, "POST /", &[("content-type", b"application/grpc")]).await;
        assert_eq!((call.status().as_u16(), &**call.body()), (200, ""));
        assert_eq!([header(&call, "grpc-status"), header(&call, "x-own")], ["8", "1, 2"]);
    }
}

#[tokio::test]
async fn a_handler_can_keep_its_permits_past_its_response() {
    let own = Limit::per_address("own", quota("unlimited")).max_concurrent(2);
    for config in [Config::new().max_concurrent(2), Config::new().limit(own)] {
        for server in servers(config.clone()) {
            let closed = server.gate.write().await;
            assert_eq!(crate::client::admitted(6, server.address, "/keep", &[]).await, 2);
            server.limits.reload(config.clone()).unwrap();
            assert_eq!(server.admits(&[]).await, 0);
            drop(closed);
            eventually(async || server.get("/").await.status() == 200).await;
        }
    }
}

#[tokio::test]
async fn each_plan_gets_its_own_policy_item_however_many_there_are() {
    let keys: Vec<_> = (1..=5_000).map(|number| number.to_string()).collect();
    let limit = keys.iter().fold(Limit::per_api_key("key", "key", quota("1/s")), |limit, key| {
        limit.plan(key, quota(&format!("{key} total")), [&**key])
    });
    let limits = Limits::new(per_address("9999 total").limit(limit)).unwrap();
    for key in keys.iter().skip(1).chain(&keys) {
        let expected = format!("\"address\";q=9999, \"key\";q={key}");
        assert_eq!(
            header(&crate::plans::respond(&limits, key, "", 1), "ratelimit-policy"),
            expected
        );
    }
}

/// Each reading of its clock is a millisecond after the last, so each undo would cost it that much refill.
#[test]
fn a_client_who_is_being_refused_does_not_drain_the_limits_before_its_own() {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    let readings = AtomicU64::new(0);
    let clock = Clock::from_fn(move || Duration::from_millis(readings.fetch_add(1, Relaxed)));
    let cost =
        |request: &atomic_limiter::http::Request| request.header("cost").unwrap().parse().unwrap();
    let all = Limit::global("all", quota("1000/s burst 100000")).cost(cost);
    let config = Config::new().limit(all).limit(crate::plans::per_user(quota("1 total")));
    let limits = Limits::new(config.clock(clock.clone())).unwrap();
    assert_eq!(crate::plans::respond(&limits, "ann", "", 99_000).status(), 200);
    let start = clock.now();
    (0..2_000)
        .for_each(|_| assert_eq!(crate::plans::respond(&limits, "ann", "", 900).status(), 429));
    let refilled = (clock.now() - start).as_millis() as u64;
    let left = futures_executor::block_on(limits.status("all", "")).unwrap().remaining();
    assert!(left + 10 >= 1_000 + refilled, "{left} after {refilled}");
}
