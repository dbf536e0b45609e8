//! Plain hyper, with five requests a minute for each address.

use atomic_limiter::{Quota, http::Limits};
use hyper::{Response, server::conn::http1};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use std::convert::Infallible;
use tokio::net::TcpListener;
use tower::{Layer, service_fn};

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let hello = service_fn(|_request| async {
        Ok::<_, Infallible>(Response::new(String::from("hello\n")))
    });
    let limits = Limits::per_address(Quota::per_minute(5));

    let listener =
        TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into())).await?;
    println!("listening on http://{}/", listener.local_addr()?);
    loop {
        let (socket, peer) = listener.accept().await?;
        let service = TowerToHyperService::new(limits.layer(hello).with_peer(peer));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}
