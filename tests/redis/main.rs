//! `RedisLimiter` against real servers. With none installed, these show as ignored.

mod api;
#[path = "../support/billed.rs"]
mod billed;
mod changes;
mod charges;
#[path = "../support/client.rs"]
mod client;
mod clusters;
mod crowds;
mod deployments;
mod exact;
#[path = "../support/example.rs"]
mod example;
mod forks;
mod formats;
#[path = "../support/frameworks.rs"]
mod frameworks;
#[path = "../support/jobs.rs"]
mod jobs;
#[path = "../support/layer_subject.rs"]
mod layer_subject;
mod layers;
mod leased;
mod ledger;
mod logins;
mod lua;
mod names;
mod outages;
mod pauses;
mod permits;
mod proxy;
#[path = "../support/redis_server.rs"]
mod redis_server;
#[path = "../../src/redis/lua/mod.rs"]
mod script;
mod sentinel;
#[path = "../support/series.rs"]
mod series;
mod settings;
mod shares;
mod twemproxy;
mod waits;
mod windows;

use atomic_limiter::{RedisError, RedisLimiter, RedisStore};
use libtest_mimic::{Arguments, Completion, Trial};
use redis_server::Server;
use std::time::Duration;

/// For tests that are not about deadlines, on a machine that may be busy.
const PATIENT: Duration = Duration::from_secs(20);

impl Server {
    /// A connection of its own, as another replica would have.
    fn store(&self) -> RedisStore {
        RedisStore::open(&self.url()).unwrap().timeout(PATIENT)
    }

    fn run<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        redis::cmd(command[0])
            .arg(&command[1..])
            .query(&mut redis::Client::open(self.url()).unwrap())
            .unwrap()
    }

    fn scripts_run(&self) -> u64 {
        self.calls_of("cmdstat_eval")
    }

    fn calls_of(&self, command: &str) -> u64 {
        let info: String = self.run(&["INFO", "commandstats"]);
        let calls = info
            .lines()
            .filter(|line| line.starts_with(command))
            .map(|line| line.split(['=', ',']).nth(1).unwrap());
        calls.map(|calls| calls.parse::<u64>().unwrap()).sum()
    }

    fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
        self.wait_until_listening();
    }

    fn signal(&self, signal: &str) {
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", self.child.id())])
            .status()
            .unwrap();
    }
}

fn limiter(store: &RedisStore, quota: &str) -> RedisLimiter {
    RedisLimiter::new(store, "test", quota.parse().unwrap()).unwrap()
}

/// How many of `tries` takes pass. The rest must be refused by the limit.
async fn admitted(limiter: &RedisLimiter, key: &str, tries: usize) -> usize {
    let mut admitted = 0;
    for _ in 0..tries {
        match limiter.try_acquire(key, 1).await {
            Ok(_) => admitted += 1,
            Err(error) => assert!(matches!(error, RedisError::Denied(_)), "{error}"),
        }
    }
    admitted
}

fn poll_once<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    futures_util::FutureExt::now_or_never(tokio::task::unconstrained(future))
}

fn trial<F: Future<Output = ()> + 'static>(name: &str, test: fn() -> F) -> Trial {
    Trial::ignorable_test(name, move || {
        if redis_server::program().is_none() {
            return Ok(Completion::ignored_with(
                "neither redis-server nor valkey-server is installed",
            ));
        }
        let limited = async { tokio::time::timeout(Duration::from_secs(120), test()).await };
        tokio::runtime::Runtime::new().unwrap().block_on(limited)?;
        Ok(Completion::Completed)
    })
}

/// Lists async tests by name. One that is left out is dead code, which CI refuses.
macro_rules! trials {
    ($($test:ident),* $(,)?) => { vec![$(crate::trial(stringify!($test), $test)),*] };
}
use trials;

fn main() {
    if let Ok(url) = std::env::var(forks::VARIABLE) {
        return forks::serve(&url);
    }
    let trials = [
        exact::trials(),
        changes::trials(),
        charges::trials(),
        windows::trials(),
        pauses::trials(),
        crowds::trials(),
        leased::trials(),
        outages::trials(),
        ledger::trials(),
        settings::trials(),
        deployments::trials(),
        clusters::trials(),
        forks::trials(),
        formats::trials(),
        lua::trials(),
        layers::trials(),
        api::trials(),
        waits::trials(),
        permits::trials(),
        shares::trials(),
        sentinel::trials(),
        twemproxy::trials(),
        logins::trials(),
        names::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}
