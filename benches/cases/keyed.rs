//! A bucket for each key, with keys drawn evenly.

use super::direct::{PLENTY, SECOND, governor_quota};
use super::{Case, Expect, Group, case};
use atomic_limiter::{KeyedLimiter, Quota};
use std::num::NonZeroU32;
use std::sync::Arc;

pub(super) fn groups() -> Vec<Group> {
    let group = |name, cases| Group { name, threads: vec![1, 2], cases };
    vec![
        group("1 key", || numbers(1, 10)),
        group("10,000 keys", || numbers(10_000, 10)),
        group("500,000 keys", || numbers(500_000, 10)),
        group("5 million keys", || numbers(5_000_000, 10)),
        group("10,000 String keys", strings),
        group("500,000 keys that refill at once", || numbers(500_000, PLENTY)),
    ]
}

fn pick(mixed: u64, keys: u64) -> u64 {
    ((u128::from(mixed) * u128::from(keys)) >> 64) as u64
}

/// Each key starts 100,000 tokens down. At 10 a second it owes for the whole run, and so stays held.
fn numbers(keys: u64, rate: u64) -> Vec<Case> {
    let ours = KeyedLimiter::new(Quota::per_second(rate).burst(PLENTY));
    let governor = governor::RateLimiter::keyed(governor_quota(rate, SECOND, PLENTY));
    for key in 0..keys {
        ours.try_acquire(&key, 100_000).unwrap();
        governor.check_key_n(&key, NonZeroU32::new(100_000).unwrap()).unwrap().unwrap();
    }
    assert_eq!(ours.overflowed(), 0);
    vec![
        case("atomic-limiter", Expect::Admits, move |mixed| {
            ours.try_acquire(&pick(mixed, keys), 1).is_ok()
        }),
        case("governor", Expect::Admits, move |mixed| {
            governor.check_key(&pick(mixed, keys)).is_ok()
        }),
    ]
}

/// governor cannot look up a `&str`, so it is handed a ready `&String`.
fn strings() -> Vec<Case> {
    let names: Arc<[String]> =
        (0..10_000).map(|user| format!("user-{user:08}@example.com")).collect();
    let same_names = names.clone();
    let ours = KeyedLimiter::new(Quota::per_second(10).burst(PLENTY));
    let governor = governor::RateLimiter::keyed(governor_quota(10, SECOND, PLENTY));
    names.iter().for_each(|name| {
        assert!(ours.try_acquire(name, 100_000).is_ok() && governor.check_key(name).is_ok())
    });
    vec![
        case("atomic-limiter", Expect::Admits, move |mixed| {
            ours.try_acquire(names[pick(mixed, 10_000) as usize].as_str(), 1).is_ok()
        }),
        case("governor", Expect::Admits, move |mixed| {
            governor.check_key(&same_names[pick(mixed, 10_000) as usize]).is_ok()
        }),
    ]
}
