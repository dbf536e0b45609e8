//! Leases against the centre. Under loom a lease is two tokens, so a burst of 20 has one lease and
//! a centre of 18, and a burst of 40 has two and a centre of 36.

use crate::{exactly, explore};
use loom_tests::{Clock, Quota, ShardedLimiter};

fn sharded(burst: u64) -> ShardedLimiter {
    ShardedLimiter::with_clock(Quota::per_second(burst), Clock::manual())
}

fn take(limiter: &ShardedLimiter, n: u64) -> u64 {
    if limiter.try_acquire(n).is_ok() { n } else { 0 }
}

fn drain(limiter: &ShardedLimiter) -> u64 {
    (0..50).take_while(|_| take(limiter, 1) == 1).count() as u64
}

#[test]
fn racing_renewals_hand_out_the_burst_exactly_once() {
    let spend = |limiter: &ShardedLimiter| take(limiter, 19) + take(limiter, 1) + take(limiter, 1);
    assert_eq!(
        explore(|| sharded(40), &[spend, spend], drain),
        exactly(&[[21, 19, 0], [19, 21, 0]])
    );
}

#[test]
fn one_of_two_threads_gets_the_last_lease() {
    let found = explore(|| sharded(20), &[|s| take(s, 20), |s| take(s, 20)], drain);
    assert_eq!(found, exactly(&[[20, 0, 0], [0, 20, 0]]));
}
