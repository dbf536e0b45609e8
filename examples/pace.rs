//! A crawler that is told nothing of its hosts' limits, and keeps to them anyway.
//!
//! It starts three servers of its own, each with another limit and another way of showing it, and fetches the same
//! number of pages from each, all at once. The argument is that number.

use atomic_limiter::http::{Config, Headers, Limit, Limits};
use atomic_limiter::{Quota, client::Pacer};
use axum::{Router, routing::get};
use futures_util::future::try_join_all;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
use std::time::Instant;
use tokio::net::TcpListener;

type Error = Box<dyn std::error::Error + Send + Sync>;

const SERVERS: [(&str, Headers, &str); 3] = [
    ("50/s burst 10", Headers::Ietf, "publishes its policy"),
    ("30/s fixed window", Headers::XRateLimit, "publishes what is left"),
    ("40/s", Headers::None, "publishes nothing"),
];

/// The pacer is added last, so it is inside the retries and paces each try.
fn client() -> Result<ClientWithMiddleware, Error> {
    let retries = ExponentialBackoff::builder().build_with_max_retries(5);
    Ok(ClientBuilder::new(reqwest::Client::builder().no_proxy().build()?)
        .with(RetryTransientMiddleware::new_with_policy(retries))
        .with(Pacer::new(Quota::per_second(500)).max_concurrent(16))
        .build())
}

async fn crawl(client: &ClientWithMiddleware, site: &str, pages: u32) -> Result<(), Error> {
    let fetch = async |page| {
        let response = client.get(format!("{site}/items?page={page}")).send().await?;
        Ok::<_, Error>(response.error_for_status()?.text().await?)
    };
    try_join_all((1..=pages).map(fetch)).await.map(drop)
}

async fn serve(quota: &str, headers: Headers) -> Result<(String, Limits), Error> {
    let limit = Limit::global("api", quota.parse()?);
    let limits = Limits::new(Config::new().limit(limit).headers(headers))?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let site = format!("http://{}", listener.local_addr()?);
    let app = Router::new().route("/items", get("a page\n")).layer(limits.clone());
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok((site, limits))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let pages = std::env::args().nth(1).map_or(Ok(500), |text| text.trim().parse());
    let pages = pages.map_err(|_| "the argument must be a number of pages, such as 500")?;
    println!("fetching {pages} pages from each of three servers");
    let client = client()?;
    let visit = async |(quota, headers, manner)| {
        let (site, limits) = serve(quota, headers).await?;
        let start = Instant::now();
        crawl(&client, &site, pages).await?;
        let (time, refused) = (start.elapsed(), limits.refused());
        println!("{pages} pages in {time:.1?}, {refused} refused: \"{quota}\", which {manner}");
        Ok::<_, Error>(())
    };
    try_join_all(SERVERS.map(visit)).await.map(drop)
}
