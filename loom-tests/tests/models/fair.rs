//! A rate that keys share. The clock stands still unless a model moves it.

use crate::{exactly, explore, explore_within};
use loom_tests::{Clock, Cohorts, FairLimiter, Priority};
use std::time::Duration;

type Shared = (FairLimiter<u8>, Clock);

/// It has so many of eight tokens left.
fn with(tokens: u64, target: Option<Duration>) -> Shared {
    let clock = Clock::manual();
    let limiter = FairLimiter::with_clock("1/s burst 8".parse().unwrap(), clock.clone()).unwrap();
    limiter.try_acquire(&0, 8 - tokens).unwrap();
    match target {
        Some(target) => (limiter.target_latency(target).unwrap(), clock),
        None => (limiter, clock),
    }
}

fn take((limiter, _): &Shared, key: u8, priority: Priority) -> u64 {
    limiter.try_acquire_as(&key, 1, priority).is_ok().into()
}

fn left((limiter, _): &Shared) -> u64 {
    limiter.status().remaining()
}

#[test]
fn two_low_takes_never_both_go_into_the_reserve() {
    let parts = [|s: &_| take(s, 1, Priority::Low), |s: &_| take(s, 2, Priority::Low)];
    let found = explore_within(Some(3), || with(5, None), &parts, left);
    assert_eq!(found, exactly(&[[1, 0, 4], [0, 1, 4]]));
}

#[test]
fn racing_takes_of_one_key_both_count_against_it() {
    // A key that has used four must leave over 0.3 of a token, and one that has used three must leave less.
    let again = |s: &Shared| take(s, 0, Priority::Normal);
    let last = |s: &Shared| {
        u64::from(
            s.0.try_acquire(&0, 4).unwrap_err().retry_after() > Some(Duration::from_millis(300)),
        )
    };
    assert_eq!(
        explore_within(Some(3), || with(6, None), &[again, again], last),
        exactly(&[[1, 1, 1]])
    );
}

#[test]
fn a_look_that_races_a_take_gives_no_extra_token() {
    let due = || {
        let shared = with(1, Some(Duration::from_millis(10)));
        shared.1.advance(Duration::from_millis(300));
        shared
    };
    let parts = [|s: &_| take(s, 1, Priority::Normal), |s: &_| take(s, 2, Priority::Normal)];
    assert_eq!(explore_within(Some(2), due, &parts, left), exactly(&[[1, 0, 0], [0, 1, 0]]));
}

#[test]
fn work_that_ends_as_it_falls_overdue_is_counted_once_and_leaves_no_trace() {
    let begun = || {
        let cohorts = Cohorts::default();
        let first = cohorts.begin();
        cohorts.look();
        cohorts.begin();
        (cohorts, first)
    };
    let end = |(cohorts, first): &(Cohorts, u16)| {
        cohorts.end(*first);
        0
    };
    let found = explore(begun, &[end, |s| s.0.look()], |s| s.0.look());
    assert_eq!(found, exactly(&[[0, 0, 1], [0, 1, 1]]));
}
