//! New keys past the cap.

use crate::keyed::{keyed, pass_traffic};
use crate::{drain, ms, quota, race};
use atomic_limiter::{Clock, KeyedLimiter};

fn capped(text: &str, keys: usize) -> (KeyedLimiter<u64>, Clock) {
    let (limiter, clock) = keyed(text);
    (limiter.max_keys(keys), clock)
}

#[test]
fn a_flood_locks_no_newcomer_out() {
    for (cap, flood) in [(1, 500), (2, 500), (100, 2_000), (20_000, 40_000)] {
        let (limiter, clock) = capped("5/day", cap);
        assert!((0..flood).all(|key| limiter.try_acquire(&key, 1).is_ok()));
        assert_eq!((limiter.len(), limiter.overflowed()), (cap, flood - cap as u64));
        assert_eq!(limiter.entries().count(), cap);
        assert_eq!(drain(|| limiter.try_acquire(&flood, 1).is_ok()), 5);

        limiter.reset(&flood);
        clock.advance(ms(2_000));
        pass_traffic(&limiter);
        assert_eq!(limiter.status(&flood).remaining(), 5);
    }
}

#[test]
fn those_who_owe_most_outlast_a_flood() {
    for (cap, debtors, flood) in [(2, 1, 500), (100, 10, 2_000), (20_000, 1_000, 60_000)] {
        let (limiter, _) = capped("5/day", cap);
        (0..debtors).for_each(|key| _ = limiter.try_acquire(&key, 5));
        (debtors..flood).for_each(|key| _ = limiter.try_acquire(&key, 1));
        assert!((0..debtors).all(|key| limiter.try_acquire(&key, 1).is_err()));
    }
}

#[test]
fn what_a_key_used_under_a_larger_quota_counts_in_its_favour_to_stay() {
    let (limiter, _) = capped("100/day", 10);
    limiter.try_acquire(&0, 90).unwrap();
    limiter.set_quota(quota("5/day"));
    (1..1_000).for_each(|key| _ = limiter.try_acquire(&key, 5));
    limiter.set_quota(quota("100/day"));
    assert_eq!(limiter.status(&0).remaining(), 10);
}

#[test]
fn a_totals_key_is_never_replaced() {
    let (limiter, _) = capped("5 total", 2);
    (0..2).for_each(|key| _ = limiter.try_acquire(&key, 1));
    let denied = limiter.try_acquire(&2, 1).unwrap_err();
    assert_eq!((denied.retry_after(), denied.remaining()), (None, 0));
    assert_eq!((limiter.acquire_up_to(&2, 3), limiter.charge(&2, 3)), (0, 3));
    assert_eq!((limiter.len(), limiter.overflowed()), (2, 3));
    assert!((0..2).all(|key| limiter.status(&key).remaining() == 4));
}

#[test]
fn a_key_with_its_own_quota_is_never_replaced() {
    let (limiter, _) = capped("5/day", 1);
    limiter.set_key_quota(&0, Some(quota("9/day")));
    assert_eq!(limiter.try_acquire(&1, 1).unwrap_err().retry_after(), None);
    assert!(limiter.acquire_blocking(&1, 1).is_err(), "it must not wait for room");
    limiter.set_key_quota(&0, None);
    assert!(limiter.try_acquire(&1, 1).is_ok());
}

#[cfg(feature = "tokio")]
#[test]
fn a_key_is_not_replaced_while_it_has_waiters() {
    let (limiter, clock) = capped("1/s burst 5", 1);
    limiter.try_acquire(&0, 5).unwrap();
    let waiter = crate::tasks::Task::queue(limiter.acquire(&0, 2));
    assert!(limiter.try_acquire(&1, 1).is_err());
    waiter.ends_in(&clock, ms(2_000));
    assert!(limiter.try_acquire(&1, 1).is_ok());
}

#[test]
fn looks_and_refusals_replace_nobody() {
    let (limiter, _) = capped("5/day", 1);
    limiter.try_acquire(&0, 1).unwrap();
    assert!(limiter.try_acquire(&1, 6).is_err() && limiter.try_acquire(&1, 0).is_ok());
    limiter.refund(&1, 1);
    assert_eq!((limiter.status(&0).remaining(), limiter.overflowed()), (4, 0));
}

#[test]
fn racing_floods_all_pass_and_keep_to_the_cap() {
    for (cap, each) in [(1, 1_000), (3, 1_000), (8_000, 5_000)] {
        let (limiter, _) = capped("5/day", cap);
        let flood = |thread| {
            let keys = (0..each).map(|key| key * 4 + thread as u64);
            keys.filter(|key| limiter.try_acquire(key, 1).is_ok()).count()
        };
        assert_eq!(race(4, flood), 4 * each as usize);
        assert_eq!((limiter.len(), limiter.entries().count()), (cap, cap));
    }
}

#[test]
fn keys_that_give_up_their_own_quota_do_not_raise_the_cap() {
    let (limiter, _) = capped("5/day", 20);
    (0..20).for_each(|key| _ = limiter.try_acquire(&key, 1));
    (100..400).for_each(|key| limiter.set_key_quota(&key, Some(quota("9/day"))));
    (1_000..1_100).for_each(|key| _ = limiter.try_acquire(&key, 1));
    assert_eq!(limiter.len(), 320, "the others keep their room meanwhile");
    (100..400).for_each(|key| limiter.set_key_quota(&key, None));
    assert!((2_000..2_400).all(|key| limiter.try_acquire(&key, 1).is_ok()));
    assert_eq!((limiter.len(), limiter.entries().count()), (20, 20));
}

/// Only one key in eight is full, so a sample of 16 would often have none. No sweep is due while the newcomers come.
#[test]
fn full_keys_make_room_before_any_that_owes() {
    for cap in [800, 40_000] {
        let (limiter, clock) = capped("1/s burst 100", cap as usize);
        let is_light = |key: u64| key.is_multiple_of(8);
        (0..cap)
            .for_each(|key| _ = limiter.try_acquire(&key, if is_light(key) { 10 } else { 100 }));
        clock.advance(ms(10_000));
        pass_traffic(&limiter);
        (cap..cap + cap / 100).for_each(|key| _ = limiter.try_acquire(&key, 100).unwrap());
        assert_eq!((limiter.len() as u64, limiter.overflowed()), (cap, 0));
        assert!((0..cap).all(|key| is_light(key) || limiter.status(&key).remaining() == 10));
    }
}

#[test]
fn a_few_keys_are_found_and_replaced_among_many_with_their_own_quota() {
    let (limiter, _) = capped("5/day", 20_003);
    (0..20_000).for_each(|key| limiter.set_key_quota(&key, Some(quota("9/day"))));
    assert!((20_000..20_500).all(|key| limiter.try_acquire(&key, 1).is_ok()));
    assert_eq!((limiter.len(), limiter.overflowed()), (20_003, 497));
}

#[test]
fn no_debt_is_forgiven_while_the_keys_that_owe_fit_under_the_cap() {
    for (heavy, newcomers_a_second) in [(8_000, 500), (9_000, 200)] {
        let (limiter, clock) = capped("1/s burst 1000", 10_000);
        (0..heavy).for_each(|key| _ = limiter.try_acquire(&key, 1_000));
        for key in heavy..heavy + 60 * newcomers_a_second {
            limiter.try_acquire(&key, 1).unwrap();
            clock.advance(ms(1_000 / newcomers_a_second));
        }
        assert_eq!(limiter.overflowed(), 0);
        assert!((0..heavy).all(|key| limiter.status(&key).remaining() == 60));
    }
}
