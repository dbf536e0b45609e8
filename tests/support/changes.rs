//! Random series of quota changes, and the rule that any kind of limiter must keep through them.

use atomic_limiter::Quota;
use fastrand::Rng;

/// A limiter with one bucket under test. Its clock starts at the opening of every window.
pub trait Subject {
    async fn set_quota(&mut self, quota: Quota);
    /// Also sweeps, if the limiter does that.
    async fn advance(&mut self, milliseconds: u64);
    async fn take(&mut self, n: u64) -> bool;
    async fn remaining(&mut self) -> u64;
}

pub fn random_quota(rng: &mut Rng, seed: u64) -> Quota {
    let (count, burst) = (rng.u64(1..=20), rng.u64(..=100) >> rng.u32(..4));
    match rng.u64(..[1, 2, 4][seed as usize % 3]) {
        1 => Quota::total(burst),
        2 => Quota::per_second(count).burst(burst).fixed_window(),
        _ => Quota::per_second(count).burst(burst),
    }
}

/// Runs a series on `subject`, which starts full under `first`.
///
/// The upper bound is a bucket that has the largest burst and the highest rate so far. The lower
/// bound is that a change keeps the tokens, and that an upgrade counts at once.
pub async fn check_series(mut subject: impl Subject, first: Quota, rng: &mut Rng, seed: u64) {
    let (mut quota, mut now) = (first, 0);
    let (mut largest, mut highest_rate) = (first.burst_size(), first.count());
    let mut used_thousandths = 0u64;
    for _ in 0..60 {
        match rng.u8(..10) {
            0..3 => {
                let (before, new) = (subject.remaining().await, random_quota(rng, seed));
                subject.set_quota(new).await;
                let (after, burst) = (subject.remaining().await, new.burst_size());
                let upgrade = if new.count() > 0 { burst.saturating_sub(largest) } else { 0 };
                assert!(after >= (before + upgrade).min(burst), "seed {seed}: {quota} to {new}");
                if new.count() == 0 && before < quota.burst_size() {
                    assert_eq!(after, before.min(burst), "seed {seed}: {quota} to {new}");
                }
                (quota, largest, highest_rate) =
                    (new, largest.max(burst), highest_rate.max(new.count()));
            }
            3..5 => {
                let pause = rng.u64(..8_000) >> rng.u32(..8);
                subject.advance(pause).await;
                used_thousandths = used_thousandths.saturating_sub(pause * highest_rate);
                if quota.is_fixed_window() && (now + pause) / 1_000 > now / 1_000 {
                    used_thousandths = 0;
                }
                now += pause;
            }
            _ => {
                let left = subject.remaining().await;
                let n = if rng.bool() { left } else { rng.u64(..=left + 1) };
                assert_eq!(subject.take(n).await, n <= left, "seed {seed}: {n} of {left}");
                used_thousandths += if n <= left { n * 1_000 } else { 0 };
            }
        }
        let left = subject.remaining().await;
        assert!(left * 1_000 + used_thousandths <= largest * 1_000, "seed {seed}: {left} left");
    }
}
