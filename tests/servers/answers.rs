//! Headers, refunds, permits and shadow mode.

use crate::client::{eventually, get, header, open};
use crate::frameworks::{FRAMEWORKS, serve};
use crate::{per_address, quota, servers};
use atomic_limiter::Clock;
use atomic_limiter::http::{Config, Headers, Limit, Limits};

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
    ];
    let config = limits.iter().fold(per_address("10/s burst 20"), |config, (name, text)| {
        config.limit(Limit::global(*name, quota(text)))
    });
    for server in servers(config) {
        let response = server.get("/").await;
        assert_eq!(
            header(&response, "ratelimit-policy"),
            r#""address";q=20;w=2, "w";q=60;w=60, "t";q=5, "fast";q=100;w=1, "slow";q=3;w=30"#
        );
        assert_eq!(
            header(&response, "ratelimit"),
            r#""address";r=19;t=1, "w";r=59;t=60, "t";r=4, "fast";r=0;t=1, "slow";r=2;t=10"#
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
            .limit(Limit::global("all", quota("3 total")))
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
async fn a_late_refund_is_not_credited_to_a_later_window_or_for_a_token_that_refilled() {
    for text in ["2/10s fixed window", "2/10s"] {
        // `/look` costs too much ever to pass, and its refusal shows the tokens left.
        let limit = Limit::per_address("address", quota(text))
            .cost(|request| if request.path() == "/look" { 9 } else { 1 });
        for server in servers(Config::new().limit(limit).refund_when(|status| status >= 500)) {
            let closed = server.gate.write().await;
            let slow = tokio::spawn(get(server.address, "/fail", &[]));
            eventually(async || header(&server.get("/look").await, "ratelimit").contains("r=1"))
                .await;
            server.advance(11_000);
            assert_eq!(server.get("/").await.status(), 200);
            drop(closed);
            assert_eq!(slow.await.unwrap().status(), 500);
            assert_eq!(server.admits(&[]).await, 1);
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
