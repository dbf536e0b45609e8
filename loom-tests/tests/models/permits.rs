//! Waiting for permits. A lost wake-up shows as a deadlock, which loom reports.

use crate::{exactly, explore, explore_within};
use loom::sync::atomic::AtomicU64;
use loom_tests::{ConcurrencyLimiter, KeyedConcurrencyLimiter};
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};

/// Two permits at once would lose an increment.
fn work(done: &AtomicU64) -> u64 {
    let turn = done.load(Relaxed) + 1;
    done.store(turn, Relaxed);
    turn
}

type Counted = (ConcurrencyLimiter, AtomicU64);

fn one_at_a_time() -> Counted {
    (ConcurrencyLimiter::new(1), AtomicU64::new(0))
}

fn wait_and_work((limiter, done): &Counted) -> u64 {
    let _permit = limiter.acquire_blocking(1).unwrap();
    work(done)
}

#[test]
fn a_return_wakes_a_waiter_and_publishes_the_work() {
    let found = explore(one_at_a_time, &[wait_and_work, wait_and_work], |s| s.0.remaining());
    assert_eq!(found, exactly(&[[1, 2, 1], [2, 1, 1]]));
}

#[test]
fn a_waiter_that_is_dropped_as_it_is_served_hands_its_permit_on() {
    let give_up = |(limiter, _): &Counted| {
        pin!(limiter.acquire(1)).poll(&mut Context::from_waker(Waker::noop())).is_ready().into()
    };
    let parts = [wait_and_work, give_up, wait_and_work];
    let found = explore_within(Some(2), one_at_a_time, &parts, |s| s.0.remaining());
    assert_eq!(found, exactly(&[[1, 0, 2, 1], [1, 1, 2, 1], [2, 0, 1, 1], [2, 1, 1, 1]]));
}

#[test]
fn a_new_limit_serves_a_waiter_or_turns_it_away() {
    let one_of_two_out = || {
        let limiter = ConcurrencyLimiter::new(2);
        std::mem::forget(limiter.try_acquire(1));
        limiter
    };
    let wait = |limiter: &ConcurrencyLimiter| limiter.acquire_blocking(2).is_ok().into();
    fn set<const LIMIT: u64>(limiter: &ConcurrencyLimiter) -> u64 {
        limiter.set_limit(LIMIT);
        0
    }
    let left = ConcurrencyLimiter::remaining;
    assert_eq!(explore(one_of_two_out, &[wait, set::<3>], left), exactly(&[[1, 0, 2]]));
    assert_eq!(explore(one_of_two_out, &[wait, set::<1>], left), exactly(&[[0, 0, 0]]));
}

#[test]
fn a_key_that_leaves_as_another_caller_comes_lets_only_one_in() {
    let work = |(keys, done): &(KeyedConcurrencyLimiter<u8>, AtomicU64)| {
        let _permit = keys.acquire_blocking(&0, 1).unwrap();
        work(done)
    };
    let setup = || (KeyedConcurrencyLimiter::new(1), AtomicU64::new(0));
    let found = explore(setup, &[work, work], |s| s.0.len() as u64);
    assert_eq!(found, exactly(&[[1, 2, 0], [2, 1, 0]]));
}
