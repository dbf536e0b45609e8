//! A real HTTP client, on a new connection for each request.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};
use std::net::SocketAddr;

pub async fn open(server: SocketAddr, path: &str, headers: &[(&str, &[u8])]) -> Response<Incoming> {
    send(server, path, headers, "").await
}

/// The target is a path, or a method and a path.
pub async fn send(
    server: SocketAddr,
    target: &str,
    headers: &[(&str, &[u8])],
    body: &str,
) -> Response<Incoming> {
    let (method, path) = target.split_once(' ').unwrap_or(("GET", target));
    let socket =
        hyper_util::rt::TokioIo::new(tokio::net::TcpStream::connect(server).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let request = headers.iter().fold(
        Request::builder().method(method).uri(path).header("host", "test"),
        |request, (name, value)| request.header(*name, *value),
    );
    sender.send_request(request.body(body.to_owned()).unwrap()).await.unwrap()
}

pub async fn get(server: SocketAddr, path: &str, headers: &[(&str, &[u8])]) -> Response<String> {
    let (head, body) = open(server, path, headers).await.into_parts();
    Response::from_parts(
        head,
        String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
    )
}

/// All of a header's lines, joined as HTTP joins them.
pub fn header<B>(response: &Response<B>, name: &str) -> String {
    response
        .headers()
        .get_all(name)
        .iter()
        .map(|value| value.to_str().unwrap())
        .collect::<Vec<_>>()
        .join(", ")
}

/// How many of `count` requests at once get a 200. The rest must get a 429.
pub async fn admitted(
    count: usize,
    server: SocketAddr,
    path: &str,
    headers: &[(&str, &[u8])],
) -> usize {
    let responses =
        futures_util::future::join_all((0..count).map(|_| get(server, path, headers))).await;
    assert!(
        responses.iter().all(|response| [200, 429].contains(&response.status().as_u16())),
        "{responses:?}"
    );
    responses.iter().filter(|response| response.status() == 200).count()
}

/// Waits for something that another task or process is about to do.
pub async fn eventually(mut is_done: impl AsyncFnMut() -> bool) {
    for _ in 0..1_500 {
        if is_done().await {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    panic!("it did not happen within 30 s");
}
