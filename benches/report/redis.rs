//! Redis on loopback, beside a plain `INCR` through the same client.

#[path = "../../tests/support/redis_server.rs"]
mod redis_server;

use crate::cases::direct::{PLENTY, SECOND};
use crate::table::{Table, interleave, ratio, spread};
use atomic_limiter::{Outage, Quota, RedisError, RedisLimiter, RedisStore};
use redis::IntoConnectionInfo;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use tokio::runtime::Runtime;

const FLEET_RATE: u64 = 20_000;
const FLEET_SECONDS: u32 = 10;

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn limiter(url: &str, name: &str, quota: Quota) -> RedisLimiter {
    RedisLimiter::new(
        &RedisStore::open(url).unwrap().timeout(5 * SECOND).on_outage(Outage::Refuse),
        name,
        quota,
    )
    .unwrap()
}

/// Nanoseconds a call, with this many in flight.
async fn time(calls: u32, in_flight: u32, call: impl AsyncFn()) -> f64 {
    let start = Instant::now();
    let one_after_another = async || {
        for _ in 0..calls / in_flight {
            call().await;
        }
    };
    futures_util::future::join_all((0..in_flight).map(|_| one_after_another())).await;
    start.elapsed().as_nanos() as f64 / f64::from(calls)
}

/// One of the four processes. Alone it offers four times the rate, and prints what passed.
pub fn replica(url: &str, start: &str) {
    let start = UNIX_EPOCH + Duration::from_micros(start.parse().unwrap());
    let limiter = limiter(url, "fleet", Quota::per_second(FLEET_RATE)).leased();
    let admitted = runtime().block_on(async {
        limiter.status("key").await.unwrap();
        tokio::time::sleep(start.duration_since(SystemTime::now()).unwrap()).await;
        let (mut admitted, mut ticks) = (0, tokio::time::interval(Duration::from_millis(1)));
        loop {
            ticks.tick().await;
            for _ in 0..4 * FLEET_RATE / 1_000 {
                let answer = limiter.try_acquire("key", 1).await;
                if SystemTime::now() > start + FLEET_SECONDS * SECOND {
                    return admitted;
                }
                assert!(matches!(answer, Ok(_) | Err(RedisError::Denied(_))));
                admitted += u64::from(answer.is_ok());
            }
        }
    });
    println!("{admitted}");
}

fn fleet(url: &str) -> f64 {
    let start =
        (SystemTime::now() + SECOND).duration_since(UNIX_EPOCH).unwrap().as_micros().to_string();
    let spawn = |()| {
        Command::new(std::env::current_exe().unwrap())
            .args(["--replica", url, &start])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let count = |child: Child| {
        String::from_utf8(child.wait_with_output().unwrap().stdout)
            .unwrap()
            .trim()
            .parse::<f64>()
            .unwrap()
    };
    [(); 4].map(spawn).map(count).iter().sum::<f64>()
        / (FLEET_RATE * u64::from(FLEET_SECONDS + 1)) as f64
}

pub fn table() -> String {
    let (server, runtime) = (redis_server::Server::start(&[]), runtime());
    let url = server.url();
    let info = url
        .as_str()
        .into_connection_info()
        .unwrap()
        .set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
    let plain = runtime
        .block_on(redis::Client::open(info).unwrap().get_multiplexed_async_connection())
        .unwrap();
    let exact = limiter(&url, "exact", Quota::per_second(100).burst(PLENTY));
    let leased = limiter(&url, "leased", Quota::per_second(PLENTY / 10)).leased();

    // The least that any bucket on the server's clock must do, with no arithmetic at all.
    let bare = redis::Script::new(
        "redis.call('TIME') redis.call('GET', KEYS[1]) redis.call('SET', KEYS[1], '1', 'PX', '9000')",
    );

    let mut table = Table::new(&["ns a call", "`INCR`", "Bare script", "Exact", "Leased"]);
    for in_flight in [1, 50] {
        let samples = interleave(15, 4, |contender| {
            runtime.block_on(async {
                match contender {
                    0 => {
                        time(5_000, in_flight, async || {
                            redis::cmd("INCR")
                                .arg("count")
                                .exec_async(&mut plain.clone())
                                .await
                                .unwrap()
                        })
                        .await
                    }
                    1 => {
                        time(5_000, in_flight, async || {
                            assert!(exact.try_acquire("key", 1).await.is_ok())
                        })
                        .await
                    }
                    3 => {
                        time(5_000, in_flight, async || {
                            bare.key("bare").invoke_async(&mut plain.clone()).await.unwrap()
                        })
                        .await
                    }
                    _ => {
                        time(5_000_000, in_flight, async || {
                            assert!(leased.try_acquire("key", 1).await.is_ok())
                        })
                        .await
                    }
                }
            })
        });
        table.row(&[
            format!("{in_flight} in flight"),
            spread(&samples[0], 0),
            format!(
                "{} (**{:.2}x** the time)",
                spread(&samples[3], 0),
                ratio(&samples[3], &samples[0])
            ),
            format!(
                "{} (**{:.2}x** the time)",
                spread(&samples[1], 0),
                ratio(&samples[1], &samples[0])
            ),
            format!(
                "{} (**{:.0}x** the calls)",
                spread(&samples[2], 1),
                ratio(&samples[0], &samples[2])
            ),
        ]);
    }
    format!(
        "{}\nFour processes in leased mode admitted **{:.2}%** of what the quota allows in ten seconds.\n",
        table.0,
        100.0 * fleet(&url)
    )
}
