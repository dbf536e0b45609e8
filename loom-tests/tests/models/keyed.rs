//! Takes against all that moves or drops a key's word. Under loom the map has one shard, whose first
//! table has room for three keys.

use crate::{Part, exactly, explore, explore_within};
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
        clock.advance(Duration::from_secs(90));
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

/// Keys 0 to 2 have one token left, and fill the table.
fn full_table() -> Keys {
    let keys = Keys::with_clock(Quota::per_second(2), Clock::manual());
    (0..3).for_each(|key| _ = take(&keys, key));
    keys
}

#[test]
fn a_take_racing_a_rebuild_is_counted_once() {
    let found = explore(full_table, &[|s| take(s, 1), |s| take(s, 3)], |s| take(s, 1));
    assert_eq!(found, exactly(&[[1, 1, 0]]));
}

#[test]
fn two_takes_racing_a_rebuild_share_one_word() {
    let parts: [Part<Keys>; 3] = [|s| take(s, 1), |s| take(s, 1), |s| take(s, 3)];
    let found = explore_within(Some(2), full_table, &parts, |s| take(s, 1));
    assert_eq!(found, exactly(&[[1, 0, 1, 0], [0, 1, 1, 0]]));
}

#[test]
fn a_batch_racing_a_rebuild_and_a_take_gets_no_more_than_there_is() {
    let batch = |keys: &Keys| {
        let mut passed = 0;
        keys.try_acquire_each([(&1, 1), (&1, 1)], |_, answer| passed += u64::from(answer.is_ok()));
        passed
    };
    let found =
        explore_within(Some(3), full_table, &[batch, |s| take(s, 3) * take(s, 1)], |s| take(s, 1));
    assert_eq!(found, exactly(&[[1, 0, 0], [0, 1, 0]]));
}

/// Key 0 is the fuller until its take lands. Then key 1 must go in its place.
#[test]
fn an_eviction_never_forgets_a_take_that_it_did_not_weigh() {
    let at_cap = || {
        let keys = Keys::with_clock(Quota::per_second(9), Clock::manual()).max_keys(2);
        assert!(keys.try_acquire(&0, 1).is_ok() && keys.try_acquire(&1, 3).is_ok());
        keys
    };
    let take_five = |keys: &Keys| keys.try_acquire(&0, 5).unwrap().remaining();
    let left = |keys: &Keys| keys.status(&0).remaining() * 10 + keys.len() as u64;
    let found = explore_within(Some(3), at_cap, &[take_five, |s| take(s, 2)], left);
    let (kept, evicted_first) = ([3, 1, 32], [4, 1, 42]);
    assert_eq!(found, exactly(&[kept, evicted_first]));
}

#[test]
fn two_first_takes_of_a_key_at_the_cap_store_it_once() {
    let at_cap = || {
        let keys = Keys::with_clock(Quota::per_second(2), Clock::manual()).max_keys(1);
        take(&keys, 0);
        keys
    };
    let take_all = |keys: &Keys| keys.try_acquire(&1, 2).is_ok().into();
    let held = |keys: &Keys| keys.len() as u64 * 10 + keys.entries().count() as u64;
    let found = explore_within(Some(3), at_cap, &[take_all, take_all], held);
    assert_eq!(found, exactly(&[[1, 0, 11], [0, 1, 11]]));
}

#[test]
fn two_new_keys_at_the_cap_both_pass() {
    let at_cap = || {
        let keys = fresh().max_keys(1);
        take(&keys, 0);
        keys
    };
    let found =
        explore_within(Some(3), at_cap, &[|s| take(s, 1), |s| take(s, 2)], |s| s.len() as u64);
    assert_eq!(found, exactly(&[[1, 1, 1]]));
}

#[test]
fn a_change_of_quota_keeps_a_racing_take_on_a_known_key() {
    let known = || {
        let keys = Keys::with_clock(Quota::per_second(3), Clock::manual());
        take(&keys, 0);
        keys
    };
    let common = |keys: &Keys| {
        keys.set_quota(Quota::per_second(5));
        0
    };
    let own = |keys: &Keys| {
        keys.set_key_quota(&0, Some(Quota::per_second(5)));
        0
    };
    let take = |keys: &Keys| keys.try_acquire(&0, 1).unwrap().limit();
    for change in [common, own] {
        let found = explore(known, &[take, change], |s| s.status(&0).remaining());
        assert_eq!(found, exactly(&[[3, 0, 3], [5, 0, 3]]));
    }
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

/// A key of this type has no number, so it is in the other table.
#[test]
fn a_take_racing_a_rebuild_of_the_entries_is_counted_once() {
    fn take(keys: &KeyedLimiter<[u8; 1]>, key: u8) -> u64 {
        keys.try_acquire(&[key], 1).is_ok().into()
    }
    let full_table = || {
        let keys = KeyedLimiter::with_clock(Quota::per_second(2), Clock::manual());
        (0..3).for_each(|key| _ = take(&keys, key));
        keys
    };
    let found = explore(full_table, &[|s| take(s, 1), |s| take(s, 3)], |s| take(s, 1));
    assert_eq!(found, exactly(&[[1, 1, 0]]));
}

/// The second take finds its view cleared, or else out of date because the first held its flag.
#[test]
fn a_view_that_a_rebuild_has_left_behind_gives_no_extra_token() {
    let twice = |keys: &Keys| take(keys, 1) + take(keys, 1);
    let grow = |keys: &Keys| take(keys, 3) * take(keys, 1);
    let found = explore_within(Some(3), full_table, &[twice, grow], |s| take(s, 1));
    assert_eq!(found, exactly(&[[1, 0, 0], [0, 1, 0]]));
}

#[test]
fn a_key_between_two_slots_is_not_taken_for_an_unlimited_one() {
    let one_is_limited = || {
        let keys = Keys::with_clock(Quota::unlimited(), Clock::manual());
        keys.set_key_quota(&0, Some(Quota::per_second(3)));
        keys
    };
    let change = |keys: &Keys| {
        keys.set_key_quota(&0, Some(Quota::per_second(5)));
        0
    };
    let take = |keys: &Keys| keys.try_acquire(&0, 1).unwrap().limit();
    let found = explore(one_is_limited, &[take, change], |s| s.status(&0).remaining());
    assert_eq!(found, exactly(&[[3, 0, 4], [5, 0, 4]]));
}
