//! A pause against takes, against its own end, and against waiters.

use crate::{Rig, Subject, exactly, explore, explore_within};
use loom::sync::atomic::AtomicU64;
use loom_tests::{Clock, KeyedLimiter, Quota};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

fn pause(rig: &Rig, seconds: u64) -> u64 {
    rig.limiter.pause_for(Duration::from_secs(seconds));
    0
}

#[test]
fn a_thread_that_has_heard_of_a_pause_is_refused() {
    let tell = |(rig, news): &(Rig, AtomicU64)| pause(rig, 1) + news.swap(1, Release);
    let listen =
        |(rig, news): &(Rig, AtomicU64)| if news.load(Acquire) == 1 { 10 + rig.take(1) } else { 0 };
    let found = explore(|| (Rig::new(3, 3), AtomicU64::new(0)), &[tell, listen], |s| s.0.take(1));
    assert_eq!(found, exactly(&[[0, 0, 0], [0, 10, 0]]));
}

#[test]
fn a_taker_that_finds_a_pause_over_cannot_end_the_next_one() {
    let over = || {
        let rig = Rig::new(3, 3);
        pause(&rig, 1);
        rig.advance(1);
        rig
    };
    let found = explore::<Rig>(over, &[|s| s.take(1), |s| pause(s, 5)], |s| s.take(1));
    assert_eq!(found, exactly(&[[1, 0, 0], [0, 0, 0]]));
}

#[test]
fn a_change_of_quota_opens_no_gap_in_a_pause() {
    let paused = || {
        let rig = Rig::new(3, 3);
        pause(&rig, 1);
        rig
    };
    let found =
        explore_within::<Rig>(Some(3), paused, &[|s| s.take(1), |s| s.set("9/s")], |s| s.take(1));
    assert_eq!(found, exactly(&[[0, 0, 0]]));
}

#[test]
fn a_reset_or_a_resume_wakes_a_waiter_that_a_pause_keeps() {
    let paused = || {
        let rig = Rig::new(2, 2);
        pause(&rig, 9);
        rig
    };
    let wait = |rig: &Rig| rig.limiter.acquire_blocking(1).is_ok().into();
    let reset = |rig: &Rig| {
        rig.limiter.reset();
        0
    };
    let resume = |rig: &Rig| {
        rig.limiter.resume();
        0
    };
    for end in [reset, resume] {
        let found = explore_within::<Rig>(Some(3), paused, &[wait, end], Rig::left);
        assert_eq!(found, exactly(&[[1, 0, 1]]));
    }
}

#[test]
fn a_key_that_is_paused_as_it_is_taken_from_loses_neither() {
    type Keys = (KeyedLimiter<u8>, Clock);
    let held = || {
        let clock = Clock::manual();
        let keys = KeyedLimiter::with_clock(Quota::per_hour(3), clock.clone());
        keys.try_acquire(&0, 1).unwrap();
        (keys, clock)
    };
    let take = |(keys, _): &Keys| keys.try_acquire(&0, 1).is_ok().into();
    let pause = |(keys, _): &Keys| {
        keys.pause_for(&0, Duration::from_secs(1));
        keys.try_acquire(&0, 1).is_ok().into()
    };
    let left_later = |(keys, clock): &Keys| {
        clock.advance(Duration::from_secs(1));
        keys.status(&0).remaining()
    };
    assert_eq!(explore(held, &[take, pause], left_later), exactly(&[[1, 0, 1], [0, 0, 2]]));
}
