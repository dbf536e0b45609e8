//! One rate that keys share, beside a bucket for each key.

use super::direct::PLENTY;
use super::keyed::pick;
use super::{Case, Expect, Group, case};
use atomic_limiter::{FairLimiter, KeyedLimiter, Quota};
use std::time::Duration;

const KEYED: &str = "`KeyedLimiter`";
const FAIR: &str = "`FairLimiter`";

pub(super) fn groups() -> Vec<Group> {
    let group = |name, cases| Group { name, threads: vec![1, 2], cases };
    vec![
        group("1 key", || passing(1)),
        group("10,000 keys", || passing(10_000)),
        group("500,000 keys", || passing(500_000)),
        group("a flood that is refused", flood),
        group("10,000 keys, with their work timed", timed),
    ]
}

/// Every key owes tokens for the whole run, so that none has to be stored again.
fn keyed(keys: u64) -> Case {
    let limiter = KeyedLimiter::new(Quota::per_second(10).burst(PLENTY));
    (0..keys).for_each(|key| assert!(limiter.try_acquire(&key, 100_000).is_ok()));
    case(KEYED, Expect::Admits, move |mixed| limiter.try_acquire(&pick(mixed, keys), 1).is_ok())
}

fn fair(keys: u64) -> FairLimiter<u64> {
    let limiter = FairLimiter::new(Quota::per_second(PLENTY).burst(10 * PLENTY)).unwrap();
    (0..keys).for_each(|key| assert!(limiter.try_acquire(&key, 100).is_ok()));
    limiter
}

fn passing(keys: u64) -> Vec<Case> {
    let limiter = fair(keys);
    let take = move |mixed| limiter.try_acquire(&pick(mixed, keys), 1).is_ok();
    vec![keyed(keys), case(FAIR, Expect::Admits, take)]
}

fn flood() -> Vec<Case> {
    let quota = Quota::per_day(1).burst(100);
    let keyed = KeyedLimiter::<u64>::new(quota);
    let fair = FairLimiter::<u64>::new(quota).unwrap();
    while keyed.try_acquire(&0, 1).is_ok() {}
    assert!(fair.try_acquire(&0, 100).is_ok());
    vec![
        case(KEYED, Expect::Refuses, move |_| keyed.try_acquire(&0, 1).is_ok()),
        case(FAIR, Expect::Refuses, move |_| fair.try_acquire(&0, 1).is_ok()),
    ]
}

fn timed() -> Vec<Case> {
    let limiter = fair(10_000).target_latency(Duration::from_secs(1)).unwrap();
    let serve = move |mixed| {
        let passed = limiter.try_acquire(&pick(mixed, 10_000), 1).is_ok();
        limiter.begin(1).finish();
        passed
    };
    vec![keyed(10_000), case(FAIR, Expect::Admits, serve)]
}
