//! The layers, over real sockets. Most tests run on axum, plain hyper and actix-web in turn.

mod answers;
mod api;
#[path = "../support/billed.rs"]
mod billed;
#[path = "../support/client.rs"]
mod client;
mod clients;
mod config;
#[path = "../support/frameworks.rs"]
mod frameworks;
mod grpc;
mod http2;
mod inner;
#[path = "../support/jobs.rs"]
mod jobs;
mod keys;
#[path = "../support/layer_subject.rs"]
mod layer_subject;
mod overload;
mod patterns;
mod plans;
mod recipes;
mod reports;
#[path = "../support/series.rs"]
mod series;
#[path = "../support/traffic.rs"]
mod traffic;
mod windows;

use atomic_limiter::http::{Config, Limit, Limits};
use atomic_limiter::{Clock, Quota};
use std::net::SocketAddr;
use std::time::Duration;

struct Server {
    address: SocketAddr,
    limits: Limits,
    clock: Clock,
    gate: frameworks::Gate,
}

impl Server {
    async fn get(&self, path: &str) -> hyper::Response<String> {
        client::get(self.address, path, &[]).await
    }

    /// How many of twenty requests with these headers pass.
    async fn admits(&self, headers: &[(&str, &[u8])]) -> usize {
        client::admitted(20, self.address, "/", headers).await
    }

    fn advance(&self, milliseconds: u64) {
        self.clock.advance(Duration::from_millis(milliseconds));
    }
}

/// A fresh server on each framework, on a manual clock.
fn servers(config: Config) -> impl Iterator<Item = Server> {
    (0..frameworks::FRAMEWORKS.len()).map(move |framework| server(framework, config.clone()))
}

fn server(framework: usize, config: Config) -> Server {
    let framework = frameworks::FRAMEWORKS[framework];
    println!("on {framework:?}");
    let (clock, gate) = (Clock::manual(), frameworks::Gate::default());
    let limits = Limits::new(config.clock(clock.clone())).unwrap();
    let address =
        frameworks::serve(framework, [limits.clone(), frameworks::transparent()], gate.clone());
    Server { address, limits, clock, gate }
}

fn quota(text: &str) -> Quota {
    text.parse().unwrap()
}

fn per_address(text: &str) -> Config {
    Config::new().limit(Limit::per_address("address", quota(text)))
}
