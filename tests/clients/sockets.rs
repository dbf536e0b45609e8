//! reqwest, hyper and tonic, against our own layer over real sockets.

use atomic_limiter::client::{NotSent, Pacer};
use atomic_limiter::http::{Config, Headers, Limit, Limits};
use atomic_limiter::{Clock, Quota};
use axum::{Router, routing::get};
use futures_util::future::join_all;
use hyper::{Request, Response};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use reqwest_middleware::ClientBuilder;
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
use std::time::Duration;
use tokio::net::TcpListener;
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{BoxError, ServiceBuilder, ServiceExt, retry::Policy};

fn limits(quota: &str, headers: Headers) -> Limits {
    let limit = Limit::global("api", quota.parse().unwrap());
    Limits::new(Config::new().limit(limit).headers(headers)).unwrap()
}

async fn serve(limits: &Limits) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let app = Router::new().route("/", get("hello")).layer(limits.clone());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

/// A server that allows one call a second and says so only in its refusals, whose call for this second is gone.
async fn spent_server() -> (Limits, String) {
    let limits = limits("1/s", Headers::None);
    let url = serve(&limits).await;
    reqwest().get(&url).send().await.unwrap();
    (limits, url)
}

fn reqwest() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn reqwest_keeps_to_each_hosts_published_limit() {
    let limits = [limits("40/s burst 20", Headers::Ietf), limits("40/s", Headers::XRateLimit)];
    let urls = [serve(&limits[0]).await, serve(&limits[1]).await];
    let client = ClientBuilder::new(reqwest()).with(Pacer::new(Quota::per_second(1_000))).build();
    let calls = urls.iter().cycle().take(120).map(|url| tokio::spawn(client.get(url).send()));
    let answers = join_all(calls).await.into_iter().map(|it| it.unwrap().unwrap().status());
    assert!(answers.filter(|status| status.is_success()).count() >= 118);
}

/// The retries have no delay of their own, so unpaced ones would all be refused.
#[tokio::test]
async fn each_try_of_reqwest_retry_is_paced() {
    let (limits, url) = spent_server().await;
    let at_once = ExponentialBackoff::builder().retry_bounds(Duration::ZERO, Duration::ZERO);
    let client = ClientBuilder::new(reqwest())
        .with(RetryTransientMiddleware::new_with_policy(at_once.build_with_max_retries(1)))
        .with(Pacer::new(Quota::per_second(100)))
        .build();
    assert_eq!(client.get(&url).send().await.unwrap().status(), 200);
    assert_eq!(limits.refused(), 1);
}

#[tokio::test]
async fn each_try_of_towers_retry_is_paced() {
    #[derive(Clone)]
    struct OnceMore(bool);
    impl<B> Policy<Request<String>, Response<B>, BoxError> for OnceMore {
        type Future = std::future::Ready<()>;

        fn retry(
            &mut self,
            _: &mut Request<String>,
            answer: &mut Result<Response<B>, BoxError>,
        ) -> Option<Self::Future> {
            let is_refused = answer.as_ref().is_ok_and(|it| it.status() == 429);
            (is_refused && std::mem::take(&mut self.0)).then(|| std::future::ready(()))
        }

        fn clone_request(&mut self, request: &Request<String>) -> Option<Request<String>> {
            Some(request.clone())
        }
    }
    let (limits, url) = spent_server().await;
    let client = ServiceBuilder::new()
        .retry(OnceMore(true))
        .layer(Pacer::new(Quota::per_second(100)))
        .service(Client::builder(TokioExecutor::new()).build_http());
    let response = client.oneshot(Request::get(url).body(String::new()).unwrap()).await;
    assert_eq!((response.unwrap().status().as_u16(), limits.refused()), (200, 1));
}

#[tokio::test]
async fn reqwest_gives_a_call_that_was_not_sent_as_a_middlewares_error() {
    let pacer = Pacer::with_clock(Quota::total(0), Clock::manual());
    let url = serve(&limits("1/s", Headers::None)).await;
    let error = ClientBuilder::new(reqwest()).with(pacer).build().get(url).send().await;
    assert!(matches!(error, Err(reqwest_middleware::Error::Middleware(it)) if it.is::<NotSent>()));
}

#[tokio::test]
async fn tonic_obeys_the_pushback() {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let mut server = Server::builder().layer(limits("1/s", Headers::None));
    let health = tonic_health::server::health_reporter().1;
    tokio::spawn(server.add_service(health).serve_with_incoming(incoming));
    let channel = Channel::from_shared(url).unwrap().connect().await.unwrap();
    let paced = ServiceBuilder::new().layer(Pacer::new(Quota::per_second(100))).service(channel);
    let mut client = HealthClient::new(paced);
    let mut codes = Vec::new();
    for _ in 0..3 {
        codes.push(client.check(HealthCheckRequest::default()).await.err().map(|it| it.code()));
    }
    assert_eq!(codes, [None, Some(tonic::Code::ResourceExhausted), None]);
}
