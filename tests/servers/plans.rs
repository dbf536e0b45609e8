//! Changes of quota by a reload or a change of plan. These call the layer with no socket.

#[path = "../support/changes.rs"]
mod rule;

use crate::quota;
use atomic_limiter::http::{Config, Headers, Limit, Limits};
use atomic_limiter::{Clock, Quota};
use futures_util::FutureExt;
use hyper::{Request, Response};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use tower::{Layer, Service};

pub fn respond(limits: &Limits, key: &str, plan: &str, cost: u64) -> Response<()> {
    let app = tower::service_fn(async |_| Ok::<_, ()>(Response::new(String::new())));
    let request = Request::get("/").header("key", key).header("plan", plan).header("cost", cost);
    let mut service = limits.layer(app).with_peer(([192, 0, 2, 1], 1).into());
    service.call(request.body(()).unwrap()).now_or_never().unwrap().unwrap().map(drop)
}

/// Whether a request passes, and the tokens then left.
pub fn call(limits: &Limits, key: &str, plan: &str, cost: u64) -> (bool, u64) {
    let response = respond(limits, key, plan, cost);
    let left = response.headers()["x-ratelimit-remaining"].to_str().unwrap().parse().unwrap();
    (response.status() == 200, left)
}

pub fn left(limits: &Limits, key: &str, plan: &str) -> u64 {
    call(limits, key, plan, u64::MAX).1
}

pub fn per_user(quota: Quota) -> Limit {
    Limit::per_key("user", quota, |request| request.header("key").map(String::from))
}

pub fn config(limit: Limit, clock: &Clock) -> Config {
    let limit = limit
        .cost(|request| request.header("cost").unwrap().parse().unwrap())
        .plan_of(|request, _| request.header("plan").map(String::from));
    Config::new().limit(limit).headers(Headers::XRateLimit).clock(clock.clone())
}

#[test]
fn a_key_that_is_delisted_and_listed_again_gets_nothing_back() {
    for base in [per_user(quota("10/day")), Limit::per_api_key("user", "key", quota("10/s"))] {
        let clock = Clock::manual();
        let listing = |keys: &[&str]| {
            config(base.clone().plan("pro", quota("1000/day"), keys.iter().copied()), &clock)
        };
        let limits = Limits::new(listing(&["ann"])).unwrap();
        assert_eq!(call(&limits, "ann", "", 990), (true, 10));
        limits.reload(listing(&[])).unwrap();
        clock.advance(Duration::from_secs(80));
        assert!((0..200).all(|_| left(&limits, "ann", "") == 10));
        limits.reload(listing(&["ann"])).unwrap();
        assert_eq!(left(&limits, "ann", ""), 10);
    }
}

#[test]
fn a_key_that_the_program_moves_to_another_plan_takes_its_bucket_along() {
    let limit = per_user(quota("5/day")).plan("pro", quota("1000/day"), []);
    let limits = Limits::new(config(limit, &Clock::manual())).unwrap();
    assert_eq!(call(&limits, "ann", "", 1), (true, 4));
    assert_eq!(call(&limits, "ann", "pro", 997), (true, 2));
    assert_eq!(["", "pro"].map(|plan| left(&limits, "ann", plan)), [2, 2]);
}

#[test]
fn a_slower_plan_counts_from_the_reload_and_not_from_the_next_request() {
    let clock = Clock::manual();
    let at = |text| config(per_user(quota("1/s")).plan("pro", quota(text), ["ann"]), &clock);
    let limits = Limits::new(at("5/3s")).unwrap();
    assert!(call(&limits, "ann", "", 5).0 && call(&limits, "bea", "pro", 5).0);
    limits.reload(at("5/day")).unwrap();
    clock.advance(Duration::from_secs(4));
    assert_eq!([left(&limits, "ann", ""), left(&limits, "bea", "pro")], [0, 0]);
}

#[test]
fn renaming_a_plan_under_load_forgets_no_take() {
    let keys: Vec<_> = (0..5_000).map(|key| key.to_string()).collect();
    let clock = Clock::manual();
    let named = |name: u8| {
        let listed = keys.iter().map(String::as_str);
        config(per_user(quota("1/day")).plan(name.to_string(), quota("9/day"), listed), &clock)
    };
    let (limits, done) = (Limits::new(named(0)).unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for name in (1..=200).take_while(|_| !done.load(SeqCst)) {
                limits.reload(named(name)).unwrap();
            }
        });
        let passed = (0..4).flat_map(|_| &keys).filter(|key| call(&limits, key, "", 1).0).count();
        done.store(true, SeqCst);
        assert_eq!(passed, 20_000);
    });
    assert!(keys.iter().all(|key| left(&limits, key, "") == 5));
}

#[test]
fn a_flood_of_strangers_leaves_a_plan_its_own_room() {
    let limit = per_user(quota("1/day")).plan("pro", quota("9/day"), []);
    let limits = Limits::new(config(limit, &Clock::manual()).max_keys(2)).unwrap();
    (0..2_000).for_each(|key| _ = call(&limits, &key.to_string(), "", 1));
    for key in ["ann", "bea", "past the cap"] {
        assert_eq!([8, 2].map(|cost| call(&limits, key, "pro", cost)), [(true, 1), (false, 1)]);
    }
}

/// Changes a client's quota by reloading it, in one of four ways.
struct Reloaded {
    limits: Limits,
    clock: Clock,
    way: u64,
    reloads: u64,
}

fn reloaded(quota: Quota, way: u64, reloads: u64, clock: &Clock) -> Config {
    let other = Quota::per_second(1_000);
    let limit = match way {
        0 => Limit::global("user", quota),
        1 => per_user(quota),
        2 => per_user(other).plan("pro", quota, []),
        _ if reloads.is_multiple_of(3) => per_user(quota).plan("0", other, []),
        _ => per_user(other).plan(reloads.to_string(), quota, ["ann"]),
    };
    config(limit, clock)
}

impl rule::Subject for Reloaded {
    async fn set_quota(&mut self, quota: Quota) {
        self.reloads += 1;
        self.limits.reload(reloaded(quota, self.way, self.reloads, &self.clock)).unwrap();
    }

    async fn advance(&mut self, milliseconds: u64) {
        self.clock.advance(Duration::from_millis(milliseconds));
        (0..130).for_each(|_| _ = left(&self.limits, "sweeps", ""));
    }

    async fn take(&mut self, n: u64) -> bool {
        n == 0 || call(&self.limits, "ann", "pro", n).0
    }

    async fn remaining(&mut self) -> u64 {
        left(&self.limits, "ann", "pro")
    }
}

#[test]
fn no_series_of_reloads_passes_more_than_the_largest_burst_and_the_highest_rate() {
    for seed in 0..120 {
        let (mut rng, clock, way) = (fastrand::Rng::with_seed(seed), Clock::manual(), seed % 4);
        let first = rule::random_quota(&mut rng, seed);
        let limits = Limits::new(reloaded(first, way, 0, &clock)).unwrap();
        let subject = Reloaded { limits, clock, way, reloads: 0 };
        rule::check_series(subject, first, &mut rng, seed).now_or_never().unwrap();
    }
}
