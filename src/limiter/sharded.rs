//! One quota for many cores: each thread spends from a small lease of its own.

use super::rate::RateLimiter;
use crate::bucket::cas::{self, WordOutcome};
use crate::bucket::{Denied, Level, Refill, Scale, Status};
use crate::clock::{Clock, Stopwatch};
use crate::quota::{Quota, Shape};
use crate::sync::{AtomicU64, PerThread};
use crossbeam_utils::CachePadded;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

/// A smaller burst is not worth dividing. Loom can only explore a handful of takes.
const MIN_BURST: u64 = if cfg!(atomic_limiter_loom) { 20 } else { 10_000 };
const MIN_LEASE: u64 = if cfg!(atomic_limiter_loom) { 2 } else { 32 };
const MAX_LEASE: u64 = 4_096;
const MAX_LEASES: u64 = 256;

/// One quota for many cores, at packet rates. Most takes read no clock and write nothing shared.
///
/// ```
/// use atomic_limiter::{Quota, ShardedLimiter};
///
/// let packets = ShardedLimiter::new(Quota::per_second(50_000_000).burst(1_000_000));
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| assert!(packets.try_acquire(1).is_ok()));
///     }
/// });
/// ```
///
/// Each thread leases tokens from a central bucket, whose burst is the quota's less all
/// that the leases can hold. So it never admits more than the quota, even counting the leases of
/// idle or dead threads. What it gives up:
///
/// - One thread can be sure of 90% of the burst, not all of it, and no take can be larger.
/// - A take returns no [`Status`](crate::Status), and there is no waiting or change of quota.
///
/// There are at most 256 leases, and further threads go to the centre. So does a thread that starts
/// taking while 1,024 others are using any sharded limiter. A new thread inherits the lease of one
/// that has ended. Bursts under 10,000, and every shape but a steady rate, get no leases, and are
/// as exact as a [`RateLimiter`].
pub struct ShardedLimiter {
    leases: PerThread<CachePadded<ThreadLease>>,
    lease_size: u64,
    max_leases: u64,
    /// Only hands out distinct numbers, so `Relaxed` is enough.
    threads_seen: AtomicU64,
    centre: CachePadded<AtomicU64>,
    scale: Scale,
    stopwatch: Stopwatch,
    /// It stands in for the centre if the shape needs more than a word and a scale.
    other_shape: Option<Box<RateLimiter>>,
}

struct ThreadLease {
    /// Only its own thread touches this, with plain loads and stores.
    tokens: std::sync::atomic::AtomicU64,
    /// Zero for a thread that came too late for a lease.
    size: u64,
}

/// For a thread that can keep nothing. It stays empty, since its size is zero.
static NO_LEASE: CachePadded<ThreadLease> =
    CachePadded::new(ThreadLease { tokens: std::sync::atomic::AtomicU64::new(0), size: 0 });

impl ShardedLimiter {
    /// A full limiter on the [default clock](Clock).
    #[must_use]
    pub fn new(quota: Quota) -> Self {
        Self::with_clock(quota, Clock::default())
    }

    /// A full limiter on the given clock.
    #[must_use]
    pub fn with_clock(quota: Quota, clock: Clock) -> Self {
        let divisible = matches!(quota.shape, Shape::Steady { .. }) && quota.burst >= MIN_BURST;
        let spare = if divisible { quota.burst / 10 } else { 0 };
        let max_leases = (spare / MIN_LEASE).min(MAX_LEASES);
        let lease_size = spare.checked_div(max_leases).unwrap_or(0).min(MAX_LEASE);
        let scale = Scale::new(Quota { burst: quota.burst - max_leases * lease_size, ..quota });
        Self {
            other_shape: (!quota.is_plain())
                .then(|| RateLimiter::with_clock(quota, clock.clone()).into()),
            leases: PerThread::new(),
            lease_size,
            max_leases,
            threads_seen: AtomicU64::new(0),
            centre: CachePadded::new(AtomicU64::new(0)),
            scale,
            stopwatch: Stopwatch::start(clock),
        }
    }

    /// Takes `n` tokens now, or none.
    ///
    /// # Errors
    /// If this thread's lease and the centre together lack the tokens. The answer describes those
    /// two, and its retry time holds for this thread.
    #[inline(always)]
    pub fn try_acquire(&self, n: u64) -> Result<(), Denied> {
        let lease = self.leases.get().unwrap_or_else(|| self.first_lease());
        match lease.tokens.load(Relaxed).checked_sub(n) {
            Some(left) => lease.tokens.store(left, Relaxed),
            None => self.renew(lease, n)?,
        }
        Ok(())
    }

    /// A lease starts full: its tokens were kept out of the centre from the start.
    #[cold]
    fn first_lease(&self) -> &CachePadded<ThreadLease> {
        let lease = self.leases.get_or(|| {
            let size = if self.threads_seen.fetch_add(1, Relaxed) < self.max_leases {
                self.lease_size
            } else {
                0
            };
            CachePadded::new(ThreadLease { tokens: size.into(), size })
        });
        lease.unwrap_or(&NO_LEASE)
    }

    /// Takes what the lease lacks of `n` from the centre, and as much of a new lease as is there.
    ///
    /// A saturated limiter comes here for every take. So this is one try, with no code for other shapes.
    #[inline(always)]
    fn renew(&self, lease: &ThreadLease, n: u64) -> Result<(), Denied> {
        let Refill::Steady { whole, fraction } = self.scale.refill else {
            return self.renew_anyhow(lease, n);
        };
        let steady =
            |_, _| Some(Scale { refill: Refill::Steady { whole, fraction }, ..self.scale });
        let now = || self.stopwatch.checked_elapsed();
        match cas::update_once(&self.centre, now, steady, lease.lacking(n), lease.renewal(n)) {
            Some(outcome) => lease.keep(outcome, n),
            None => self.renew_anyhow(lease, n),
        }
    }

    #[cold]
    #[inline(never)]
    fn renew_anyhow(&self, lease: &ThreadLease, n: u64) -> Result<(), Denied> {
        if let Some(limiter) = &self.other_shape {
            return limiter.try_acquire(n).map(drop);
        }
        let now = || self.stopwatch.checked_elapsed();
        let scale = |_, _| Some(self.scale);
        lease.keep(cas::update(&self.centre, now, scale, lease.lacking(n), lease.renewal(n)), n)
    }
}

impl ThreadLease {
    #[inline(always)]
    fn lacking(&self, n: u64) -> u64 {
        n - self.tokens.load(Relaxed)
    }

    /// What a take of `n` does to the centre, and the tokens that are then leased.
    #[inline(always)]
    fn renewal(&self, n: u64) -> impl Fn(Level) -> Option<(Level, u64)> + Copy {
        let lacking = self.lacking(n);
        move |level| Some(level.take(lacking)?.take_up_to(self.size, 0))
    }

    /// Keeps what a [`renewal`](Self::renewal) has leased, and gives the answer to its take.
    #[inline(always)]
    fn keep(&self, outcome: WordOutcome<u64>, n: u64) -> Result<(), Denied> {
        let in_hand = self.tokens.load(Relaxed);
        let (_, leased) = outcome.map_err(|level| {
            let capacity = level.scale.capacity + in_hand * level.scale.token;
            Status { capacity, ..level.status() }.deny(n)
        })?;
        if leased != in_hand {
            self.tokens.store(leased, Relaxed);
        }
        Ok(())
    }
}

impl fmt::Debug for ShardedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShardedLimiter")
            .field("leases", &self.max_leases)
            .field("lease_size", &self.lease_size)
            .finish()
    }
}
