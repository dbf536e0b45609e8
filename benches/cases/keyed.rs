//! A bucket for each key.

use super::direct::{PLENTY, SECOND, governor_quota};
use super::{Case, Expect, Group, STRIDE, case};
use atomic_limiter::{Clock, KeyedLimiter, Quota, RateLimiter};
use governor::clock::{QuantaClock, QuantaUpkeepClock};
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

/// Each key starts this many tokens down. At the slow rate it owes for the whole run, and at the quick one it is
/// full again by each take.
const OWED: u32 = 100_000;
const SLOW: u64 = 10;
const QUICK: u64 = PLENTY;

const BATCH: u64 = 32;

const OURS: &str = "atomic-limiter";
const TUNED: &str = "governor, same hasher";
const DEFAULT: &str = "governor, its default hasher";

trait Key: Hash + Eq + Clone + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key for K {}

fn group(name: &'static str, cases: fn() -> Vec<Case>) -> Group {
    Group { name, threads: vec![1, 2], cases }
}

pub(super) fn groups() -> Vec<Group> {
    vec![
        group("1 key", || numbers(1, SLOW, pick)),
        group("1,000 keys", || numbers(1_000, SLOW, pick)),
        group("10,000 keys", || numbers(10_000, SLOW, pick)),
        group("500,000 keys", || numbers(500_000, SLOW, pick)),
        group("5 million keys", || numbers(5_000_000, SLOW, pick)),
        group("10,000 keys that refill", || numbers(10_000, QUICK, pick)),
        group("500,000 keys that refill", || numbers(500_000, QUICK, pick)),
        group("500,000 keys that refill, a few hot", || numbers(500_000, QUICK, pick_skewed)),
        group("500,000 keys, 32 a call", || batches(500_000)),
        group("5 million keys, 32 a call", || batches(5_000_000)),
        group("10,000 String keys", || strings(10_000)),
        group("500,000 String keys", || strings(500_000)),
    ]
}

pub(super) fn key_types() -> Vec<Group> {
    vec![
        group("1 IPv4 address", || pair(1, SLOW, pick, ipv4)),
        group("10,000 IPv4 addresses", || pair(10_000, SLOW, pick, ipv4)),
        group("500,000 IPv4 addresses", || pair(500_000, SLOW, pick, ipv4)),
        group("5 million IPv4 addresses", || pair(5_000_000, SLOW, pick, ipv4)),
        group("500,000 that refill, a few hot", || pair(500_000, QUICK, pick_skewed, ipv4)),
        group("10,000 whole IPv6 addresses", || pair(10_000, SLOW, pick, ipv6)),
        group("500,000 whole IPv6 addresses", || pair(500_000, SLOW, pick, ipv6)),
        group("10,000 of a layer's addresses", || pair(10_000, SLOW, pick, layer_address)),
        group("500,000 of a layer's addresses", || pair(500_000, SLOW, pick, layer_address)),
        group("10,000 of a layer's digests", || pair(10_000, SLOW, pick, layer_digest)),
        group("500,000 of a layer's digests", || pair(500_000, SLOW, pick, layer_digest)),
    ]
}

pub(super) fn cached() -> Vec<Group> {
    vec![
        group("one bucket", one_cached_bucket),
        group("1 key", || cached_pair(1, SLOW)),
        group("10,000 keys", || cached_pair(10_000, SLOW)),
        group("500,000 keys", || cached_pair(500_000, SLOW)),
        group("5 million keys", || cached_pair(5_000_000, SLOW)),
        group("500,000 keys that refill", || cached_pair(500_000, QUICK)),
    ]
}

/// Any of so many keys, evenly.
pub fn pick(mixed: u64, keys: u64) -> u64 {
    ((u128::from(mixed) * u128::from(keys)) >> 64) as u64
}

/// As a server's clients come: the first ten keys are about as busy as the next hundred, and so on.
fn pick_skewed(mixed: u64, keys: u64) -> u64 {
    pick(mixed, keys) >> pick(mixed.wrapping_mul(STRIDE), keys.ilog2().into())
}

fn ipv4(index: u64) -> IpAddr {
    Ipv4Addr::from((index as u32).wrapping_mul(STRIDE as u32)).into()
}

fn ipv6(index: u64) -> IpAddr {
    Ipv6Addr::from(0x2001 << 112 | layer_digest(index) >> 16).into()
}

/// The key that a layer has for an IPv4 client.
fn layer_address(index: u64) -> u128 {
    4 << 64 | u128::from((index as u32).wrapping_mul(STRIDE as u32))
}

/// Like the key that a layer has for any text, which is half of its SHA-256.
fn layer_digest(index: u64) -> u128 {
    u128::from(index.wrapping_mul(STRIDE)) << 64 | u128::from(!index)
}

fn numbers(
    keys: u64,
    rate: u64,
    draw: impl Fn(u64, u64) -> u64 + Copy + Sync + 'static,
) -> Vec<Case> {
    let default = governor((0..keys).collect(), rate, QuantaClock::default(), RandomState::new());
    let mut cases = pair(keys, rate, draw, |index| index);
    cases.push(case(DEFAULT, Expect::Admits, move |mixed| default(&draw(mixed, keys))));
    cases
}

fn pair<K: Key>(
    keys: u64,
    rate: u64,
    draw: impl Fn(u64, u64) -> u64 + Copy + Sync + 'static,
    key: impl Fn(u64) -> K + Copy + Sync + 'static,
) -> Vec<Case> {
    let ours = filled((0..keys).map(key), rate, Clock::default());
    let tuned = governor(
        (0..keys).map(key).collect(),
        rate,
        QuantaClock::default(),
        ahash::RandomState::new(),
    );
    vec![
        case(OURS, Expect::Admits, move |mixed| {
            ours.try_acquire(&key(draw(mixed, keys)), 1).is_ok()
        }),
        case(TUNED, Expect::Admits, move |mixed| tuned(&key(draw(mixed, keys)))),
    ]
}

/// Only one of these can run at a time.
fn upkeep_clock() -> QuantaUpkeepClock {
    QuantaUpkeepClock::from_interval(Duration::from_millis(1)).unwrap()
}

fn cached_pair(keys: u64, rate: u64) -> Vec<Case> {
    let ours = filled(0..keys, rate, Clock::cached());
    let tuned = governor((0..keys).collect(), rate, upkeep_clock(), ahash::RandomState::new());
    vec![
        case(OURS, Expect::Admits, move |mixed| ours.try_acquire(&pick(mixed, keys), 1).is_ok()),
        case("governor", Expect::Admits, move |mixed| tuned(&pick(mixed, keys))),
    ]
}

fn one_cached_bucket() -> Vec<Case> {
    let ours = RateLimiter::with_clock(Quota::per_second(PLENTY), Clock::cached());
    let quota = governor_quota(PLENTY, SECOND, PLENTY);
    let governor = governor::RateLimiter::direct_with_clock(quota, upkeep_clock());
    vec![
        case(OURS, Expect::Admits, move |_| ours.try_acquire(1).is_ok()),
        case("governor", Expect::Admits, move |_| governor.check().is_ok()),
    ]
}

/// The time is for each key. governor has no such call, so it takes them one by one.
fn batches(keys: u64) -> Vec<Case> {
    let ours = filled(0..keys, SLOW, Clock::default());
    let Case { name, run } = case(OURS, Expect::Admits, move |mixed| {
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
    let mut cases = numbers(keys, SLOW, pick);
    cases[0] = Case { name, run: Box::new(run) };
    cases
}

/// governor cannot look up a `&str`, so it is handed a ready `&String`.
fn strings(keys: u64) -> Vec<Case> {
    let names: Arc<[String]> =
        (0..keys).map(|user| format!("user-{user:08}@example.com")).collect();
    let ours = filled(names.iter().cloned(), SLOW, Clock::default());
    let tuned = governor(names.to_vec(), SLOW, QuantaClock::default(), ahash::RandomState::new());
    let default = governor(names.to_vec(), SLOW, QuantaClock::default(), RandomState::new());
    let [first, second, third] = [(); 3].map(|()| names.clone());
    let index = move |mixed| pick(mixed, keys) as usize;
    vec![
        case(OURS, Expect::Admits, move |mixed| {
            ours.try_acquire(first[index(mixed)].as_str(), 1).is_ok()
        }),
        case(TUNED, Expect::Admits, move |mixed| tuned(&second[index(mixed)])),
        case(DEFAULT, Expect::Admits, move |mixed| default(&third[index(mixed)])),
    ]
}

fn filled<K: Key>(keys: impl Iterator<Item = K>, rate: u64, clock: Clock) -> KeyedLimiter<K> {
    let ours = KeyedLimiter::with_clock(Quota::per_second(rate).burst(PLENTY), clock);
    keys.for_each(|key| assert!(ours.try_acquire(&key, OWED.into()).is_ok()));
    assert_eq!(ours.overflowed(), 0);
    ours
}

/// A take from a governor limiter that holds these keys.
fn governor<K: Key, C: governor::clock::Clock, S: BuildHasher + Clone + Default>(
    keys: Vec<K>,
    rate: u64,
    clock: C,
    hasher: S,
) -> impl Fn(&K) -> bool {
    let quota = governor_quota(rate, SECOND, PLENTY);
    let governor = governor::RateLimiter::dashmap_with_clock_and_hasher(quota, clock, hasher);
    for key in keys {
        assert!(matches!(governor.check_key_n(&key, NonZeroU32::new(OWED).unwrap()), Ok(Ok(()))));
    }
    move |key| governor.check_key(key).is_ok()
}
