//! The ordinary jobs of an API, from one file. They run with the buckets in this process and in Redis.

use crate::billed;
use crate::client::{admitted, eventually, get, header, open};
use crate::frameworks::Gate;
use atomic_limiter::http::{Config, Limit, Limits};
use http_body_util::BodyExt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

const FILE: &str = r#"
trusted_proxies = ["127.0.0.1"]
exempt_addresses = ["192.0.2.0/24"]
exempt_paths = ["/static/*", "OPTIONS *"]

[[limit]]
name = "all"
per = "global"
quota = "1000/day"

[[limit]]
name = "login"
match = ["POST /login", "POST /fail"]
per = "address"
quota = "5/15min sliding window"
refund = ["2xx"]
block = "1h"

[[limit]]
name = "search"
match = ["GET /search/{index}"]
per = "address"
quota = "30/min burst 5"
max_delay = "3s"

[[limit]]
name = "budget"
match = ["/settle/{cost}", "/stream"]
per = "key"
key = "tenant"
quota_of = "Plan"
cost_of = "estimate"
quota = "0 total"
settle = true
max_concurrent = 2
"#;

pub struct Api {
    pub address: SocketAddr,
    pub limits: Limits,
    pub gate: Gate,
    /// Moves the buckets' clock, which starts on a whole hour.
    pub advance: Box<dyn Fn(Duration) + Send + Sync>,
    /// Adds what a reload must add again.
    pub add_store: Box<dyn Fn(Config) -> Config + Send + Sync>,
}

pub type Seen = Arc<Mutex<Vec<String>>>;

/// The config, and what its hook has seen.
pub fn config() -> (Config, Seen) {
    let seen = Seen::default();
    let kept = seen.clone();
    let config = Config::from_toml(FILE)
        .unwrap()
        .key_function("tenant", |request| request.header("tenant").map(String::from))
        .quota_function("plan", |request| request.header("plan")?.parse().ok())
        .cost_function("estimate", |_| 100)
        .on_refusal(move |request, refusal| {
            let key = refusal.key().unwrap_or_default();
            seen.lock().unwrap().push(format!("{} {} {key}", request.path(), refusal.limit()));
        });
    (config, kept)
}

const CLIENT: [(&str, &[u8]); 1] = [("x-forwarded-for", b"198.51.100.7")];
const TENANT: [(&str, &[u8]); 2] = [("tenant", b"acme"), ("plan", b"1000 per calendar day")];

impl Api {
    async fn left(&self, limit: &str, client: &str) -> u64 {
        self.limits.status(limit, client).await.unwrap().remaining()
    }

    async fn budget(&self) -> u64 {
        let quota = "1000 per calendar day".parse().unwrap();
        self.limits.status_under("budget", "acme", quota).await.unwrap().remaining()
    }

    async fn login(&self, target: &str) -> (u16, String) {
        let response = get(self.address, target, &CLIENT).await;
        (response.status().as_u16(), header(&response, "retry-after"))
    }
}

pub async fn only_failed_logins_count_and_the_first_refusal_starts_a_block(api: Api, seen: Seen) {
    for _ in 0..8 {
        assert_eq!(api.login("POST /login").await.0, 200);
        eventually(async || api.left("login", "198.51.100.7").await == 5).await;
    }
    for left in (0..5).rev() {
        let response = get(api.address, "POST /fail", &CLIENT).await;
        assert_eq!(header(&response, "ratelimit"), format!("\"login\";r={left};t=945"));
    }
    assert_eq!(api.login("POST /login").await, (429, "3600".into()));
    (api.advance)(Duration::from_secs(3_000));
    api.limits.reload((api.add_store)(Config::from_toml(FILE).unwrap())).unwrap();
    assert_eq!(api.login("POST /%6cogin").await, (429, "600".into()));
    assert_eq!(api.login("GET /login").await.0, 200);
    assert_eq!(get(api.address, "POST /login", &[]).await.status(), 200);
    let seen = seen.lock().unwrap().clone();
    assert!(seen.len() == 2 && seen[0] == "/login login 198.51.100.7", "{seen:?}");
    (api.advance)(Duration::from_secs(600));
    for _ in 0..5 {
        assert_eq!(api.login("POST /fail").await.0, 500);
    }
    assert_eq!(api.login("POST /fail").await, (429, "3600".into()));
    api.limits.reset("login", " 198.51.100.7").await.unwrap();
    assert_eq!(api.login("POST /login").await.0, 200);
}

pub async fn a_request_waits_if_its_turn_is_near_and_is_otherwise_refused_at_once(
    api: Api,
    _: Seen,
) {
    assert_eq!(admitted(5, api.address, "/search/books", &CLIENT).await, 5);
    let mut requests = JoinSet::new();
    for _ in 0..4 {
        requests.spawn(get(api.address, "HEAD /search/films", &CLIENT));
    }
    for _ in 0..3 {
        let refused = requests.join_next().await.unwrap().unwrap();
        assert_eq!(refused.status(), 429);
        assert!(header(&refused, "retry-after").parse::<u64>().unwrap() >= 4);
    }
    assert!(requests.try_join_next().is_none());
    (api.advance)(Duration::from_secs(2));
    assert_eq!(requests.join_next().await.unwrap().unwrap().status(), 200);
    assert_eq!((api.left("search", "198.51.100.7").await, api.left("all", "").await), (0, 994));
}

pub async fn exempt_requests_cost_nothing(api: Api, _: Seen) {
    let office: [(&str, &[u8]); 1] = [("x-forwarded-for", b"::ffff:192.0.2.200")];
    assert_eq!(admitted(9, api.address, "/search/books", &office).await, 9);
    for target in ["/static/a.css", "/static/", "/static/deep/a%20b.css", "OPTIONS /search/books"] {
        assert_eq!(get(api.address, target, &[]).await.status(), 200);
    }
    assert_eq!(api.left("all", "").await, 1_000);
    for target in
        ["/static", "/staticky/a", "/static/../login", "/static/%2e%2E%2flogin", "/a/static/b"]
    {
        get(api.address, target, &[]).await;
    }
    assert_eq!(api.left("all", "").await, 995);
}

pub async fn a_stream_settles_its_true_cost_but_never_into_a_later_window(api: Api, seen: Seen) {
    for (cost, left) in [(30, 970), (470, 500), (0, 500)] {
        let response = get(api.address, &format!("/settle/{cost}"), &TENANT).await;
        assert_eq!(header(&response, "ratelimit-policy"), "\"budget\";q=1000;w=86400");
        eventually(async || api.budget().await == left).await;
    }
    let closed = api.gate.write().await;
    let slow = open(api.address, "/settle/1", &TENANT).await;
    assert_eq!(api.budget().await, 400);
    (api.advance)(Duration::from_secs(86_400));
    let other = open(api.address, "/stream", &TENANT).await;
    assert_eq!(get(api.address, "/settle/1", &TENANT).await.status(), 429);
    assert_eq!(*seen.lock().unwrap(), ["/settle/1 budget acme"]);
    drop((closed, other));
    assert_eq!(slow.into_body().collect().await.unwrap().to_bytes(), "begun, settled");
    assert_eq!(api.budget().await, 900);

    eventually(async || get(api.address, "/settle/1400", &TENANT).await.status() == 200).await;
    eventually(async || api.budget().await == 0).await;
    (api.advance)(Duration::from_secs(86_400));
    assert_eq!(api.budget().await, 500);
    api.limits.reset("budget", "acme").await.unwrap();
    assert_eq!(api.budget().await, 1_000);
    assert_eq!(get(api.address, "/settle/1", &TENANT[..1]).await.status(), 429);
}

pub async fn settling_leaves_a_tenant_on_the_plan_that_it_has_moved_to(api: Api, _: Seen) {
    let left = async |plan: &str| {
        api.limits.status_under("budget", "acme", plan.parse().unwrap()).await.unwrap().remaining()
    };
    for (old, new, expected) in [
        ("1000 per calendar day", "1000000 per calendar day", 999_750),
        ("1000/day", "1000000/day", 999_750),
        ("1000000/day", "1000/day", 850),
        ("200/day sliding window", "1000/day sliding window", 750),
        ("1000/day sliding window", "1000 total", 750),
        ("1000/s fixed window", "1000/day", 750),
        ("1000/s", "1000/day sliding window", 750),
        ("1000/s", "1000 total", 750),
    ] {
        api.limits.reset("budget", "acme").await.unwrap();
        let on = |plan: &'static str| [TENANT[0], ("plan", plan.as_bytes())];
        let closed = api.gate.write().await;
        let slow = open(api.address, "/settle/150", &on(old)).await;
        let other = open(api.address, "/stream", &on(new)).await;
        (api.advance)(Duration::from_secs(if old.contains("/s") { 2 } else { 0 }));
        drop((closed, other));
        slow.into_body().collect().await.unwrap();
        assert_eq!(left(new).await, expected, "{old} to {new}");
    }
}

pub async fn settling_follows_a_reload_and_never_charges_twice(api: Api, _: Seen) {
    let file = |quota| format!("[[limit]]\nname='own'\nper='global'\nsettle=true\nquota='{quota}'");
    for (old, new, path, expected) in [
        ("1000/day", "1000000/day", "/settle/50", 999_950),
        ("100000/day", "1000/day", "/settle/501", 500),
        ("1000/day", "1000/day", "/settle/800,100,800", 200),
        ("1000/day", "1000/day", "/settle/800,100", 900),
    ] {
        api.load(&file(old));
        api.limits.reset("own", "").await.unwrap();
        let closed = api.gate.write().await;
        let slow = open(api.address, path, &[]).await;
        api.load(&file(new));
        drop(closed);
        slow.into_body().collect().await.unwrap();
        assert_eq!(api.left("own", "").await, expected, "{old} to {new}");
    }
}

pub async fn an_estimate_of_zero_is_still_settled(api: Api, _: Seen) {
    let limit = Limit::global("own", "1000/day".parse().unwrap()).cost(|_| 0).settled();
    api.limits.reload((api.add_store)(Config::new().limit(limit))).unwrap();
    get(api.address, "/settle/700", &[]).await;
    assert_eq!(api.left("own", "").await, 300);
}

impl Api {
    /// Enforces only these limits, which are global and settled, and refunds a 500.
    fn settle_under(&self, estimate: u64, limits: &[(&str, &str)]) {
        let config = limits.iter().fold(Config::new(), |config, (name, quota)| {
            config.limit(
                Limit::global(*name, quota.parse().unwrap()).cost(move |_| estimate).settled(),
            )
        });
        self.limits.reload((self.add_store)(config.refund_when(|status| status == 500))).unwrap();
    }
}

pub async fn twenty_slow_failures_are_all_refunded(api: Api, _: Seen) {
    api.settle_under(1, &[("own", "10/s burst 20")]);
    let closed = api.gate.write().await;
    let failing: JoinSet<_> = (0..20).map(|_| get(api.address, "/fail", &[])).collect();
    eventually(async || api.left("own", "").await == 0).await;
    (api.advance)(Duration::from_millis(200));
    drop(closed);
    assert!(failing.join_all().await.iter().all(|response| response.status() == 500));
    assert_eq!(api.left("own", "").await, 20);
}

pub async fn streams_hold_their_estimates_and_then_pay_what_they_last_reported(api: Api, _: Seen) {
    api.settle_under(4_000, &[("own", "90000/min")]);
    let mut streams = Vec::new();
    for path in ["/report/20,500"; 19].into_iter().chain(["/report/20,4500"]) {
        let mut body = open(api.address, path, &[]).await.into_body();
        while !body.frame().await.unwrap().unwrap().into_data().unwrap().ends_with(b"chunk") {}
        streams.push(body);
    }
    assert_eq!(api.left("own", "").await, 9_500);
    (api.advance)(Duration::from_secs(3));
    streams.drain(..7);
    eventually(async || api.left("own", "").await == 9_500 + 4_500 + 7 * 3_500).await;
    drop(streams);
    eventually(async || api.left("own", "").await == 90_000 + 4_500 - 19 * 500 - 4_500).await;
}

pub async fn a_stream_that_settled_before_it_answered_holds_its_estimate_too(api: Api, _: Seen) {
    api.settle_under(800, &[("own", "1000 total")]);
    let response = open(api.address, "/early/5", &[]).await;
    assert_eq!(response.headers()["ratelimit"], "\"own\";r=995");
    assert_eq!(api.left("own", "").await, 200);
    drop(response);
    eventually(async || api.left("own", "").await == 995).await;
}

pub async fn a_charge_that_met_the_limit_of_debt_is_made_up_by_the_next_cost(api: Api, _: Seen) {
    let limit = billed::budget("1000 total".parse().unwrap(), true);
    api.limits.reload((api.add_store)(billed::config(limit))).unwrap();
    let first = billed::begin(&api.limits, "", 1).await.unwrap();
    let second = billed::begin(&api.limits, "", 1).await.unwrap();
    for (request, cost) in [(&first, 5_000), (&second, 600), (&first, 0), (&second, 500)] {
        request.bill.settle(cost);
        api.left("budget", "").await;
    }
    assert_eq!(api.left("budget", "").await, 500);
}

pub async fn each_limit_has_its_own_cost_and_the_headers_show_it(api: Api, _: Seen) {
    api.settle_under(100, &[("in", "5000 total"), ("out", "300 total")]);
    for (path, left) in [
        ("/paid/in=700,out=40", [4_300, 260]),
        ("/paid/9,out=1,nothing=5", [4_291, 259]),
        ("/paid/in=2", [4_289, 159]),
        ("/fail", [4_289, 159]),
    ] {
        let state = header(&get(api.address, path, &[]).await, "ratelimit");
        assert_eq!(state, format!("\"in\";r={}, \"out\";r={}", left[0], left[1]));
    }
}

pub async fn a_request_pays_its_last_cost_once_whatever_its_plan_has_become(api: Api, _: Seen) {
    let limit = billed::by_plan();
    api.limits.reload((api.add_store)(billed::config(limit))).unwrap();
    let left = async |plan: &str| {
        api.limits.status_under("budget", "acme", plan.parse().unwrap()).await.unwrap().remaining()
    };
    let home = "10000/month";
    for (other, costs, under_other, back_home) in [
        ("20000/month", &[100, 4_000][..], 15_999, 5_999),
        ("10000/week", &[100, 4_000], 5_999, 5_999),
        ("10000/week", &[100], 5_999, 9_899),
        ("0 total", &[9_000], 0, 1_000),
        ("100/month", &[9_000], 0, 1_000),
        ("100/month", &[40], 60, 9_960),
    ] {
        api.limits.reset("budget", "acme").await.unwrap();
        let request = billed::begin(&api.limits, home, 4_000).await.unwrap();
        billed::begin(&api.limits, other, 1).await;
        costs.iter().for_each(|cost| request.bill.settle(*cost));
        assert_eq!(
            [left(other).await, left(home).await],
            [under_other, back_home],
            "{other}: {costs:?}"
        );
    }
}

pub async fn a_look_under_another_quota_changes_nothing(api: Api, _: Seen) {
    api.limits.reload((api.add_store)(billed::config(billed::by_plan()))).unwrap();
    let left = async |plan: &str| {
        api.limits.status_under("budget", "acme", plan.parse().unwrap()).await.unwrap().remaining()
    };
    billed::begin(&api.limits, "100/day", 100).await.unwrap();
    assert_eq!(left("1000/s").await, 900);
    (api.advance)(Duration::from_secs(864));
    assert_eq!(left("100/day").await, 1);
}

/// Each address can wait for a minute, and the clock stands still.
fn delaying(quota: &str) -> String {
    format!(
        "trusted_proxies = ['127.0.0.1']
        max_concurrent = 2
        [[limit]]
        name = 'own'
        per = 'address'
        quota = '{quota}'
        max_delay = '70s'
        [[limit]]
        name = 'shared'
        per = 'global'
        quota = '100/s burst 5'
        max_delay = '1ms'"
    )
}

impl Api {
    fn load(&self, file: &str) {
        self.limits.reload((self.add_store)(Config::from_toml(file).unwrap())).unwrap();
    }

    /// Uses up the client's token, and gives three requests that are being delayed.
    async fn three_delayed(&self) -> JoinSet<u16> {
        self.load(&delaying("3/min burst 1"));
        self.limits.reset("own", "198.51.100.7").await.unwrap();
        self.limits.reset("shared", "").await.unwrap();
        assert_eq!(self.login("/").await.0, 200);
        let (mut requests, address) = (JoinSet::new(), self.address);
        loop {
            requests.spawn(async move { get(address, "/", &CLIENT).await.status().as_u16() });
            tokio::time::sleep(Duration::from_millis(30)).await;
            // A fourth would wait for too long.
            if requests.try_join_next().is_some() && requests.len() == 3 {
                return requests;
            }
        }
    }
}

pub async fn a_delayed_client_holds_up_no_other(api: Api, _: Seen) {
    let mut delayed = api.three_delayed().await;
    for other in [&b"198.51.100.1"[..], b"198.51.100.2", b"198.51.100.3", b"198.51.100.4"] {
        assert_eq!(get(api.address, "/", &[("x-forwarded-for", other)]).await.status(), 200);
    }
    assert!(delayed.try_join_next().is_none());
}

pub async fn delayed_requests_follow_a_reset_and_a_reload(api: Api, _: Seen) {
    let next = async |delayed: &mut JoinSet<u16>| {
        let soon = tokio::time::timeout(Duration::from_secs(10), delayed.join_next());
        soon.await.unwrap().unwrap().unwrap()
    };
    let mut delayed = api.three_delayed().await;
    api.limits.reset("own", "198.51.100.7").await.unwrap();
    assert_eq!(next(&mut delayed).await, 200);
    api.load(&delaying("unlimited"));
    assert_eq!([next(&mut delayed).await, next(&mut delayed).await], [200, 200]);

    let mut delayed = api.three_delayed().await;
    api.load(&delaying("1/h"));
    for _ in 0..3 {
        assert_eq!(next(&mut delayed).await, 429);
    }
}

pub async fn a_shadow_blocks_nobody(api: Api, _: Seen) {
    api.load(&format!("shadow = true\n{FILE}"));
    for _ in 0..7 {
        assert_eq!(api.login("POST /fail").await.0, 500);
    }
    assert_eq!(api.limits.refused(), 2);
    api.load(FILE);
    (api.advance)(Duration::from_secs(1_000));
    assert_eq!(api.login("POST /login").await.0, 200);
}

pub async fn an_operators_mistake_gets_an_error_that_holds_no_key(api: Api, _: Seen) {
    assert_eq!(api.limits.ping().await, Ok(()));
    for (limit, expected) in [
        ("lgoin", "no limit named \"lgoin\""),
        ("login", "needs an IP address"),
        ("budget", "pass that quota to status_under"),
    ] {
        let message = api.limits.status(limit, "secret").await.unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("secret"), "{message}");
    }
}

const LOGIN: &str = "trusted_proxies = ['127.0.0.1']
    [[limit]]
    name = 'login'
    per = 'address'
    quota = '5/15min sliding window'
    refund = ['2xx', '5xx']
    block = '1h'";

impl Api {
    /// Sends twenty requests at once, of which five stay in flight while the gate is shut.
    async fn five_in_flight(&self, path: &'static str) -> JoinSet<hyper::Response<String>> {
        self.load(LOGIN);
        self.limits.reset("login", "198.51.100.7").await.unwrap();
        let mut logins: JoinSet<_> = (0..20).map(|_| get(self.address, path, &CLIENT)).collect();
        for _ in 0..15 {
            assert_eq!(logins.join_next().await.unwrap().unwrap().status(), 429);
        }
        logins
    }
}

pub async fn a_refund_lifts_the_block_that_began_while_its_request_was_in_flight(
    api: Api,
    _: Seen,
) {
    for path in ["/slow", "/fail"] {
        let closed = api.gate.write().await;
        let logins = api.five_in_flight(path).await;
        assert_eq!(api.login("/").await, (429, "3600".into()));
        drop(closed);
        logins.join_all().await;
        assert_eq!(api.left("login", "198.51.100.7").await, 5);
    }
    for _ in 0..10 {
        admitted(20, api.address, "/", &CLIENT).await;
        assert_eq!(api.left("login", "198.51.100.7").await, 5);
    }
}

pub async fn a_refund_that_leaves_no_token_lifts_no_block(api: Api, _: Seen) {
    api.load(LOGIN);
    let client = api.limits.client("login", "198.51.100.7");
    let closed = api.gate.write().await;
    let slow = tokio::spawn(get(api.address, "/slow", &CLIENT));
    eventually(async || client.status().await.unwrap().remaining() == 4).await;
    (api.advance)(Duration::from_secs(1_000));
    client.take(5).await.unwrap();
    assert_eq!(api.login("/").await, (429, "3600".into()));
    drop(closed);
    slow.await.unwrap();
    assert!(client.status().await.unwrap().is_paused());
    client.reset().await.unwrap();
    assert_eq!(header(&get(api.address, "/", &CLIENT).await, "ratelimit"), "\"login\";r=5;t=0");
}

pub async fn no_refund_lifts_an_operators_block(api: Api, _: Seen) {
    for seconds in [60, 3_600, 86_400] {
        let closed = api.gate.write().await;
        let logins = api.five_in_flight("/slow").await;
        let client = api.limits.client("login", "198.51.100.7");
        client.block(Duration::from_secs(seconds)).await.unwrap();
        drop(closed);
        logins.join_all().await;
        assert_eq!(api.login("/").await, (429, seconds.to_string()));
        client.unblock().await.unwrap();
        assert_eq!(api.login("/").await.0, 200);
    }
}

pub async fn a_clients_bucket_by_name_is_the_one_that_its_requests_use(api: Api, _: Seen) {
    for quota in ["9/day", "9/day sliding window", "9/day fixed window", "9/month", "9 total"] {
        for (per, name) in [
            ("per = 'global'", ""),
            ("per = 'address'", "127.0.0.1"),
            (
                &*format!(
                    "per = 'api-key'\nheader = 'tenant'\nplans.a = {{ quota = '{quota}', keys = ['acme'] }}"
                ),
                "Bearer acme",
            ),
            ("per = 'key'\nkey = 'tenant'", "acme"),
        ] {
            api.load(&format!("[[limit]]\nname = 'own'\nquota = '{quota}'\n{per}"));
            let client = api.limits.client("own", name);
            client.reset().await.unwrap();
            assert_eq!(client.take(4).await.unwrap().remaining(), 5, "{quota}, {per}");
            assert_eq!(client.take(6).await.unwrap_err().denied().unwrap().remaining(), 5);
            client.charge(7).await.unwrap();
            assert_eq!(admitted(2, api.address, "/", &TENANT).await, 0);
            client.refund(5).await.unwrap();
            client.block(Duration::from_secs(90)).await.unwrap();
            assert_eq!(header(&get(api.address, "/", &TENANT).await, "retry-after"), "90");
            client.unblock().await.unwrap();
            assert_eq!(admitted(5, api.address, "/", &TENANT).await, 3, "{quota}, {per}");
        }
    }
}

pub async fn a_client_whose_quota_comes_from_a_closure_needs_it_only_to_count(api: Api, _: Seen) {
    let client = api.limits.client("budget", "acme");
    let error = client.take(1).await.unwrap_err();
    assert!(error.denied().is_none() && error.to_string().contains("ClientBucket::under"));
    let client = client.under("1000 per calendar day".parse().unwrap());
    assert_eq!(client.take(300).await.unwrap().remaining(), 700);
    api.limits.client("budget", "acme").block(Duration::from_secs(5)).await.unwrap();
    assert_eq!(header(&get(api.address, "/settle/1", &TENANT).await, "retry-after"), "5");
    (api.advance)(Duration::from_secs(5));
    assert_eq!(api.budget().await, 700);
}

pub async fn a_take_by_name_obeys_the_limits_block_and_a_shadow(api: Api, _: Seen) {
    let client = api.limits.client("login", "198.51.100.7");
    api.load(&format!("shadow = true\n{LOGIN}"));
    client.take(5).await.unwrap();
    assert_eq!((client.take(1).await.unwrap().remaining(), api.limits.refused()), (0, 1));
    api.load(LOGIN);
    let denied = client.take(1).await.unwrap_err().denied().unwrap();
    assert_eq!(denied.retry_after(), Some(Duration::from_secs(3_600)));
    api.load(&LOGIN.replace("5/15min sliding window", "unlimited"));
    client.take(1).await.unwrap();
    let error = client.block(Duration::from_secs(1)).await.unwrap_err();
    assert!(error.to_string().contains("would do nothing"));
}

pub async fn a_panic_is_refunded_as_a_500(api: Api, _: Seen) {
    for (refund, left) in [("5xx", 9), ("2xx", 8)] {
        api.load(&format!(
            "limit = [{{ name = 'own', per = 'global', quota = '9 total', refund = ['{refund}'] }}]"
        ));
        let mut socket = tokio::net::TcpStream::connect(api.address).await.unwrap();
        socket.write_all(b"GET /panic HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
        assert_eq!(socket.read(&mut [0]).await.unwrap_or(0), 0);
        assert_eq!(api.left("own", "").await, left);
    }
}

pub async fn a_reload_from_a_file_keeps_the_store_that_was_set_in_code(api: Api, _: Seen) {
    api.limits.client("login", "198.51.100.7").take(3).await.unwrap();
    for _ in 0..2 {
        api.limits.reload(Config::from_toml(LOGIN).unwrap()).unwrap();
        assert_eq!(api.left("login", "198.51.100.7").await, 2);
    }
}

/// Runs `$run!` on the name of each job.
#[macro_export]
macro_rules! for_each_job {
    ($run:ident) => {
        $run! {
            only_failed_logins_count_and_the_first_refusal_starts_a_block,
            a_request_waits_if_its_turn_is_near_and_is_otherwise_refused_at_once,
            exempt_requests_cost_nothing,
            a_stream_settles_its_true_cost_but_never_into_a_later_window,
            settling_leaves_a_tenant_on_the_plan_that_it_has_moved_to,
            settling_follows_a_reload_and_never_charges_twice,
            an_estimate_of_zero_is_still_settled,
            twenty_slow_failures_are_all_refunded,
            streams_hold_their_estimates_and_then_pay_what_they_last_reported,
            a_stream_that_settled_before_it_answered_holds_its_estimate_too,
            a_charge_that_met_the_limit_of_debt_is_made_up_by_the_next_cost,
            each_limit_has_its_own_cost_and_the_headers_show_it,
            a_request_pays_its_last_cost_once_whatever_its_plan_has_become,
            a_look_under_another_quota_changes_nothing,
            a_delayed_client_holds_up_no_other,
            delayed_requests_follow_a_reset_and_a_reload,
            a_shadow_blocks_nobody,
            an_operators_mistake_gets_an_error_that_holds_no_key,
            a_refund_lifts_the_block_that_began_while_its_request_was_in_flight,
            a_refund_that_leaves_no_token_lifts_no_block,
            no_refund_lifts_an_operators_block,
            a_clients_bucket_by_name_is_the_one_that_its_requests_use,
            a_client_whose_quota_comes_from_a_closure_needs_it_only_to_count,
            a_take_by_name_obeys_the_limits_block_and_a_shadow,
            a_panic_is_refunded_as_a_500,
            a_reload_from_a_file_keeps_the_store_that_was_set_in_code
        }
    };
}
