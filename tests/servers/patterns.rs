//! Which requests a pattern matches.

use crate::client::{admitted, header};
use crate::{quota, servers};
use atomic_limiter::http::{Config, Limit, Limits};
use futures_util::FutureExt;
use std::net::SocketAddr;
use tower::{Layer, Service};

/// A limit for each pattern, named by its place.
fn limits(patterns: &[impl AsRef<str>]) -> Result<Limits, String> {
    let limit = |(place, text): (usize, &str)| {
        Limit::global(place.to_string(), quota("9999999/s")).matching([text])
    };
    let limits = patterns.iter().map(AsRef::as_ref).enumerate().map(limit);
    Limits::new(limits.fold(Config::new(), Config::limit)).map_err(|error| error.to_string())
}

/// The places of the patterns that match.
fn matched(limits: &Limits, target: &str) -> Vec<usize> {
    let (method, path) = target.split_once(' ').unwrap();
    let app = tower::service_fn(async |_| Ok::<_, ()>(hyper::Response::new(String::new())));
    let request = hyper::Request::builder().method(method).uri(path).body(()).unwrap();
    let response = limits.layer(app).call(request).now_or_never().unwrap().unwrap();
    header(&response, "ratelimit").split('"').filter_map(|part| part.parse().ok()).collect()
}

#[test]
fn every_pattern_that_matches_applies() {
    let patterns = [
        "/api/*",
        " post  /api/login ",
        "GET /api/{version}/items/{id}",
        "/api/v1/items/{*rest}",
        "/{section}/login",
        "DELETE *",
        "/café",
        "/files/img-{id}",
        "/api*",
        "/",
    ];
    let limits = limits(&patterns).unwrap();
    for (target, expected) in [
        ("POST /api/login", &[0, 1, 4, 8][..]),
        ("POST /%61pi/l%6Fgin?x=1", &[0, 1, 4, 8]),
        ("GET /api/login", &[0, 4, 8]),
        ("HEAD /api/v1/items/7", &[0, 2, 3, 8]),
        ("GET /api/v2/items/a%2Fb", &[0, 2, 8]),
        ("GET /api/v1/items/7/8", &[0, 3, 8]),
        ("GET /api/", &[0, 8]),
        ("GET /api", &[0, 8]),
        ("GET /apis", &[8]),
        ("GET /api%2Flogin", &[0, 4, 8]),
        ("DELETE /", &[5, 9]),
        ("GET /caf%C3%A9", &[6]),
        ("GET /files/img-9", &[7]),
        ("GET /%ff%", &[]),
        ("OPTIONS *", &[]),
    ] {
        assert_eq!(matched(&limits, target), expected, "{target}");
    }
}

#[test]
fn random_patterns_match_what_a_plain_comparison_says() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut words = |from: &[&'static str]| {
            (0..rng.usize(1..=4)).map(|_| *rng.choice(from).unwrap()).collect::<Vec<_>>()
        };
        let patterns: Vec<_> = (0..30)
            .map(|place| (words(&["a", "b", "ab", "{x}", "a{y}"]), place % 4 == 0))
            .collect();
        let texts: Vec<_> = patterns
            .iter()
            .map(|(parts, rest)| format!("/{}{}", parts.join("/"), if *rest { "/*" } else { "" }))
            .collect();
        let limits = limits(&texts).unwrap();
        for _ in 0..50 {
            let path = words(&["a", "b", "ab", "abc", "c"]);
            let fits = |(part, word): (&&str, &&str)| match part.split_once('{') {
                Some((start, _)) => word.starts_with(start),
                None => part == word,
            };
            let matches = |(parts, rest): &(Vec<&str>, bool)| {
                // As in axum, a parameter can be empty unless it ends the path.
                let is_empty = path.len() == parts.len()
                    && parts.last() == Some(&"a{y}")
                    && path.last() == Some(&"a");
                !is_empty
                    && parts.iter().zip(&path).all(fits)
                    && if *rest { path.len() >= parts.len() } else { path.len() == parts.len() }
            };
            let expected: Vec<_> = (0..30).filter(|place| matches(&patterns[*place])).collect();
            assert_eq!(
                matched(&limits, &format!("GET /{}", path.join("/"))),
                expected,
                "{path:?} in {texts:?}"
            );
        }
    }
}

#[test]
fn a_pattern_that_could_never_match_says_why() {
    for (pattern, expected) in [
        ("login", "starts with \"/\""),
        ("POST", "starts with \"/\""),
        ("", "must be a path"),
        ("GET,POST /a", "one method and a path"),
        ("ANY /a", "leave the method out"),
        ("/users/:id", "needs {name}"),
        ("/users/<id>", "needs {name}"),
        ("/a/*/b", "can only come last"),
        ("/a/**", "can only come last"),
        ("/a?b=1", "only the path"),
        ("/a/{b", "not the end of its segment"),
        ("/a/{b}.json", "not the end of its segment"),
        ("/a/{*b}/c", "is not a route"),
        ("/a/{b}*", "is not a route"),
        (&"/{a}".repeat(30), "20 parameters"),
    ] {
        let message = limits(&[pattern]).unwrap_err();
        assert!(
            message.starts_with("limit \"0\": match: ") && message.contains(expected),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_nested_router_shows_the_whole_path_to_patterns_and_closures() {
    let by_pattern = Limit::global("pattern", quota("2/h")).matching(["/api/login"]);
    let by_closure = Limit::global("closure", quota("3/h"))
        .cost(|request| (request.path() == "/api/other").into());
    let limits = Limits::new(Config::new().limit(by_pattern).limit(by_closure)).unwrap();
    let inner = axum::Router::new().route("/{any}", axum::routing::get("")).layer(limits);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address: SocketAddr = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().nest("/api", inner)).into_future());
    assert_eq!(
        [
            admitted(9, address, "/api/login", &[]).await,
            admitted(9, address, "/api/other", &[]).await
        ],
        [2, 3]
    );
}

#[tokio::test]
async fn no_spelling_that_reaches_a_nested_service_gets_past_its_rule() {
    let rule = Limit::global("login", quota("0 total")).matching(["/api/login", "/t/{id}/login"]);
    let limits = Limits::new(Config::new().limit(rule).exempt_paths(["/api/login/"])).unwrap();
    let login = axum::Router::new().route("/login", axum::routing::get(""));
    let trim = tower::util::MapRequestLayer::new(|mut request: axum::extract::Request| {
        *request.uri_mut() = request.uri().path().trim_end_matches('/').parse().unwrap();
        request
    });
    let trimming = trim.layer(login.clone().layer(limits.clone()));
    let inside = axum::Router::new()
        .nest_service("/api", trimming.clone())
        .nest_service("/t/{id}", trimming);
    let outside = axum::Router::new().nest_service("/api", login).layer(limits);
    for (mut app, paths) in [
        (inside, &["/api/login", "/api//login", "/api/login/", "/t/7/login//"][..]),
        (outside, &["/api/login", "/api//login", "/api///login"]),
    ] {
        for path in paths {
            let request = hyper::Request::get(*path).body(String::new()).unwrap();
            assert_eq!(app.call(request).await.unwrap().status(), 429, "{path}");
        }
    }
}

#[tokio::test]
async fn the_root_of_a_nested_router_can_be_exempt() {
    let config = Config::new().limit(Limit::global("all", quota("0 total")));
    let limits = Limits::new(config.exempt_paths(["/docs/*", "/help"])).unwrap();
    let root = axum::Router::new().route("/", axum::routing::get("")).layer(limits);
    let mut app = axum::Router::new().nest_service("/docs", root.clone()).nest("/help", root);
    for (path, status) in [("/docs/", 200), ("/help", 200), ("/docs", 429)] {
        let request = hyper::Request::get(path).body(String::new()).unwrap();
        assert_eq!(app.call(request).await.unwrap().status(), status, "{path}");
    }
}

#[test]
fn a_pattern_is_an_error_only_if_all_that_it_matches_is_exempt() {
    for (exempt, pattern, is_error) in [
        ("/api/*", "POST /api/login", true),
        ("/api/*", "/api/v1/*", true),
        ("GET *", "HEAD /a", true),
        ("/a/{b}", "/a/{c}", true),
        ("*", "/a", true),
        ("/a/{b}", "/a/*", false),
        ("/a/{b}", "/a/{*rest}", false),
        ("/a/b", "/a/{c}", false),
        ("/aA", "/a%2541", false),
        ("GET /a", "/a", false),
        ("OPTIONS *", "*", false),
    ] {
        let limit = Limit::global("all", quota("1/s")).matching([pattern]);
        let error = Limits::new(Config::new().limit(limit).exempt_paths([exempt])).err();
        let names_it = error.map(|error| error.to_string().contains("exempt_paths"));
        assert_eq!(names_it, is_error.then_some(true), "{exempt} and {pattern}");
    }
}

/// actix-web decodes a path before it routes it, and axum does not.
#[tokio::test]
async fn an_encoded_path_is_exempt_only_where_the_router_decodes_it() {
    let config = crate::per_address("0/s").exempt_paths(["/health", "/@me", "/static/*"]);
    let mut statuses = Vec::new();
    for server in servers(config) {
        assert_eq!(server.get("/health?verbose").await.status(), 200);
        assert_eq!(server.get("/static/logo%402x.png").await.status(), 200);
        let (letter, sign) = (server.get("/%68ealth").await, server.get("/%40me").await);
        assert_eq!(letter.status(), sign.status());
        statuses.push(letter.status().as_u16());
    }
    assert_eq!(statuses, [429, 429, 200]);
}

#[tokio::test]
async fn a_limit_matches_every_spelling_and_an_exemption_only_its_own() {
    let spent = Limit::global("spent", quota("0 total"));
    let limiting =
        spent.clone().matching(["POST /login", "/files/big/*", "/Café/{id}/", "/t/{id}/api/login"]);
    for server in servers(Config::new().limit(limiting)) {
        for (target, status) in [
            ("POST /login/", 429),
            ("POST /LOGIN", 429),
            ("post /a/../Login//", 429),
            ("POST //login/.", 429),
            ("POST /a%2F..%2f%4cogin", 429),
            ("/files/big%2Fa", 429),
            ("/files/./big/a", 429),
            ("/files//small/%2e%2e/big/a", 429),
            ("/files/big", 429),
            ("/t//api//login", 429),
            ("/CAF%C3%89/a%2Fb", 429),
            ("POST /logins", 200),
            ("POST /login/a", 200),
            ("/files/bigger", 200),
            ("/files/big%252Fa", 200),
        ] {
            assert_eq!(server.get(target).await.status(), status, "{target}");
        }
    }
    let own = ["/health", "/static/*", "/café", "OPTIONS *", "/a%2Fb//c"];
    let exempting = Config::new().limit(spent.clone()).exempt_paths(own);
    for server in servers(exempting).chain(servers(Config::new().limit(spent.except(own)))) {
        for target in
            ["/health", "/static/", "/static/A%2Fb", "/caf%C3%A9", "OPTIONS /a/../b", "/a%2Fb//c"]
        {
            assert_eq!(server.get(target).await.status(), 200, "{target}");
        }
        for target in [
            "/Health",
            "/a/b/c",
            "/health/",
            "//health",
            "/./health",
            "/static",
            "/static%2Fa",
            "/static/../login",
            "/static/%2e%2e/login",
            "/static/..;/login",
            "/static/..%5Clogin",
            "options /a",
        ] {
            assert_eq!(server.get(target).await.status(), 429, "{target}");
        }
    }
}

#[tokio::test]
async fn what_may_be_a_grpc_call_counts_as_a_post_too() {
    let limit = Limit::global("calls", quota("0 total")).matching(["POST *"]);
    for server in servers(Config::new().limit(limit).exempt_paths(["OPTIONS *"])) {
        for (target, content_type, status) in [
            ("PUT /shop.v1.Orders/Create", "", 429),
            ("OPTIONS /shop.v1.Orders/Create", "text/plain", 429),
            ("OPTIONS /a", "application/grpc", 429),
            ("OPTIONS /a", "", 200),
            ("GET /Users/List", "", 200),
            ("GET /v1.0/Users", "", 200),
            ("GET /example.com/Page", "", 200),
        ] {
            let headers = [("content-type", content_type.as_bytes())];
            assert_eq!(
                crate::client::get(server.address, target, &headers).await.status(),
                status,
                "{target}"
            );
        }
    }
}

#[test]
fn thousands_of_patterns_each_match_only_their_own() {
    let patterns: Vec<_> =
        (0..5_000).map(|number| format!("/{{tenant}}/things{number}/*")).collect();
    let limits = limits(&patterns).unwrap();
    for number in [0, 4, 49, 499, 4_999] {
        assert_eq!(matched(&limits, &format!("GET /acme/things{number}/7")), [number]);
    }
    let nested: Vec<_> = (1..2_040).map(|length| format!("/{}", "a".repeat(length))).collect();
    assert_eq!(
        matched(&self::limits(&nested).unwrap(), &format!("GET {}", nested[2_000])),
        [2_000]
    );
}
