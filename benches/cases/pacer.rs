//! One call through a pacer that need not wait, from building the request to dropping the response.

use super::direct::PLENTY;
use super::{Case, Expect, Group, case};
use atomic_limiter::{Quota, client::Pacer};
use futures_util::FutureExt;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, Uri};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use tower::{Layer, Service, service_fn};

const USUAL: [(&str, &str); 3] = [
    ("content-type", "application/json"),
    ("content-length", "1234"),
    ("date", "Sat, 02 Jan 2027 12:00:00 GMT"),
];
const LEFT: [(&str, &str); 2] = [("x-ratelimit-remaining", "4321"), ("x-ratelimit-reset", "1800")];
const POLICY: [(&str, &str); 2] =
    [("ratelimit", r#""hour";r=4321;t=1800"#), ("ratelimit-policy", r#""hour";q=5000;w=3600"#)];

pub(super) fn groups() -> Vec<Group> {
    let group = |name, cases| Group { name, threads: vec![1, 2], cases };
    vec![
        group("tower, 1 host", || on_tower(1, &[])),
        group("tower, 1 host, X-RateLimit", || on_tower(1, &LEFT)),
        group("tower, 1 host, RateLimit", || on_tower(1, &POLICY)),
        group("tower, 100,000 hosts", || on_tower(100_000, &[])),
        group("tower, 100,000 hosts, RateLimit", || on_tower(100_000, &POLICY)),
        group("reqwest, 1 host", || on_reqwest(1)),
        group("reqwest, 100,000 hosts", || on_reqwest(100_000)),
    ]
}

fn pacer() -> Pacer {
    Pacer::new(Quota::per_second(PLENTY))
}

fn urls<T: std::str::FromStr<Err: std::fmt::Debug>>(hosts: u64) -> Vec<T> {
    (0..hosts)
        .map(|host| format!("https://api.host{host}.example/items").parse().unwrap())
        .collect()
}

fn response(more: &[(&'static str, &'static str)]) -> Response<&'static str> {
    let fields = USUAL.iter().chain(more);
    let pair = |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    let mut response = Response::new("");
    *response.headers_mut() = fields.map(pair).collect::<HeaderMap>();
    response
}

fn on_tower(hosts: u64, headers: &'static [(&str, &str)]) -> Vec<Case> {
    let bare = service_fn(move |_: Request<()>| ready(Ok::<_, Infallible>(response(headers))));
    vec![through("no pacer", hosts, bare), through("`Pacer`", hosts, pacer().layer(bare))]
}

fn through(
    name: &'static str,
    hosts: u64,
    service: impl Service<Request<()>> + Clone + Sync + 'static,
) -> Case {
    let urls = urls::<Uri>(hosts);
    waiting_if_need_be(name, move |mixed| {
        let mut request = Request::new(());
        *request.uri_mut() = urls[(mixed % hosts) as usize].clone();
        service.clone().call(request).now_or_never().map(|answer| answer.is_ok())
    })
}

/// The innermost middleware stands in for the network.
fn on_reqwest(hosts: u64) -> Vec<Case> {
    fn answer<'a>(
        _: reqwest::Request,
        _: &'a mut hyper::http::Extensions,
        _: Next<'a>,
    ) -> futures_util::future::BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
        ready(Ok(response(&[]).into())).boxed()
    }
    let with = |name, middleware: Option<Arc<dyn Middleware>>| {
        let builder = ClientBuilder::new(reqwest::Client::new());
        let client =
            middleware.into_iter().fold(builder, ClientBuilder::with_arc).with(answer).build();
        let urls = urls::<reqwest::Url>(hosts);
        waiting_if_need_be(name, move |mixed| {
            let url = urls[(mixed % hosts) as usize].clone();
            let call = client.execute(reqwest::Request::new(reqwest::Method::GET, url));
            call.now_or_never().map(|answer| answer.is_ok())
        })
    };
    vec![with("no pacer", None), with("`Pacer`", Some(Arc::new(pacer())))]
}

/// A host's second call has to wait if another thread has its first in flight. It is then made again.
fn waiting_if_need_be(
    name: &'static str,
    call: impl Fn(u64) -> Option<bool> + Sync + 'static,
) -> Case {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    case(name, Expect::Admits, move |mixed| {
        let _timer = runtime.enter();
        std::iter::repeat_with(|| call(mixed)).flatten().next().unwrap()
    })
}
