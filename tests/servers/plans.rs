//! Changes of quota by a reload or a change of plan. These call the layer with no socket.

use crate::layer_subject::Client;
use crate::{billed, quota, series};
use atomic_limiter::http::{Config, Headers, Limit, Limits};
use atomic_limiter::{Clock, Quota};
use futures_util::FutureExt;
use hyper::{Request, Response};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};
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

#[test]
fn at_the_cap_a_newcomer_with_a_total_replaces_a_rates_key_and_never_a_totals() {
    let limit = per_user(quota("1/day")).quota_of(|request| request.header("plan")?.parse().ok());
    let limit = limit.cost(|request| request.header("cost").unwrap().parse().unwrap());
    let config = Config::new().limit(limit).headers(Headers::XRateLimit).clock(Clock::manual());
    let limits = Limits::new(config.max_keys(3)).unwrap();
    let passes = |key, plan| respond(&limits, key, plan, 1).status() == 200;
    assert!(passes("ann", "9 total") && passes("bea", "9/day") && passes("cy", "9/day"));
    assert!(passes("di", "9 total") && passes("ed", "9 total"));
    assert!(!passes("flo", "9 total") && !passes("gus", "9/day"));
    assert_eq!(["ann", "di", "ed"].map(|key| left(&limits, key, "9 total")), [8; 3]);
}

/// One of four ways in which a reload can change a client's quota.
fn reloaded(quota: Quota, way: u64, reloads: u64) -> Limit {
    let other = billed::budget(Quota::per_second(1_000), false);
    match way {
        0 | 1 => billed::budget(quota, way == 0),
        2 => other.plan("pro", quota, ["acme"]),
        _ if reloads.is_multiple_of(3) => {
            billed::budget(quota, false).plan("0", Quota::total(1), [])
        }
        _ => other.plan(reloads.to_string(), quota, ["acme"]),
    }
}

#[test]
fn requests_in_flight_through_reloads_get_the_models_answers() {
    for seed in 0..series::seeds(240) {
        let (clock, reloads) = (Clock::manual_at(UNIX_EPOCH + series::START), Cell::new(0));
        let for_config = clock.clone();
        let config = move |quota| {
            reloads.set(reloads.get() + 1);
            billed::config(reloaded(quota, seed % 7 % 4, reloads.get())).clock(for_config.clone())
        };
        let client = |quota| {
            let wait = move |time, _: Option<&mut Limits>| clock.advance(time);
            let mut client = Client::new(config(quota), quota, Some(Box::new(config)), wait);
            // A late charge puts a full key on the request's own plan, which a reload may have replaced. When
            // that happens depends on the sweeps.
            if seed % 7 % 4 > 1 {
                client.calls = series::Calls::RequestsThatNeverEnd;
            }
            client
        };
        series::check(seed, client).now_or_never().unwrap();
    }
}

#[test]
fn requests_that_name_their_quota_get_the_models_answers_through_restarts() {
    for seed in 0..series::seeds(400) {
        let mut date = UNIX_EPOCH + series::START;
        let mut clock = Clock::manual_at(date);
        let config = |clock: &Clock| billed::config(billed::by_plan()).clock(clock.clone());
        let first = config(&clock);
        let wait = move |time, limits: Option<&mut Limits>| {
            date += time;
            let Some(limits) = limits else { return clock.advance(time) };
            clock = Clock::manual_at(date);
            let saved = std::mem::replace(limits, Limits::new(config(&clock)).unwrap()).save();
            limits.restore(&saved.unwrap()).unwrap();
        };
        series::check(seed, |quota| Client::new(first, quota, None, wait)).now_or_never().unwrap();
    }
}

/// Commit 34b94ff wrote the snapshot, ten minutes after its limits were made. The file may never change.
#[test]
fn every_client_keeps_its_use_and_its_edges_through_a_released_snapshot_and_an_idle_one() {
    let start = |minutes: u64| {
        let clock =
            Clock::manual_at(UNIX_EPOCH + Duration::from_secs(1_800_000_000 + 60 * minutes));
        let limit = per_user(quota("5/h fixed window"))
            .plan("pro", quota("50/day fixed window"), ["ann"])
            .quota_of(|request| request.header("plan")?.parse().ok());
        let config = config(limit, &clock).limit(Limit::global("all", quota("100/month")));
        Limits::new(config).unwrap()
    };
    let check = |limits: &Limits, left: [u64; 3], minutes: [u64; 3]| {
        let clients = [("ann", ""), ("bob", ""), ("cal", "9/2h fixed window")];
        let state = clients.map(|(key, plan)| {
            let response = respond(limits, key, plan, 1);
            ["x-ratelimit-remaining", "x-ratelimit-reset"]
                .map(|name| response.headers()[name].to_str().unwrap().parse::<u64>().unwrap())
        });
        assert_eq!((state.map(|it| it[0]), state.map(|it| it[1] / 60)), (left, minutes));
    };
    let limits = start(25);
    limits.restore(include_bytes!("../released/limits.snapshot")).unwrap();
    assert_eq!(limits.status("all", "").now_or_never().unwrap().unwrap().remaining(), 87);
    check(&limits, [42, 2, 4], [1_415, 35, 95]);

    let limits = start(25);
    limits.restore(&start(0).save().unwrap()).unwrap();
    check(&limits, [49, 4, 8], [1_415, 35, 95]);
}
