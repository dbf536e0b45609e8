//! Each shape of quota beside a steady rate.

use super::direct::PLENTY;
use super::{Case, Expect, Group, case};
use atomic_limiter::{Calendar, Quota, RateLimiter};

/// No run can use these up, and a key that starts 100,000 tokens down stays held throughout.
const SHAPES: [(&str, Quota); 5] = [
    ("steady", Quota::per_second(100).burst(10 * PLENTY)),
    ("sliding window", Quota::per_hour(1_000 * PLENTY).sliding_window()),
    ("fixed window", Quota::per_hour(1_000 * PLENTY).fixed_window()),
    ("calendar month", Quota::per_calendar(1_000 * PLENTY, Calendar::Month)),
    ("unlimited", Quota::unlimited()),
];

pub(super) fn groups() -> Vec<Group> {
    let group = |name, cases| Group { name, threads: vec![1, 2], cases };
    vec![
        group("one bucket", one_bucket),
        #[cfg(feature = "keyed")]
        group("10,000 keys", || keyed(10_000)),
        #[cfg(feature = "keyed")]
        group("500,000 keys", || keyed(500_000)),
    ]
}

fn one_bucket() -> Vec<Case> {
    let cases = SHAPES.map(|(name, quota)| {
        let limiter = RateLimiter::new(quota);
        case(name, Expect::Admits, move |_| limiter.try_acquire(1).is_ok())
    });
    cases.into()
}

#[cfg(feature = "keyed")]
fn keyed(keys: u64) -> Vec<Case> {
    let cases = SHAPES.map(|(name, quota)| {
        let limiter = atomic_limiter::KeyedLimiter::new(quota);
        (0..keys).for_each(|key| assert!(limiter.try_acquire(&key, 100_000).is_ok()));
        case(name, Expect::Admits, move |mixed| {
            limiter.try_acquire(&super::keyed::pick(mixed, keys), 1).is_ok()
        })
    });
    cases.into()
}
