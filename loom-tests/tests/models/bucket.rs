//! Takes, refills and refunds.

use crate::{Outcomes, Rig, Subject, exactly, explore};

/// What a model found, and what it must find. The broken limiters run these too.
pub type Verdict = (Outcomes, Outcomes);

pub fn last_token<S: Subject>() -> Verdict {
    let found = explore::<S>(|| S::new(2, 1), &[|s| s.take(1), |s| s.take(1)], S::left);
    (found, exactly(&[[1, 0, 0], [0, 1, 0]]))
}

pub fn pending_refill<S: Subject>() -> Verdict {
    let setup = || {
        let subject = S::new(2, 0);
        subject.advance(5);
        subject
    };
    (explore(setup, &[|s| s.take(1), |s| s.take(1)], S::left), exactly(&[[1, 1, 0]]))
}

pub fn time_passing<S: Subject>() -> Verdict {
    let found =
        explore::<S>(|| S::new(3, 1), &[|s| s.take(1), |s| s.advance(1) + s.take(1)], S::left);
    (found, exactly(&[[1, 1, 0]]))
}

#[test]
fn one_of_two_takers_gets_the_last_token() {
    let (found, allowed) = last_token::<Rig>();
    assert_eq!(found, allowed);
}

#[test]
fn a_refill_is_credited_once_and_at_once() {
    let (found, allowed) = pending_refill::<Rig>();
    assert_eq!(found, allowed);
}

#[test]
fn a_delayed_taker_neither_misses_nor_repeats_a_refill() {
    let (found, allowed) = time_passing::<Rig>();
    assert_eq!(found, allowed);
}

#[test]
fn a_delayed_taker_is_not_refused_by_a_newer_word() {
    let found = explore::<Rig>(
        || Rig::new(3, 3),
        &[|s| s.take(3), |s| s.advance(1) + s.take(0)],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[1, 1, 0], [1, 1, 1]]));
}

#[test]
fn a_token_that_refills_during_the_race_goes_to_one_taker_or_stays() {
    let found = explore::<Rig>(
        || Rig::new(1, 0),
        &[|s| s.take(1), |s| s.take(1), |s| s.advance(1)],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]]));
}

#[test]
fn takes_of_different_sizes_are_whole_or_nothing() {
    let found =
        explore::<Rig>(|| Rig::new(4, 4), &[|s| s.take(3), |s| s.take(2) + s.take(1)], Rig::left);
    assert_eq!(found, exactly(&[[1, 1, 0], [0, 2, 1]]));
}

#[test]
fn a_refund_racing_a_take_and_a_refill_stops_at_the_burst() {
    let found = explore::<Rig>(
        || Rig::new(2, 1),
        &[|s| s.take(2), |s| s.refund(1), |s| s.advance(1)],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[0, 0, 0, 2], [1, 0, 0, 1], [1, 0, 0, 0]]));
}

#[test]
fn a_take_at_a_windows_edge_counts_in_just_one_window() {
    let found = explore::<Rig>(
        || Rig::of("2/s fixed window", 1),
        &[|s| s.take(1), |s| s.advance(1) + s.take(2)],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[1, 1, 0], [0, 1, 0], [1, 0, 1]]));
}

#[test]
fn a_total_sells_exactly_its_stock() {
    let found = explore::<Rig>(
        || Rig::of("2 total", 2),
        &[|s| s.take(1) + s.take(1), |s| s.advance(9) + s.take(1)],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[2, 0, 0], [1, 1, 0]]));
}
