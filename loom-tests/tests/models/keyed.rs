//! Eviction and overflow. Under loom the map has one shard and one overflow word.

use crate::{exactly, explore};
use loom_tests::{Clock, KeyedLimiter, Quota};
use std::time::Duration;

type Keys = KeyedLimiter<u8>;

fn take(keys: &Keys, key: u8) -> u64 {
    keys.try_acquire(&key, 1).is_ok().into()
}

fn fresh() -> Keys {
    Keys::with_clock(Quota::per_second(1), Clock::manual())
}

#[test]
fn two_first_takes_of_a_key_share_one_bucket() {
    let found = explore(fresh, &[|s| take(s, 0), |s| take(s, 0)], |s| s.len() as u64);
    assert_eq!(found, exactly(&[[1, 0, 1], [0, 1, 1]]));
}

#[test]
fn a_sweep_racing_a_take_gives_no_second_burst() {
    let idle = || {
        let clock = Clock::manual();
        let keys = Keys::with_clock(Quota::per_second(1), clock.clone());
        take(&keys, 0);
        clock.advance(Duration::from_secs(10));
        keys
    };
    let sweep = |keys: &Keys| {
        let _ = keys.status(&1);
        keys.len() as u64
    };
    let (evicted_first, kept) = ([1, 0, 0], [1, 1, 0]);
    assert_eq!(
        explore(idle, &[|s| take(s, 0), sweep], |s| take(s, 0)),
        exactly(&[evicted_first, kept])
    );
}

#[test]
fn two_new_keys_at_the_cap_are_both_served_once() {
    let found = explore(
        || fresh().max_keys(1),
        &[|s| take(s, 0), |s| take(s, 1)],
        |s| (take(s, 0) + take(s, 1)) * 100 + s.len() as u64 * 10 + s.overflowed(),
    );
    assert_eq!(found, exactly(&[[1, 1, 11]]));
}

#[test]
fn a_change_of_quota_keeps_a_racing_take() {
    let common = |keys: &Keys| {
        keys.set_quota(Quota::total(3));
        0
    };
    let own = |keys: &Keys| {
        keys.set_key_quota(&0, Some(Quota::total(3)));
        0
    };
    for change in [common, own] {
        assert_eq!(
            explore(fresh, &[|s| take(s, 0), change], |s| s.status(&0).remaining()),
            exactly(&[[1, 0, 0], [1, 0, 2]])
        );
    }
}

#[test]
fn a_sweep_does_not_forgive_a_key_whose_quota_is_lowered() {
    let spent = || {
        let clock = Clock::manual();
        let keys = Keys::with_clock(Quota::per_hour(1).burst(9), clock.clone());
        keys.try_acquire(&0, 7).unwrap();
        clock.advance(Duration::from_secs(10));
        keys
    };
    let lower = |keys: &Keys| {
        keys.set_quota(Quota::per_hour(1));
        0
    };
    let restore = |keys: &Keys| {
        keys.set_quota(Quota::per_hour(1).burst(9));
        keys.status(&0).remaining()
    };
    let sweep = |keys: &Keys| keys.status(&1).limit();
    assert_eq!(explore(spent, &[sweep, lower], restore), exactly(&[[9, 0, 2], [1, 0, 2]]));
}
