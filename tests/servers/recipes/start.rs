use atomic_limiter::Quota;
use atomic_limiter::http::{Config, ConfigError, Limit, Limits};
use std::net::SocketAddr;

pub fn app() -> Result<axum::Router, ConfigError> {
    let config = Config::new()
        .limit(Limit::per_address("client", Quota::per_minute(60).burst(10)))
        .limit(Limit::global("global", Quota::per_second(50_000)));
    Ok(axum::Router::new().route("/", axum::routing::get("hello")).layer(Limits::new(config)?))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
    Ok(axum::serve(listener, app()?.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
