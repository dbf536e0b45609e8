//! One call through a layer, from building the request to dropping the response.

use super::direct::PLENTY;
use super::{Case, Expect, Group, case};
use atomic_limiter::Quota;
use atomic_limiter::http::{Bill, Config, Headers, Limit, Limits};
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{HeaderName, HeaderValue, Request, Response, Uri};
use futures_util::FutureExt;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

/// An ordinary burst, so that the headers hold ordinary numbers. It refills between any two calls.
const BURST: u64 = 1_000;
const QUOTA: Quota = Quota::per_second(PLENTY).burst(BURST);

/// Threads that run together have different ones. The last is on a plan that passes nothing.
const KEYS: [HeaderValue; 3] = [
    HeaderValue::from_static("key-of-a-paying-client"),
    HeaderValue::from_static("key-of-another-client"),
    HeaderValue::from_static("key-of-a-spent-client"),
];

thread_local! {
    static CLIENT: u8 = {
        static CLIENTS: AtomicU8 = AtomicU8::new(0);
        CLIENTS.fetch_add(1, Relaxed)
    };
}

/// What is sent, and to which of tower_governor's settings.
#[derive(Clone, Copy, PartialEq)]
enum Load {
    Plain,
    WithHeaders,
    /// Each request has an API key too.
    WithKeys,
    /// The same, but one request in a hundred is from a client who is refused.
    WithSomeRefusals,
    Refusals,
}

pub(super) fn groups() -> Vec<Group> {
    let group = |name, cases| Group { name, threads: vec![1, 2], cases };
    vec![
        group("layer, no headers", || contenders(one_limit().headers(Headers::None), Load::Plain)),
        group("layer, no headers, an exempt path", || {
            contenders(one_limit().headers(Headers::None).exempt_paths(["/health"]), Load::Plain)
        }),
        group("layer, IETF headers", || contenders(one_limit(), Load::WithHeaders)),
        group("layer, X-RateLimit headers", || {
            contenders(one_limit().headers(Headers::XRateLimit), Load::WithHeaders)
        }),
        group("gateway", || contenders(gateway(), Load::WithKeys)),
        group("gateway, 1% refused", || contenders(gateway(), Load::WithSomeRefusals)),
        group("layer, a flood of refusals", || {
            contenders(
                Config::new().limit(Limit::per_address("address", Quota::per_hour(1))),
                Load::Refusals,
            )
        }),
        group("layer, a Bill that is settled", || {
            let ours = Limits::new(Config::new().limit(limit("address").settled())).unwrap();
            let settling = bare().map_request(|request: Request<Body>| {
                request.extensions().get::<Bill>().unwrap().settle(3);
                request
            });
            beside_peer(
                through("atomic-limiter", Load::WithHeaders, ours.layer(settling)),
                Load::WithHeaders,
            )
        }),
    ]
}

/// A limit on each of so many routes, of which a request matches one.
pub(super) fn rules() -> Vec<Group> {
    let cases = || vec![with_rules("10 rules", 10), with_rules("1,000 rules", 1_000)];
    vec![Group { name: "layer, one rule matches", threads: vec![1], cases }]
}

fn bare()
-> impl Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone + Sync {
    service_fn(|_| std::future::ready(Ok(Response::new(Body::empty()))))
}

fn limit(name: impl Into<String>) -> Limit {
    Limit::per_address(name, QUOTA)
}

pub(super) fn one_limit() -> Config {
    Config::new().limit(limit("address"))
}

pub(super) fn gateway() -> Config {
    let keys = KEYS;
    let [paying @ .., spent] = [0, 1, 2].map(|key| keys[key].to_str().unwrap());
    let client = Limit::per_api_key("client", "x-api-key", QUOTA).plan("pro", QUOTA, paying).plan(
        "spent",
        Quota::total(0),
        [spent],
    );
    one_limit()
        .limit(client)
        .limit(Limit::global("global", QUOTA))
        .refund_when(|status| status >= 500)
}

fn contenders(config: Config, load: Load) -> Vec<Case> {
    beside_peer(through("atomic-limiter", load, Limits::new(config).unwrap().layer(bare())), load)
}

fn beside_peer(ours: Case, load: Load) -> Vec<Case> {
    let mut peer = GovernorConfigBuilder::default();
    match load {
        Load::Refusals => peer.per_second(3_600).burst_size(1),
        _ => peer.per_nanosecond(1).burst_size(BURST as u32),
    };
    let name = "tower_governor";
    let peer = match load {
        Load::Plain => {
            through(name, load, GovernorLayer::new(peer.finish().unwrap()).layer(bare()))
        }
        _ => through(
            name,
            load,
            GovernorLayer::new(peer.use_headers().finish().unwrap()).layer(bare()),
        ),
    };
    let unlimited = if load == Load::Refusals { Load::Plain } else { load };
    vec![ours, peer, through("no layer", unlimited, bare())]
}

fn with_rules(name: &'static str, rules: usize) -> Case {
    let rule =
        |rule: usize| limit(rule.to_string()).matching([format!("GET /api/things{rule}/{{id}}")]);
    let config = (0..rules).map(rule).fold(Config::new(), Config::limit);
    let service = Limits::new(config.headers(Headers::None)).unwrap().layer(bare());
    let to_a_route = |mut request: Request<Body>| {
        *request.uri_mut() = Uri::from_static("/api/things7/42");
        request
    };
    through(name, Load::Plain, service.map_request(to_a_route))
}

/// The service is cloned for each call, as axum does. Each thread is a client of its own.
fn through<S, B>(name: &'static str, load: Load, service: S) -> Case
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Sync + 'static,
{
    let keys = KEYS;
    let passes = move |client: u8, is_spent| {
        let mut request = Request::new(Body::empty());
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from(([192, 0, 2, client], 1000))));
        if matches!(load, Load::WithKeys | Load::WithSomeRefusals) {
            let key = keys[if is_spent { 2 } else { usize::from(client % 2) }].clone();
            request.headers_mut().insert(const { HeaderName::from_static("x-api-key") }, key);
        }
        let response = std::hint::black_box(service.clone().call(request).now_or_never());
        response.is_some_and(|response| response.is_ok_and(|response| response.status() == 200))
    };
    // For a flood of refusals, this spends each client's one token.
    assert!((0..=u8::MAX).all(|client| passes(client, false)));
    let expect = if load == Load::Refusals { Expect::Refuses } else { Expect::Admits };
    case(name, expect, move |mixed| {
        let is_spent = load == Load::WithSomeRefusals && mixed < u64::MAX / 100;
        passes(CLIENT.with(|client| *client), is_spent) || is_spent
    })
}
