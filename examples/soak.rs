//! Mixes every operation on many threads for as long as asked, and checks the promises and that
//! memory stays flat. It panics at the first fault.
//!
//! ```sh
//! cargo run --release --features keyed,sharded,tokio --example soak -- --time 10min
//! ```

use atomic_limiter::{
    ConcurrencyLimiter, KeyedLimiter, Quota, RateLimiter, ShardedLimiter, try_acquire_all,
};
use clap::Parser;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<std::alloc::System> = &INSTRUMENTED_SYSTEM;

const RATE: u64 = 100_000;
const BURST: u64 = 10_000;
const STOCK: u64 = 1_000_000_000_000;
const PERMITS: u64 = 3;
const ROUND: Duration = Duration::from_secs(1);

/// Stresses every in-process limiter, and checks its promises.
#[derive(Parser)]
#[command(name = "soak")]
struct Flags {
    /// How long to run, such as "10min"
    #[arg(long, value_parser = humantime::parse_duration, default_value = "1min")]
    time: Duration,
    #[arg(long, default_value_t = 16)]
    threads: u8,
}

/// A limiter, and the tokens that it has passed and not had back.
struct Counted<L>(L, AtomicU64);

impl<L> Counted<L> {
    fn new(limiter: L) -> Self {
        Self(limiter, AtomicU64::new(0))
    }

    fn add(&self, n: u64) {
        self.1.fetch_add(n, SeqCst);
    }
}

/// The time for which a limiter was seen to be empty. Between two refusals that are close together
/// it cannot have filled, so all that refilled must have passed, however busy the machine is.
struct Saturation {
    start: Instant,
    /// Both in microseconds.
    last_refusal: AtomicU64,
    total: AtomicU64,
}

impl Saturation {
    const CLOSE: u64 = 40_000;

    fn new() -> Self {
        Self { start: Instant::now(), last_refusal: AtomicU64::new(0), total: AtomicU64::new(0) }
    }

    /// Passes on whether a take passed.
    fn note(&self, passed: bool) -> bool {
        if !passed {
            let now = self.start.elapsed().as_micros() as u64;
            let gap = now.saturating_sub(self.last_refusal.fetch_max(now, SeqCst));
            self.total.fetch_add(if gap < Self::CLOSE { gap } else { 0 }, SeqCst);
        }
        passed
    }
}

struct Rig {
    /// Saturated. Its quota changes, but never above `RATE` and `BURST`.
    steady: Counted<RateLimiter>,
    /// Saturated, with waiters.
    window: Counted<RateLimiter>,
    sharded: Counted<ShardedLimiter>,
    /// Its quota changes, and every token must be accounted for.
    stock: Counted<RateLimiter>,
    /// Taken from only together with other limits.
    joint: Counted<RateLimiter>,
    /// Far faster than its callers, so it must never refuse.
    plenty: RateLimiter,
    /// Key 0 is saturated. Other keys are used once and must leave.
    keys: Counted<KeyedLimiter<u64>>,
    permits: Counted<ConcurrencyLimiter>,
    /// Of the steady, window and sharded limits, and of key 0.
    saturation: [Saturation; 4],
}

impl Rig {
    fn step(&self, rng: &mut fastrand::Rng) {
        let Self { steady, window, sharded, stock, joint, plenty, keys, permits, saturation } =
            self;
        let [steady_empty, window_empty, sharded_empty, key_empty] = saturation;
        let (n, patience) = (rng.u64(1..8), Duration::from_micros(rng.u64(..2_000)));
        let passed = |is_ok| if is_ok { n } else { 0 };
        match rng.u32(..10_000) {
            0 => steady.0.set_quota(Quota::per_second(RATE).burst(rng.u64(BURST / 2..=BURST))),
            1 => keys
                .0
                .set_key_quota(&0, rng.bool().then_some(Quota::per_minute(60 * RATE).burst(BURST))),
            2 => steady.add(passed(steady.0.acquire_blocking_timeout(n, patience).is_ok())),
            3 => window.add(passed(window.0.acquire_blocking_timeout(n, patience).is_ok())),
            4 => keys.add(passed(keys.0.acquire_blocking_timeout(&0, n, patience).is_ok())),
            5 => steady.add(passed(
                futures_util::FutureExt::now_or_never(steady.0.acquire(n))
                    .is_some_and(|take| take.is_ok()),
            )),
            6 => steady.add(n - steady.0.charge(n)),
            7 => permits.0.set_limit(rng.u64(1..=PERMITS)),
            8 => plenty.reset(),
            9..100 => stock.0.set_quota(if rng.bool() {
                Quota::total(STOCK + n)
            } else {
                Quota::per_day(STOCK).fixed_window()
            }),
            100..1_000 => steady.add(
                passed(steady_empty.note(steady.0.try_acquire(n).is_ok()))
                    + steady.0.acquire_up_to(n),
            ),
            1_000..2_000 => window.add(passed(window_empty.note(window.0.try_acquire(n).is_ok()))),
            2_000..3_000 => {
                sharded.add(passed(sharded_empty.note(sharded.0.try_acquire(n).is_ok())))
            }
            3_000..5_000 => {
                stock.0.try_acquire(n + 1).expect("the stock is far from spent");
                stock.0.refund(n);
                stock.add(1);
            }
            5_000..6_000 => {
                let taken = passed(
                    key_empty.note(try_acquire_all([(&joint.0, n), (&keys.0.key(&0), n)]).is_ok()),
                );
                joint.add(taken);
                keys.add(taken);
            }
            6_000..7_000 => {
                assert!(keys.0.try_acquire(&rng.u64(1..), BURST).is_ok(), "a new key was refused")
            }
            7_000..9_000 => {
                assert!(plenty.try_acquire(n).is_ok(), "a take was refused with tokens there")
            }
            _ => {
                if let Ok(_permit) = permits.0.try_acquire(1) {
                    assert!(permits.1.fetch_add(1, SeqCst) < PERMITS, "too many permits");
                    permits.1.fetch_sub(1, SeqCst);
                }
            }
        }
    }

    /// With every thread at rest.
    fn check(&self, elapsed: Duration) {
        let by_rate = (elapsed.as_secs_f64() * RATE as f64) as u64;
        let limits = [
            ("steady", &self.steady.1),
            ("window", &self.window.1),
            ("sharded", &self.sharded.1),
            ("key", &self.keys.1),
        ];
        for ((name, passed), saturation) in limits.into_iter().zip(&self.saturation) {
            let passed = passed.load(SeqCst);
            let due = saturation.total.load(SeqCst) * RATE / 1_000_000;
            assert!(passed >= due / 100 * 98, "{name}: only {passed} of {due} passed");
            // One more burst for debt, or for the window that has just opened.
            assert!(passed <= 2 * BURST + by_rate, "{name}: {passed} passed in {elapsed:?}");
        }
        assert_eq!(
            self.stock.0.status().remaining() + self.stock.1.load(SeqCst),
            STOCK - 1,
            "the stock does not add up"
        );
        assert_eq!(
            self.joint.0.status().remaining() + self.joint.1.load(SeqCst),
            STOCK,
            "an undo went wrong"
        );
        assert_eq!(self.permits.0.remaining(), self.permits.0.limit(), "a permit was lost");
    }
}

fn main() -> std::io::Result<()> {
    let (Flags { time, threads }, start) = (Flags::parse(), Instant::now());
    let quota = Quota::per_second(RATE).burst(BURST);
    let rig = Rig {
        steady: Counted::new(RateLimiter::new(quota)),
        window: Counted::new(RateLimiter::new(
            Quota::new(BURST, ROUND / 10).expect("in range").fixed_window(),
        )),
        sharded: Counted::new(ShardedLimiter::new(quota)),
        stock: Counted::new(RateLimiter::new(Quota::total(STOCK)).starting_with(STOCK - 1)),
        joint: Counted::new(RateLimiter::new(Quota::total(STOCK))),
        plenty: RateLimiter::new(Quota::per_second(10_000_000_000).burst(100_000)),
        keys: Counted::new(KeyedLimiter::new(quota)),
        permits: Counted::new(ConcurrencyLimiter::new(PERMITS)),
        saturation: std::array::from_fn(|_| Saturation::new()),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let (mut steps, mut early_peak, mut peak) = (0, 0, 0);
    while start.elapsed() < time {
        let end = (Instant::now() + ROUND).min(start + time);
        let work = || {
            let (_timers, mut rng) = (runtime.enter(), fastrand::Rng::new());
            (0..)
                .take_while(|_| Instant::now() < end)
                .map(|_| (0..100).map(|_| rig.step(&mut rng)).count() as u64)
                .sum::<u64>()
        };
        steps += std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .map(|worker| worker.join().expect("a promise was broken"))
                .sum::<u64>()
        });
        rig.check(start.elapsed());
        peak = peak.max(ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated);
        early_peak = if start.elapsed() < 10 * ROUND { peak } else { early_peak };
        assert!(peak <= 2 * early_peak, "memory grew from {early_peak} to {peak} bytes");
    }
    let share = |passed: &AtomicU64| {
        100.0 * passed.load(SeqCst) as f64
            / (BURST as f64 + start.elapsed().as_secs_f64() * RATE as f64)
    };
    println!("{steps} operations on {threads} threads kept every promise");
    println!("peak heap: {early_peak} bytes in the first ten seconds, {peak} in all");
    let shares = [&rig.steady.1, &rig.window.1, &rig.sharded.1, &rig.keys.1].map(share);
    println!(
        "the steady, window, sharded and keyed limits passed {shares:.2?} percent of their quota"
    );
    Ok(())
}
