//! Every answer, compared with a bucket kept in exact rationals.

use atomic_limiter::{Clock, Quota, RateLimiter, Status, try_acquire_all};
use fastrand::Rng;
use num_bigint::BigInt;
use std::time::Duration;

const YEAR: u64 = 366 * 86_400 * 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub quota: Quota,
    count: u64,
    period: u64,
    burst: u64,
    window: bool,
}

/// From zero to `most`, with every order of magnitude about as likely as any other.
fn spread(rng: &mut Rng, most: u64) -> u64 {
    if rng.u8(..16) == 0 { most } else { rng.u64(..=most) >> rng.u32(..=most.max(1).ilog2()) }
}

pub fn random_quota(rng: &mut Rng) -> Spec {
    loop {
        let count = if rng.u8(..8) == 0 { 0 } else { spread(rng, 400_000_000_000_000_000) };
        let period = if rng.bool() { 1_000_000_000 } else { spread(rng, YEAR) };
        let burst = if rng.bool() { count } else { spread(rng, 400_000_000_000_000_000) };
        let window = count > 0 && rng.u8(..4) == 0;
        if let Ok(quota) =
            Quota::new(count, Duration::from_nanos(period)).and_then(|quota| quota.try_burst(burst))
        {
            return Spec {
                quota: if window { quota.fixed_window() } else { quota },
                count,
                period,
                burst,
                window,
            };
        }
    }
}

/// The limiter must hold between `low` and `high` tokens, both over the denominator `one`. `low` is
/// the exact bucket. `high` is the same bucket, early by all that the promise allows.
struct Model {
    spec: Spec,
    one: BigInt,
    low: BigInt,
    high: BigInt,
    now: u64,
    /// Whether its quota has changed since the last reset. This model keeps nothing of earlier quotas, so it
    /// follows one change at a time, over the whole range of numbers.
    has_changed: bool,
}

impl Model {
    fn tokens(&self, n: u64) -> BigInt {
        &self.one * n
    }

    fn refill(&self, nanos: u64) -> BigInt {
        let Spec { count, period, burst, window, .. } = self.spec;
        match window {
            true => {
                self.tokens(count.min(burst))
                    * ((u128::from(self.now % period) + u128::from(nanos)) / u128::from(period))
            }
            false => self.tokens(count) * nanos / period,
        }
    }

    fn early_refill(&self, nanos: u64) -> BigInt {
        if self.spec.window {
            self.refill(nanos)
        } else {
            self.refill(nanos) * 1_000_000_000_001u64 / 1_000_000_000_000u64
        }
    }

    fn two_nanoseconds(&self) -> BigInt {
        if self.spec.window { BigInt::ZERO } else { self.refill(2) }
    }

    fn add(&mut self, low: BigInt, high: BigInt) {
        self.low = (&self.low + low).min(self.tokens(self.spec.burst));
        self.high = (&self.high + high).min(self.tokens(self.spec.burst) + self.two_nanoseconds());
    }

    fn spend(&mut self, n: u64) {
        self.add(-self.tokens(n), -self.tokens(n));
    }

    /// `count` must be the whole tokens above `floor`, up to `most`.
    fn check_count(&self, count: u64, floor: BigInt, most: u64) {
        let whole =
            |level: &BigInt| ((level - &floor) / &self.one).clamp(BigInt::ZERO, most.into());
        assert!((whole(&self.low)..=whole(&self.high)).contains(&count.into()), "{count} tokens");
    }

    /// `wait` must be the time until the bucket holds `n`: never late, and barely early.
    fn check_wait(&self, wait: Option<Duration>, n: u64) {
        let Some(wait) = wait.map(|wait| wait.as_nanos() as u64) else {
            let stands_still = self.spec.count == 0 && self.low < self.tokens(n);
            return assert!(n > self.spec.burst || stands_still, "no wait for {n}");
        };
        assert!(
            n <= self.spec.burst && &self.high + self.early_refill(wait) >= self.tokens(n),
            "{wait} ns is early"
        );
        assert!(
            wait == 0 || &self.low + self.refill(wait - 1) < self.tokens(n),
            "{wait} ns is late"
        );
    }

    fn check_status(&self, status: Status) {
        assert_eq!(status.limit(), self.spec.burst);
        self.check_count(status.remaining(), BigInt::ZERO, self.spec.burst);
        self.check_wait(status.reset_after(), self.spec.burst);
    }

    fn check_take(&mut self, n: u64, answer: Result<Status, Option<Duration>>) {
        self.check_wait(answer.map_or_else(|wait| wait, |_| Some(Duration::ZERO)), n);
        assert_ne!(answer, Err(Some(Duration::ZERO)));
        if let Ok(status) = answer {
            self.spend(n);
            self.check_status(status);
        }
    }

    fn fill(&mut self) {
        self.change(self.spec, true);
        self.has_changed = false;
    }

    /// A change may round down by a unit of either quota.
    fn change(&mut self, spec: Spec, was_full: bool) {
        let old_unit = self.two_nanoseconds();
        let more = if spec.count > 0 {
            self.tokens(spec.burst) - self.tokens(self.spec.burst)
        } else {
            BigInt::ZERO
        };
        (self.spec, self.has_changed) = (spec, true);
        let burst = self.tokens(spec.burst);
        let unit = if spec.count == 0 {
            self.tokens(spec.burst.max(1)) >> 58
        } else {
            self.two_nanoseconds()
        };
        let convert = |level: BigInt| {
            let kept = if spec.window { level.clone().min(BigInt::ZERO) } else { level.clone() };
            let level = (level + &more).max(kept).clamp(-&burst, burst.clone());
            let level = if was_full { burst.clone() } else { level };
            if spec.window { (level + &burst) / &self.one * &self.one - &burst } else { level }
        };
        (self.low, self.high) = (
            convert(&self.low - old_unit - unit),
            convert(self.high.clone()) + self.two_nanoseconds(),
        );
    }
}

fn run(seed: u64, operations: u8) {
    let mut rng = Rng::with_seed(seed);
    let specs = [(); 3].map(|()| random_quota(&mut rng));
    let one =
        specs.iter().fold(BigInt::from(1_000_000_000_000u64) << 64, |one, spec| one * spec.period);
    let (low, high) = (BigInt::ZERO, BigInt::ZERO);
    let mut model = Model { spec: specs[0], one, low, high, now: 0, has_changed: false };
    model.fill();
    let clock = Clock::manual();
    let limiter = RateLimiter::with_clock(specs[0].quota, clock.clone());
    let spent = RateLimiter::with_clock(Quota::total(0), clock.clone());
    let one_left = RateLimiter::with_clock(Quota::total(1), clock.clone());
    let mut promised: Option<(u64, u64)> = None;
    let mut idle = 0;

    for _ in 0..100 {
        let Spec { count, period, burst, .. } = model.spec;
        let refill_time = (u128::from(burst) * u128::from(period) / u128::from(count.max(1)))
            .min(YEAR.into()) as u64;
        let pause =
            promised.map_or_else(|| spread(&mut rng, refill_time * 2 + 1), |(wait, _)| wait);
        // A bucket that lies idle until its time is about to wrap is outside the promise.
        idle = if model.low == model.tokens(burst) { idle + pause } else { pause };
        let is_near_wrap = model.refill(idle) + model.tokens(5 * burst) > model.tokens(1 << 61);
        if model.now.saturating_add(pause) > 400 * YEAR || is_near_wrap {
            break;
        }
        if promised.is_some() || rng.bool() {
            clock.advance(Duration::from_nanos(pause));
            model.add(model.refill(pause), model.early_refill(pause));
            model.now += pause;
        }
        if let Some((_, n)) = promised.take() {
            model.check_take(n, Ok(limiter.try_acquire(n).expect("the wait was honest")));
        }
        let n = match rng.u8(..8) {
            0 => spread(&mut rng, u64::MAX),
            1 | 2 => limiter.status().remaining() + rng.u64(..2),
            _ => spread(&mut rng, burst + 1),
        };
        match rng.u8(..operations) {
            0..=3 => {
                let answer = limiter.try_acquire(n).map_err(|denied| denied.retry_after());
                model.check_take(n, answer);
                promised = answer
                    .err()
                    .flatten()
                    .filter(|_| rng.bool())
                    .map(|wait| (wait.as_nanos() as u64, n));
            }
            4 => {
                limiter.refund(n);
                model.add(model.tokens(n), model.tokens(n));
            }
            5 => {
                let taken = limiter.acquire_up_to(n);
                model.check_count(taken, BigInt::ZERO, n.min(burst));
                model.spend(taken);
            }
            6 => {
                let charged = n - limiter.charge(n);
                model.check_count(charged, -model.tokens(burst), n.min(2 * burst));
                model.spend(charged);
            }
            7 => {
                limiter.reset();
                model.fill();
            }
            8 => {
                // The last take passes its look. It is refused only after the first was made.
                assert!(try_acquire_all([(&limiter, n), (&one_left, 1), (&one_left, 1)]).is_err());
                assert_eq!(one_left.status().remaining(), 1);
            }
            9 => model.check_take(
                n,
                try_acquire_all([(&spent, 0), (&limiter, n)])
                    .map(|[_, status]| status)
                    .map_err(|refused| refused.retry_after()),
            ),
            10 => model.check_take(
                n,
                limiter
                    .acquire_blocking_timeout(n, Duration::ZERO)
                    .map_err(|denied| denied.retry_after()),
            ),
            11 => cancel_a_wait(&limiter, n, &mut model),
            _ => {
                let spec = rng.choice(specs).unwrap();
                if model.has_changed {
                    limiter.reset();
                    model.fill();
                } else if spec.quota != model.spec.quota {
                    let was_full = limiter.status().reset_after() == Some(Duration::ZERO);
                    limiter.set_quota(spec.quota);
                    model.change(spec, was_full);
                }
            }
        }
        model.check_status(limiter.status());
    }
}

#[cfg(feature = "tokio")]
fn cancel_a_wait(limiter: &RateLimiter, n: u64, model: &mut Model) {
    if let Some(answer) = futures_util::FutureExt::now_or_never(limiter.acquire(n)) {
        model.check_take(n, answer.map_err(|denied| denied.retry_after()));
    }
}

#[cfg(not(feature = "tokio"))]
fn cancel_a_wait(_: &RateLimiter, _: u64, _: &mut Model) {}

fn run_seeds(operations: u8) {
    for seed in 0..crate::seeds(1_000) {
        assert!(std::panic::catch_unwind(|| run(seed, operations)).is_ok(), "seed {seed}");
    }
}

#[test]
fn takes_and_refunds_match_exact_arithmetic() {
    run_seeds(5);
}

#[test]
fn every_operation_on_one_quota_matches_exact_arithmetic() {
    run_seeds(12);
}

#[test]
fn every_operation_across_changes_of_quota_matches_exact_arithmetic() {
    run_seeds(14);
}
