//! Waiters. A lost wake-up shows as a deadlock, which loom reports.

use crate::{Rig, Subject, exactly, explore, explore_within};
use loom_tests::{Clock, KeyedLimiter, Quota};
use std::sync::Mutex;
use std::time::Duration;

fn wait(rig: &Rig, n: u64) -> u64 {
    rig.limiter.acquire_blocking(n).is_ok().into()
}

#[test]
fn time_passing_wakes_a_waiter() {
    assert_eq!(
        explore::<Rig>(|| Rig::new(2, 0), &[|s| wait(s, 1), |s| s.advance(1)], Rig::left),
        exactly(&[[1, 0, 0]])
    );
}

#[test]
fn a_refund_wakes_a_waiter() {
    assert_eq!(
        explore::<Rig>(|| Rig::new(2, 0), &[|s| wait(s, 1), |s| s.refund(1)], Rig::left),
        exactly(&[[1, 0, 0]])
    );
}

#[test]
fn a_refund_wakes_a_waiter_on_a_bucket_in_debt() {
    let in_debt = || {
        let rig = Rig::new(2, 0);
        rig.limiter.charge(2);
        rig
    };
    assert_eq!(
        explore::<Rig>(in_debt, &[|s| wait(s, 1), |s| s.refund(3)], Rig::left),
        exactly(&[[1, 0, 0]])
    );
}

#[test]
fn a_change_of_quota_turns_away_a_waiter_and_costs_no_token() {
    let parts: [fn(&Rig) -> u64; 2] = [|s| wait(s, 5), |s| s.set("2/s")];
    let found = explore_within(Some(3), || Rig::new(5, 1), &parts, Rig::left);
    assert_eq!(found, exactly(&[[0, 0, 1]]));
}

#[test]
fn cancelling_as_the_tokens_come_neither_loses_nor_mints_them() {
    let give_up = |rig: &Rig| rig.waiter(2)().is_some().into();
    let found =
        explore::<Rig>(|| Rig::new(3, 1), &[give_up, |s| s.advance(1) + s.take(1)], Rig::left);
    let (granted, cancelled, rival_refused_meanwhile) = ([1, 0, 0], [0, 1, 1], [0, 0, 2]);
    assert_eq!(found, exactly(&[granted, cancelled, rival_refused_meanwhile]));
}

#[test]
fn a_cancelled_waiter_hands_its_turn_on() {
    let give_up = |rig: &Rig| rig.waiter(2)().is_some().into();
    assert_eq!(
        explore::<Rig>(|| Rig::new(2, 1), &[give_up, |s| wait(s, 1)], Rig::left),
        exactly(&[[0, 1, 0]])
    );
}

/// Joins the line and is never polled again.
fn abandon(mut waiter: impl FnMut() -> Option<bool>) {
    assert_eq!(waiter(), None);
    std::mem::forget(waiter);
}

fn behind_two_that_are_never_polled() -> Rig {
    let rig = Rig::new(3, 0);
    (0..2).for_each(|_| abandon(rig.waiter(1)));
    rig
}

/// Nothing is taken for those two, and the first one's share has faded.
#[test]
fn time_passing_wakes_a_waiter_behind_others_that_are_never_polled() {
    let found =
        explore(behind_two_that_are_never_polled, &[|s| wait(s, 1), |s| s.advance(3)], Rig::left);
    assert_eq!(found, exactly(&[[1, 0, 2]]));
}

#[test]
fn a_refund_wakes_a_waiter_behind_others_that_are_never_polled() {
    let found =
        explore(behind_two_that_are_never_polled, &[|s| wait(s, 1), |s| s.refund(3)], Rig::left);
    assert_eq!(found, exactly(&[[1, 0, 1]]));
}

#[test]
fn one_refund_serves_two_waiters_in_either_order() {
    let found = explore_within::<Rig>(
        Some(2),
        || Rig::new(2, 0),
        &[|s| wait(s, 1), |s| wait(s, 1), |s| s.refund(2)],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[1, 1, 0, 0]]));
}

/// The late waiter comes back while another passes it over and a rival takes.
#[test]
fn a_late_waiters_take_is_paid_for_exactly_once() {
    type Late = (Rig, Mutex<Box<dyn FnMut() -> Option<bool> + Send>>);
    let setup = || -> Late {
        let rig = Rig::new(3, 0);
        let mut late = rig.waiter(2);
        assert_eq!(late(), None);
        rig.advance(3);
        (rig, Mutex::new(Box::new(late)))
    };
    let found = explore_within(
        Some(2),
        setup,
        &[
            |s| (s.1.lock().unwrap()() == Some(true)).into(),
            |s| s.0.limiter.acquire_blocking_timeout(1, Duration::ZERO).is_ok().into(),
            |s| s.0.take(1),
        ],
        |s| s.0.limiter.status().reset_after().unwrap().as_secs(),
    );
    // Half of its share has faded. If the others get both tokens, it leaves one of debt.
    assert_eq!(found, exactly(&[[1, 1, 0, 3], [1, 0, 1, 3], [1, 1, 1, 4]]));
}

type Keys = (KeyedLimiter<u8>, Clock);

/// Key 0 is empty, and has a waiter that is never polled.
fn key_with_a_dead_waiter() -> Keys {
    let clock = Clock::manual();
    let keys = KeyedLimiter::with_clock(Quota::per_second(1).burst(2), clock.clone());
    keys.try_acquire(&0, 2).unwrap();
    abandon(loom_tests::waiter(vec![keys.key(&0)], 1));
    (keys, clock)
}

fn wait_on_key((keys, _): &Keys) -> u64 {
    keys.acquire_blocking(&0, 1).is_ok().into()
}

fn left_on_key((keys, _): &Keys) -> u64 {
    keys.status(&0).remaining()
}

#[test]
fn a_refund_or_an_upgrade_wakes_a_waiter_on_a_key() {
    let refund = |(keys, _): &Keys| {
        keys.refund(&0, 2);
        0
    };
    let upgrade_all = |(keys, _): &Keys| {
        keys.set_quota(Quota::per_second(1).burst(4));
        0
    };
    let upgrade_key = |(keys, _): &Keys| {
        keys.set_key_quota(&0, Some(Quota::per_second(1).burst(4)));
        0
    };
    for give in [refund, upgrade_all, upgrade_key] {
        let found = explore(key_with_a_dead_waiter, &[wait_on_key, give], left_on_key);
        assert_eq!(found, exactly(&[[1, 0, 0]]));
    }
}

#[test]
fn a_sweep_that_drops_a_waiters_key_neither_strands_it_nor_forgets_its_take() {
    let sweep = |(keys, clock): &Keys| {
        clock.advance(Duration::from_secs(90));
        keys.status(&1).remaining()
    };
    let found = explore_within(Some(3), key_with_a_dead_waiter, &[wait_on_key, sweep], left_on_key);
    assert_eq!(found, exactly(&[[1, 2, 1]]));
}
