//! Refusals over HTTP/2.

use crate::client::header;
use crate::{per_address, servers};
use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;
use tower::{Layer, ServiceExt};

pub async fn connect(server: SocketAddr) -> SendRequest<Body> {
    let socket = tokio::net::TcpStream::connect(server).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);
    sender
}

#[tokio::test]
async fn a_refused_head_has_no_body() {
    for server in servers(per_address("0/s").refusal_body("text/plain", |_| "own".into())) {
        let request = Request::head("http://test/").body(Body::empty()).unwrap();
        let response = connect(server.address).await.send_request(request).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), &*header(&response, "content-type")),
            (429, "text/plain")
        );
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "");
    }
}

#[tokio::test]
async fn a_flood_of_refused_requests_whose_bodies_come_late_keeps_its_connection() {
    for server in servers(per_address("0/s")) {
        let sender = connect(server.address).await;
        let post = |_| {
            let late = stream::once(async {
                tokio::time::sleep(Duration::from_millis(2)).await;
                Ok::<_, Infallible>("a")
            });
            sender
                .clone()
                .send_request(Request::post("http://test/").body(Body::from_stream(late)).unwrap())
        };
        let mut responses = stream::iter(0..2_000).map(post).buffer_unordered(50);
        while let Some(response) = responses.next().await {
            assert_eq!(response.unwrap().status(), 429);
        }
    }
}

#[test]
fn a_refused_body_is_read_only_so_far_and_so_long_and_needs_no_timer() {
    let limits = atomic_limiter::http::Limits::new(per_address("0/s")).unwrap();
    let app = tower::service_fn(async |_| Ok::<_, ()>(hyper::Response::new(String::new())));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    for (part, parts_sent, parts_read) in
        [(1_024, usize::MAX, 65), (0, usize::MAX, 65_537), (1, 3, 3)]
    {
        let read = Arc::new(AtomicUsize::new(0));
        let (sender, dropped) = std::sync::mpsc::channel::<()>();
        let counter = read.clone();
        let parts = stream::repeat(()).take(parts_sent).chain(stream::pending()).map(move |()| {
            let _kept = &sender;
            counter.fetch_add(1, SeqCst);
            Ok::<_, Infallible>(Bytes::from(vec![0; part]))
        });
        let request =
            Request::post("/").version(hyper::Version::HTTP_2).body(Body::from_stream(parts));
        let service = limits.layer(app).with_peer(([192, 0, 2, 1], 1).into());
        let start = std::time::Instant::now();
        assert_eq!(runtime.block_on(service.oneshot(request.unwrap())).unwrap().status(), 429);
        assert_eq!(
            dropped.recv_timeout(Duration::from_secs(30)),
            Err(RecvTimeoutError::Disconnected)
        );
        assert_eq!(read.load(SeqCst), parts_read);
        // A task that had panicked would have dropped a stalled body at once.
        assert!(parts_sent > 3 || start.elapsed() >= Duration::from_millis(250));
    }
}
