//! A flash-sale server. `GET /seckill` answers 200 while tokens last, and then 429.
//!
//! ```sh
//! cargo run --release --example seckill -- --quota "100 total"
//! ```

use atomic_limiter::{Denied, Quota, RateLimiter, Status};
use axum::http::{StatusCode, header::RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use clap::Parser;
use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::Notify;

/// A flash-sale server: GET /seckill answers 200 while tokens last, and then 429.
#[derive(Parser)]
#[command(name = "seckill")]
struct Flags {
    /// Such as "10/s burst 20", "60/min fixed window" or "100 total"
    #[arg(long, default_value = "10/s burst 20")]
    quota: Quota,
    /// The address and port to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Share the quota with other servers through Redis (needs --features redis)
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

fn answer(take: Result<Status, Denied>) -> Response {
    match take.map_err(|denied| denied.retry_after()) {
        Ok(status) => format!("sold, {} left\n", status.remaining()).into_response(),
        Err(Some(wait)) => {
            let seconds = wait.as_nanos().div_ceil(1_000_000_000).to_string();
            (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, seconds)], "too many requests\n")
                .into_response()
        }
        Err(None) => (StatusCode::TOO_MANY_REQUESTS, "sold out\n").into_response(),
    }
}

fn in_process(quota: Quota) -> MethodRouter {
    let limiter = Arc::new(RateLimiter::new(quota));
    get(async move || answer(limiter.try_acquire(1)))
}

#[cfg(feature = "redis")]
async fn in_redis(url: &str, quota: Quota) -> Result<MethodRouter, Box<dyn Error>> {
    use atomic_limiter::{RedisError, RedisLimiter, RedisStore};
    let store = RedisStore::open(url)?;
    let limiter = Arc::new(RedisLimiter::new(&store, "seckill", quota)?);
    store.ping().await?;
    println!("the stock is in the Redis key {}", limiter.redis_key("stock"));
    Ok(get(async move || match limiter.try_acquire("stock", 1).await {
        Ok(status) => answer(Ok(status)),
        Err(RedisError::Denied(denied)) => answer(Err(denied)),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], format!("{error}\n"))
            .into_response(),
    }))
}

#[cfg(not(feature = "redis"))]
async fn in_redis(_: &str, _: Quota) -> Result<MethodRouter, Box<dyn Error>> {
    Err("--redis needs a build with `--features redis`".into())
}

async fn serve(Flags { quota, listen, redis }: Flags) -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind(&listen)
        .await
        .map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    let sale = match redis {
        Some(url) => in_redis(&url, quota).await?,
        None => in_process(quota),
    };
    println!(
        "selling {quota}; Ctrl-C stops. Try:\n  curl -i http://{}/seckill",
        listener.local_addr()?
    );

    // HEAD would otherwise be served by the GET handler, and use up an item.
    let app =
        axum::Router::new().route("/seckill", sale.head(async || StatusCode::METHOD_NOT_ALLOWED));
    let stop = Arc::new(Notify::new());
    let server = tokio::spawn(
        axum::serve(listener, app)
            .with_graceful_shutdown(stop.clone().notified_owned())
            .into_future(),
    );
    tokio::signal::ctrl_c().await?;
    stop.notify_one();
    // Sales in progress get their answers, but a client that stalls does not hold up the exit.
    let _ = tokio::time::timeout(Duration::from_secs(2), server).await;
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Flags::try_parse() {
        Ok(flags) => serve(flags).await.map_err(|error| format!("error: {error}")),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => Err(error.to_string().lines().take(1).collect()),
    };
    outcome
        .inspect_err(|message| eprintln!("{message}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
