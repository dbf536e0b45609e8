//! A paced client that always has more to send, against our own layer, in tokio's paused time.

use atomic_limiter::client::Pacer;
use atomic_limiter::http::{Config, Headers, Limit, Limits};
use atomic_limiter::{Clock, Quota, RateLimiter};
use hyper::{Request, Response};
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Publishes {
    Policy,
    /// The three `X-RateLimit` headers.
    WhatIsLeft,
    /// `RateLimit` with no `RateLimit-Policy`.
    StateAlone,
    /// Its refusals have `Retry-After`.
    Nothing,
    NotEvenRetryAfter,
}

#[derive(Clone, Debug)]
pub struct Crawl {
    pub publishes: Publishes,
    /// The server has each of these quotas in turn, for so many seconds.
    pub quotas: Vec<(&'static str, u64)>,
    pub callers: usize,
    /// The mean, in milliseconds. Each way takes from 80% to 120% of half of it.
    pub round_trip: u64,
    pub seed: u64,
}

/// In percent.
#[derive(Clone, Copy, Debug)]
pub struct Shares {
    /// Of the server's rate.
    pub used: f64,
    /// Of the calls that were sent.
    pub refused: f64,
}

impl Crawl {
    pub fn run(&self) -> Shares {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(self.crawl())
    }

    fn config(&self, quota: &str) -> Config {
        let headers = match self.publishes {
            Publishes::Policy | Publishes::StateAlone => Headers::Ietf,
            Publishes::WhatIsLeft => Headers::XRateLimit,
            Publishes::Nothing | Publishes::NotEvenRetryAfter => Headers::None,
        };
        let limit = Limit::global("api", quota.parse().unwrap());
        Config::new().limit(limit).headers(headers).clock(Clock::tokio())
    }

    async fn crawl(&self) -> Shares {
        let &Self { publishes, round_trip, .. } = self;
        let limits = Limits::new(self.config(self.quotas[0].0)).unwrap();
        let app = service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
        let server = limits.layer(app);
        let rng = Arc::new(Mutex::new(fastrand::Rng::with_seed(self.seed)));
        let network = service_fn(move |request: Request<String>| {
            let way = || Duration::from_micros(round_trip * rng.lock().unwrap().u64(400..=600));
            let (server, out, back) = (server.clone(), way(), way());
            async move {
                sleep(out).await;
                let mut response = server.oneshot(request).await?;
                sleep(back).await;
                match publishes {
                    Publishes::StateAlone => response.headers_mut().remove("ratelimit-policy"),
                    Publishes::NotEvenRetryAfter => response.headers_mut().remove("retry-after"),
                    _ => None,
                };
                Ok::<_, Infallible>(response)
            }
        });
        // The server's windows do not begin with the first call.
        sleep(Duration::from_millis(fastrand::Rng::with_seed(self.seed).u64(..1_000))).await;
        let client = Pacer::with_clock(Quota::per_second(2_000), Clock::tokio()).layer(network);
        let counts = Arc::new([0, 0].map(AtomicU64::new));
        for _ in 0..self.callers {
            let (client, counts) = (client.clone(), counts.clone());
            tokio::spawn(async move {
                loop {
                    let request = Request::get("http://api.example/").body(String::new()).unwrap();
                    let status = client.clone().oneshot(request).await.unwrap().status();
                    counts[usize::from(status == 429)].fetch_add(1, Relaxed);
                }
            });
        }
        let mut capacity = 0.0;
        for (quota, seconds) in &self.quotas {
            limits.reload(self.config(quota)).unwrap();
            sleep(Duration::from_secs(*seconds)).await;
            capacity += most_in(quota.parse().unwrap(), *seconds);
        }
        let [passed, refused] = [0, 1].map(|index| counts[index].load(Relaxed) as f64);
        Shares { used: 100.0 * passed / capacity, refused: 100.0 * refused / (passed + refused) }
    }
}

/// What a caller who takes each token as it comes gets in that time.
fn most_in(quota: Quota, seconds: u64) -> f64 {
    let clock = Clock::manual();
    let limiter = RateLimiter::with_clock(quota, clock.clone());
    let each_millisecond = (0..seconds * 1_000).map(|_| {
        let taken = limiter.acquire_up_to(u64::MAX);
        clock.advance(Duration::from_millis(1));
        taken
    });
    each_millisecond.sum::<u64>() as f64
}
