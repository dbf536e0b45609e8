use crate::client::eventually;
use crate::per_address;
use atomic_limiter::Clock;
use atomic_limiter::http::{Config, Limits};
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic::{Code, Status};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

fn serve(config: Config) -> std::net::SocketAddr {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = incoming.local_addr().unwrap();
    let limits = Limits::new(config.clock(Clock::manual())).unwrap();
    let health = tonic_health::server::health_reporter().1;
    let health = tonic::service::interceptor::InterceptedService::new(
        health,
        |request: tonic::Request<()>| match request.metadata().get("fail") {
            Some(_) => Err(Status::internal("asked to fail")),
            None => Ok(request),
        },
    );
    tokio::spawn(Server::builder().layer(limits).add_service(health).serve_with_incoming(incoming));
    address
}

async fn connect(config: Config) -> HealthClient<Channel> {
    let url = format!("http://{}", serve(config));
    HealthClient::new(Channel::from_shared(url).unwrap().connect().await.unwrap())
}

fn pushback(status: Status) -> String {
    assert_eq!(status.code(), Code::ResourceExhausted);
    status.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap().into()
}

#[tokio::test]
async fn a_refusal_has_grpcs_own_status_and_pushback() {
    for (text, expected) in [("3/s burst 1", "334"), ("1 total", "-1")] {
        let mut client = connect(per_address(text)).await;
        client.check(HealthCheckRequest::default()).await.unwrap();
        assert_eq!(
            pushback(client.check(HealthCheckRequest::default()).await.unwrap_err()),
            expected
        );
        assert_eq!(
            pushback(client.watch(HealthCheckRequest::default()).await.unwrap_err()),
            expected
        );
    }
}

#[tokio::test]
async fn a_stream_holds_its_permit_until_the_client_drops_it() {
    let mut client = connect(Config::new().max_concurrent(1)).await;
    let mut stream = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert!(stream.message().await.unwrap().is_some());
    assert_eq!(pushback(client.check(HealthCheckRequest::default()).await.unwrap_err()), "1000");
    drop(stream);
    eventually(async || client.check(HealthCheckRequest::default()).await.is_ok()).await;
}

#[tokio::test]
async fn a_server_fault_is_refunded() {
    let mut client = connect(per_address("1 total").refund_when(|status| status >= 500)).await;
    let mut failing = tonic::Request::new(HealthCheckRequest::default());
    failing.metadata_mut().insert("fail", "yes".parse().unwrap());
    assert_eq!(client.check(failing).await.unwrap_err().code(), Code::Internal);
    client.check(HealthCheckRequest::default()).await.unwrap();
}

#[tokio::test]
async fn a_call_is_refunded_by_its_status_in_the_headers_or_the_trailers() {
    use http_body_util::BodyExt;
    use tower::{Layer, ServiceExt};
    // The status, whether it is in the trailers, whether the client reads that far, and the tokens left.
    for (status, is_trailer, is_read, left) in [
        ("0", false, true, 5),
        ("0", true, true, 5),
        ("0", true, false, 4),
        ("16", false, true, 4),
        ("16", true, true, 4),
        ("13", true, true, 4),
    ] {
        let limits =
            Limits::new(per_address("5 total").refund_when(|status| status < 400)).unwrap();
        let app = tower::service_fn(async |_| {
            let fields = hyper::HeaderMap::from_iter([(
                "grpc-status".parse().unwrap(),
                status.parse().unwrap(),
            )]);
            let trailers = std::future::ready(is_trailer.then(|| Ok(fields.clone())));
            let mut response =
                hyper::Response::new(String::from("message").with_trailers(trailers));
            response.headers_mut().extend(fields.into_iter().filter(|_| !is_trailer));
            response.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
            Ok::<_, ()>(response)
        });
        let service = limits.layer(app).with_peer(([192, 0, 2, 1], 1).into());
        let response = service.oneshot(hyper::Request::new(())).await.unwrap();
        if is_read {
            response.into_body().collect().await.unwrap();
        }
        assert_eq!(
            limits.status("address", "192.0.2.1").await.unwrap().remaining(),
            left,
            "{status}, {is_trailer}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_flood_of_refused_calls_leaves_the_connection_and_its_exempt_streams_alone() {
    use futures_util::StreamExt;
    let config = per_address("0 total").exempt_paths(["/grpc.health.v1.Health/Watch"]);
    let mut client = connect(config).await;
    let mut stream = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert!(stream.message().await.unwrap().is_some());
    let call = |_| {
        let mut client = client.clone();
        tokio::spawn(async move { client.check(HealthCheckRequest::default()).await.unwrap_err() })
    };
    let mut calls = futures_util::stream::iter(0..20_000).map(call).buffer_unordered(200);
    while let Some(status) = calls.next().await {
        let status = status.unwrap();
        assert_eq!(status.code(), Code::ResourceExhausted, "{status}");
    }
    assert!(futures_util::FutureExt::now_or_never(stream.message()).is_none());
}

#[tokio::test]
async fn on_tonic_a_call_is_a_post_whatever_its_method_and_content_type() {
    let limit =
        atomic_limiter::http::Limit::global("calls", crate::quota("0 total")).matching(["POST *"]);
    let config = Config::new().limit(limit).exempt_paths(["OPTIONS *"]);
    let address = serve(config.exempt(|request| request.method() != "POST"));
    let mut sender = crate::http2::connect(address).await;
    for (method, path, status) in [
        ("PUT", "/grpc.health.v1.Health/Check", 429),
        ("OPTIONS", "/grpc.health.v1.Health/Check", 429),
        ("GET", "/Health/Check", 429),
        ("PUT", "/shop.v1.orders/create", 429),
        ("GET", "/health", 200),
    ] {
        let request = hyper::Request::builder().method(method).uri(format!("http://test{path}"));
        let response =
            sender.send_request(request.body(Default::default()).unwrap()).await.unwrap();
        assert_eq!(response.status(), status, "{method} {path}");
    }
}
