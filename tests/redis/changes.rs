//! Changes of quota, which in Redis are limiters of one name with different quotas.

use crate::layer_subject::Client;
use crate::proxy::Proxy;
use crate::series::{self, Call, Calls, Subject};
use crate::{PATIENT, Server, admitted, billed, limiter};
use atomic_limiter::{Quota, RedisError, RedisLimiter, RedisStore, Status};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A midnight, in microseconds.
const START: u64 = 20_000 * DAY;
const DAY: u64 = 86_400_000_000;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_change_keeps_what_was_used,
        a_look_changes_nothing_under_any_quota,
        the_script_gives_the_models_answers,
        requests_in_flight_get_the_models_answers,
        a_refused_call_gives_its_key_the_new_expiry,
        a_full_server_can_still_refuse,
        a_key_that_is_named_twice_must_have_enough_for_both,
    ]
}

/// Runs as a user who has only the commands that 0.1.0 asked for.
async fn a_change_keeps_what_was_used() {
    let server = Server::start(&[]);
    let user = "ACL SETUSER app on >pw ~atomic-limiter:* +ping +eval +evalsha +time +get +set +del";
    server.run::<()>(&user.split(' ').collect::<Vec<_>>());
    let store =
        RedisStore::open(&server.url().replace("//", "//app:pw@")).unwrap().timeout(PATIENT);
    for (script, left) in [
        ("to 100 total; take 100; to 0 total; look; to 100 total", 0),
        ("to 100 total; take 20; to 0 total; look; to 100 total", 80),
        ("to 100 total; take 70; to 150 total; look; refund 50", 80),
        ("to 100 total; take 100; to 10 total; reset; to 100 total", 100),
        ("to 1000/week; take 990; to 10/week; refund 5; to 1000/week", 10),
        ("to 1000/week; take 400; to 10/week; take 3; to 1500/week", 1_097),
        ("to 1M/year; take 1; to 100/year; take 1; to 1M/year", 999_998),
        ("to 1000/year; take 100; to 2000/year; take 1; to 1000/year; take 1; to 2000/year", 1_898),
        ("to 10000/year; take 6000; to 1000/year", 0),
        ("to 5/week; take 1; to 1000/week", 999),
        ("to 5/week; take 5; to 100/week; take 95; to 5/week; look; to 100/week", 0),
    ] {
        let mut current = limiter(&store, "0 total");
        for step in script.split("; ") {
            match step.split_once(' ').unwrap_or((step, "")) {
                ("to", quota) => current = limiter(&store, quota),
                ("take", n) => drop(current.try_acquire(script, n.parse().unwrap()).await.unwrap()),
                ("refund", n) => current.refund(script, n.parse().unwrap()).await.unwrap(),
                ("reset", _) => current.reset(script).await.unwrap(),
                _ => drop(current.status(script).await.unwrap()),
            }
        }
        assert_eq!(current.status(script).await.unwrap().remaining(), left, "{script}");
    }
    assert_eq!((store.failures(), server.run::<Vec<redis::Value>>(&["ACL", "LOG"]).len()), (0, 0));

    let (proxy, store) = Proxy::start(server.port).await;
    let [large, small] =
        ["1000/day", "10/day"].map(|rate| limiter(&store, &format!("{rate} fixed window")));
    proxy.time.store(START, SeqCst);
    large.try_acquire("window", 500).await.unwrap();
    assert_eq!(admitted(&small, "window", 1).await, 0);
    assert_eq!(large.status("window").await.unwrap().remaining(), 500);
    proxy.time.fetch_add(2 * DAY, SeqCst);
    small.try_acquire("window", 3).await.unwrap();
    assert_eq!(server.run::<u64>(&["GET", "px"]), DAY / 1_000 + 2);
    assert_eq!(large.status("window").await.unwrap().remaining(), 997);
}

async fn a_look_changes_nothing_under_any_quota() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    proxy.time.store(START, SeqCst);
    let stock = limiter(&store, "100 total");
    stock.try_acquire("key", 100).await.unwrap();
    let stored = || server.run::<Vec<u8>>(&["GET", &stock.redis_key("key")]);
    let before = stored();
    for quota in ["100/s", "100/month", "100/s sliding window", "unlimited"] {
        limiter(&store, quota).status("key").await.unwrap();
        proxy.time.fetch_add(DAY, SeqCst);
    }
    assert_eq!((stored(), admitted(&stock, "key", 1).await), (before, 0));
}

struct Replica<'a> {
    proxy: &'a Proxy,
    limiter: RedisLimiter,
}

impl Subject for Replica<'_> {
    fn is_lazy(&self) -> bool {
        true
    }

    fn calls(&self) -> Calls {
        Calls::OfALimiter
    }

    async fn set_quota(&mut self, quota: Quota) {
        self.limiter = self.limiter.with_quota(quota).unwrap();
    }

    async fn wait(&mut self, time: Duration) {
        self.proxy.time.fetch_add(time.as_micros() as u64, SeqCst);
    }

    async fn status(&mut self) -> Status {
        self.limiter.status("key").await.unwrap()
    }

    async fn call(&mut self, call: Call) -> u64 {
        let limiter = &self.limiter;
        let answer = match call {
            Call::Take(n) => limiter.try_acquire("key", n).await.map(|_| n),
            Call::TakeUpTo(n) => limiter.acquire_up_to("key", n).await,
            Call::Charge(n) => limiter.charge("key", n).await.map(|rest| n - rest),
            Call::Refund(n) => limiter.refund("key", n).await.map(|()| 0),
            Call::Pause(time) => limiter.pause_for("key", time).await.map(|()| 0),
            Call::Reset => limiter.reset("key").await.map(|()| 0),
            _ => unreachable!("only a layer has requests"),
        };
        if let Err(RedisError::Denied(_)) = answer { 0 } else { answer.unwrap() }
    }
}

async fn the_script_gives_the_models_answers() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for seed in 0..series::seeds(200) {
        proxy.time.store(series::START.as_micros() as u64, SeqCst);
        let limiter = |quota| RedisLimiter::new(&store, &seed.to_string(), quota).unwrap();
        series::check(seed, |quota| Replica { proxy: &proxy, limiter: limiter(quota) }).await;
    }
}

async fn requests_in_flight_get_the_models_answers() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for seed in 0..series::seeds(200) {
        proxy.time.store(series::START.as_micros() as u64, SeqCst);
        let config =
            billed::config(billed::by_plan()).redis(store.clone().prefix(seed.to_string()));
        let proxy = proxy.clone();
        let wait = move |time: Duration, _: Option<&mut _>| {
            proxy.time.fetch_add(time.as_micros() as u64, SeqCst);
        };
        series::check(seed, |quota| Client::new(config, quota, None, wait)).await;
    }
}

async fn a_refused_call_gives_its_key_the_new_expiry() {
    let server = Server::start(&[]);
    let store = server.store();
    let expiry = |limiter: &RedisLimiter| server.run::<i64>(&["PTTL", &limiter.redis_key("key")]);
    let [fast, slow, total] =
        ["5/10min", "1/10min burst 5", "5 total"].map(|it| limiter(&store, it));
    assert_eq!(admitted(&fast, "key", 5).await, 5);
    assert!((1..=600_002).contains(&expiry(&fast)));
    assert_eq!(admitted(&slow, "key", 1).await, 0);
    assert!((2_800_000..=3_000_002).contains(&expiry(&slow)));
    assert_eq!((admitted(&total, "key", 1).await, expiry(&total)), (0, -1));
}

async fn a_full_server_can_still_refuse() {
    let server = Server::start(&[]);
    let store = server.store();
    let limiter = limiter(&store, "1/day");
    limiter.try_acquire("key", 1).await.unwrap();
    server.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!((admitted(&limiter, "key", 2).await, store.failures()), (0, 0));
}

async fn a_key_that_is_named_twice_must_have_enough_for_both() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    proxy.time.store(START, SeqCst);
    let limiter = limiter(&store, "10/s");
    let take = async |a, b| {
        let takes = [(&limiter, "x", a), (&limiter, "y", 1), (&limiter, "x", b)];
        match RedisLimiter::try_acquire_all(takes).await {
            Ok(statuses) => Ok(statuses.map(|status| status.remaining())),
            Err(RedisError::Denied(refused)) => Err((refused.index(), refused.retry_after())),
            Err(error) => panic!("{error}"),
        }
    };
    assert_eq!(take(6, 6).await, Err((2, None)));
    assert_eq!(take(3, 4).await, Ok([3, 9, 3]));
    assert_eq!(take(2, 2).await, Err((2, Some(Duration::from_millis(100)))));
}
