//! axum, with five requests a minute for each address.

use atomic_limiter::{Quota, http::Limits};
use axum::{Router, routing::get};
use std::net::SocketAddr;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let app =
        Router::new().route("/", get("hello\n")).layer(Limits::per_address(Quota::per_minute(5)));

    let listener =
        TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into())).await?;
    println!("listening on http://{}/", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await
}
