//! The hold beside the word, against takers who are not in line.

use crate::{Rig, Subject, exactly, explore_within};
use loom::sync::atomic::AtomicU64;
use loom_tests::{Clock, KeyedLimiter, Quota, waiter};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

type Waiter = Mutex<Box<dyn FnMut() -> Option<bool> + Send>>;

/// One if it has passed.
fn poll(waiter: &Waiter) -> u64 {
    (waiter.lock().unwrap()() == Some(true)).into()
}

fn cancel(waiter: &Waiter) -> u64 {
    *waiter.lock().unwrap() = Box::new(|| None);
    0
}

/// A bucket with one token, and a waiter for two that has not been polled.
fn saving_up() -> (Rig, Waiter) {
    let rig = Rig::new(3, 1);
    let waiter = rig.waiter(2);
    (rig, Mutex::new(Box::new(waiter)))
}

#[test]
fn a_thread_that_has_heard_of_a_waiter_leaves_its_tokens() {
    type Told = ((Rig, Waiter), AtomicU64);
    let tell = |((_, waiter), news): &Told| poll(waiter) + news.swap(1, Release);
    let listen =
        |((rig, _), news): &Told| if news.load(Acquire) == 1 { 10 + rig.take(1) } else { 0 };
    let found = explore_within(
        Some(3),
        || (saving_up(), AtomicU64::new(0)),
        &[tell, listen],
        |s| s.0.0.take(1),
    );
    assert_eq!(found, exactly(&[[0, 0, 0], [0, 10, 0]]));
}

/// The rival has heard nothing, so it can miss the hold. The waiter then needs two seconds, and not one.
#[test]
fn a_take_that_races_a_new_hold_delays_its_waiter_by_that_take_alone() {
    let seconds_to_pass = |(rig, waiter): &(Rig, Waiter)| {
        (1..9).find(|_| rig.advance(1) + rig.take(1) == 0 && poll(waiter) == 1).unwrap()
    };
    let found =
        explore_within(Some(3), saving_up, &[|s| poll(&s.1), |s| s.0.take(1)], seconds_to_pass);
    assert_eq!(found, exactly(&[[0, 1, 2]]));
}

/// Between the waiter's take and the end of its hold, the rival sees both, and is refused.
#[test]
fn a_waiter_that_passes_beside_a_rival_gets_its_tokens_and_none_is_lost() {
    let due = || {
        let (rig, waiter) = saving_up();
        poll(&waiter);
        rig.advance(1);
        rig.refund(1);
        (rig, waiter)
    };
    let found =
        explore_within(Some(3), due, &[|s| poll(&s.1), |s| s.0.take(1) + s.0.take(1)], |s| {
            s.0.left()
        });
    assert_eq!(found, exactly(&[[1, 1, 0], [1, 0, 1]]));
}

#[test]
fn a_taker_that_finds_one_hold_gone_cannot_end_the_next() {
    let after_one = || {
        let (rig, waiter) = saving_up();
        assert_eq!(rig.waiter(2)(), None);
        (rig, waiter)
    };
    let found =
        explore_within(Some(3), after_one, &[|s| poll(&s.1), |s| s.0.take(2)], |s| s.0.take(1));
    assert_eq!(found, exactly(&[[0, 0, 0]]));
}

#[test]
fn a_change_of_quota_opens_no_gap_in_a_hold() {
    let held = || {
        let (rig, waiter) = saving_up();
        poll(&waiter);
        (rig, waiter)
    };
    let after_cancel = |(rig, waiter): &(Rig, Waiter)| cancel(waiter) + rig.left();
    let found = explore_within(
        Some(2),
        held,
        &[|s| s.0.set("1/2s burst 3"), |s| s.0.take(1)],
        after_cancel,
    );
    assert_eq!(found, exactly(&[[0, 0, 1]]));
}

/// The hold moves the key to another table, under the rival's feet.
#[test]
fn a_key_that_gets_a_hold_as_it_is_taken_from_loses_neither() {
    type Keys = (&'static KeyedLimiter<u8>, Clock, Waiter);
    let setup = || -> Keys {
        let clock = Clock::manual();
        let keys = KeyedLimiter::with_clock(Quota::per_second(1).burst(3), clock.clone());
        let keys = &*Box::leak(Box::new(keys));
        keys.try_acquire(&0, 2).unwrap();
        (keys, clock, Mutex::new(Box::new(waiter(vec![keys.key(&0)], 2))))
    };
    let take = |(keys, ..): &Keys| keys.try_acquire(&0, 1).is_ok().into();
    let later = |(keys, clock, waiter): &Keys| {
        clock.advance(Duration::from_secs(1));
        assert!(keys.try_acquire(&0, 1).is_err());
        cancel(waiter) + keys.status(&0).remaining()
    };
    let found = explore_within(Some(3), setup, &[|s| poll(&s.2), take], later);
    assert_eq!(found, exactly(&[[0, 0, 2], [0, 1, 1]]));
}
