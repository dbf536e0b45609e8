//! Changes of quota, all-or-nothing takes and permits.

use crate::{Rig, Subject, exactly, explore, explore_within};
use loom::sync::atomic::{AtomicU64, Ordering::Relaxed};
use loom_tests::{ConcurrencyLimiter, try_acquire_all};

#[test]
fn a_change_of_quota_keeps_what_a_taker_leaves() {
    let found = explore_within::<Rig>(
        Some(3),
        || Rig::of("1/s burst 4", 3),
        &[|s| s.take(2), |s| s.set("9/h fixed window")],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[1, 0, 1 + 5]]));
}

#[test]
fn a_take_falls_wholly_before_or_after_a_cut() {
    let found = explore_within::<Rig>(
        Some(3),
        || Rig::of("1/s burst 9", 5),
        &[|s| s.take(4), |s| s.set("2 total")],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[1, 0, 1], [0, 0, 2]]));
}

/// Three full totals of these sizes would be the same word but for their origins.
#[test]
fn a_taker_that_sleeps_through_two_changes_starts_again() {
    let found = explore_within::<Rig>(
        Some(2),
        || Rig::of("8 total", 8),
        &[|s| s.take(8), |s| s.set("7 total") + s.set("6 total")],
        |s| s.refund(1) + s.left(),
    );
    assert_eq!(found, exactly(&[[1, 0, 1], [0, 0, 6]]));
}

#[test]
fn a_look_never_mixes_two_scales() {
    let found = explore_within::<Rig>(
        Some(2),
        || Rig::of("1/s burst 9", 5),
        &[Rig::left, |s| s.set("70 total") + s.set("9/h fixed window")],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[5, 0, 5]]));
}

#[test]
fn lowering_and_restoring_counts_a_racing_take_once() {
    let found = explore_within::<Rig>(
        Some(2),
        || Rig::of("1/s burst 9", 5),
        &[|s| s.take(2), |s| s.set("1/s burst 3") + s.set("1/s burst 9")],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[1, 0, 3]]));
}

/// Nine are used and eight are hidden. The word refills for one second, and spills for three.
fn fading() -> Rig {
    let rig = Rig::of("1/s burst 9", 0);
    rig.set("1/s burst 1");
    rig.advance(4);
    rig
}

/// If the take clears the overflow and the change misses its count, the hidden use has not faded.
#[test]
fn a_spill_that_races_with_a_change_is_counted_once_or_not_at_all() {
    let found = explore_within::<Rig>(
        Some(2),
        fading,
        &[|s| s.take(1), |s| s.set("1/s burst 9")],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[1, 0, 3], [1, 0, 0]]));
}

/// The first change has counted the overflow, so a late addition must not make the rest fade again.
#[test]
fn a_late_spill_never_reaches_a_later_quota() {
    let found =
        explore_within::<Rig>(Some(2), fading, &[|s| s.take(1), |s| s.set("1/s burst 2")], |s| {
            (0..2).map(|_| s.limiter.acquire_up_to(2) + s.advance(2)).sum::<u64>() * 10
                + s.set("1/s burst 9")
                + s.left()
        });
    assert_eq!(found, exactly(&[[1, 0, 25], [1, 0, 22]]));
}

fn both((first, second): &(Rig, Rig)) -> u64 {
    try_acquire_all([(&first.limiter, 1), (&second.limiter, 1)]).is_ok().into()
}

#[test]
fn all_or_nothing_against_a_rival_charges_both_or_neither() {
    let found = explore(
        || (Rig::new(2, 1), Rig::new(2, 1)),
        &[both, |s| s.1.take(1)],
        |s| s.0.left() * 10 + s.1.left(),
    );
    assert_eq!(found, exactly(&[[1, 0, 0], [0, 1, 10]]));
}

/// The rival's take must find the token or be refused; an undo after it must not bring a second.
#[test]
fn an_undo_does_not_give_back_what_has_refilled() {
    for setup in
        [|| (Rig::new(1, 1), Rig::new(1, 1)), || (Rig::of("1/s fixed window", 1), Rig::new(1, 1))]
    {
        let found = explore_within(
            Some(3),
            setup,
            &[both, |s| s.1.take(1) * (s.0.advance(1) + s.0.take(1))],
            |s| s.0.left(),
        );
        let (won, undone, refused_meanwhile) = ([1, 0, 0], [0, 1, 0], [0, 0, 1]);
        assert_eq!(found, exactly(&[won, undone, refused_meanwhile]));
    }
}

#[test]
fn a_permit_excludes_others_and_publishes_its_work() {
    let work = |(limiter, done): &(ConcurrencyLimiter, AtomicU64)| {
        limiter
            .try_acquire(1)
            .map(|_permit| done.store(done.load(Relaxed) + 1, Relaxed))
            .is_ok()
            .into()
    };
    let found = explore(
        || (ConcurrencyLimiter::new(1), AtomicU64::new(0)),
        &[work, work],
        |s| s.1.load(Relaxed) * 10 + s.0.remaining(),
    );
    assert_eq!(found, exactly(&[[1, 1, 21], [1, 0, 11], [0, 1, 11]]));
}

#[test]
fn a_new_limit_counts_a_permit_that_races_with_it() {
    let lower = |limiter: &ConcurrencyLimiter| {
        limiter.set_limit(1);
        limiter.try_acquire(1).map(std::mem::forget).is_ok().into()
    };
    let keep =
        |limiter: &ConcurrencyLimiter| limiter.try_acquire(2).map(std::mem::forget).is_ok().into();
    let found = explore(
        || ConcurrencyLimiter::new(3),
        &[keep, lower],
        |limiter| {
            limiter.set_limit(5);
            limiter.remaining()
        },
    );
    assert_eq!(found, exactly(&[[1, 0, 3], [0, 1, 4]]));
}
