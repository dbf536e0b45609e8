//! A sliding window's word, head and marks. Under loom a period has two slices. Here each is a second,
//! and a token comes back three slices after its own began.

use crate::{Outcomes, Part, Rig, Subject, exactly, explore_within};
use loom_tests::{Clock, KeyedLimiter};
use std::time::Duration;

const WINDOW: &str = "2/2s sliding window";

fn explore<S: Send + Sync + 'static>(
    setup: fn() -> S,
    parts: &[Part<S>],
    last: Part<S>,
) -> Outcomes {
    explore_within(Some(2), setup, parts, last)
}

/// One token was taken in slice zero, and it is now this slice.
fn one_used_until(slice: u64) -> Rig {
    let rig = Rig::of(WINDOW, 1);
    rig.advance(slice);
    rig
}

/// The tokens left now and after each of these pauses, as digits.
fn left_after<const N: usize>(rig: &Rig, pauses: [u64; N]) -> u64 {
    pauses
        .into_iter()
        .fold(rig.left(), |digits, pause| digits * 10 + rig.advance(pause) + rig.left())
}

#[test]
fn one_of_two_takers_gets_a_windows_last_token() {
    let found = explore::<Rig>(|| one_used_until(0), &[|s| s.take(1), |s| s.take(1)], Rig::left);
    assert_eq!(found, exactly(&[[1, 0, 0], [0, 1, 0]]));
}

#[test]
fn two_takers_who_open_a_slice_write_its_marks_once() {
    let found = explore::<Rig>(
        || one_used_until(1),
        &[|s| s.take(1), |s| s.take(1)],
        |s| left_after(s, [1, 1, 1]),
    );
    assert_eq!(found, exactly(&[[1, 0, 12], [0, 1, 12]]));
}

#[test]
fn a_token_that_comes_back_during_the_race_is_credited_once() {
    let found = explore::<Rig>(
        || one_used_until(2),
        &[|s| s.take(2), |s| s.advance(1) + s.take(1)],
        Rig::left,
    );
    assert_eq!(found, exactly(&[[0, 1, 1], [1, 0, 0]]));
}

/// The take counts in slice zero or in slice one, and so is back in slice three or four.
#[test]
fn a_take_that_races_a_new_slice_is_never_back_early() {
    let found = explore::<Rig>(
        || Rig::of(WINDOW, 2),
        &[|s| s.take(1), |s| s.advance(1) + s.left()],
        |s| left_after(s, [1, 1, 1]),
    );
    assert_eq!(found, exactly(&[[1, 1, 1122], [1, 1, 1112], [1, 2, 1112]]));
}

#[test]
fn a_refund_that_races_a_take_gives_back_one_token() {
    let found = explore::<Rig>(|| one_used_until(0), &[|s| s.take(2), |s| s.refund(1)], Rig::left);
    assert_eq!(found, exactly(&[[0, 0, 2], [1, 0, 0]]));
}

#[test]
fn two_refunds_and_a_new_slice_stop_at_the_count() {
    let found = explore::<Rig>(
        || one_used_until(0),
        &[|s| s.refund(1), |s| s.advance(1) + s.refund(1)],
        |s| s.take(1) * 10 + s.left(),
    );
    assert_eq!(found, exactly(&[[0, 0, 11]]));
}

#[test]
fn a_change_to_or_from_a_sliding_window_keeps_a_racing_take() {
    let to_sliding: [Part<Rig>; 2] = [|s| s.take(1), |s| s.set("5/4s sliding window")];
    for setup in [|| one_used_until(0), || Rig::of("2 total", 1)] {
        assert_eq!(explore(setup, &to_sliding, Rig::left), exactly(&[[1, 0, 3]]));
    }
    let found = explore::<Rig>(|| one_used_until(1), &[|s| s.take(1), |s| s.set("5/h")], Rig::left);
    assert_eq!(found, exactly(&[[1, 0, 3]]));
}

/// The second change fills the very ring whose marks the taker may still be writing.
#[test]
fn a_taker_that_sleeps_through_two_changes_leaves_the_new_marks_alone() {
    let twice: Part<Rig> = |s| s.set("3/2s sliding window") + s.set("4/2s sliding window");
    let found = explore_within::<Rig>(
        Some(1),
        || one_used_until(1),
        &[|s| s.take(1), twice],
        |s| left_after(s, [1, 1, 1]),
    );
    assert_eq!(found, exactly(&[[1, 0, 2234]]));
}

#[test]
fn a_take_that_races_switching_off_is_counted_or_free() {
    let off_and_on: Part<Rig> = |s| s.set("unlimited") + s.set("1/s burst 2");
    let found = explore::<Rig>(|| Rig::new(2, 2), &[|s| s.take(1), off_and_on], Rig::left);
    assert_eq!(found, exactly(&[[1, 0, 1], [1, 0, 2]]));
}

#[test]
fn a_keys_take_that_races_a_sweep_or_a_change_is_counted_once() {
    let idle = || {
        let clock = Clock::manual();
        let keys =
            KeyedLimiter::<u8>::with_clock("1/20ms sliding window".parse().unwrap(), clock.clone());
        keys.try_acquire(&0, 1).unwrap();
        clock.advance(Duration::from_secs(90));
        keys
    };
    let take: Part<KeyedLimiter<u8>> = |keys| keys.try_acquire(&0, 1).is_ok().into();
    let rivals: [Part<KeyedLimiter<u8>>; 2] = [
        |keys| keys.status(&1).remaining(),
        |keys| {
            keys.set_quota("1/h sliding window".parse().unwrap());
            1
        },
    ];
    for rival in rivals {
        assert_eq!(explore(idle, &[take, rival], take), exactly(&[[1, 1, 0]]));
    }
}
