//! What is held for waiters, as callers outside the line see it.

use crate::simulation::Simulation;
use crate::tasks::Task;
use crate::{manual, ms, quota};
use atomic_limiter::{RateLimiter, acquire_all};

#[test]
fn a_joint_waiter_costs_a_bucket_no_refill() {
    for (text, taken, left) in
        [("10/s burst 30", 10, 20), ("10/s", 10, 0), ("10/s fixed window", 10, 0), ("30/s", 30, 20)]
    {
        let (a, clock) = manual(text);
        let slow = RateLimiter::with_clock(quota("1/s"), clock.clone()).starting_with(0);
        let mut simulation = Simulation::new(&clock);
        simulation.spawn(async { acquire_all(&[(&a, 10), (&slow, 1)]).await.is_ok() });
        assert!(a.try_acquire(taken).is_ok(), "{text}");
        simulation.run_for(ms(1_000), ms(1));
        assert_eq!(
            (simulation.finish_times()[0], a.status().remaining()),
            (ms(1_000), left),
            "{text}"
        );
    }
}

#[test]
fn others_can_have_just_what_will_be_back_by_a_joint_waiters_release() {
    let (a, clock) = manual("10/s");
    let slow = RateLimiter::with_clock(quota("1/s"), clock.clone()).starting_with(0);
    let mut simulation = Simulation::new(&clock);
    simulation.spawn(async { acquire_all(&[(&a, 10), (&slow, 1)]).await.is_ok() });
    simulation.run_for(ms(450), ms(1));
    assert_eq!(a.try_acquire(6).unwrap_err().retry_after(), Some(ms(1_150)));
    assert!(a.acquire_blocking_timeout(3, ms(0)).is_ok());
    assert_eq!(a.acquire_up_to(10), 2);
    simulation.run_for(ms(550), ms(1));
    assert_eq!(simulation.finish_times(), [ms(1_000)]);
}

#[test]
fn a_waiter_that_is_a_little_late_keeps_its_tokens_under_every_shape() {
    for text in ["1/h", "1/h fixed window", "1/h sliding window", "1 per calendar hour"] {
        let (limiter, clock) = manual(text);
        limiter.try_acquire(1).unwrap();
        let wait = limiter.try_acquire(1).unwrap_err().retry_after().unwrap();
        let [mut late, mut next] = [1, 1].map(|n| Task::queue(limiter.acquire(n)));
        clock.advance(wait + ms(60_000));
        assert_eq!((next.answer(), limiter.acquire_up_to(1)), (None, 0), "{text}");
        assert_eq!((late.answer(), next.answer()), (Some(true), None), "{text}");
    }
}

#[test]
fn a_waiter_that_never_comes_costs_others_one_take_even_if_the_quota_keeps_changing() {
    for text in ["10/s", "10/s fixed window", "10/s sliding window"] {
        let (limiter, clock) = manual(text);
        let limiter = limiter.starting_with(0);
        let _never = Task::queue(limiter.acquire(10));
        let mut taken = 0;
        for step in 0..1_060 {
            clock.advance(ms(10));
            let count = 10 + step % 2;
            limiter.set_quota(quota(&text.replace("10", &count.to_string())));
            taken += limiter.acquire_up_to(10);
        }
        assert!(taken >= 90, "{text}: {taken}");
    }
}

#[test]
fn a_sliding_window_keeps_its_count_however_late_a_waiter_is() {
    let (limiter, clock) = manual("10/s sliding window");
    let limiter = limiter.starting_with(0);
    let mut late = Task::queue(limiter.acquire(5));
    clock.advance(ms(60_000));
    assert_eq!((limiter.acquire_up_to(10), late.answer()), (10, None));
    late.ends_in(&clock, ms(1_050));
}

#[test]
fn a_hold_leaves_a_charge_its_whole_room_and_nothing_in_a_snapshot() {
    let limiter = manual("10/s").0.starting_with(4);
    let _waiter = Task::queue(limiter.acquire(10));
    #[cfg(feature = "serde")]
    {
        let restored = manual("10/s").0;
        restored.restore(&limiter.save()).unwrap();
        assert_eq!((limiter.status().remaining(), restored.status().remaining()), (0, 4));
    }
    assert_eq!(limiter.charge(15), 1);
}

#[test]
fn a_status_says_how_long_its_call_waited() {
    let (limiter, clock) = manual("10/s");
    let other = RateLimiter::with_clock(quota("1/s"), clock.clone());
    let mut simulation = Simulation::new(&clock);
    simulation.spawn(async { limiter.acquire(10).await.unwrap().waited().is_zero() });
    simulation.spawn(async { limiter.acquire(3).await.unwrap().waited() == ms(300) });
    simulation.spawn(async {
        let statuses = acquire_all(&[(&other, 1), (&limiter, 1)]).await.unwrap();
        statuses.iter().all(|status| status.waited() == ms(400))
    });
    simulation.spawn(async { limiter.acquire_in_pieces(25).await.unwrap().waited() == ms(2_900) });
    simulation.run_for(ms(3_000), ms(1));
    assert_eq!(simulation.finish_times(), [0, 300, 400, 2_900].map(ms));
}

#[test]
fn a_waiter_moves_up_when_a_joint_one_ahead_is_held_up_elsewhere() {
    let (shared, clock) = manual("1/s burst 6");
    let shared = shared.starting_with(0);
    let own = RateLimiter::with_clock(quota("1/s"), clock.clone());
    let mut simulation = Simulation::new(&clock);
    simulation.spawn(async { acquire_all(&[(&shared, 3), (&own, 1)]).await.is_ok() });
    simulation.spawn(async { shared.acquire(2).await.is_ok() });
    own.pause_for(ms(6_000));
    simulation.run_for(ms(6_000), ms(1));
    assert_eq!(simulation.finish_times(), [6_000, 2_000].map(ms));
}

#[test]
fn a_joint_waiter_that_is_never_polled_stops_nobody_once_its_limits_have_sped_up() {
    for is_paused in [true, false] {
        let (a, clock) = manual(if is_paused { "10/s" } else { "1/h burst 10" });
        let (a, b) = (
            a.starting_with(0),
            RateLimiter::with_clock(quota("1/h burst 10"), clock.clone()).starting_with(0),
        );
        if is_paused {
            [&a, &b].iter().for_each(|it| it.pause_for(std::time::Duration::MAX));
        }
        let mut simulation = Simulation::new(&clock);
        simulation.spawn(async { acquire_all(&[(&a, 1), (&b, 1)]).await.is_ok() });
        simulation.abandon(0);
        b.set_quota(quota("10/s"));
        b.resume();
        (0..2).for_each(|_| simulation.spawn(async { b.acquire(6).await.is_ok() }));
        simulation.run_for(ms(1_305), ms(1));
        assert!(simulation.is_idle(), "{:?}", simulation.ends);
    }
}

#[test]
fn waiters_keep_their_order_after_a_stall_in_which_many_missed_their_turns() {
    for stall in 6..40 {
        let (limiter, clock) = manual("5000/s burst 10");
        let limiter = limiter.starting_with(0);
        let mut waiters = Vec::new();
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        for task in 0..400 {
            let mut waiter = Box::pin(limiter.acquire(1));
            assert!(waiter.as_mut().poll(&mut context).is_pending());
            waiters.push((task, waiter));
            clock.advance(ms(stall) / 400 * u32::from(task >= 200) * 2);
        }
        clock.advance(ms(1));
        let mut passed = Vec::new();
        for _ in 0..100 {
            waiters.retain_mut(|(task, waiter)| {
                let is_ready = waiter.as_mut().poll(&mut context).is_ready();
                passed.extend(is_ready.then_some(*task));
                !is_ready
            });
            clock.advance(ms(1));
        }
        assert_eq!(passed, (0..400).collect::<Vec<_>>(), "after {stall} ms");
    }
}

#[test]
fn two_late_waiters_pass_no_more_than_one_take_above_the_quota() {
    let (limiter, clock) = manual("10/s");
    let limiter = limiter.starting_with(0);
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let mut passed = 0;
    for late_by in [3_000, 1_500] {
        let mut waiter = Box::pin(limiter.acquire(5));
        assert!(waiter.as_mut().poll(&mut context).is_pending());
        clock.advance(ms(late_by));
        // The first comes before a rival, and the second after one.
        passed += limiter.acquire_up_to(if passed == 0 { 0 } else { 99 });
        assert!(waiter.as_mut().poll(&mut context).is_ready());
        passed += 5 + limiter.acquire_up_to(99);
    }
    assert_eq!(passed, 10 + 15);
}
