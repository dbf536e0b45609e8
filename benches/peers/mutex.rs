//! The classic token bucket: a mutex around a count and an instant.
//!
//! It is exact and does no division on a take, and `tests/library/bucket.rs` holds it to the same
//! behaviour as the real limiter.

use std::sync::Mutex;
use std::time::{Duration, Instant};

pub trait Time {
    type Instant: Copy;
    fn now(&self) -> Self::Instant;
    fn nanos_between(&self, earlier: Self::Instant, later: Self::Instant) -> u64;
}

pub struct SystemTime;

impl Time for SystemTime {
    type Instant = Instant;

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn nanos_between(&self, earlier: Instant, later: Instant) -> u64 {
        (later - earlier).as_nanos() as u64
    }
}

pub struct MutexBucket<T: Time> {
    time: T,
    count: u128,
    period: u128,
    burst: u128,
    /// Tokens times the period in nanoseconds, so that no fraction is lost, and the last refill.
    state: Mutex<(u128, T::Instant)>,
}

impl<T: Time> MutexBucket<T> {
    pub fn new(count: u64, period: Duration, burst: u64, time: T) -> Self {
        let (period, burst) = (period.as_nanos(), burst.into());
        Self {
            count: count.into(),
            period,
            burst,
            state: Mutex::new((burst * period, time.now())),
            time,
        }
    }

    /// The error is what the bucket lacks, for [`retry_after`](Self::retry_after).
    #[inline]
    pub fn try_acquire(&self, n: u64) -> Result<(), u128> {
        let mut state = self.state.lock().unwrap();
        let now = self.time.now();
        let refill = u128::from(self.time.nanos_between(state.1, now)) * self.count;
        let (level, cost) =
            ((state.0 + refill).min(self.burst * self.period), u128::from(n) * self.period);
        let left = level.checked_sub(cost).ok_or_else(|| cost - level)?;
        *state = (left, now);
        Ok(())
    }

    #[allow(dead_code, reason = "the benchmarks do not ask, as with the other limiters")]
    pub fn retry_after(&self, n: u64, lacking: u128) -> Option<Duration> {
        (self.count > 0 && u128::from(n) <= self.burst)
            .then(|| Duration::from_nanos(lacking.div_ceil(self.count) as u64))
    }
}
