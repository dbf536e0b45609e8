//! `FairLimiter` under overload, in paused time.

use crate::traffic::{Client, Finish, Traffic, clients, sum};
use atomic_limiter::{Clock, FairLimiter, Priority, Quota, Reason};
use std::sync::Arc;
use std::time::Duration;

const TARGET: Duration = Duration::from_millis(200);
const ENDLESS: f64 = 1e9;

fn limiter(quota: &str, target: Option<Duration>) -> (Arc<FairLimiter<usize>>, Clock) {
    let clock = Clock::manual();
    let limiter = FairLimiter::with_clock(quota.parse().unwrap(), clock.clone()).unwrap();
    let limiter = match target {
        Some(target) => limiter.target_latency(target).unwrap(),
        None => limiter,
    };
    (Arc::new(limiter), clock)
}

fn traffic(
    (limiter, clock): &(Arc<FairLimiter<usize>>, Clock),
) -> Traffic<impl FnMut(usize, Priority) -> Option<Finish> + use<>> {
    let limiter = limiter.clone();
    Traffic::new(clock, move |client, priority| {
        limiter.try_acquire_as(&client, 1, priority).ok()?;
        let work = limiter.begin(1);
        Some(Box::new(|| work.finish()) as Finish)
    })
}

#[test]
fn light_clients_pass_and_floods_of_any_size_split_the_rest() {
    for (rate, target) in [(100.0, None), (1_000.0, None), (1_000.0, Some(TARGET))] {
        for sizes in [&[1.0][..], &[20.0], &[1.0, 10.0], &[0.5, 2.0, 20.0]] {
            for is_even in [false, true] {
                let mut traffic = traffic(&limiter(&format!("{rate}/s"), target));
                traffic.is_even = is_even;
                let mut all = clients(10, rate / 50.0);
                all.extend(sizes.iter().flat_map(|size| clients(1, size * rate)));
                let tallies = traffic.run(20.0, ENDLESS, &all);
                let (light, floods) = (sum(&tallies[..10]), &tallies[10..]);
                let share = sum(floods).passed / floods.len() as f64;
                let used = sum(&tallies).passed / (20.0 * rate);
                let spread =
                    floods.iter().map(|it| (it.passed / share - 1.0).abs()).fold(0.0, f64::max);
                let case = format!(
                    "{rate} {target:?} {sizes:?} {is_even}: light {:.3}, spread {spread:.3}, used {used:.3}",
                    light.passed / light.sent
                );
                assert!(light.passed >= 0.97 * light.sent && spread <= 0.1, "{case}");
                assert!((0.97..=1.05).contains(&used), "{case}");
            }
        }
    }
}

#[test]
fn light_clients_pass_among_fifty_floods() {
    for (rate, target, is_even) in [
        (100.0, Some(TARGET), false),
        (200.0, None, false),
        (1_000.0, None, false),
        (1_000.0, None, true),
        (1_000.0, Some(TARGET), false),
    ] {
        let mut traffic = traffic(&limiter(&format!("{rate}/s"), target));
        traffic.is_even = is_even;
        let all = [clients(10, rate / 200.0), clients(50, rate / 5.0)].concat();
        let light = sum(&traffic.run(20.0, ENDLESS, &all)[..10]);
        assert!(light.passed >= 0.9 * light.sent, "{rate} {target:?}: {light:?}");
    }
}

#[test]
fn a_lower_class_gets_what_the_higher_ones_leave_and_all_of_that() {
    for (offered, expected) in [
        ([300.0, 500.0, 5_000.0], [300.0, 500.0, 200.0]),
        ([300.0, 5_000.0, 5_000.0], [300.0, 700.0, 0.0]),
        ([2_000.0, 50.0, 50.0], [1_000.0, 0.0, 0.0]),
        ([1.0, 1.0, 5_000.0], [1.0, 1.0, 998.0]),
    ] {
        let classes = [Priority::High, Priority::Normal, Priority::Low];
        let all = [0, 1, 2].map(|class| Client { rate: offered[class], priority: classes[class] });
        let mut traffic = traffic(&limiter("1000/s", None));
        traffic.is_even = true;
        traffic.run(10.0, ENDLESS, &all);
        let passed = traffic.run(10.0, ENDLESS, &all).into_iter().map(|it| it.passed / 10.0);
        for (passed, expected) in passed.zip(expected) {
            assert!((passed - expected).abs() <= 2.0, "{offered:?}: {passed} for {expected}");
        }
    }
}

#[test]
fn the_rate_follows_a_backend_that_halves_and_then_quadruples() {
    for (quota, capacity) in [("1000/s", 400.0), ("5000/s", 1_000.0), ("1000/s", 100.0)] {
        for base_latency in [0.01, 0.12] {
            let mut traffic = traffic(&limiter(quota, Some(TARGET)));
            traffic.base_latency = base_latency;
            let all = [clients(10, capacity / 100.0), clients(2, 3.0 * capacity)].concat();
            traffic.run(10.0, capacity, &all);
            for capacity in [capacity, capacity / 2.0, capacity * 2.0] {
                let tallies = traffic.run(30.0, capacity, &all);
                let light = sum(&tallies[..10]);
                let used = sum(&tallies).answered / (30.0 * capacity);
                let case = format!(
                    "{quota} {capacity} {base_latency}: used {used:.3}, in time {:.3}",
                    light.in_time / light.sent
                );
                assert!(used >= 0.85 && light.in_time >= 0.9 * light.sent, "{case}");
            }
        }
    }
}

#[test]
fn hangs_and_drops_cut_the_rate_and_it_comes_back_from_the_least() {
    for is_dropped in [false, true] {
        let subject = limiter("1000/s", Some(TARGET));
        let (limiter, clock) = &subject;
        let mut hung = Vec::new();
        for _ in 0..20_000 {
            clock.advance(Duration::from_millis(1));
            if limiter.try_acquire(&0, 1).is_ok() {
                hung.extend(Some(limiter.begin(1)).filter(|_| !is_dropped));
            }
        }
        assert!((1.0..2.0).contains(&limiter.rate()), "{}", limiter.rate());
        traffic(&subject).run(20.0, ENDLESS, &clients(1, 2_000.0));
        assert_eq!(limiter.rate(), 1_000.0);
    }
}

#[test]
fn the_rate_does_not_creep_up_while_nobody_is_refused() {
    let subject = limiter("1000/s", Some(TARGET));
    let mut traffic = traffic(&subject);
    traffic.run(10.0, 200.0, &clients(1, 2_000.0));
    traffic.run(5.0, 200.0, &clients(1, 10.0));
    let rate = subject.0.rate();
    traffic.run(60.0, ENDLESS, &clients(1, 10.0));
    subject.1.advance(Duration::from_secs(3_600));
    subject.0.try_acquire(&0, 1).unwrap();
    assert!(subject.0.rate() == rate && (100.0..300.0).contains(&rate), "{rate}");
}

#[test]
fn a_take_that_fits_the_quota_passes_however_low_the_rate_has_gone() {
    let subject = limiter("1000/s", Some(TARGET));
    let (limiter, clock) = &subject;
    traffic(&subject).run(10.0, 20.0, &clients(1, 2_000.0));
    assert_eq!(limiter.try_acquire(&1, 1_001).unwrap_err().reason(), Reason::AboveBurst);
    clock.advance(Duration::from_secs(5));
    limiter.try_acquire(&1, 900).unwrap();
    assert!(
        limiter.try_acquire(&1, 900).unwrap_err().retry_after() > Some(Duration::from_secs(20))
    );
}

#[test]
fn a_retry_time_is_enough_and_a_refusal_costs_nothing() {
    let (limiter, clock) = limiter("100/s", None);
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        for n in [1, 7, 100] {
            while limiter.try_acquire_as(&0, n, priority).is_ok() {}
            let before = limiter.status();
            let denied = limiter.try_acquire_as(&0, n, priority).unwrap_err();
            assert!(denied.remaining() < n && limiter.status() == before);
            clock.advance(denied.retry_after().unwrap());
            limiter.try_acquire_as(&0, n, priority).unwrap();
        }
    }
    assert_eq!(limiter.try_acquire(&0, u64::MAX).unwrap_err().retry_after(), None);
}

#[test]
fn no_mix_of_keys_classes_and_changes_passes_more_than_the_quota_or_the_cap() {
    let mut random = fastrand::Rng::with_seed(1);
    let clock = Clock::manual();
    let limiter = FairLimiter::<u32>::with_clock(Quota::per_second(1_000), clock.clone()).unwrap();
    let limiter = limiter.max_keys(50).target_latency(TARGET).unwrap();
    let mut room = 1_000;
    for _ in 0..100_000 {
        let milliseconds = if random.u16(..2_000) == 0 { 900 } else { random.u64(..2) };
        clock.advance(Duration::from_millis(milliseconds));
        room = (room + milliseconds).min(1_000);
        let n = if random.u16(..500) == 0 { random.u64(..1_100) } else { random.u64(..4) };
        let priority = [Priority::Low, Priority::Normal, Priority::High][random.usize(..3)];
        if limiter.try_acquire_as(&random.u32(..), n, priority).is_ok() {
            room = room.checked_sub(n).unwrap();
            Some(limiter.begin(n))
                .into_iter()
                .filter(|_| random.u8(..4) > 0)
                .for_each(|it| it.finish());
        }
        if random.u16(..3_000) == 0 {
            limiter.set_quota(Quota::per_second(random.u64(2..=1_000))).unwrap();
        }
        assert!(limiter.len() <= 50);
    }
}

#[test]
fn threads_together_get_the_burst_and_no_more() {
    let (limiter, _) = limiter("1000/s", None);
    let take_all = |thread: usize| {
        (0..2_000_usize)
            .filter(|turn| limiter.try_acquire(&(thread * 2_000 + turn), 1).is_ok())
            .count()
    };
    let passed: usize = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..20).map(|thread| scope.spawn(move || take_all(thread))));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(passed, 1_000);
}

#[test]
fn a_key_leaves_when_its_use_has_faded() {
    let (limiter, clock) = limiter("1000/s", None);
    limiter.try_acquire(&0, 500).unwrap();
    assert_eq!(limiter.len(), 1);
    clock.advance(Duration::from_secs(120));
    limiter.try_acquire(&1, 0).unwrap();
    assert!(limiter.is_empty());
}

#[test]
fn another_shape_is_an_error_and_unlimited_passes_everything() {
    let (limiter, _) = limiter("unlimited", Some(TARGET));
    for (quota, cause) in [
        ("5/s fixed window", "steady rate"),
        ("5/s sliding window", "steady rate"),
        ("5/month", "steady rate"),
        ("5 total", "steady rate"),
        ("0/s", "steady rate"),
        ("5/s burst 1", "burst above one"),
    ] {
        let quota = quota.parse().unwrap();
        let errors =
            [FairLimiter::<u8>::new(quota).unwrap_err(), limiter.set_quota(quota).unwrap_err()];
        assert!(errors.iter().all(|error| error.to_string().contains(cause)), "{errors:?}");
    }
    assert!((0..9).all(|_| limiter.try_acquire_as(&0, u64::MAX, Priority::Low).is_ok()));
    limiter.set_quota(Quota::per_second(1_000)).unwrap();
    assert_eq!(limiter.status().limit(), 250);
    assert!(
        FairLimiter::<u8>::new(Quota::per_second(9))
            .unwrap()
            .target_latency(Duration::ZERO)
            .is_err()
    );
}

#[test]
fn clients_who_time_out_do_not_make_the_rate_collapse() {
    for (target, timeout, least) in
        [(0.2, 1.0, [0.85, 0.9]), (0.5, 1.0, [0.7, 0.8]), (0.2, 0.3, [0.55, 0.75])]
    {
        let mut traffic = traffic(&limiter("2000/s", Some(Duration::from_secs_f64(target))));
        traffic.timeout = timeout;
        let all = [clients(10, 4.0), clients(1, 3_000.0)].concat();
        traffic.run(20.0, 400.0, &all);
        for capacity in [400.0, 200.0, 800.0] {
            let tallies = traffic.run(30.0, capacity, &all);
            let light = sum(&tallies[..10]);
            let shares = [sum(&tallies).answered / (30.0 * capacity), light.in_time / light.sent];
            assert!(
                shares[0] >= least[0] && shares[1] >= least[1],
                "{target} {timeout} {capacity}: {shares:?}"
            );
        }
    }
}

#[test]
fn a_client_who_keeps_hanging_up_slows_nobody_else() {
    let (limiter, clock) = limiter("1000/s", Some(TARGET));
    for turn in 0..6_000 {
        clock.advance(Duration::from_millis(5));
        let is_light = turn % 8 == 0;
        limiter.try_acquire(&usize::from(is_light), 1).unwrap();
        Some(limiter.begin(1)).into_iter().filter(|_| is_light).for_each(|work| work.finish());
    }
    assert_eq!(limiter.rate(), 1_000.0);
}

#[test]
fn a_few_slow_answers_on_a_quiet_server_leave_its_rate_alone() {
    let (limiter, clock) = limiter("1000/s", Some(TARGET));
    for turn in 0..600 {
        limiter.try_acquire(&0, 1).unwrap();
        let work = limiter.begin(1);
        clock.advance(Duration::from_millis(if turn % 20 == 0 { 3_000 } else { 10 }));
        work.finish();
        clock.advance(Duration::from_secs(1));
    }
    assert_eq!(limiter.rate(), 1_000.0);
}

#[test]
fn a_flood_of_small_takes_does_not_starve_a_light_key_or_a_high_class_with_large_ones() {
    for (target, n, priority) in [
        (None, 200, Priority::Normal),
        (None, 250, Priority::High),
        (Some(TARGET), 100, Priority::High),
    ] {
        let (limiter, clock) = limiter("500/s", target);
        let (mut large, mut small) = (0, 0);
        for turn in 1..=200_000 {
            clock.advance(Duration::from_millis(1));
            small += u64::from(limiter.try_acquire(&0, 1).is_ok());
            if turn % 10_000 == 0 {
                large += u64::from(limiter.try_acquire_as(&1, n, priority).is_ok());
            }
        }
        assert!(
            large >= 19 && small + large * n >= 99_000,
            "{n} {priority:?}: {large} and {small}"
        );
    }
}
