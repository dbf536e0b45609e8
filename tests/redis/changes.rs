//! Changes of quota, which in Redis are limiters of one name with different quotas.

#[path = "../support/changes.rs"]
mod rule;

use crate::proxy::Proxy;
use crate::{PATIENT, Server, admitted, limiter};
use atomic_limiter::{Quota, RedisError, RedisLimiter, RedisStore};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A midnight, in microseconds.
const START: u64 = 20_000 * DAY;
const DAY: u64 = 86_400_000_000;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_change_never_gives_back_what_was_used,
        no_series_of_changes_passes_more_than_the_largest_burst_and_the_highest_rate,
        a_refused_call_gives_its_key_the_new_expiry,
        a_full_server_can_still_refuse,
        a_key_that_is_named_twice_must_have_enough_for_both,
    ]
}

/// Runs as a user who has only the commands that 0.1.0 asked for. Every value that it leaves must be
/// one that the first release can read.
async fn a_change_never_gives_back_what_was_used() {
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
        ("to 1000/week; take 990; to 10/week; look; refund 5; to 1000/week", 10),
        ("to 1000/week; take 400; to 10/week; take 3; to 1500/week", 507),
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
            if let Some(value) = server.run::<Option<String>>(&["GET", &current.redis_key(script)])
            {
                let fields: Vec<u64> = value.split(' ').map(|it| it.parse().unwrap()).collect();
                assert!(
                    matches!(fields[..], [1, left, part, whole, _, top] if left < top && part < whole)
                );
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
    small.try_acquire("window", 10).await.unwrap();
    assert_eq!(large.status("window").await.unwrap().remaining(), 0);
    proxy.time.fetch_add(2 * DAY, SeqCst);
    small.try_acquire("window", 3).await.unwrap();
    assert_eq!(server.run::<u64>(&["GET", "px"]), DAY / 1_000 + 2);
    assert_eq!(large.status("window").await.unwrap().remaining(), 997);
}

struct Replica<'a> {
    store: &'a RedisStore,
    proxy: &'a Proxy,
    limiter: RedisLimiter,
    key: String,
}

impl rule::Subject for Replica<'_> {
    async fn set_quota(&mut self, quota: Quota) {
        self.limiter = RedisLimiter::new(self.store, "test", quota).unwrap();
    }

    async fn advance(&mut self, milliseconds: u64) {
        self.proxy.time.fetch_add(milliseconds * 1_000, SeqCst);
    }

    async fn take(&mut self, n: u64) -> bool {
        self.limiter.try_acquire(&self.key, n).await.is_ok()
    }

    async fn remaining(&mut self) -> u64 {
        self.limiter.status(&self.key).await.unwrap().remaining()
    }
}

async fn no_series_of_changes_passes_more_than_the_largest_burst_and_the_highest_rate() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for seed in 0..90 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let first = rule::random_quota(&mut rng, seed);
        let limiter = RedisLimiter::new(&store, "test", first).unwrap();
        proxy.time.store(START, SeqCst);
        let replica = Replica { store: &store, proxy: &proxy, limiter, key: seed.to_string() };
        rule::check_series(replica, first, &mut rng, seed).await;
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
