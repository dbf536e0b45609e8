//! One call through a tower layer, from building the request to dropping the response.

use super::direct::PLENTY;
use super::{Case, Expect, Group, case};
use atomic_limiter::Quota;
use atomic_limiter::http::{Config, Headers, Limit, Limits};
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{Request, Response, Uri};
use futures_util::FutureExt;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

/// An ordinary burst, so that the headers hold ordinary numbers. It refills between any two calls.
const BURST: u64 = 1_000;

thread_local! {
    static CLIENT: u8 = {
        static CLIENTS: AtomicU8 = AtomicU8::new(0);
        CLIENTS.fetch_add(1, Relaxed)
    };
}

pub(super) fn groups() -> Vec<Group> {
    let group = |name, cases| Group { name, threads: vec![1, 2], cases };
    vec![
        group("layer, no headers", || contenders(Headers::None)),
        group("layer, IETF headers", || contenders(Headers::Ietf)),
        group("layer, X-RateLimit headers", || contenders(Headers::XRateLimit)),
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
    Limit::per_address(name, Quota::per_second(PLENTY).burst(BURST))
}

fn contenders(headers: Headers) -> Vec<Case> {
    let ours = Limits::new(Config::new().limit(limit("address")).headers(headers)).unwrap();
    let mut peer = GovernorConfigBuilder::default();
    peer.per_nanosecond(1).burst_size(BURST as u32);
    let name = "tower_governor";
    vec![
        through("atomic-limiter", ours.layer(bare())),
        match headers {
            Headers::None => {
                through(name, GovernorLayer::new(peer.finish().unwrap()).layer(bare()))
            }
            _ => through(
                name,
                GovernorLayer::new(peer.use_headers().finish().unwrap()).layer(bare()),
            ),
        },
        through("no layer", bare()),
    ]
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
    through(name, service.map_request(to_a_route))
}

/// The service is cloned for each call, as axum does. Each thread is a client of its own.
fn through<S, B>(name: &'static str, service: S) -> Case
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Sync + 'static,
{
    case(name, Expect::Admits, move |_| {
        let mut request = Request::new(Body::empty());
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from((
            [192, 0, 2, CLIENT.with(|client| *client)],
            1000,
        ))));
        let response = std::hint::black_box(service.clone().call(request).now_or_never());
        response.is_some_and(|response| response.is_ok_and(|response| response.status() == 200))
    })
}
