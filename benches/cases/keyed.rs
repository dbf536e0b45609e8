//! A bucket for each key, with keys drawn evenly.

use super::direct::{PLENTY, SECOND, governor_quota};
use super::{Case, Expect, Group, STRIDE, case};
use atomic_limiter::{KeyedLimiter, Quota};
use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroU32;
use std::sync::Arc;

/// Each key starts this many tokens down. At 10 a second it owes for the whole run, and so stays held.
const OWED: u32 = 100_000;

const BATCH: u64 = 32;

const TUNED: &str = "governor, same hasher";
const DEFAULT: &str = "governor, its default hasher";

pub(super) fn groups() -> Vec<Group> {
    let group = |name, cases| Group { name, threads: vec![1, 2], cases };
    vec![
        group("1 key", || numbers(1, 10)),
        group("10,000 keys", || numbers(10_000, 10)),
        group("500,000 keys", || numbers(500_000, 10)),
        group("5 million keys", || numbers(5_000_000, 10)),
        group("500,000 keys, 32 a call", || batches(500_000)),
        group("5 million keys, 32 a call", || batches(5_000_000)),
        group("10,000 String keys", strings),
        group("500,000 keys that refill at once", || numbers(500_000, PLENTY)),
    ]
}

pub(super) fn pick(mixed: u64, keys: u64) -> u64 {
    ((u128::from(mixed) * u128::from(keys)) >> 64) as u64
}

fn numbers(keys: u64, rate: u64) -> Vec<Case> {
    let ours = filled(keys, rate);
    let take = move |mixed| ours.try_acquire(&pick(mixed, keys), 1).is_ok();
    beside_governor(case("atomic-limiter", Expect::Admits, take), keys, rate)
}

/// The time is for each key. governor has no such call, so it takes them one by one.
fn batches(keys: u64) -> Vec<Case> {
    let ours = filled(keys, 10);
    let Case { name, run } = case("atomic-limiter", Expect::Admits, move |mixed| {
        let mixed = |index| mixed.wrapping_mul(BATCH).wrapping_add(STRIDE.wrapping_mul(index));
        let batch: [_; BATCH as usize] =
            std::array::from_fn(|index| pick(mixed(index as u64), keys));
        let mut passed = 0;
        ours.try_acquire_each(batch.iter().map(|key| (key, 1)), |_, answer| {
            passed += u64::from(answer.is_ok());
        });
        passed == BATCH
    });
    let run = move |threads, keys: u64| {
        let calls = keys.div_ceil(BATCH);
        run(threads, calls).mul_f64(keys as f64 / (calls * BATCH) as f64)
    };
    beside_governor(Case { name, run: Box::new(run) }, keys, 10)
}

/// governor cannot look up a `&str`, so it is handed a ready `&String`.
fn strings() -> Vec<Case> {
    let names: Arc<[String]> =
        (0..10_000).map(|user| format!("user-{user:08}@example.com")).collect();
    let ours = KeyedLimiter::new(Quota::per_second(10).burst(PLENTY));
    names.iter().for_each(|name| assert!(ours.try_acquire(name, OWED.into()).is_ok()));
    let tuned = governor(names.to_vec(), 10, ahash::RandomState::new());
    let default = governor(names.to_vec(), 10, RandomState::new());
    let [first, second, third] = [(); 3].map(|()| names.clone());
    let index = |mixed| pick(mixed, 10_000) as usize;
    vec![
        case("atomic-limiter", Expect::Admits, move |mixed| {
            ours.try_acquire(first[index(mixed)].as_str(), 1).is_ok()
        }),
        case(TUNED, Expect::Admits, move |mixed| tuned(&second[index(mixed)])),
        case(DEFAULT, Expect::Admits, move |mixed| default(&third[index(mixed)])),
    ]
}

fn filled(keys: u64, rate: u64) -> KeyedLimiter<u64> {
    let ours = KeyedLimiter::new(Quota::per_second(rate).burst(PLENTY));
    (0..keys).for_each(|key| assert!(ours.try_acquire(&key, OWED.into()).is_ok()));
    assert_eq!(ours.overflowed(), 0);
    ours
}

fn beside_governor(ours: Case, keys: u64, rate: u64) -> Vec<Case> {
    let tuned = governor(0..keys, rate, ahash::RandomState::new());
    let default = governor(0..keys, rate, RandomState::new());
    vec![
        ours,
        case(TUNED, Expect::Admits, move |mixed| tuned(&pick(mixed, keys))),
        case(DEFAULT, Expect::Admits, move |mixed| default(&pick(mixed, keys))),
    ]
}

/// A take from a governor limiter that holds these keys.
fn governor<K: Hash + Eq + Clone, S: BuildHasher + Clone + Default, I: IntoIterator<Item = K>>(
    keys: I,
    rate: u64,
    hasher: S,
) -> impl Fn(&K) -> bool + use<K, S, I> {
    let quota = governor_quota(rate, SECOND, PLENTY);
    let governor = governor::RateLimiter::dashmap_with_hasher(quota, hasher);
    for key in keys {
        governor.check_key_n(&key, NonZeroU32::new(OWED).unwrap()).unwrap().unwrap();
    }
    move |key| governor.check_key(key).is_ok()
}
