//! A client that keeps to an API's limits, however many tasks call it, and obeys `Retry-After`.
//!
//! It calls a server of its own, which allows ten calls in any second and 600 in any five minutes. The
//! server also refuses one call for no reason, as real ones do. The argument is the number of pages.

use atomic_limiter::{ConcurrencyLimiter, RateLimiter, acquire_all, try_acquire_all};
use axum::{Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use hyper_util::rt::TokioIo;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, TcpStream};

type Error = Box<dyn std::error::Error + Send + Sync>;

struct Client {
    server: SocketAddr,
    each_second: RateLimiter,
    five_minutes: RateLimiter,
    in_flight: ConcurrencyLimiter,
}

impl Client {
    /// One call can be slow on its way and a later one quick, so each period is longer than the server's.
    fn new(server: SocketAddr) -> Result<Self, Error> {
        let each_second = RateLimiter::new("10/1300ms sliding window".parse()?);
        let five_minutes = RateLimiter::new("600/320s sliding window".parse()?);
        Ok(Self { server, each_second, five_minutes, in_flight: ConcurrencyLimiter::new(4) })
    }

    /// The permit comes first, so that no time passes between the tokens and the call.
    async fn fetch(&self, page: u32) -> Result<(), Error> {
        let _permit = self.in_flight.acquire(1).await?;
        loop {
            acquire_all(&[(&self.each_second, 1), (&self.five_minutes, 1)]).await?;
            let Some(retry_after) = send(self.server, page).await? else { return Ok(()) };
            self.each_second.pause_for(retry_after);
        }
    }
}

/// Makes one call. If that is refused, it gives the time to wait.
async fn send(server: SocketAddr, page: u32) -> Result<Option<Duration>, Error> {
    let socket = TokioIo::new(TcpStream::connect(server).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    tokio::spawn(connection);
    let request = hyper::Request::get(format!("/items?page={page}")).body(String::new())?;
    let response = sender.send_request(request).await?;
    let Some(seconds) = response.headers().get("retry-after") else { return Ok(None) };
    Ok(Some(Duration::from_secs(seconds.to_str()?.parse()?)))
}

struct Server {
    each_second: RateLimiter,
    five_minutes: RateLimiter,
    calls: AtomicU32,
    started: Instant,
}

async fn items(State(server): State<Arc<Server>>, uri: hyper::Uri) -> impl IntoResponse {
    let (outcome, wait) =
        match try_acquire_all([(&server.each_second, 1), (&server.five_minutes, 1)]) {
            Err(refused) => ("429, over the limit", refused.retry_after()),
            Ok(_) if server.calls.fetch_add(1, Relaxed) == 14 => {
                ("429, a surprise", Some(Duration::from_secs(2)))
            }
            Ok(_) => ("200", None),
        };
    println!("{:>6} ms: GET {uri}: {outcome}", server.started.elapsed().as_millis());
    let status = if wait.is_some() { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
    (status, wait.map(|wait| [("retry-after", wait.as_secs_f64().ceil().to_string())]), ())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let pages = std::env::args().nth(1).map_or(Ok(35), |text| text.trim().parse());
    let pages = pages.map_err(|_| "the argument must be a number of pages, such as 35")?;
    let server = Server {
        each_second: RateLimiter::new("10/s sliding window".parse()?),
        five_minutes: RateLimiter::new("600/5min sliding window".parse()?),
        calls: AtomicU32::new(0),
        started: Instant::now(),
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let client = Client::new(listener.local_addr()?)?;
    let app = Router::new().route("/items", get(items)).with_state(Arc::new(server));
    tokio::spawn(axum::serve(listener, app).into_future());
    futures_util::future::try_join_all((1..=pages).map(|page| client.fetch(page))).await.map(drop)
}
