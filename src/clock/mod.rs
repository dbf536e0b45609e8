//! Where a limiter gets the time.

#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
mod anchor;
#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
mod cached;
mod date;
mod manual;
mod stopwatch;
mod system;
#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
mod tsc;

pub(crate) use manual::AlarmId;
pub(crate) use stopwatch::Stopwatch;

use crate::quota::nanos;
#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
use cached::Cached;
use manual::Manual;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use system::SystemTime;
#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
use tsc::Tsc;

/// The time source of a limiter. Clones share it.
///
/// The default reads the CPU's counter (the TSC on x86) and sets it against the system's monotonic
/// clock once a millisecond. So it does not drift, and a counter that jumps, steps back or differs
/// between cores is out by a millisecond at most. The first use in a process calibrates the
/// counter, which takes from half a millisecond to 200. Only calendar windows and saved
/// state use the date, and they notice within a millisecond when the system's is set.
/// On `wasm32-unknown-unknown` the default is JavaScript's `performance.now()`.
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
#[must_use]
pub struct Clock(Source);

#[derive(Clone)]
enum Source {
    #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
    Tsc(&'static Tsc),
    #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
    Cached(Arc<Cached>),
    System,
    Manual(Arc<Manual>),
    #[cfg(feature = "tokio")]
    Tokio {
        start: tokio::time::Instant,
        start_date: u64,
    },
    /// Asserted, so that limiters on any clock can still be used across `catch_unwind`.
    Function(Arc<AssertUnwindSafe<Box<dyn Fn() -> Duration + Send + Sync>>>),
}

impl Default for Clock {
    fn default() -> Self {
        #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
        if let Some(tsc) = Tsc::get() {
            return Self(Source::Tsc(tsc));
        }
        Self::system()
    }
}

impl Clock {
    /// The system's monotonic clock, as `Instant` reads it. It needs no calibration, and a read
    /// costs two or three times as much as the default's.
    pub fn system() -> Self {
        Self(Source::System)
    }

    /// The time as a thread stores it once a millisecond. Reading it is one load, which saves a take a few
    /// nanoseconds. It is behind the real time by its *lag*. That is a millisecond or so, and longer if a busy machine
    /// keeps the thread from running.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let packets = RateLimiter::with_clock(Quota::per_second(1_000_000), Clock::cached());
    /// assert!(packets.try_acquire(1).is_ok());
    /// ```
    ///
    /// A limiter on this clock keeps its promises in the clock's own time. In real time, they widen by the lag:
    ///
    /// - In any stretch T, up to `burst + rate × (T + lag)` can pass.
    /// - Tokens come back, and windows open, up to the lag late. They come in one lump for each millisecond, so a burst
    ///   that is less than the rate times the lag keeps you below the rate.
    /// - A caller who sleeps for `retry_after` may need to sleep for the lag too. Those who wait in `acquire` do not,
    ///   since they store the time themselves when they wake.
    /// - A pause can end up to the lag early, and a deadline can be judged to have come that much early.
    ///
    /// All cached clocks share one thread, which ends when the last of them and their limiters is dropped. That
    /// thread does not survive a `fork`, so a child must make its own clock and limiters.
    ///
    /// # Panics
    /// If the thread cannot be started.
    #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
    pub fn cached() -> Self {
        Self(Source::Cached(Cached::shared()))
    }

    /// A clock for tests, which stands still until [`advance`](Self::advance) is called. Its date
    /// starts at midnight on 1 January 1970.
    pub fn manual() -> Self {
        Self::manual_at(SystemTime::UNIX_EPOCH)
    }

    /// A [manual](Self::manual) clock whose date starts at `date`.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// use std::time::{Duration, UNIX_EPOCH};
    ///
    /// let eleven_at_night = UNIX_EPOCH + Duration::from_secs(1_798_758_000);
    /// let quota = Quota::per_calendar(5, Calendar::Day);
    /// let limiter = RateLimiter::with_clock(quota, Clock::manual_at(eleven_at_night));
    /// assert_eq!(limiter.try_acquire(5)?.reset_after(), Some(Duration::from_secs(3_600)));
    /// # Ok::<(), Denied>(())
    /// ```
    ///
    /// # Panics
    /// If the date is before 1970.
    #[track_caller]
    pub fn manual_at(date: SystemTime) -> Self {
        let date =
            date.duration_since(SystemTime::UNIX_EPOCH).expect("a date must be from 1970 on");
        Self(Source::Manual(Arc::new(Manual::new(nanos(date)))))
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
        Self(Source::Tokio { start: tokio::time::Instant::now(), start_date: system::date() })
    }

    /// A clock of your own, such as a simulator's. `now` gives the time since any fixed start, and
    /// should neither go back nor panic. For calendar windows and saved state, that start must be the
    /// start of 1970.
    ///
    /// ```
    /// # use {atomic_limiter::*, std::time::Duration};
    /// use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
    ///
    /// static SECONDS: AtomicU64 = AtomicU64::new(0);
    /// let clock = Clock::from_fn(|| Duration::from_secs(SECONDS.load(SeqCst)));
    /// let limiter = RateLimiter::with_clock(Quota::per_minute(60), clock).starting_with(0);
    /// SECONDS.store(5, SeqCst);
    /// assert_eq!(limiter.status().remaining(), 5);
    /// ```
    ///
    /// A waiter sleeps for the real time that is left, and then asks this clock again. If yours
    /// jumps ahead and waiters should wake at once, use a [manual](Self::manual) clock instead.
    pub fn from_fn(now: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self(Source::Function(Arc::new(AssertUnwindSafe(Box::new(now)))))
    }

    /// The time since this clock's start. Clones agree on it, so it can time an
    /// [`AtomicBucket`](crate::AtomicBucket).
    ///
    /// The default and the system clock start in 1970. They give the date at the process's first use of either,
    /// plus the monotonic time since. So they never step back, and the processes on one host agree, unless the
    /// system's date was set between their starts.
    ///
    /// ```
    /// # use {atomic_limiter::*, std::time::Duration};
    /// let clock = Clock::manual();
    /// clock.advance(Duration::from_secs(3));
    /// assert_eq!(clock.now(), Duration::from_secs(3));
    /// ```
    #[inline(always)]
    #[must_use]
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.nanos())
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
    fn nanos(&self) -> u64 {
        match &self.0 {
            #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
            Source::Tsc(tsc) => tsc.now(),
            #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
            Source::Cached(cached) => cached.now(),
            _ => self.fresh_nanos(),
        }
    }

    /// The same as [`nanos`](Self::nanos), but out of line, and with no lag.
    #[cold]
    fn fresh_nanos(&self) -> u64 {
        match &self.0 {
            #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
            Source::Tsc(tsc) => tsc.now(),
            #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
            Source::Cached(cached) => cached.update(),
            Source::System => system::now(),
            Source::Manual(manual) => manual.now(),
            #[cfg(feature = "tokio")]
            Source::Tokio { start, .. } => nanos(start.elapsed()),
            Source::Function(now) => nanos((now.0)()),
        }
    }

    /// The nanoseconds since 1970, and this clock's own reading. For a real clock, the difference changes
    /// when the system's date is set, or the machine has slept.
    fn date_and_nanos(&self) -> (u64, u64) {
        let start_date = match &self.0 {
            Source::Manual(manual) => manual.start_date,
            #[cfg(feature = "tokio")]
            Source::Tokio { start_date, .. } => *start_date,
            Source::Function(_) => 0,
            // In this order, a delay between the two reads cannot open a window early.
            _ => return (system::date(), self.fresh_nanos()),
        };
        let nanos = self.nanos();
        (start_date.wrapping_add(nanos), nanos)
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
            Source::Tsc(_) => "Clock::default()",
            #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
            Source::Cached(_) => "Clock::cached()",
            Source::System => "Clock::system()",
            Source::Manual(_) => "Clock::manual()",
            #[cfg(feature = "tokio")]
            Source::Tokio { .. } => "Clock::tokio()",
            Source::Function(_) => "Clock::from_fn(..)",
        })
    }
}
