use crate::{manual, ms, quota};
use atomic_limiter::{Denied, RateLimiter, Status, try_acquire_all};
use std::time::Duration;

const SHAPES: [&str; 6] =
    ["10/s", "10/s fixed window", "10/s sliding window", "10/month", "10 total", "unlimited"];

fn retry(answer: Result<Status, Denied>) -> Option<Duration> {
    answer.unwrap_err().retry_after()
}

#[test]
fn nothing_passes_under_any_shape_until_the_pause_ends() {
    for text in SHAPES {
        let (limiter, clock) = manual(text);
        limiter.pause_for(ms(30_000));
        clock.advance(ms(10_000));
        assert_eq!(retry(limiter.try_acquire(1)), Some(ms(20_000)), "{text}");
        assert_eq!(retry(limiter.try_acquire(0)), Some(ms(20_000)), "{text}");
        assert_eq!((limiter.acquire_up_to(5), limiter.status().remaining()), (0, 0));
        assert_eq!(limiter.status().reset_after(), Some(ms(20_000)));
        assert_eq!(try_acquire_all([(&limiter, 1)]).unwrap_err().retry_after(), Some(ms(20_000)));
        assert_eq!(retry(limiter.acquire_blocking_timeout(1, ms(19_999))), Some(ms(20_000)));
        clock.advance(ms(20_000) - Duration::from_nanos(1));
        assert!(limiter.try_acquire(1).unwrap_err().to_string().contains("paused"));
        clock.advance(Duration::from_nanos(1));
        assert!(limiter.try_acquire(10).is_ok(), "{text}");
        assert_eq!(limiter.try_acquire(1).is_ok(), text == "unlimited");
    }
}

#[test]
fn a_retry_time_is_the_later_of_the_pause_and_the_refill() {
    let (limiter, clock) = manual("10/s");
    limiter.try_acquire(10).unwrap();
    limiter.pause_for(ms(300));
    let retries = [1, 5, 11].map(|n| retry(limiter.try_acquire(n)));
    assert_eq!(retries, [Some(ms(300)), Some(ms(500)), None]);
    assert_eq!(limiter.status().reset_after(), Some(ms(1_000)));
    clock.advance(ms(300));
    assert_eq!(limiter.status().remaining(), 3);

    let spent = manual("3 total").0.starting_with(1);
    spent.pause_for(ms(300));
    assert_eq!([1, 2].map(|n| retry(spent.try_acquire(n))), [Some(ms(300)), None]);
}

#[test]
fn charges_and_refunds_count_during_a_pause() {
    let (limiter, clock) = manual("10 total");
    limiter.pause_for(ms(5));
    assert_eq!(limiter.charge(7), 0);
    limiter.refund(2);
    assert!(limiter.try_acquire(1).is_err());
    clock.advance(ms(5));
    assert_eq!(limiter.status().remaining(), 5);
}

#[test]
fn a_pause_lasts_through_every_change_of_quota_and_a_reset_ends_it() {
    for (from, to) in SHAPES.into_iter().flat_map(|from| SHAPES.map(|to| (from, to))) {
        let (limiter, clock) = manual(from);
        limiter.pause_for(ms(2_000));
        limiter.pause_for(ms(500));
        limiter.set_quota(quota(to));
        assert_eq!(retry(limiter.try_acquire(1)), Some(ms(2_000)), "{from} to {to}");
        limiter.reset();
        assert!(limiter.try_acquire(1).is_ok(), "{from} to {to}");
        limiter.pause_for(ms(500));
        clock.advance(ms(500));
        assert!(limiter.try_acquire(1).is_ok(), "{from} to {to}");
        limiter.pause_for(Duration::MAX);
        assert!(retry(limiter.try_acquire(1)) > Some(Duration::from_secs(1 << 33)));
    }
}

#[test]
fn a_resume_ends_a_pause_and_gives_no_tokens() {
    let (limiter, clock) = manual("1000/day");
    limiter.try_acquire(1_000).unwrap();
    limiter.pause_for(Duration::MAX);
    clock.advance(ms(400));
    limiter.resume();
    assert_eq!(retry(limiter.try_acquire(1)), Some(ms(86_000)));
}

#[test]
fn a_reset_wakes_a_thread_that_waits_out_a_pause() {
    let limiter = RateLimiter::new(quota("1/day"));
    limiter.pause_for(Duration::from_secs(3_600));
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| limiter.acquire_blocking(1));
        std::thread::sleep(ms(20));
        assert!(!waiter.is_finished());
        limiter.reset();
        assert!(waiter.join().unwrap().is_ok());
    });
}

#[cfg(feature = "keyed")]
mod keys {
    use super::{SHAPES, ms, quota, retry};
    use atomic_limiter::{Clock, KeyedLimiter};

    fn keyed(text: &str) -> (KeyedLimiter<u32>, Clock) {
        let clock = Clock::manual();
        (KeyedLimiter::with_clock(quota(text), clock.clone()), clock)
    }

    fn sweep(keys: &KeyedLimiter<u32>, clock: &Clock) {
        clock.advance(ms(3_000));
        (0..300).for_each(|_| _ = keys.status(&u32::MAX));
    }

    #[test]
    fn a_paused_key_stays_until_its_pause_ends_and_stops_no_other() {
        for text in SHAPES {
            let (keys, clock) = keyed(text);
            keys.pause_for(&1, ms(10_000));
            keys.pause_for(&1, ms(1));
            sweep(&keys, &clock);
            assert_eq!(retry(keys.try_acquire(&1, 1)), Some(ms(7_000)), "{text}");
            let mut passed = Vec::new();
            keys.try_acquire_each([(&1, 1), (&2, 0)], |_, answer| passed.push(answer.is_ok()));
            assert_eq!((passed, keys.len()), (vec![false, true], 1), "{text}");
            (0..30).for_each(|_| sweep(&keys, &clock));
            assert!(keys.is_empty() && keys.try_acquire(&1, 10).is_ok(), "{text}");
        }
    }

    #[test]
    fn a_key_keeps_its_pause_and_its_debt_through_changes_and_sweeps() {
        for to in SHAPES {
            let (keys, clock) = keyed("10/day");
            keys.try_acquire(&1, 4).unwrap();
            keys.pause_for(&1, ms(1_000));
            keys.set_quota(quota(to));
            assert_eq!(retry(keys.try_acquire(&1, 1)), Some(ms(1_000)), "{to}");
            keys.set_key_quota(&1, Some(quota("10/week")));
            assert_eq!(retry(keys.try_acquire(&1, 1)), Some(ms(1_000)), "{to}");
            keys.set_quota(quota("10/day"));
            keys.set_key_quota(&1, None);
            assert_eq!(retry(keys.try_acquire(&1, 1)), Some(ms(1_000)), "{to}");
            sweep(&keys, &clock);
            assert_eq!(keys.status(&1).remaining(), 6, "{to}");
            keys.pause_for(&1, ms(1_000));
            keys.reset(&1);
            assert!(keys.try_acquire(&1, 10).is_ok());
        }
    }

    #[test]
    fn a_flood_forgets_paused_keys_last_and_pauses_keep_to_the_cap() {
        let keys = keyed("5/day").0.max_keys(2_000);
        (0..200).for_each(|key| keys.pause_for(&key, ms(60_000)));
        (1_000..30_000).for_each(|key| _ = keys.try_acquire(&key, 5).unwrap());
        assert!((0..200).all(|key| keys.try_acquire(&key, 1).is_err()));
        (50_000..55_000).for_each(|key| keys.pause_for(&key, ms(60_000)));
        assert!(keys.len() == 2_000 && keys.try_acquire(&54_999, 1).is_err());
    }

    #[test]
    fn a_new_key_of_an_unlimited_limiter_at_its_cap_is_paused_and_listed_as_such() {
        let keys = keyed("unlimited").0.max_keys(1);
        (1..=2).for_each(|key| keys.pause_for(&key, ms(1_000)));
        assert_eq!(retry(keys.try_acquire(&2, 1)), Some(ms(1_000)));
        assert_eq!(
            keys.entries().map(|(key, status)| (key, status.remaining())).collect::<Vec<_>>(),
            [(2, 0)]
        );
    }

    #[cfg(feature = "serde")]
    #[test]
    fn a_snapshot_keeps_the_rest_of_a_pause_and_cuts_no_other() {
        for text in SHAPES {
            let (keys, clock) = keyed(text);
            let one = || atomic_limiter::RateLimiter::with_clock(quota(text), clock.clone());
            let (before, after) = (one(), one());
            before.pause_for(ms(5_000));
            (1..=3).for_each(|key| keys.pause_for(&key, ms(5_000)));
            let snapshots = (before.save(), keys.save().unwrap());
            clock.advance(ms(1_000));
            let keys = KeyedLimiter::<u32>::with_clock(quota(text), clock.clone());
            keys.try_acquire(&2, 1).unwrap();
            keys.pause_for(&3, ms(9_000));
            after.restore(&snapshots.0).unwrap();
            keys.restore(&snapshots.1).unwrap();
            assert_eq!(retry(after.try_acquire(1)), Some(ms(4_000)), "{text}");
            let retries = [1, 2, 3].map(|key| retry(keys.try_acquire(&key, 1)).unwrap());
            assert_eq!(retries, [4_000, 4_000, 9_000].map(ms), "{text}");
        }
    }
}

#[cfg(feature = "tokio")]
mod waiters {
    use super::{SHAPES, manual, ms};
    use crate::simulation::Simulation;
    use crate::tasks::Task;

    #[test]
    fn waiters_keep_their_order_and_only_a_burst_passes_as_the_pause_ends() {
        for text in ["1000/s burst 10", "10/s fixed window", "10/s sliding window"] {
            let (limiter, clock) = manual(text);
            let limiter = limiter.starting_with(0);
            let mut simulation = Simulation::new(&clock);
            (0..25).for_each(|_| simulation.spawn(async { limiter.acquire(1).await.is_ok() }));
            simulation.run_for(ms(0), ms(1));
            limiter.pause_for(ms(3_000));
            simulation.run_for(ms(6_000), ms(1));
            let times = simulation.finish_times();
            assert!(times.is_sorted(), "{text}: {times:?}");
            assert_eq!((times[0], times[9]), (ms(3_000), ms(3_000)), "{text}");
            assert!(times[10] > ms(3_000), "{text}: {times:?}");
            assert!(simulation.polls < 150, "{text}: {} polls", simulation.polls);
        }
    }

    #[test]
    fn a_waiter_comes_out_just_as_the_pause_ends_under_any_shape() {
        for text in SHAPES {
            let (limiter, clock) = manual(text);
            limiter.pause_for(ms(1_000));
            let task = Task::queue(limiter.acquire(3));
            limiter.pause_for(ms(2_000));
            task.ends_in(&clock, ms(2_000));
        }
    }

    #[test]
    fn a_resume_lets_waiters_go_in_order_as_their_tokens_come() {
        for text in SHAPES {
            let (limiter, clock) = manual(text);
            limiter.pause_for(std::time::Duration::MAX);
            let mut simulation = Simulation::new(&clock);
            (0..10).for_each(|_| simulation.spawn(async { limiter.acquire(1).await.is_ok() }));
            simulation.run_for(ms(50), ms(1));
            limiter.resume();
            simulation.settle();
            assert_eq!(simulation.finish_times(), [ms(50); 10], "{text}");
        }
    }

    #[test]
    fn a_pause_refuses_at_once_those_whose_deadlines_it_passes() {
        let limiter = manual("1/s").0.starting_with(0);
        let [mut first, mut hasty, mut patient] = [90_000, 5_000, 90_000]
            .map(|timeout| Task::queue(limiter.acquire_timeout(1, ms(timeout))));
        limiter.pause_for(ms(60_000));
        assert_eq!([first.answer(), hasty.answer(), patient.answer()], [None, Some(false), None]);
    }

    #[cfg(feature = "keyed")]
    #[test]
    fn a_keys_waiter_waits_out_its_pause_unless_it_is_reset() {
        let clock = atomic_limiter::Clock::manual();
        let keys = atomic_limiter::KeyedLimiter::with_clock(super::quota("1/s"), clock.clone());
        keys.try_acquire(&1, 1).unwrap();
        let task = Task::queue(keys.acquire(&1, 1));
        keys.pause_for(&1, ms(9_000));
        task.ends_in(&clock, ms(9_000));
        assert!(keys.try_acquire(&1, 1).is_err());
        keys.pause_for(&1, ms(9_000));
        let mut task = Task::queue(keys.acquire(&1, 1));
        keys.reset(&1);
        assert_eq!(task.answer(), Some(true));
    }
}
