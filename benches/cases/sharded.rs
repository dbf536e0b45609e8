//! One quota, in leases.

use super::direct::{PLENTY, SECOND, governor_quota};
use super::{Case, Expect, Group, case, thread_counts};
use atomic_limiter::{Quota, RateLimiter, ShardedLimiter};

pub(super) const SATURATED_BURST: u64 = 100_000;

pub(super) fn groups() -> Vec<Group> {
    vec![
        // The sharded limiter outruns the highest rate that governor can express.
        Group {
            name: "sharded admit",
            threads: thread_counts(),
            cases: || contenders(100 * PLENTY, PLENTY, Expect::Admits),
        },
        Group {
            name: "sharded saturated",
            threads: thread_counts(),
            cases: || contenders(1_000_000, SATURATED_BURST, Expect::MostlyRefuses),
        },
    ]
}

fn contenders(rate: u64, burst: u64, expect: Expect) -> Vec<Case> {
    let sharded = ShardedLimiter::new(Quota::per_second(rate).burst(burst));
    let direct = RateLimiter::new(Quota::per_second(rate).burst(burst));
    let governor = governor::RateLimiter::direct(governor_quota(rate.min(PLENTY), SECOND, burst));
    vec![
        case("ShardedLimiter", expect, move |_| sharded.try_acquire(1).is_ok()),
        case("governor", expect, move |_| governor.check().is_ok()),
        case("RateLimiter", expect, move |_| direct.try_acquire(1).is_ok()),
    ]
}
