//! The same small app on each framework: `/fail` answers 500 once the gate lets it, `/stream`
//! never ends, `/settle/N` settles its bill at N as it streams, `/report/N` does so and never ends, `/paid/N` does
//! so before it answers, and `/early/N` does that and never ends. `/slow` answers 200 once the gate lets it, `/keep`
//! keeps its permit until then, `/panic` panics, and every other path answers 200.

use atomic_limiter::http::{Bill, Limits};
use axum::body::{Body, Bytes};
use futures_util::{Stream, StreamExt, stream};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::sync::RwLock;

/// Hold the write lock to delay `/fail`.
pub type Gate = Arc<RwLock<()>>;

#[derive(Clone, Copy, Debug)]
pub enum Framework {
    Axum,
    Hyper,
    Actix,
}

pub const FRAMEWORKS: [Framework; 3] = [Framework::Axum, Framework::Hyper, Framework::Actix];

/// It goes quiet, so a server must notice without a write that its client has gone.
fn endless() -> impl Stream<Item = Result<Bytes, Infallible>> {
    stream::iter([Ok(Bytes::from("chunk"))]).chain(stream::pending())
}

/// Settles each cost in a path such as `/settle/7,9`, or with `name=7` for one limit.
fn settle(path: &str, bill: &Bill) {
    for cost in path.rsplit('/').next().unwrap().split(',') {
        match cost.split_once('=') {
            Some((name, cost)) => bill.settle_limit(name, cost.parse().unwrap()),
            None => bill.settle(cost.parse().unwrap()),
        }
    }
}

/// Settles once the response has begun and the gate lets it.
fn settling(
    path: &str,
    bill: Bill,
    gate: Gate,
) -> impl Stream<Item = Result<Bytes, Infallible>> + use<> {
    let path = path.to_owned();
    stream::iter([Ok(Bytes::from("begun"))]).chain(stream::once(async move {
        drop(gate.read().await);
        settle(&path, &bill);
        Ok(Bytes::from(", settled"))
    }))
}

/// What the paths that answer a plain 200 do first.
async fn prepare(path: &str, bill: Bill, gate: Gate) {
    match path {
        "/slow" => drop(gate.read().await),
        "/panic" => std::panic::resume_unwind(Box::new("asked to panic")),
        "/keep" => {
            let permit = bill.keep_permit();
            tokio::spawn(async move { drop((gate.read().await, permit)) });
        }
        _ => {}
    }
}

async fn respond(path: String, bill: Bill, gate: Gate) -> hyper::Response<Body> {
    match &*path {
        "/fail" => {
            drop(gate.read().await);
            hyper::Response::builder().status(500).body(Body::empty()).unwrap()
        }
        "/stream" => hyper::Response::new(Body::from_stream(endless())),
        path if path.starts_with("/settle/") => {
            hyper::Response::new(Body::from_stream(settling(path, bill, gate)))
        }
        path if path.starts_with("/report/") => {
            hyper::Response::new(Body::from_stream(settling(path, bill, gate).chain(endless())))
        }
        path if path.starts_with("/early/") => {
            settle(path, &bill);
            hyper::Response::new(Body::from_stream(endless()))
        }
        path if path.starts_with("/paid/") => {
            settle(path, &bill);
            hyper::Response::new("paid".into())
        }
        path => {
            prepare(path, bill, gate).await;
            hyper::Response::new("hello".into())
        }
    }
}

/// Serves the app behind two stacked layers.
pub fn serve(framework: Framework, [outer, inner]: [Limits; 2], gate: Gate) -> SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    listener.set_nonblocking(true).unwrap();
    match framework {
        Framework::Axum => {
            let handler = axum::routing::any(async move |uri: hyper::Uri, bill: Bill| {
                respond(uri.path().into(), bill, gate).await
            });
            let app = axum::Router::new()
                .route("/", handler.clone())
                .route("/{*other}", handler)
                .layer(inner)
                .layer(outer);
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            tokio::spawn(
                axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
                    .into_future(),
            );
        }
        Framework::Hyper => {
            use tower::Layer;
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            let app = tower::service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
                futures_util::FutureExt::never_error(respond(
                    request.uri().path().into(),
                    request.extensions().get().cloned().unwrap_or_default(),
                    gate.clone(),
                ))
            });
            tokio::spawn(async move {
                while let Ok((socket, peer)) = listener.accept().await {
                    let service =
                        outer.layer(inner.layer(app.clone()).with_peer(peer)).with_peer(peer);
                    let (socket, service) = (
                        hyper_util::rt::TokioIo::new(socket),
                        hyper_util::service::TowerToHyperService::new(service),
                    );
                    tokio::spawn(async move {
                        let builder = hyper_util::server::conn::auto::Builder::new(
                            hyper_util::rt::TokioExecutor::new(),
                        );
                        let _ = builder.serve_connection(socket, service).await;
                    });
                }
            });
        }
        Framework::Actix => {
            use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
            let handler = move |request: HttpRequest, bill: Bill| {
                let gate = gate.clone();
                async move {
                    match request.path() {
                        "/fail" => {
                            drop(gate.read().await);
                            HttpResponse::InternalServerError().finish()
                        }
                        "/stream" => HttpResponse::Ok().streaming(endless()),
                        path if path.starts_with("/settle/") => {
                            HttpResponse::Ok().streaming(settling(path, bill, gate))
                        }
                        path if path.starts_with("/report/") => HttpResponse::Ok()
                            .streaming(settling(path, bill, gate).chain(endless())),
                        path if path.starts_with("/early/") => {
                            settle(path, &bill);
                            HttpResponse::Ok().streaming(endless())
                        }
                        path if path.starts_with("/paid/") => {
                            settle(path, &bill);
                            HttpResponse::Ok().body("paid")
                        }
                        path => {
                            prepare(path, bill, gate).await;
                            HttpResponse::Ok().body("hello")
                        }
                    }
                }
            };
            let app = move || {
                App::new()
                    .wrap(inner.clone())
                    .wrap(outer.clone())
                    .default_service(web::to(handler.clone()))
            };
            tokio::spawn(
                HttpServer::new(app)
                    .h1_allow_half_closed(false)
                    .workers(3)
                    .disable_signals()
                    .listen_auto_h2c(listener)
                    .unwrap()
                    .run(),
            );
        }
    }
    address
}

/// A layer that never refuses and sends no headers, for tests of a single layer.
pub fn transparent() -> Limits {
    Limits::new(atomic_limiter::http::Config::new().max_concurrent(u64::MAX)).unwrap()
}
