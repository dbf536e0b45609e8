//! Waiting for two limits.

use crate::{Rig, Subject, exactly, explore_within};
use loom_tests::{RateLimiter, acquire_all_blocking, waiter};
use std::sync::{Arc, Mutex};

/// Two buckets of one token a second, on one clock.
fn pair(burst: u64, tokens: [u64; 2]) -> [Rig; 2] {
    let first = Rig::new(burst, tokens[0]);
    let second = RateLimiter::with_clock(first.limiter.quota(), first.clock.clone());
    let limiter = second.starting_with(tokens[1]).into();
    [Rig { limiter, clock: first.clock.clone() }, first]
}

fn wait([a, b]: &[Rig; 2]) -> u64 {
    acquire_all_blocking(&[(&a.limiter, 1), (&b.limiter, 1)]).is_ok().into()
}

fn left([a, b]: &[Rig; 2]) -> u64 {
    10 * a.left() + b.left()
}

#[test]
fn refunds_to_both_limits_wake_the_waiter() {
    let refund = |[a, b]: &[Rig; 2]| a.refund(1) + b.refund(1);
    let found = explore_within(Some(2), || pair(2, [0, 0]), &[wait, refund], left);
    assert_eq!(found, exactly(&[[1, 0, 0]]));
}

/// The rival's take may land between the forecast and either of the waiter's takes.
#[test]
fn a_waiter_that_a_rival_beats_to_one_limit_pays_each_once() {
    type Queued = ([Rig; 2], Mutex<Box<dyn FnMut() -> Option<bool> + Send>>);
    let setup = || -> Queued {
        let [a, b] = pair(1, [1, 1]);
        let waiter = waiter(vec![a.limiter.clone(), b.limiter.clone()], 1);
        ([a, b], Mutex::new(Box::new(waiter)))
    };
    let poll = |s: &Queued| s.1.lock().unwrap()().is_some().into();
    let after_cancel = |s: &Queued| {
        *s.1.lock().unwrap() = Box::new(|| None);
        left(&s.0)
    };
    let found = explore_within(Some(2), setup, &[poll, |s| s.0[1].take(1)], after_cancel);
    assert_eq!(found, exactly(&[[1, 0, 0], [0, 1, 10]]));
}

/// If each were first in one line, neither would pass when the tokens came.
#[test]
fn of_two_that_join_in_opposite_orders_one_is_first_in_both_lines() {
    type Waiters = Mutex<Vec<Box<dyn FnMut() -> Option<bool> + Send>>>;
    fn join(a: &Arc<RateLimiter>, b: &Arc<RateLimiter>, waiters: &Waiters) -> u64 {
        let mut waiter = waiter(vec![a.clone(), b.clone()], 1);
        assert_eq!(waiter(), None);
        waiters.lock().unwrap().push(Box::new(waiter));
        0
    }
    let passed_in_a_second = |([a, _], waiters): &([Rig; 2], Waiters)| {
        a.advance(1);
        waiters.lock().unwrap().iter_mut().filter_map(|waiter| waiter()).count() as u64
    };
    let found = explore_within::<([Rig; 2], Waiters)>(
        Some(2),
        || (pair(1, [0, 0]), Waiters::default()),
        &[
            |([a, b], waiters)| join(&a.limiter, &b.limiter, waiters),
            |([a, b], waiters)| join(&b.limiter, &a.limiter, waiters),
        ],
        passed_in_a_second,
    );
    assert_eq!(found, exactly(&[[0, 0, 1]]));
}
