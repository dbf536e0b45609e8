//! The limiter for one bucket.

use crate::access::Access;
use crate::clock::Stopwatch;
use crate::level::Level;
use crate::scale::Scale;
use crate::slots::Slots;
use crate::sync::{AtomicU64, Mutex, locked};
use crate::wait::{Hold, Line, Waiter, Waiting};
use crate::{Clock, Denied, Quota, Status, cas, word};
use crossbeam_utils::CachePadded;
use std::convert::Infallible;
use std::fmt;
use std::task::Waker;
use std::time::Duration;

/// A token bucket in one atomic word. Share it by reference or in an `Arc`.
///
/// ```
/// use atomic_limiter::{Quota, RateLimiter};
///
/// let limiter = RateLimiter::new(Quota::per_second(10).burst(20));
/// match limiter.try_acquire(1) {
///     Ok(status) => println!("{} left", status.remaining()),
///     Err(denied) => println!("retry in {:?}", denied.retry_after()),
/// }
/// ```
pub struct RateLimiter {
    word: CachePadded<AtomicU64>,
    slots: Slots,
    stopwatch: Stopwatch,
    waiting: Waiting,
    control: CachePadded<Mutex<Control>>,
}

/// What only waiters and changes of quota touch.
struct Control {
    quota: Quota,
    generation: u64,
    line: Line,
}

impl RateLimiter {
    /// A full bucket on the [default clock](Clock).
    pub fn new(quota: Quota) -> Self {
        Self::with_clock(quota, Clock::default())
    }

    /// A full bucket on the given clock.
    pub fn with_clock(quota: Quota, clock: Clock) -> Self {
        let scale = Scale::new(quota, 0);
        Self {
            word: CachePadded::new(AtomicU64::new(word::pack(&Level::full(scale, 0)))),
            slots: Slots::new(scale),
            stopwatch: Stopwatch::start(clock),
            waiting: Waiting::new(),
            control: CachePadded::new(Mutex::new(Control {
                quota,
                generation: 0,
                line: Line::default(),
            })),
        }
    }

    /// Starts with `tokens` in the bucket, or the burst if that is less.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let limiter = RateLimiter::new(Quota::per_hour(100)).starting_with(5);
    /// assert_eq!(limiter.status().remaining(), 5);
    /// ```
    #[must_use]
    pub fn starting_with(self, tokens: u64) -> Self {
        self.give(|level| level.owing(level.scale.capacity).refund(tokens));
        self
    }

    /// Takes `n` tokens now, or none. It takes no lock, allocates nothing and cannot panic.
    ///
    /// # Errors
    /// If the tokens are not there. A take of zero is refused only while the bucket is in debt.
    #[inline(always)]
    pub fn try_acquire(&self, n: u64) -> Result<Status, Denied> {
        self.update(move |level| level.take(n)).map(|level| level.status())
    }

    /// Takes as many of `n` tokens as there are, and returns how many that was.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let limiter = RateLimiter::new(Quota::total(10));
    /// assert_eq!([7, 7, 7].map(|n| limiter.acquire_up_to(n)), [7, 3, 0]);
    /// ```
    pub fn acquire_up_to(&self, n: u64) -> u64 {
        self.take_up_to(n, false)
    }

    /// Charges for work that is already done. The bucket may go into debt by up to one burst, and
    /// refuses every take until that has refilled. Returns the tokens that it could *not* charge.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let limiter = RateLimiter::new(Quota::per_day(50));
    /// assert_eq!(limiter.charge(70), 0);
    /// assert_eq!(limiter.charge(70), 40);
    /// assert!(limiter.try_acquire(1).is_err());
    /// ```
    pub fn charge(&self, n: u64) -> u64 {
        n - self.take_up_to(n, true)
    }

    /// Looks at the bucket without taking.
    pub fn status(&self) -> Status {
        self.look().status()
    }

    /// Gives `n` tokens back, stopping at the burst.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let stock = RateLimiter::new(Quota::total(10)).starting_with(0);
    /// stock.refund(25);
    /// assert_eq!(stock.status().remaining(), 10);
    /// ```
    pub fn refund(&self, n: u64) {
        self.give(|level| level.refund(n));
    }

    /// Fills the bucket and forgives any debt.
    pub fn reset(&self) {
        self.refund(u64::MAX);
    }

    /// The quota in force.
    pub fn quota(&self) -> Quota {
        locked(self.control.lock()).quota
    }

    /// Changes the quota while the limiter is in use, between any two shapes.
    ///
    /// The bucket keeps the tokens that it has, fractions too, cut to the new burst. A full bucket
    /// stays full; no other gains tokens. Debt is cut to the new burst. Waiters keep their places,
    /// and those who no longer fit are refused. Takers never wait for a change.
    ///
    /// A larger total therefore adds no stock by itself. To restock, refund the new tokens:
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let stock = RateLimiter::new(Quota::total(100));
    /// stock.try_acquire(70)?;
    /// stock.set_quota(Quota::total(150));
    /// stock.refund(50);
    /// assert_eq!(stock.status().remaining(), 80);
    /// # Ok::<(), Denied>(())
    /// ```
    pub fn set_quota(&self, quota: Quota) {
        let woken: Vec<Waker> = {
            let mut control = locked(self.control.lock());
            if control.quota == quota {
                return;
            }
            control.quota = quota;
            control.generation += 1;
            let scale = Scale::new(quota, control.generation);
            let held = control.line.hold;
            self.slots.change(&self.word, scale, || {
                let Ok(_) = self.update(|level| {
                    let next: Level;
                    (next, control.line.hold) = Hold::carry(held, level, scale);
                    Ok::<_, Infallible>(Level { flag: word::FLAG, ..next })
                });
            });
            control.line.stirred_by(quota).collect()
        };
        woken.into_iter().for_each(Waker::wake);
    }

    /// Waits for `n` tokens, first in first out.
    ///
    /// The first in line has its tokens set aside, so [`try_acquire`](Self::try_acquire) cannot
    /// starve it. Dropping the future costs nothing. A waiter counts from when it was due, so a
    /// late timer can release up to 5 ms worth of waiters together.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// # #[tokio::main] async fn main() -> Result<(), Denied> {
    /// let limiter = RateLimiter::new(Quota::per_second(100).burst(1));
    /// for request in 0..3 {
    ///     limiter.acquire(1).await?;
    ///     println!("sending {request}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// At once, if no wait would help: `n` is larger than the burst, or a total has run out.
    ///
    /// # Panics
    /// If it must sleep outside a tokio runtime that has its timer enabled.
    #[cfg(feature = "tokio")]
    pub async fn acquire(&self, n: u64) -> Result<Status, Denied> {
        Waiter::new(self, n, None).into_future().await
    }

    /// [`acquire`](Self::acquire) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met, which is usually at once.
    #[cfg(feature = "tokio")]
    pub async fn acquire_timeout(&self, n: u64, timeout: Duration) -> Result<Status, Denied> {
        Waiter::new(self, n, Some(timeout)).into_future().await
    }

    /// Blocks this thread until it has `n` tokens, first in first out. Threads and tasks share one
    /// line, with the same rules.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let limiter = RateLimiter::new(Quota::per_second(100).burst(1));
    /// for request in 0..3 {
    ///     limiter.acquire_blocking(1)?;
    ///     println!("sending {request}");
    /// }
    /// # Ok::<(), Denied>(())
    /// ```
    ///
    /// # Errors
    /// At once, if no wait would help: `n` is larger than the burst, or a total has run out.
    pub fn acquire_blocking(&self, n: u64) -> Result<Status, Denied> {
        Waiter::new(self, n, None).block()
    }

    /// [`acquire_blocking`](Self::acquire_blocking) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met, which is usually at once.
    pub fn acquire_blocking_timeout(&self, n: u64, timeout: Duration) -> Result<Status, Denied> {
        Waiter::new(self, n, Some(timeout)).block()
    }
}

impl Access for RateLimiter {
    fn stopwatch(&self) -> &Stopwatch {
        &self.stopwatch
    }

    fn waiting(&self) -> &Waiting {
        &self.waiting
    }

    #[inline(always)]
    fn update<E>(&self, operation: impl FnMut(Level) -> Result<Level, E>) -> Result<Level, E> {
        cas::update(
            &self.word,
            &self.stopwatch,
            #[inline(always)]
            move |seen, first| self.slots.read(&self.word, seen, first),
            operation,
        )
    }

    fn line<T>(&self, visit: impl FnOnce(&mut Line) -> T) -> T {
        visit(&mut locked(self.control.lock()).line)
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimiter")
            .field("quota", &self.quota())
            .field("status", &self.status())
            .finish()
    }
}
