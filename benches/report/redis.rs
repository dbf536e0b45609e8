//! Redis on loopback, beside a plain `INCR` through the same client.

#[path = "../../tests/support/redis_server.rs"]
mod redis_server;

use crate::cases::direct::{PLENTY, SECOND};
use crate::table::{Table, interleave, ratio, spread};
use atomic_limiter::{
    Outage, Quota, RedisConcurrencyLimiter, RedisError, RedisLimiter, RedisStore,
};
use redis::IntoConnectionInfo;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use tokio::runtime::Runtime;

const FLEET_RATE: u64 = 20_000;
const FLEET_SECONDS: u32 = 10;

/// It reads and rewrites a bucket's stored value for each key, with no arithmetic and no reply.
const BARE_SCRIPT: &str = "
    local time = redis.call('TIME')
    local now = time[1] * 1e6 + time[2]
    for _, key in ipairs(KEYS) do
      local value = redis.call('GET', key) or struct.pack('<c29ddd', string.rep('5', 29), 1e9, 0, now)
      local quota, left, fraction, stamp = struct.unpack('<c29ddd', value)
      value = struct.pack('<c29ddd', quota, left - 1, fraction, now)
      redis.call('SET', key, value, 'PX', string.format('%.0f', 9000 + stamp % 10))
    end";

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn limiter(store: &RedisStore, name: &str, quota: Quota) -> RedisLimiter {
    RedisLimiter::new(store, name, quota).unwrap()
}

/// Nanoseconds a call, with one caller for each of `keys`.
async fn time(calls: usize, keys: &[String], call: impl AsyncFn(&str)) -> f64 {
    let start = Instant::now();
    let one_after_another = async |key: &String| {
        for _ in 0..calls / keys.len() {
            call(key).await;
        }
    };
    futures_util::future::join_all(keys.iter().map(one_after_another)).await;
    start.elapsed().as_nanos() as f64 / calls as f64
}

/// One of the four processes. Alone it offers four times the rate, and prints what passed.
pub fn replica(url: &str, start: &str) {
    let start = UNIX_EPOCH + Duration::from_micros(start.parse().unwrap());
    let store = RedisStore::open(url).unwrap().timeout(5 * SECOND).on_outage(Outage::Refuse);
    let limiter = limiter(&store, "fleet", Quota::per_second(FLEET_RATE)).leased();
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
    // The default outage policy, so the time includes keeping the fallback up to date.
    let store = RedisStore::open(&url).unwrap().timeout(5 * SECOND);
    let exact = limiter(&store, "exact", Quota::per_second(100).burst(PLENTY));
    let leased = limiter(&store, "leased", Quota::per_second(PLENTY / 10)).leased();
    let bare = redis::Script::new(BARE_SCRIPT);
    let increment =
        async |key: &str| redis::cmd("INCR").arg(key).exec_async(&mut plain.clone()).await.unwrap();
    let take_exact = async |key: &str| assert!(exact.try_acquire(key, 1).await.is_ok());
    let take_leased = async |key: &str| assert!(leased.try_acquire(key, 1).await.is_ok());

    let mut table = Table::new(&["ns a call", "`INCR`", "Bare script", "Exact", "Leased"]);
    for (case, callers, keys) in
        [("1 in flight", 1, 1), ("50 in flight, one key", 50, 1), ("50 in flight, 50 keys", 50, 50)]
    {
        let stored: Vec<_> = (0..keys).map(|key| format!("bare {key}")).collect();
        let rewrite_all =
            async |_: &str| bare.key(&stored).invoke_async(&mut plain.clone()).await.unwrap();
        let keys: Vec<_> = (0..callers).map(|caller| format!("key {}", caller % keys)).collect();
        let calls = if callers == 1 { 3_000 } else { 50_000 };
        let samples = interleave(15, 4, |contender| match contender {
            0 => runtime.block_on(time(calls, &keys, &increment)),
            1 => runtime.block_on(time(calls, &keys, &take_exact)),
            2 => runtime.block_on(time(5_000_000, &keys, &take_leased)),
            _ => {
                let rounds = runtime.block_on(time(calls / callers, &keys[..1], &rewrite_all));
                rounds / callers as f64
            }
        });
        let (slower, faster) = (ratio(&samples[1], &samples[0]), ratio(&samples[0], &samples[2]));
        let least = ratio(&samples[3], &samples[0]);
        table.row(&[
            case.into(),
            spread(&samples[0], 0),
            format!("{} (**{least:.2}x** the time)", spread(&samples[3], 0)),
            format!("{} (**{slower:.2}x** the time)", spread(&samples[1], 0)),
            format!("{} (**{faster:.0}x** the calls)", spread(&samples[2], 1)),
        ]);
    }
    assert_eq!(store.failures(), 0);
    format!(
        "{}\nFour processes in leased mode admitted **{:.2}%** of what the quota allows in ten seconds.\n",
        table.0,
        100.0 * fleet(&url)
    )
}

/// Nanoseconds a call, with a task for each of `keys`. A crowd in one task would spend its time being polled.
fn time_tasks(
    runtime: &Runtime,
    calls: usize,
    keys: &[String],
    call: impl AsyncFn(&str) + Clone + 'static,
) -> f64 {
    let start = Instant::now();
    let each = calls / keys.len();
    let tasks = tokio::task::LocalSet::new();
    for key in keys {
        let key = key.clone();
        let call = call.clone();
        tasks.spawn_local(async move {
            for _ in 0..each {
                call(&key).await;
            }
        });
    }
    runtime.block_on(tasks);
    start.elapsed().as_nanos() as f64 / calls as f64
}

pub fn waits_table() -> String {
    let server = redis_server::Server::start(&[]);
    let runtime = runtime();
    let store = RedisStore::open(&server.url()).unwrap().timeout(5 * SECOND);
    let plenty = Arc::new(limiter(&store, "plenty", Quota::per_second(100).burst(PLENTY)));
    let cap = RedisConcurrencyLimiter::new(&store, "cap", PLENTY).unwrap();
    let heads =
        ["ns a call", "`try_acquire`", "`acquire`, with no wait", "A permit, taken and dropped"];
    let mut table = Table::new(&heads);
    for (case, callers, keys) in [
        ("50 callers, one key", 50, 1),
        ("50 callers, 50 keys", 50, 50),
        ("50,000 callers, one key", 50_000, 1),
        ("50,000 callers, 50,000 keys", 50_000, 50_000),
    ] {
        let keys: Vec<_> = (0..callers).map(|caller| format!("key {}", caller % keys)).collect();
        let samples = interleave(15, 3, |contender| {
            let plenty = plenty.clone();
            let own_cap = cap.clone();
            let call = async move |key: &str| match contender {
                0 => assert!(plenty.try_acquire(key, 1).await.is_ok()),
                1 => assert!(plenty.acquire(key, 1).await.unwrap().waited().is_zero()),
                _ => drop(own_cap.try_acquire(key, 1).await.unwrap()),
            };
            let each = time_tasks(&runtime, 50_000, &keys, call);
            // The time to give the last permits back counts too.
            let start = Instant::now();
            runtime.block_on(cap.remaining(keys.last().unwrap())).unwrap();
            each + start.elapsed().as_nanos() as f64 / 50_000.0
        });
        let beside = |column: usize| {
            let times = ratio(&samples[column], &samples[0]);
            format!("{} (**{times:.2}x** the time)", spread(&samples[column], 0))
        };
        table.row(&[case.into(), spread(&samples[0], 0), beside(1), beside(2)]);
    }
    let mut lines = Table::new(&[
        "All wait, under a burst of one",
        "Share of the rate used",
        "Redis's time for each, ns",
    ]);
    for (case, callers, rate) in
        [("50 callers at 2,000/s", 50, 2_000), ("50,000 callers at 20,000/s", 50_000, 20_000)]
    {
        let paced = Arc::new(limiter(&store, "paced", Quota::per_second(rate).burst(1)));
        let calls = 5 * rate as usize;
        let before = script_time(&server.url());
        let wait = async move |key: &str| assert!(paced.acquire(key, 1).await.is_ok());
        let each = time_tasks(&runtime, calls, &vec![case.to_owned(); callers], wait);
        let in_redis = (script_time(&server.url()) - before) / calls as f64;
        lines.row(&[
            case.into(),
            format!("**{:.1}%**", 1e11 / each / rate as f64),
            format!("{in_redis:.0}"),
        ]);
    }
    assert_eq!(store.failures(), 0);
    format!("{}\n{}", table.0, lines.0)
}

/// The nanoseconds that the server has spent in scripts.
fn script_time(url: &str) -> f64 {
    let mut client = redis::Client::open(url).unwrap();
    let info: String = redis::cmd("INFO").arg("commandstats").query(&mut client).unwrap();
    let line = info.lines().find(|line| line.starts_with("cmdstat_evalsha")).unwrap();
    1e3 * line.split(['=', ',']).nth(3).unwrap().parse::<f64>().unwrap()
}
