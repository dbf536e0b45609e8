//! Where a limiter gets the time.

mod anchor;
mod manual;
mod tsc;

use crate::sync::AtomicU64;
use manual::Manual;
use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use tsc::Tsc;

/// The time source of a limiter. Clones share it.
///
/// The default reads the CPU's counter (the TSC on x86) and sets it against the system's monotonic
/// clock once a millisecond. So it does not drift, and a counter that jumps, steps back or differs
/// between cores is out by a millisecond at most. The first use in a process calibrates the
/// counter, which takes from half a millisecond to 200. No clock here follows the wall clock.
///
/// ```
/// # use {atomic_limiter::*, std::time::Duration};
/// let clock = Clock::manual();
/// let limiter = RateLimiter::with_clock(Quota::per_hour(1), clock.clone());
/// assert!(limiter.try_acquire(1).is_ok());
/// assert!(limiter.try_acquire(1).is_err());
/// clock.advance(Duration::from_secs(3600));
/// assert!(limiter.try_acquire(1).is_ok());
/// ```
#[derive(Clone)]
pub struct Clock(Source);

#[derive(Clone)]
enum Source {
    Tsc(&'static Tsc),
    System(Instant),
    Manual(Arc<Manual>),
    #[cfg(feature = "tokio")]
    Tokio(tokio::time::Instant),
    #[cfg(test)]
    Scripted(Arc<tsc::tests::Scripted>),
}

impl Default for Clock {
    fn default() -> Self {
        Tsc::get().map_or_else(Self::system, |tsc| Self(Source::Tsc(tsc)))
    }
}

impl Clock {
    /// The system's monotonic clock, as [`Instant`] reads it. It needs no calibration, and a read
    /// costs two or three times as much as the default's.
    pub fn system() -> Self {
        Self(Source::System(Instant::now()))
    }

    /// A clock for tests, which stands still until [`advance`](Self::advance) is called.
    pub fn manual() -> Self {
        Self(Source::Manual(Arc::new(Manual::new())))
    }

    /// Tokio's clock, for tests that run under its paused time. Use it inside that runtime only.
    ///
    /// ```
    /// # use {atomic_limiter::*, std::time::Duration};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Denied> {
    /// let limiter = RateLimiter::with_clock(Quota::per_hour(1), Clock::tokio());
    /// let start = tokio::time::Instant::now();
    /// limiter.acquire(1).await?;
    /// limiter.acquire(1).await?;
    /// assert_eq!(start.elapsed(), Duration::from_secs(3600));
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tokio")]
    pub fn tokio() -> Self {
        Self(Source::Tokio(tokio::time::Instant::now()))
    }

    /// Moves a manual clock forward, and wakes whoever is waiting on it.
    ///
    /// # Panics
    /// If this is not a [manual](Self::manual) clock.
    #[track_caller]
    pub fn advance(&self, by: Duration) {
        match &self.0 {
            Source::Manual(manual) => manual.advance(nanos(by)),
            _ => panic!("only a clock made by Clock::manual() can be advanced"),
        }
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        match &self.0 {
            Source::Tsc(tsc) => tsc.now(),
            _ => self.now_without_tsc(),
        }
    }

    #[cold]
    fn now_without_tsc(&self) -> u64 {
        match &self.0 {
            Source::Tsc(tsc) => tsc.now(),
            Source::System(start) => nanos(start.elapsed()),
            Source::Manual(manual) => manual.now(),
            #[cfg(feature = "tokio")]
            Source::Tokio(start) => nanos(start.elapsed()),
            #[cfg(test)]
            Source::Scripted(scripted) => scripted.now(),
        }
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Source::Tsc(_) => "Clock::default()",
            Source::System(_) => "Clock::system()",
            Source::Manual(_) => "Clock::manual()",
            #[cfg(feature = "tokio")]
            Source::Tokio(_) => "Clock::tokio()",
            #[cfg(test)]
            Source::Scripted(_) => "scripted",
        })
    }
}

/// Nanoseconds since a limiter was made.
pub(crate) struct Stopwatch {
    clock: Clock,
    start: u64,
}

impl Stopwatch {
    pub(crate) fn start(clock: Clock) -> Self {
        Self { start: clock.now(), clock }
    }

    #[inline(always)]
    pub(crate) fn elapsed(&self) -> u64 {
        self.checked_elapsed().unwrap_or(0)
    }

    /// `None` if this core's counter is a little behind the one that started the stopwatch.
    #[inline(always)]
    pub(crate) fn checked_elapsed(&self) -> Option<u64> {
        self.clock.now().checked_sub(self.start)
    }

    /// How long to sleep until `elapsed` reads `until`. A manual clock wakes `waker` instead.
    pub(crate) fn alarm(&self, until: u64, waker: &Waker) -> Option<Duration> {
        if let Source::Manual(manual) = &self.clock.0 {
            manual.wake_at(until.saturating_add(self.start), waker);
            return None;
        }
        Some(Duration::from_nanos(until.saturating_sub(self.elapsed())))
    }
}

/// Saturates after 584 years.
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
