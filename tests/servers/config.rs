//! Config files and reloads.

use crate::client::{get, header, open};
use crate::{per_address, servers};
use atomic_limiter::http::{Config, Limits};

/// Every field that a released version reads, but for Redis's. It must always open.
const TOML: &str = r#"
max_concurrent = 100
max_keys = 1_000
trusted_proxies = ["127.0.0.1"]
forwarded_header = "x-real-ip"
headers = "X_RateLimit"
shadow = false
exempt_paths = ["/health"]
refund = ["404", "5XX"]

[[limit]]
name = "client"
per = "API key"
header = "x-key"
quota = "2/min"
plans.free = { quota = "5/min", keys = ["a"] }
plans.pro = { quota = "9/min", keys = ["b"] }

[[limit]]
name = "address"
per = "address"
quota = "100/min"

[[limit]]
name = "all"
per = "global"
quota = "1000/min"
leased = true
"#;

#[tokio::test]
async fn toml_and_json_say_the_same() {
    let json = serde_json::to_string(&toml::from_str::<serde_json::Value>(TOML).unwrap()).unwrap();
    let as_windows_saves_it = format!("\u{feff}{}", TOML.replace('\n', "\r\n"));
    for config in [
        Config::from_toml(TOML),
        Config::from_toml(&as_windows_saves_it),
        Config::from_json(&format!("\u{feff}{json}")),
    ] {
        let server = servers(config.unwrap()).next().unwrap();
        assert_eq!(header(&server.get("/fail").await, "x-ratelimit-remaining"), "2");
        assert_eq!(
            [server.admits(&[]).await, server.admits(&[("x-real-ip", b"192.0.2.1")]).await],
            [2, 2]
        );
        assert_eq!(
            [server.admits(&[("x-key", b"a")]).await, server.admits(&[("x-key", b"b")]).await],
            [5, 9]
        );
        assert_eq!(server.get("/health").await.status(), 200);
    }
}

#[test]
fn an_error_names_its_place_and_no_secret() {
    for (from, to, expected) in [
        ("max_keys = 1_000", "max_keys = 0", "max_keys: zero would refuse every client"),
        ("shadow", "shadwo", "line 7: unknown field `shadwo`"),
        (
            "\"9/min\", keys = [\"b\"]",
            "\"9/mni\", keys = [\"secret\"]",
            "line 17: invalid quota \"9/mni\"",
        ),
        ("[\"b\"]", "\"secret\"", "line 17: plans.pro: invalid type: string, expected a sequence"),
        ("shadow = false", "redis = \"redis://:secret@host", "line 7"),
        ("shadow = false", "redis = \"http://:secret@host\"", "redis"),
        ("quota = \"100/min\"", "", "missing field `quota`"),
        (
            "per = \"global\"",
            "per = \"all\"",
            "limit \"all\": per: unknown variant `all`, expected one of `address`",
        ),
        ("per = \"API key\"", "per = \"address\"", "limit \"client\": header needs"),
        ("per = \"global\"", "per = \"api-key\"", "limit \"all\": it needs a plan"),
        (
            "leased = true",
            "plans.x = { quota = \"1/s\", keys = [] }",
            "limit \"all\": only a limit per key",
        ),
        ("[\"b\"]", "[\"c\", \"a\"]", "key 2 of plan \"pro\""),
        ("[\"b\"]", "[\" \"]", "key 1 of plan \"pro\" is empty"),
        ("name = \"all\"", "name = \"client\"", "two limits are named \"client\""),
        ("name = \"all\"", "name = \"a\\r\\nb\"", "printable ASCII"),
        ("x-key", "x-key: secret", "starts \"x-key:\" is not a header's name"),
        ("[\"b\"]", "[\"Bearer secret\"]", "starts with \"Bearer \""),
        ("x-real-ip", "Forwarded", "plain addresses"),
        ("127.0.0.1", "10.0.0.0/33", "trusted_proxies: \"10.0.0.0/33\""),
        ("5XX", "6xx", "refund: found \"6xx\""),
        ("/health", "health", "exempt_paths: \"health\""),
        (TOML, "", "there is no limit"),
    ] {
        let message = Config::from_toml(&TOML.replace(from, to))
            .and_then(Limits::new)
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected) && !message.contains("secret"), "{to}: {message}");
    }
    let message =
        Config::from_json("{\n\"limit\": [{\"quota\": \"1/x\"}]}").unwrap_err().to_string();
    assert!(message.contains("\"x\"") && message.contains("line 2"), "{message}");
    assert!(
        Config::from_file("missing.toml").unwrap_err().to_string().starts_with("missing.toml: ")
    );
}

#[tokio::test]
async fn a_reload_keeps_each_clients_tokens_even_in_another_plan() {
    for server in servers(Config::from_toml(TOML).unwrap()) {
        for headers in [&[][..], &[("x-key", &b"a"[..])], &[("x-key", b"b")]] {
            get(server.address, "/", headers).await;
        }
        let changed = TOML
            .replace("2/min", "15/min")
            .replace("[\"a\"]", "[\"c\"]")
            .replace("[\"b\"]", "[\"a\", \"b\"]");
        server.limits.reload(Config::from_toml(&changed).unwrap()).unwrap();
        assert_eq!(
            [server.admits(&[]).await, server.admits(&[("x-real-ip", b"192.0.2.1")]).await],
            [14, 15]
        );
        for (key, passes) in [(b"a", 8), (b"b", 8), (b"c", 5)] {
            assert_eq!(server.admits(&[("x-key", key)]).await, passes);
        }
    }
}

#[tokio::test]
async fn a_bad_reload_changes_nothing() {
    for server in servers(per_address("3/min")) {
        assert!(server.limits.reload(per_address("10/min").trust_proxies(["proxy"])).is_err());
        assert_eq!(server.admits(&[]).await, 3);
    }
}

#[tokio::test]
async fn a_reload_counts_the_requests_in_progress() {
    for server in servers(Config::new().max_concurrent(1)) {
        let _first = open(server.address, "/stream", &[]).await;
        server.limits.reload(Config::new().max_concurrent(2)).unwrap();
        let second = open(server.address, "/stream", &[]).await;
        assert_eq!([second.status(), server.get("/").await.status()], [200, 429]);
    }
}

#[test]
fn an_error_keeps_its_cause_unless_that_could_quote_a_secret() {
    use std::error::Error;
    let missing = Config::from_file("missing.toml").unwrap_err();
    let cause = missing.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!(cause.kind(), std::io::ErrorKind::NotFound);
    let proxy = Limits::new(per_address("1/s").trust_proxies(["proxy"])).unwrap_err();
    assert!(proxy.source().is_some());
    assert!(Config::from_toml("redis = 'secret").unwrap_err().source().is_none());
}

#[test]
fn a_setting_that_would_do_nothing_is_named() {
    let limit = "name = 'a'\nper = 'address'\nquota = '5/min'";
    for (top, own, expected) in [
        ("forwarded_header = 'x-real-ip'", "", "forwarded_header: it would do nothing"),
        ("redis_outage = 'bogus'", "", "redis_outage: it would do nothing"),
        ("redis_prefix = 'app'", "", "redis_prefix: it would do nothing"),
        ("redis_timeout_ms = 5", "", "redis_timeout_ms: it would do nothing"),
        ("redis_env = 'redis://:secret@host'", "", "redis"),
        ("ipv6_prefix = 129", "", "ipv6_prefix: found 129"),
        ("exempt_addresses = ['unix']", "", "exempt_addresses: \"unix\" is not an address"),
        ("", "match = []", "limit \"a\": match: an empty list"),
        ("", "block = '0s'", "limit \"a\": block: it must be above zero"),
        ("", "block = '18446744073709551615s 1000ms'", "more than 16 digits"),
        ("", "block = '1M'", "a minute or a month"),
        ("", "block = '60'", "limit \"a\": block: found \"60\""),
        ("", "max_delay = '2 hours'", "at most an hour"),
        ("", "max_concurrent = 0", "max_concurrent: zero"),
        ("", "refund = ['ok']", "limit \"a\": refund: found \"ok\""),
        ("", "key = 'tenant'", "key needs per = \"key\""),
        (
            "",
            "cost_of = 'size'",
            "cost_of: the program has registered no such function as \"size\"",
        ),
        (
            "",
            "plans.x = { quota = '1/s', keys = [735702] }",
            "invalid type: integer, expected a string",
        ),
        (
            "",
            "plans.x = { quota = '1/s', keys = [735702.5] }",
            "invalid type: floating point, expected",
        ),
    ] {
        let error = Config::from_toml(&format!("{top}\n[[limit]]\n{limit}\n{own}"))
            .and_then(Limits::new)
            .unwrap_err();
        let message = error.to_string();
        assert!(
            message.contains(expected)
                && !message.contains("secret")
                && !message.contains("735702"),
            "{message}"
        );
    }
    let plan = r#""pro": {"quota": "1/s", "keys": []}"#;
    let json = format!(
        r#"{{"limit": [{{"name": "a", "per": "api-key", "quota": "1/s", "plans": {{{plan}, {plan}}}}}]}}"#
    );
    assert!(
        Config::from_json(&json)
            .and_then(Limits::new)
            .unwrap_err()
            .to_string()
            .contains("two plans are named")
    );
}

#[tokio::test]
async fn a_time_can_be_written_as_people_write_it() {
    for text in ["90min", " 1H 30m ", "1.5 hours", "5400 Seconds"] {
        let file =
            format!("limit = [{{ name = 'a', per = 'address', quota = '1/s', block = '{text}' }}]");
        let server = crate::server(0, Config::from_toml(&file).unwrap());
        server.get("/").await;
        assert_eq!(header(&server.get("/").await, "retry-after"), "5400", "{text}");
    }
}

#[test]
fn a_config_past_a_stated_size_is_refused() {
    let long = " ".repeat(100_000_001);
    for config in [Config::from_toml(&long), Config::from_json(&long)] {
        assert!(config.unwrap_err().to_string().contains("at most 100 MB"));
    }
    #[cfg(unix)]
    assert!(Config::from_file("/dev/zero").unwrap_err().to_string().contains("at most 100 MB"));
    let many = per_address("1/s").exempt_paths((0..10_001).map(|page| format!("/{page}")));
    assert!(
        Limits::new(many)
            .unwrap_err()
            .to_string()
            .contains("10001 patterns, and the most is 10000")
    );
}

#[tokio::test]
async fn closures_last_through_reloads_of_a_file_until_they_are_replaced() {
    let file =
        || Config::from_toml("limit = [{ name = 'a', per = 'address', quota = '0/s' }]").unwrap();
    let first = file()
        .exempt(|request| request.path() == "/old")
        .refusal_body("text/plain", |_| "kept".into());
    let server = crate::server(0, first);
    let answers =
        async || [server.get("/old").await, server.get("/new").await].map(|it| it.into_body());
    server.limits.reload(file()).unwrap();
    assert_eq!(answers().await, ["hello", "kept"]);
    server.limits.reload(file().exempt(|request| request.path() == "/new")).unwrap();
    assert_eq!(answers().await, ["kept", "hello"]);
    server.limits.reload(per_address("0/s")).unwrap();
    assert_eq!(answers().await, ["too many requests\n"; 2]);
}

#[test]
fn a_file_with_too_many_limits_is_refused_before_it_is_parsed() {
    // No limit here is whole, so only a count can give this error.
    for config in [
        Config::from_toml(&"[[ limit ]] # [[limit]]\nname = '[[x]]'\n".repeat(5_001)),
        Config::from_toml(&format!(
            "limit = [{}]",
            "\n{ name = '{', plans = { a = {} } },".repeat(5_001)
        )),
        Config::from_json(&format!(r#"{{"limit": [{}{{}}]}}"#, "{},".repeat(5_000))),
    ] {
        assert_eq!(config.unwrap_err().to_string(), "it has 5001 limits, and the most is 5000");
    }
    let deep = format!("{}a = 1\n", "a.".repeat(60)).repeat(20_000);
    assert!(Config::from_toml(&deep).unwrap_err().to_string().contains("1200000 tables and lists"));
}

#[test]
fn a_list_of_headers_or_exceptions_that_would_do_nothing_is_named() {
    let plan = "per = 'api-key'\nplans.a = { quota = '1/s', keys = ['k'] }";
    for (fields, expected) in [
        (&*format!("{plan}\nheader = []"), "header: an empty list"),
        (&format!("{plan}\nheader = ['x-key', ' X-Key']"), "header: it names one twice"),
        (&format!("{plan}\nheader = ['x-key', 'y: secret']"), "is not a header's name"),
        (&format!("{plan}\nheader = 7"), "a header's name, or a list of them"),
        (&format!("{plan}\nheader = ['a', 'b']\nquota_of = 'plan'"), "cannot say which of several"),
        ("per = 'address'\nheader = ['x-key']", "header needs per"),
        ("per = 'address'\nexcept = ['*']", "except: it leaves out every request"),
        ("per = 'address'\nexcept = ['a']", "except: \"a\" must have a path"),
        ("per = 'address'\nmatch = ['/a/b']\nexcept = ['/a/*']", "since except covers it"),
        ("per = 'address'\nmatch = ['/a/*']\nexcept = ['/b']", "since match leaves it out"),
        ("per = 'address'\nmatch = ['GET /a']\nexcept = ['PUT /a']", "since match leaves it out"),
    ] {
        let config = Config::from_toml(&format!("[[limit]]\nname = 'a'\nquota = '1/s'\n{fields}"));
        let config = config.map(|it| it.quota_function("plan", |_| None));
        let message = config.and_then(Limits::new).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("secret"), "{message}");
    }
}
