//! One call through a tower layer, from building the request to dropping the response.

use super::direct::PLENTY;
use super::{Case, Expect, Group, case};
use atomic_limiter::Quota;
use atomic_limiter::http::{Config, Headers, Limit, Limits};
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{Request, Response};
use futures_util::FutureExt;
use std::convert::Infallible;
use std::net::SocketAddr;
use tower::{Layer, Service, service_fn};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

/// An ordinary burst, so that the headers hold ordinary numbers. It refills between any two calls.
const BURST: u64 = 1_000;

pub(super) fn groups() -> Vec<Group> {
    vec![
        Group {
            name: "layer, X-RateLimit headers",
            threads: vec![1],
            cases: || contenders(Headers::XRateLimit),
        },
        Group { name: "layer, no headers", threads: vec![1], cases: || contenders(Headers::None) },
    ]
}

fn contenders(headers: Headers) -> Vec<Case> {
    let bare =
        service_fn(|_| std::future::ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    let ours = Limits::new(
        Config::new()
            .limit(Limit::per_address("address", Quota::per_second(PLENTY).burst(BURST)))
            .headers(headers),
    )
    .unwrap();
    let mut peer = GovernorConfigBuilder::default();
    peer.per_nanosecond(1).burst_size(BURST as u32);
    vec![
        through("atomic-limiter", ours.layer(bare)),
        match headers {
            Headers::None => {
                through("tower_governor", GovernorLayer::new(peer.finish().unwrap()).layer(bare))
            }
            _ => through(
                "tower_governor",
                GovernorLayer::new(peer.use_headers().finish().unwrap()).layer(bare),
            ),
        },
        through("no layer", bare),
    ]
}

/// The service is cloned for each call, as axum does.
fn through<S, B>(name: &'static str, service: S) -> Case
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Sync + 'static,
{
    case(name, Expect::Admits, move |_| {
        let mut request = Request::new(Body::empty());
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from(([192, 0, 2, 1], 1000))));
        let response = std::hint::black_box(service.clone().call(request).now_or_never());
        response.is_some_and(|response| response.is_ok_and(|response| response.status() == 200))
    })
}
