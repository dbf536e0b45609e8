//! tonic's health service, with five calls a minute for each address.

use atomic_limiter::{Quota, http::Limits};
use std::error::Error;
use tokio::net::TcpListener;
use tonic::transport::{Server, server::TcpIncoming};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let server =
        Server::builder().layer(Limits::per_address(Quota::per_minute(5))).add_service(health);

    let listener =
        TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into())).await?;
    println!("listening on http://{}/", listener.local_addr()?);
    Ok(server.serve_with_incoming(TcpIncoming::from(listener)).await?)
}
