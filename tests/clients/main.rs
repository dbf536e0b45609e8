//! The client's pacer: against scripted answers and our own layer in paused time, and over real sockets.

mod answers;
mod callers;
#[path = "../support/crawl.rs"]
mod crawl;
mod sockets;
mod targets;

use atomic_limiter::client::Pacer;
use atomic_limiter::{Clock, Quota};
use futures_util::future::join_all;
use hyper::{Request, Response};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, ServiceExt, service_fn};

/// A server that answers as it is told, and notes when each call came.
#[derive(Clone)]
struct Scripted {
    start: Instant,
    /// The milliseconds since the start, and the URL.
    calls: Arc<Mutex<Vec<(u64, String)>>>,
    /// Given the number of a call and its URL, the milliseconds that it takes and its answer.
    script: Arc<Script>,
}

type Script = dyn Fn(usize, &str) -> (u64, Response<()>) + Send + Sync;

impl Scripted {
    fn new(script: impl Fn(usize, &str) -> (u64, Response<()>) + Send + Sync + 'static) -> Self {
        Self { start: Instant::now(), calls: Arc::default(), script: Arc::new(script) }
    }

    /// The first call gets this answer and all others a plain one, each at once.
    fn answering_first(first: &str) -> Self {
        let first = first.to_owned();
        Self::new(move |number, _| (0, response(if number == 0 { &first } else { "200" })))
    }

    async fn get(&self, pacer: &Pacer, url: &str) -> Result<Response<()>, BoxError> {
        let server = self.clone();
        let service = service_fn(move |request: Request<()>| {
            let url = request.uri().to_string();
            let mut calls = server.calls.lock().unwrap();
            let (takes, response) = (server.script)(calls.len(), &url);
            calls.push((server.now(), url));
            async move {
                if takes > 0 {
                    sleep(ms(takes)).await;
                }
                Ok::<_, Infallible>(response)
            }
        });
        pacer.layer(service).oneshot(Request::get(url).body(()).unwrap()).await
    }

    /// Makes so many calls at once to one host, each with its number as its path.
    async fn get_many(&self, pacer: &Pacer, calls: usize) -> Vec<Result<Response<()>, BoxError>> {
        join_all((0..calls).map(async |n| self.get(pacer, &format!("http://a/{n}")).await)).await
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    fn times(&self) -> Vec<u64> {
        self.calls.lock().unwrap().iter().map(|call| call.0).collect()
    }
}

/// A status, and then a line for each header.
fn response(text: &str) -> Response<()> {
    let mut lines = text.lines();
    let start = Response::builder().status(lines.next().unwrap());
    let fields = lines.map(|line| line.split_once(':').unwrap());
    fields
        .fold(start, |response, (name, value)| response.header(name, value.as_bytes()))
        .body(())
        .unwrap()
}

fn pacer(ceiling: &str) -> Pacer {
    Pacer::with_clock(ceiling.parse::<Quota>().unwrap(), Clock::tokio())
}

fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}
