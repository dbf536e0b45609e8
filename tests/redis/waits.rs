//! Waiting across replicas. Where a test stops the server's clock, it reads the line from retry times.

use crate::client::eventually;
use crate::proxy::Proxy;
use crate::{PATIENT, Server, admitted, limiter, poll_once};
use atomic_limiter::http::{Config, Limit, Limits};
use atomic_limiter::{Outage, Reason, RedisError, RedisLimiter, RedisStore, Status};
use futures_util::future::join_all;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use tower::{Layer, ServiceExt};

/// This is 08:00 on 15 January 2027.
const START: u64 = 1_800_000_000_000_000;
const HOUR: Duration = Duration::from_secs(3_600);

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        callers_of_three_replicas_pass_in_order_at_the_rate_for_two_calls_each,
        each_shape_books_the_times_that_a_caller_who_polls_would_get,
        a_deadline_that_cannot_be_met_fails_at_once_and_costs_nothing,
        a_large_take_is_not_starved_by_small_ones,
        a_dropped_place_goes_to_one_later_caller,
        dropped_places_never_put_more_callers_in_a_stretch_than_the_quota_allows,
        callers_who_keep_giving_up_still_use_the_rate,
        a_charge_delays_later_waiters,
        a_pause_holds_a_waiter_and_a_resume_lets_it_go,
        a_lower_quota_slows_waiters_and_a_higher_one_refuses_none,
        waiters_pass_through_an_outage_and_a_restart,
        waiters_in_an_outage_take_turns_here_and_go_back_to_redis,
        waiters_that_were_not_polled_do_not_all_go_at_once,
        a_wait_needs_no_runtime_and_works_with_a_lease,
        four_replicas_delay_a_flood_and_refuse_nobody_who_waited,
        requests_wait_for_two_limits,
        a_lower_quota_outlasts_a_bucket_that_is_full_again,
        a_wait_that_is_dropped_at_its_turn_gives_no_place_twice,
        the_line_of_a_replica_that_has_gone_ends_and_the_others_move_up,
        waits_that_are_dropped_in_a_stall_leave_the_line_afterwards,
        a_waiter_that_loses_its_line_is_not_refused_for_the_newcomers_ahead,
        waiters_keep_to_their_replicas_part_in_an_outage,
    ]
}

type Waiter<'a> = Pin<Box<dyn Future<Output = Result<Status, RedisError>> + Send + 'a>>;

/// A waiter that Redis has answered.
async fn booked<'a>(limiter: &'a RedisLimiter, n: u64, timeout: Duration) -> Waiter<'a> {
    let mut waiter: Waiter<'a> = Box::pin(limiter.acquire_timeout("key", n, timeout));
    assert!(is_booked(limiter, &mut waiter).await);
    waiter
}

/// Calls are answered in order, so the waiter has its answer once a later look has.
async fn is_booked(limiter: &RedisLimiter, waiter: &mut Waiter<'_>) -> bool {
    if poll_once(waiter).is_some() {
        return false;
    }
    limiter.status("key").await.unwrap();
    poll_once(waiter).is_none()
}

async fn stopped_clock(server: &Server) -> (Arc<Proxy>, RedisStore) {
    let (proxy, store) = Proxy::start(server.port).await;
    proxy.time.store(START, SeqCst);
    (proxy, store)
}

async fn retry_after(limiter: &RedisLimiter, n: u64) -> Duration {
    match limiter.try_acquire("key", n).await {
        Err(RedisError::Denied(denied)) => denied.retry_after().unwrap(),
        other => panic!("{other:?}"),
    }
}

async fn callers_of_three_replicas_pass_in_order_at_the_rate_for_two_calls_each() {
    let server = Server::start(&[]);
    let fleet = [(); 3].map(|()| limiter(&server.store(), "10/s burst 1"));
    for replica in &fleet {
        replica.status("key").await.unwrap();
    }
    let start = Instant::now();
    fleet[0].charge("key", 2).await.unwrap();
    let before = server.scripts_run();
    let callers = (0..12).map(async |turn| {
        tokio::time::sleep(Duration::from_millis(40) * turn).await;
        let came = Instant::now();
        let status = fleet[turn as usize % 3].acquire("key", 1).await.unwrap();
        assert!(!status.waited().is_zero() && status.waited() <= came.elapsed());
        start.elapsed()
    });
    let times = join_all(callers).await;
    assert!(server.scripts_run() - before <= 24);
    let mut sorted = times.clone();
    sorted.sort();
    for (turn, time) in sorted.iter().enumerate() {
        assert!(*time >= Duration::from_millis(100) * (turn as u32 + 2), "{times:?}");
    }
    assert!(times[0] < times[6] && times[6] < times[11], "{times:?}");
}

/// The reference is a second key, whose one caller moves the clock on to each retry time.
async fn each_shape_books_the_times_that_a_caller_who_polls_would_get() {
    let mut random = fastrand::Rng::with_seed(25);
    for quota in [
        "7/h burst 5",
        "5/h fixed window",
        "2/h burst 5 fixed window",
        "5/h sliding window",
        "5/month on day 31",
    ] {
        let [server, other] = [(); 2].map(|()| Server::start(&[]));
        let (_, store) = stopped_clock(&server).await;
        let (clock, other_store) = stopped_clock(&other).await;
        let [line, reference] = [&store, &other_store].map(|store| limiter(store, quota));
        line.try_acquire("key", 5).await.unwrap();
        reference.try_acquire("key", 5).await.unwrap();
        let mut waiters = Vec::new();
        for _ in 0..30 {
            let n = random.u64(1..=5);
            let told = retry_after(&line, n).await;
            if let Err(RedisError::Denied(denied)) = reference.try_acquire("key", n).await {
                let wait = denied.retry_after().unwrap().as_nanos().div_ceil(1_000);
                clock.time.fetch_add(wait as u64, SeqCst);
                reference.try_acquire("key", n).await.unwrap();
            }
            assert_eq!(
                told.as_nanos().div_ceil(1_000) as u64,
                clock.time.load(SeqCst) - START,
                "{quota}"
            );
            let just_short = line.acquire_timeout("key", n, told - Duration::from_micros(1)).await;
            assert!(matches!(just_short, Err(RedisError::Denied(_))), "{quota}");
            waiters.push(booked(&line, n, told + Duration::from_micros(1)).await);
        }
        drop(waiters);
        line.reset("other").await.unwrap();
        assert!(retry_after(&line, 1).await <= 17 * 24 * HOUR, "{quota}");
    }
}

async fn a_deadline_that_cannot_be_met_fails_at_once_and_costs_nothing() {
    let server = Server::start(&[]);
    let (_proxy, store) = stopped_clock(&server).await;
    let api = limiter(&store, "1/h");
    assert!(api.acquire("key", 1).await.unwrap().waited().is_zero());
    let _first = booked(&api, 1, HOUR).await;
    let reason = |outcome| match outcome {
        Err::<Status, _>(RedisError::<atomic_limiter::Denied>::Denied(it)) => {
            (it.reason(), it.retry_after())
        }
        other => panic!("{other:?}"),
    };
    for _ in 0..3 {
        let late = api.acquire_timeout("key", 1, HOUR).await;
        assert_eq!(reason(late), (Reason::TooSoon, Some(2 * HOUR)));
    }
    assert_eq!(reason(api.acquire("key", 2).await), (Reason::AboveBurst, None));
    assert_eq!(reason(api.acquire("key", u64::MAX).await), (Reason::AboveBurst, None));
    let stock = RedisLimiter::new(&store, "stock", "1 total".parse().unwrap()).unwrap();
    stock.acquire("key", 1).await.unwrap();
    assert_eq!(reason(stock.acquire("key", 1).await), (Reason::Spent, None));
}

async fn a_large_take_is_not_starved_by_small_ones() {
    let server = Server::start(&[]);
    let [large, small] = [(); 2].map(|()| limiter(&server.store(), "100/s burst 50"));
    large.try_acquire("key", 50).await.unwrap();
    let flood = async {
        loop {
            admitted(&small, "key", 1).await;
        }
    };
    tokio::select! {
        outcome = large.acquire_timeout("key", 50, Duration::from_secs(1)) => assert!(outcome.is_ok()),
        () = flood => {}
    }
}

async fn a_dropped_place_goes_to_one_later_caller() {
    let server = Server::start(&[]);
    let (_proxy, store) = stopped_clock(&server).await;
    for quota in ["1/h", "1/h fixed window"] {
        let api = limiter(&store, quota);
        api.reset("key").await.unwrap();
        api.try_acquire("key", 1).await.unwrap();
        let mut line = Vec::new();
        for _ in 0..4 {
            line.push(booked(&api, 1, 9 * HOUR).await);
        }
        drop(line.remove(1));
        assert_eq!(retry_after(&api, 1).await, 5 * HOUR);
        assert!(api.acquire_timeout("key", 1, HOUR).await.is_err());
        line.insert(1, booked(&api, 1, 2 * HOUR).await);
        assert!(api.acquire_timeout("key", 1, 4 * HOUR).await.is_err());
        drop(line.pop());
        assert_eq!(retry_after(&api, 1).await, 4 * HOUR);
        drop(line);
        assert_eq!(retry_after(&api, 1).await, HOUR);
    }
}

/// A waiter's time is the shortest deadline that it is booked with.
async fn dropped_places_never_put_more_callers_in_a_stretch_than_the_quota_allows() {
    let mut random = fastrand::Rng::with_seed(7);
    for (quota, stretch) in [("4/4h", 0), ("4/4h fixed window", 4), ("4/20h sliding window", 20)] {
        let server = Server::start(&[]);
        let (_proxy, store) = stopped_clock(&server).await;
        let api = limiter(&store, quota);
        api.try_acquire("key", 4).await.unwrap();
        let mut line: Vec<(u64, u64, Option<Waiter<'_>>)> = vec![(0, 4, None)];
        for _ in 0..60 {
            if line.len() > 5 && random.bool() {
                drop(line.remove(random.usize(1..line.len())));
                continue;
            }
            let n = random.u64(1..=4);
            for hours in (1..).filter(|hours| stretch != 20 || hours % 21 == 0) {
                let mut waiter: Waiter<'_> = Box::pin(api.acquire_timeout("key", n, HOUR * hours));
                if is_booked(&api, &mut waiter).await {
                    line.push((hours.into(), n, Some(waiter)));
                    break;
                }
            }
            for (from, to) in line.iter().flat_map(|a| line.iter().map(|b| (a.0, b.0))) {
                let passed = line.iter().filter(|it| (from..=to).contains(&it.0)).map(|it| it.1);
                let windows = to.saturating_sub(from).checked_div(stretch);
                let most = 4 + windows.map_or(to.saturating_sub(from), |windows| 4 * windows);
                assert!(passed.sum::<u64>() <= most, "{quota}, from hour {from} to {to}");
            }
        }
    }
}

/// Each round, forty callers come and the forty of the round before give up. Without the gaps that those leave, the
/// line would run away and nobody's turn would ever be near.
async fn callers_who_keep_giving_up_still_use_the_rate() {
    let server = Server::start(&[]);
    let (_proxy, store) = stopped_clock(&server).await;
    let api = limiter(&store, "7/h burst 9");
    api.try_acquire("key", 9).await.unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    let mut line = std::collections::VecDeque::new();
    for _ in 0..600 {
        line.push_back(booked(&api, random.u64(1..=9), Duration::MAX).await);
        if line.len() > 40 {
            line.pop_front();
        }
    }
    assert!(retry_after(&api, 1).await < 60 * HOUR);
}

async fn a_charge_delays_later_waiters() {
    let server = Server::start(&[]);
    let (_proxy, store) = stopped_clock(&server).await;
    let api = limiter(&store, "1/h burst 5");
    api.try_acquire("key", 5).await.unwrap();
    let _first = booked(&api, 1, HOUR).await;
    api.charge("key", 3).await.unwrap();
    assert_eq!(retry_after(&api, 1).await, 5 * HOUR);
    api.refund("key", 2).await.unwrap();
    assert_eq!((retry_after(&api, 1).await, api.acquire_up_to("key", 5).await), (3 * HOUR, Ok(0)));
}

async fn a_pause_holds_a_waiter_and_a_resume_lets_it_go() {
    let server = Server::start(&[]);
    for quota in ["2/s burst 1", "unlimited"] {
        let [api, other] = [(); 2].map(|()| limiter(&server.store(), quota));
        let start = Instant::now();
        other.pause_for("key", Duration::from_millis(500)).await.unwrap();
        let mut patient = booked(&api, 1, Duration::MAX).await;
        let hurried = booked(&api, 1, Duration::from_secs(60)).await;
        other.pause_for("key", HOUR).await.unwrap();
        let refused = tokio::select! {
            outcome = hurried => outcome,
            outcome = &mut patient => panic!("{outcome:?}"),
        };
        assert!(matches!(refused, Err(RedisError::Denied(it)) if it.reason() == Reason::Paused));
        assert!(start.elapsed() >= Duration::from_millis(500));
        assert!(tokio::time::timeout(Duration::from_millis(300), &mut patient).await.is_err());
        api.resume("key").await.unwrap();
        patient.await.unwrap();
    }
}

async fn a_lower_quota_slows_waiters_and_a_higher_one_refuses_none() {
    let server = Server::start(&[]);
    let (_proxy, store) = stopped_clock(&server).await;
    let api = limiter(&store, "2/s burst 1");
    for (quota, passes) in [("3/s burst 1", true), ("1/h", false)] {
        api.reset("key").await.unwrap();
        api.try_acquire("key", 1).await.unwrap();
        let waiter = booked(&api, 1, Duration::from_millis(500)).await;
        let changed = api.with_quota(quota.parse().unwrap()).unwrap();
        let told = retry_after(&changed, 1).await;
        assert_eq!(told.as_millis(), if passes { 833 } else { 3_600_000 });
        assert_eq!(waiter.await.is_ok(), passes);
    }
}

async fn waiters_pass_through_an_outage_and_a_restart() {
    for (outage, restarts) in
        [(Outage::Local, false), (Outage::Refuse, false), (Outage::Refuse, true)]
    {
        let mut server = Server::start(&[]);
        let store = server.store().on_outage(outage);
        let api = limiter(&store, "2/s burst 1");
        let start = Instant::now();
        api.try_acquire("key", 1).await.unwrap();
        let mut waiters = Vec::new();
        for _ in 0..3 {
            waiters.push(booked(&api, 1, Duration::from_millis(1_500)).await);
        }
        if restarts {
            server.restart()
        } else {
            server.kill()
        }
        assert!(join_all(waiters).await.iter().all(Result::is_ok));
        assert!(start.elapsed() >= Duration::from_millis(1_500));
    }
}

async fn waiters_in_an_outage_take_turns_here_and_go_back_to_redis() {
    let mut server = Server::start(&[]);
    let store = server.store();
    let [quick, slow] = [("quick", "20/s burst 1"), ("slow", "1/h burst 1")]
        .map(|(name, quota)| RedisLimiter::new(&store, name, quota.parse().unwrap()).unwrap());
    slow.try_acquire("key", 1).await.unwrap();
    server.kill();
    let start = Instant::now();
    assert!(join_all((0..6).map(|_| quick.acquire("key", 1))).await.iter().all(Result::is_ok));
    assert!(start.elapsed() >= Duration::from_millis(250));
    assert!(matches!(slow.acquire_timeout("key", 1, PATIENT).await, Err(RedisError::Denied(_))));
    let mut waiter = Box::pin(slow.acquire("key", 1));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut waiter).await.is_err());
    server.restart();
    eventually(async || slow.status("key").await.unwrap().remaining() == 1).await;
    waiter.await.unwrap();
    assert_eq!(server.run::<u8>(&["EXISTS", &slow.redis_key("key")]), 1);
}

async fn waiters_that_were_not_polled_do_not_all_go_at_once() {
    let server = Server::start(&[]);
    let api = limiter(&server.store(), "10/s burst 1");
    api.charge("key", 2).await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..5 {
        waiters.push(booked(&api, 1, PATIENT).await);
    }
    // These do not even read their first answers.
    for _ in 0..5 {
        waiters.push(Box::pin(api.acquire_timeout("key", 1, PATIENT)));
        assert!(poll_once(waiters.last_mut().unwrap()).is_none());
    }
    tokio::time::sleep(Duration::from_millis(2_500)).await;
    let start = Instant::now();
    let times =
        join_all(waiters.into_iter().map(async |it| it.await.map(|_| start.elapsed()).unwrap()));
    let mut times = times.await;
    times.sort();
    assert!(
        (0..10).all(|turn| times[turn] >= Duration::from_millis(100) * turn as u32),
        "{times:?}"
    );
}

async fn a_wait_needs_no_runtime_and_works_with_a_lease() {
    let server = Server::start(&[]);
    let api = limiter(&server.store(), "2000/s burst 200").leased();
    let start = Instant::now();
    let waits = async move { join_all((0..1_200).map(|_| api.acquire("key", 1))).await };
    let outcomes = std::thread::spawn(|| futures_executor::block_on(waits)).join().unwrap();
    assert!(outcomes.iter().all(Result::is_ok) && start.elapsed() >= Duration::from_millis(500));
}

/// The status of a request.
async fn call(limits: Limits, path: &'static str) -> u16 {
    let app = tower::service_fn(async |_| Ok::<_, ()>(hyper::Response::new(String::new())));
    let request = hyper::Request::get(path).body(()).unwrap();
    limits.layer(app).oneshot(request).await.unwrap().status().as_u16()
}

/// The clock stands still, so a burst and the delay's worth of tokens are booked. One that a busy machine polls late
/// waits again, and its place can go to one more.
async fn four_replicas_delay_a_flood_and_refuse_nobody_who_waited() {
    let server = Server::start(&[]);
    let mut requests = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let (_, store) = stopped_clock(&server).await;
        let limit = Limit::global("all", "1000/s burst 100".parse().unwrap());
        let config = Config::new().limit(limit.max_delay(Duration::from_secs(6))).redis(store);
        let limits = Limits::new(config).unwrap();
        (0..5_000).for_each(|_| _ = requests.spawn(call(limits.clone(), "/")));
    }
    let statuses = requests.join_all().await;
    let passed = statuses.iter().filter(|status| **status == 200).count();
    assert!((6_100..=12_100).contains(&passed), "{passed}");
}

async fn requests_wait_for_two_limits() {
    let server = Server::start(&[]);
    two_limits_delay_and_refuse_nobody(server.store()).await;
}

pub async fn two_limits_delay_and_refuse_nobody(store: RedisStore) {
    let own = Limit::per_key("own", "20/s burst 1".parse().unwrap(), |it| Some(it.path().into()));
    let shared = Limit::global("shared", "40/s burst 1".parse().unwrap());
    let stock = Limit::global("stock", "30 total".parse().unwrap());
    let config = Config::new().limit(own.max_delay(PATIENT)).limit(shared.max_delay(PATIENT));
    let limits = Limits::new(config.limit(stock).redis(store)).unwrap();
    let start = Instant::now();
    let requests = (0..24).map(|turn| call(limits.clone(), ["/a", "/b", "/c"][turn / 8]));
    assert_eq!(join_all(requests).await, [200; 24]);
    assert!(start.elapsed() >= Duration::from_millis(23 * 25));
    assert_eq!(limits.status("stock", "").await.unwrap().remaining(), 6);
}

async fn a_lower_quota_outlasts_a_bucket_that_is_full_again() {
    let server = Server::start(&[]);
    for (quota, lower) in
        [("10/s", "2/s"), ("10/s burst 3", "0/s"), ("3/s fixed window", "1/s fixed window")]
    {
        let (proxy, store) = stopped_clock(&server).await;
        let api = limiter(&store, quota);
        api.reset("key").await.unwrap();
        api.acquire_up_to("key", 10).await.unwrap();
        let waiter = booked(&api, 3, PATIENT).await;
        let _ = api.with_quota(lower.parse().unwrap()).unwrap().try_acquire("key", 0).await;
        proxy.time.fetch_add(2_000_000, SeqCst);
        let outcome = waiter.await;
        assert!(
            matches!(outcome, Err(RedisError::Denied(it)) if it.reason() == Reason::AboveBurst),
            "{quota}"
        );
    }
}

async fn a_wait_that_is_dropped_at_its_turn_gives_no_place_twice() {
    let server = Server::start(&[]);
    let (_proxy, store) = stopped_clock(&server).await;
    let api = limiter(&store, "2/s burst 1");
    api.try_acquire("key", 1).await.unwrap();
    let mut first = booked(&api, 1, PATIENT).await;
    let _second = booked(&api, 1, PATIENT).await;
    tokio::time::sleep(Duration::from_millis(550)).await;
    let _ = poll_once(&mut first);
    api.status("key").await.unwrap();
    drop(first);
    assert_eq!(retry_after(&api, 1).await, Duration::from_millis(1_500));
}

async fn the_line_of_a_replica_that_has_gone_ends_and_the_others_move_up() {
    let server = Server::start(&[]);
    let (gone_clock, gone_store) = stopped_clock(&server).await;
    let (clock, store) = stopped_clock(&server).await;
    let [gone, api] = [&gone_store, &store].map(|store| limiter(store, "4/min burst 1"));
    gone.try_acquire("key", 1).await.unwrap();
    let mut ghosts = Vec::new();
    for _ in 0..100 {
        ghosts.push(booked(&gone, 1, HOUR).await);
    }
    let waiter = booked(&api, 1, HOUR).await;
    for clock in [&gone_clock, &clock] {
        clock.time.store(START + 9_000_000, SeqCst);
    }
    tokio::time::sleep(Duration::from_secs(5)).await;
    gone_clock.port.store(crate::redis_server::free_port(), SeqCst);
    server.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    clock.time.store(START + 18_000_000, SeqCst);
    assert!(retry_after(&api, 1).await > Duration::from_secs(1_500));
    clock.time.store(START + 19_000_000, SeqCst);
    waiter.await.unwrap();
}

async fn waits_that_are_dropped_in_a_stall_leave_the_line_afterwards() {
    let server = Server::start(&[]);
    let api = limiter(
        &server.store().timeout(Duration::from_millis(300)).on_outage(Outage::Refuse),
        "1/h",
    );
    eventually(async || api.charge("key", 0).await.is_ok()).await;
    api.try_acquire("key", 1).await.unwrap();
    let _kept = booked(&api, 1, Duration::MAX).await;
    let mut dropped = Vec::new();
    for _ in 0..20 {
        dropped.push(booked(&api, 1, Duration::MAX).await);
    }
    server.signal("STOP");
    assert!(api.status("key").await.is_err());
    drop(dropped);
    tokio::time::sleep(Duration::from_millis(500)).await;
    server.signal("CONT");
    let other = limiter(&server.store(), "1/h");
    eventually(async || retry_after(&other, 1).await <= 2 * HOUR).await;
}

async fn a_waiter_that_loses_its_line_is_not_refused_for_the_newcomers_ahead() {
    let server = Server::start(&[]);
    let (_proxy, store) = stopped_clock(&server).await;
    let api = limiter(&store, "4/s burst 1");
    let fill_line = async || {
        api.try_acquire("key", 1).await.unwrap();
        let second = Duration::from_secs(1);
        join_all((0..4).map(|_| booked(&api, 1, second))).await
    };
    let waiters = fill_line().await;
    server.run::<()>(&["FLUSHALL"]);
    let _newcomers = fill_line().await;
    assert!(join_all(waiters).await.iter().all(Result::is_ok));
}

async fn waiters_keep_to_their_replicas_part_in_an_outage() {
    let mut server = Server::start(&[]);
    let api = limiter(&server.store().replicas(3), "12/s burst 3");
    let start = Instant::now();
    api.charge("key", 6).await.unwrap();
    let waiters = join_all((0..8).map(|_| booked(&api, 1, Duration::from_secs(1)))).await;
    server.kill();
    assert!(join_all(waiters).await.iter().all(Result::is_ok));
    assert!(start.elapsed() >= Duration::from_secs(2));
}
