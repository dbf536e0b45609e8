//! The ordinary jobs of an API, from one file. They run with the buckets in this process and in Redis.

use crate::client::{admitted, eventually, get, header, open};
use crate::frameworks::Gate;
use atomic_limiter::http::{Config, Limits};
use http_body_util::BodyExt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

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
    let mut requests = tokio::task::JoinSet::new();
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

/// Runs `$run!` on the name of each job.
#[macro_export]
macro_rules! for_each_job {
    ($run:ident) => {
        $run! {
            only_failed_logins_count_and_the_first_refusal_starts_a_block,
            a_request_waits_if_its_turn_is_near_and_is_otherwise_refused_at_once,
            exempt_requests_cost_nothing,
            a_stream_settles_its_true_cost_but_never_into_a_later_window,
            an_operators_mistake_gets_an_error_that_holds_no_key
        }
    };
}
