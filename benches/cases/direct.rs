//! One bucket.

use super::mutex::{MutexBucket, SystemTime, Time};
use super::{Case, Expect, Group, case, thread_counts};
use atomic_limiter::{AtomicBucket, Clock, Quota, Rate, RateLimiter};
use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::Duration;

/// Tokens a second that no machine can use up, and the most that governor can express.
pub const PLENTY: u64 = 1_000_000_000;
pub const SECOND: Duration = Duration::from_secs(1);

impl Time for quanta::Clock {
    type Instant = u64;

    fn now(&self) -> u64 {
        self.raw()
    }

    fn nanos_between(&self, earlier: u64, later: u64) -> u64 {
        self.delta_as_nanos(earlier, later)
    }
}

pub fn governor_quota(count: u64, period: Duration, burst: u64) -> governor::Quota {
    governor::Quota::with_period(period / count as u32)
        .unwrap()
        .allow_burst(NonZeroU32::new(burst as u32).unwrap())
}

pub(super) fn groups() -> Vec<Group> {
    vec![
        Group {
            name: "admit",
            threads: thread_counts(),
            cases: || contenders(PLENTY, SECOND, Expect::Admits),
        },
        Group {
            name: "refuse",
            threads: thread_counts(),
            cases: || contenders(1, 86_400 * SECOND, Expect::Refuses),
        },
    ]
}

fn contenders(count: u64, period: Duration, expect: Expect) -> Vec<Case> {
    let ours = RateLimiter::new(Quota::new(count, period).unwrap());
    let (word, rate, time) = (AtomicBucket::new(), Rate::new(ours.quota()), Clock::default());
    let take_word = move || word.try_acquire(&rate, || time.now(), 1).is_ok();
    let governor = governor::RateLimiter::direct(governor_quota(count, period, count));
    let mutex = MutexBucket::new(count, period, count, SystemTime);
    let mutex_tsc = MutexBucket::new(count, period, count, quanta::Clock::new());
    let ratelimit = ratelimit::Ratelimiter::builder(count)
        .period(period)
        .max_tokens(count)
        .initial_available(count)
        .build()
        .unwrap();
    let clock = quanta::Clock::new();
    // This empties the buckets of one token.
    assert!(
        ours.try_acquire(1).is_ok() && governor.check().is_ok() && ratelimit.try_wait().is_ok()
    );
    assert!(mutex.try_acquire(1).is_ok() && mutex_tsc.try_acquire(1).is_ok() && take_word());
    vec![
        case("atomic-limiter", expect, move |_| ours.try_acquire(1).is_ok()),
        case("governor", expect, move |_| governor.check().is_ok()),
        case("mutex", expect, move |_| mutex.try_acquire(1).is_ok()),
        case("mutex on the TSC", expect, move |_| mutex_tsc.try_acquire(1).is_ok()),
        case("ratelimit", expect, move |_| ratelimit.try_wait().is_ok()),
        case("AtomicBucket", expect, move |_| take_word()),
        case("bare clock read", Expect::Admits, move |_| black_box(clock.raw()) > 0),
    ]
}
