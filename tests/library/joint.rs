//! Waiting for several limits.

use crate::simulation::Simulation;
use crate::{ms, quota, race, seeds};
use atomic_limiter::{
    Bucket, Clock, Quota, RateLimiter, acquire_all, acquire_all_blocking,
    acquire_all_blocking_timeout, acquire_all_timeout, try_acquire_slice,
};
use std::sync::Mutex;
use std::time::Duration;

fn limiters<const N: usize>(quotas: [&str; N]) -> ([RateLimiter; N], Clock) {
    let clock = Clock::manual();
    (quotas.map(|text| RateLimiter::with_clock(quota(text), clock.clone())), clock)
}

async fn both(a: &RateLimiter, b: &RateLimiter) -> bool {
    acquire_all(&[(a, 1), (b, 1)]).await.is_ok()
}

/// Checks takes, each a time and a size, against the definition of the quota's shape.
fn assert_within(quota: Quota, takes: &[(Duration, u64)], leeway: Duration, context: &str) {
    let (period, count, burst) = (quota.period().unwrap(), quota.count(), quota.burst_size());
    let window = |time: Duration| time.as_nanos() / period.as_nanos();
    for (first, (start, _)) in takes.iter().enumerate() {
        let mut sum = 0;
        for (end, n) in &takes[first..] {
            let allowed = match *end - *start {
                span if quota.is_sliding_window() && span > period => break,
                _ if quota.is_fixed_window() && window(*start) < window(*end) => break,
                _ if quota.is_sliding_window() || quota.is_fixed_window() => burst,
                span => {
                    burst + ((span + leeway).as_nanos() * count as u128 / period.as_nanos()) as u64
                }
            };
            sum += n;
            assert!(sum <= allowed, "{context}: {sum} under {quota} from {start:?} to {end:?}");
        }
    }
}

#[test]
fn a_crowd_goes_in_order_at_the_whole_rate_and_every_limit_holds_at_release() {
    for (texts, last) in [
        (["10/s sliding window", "600/5min sliding window"], 661_950),
        (["10/s", "600/5min fixed window"], 628_900),
        (["10/s burst 1", "600/5min"], 450_000),
        (["10/s fixed window", "7/s burst 1"], 214_150),
    ] {
        let ([a, b], clock) = limiters(texts);
        let mut simulation = Simulation::new(&clock);
        (0..1_500).for_each(|task| {
            simulation.spawn(if task % 2 == 0 { both(&a, &b) } else { both(&b, &a) })
        });
        simulation.run_for(ms(700_000), ms(2));
        let times = simulation.finish_times();
        let overtaken = times.windows(2).position(|pair| pair[0] > pair[1]);
        assert_eq!(overtaken.map(|task| (task, times[task], times[task + 1])), None, "{texts:?}");
        assert!(times[1_499] <= ms(last + 200), "{texts:?}: {:?}", times[1_499]);
        assert!(simulation.polls < 20 * 1_500, "{texts:?}: {} polls", simulation.polls);
        let takes: Vec<_> = times.iter().map(|time| (*time, 1)).collect();
        [&a, &b].iter().for_each(|it| assert_within(it.quota(), &takes, ms(2), "a crowd"));
    }
}

const SHAPES: [&str; 5] =
    ["5/s", "7/s burst 3", "4/700ms fixed window", "3/s fixed window", "4/s sliding window"];

#[test]
fn callers_who_want_only_one_limit_cannot_starve_it() {
    for texts in SHAPES.into_iter().flat_map(|a| SHAPES.map(|b| [a, b])) {
        let ([a, b], clock) = limiters(texts);
        let mut simulation = Simulation::new(&clock);
        let greedy = || _ = (a.acquire_up_to(9), b.acquire_up_to(9));
        simulation.run_against(ms(333), ms(1), greedy);
        for _ in 0..3 {
            simulation.spawn(async { acquire_all(&[(&a, 3), (&b, 3)]).await.is_ok() });
        }
        simulation.run_against(ms(8_000), ms(1), greedy);
        assert!(simulation.is_idle(), "{texts:?}: {:?}", simulation.ends);
        assert!(simulation.finish_times().is_sorted());
    }
}

#[test]
fn a_crowd_that_waits_for_a_slow_limit_does_not_hold_up_a_shared_one() {
    for text in ["10/s", "10/s burst 1", "10/s fixed window", "10/s sliding window"] {
        let ([slow, shared, quick], clock) = limiters(["1/h", text, "100/s"]);
        slow.try_acquire(1).unwrap();
        let mut simulation = Simulation::new(&clock);
        (0..100).for_each(|_| simulation.spawn(both(&slow, &shared)));
        (0..20).for_each(|_| simulation.spawn(both(&quick, &shared)));
        (0..20).for_each(|_| simulation.spawn(async { shared.acquire(1).await.is_ok() }));
        simulation.run_for(ms(4_000), ms(1));
        assert!(simulation.ends[100..].iter().all(Option::is_some), "{text}");
        simulation.run_against(ms(3_596_000), ms(2), || _ = shared.acquire_up_to(10));
        assert_eq!(simulation.ends[0], Some((ms(3_600_000), true)), "{text}");
    }
}

#[test]
fn a_cancelled_or_refused_wait_costs_nothing() {
    for text in SHAPES {
        let ([a, b], clock) = limiters([text, "10/s burst 1"]);
        b.try_acquire(1).unwrap();
        let (mut simulation, before) = (Simulation::new(&clock), a.status());
        simulation.spawn(both(&a, &b));
        simulation.run_for(ms(50), ms(1));
        assert!(a.status().remaining() < before.remaining(), "{text} is held");
        simulation.cancel(0);
        let refused = acquire_all_blocking_timeout(&[(&a, 1), (&b, 1)], ms(49)).unwrap_err();
        assert_eq!((refused.index(), refused.retry_after()), (1, Some(ms(50))));
        assert_eq!(a.status().remaining(), before.remaining(), "{text}");
    }
}

#[test]
fn a_wait_that_cannot_end_well_is_refused_as_soon_as_that_is_clear() {
    let ([a, b, stock], clock) = limiters(["10/s", "1/s", "1 total"]);
    let refusal = |takes: &[(&dyn Bucket, u64)]| {
        let refused = acquire_all_blocking(takes).unwrap_err();
        assert_eq!(try_acquire_slice(takes), Err(refused));
        (refused.index(), refused.retry_after())
    };
    assert_eq!(refusal(&[(&b, 1), (&a, 11)]), (1, None));
    assert_eq!(refusal(&[(&a, 6), (&b, 1), (&a, 6)]), (2, None));
    assert_eq!(refusal(&[(&stock, 2), (&a, 1)]), (0, None));
    assert_eq!(acquire_all_blocking(&[]), Ok(Vec::new()));
    let statuses = acquire_all_blocking(&[(&a, 2), (&b, 1), (&a, 3)]).unwrap();
    assert_eq!(statuses.iter().map(|it| it.remaining()).collect::<Vec<_>>(), [5, 0, 5]);

    let mut simulation = Simulation::new(&clock);
    simulation.spawn(async { acquire_all(&[(&b, 1), (&a, 5)]).await.is_ok() });
    simulation
        .spawn(async { acquire_all_timeout(&[(&b, 1), (&stock, 1)], ms(2_000)).await.is_ok() });
    simulation.spawn(async { acquire_all_timeout(&[(&b, 1), (&a, 1)], ms(2_999)).await.is_ok() });
    simulation.run_for(ms(10), ms(1));
    a.set_quota(quota("4/s"));
    simulation.run_for(ms(2_000), ms(1));
    assert_eq!(
        simulation.ends,
        [(10, false), (1_000, true), (0, false)].map(|(at, ok)| Some((ms(at), ok)))
    );
}

#[test]
fn refunds_and_pauses_move_the_release() {
    let ([a, b], clock) = limiters(["1/min", "1/h"]);
    let (a, b) = (a.starting_with(0), b.starting_with(0));
    let mut simulation = Simulation::new(&clock);
    simulation.spawn(both(&a, &b));
    simulation.run_for(ms(1_000), ms(100));
    a.pause_for(ms(90_000));
    b.refund(1);
    simulation.run_for(ms(100_000), ms(100));
    simulation.spawn(both(&a, &b));
    a.reset();
    b.reset();
    simulation.settle();
    assert_eq!(simulation.finish_times(), [ms(91_000), ms(101_000)]);
}

#[test]
fn one_that_is_never_polled_delays_others_by_about_its_own_take() {
    for text in ["10/s burst 1", "10/s", "10/s fixed window", "10/s sliding window"] {
        let ([a, b], clock) = limiters([text, "20/s burst 1"]);
        b.try_acquire(1).unwrap();
        let mut simulation = Simulation::new(&clock);
        simulation.spawn(both(&a, &b));
        simulation.abandon(0);
        (0..9).for_each(|_| simulation.spawn(both(&a, &b)));
        simulation.run_for(ms(1_100), ms(1));
        assert!(simulation.is_idle(), "{text}: {:?}", simulation.ends);
    }
}

/// Callers come with random lists, some give up, limits are paused, and rivals take what they can.
#[test]
fn every_limit_holds_and_everyone_passes_whatever_the_mix() {
    for seed in 0..seeds(150) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (limits, clock) = limiters([(); 3].map(|()| SHAPES[rng.usize(..5)]));
        let logs: [Mutex<Vec<_>>; 3] = Default::default();
        let (limits, log) =
            (&limits, &|limit: usize, n| logs[limit].lock().unwrap().push((clock.now(), n)));
        let mut simulation = Simulation::new(&clock);
        simulation.rng = rng.fork();
        let (greed, mut rival_rng) = (rng.choice([0, 5, 1_000]).unwrap(), rng.fork());
        let mut rival = || {
            for limit in (0..3).filter(|_| rival_rng.u32(..1_000) < greed) {
                Some(limits[limit].acquire_up_to(2)).filter(|n| *n > 0).inspect(|n| log(limit, *n));
            }
        };
        for task in 0..25 {
            let mut takes: Vec<_> = (0..3).map(|limit| (limit, rng.u64(1..=3))).collect();
            rng.shuffle(&mut takes);
            takes.truncate(rng.usize(1..=3));
            simulation.spawn(async move {
                let list: Vec<_> =
                    takes.iter().map(|&(limit, n)| (&limits[limit] as &dyn Bucket, n)).collect();
                acquire_all(&list).await.unwrap();
                takes.iter().for_each(|&(limit, n)| log(limit, n));
                true
            });
            match rng.u8(..10) {
                0 => simulation.cancel(rng.usize(..=task)),
                1 => limits[rng.usize(..3)].pause_for(ms(rng.u64(..1_500))),
                _ => {}
            }
            simulation.run_against(ms(rng.u64(..400)), ms(1), &mut rival);
        }
        let mut seconds = 0..60;
        while !simulation.is_idle() {
            assert!(seconds.next().is_some(), "seed {seed}: {limits:?} {:?}", simulation.ends);
            simulation.run_against(ms(1_000), ms(1), &mut rival);
        }
        assert!(simulation.polls < 1_500, "seed {seed}: {} polls", simulation.polls);
        for (limit, takes) in limits.iter().zip(&logs) {
            assert_within(limit.quota(), &takes.lock().unwrap(), ms(5), &format!("seed {seed}"));
        }
    }
}

#[test]
fn threads_that_list_the_limits_in_opposite_orders_all_get_through() {
    let [a, b] = ["2000/s burst 1", "3000/s burst 1"].map(|text| RateLimiter::new(quota(text)));
    let start = std::time::Instant::now();
    let passed = race(6, |thread| {
        let (a, b) = if thread % 2 == 0 { (&a, &b) } else { (&b, &a) };
        (0..50).filter(|_| acquire_all_blocking(&[(a, 1), (b, 1)]).is_ok()).count()
    });
    assert!(passed == 300 && start.elapsed() > ms(140));
}

#[cfg(feature = "keyed")]
#[tokio::test(start_paused = true)]
async fn keys_and_limiters_mix_in_a_spawned_task() {
    #[derive(Clone, PartialEq, Eq)]
    struct Alike(u8);
    impl std::hash::Hash for Alike {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }
    let task = tokio::spawn(async {
        let hosts = atomic_limiter::KeyedLimiter::with_clock(quota("1/s"), Clock::tokio());
        let shared = std::sync::Arc::new(RateLimiter::with_clock(quota("1/2s"), Clock::tokio()));
        let start = tokio::time::Instant::now();
        for _ in 0..3 {
            acquire_all(&[(&hosts.key(&Alike(1)), 1), (&hosts.key(&Alike(2)), 1), (&shared, 1)])
                .await
                .unwrap();
        }
        (start.elapsed(), hosts.len())
    });
    assert_eq!(task.await.unwrap(), (ms(4_000), 2));
}

/// Each user queues all its calls before the next one does, and the shared limit has just room for them all.
#[cfg(feature = "keyed")]
#[test]
fn users_who_wait_for_their_own_limits_leave_no_shared_token_unused() {
    for (own, shared, stagger, last) in [
        ("10/s sliding window", "100/s sliding window", 0, 4_200),
        ("10/s sliding window", "100/s sliding window", 73, 4_900),
        ("10/s fixed window", "100/s fixed window", 0, 4_000),
        ("100/s burst 1", "1000/s burst 1", 0, 499),
    ] {
        let ([shared], clock) = limiters([shared]);
        let users = atomic_limiter::KeyedLimiter::<u32>::with_clock(quota(own), clock.clone());
        let (users, shared, mut simulation) = (&users, &shared, Simulation::new(&clock));
        for user in 0..10 {
            for _ in 0..50 {
                simulation.spawn(async move {
                    acquire_all(&[(&users.key(&user), 1), (shared, 1)]).await.is_ok()
                });
            }
            simulation.run_for(ms(stagger), ms(1));
        }
        simulation.run_for(ms(10_000), ms(1));
        let end = simulation.finish_times().into_iter().max().unwrap();
        assert!(end <= ms(last), "{own}, {stagger} ms apart: {end:?}");
        assert!(simulation.polls < 100 * 500, "{own}: {} polls", simulation.polls);
    }
}

/// The polls for each of a crowd that waits on a few or many keys and on a shared limit, and when the last passes.
#[cfg(feature = "keyed")]
fn crowd(own: &str, shared: &str, keys: u32, waiters: u32) -> (f64, Duration) {
    let ([shared], clock) = limiters([shared]);
    let users = atomic_limiter::KeyedLimiter::<u32>::with_clock(quota(own), clock.clone());
    let (users, shared) = (&users, &shared);
    let mut simulation = Simulation::new(&clock);
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..waiters {
        let user = rng.u32(..keys);
        simulation.spawn(async move {
            acquire_all(&[(&users.key(&user), 1), (shared, 1)]).await.is_ok()
        });
    }
    while !simulation.is_idle() {
        simulation.run_for(ms(1_000), ms(1));
    }
    (
        simulation.polls as f64 / f64::from(waiters),
        simulation.finish_times().into_iter().max().unwrap(),
    )
}

#[cfg(feature = "keyed")]
#[test]
fn each_of_a_crowd_is_polled_a_few_times_however_long_the_lines() {
    for (own, shared, keys, last) in [
        ("100/s", "150/s", 1, 99_000),
        ("150/s", "100/s", 1, 99_000),
        ("10/s", "100/s", 20, 99_000),
        ("10/s burst 1", "100/s burst 1", 10, 105_000),
        ("10/s", "100/s sliding window", 10, 107_000),
        ("100/s", "600/10s fixed window", 1, 163_000),
        ("100/s sliding window", "600/10s sliding window", 1, 171_150),
        ("50/5s sliding window", "100/s sliding window", 10, 110_000),
    ] {
        let (polls, end) = crowd(own, shared, keys, 10_000);
        assert!(polls < 7.0 && end <= ms(last), "{own} and {shared}: {polls} polls, {end:?}");
    }
}
