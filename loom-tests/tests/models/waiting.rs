//! Waiters. A lost wake-up shows as a deadlock, which loom reports.

use crate::{Rig, Subject, exactly, explore};
use std::task::Waker;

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

/// A waiter on a bucket in debt writes nothing, so only the fences tell the refund of it.
#[test]
fn a_refund_wakes_a_waiter_that_has_no_hold() {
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
fn a_change_of_quota_turns_away_a_waiter_and_keeps_its_savings() {
    let found = explore::<Rig>(|| Rig::new(5, 1), &[|s| wait(s, 5), |s| s.set("2/s")], Rig::left);
    assert_eq!(found, exactly(&[[0, 0, 1]]));
}

#[test]
fn cancelling_as_the_tokens_come_neither_loses_nor_mints_them() {
    let give_up = |rig: &Rig| rig.limiter.acquire_or_cancel(2, Waker::noop()).into();
    let found =
        explore::<Rig>(|| Rig::new(3, 1), &[give_up, |s| s.advance(1) + s.take(1)], Rig::left);
    let (granted, cancelled, rival_refused_meanwhile) = ([1, 0, 0], [0, 1, 1], [0, 0, 2]);
    assert_eq!(found, exactly(&[granted, cancelled, rival_refused_meanwhile]));
}

#[test]
fn a_cancelled_waiter_hands_its_turn_on() {
    let give_up = |rig: &Rig| rig.limiter.acquire_or_cancel(2, Waker::noop()).into();
    assert_eq!(
        explore::<Rig>(|| Rig::new(2, 1), &[give_up, |s| wait(s, 1)], Rig::left),
        exactly(&[[0, 1, 0]])
    );
}
