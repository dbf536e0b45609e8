//! The limiter for one bucket.

#[cfg(feature = "serde")]
pub(super) mod saving;
mod slots;

use crate::bucket::{
    Denied, History, Layout, Level, Refill, Ring, Status, Terms, Update, cas, word,
};
use crate::clock::{Clock, Stopwatch};
use crate::quota::Quota;
use crate::sync::{AtomicU64, Mutex, MutexGuard, locked};
use crate::wait::{self, Line, LineCount, Waitable};
use crossbeam_utils::CachePadded;
use slots::{Setting, Slots};
use std::convert::{Infallible, identity};
use std::fmt;
use std::sync::OnceLock;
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
    line_count: LineCount,
    /// Made for the first sliding window. A change fills one while takers still use the other.
    rings: OnceLock<Box<[Ring; 2]>>,
    control: CachePadded<Mutex<Control>>,
}

/// What only waiters and changes of quota touch.
struct Control {
    terms: Terms,
    changes: u64,
    /// The ring that is in use, if any is.
    ring: usize,
    line: Option<Box<Line>>,
}

impl RateLimiter {
    /// A full bucket on the [default clock](Clock).
    #[must_use]
    pub fn new(quota: Quota) -> Self {
        Self::with_clock(quota, Clock::default())
    }

    /// A full bucket on the given clock.
    #[must_use]
    pub fn with_clock(quota: Quota, clock: Clock) -> Self {
        let terms = Terms::new(quota, 0);
        let control = Control { terms, changes: 0, ring: 0, line: None };
        let mut limiter = Self {
            word: CachePadded::new(AtomicU64::new(0)),
            slots: Slots::new(Setting::of(&terms, 0)),
            stopwatch: Stopwatch::start(clock),
            line_count: LineCount::default(),
            rings: OnceLock::new(),
            control: CachePadded::new(Mutex::new(control)),
        };
        if let Some(ring) = limiter.layout(Setting::of(&terms, 0)).ring {
            *limiter.word = AtomicU64::new(ring.fill(&Level::full(terms.scale, 0), None));
        }
        limiter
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
        self.give(|level| level.owing(level.scale.capacity as i64).refund(tokens));
        self
    }

    /// Takes `n` tokens now, or none. It takes no lock, allocates nothing and cannot panic.
    ///
    /// # Errors
    /// If the tokens are not there. A take of zero is refused only while the bucket is in debt.
    #[inline(always)]
    pub fn try_acquire(&self, n: u64) -> Result<Status, Denied> {
        self.take(n).map(|level| level.status())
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
    #[must_use]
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

    /// Fills the bucket, and forgives any debt and what it used under earlier quotas.
    pub fn reset(&self) {
        let mut control = locked(self.control.lock());
        control.terms = control.terms.forgetting();
        if control.terms.quota.is_unlimited() {
            let new = Terms::new(control.terms.quota, control.count_change());
            let full = |level: Level| (Level::full(new.scale, level.elapsed), new);
            return self.replace(control, &new, full, |_, _| None);
        }
        drop(control);
        self.refund(u64::MAX);
    }

    /// The quota in force.
    pub fn quota(&self) -> Quota {
        locked(self.control.lock()).terms.quota
    }

    /// Changes the quota while the limiter is in use, between any two shapes.
    ///
    /// A change never gives back what was used. The bucket keeps its tokens, fractions too, cut to
    /// the new burst. A burst above the largest that it has had adds the difference, so an upgrade
    /// counts at once. A burst that is lowered and restored, at no higher a rate, gives no more
    /// than if it had never changed. A fixed window forgets a larger burst when the next one opens.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let limiter = RateLimiter::new(Quota::per_day(5));
    /// limiter.try_acquire(1)?;
    /// limiter.set_quota(Quota::per_day(1_000));
    /// assert_eq!(limiter.try_acquire(990)?.remaining(), 9);
    /// limiter.set_quota(Quota::per_day(5));
    /// limiter.set_quota(Quota::per_day(1_000));
    /// assert_eq!(limiter.status().remaining(), 9);
    /// # Ok::<(), Denied>(())
    /// ```
    ///
    /// Debt is cut to the new burst until a larger one is restored. Waiters keep their places, and
    /// those who no longer fit are refused. Takers never wait for a change.
    ///
    /// A total that is not full gains stock only by a refund. So to restock, do both:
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
        let mut control = locked(self.control.lock());
        let from = control.terms;
        if from.quota == quota {
            return;
        }
        let to = Terms::new(quota, control.count_change()).shifted(from.scale.shift);
        let change = |level| from.change(level, &to, |scale| self.stopwatch.dated(scale));
        self.replace(control, &from.next(&to), change, |_, history| history);
    }

    /// Waits for `n` tokens, first in first out.
    ///
    /// The first in line has its tokens set aside, so [`try_acquire`](Self::try_acquire) cannot
    /// starve it. If nobody is in line and the tokens are there, this is a lock-free take. It then
    /// still yields to tokio now and then, so a loop of such calls lets other tasks run.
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
    /// # Cancel safety
    /// Dropping the future gives up its place in line and costs no tokens. The exception is a
    /// future whose tokens had already come when the quota was changed: they stay spent.
    ///
    /// A future that is kept but not polled keeps its place. It delays those behind it by no more
    /// than the time that its own tokens take to refill, and 5 ms. Waiters that are polled late
    /// can pass together: at most the burst, one take, and 5 ms of the rate.
    ///
    /// # Errors
    /// At once, if no wait would help: `n` is larger than the burst, or a total has run out.
    ///
    /// # Panics
    /// If it must sleep outside a tokio runtime that has its timer enabled.
    #[cfg(feature = "tokio")]
    #[inline]
    pub fn acquire(&self, n: u64) -> impl Future<Output = Result<Status, Denied>> + Send {
        wait::Acquire::new(self, n, None)
    }

    /// [`acquire`](Self::acquire) with a deadline, `timeout` from its first poll.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met, which is usually at once.
    #[cfg(feature = "tokio")]
    #[inline]
    pub fn acquire_timeout(
        &self,
        n: u64,
        timeout: Duration,
    ) -> impl Future<Output = Result<Status, Denied>> + Send {
        wait::Acquire::new(self, n, Some(timeout))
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
    #[inline]
    pub fn acquire_blocking(&self, n: u64) -> Result<Status, Denied> {
        wait::block(self, n, false, None).map(|(level, _)| level.status())
    }

    /// [`acquire_blocking`](Self::acquire_blocking) with a deadline, `timeout` from now.
    ///
    /// # Errors
    /// As soon as it is clear that the deadline cannot be met, which is usually at once.
    pub fn acquire_blocking_timeout(&self, n: u64, timeout: Duration) -> Result<Status, Denied> {
        wait::block(self, n, false, Some(timeout)).map(|(level, _)| level.status())
    }
}

#[cfg(atomic_limiter_loom)]
impl RateLimiter {
    /// A wait that the loom models poll by hand. It gives `None` until it has an answer.
    pub fn waiter(self: &std::sync::Arc<Self>, n: u64) -> impl FnMut() -> Option<bool> + use<> {
        wait::Waiter::by_hand(self.clone(), n)
    }
}

impl RateLimiter {
    /// Swaps in another bucket, under terms that have the quota and the scale of `like`. `convert` gives
    /// its level from the old one's, and `new_history` gives its history from that level and the old
    /// history. Both may run several times.
    fn replace(
        &self,
        mut guard: MutexGuard<'_, Control>,
        like: &Terms,
        convert: impl Fn(Level) -> (Level, Terms),
        new_history: impl Fn(&Level, Option<History>) -> Option<History>,
    ) {
        let Control { terms, ring, line, .. } = &mut *guard;
        let (old, setting) = (self.layout(Setting::of(terms, *ring)), Setting::of(like, 1 - *ring));
        let new = self.layout(setting);
        let step = |seen, _| {
            let (before, mut history) = old.contents(seen, self.stopwatch.elapsed());
            let (after, terms, reservation) =
                Line::carry(line.as_deref(), (before, &mut history), like, &convert);
            let history = new_history(&after, history);
            let word = new.write(&Level { flag: word::FLAG, ..after }, history.as_ref());
            Some(Ok::<_, Infallible>((word, (before, after, terms, reservation))))
        };
        let Ok((before, after, new_terms, reservation)) =
            self.slots.change(&self.word, setting, || cas::replace(&self.word, step));
        let (before, after) = (terms.visible(before), new_terms.visible(after));
        (*terms, *ring) = (new_terms, setting.ring);
        let woken = line.as_mut().map(|line| line.changed(&before, &after, reservation));
        drop(guard);
        woken.into_iter().flatten().for_each(Waker::wake);
    }

    #[inline(always)]
    fn layout(&self, Setting { scale, is_off, ring }: Setting) -> Layout<'_> {
        let rings = || self.rings.get_or_init(|| Box::new([Ring::empty(), Ring::empty()]));
        let ring = matches!(scale.refill, Refill::Sliding { .. }).then(|| &rings()[ring]);
        Layout { scale: self.stopwatch.dated(scale), ring, is_off }
    }

    /// Any try but the first at a plain shape. A take from a sliding window has a short way of its own.
    #[cold]
    #[inline(never)]
    fn update_other<T>(
        &self,
        wanted: u64,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> cas::Outcome<T> {
        let take = |rings: &[Ring; 2]| {
            cas::replace_once(
                &self.word,
                #[inline(always)]
                |seen| {
                    let Setting { scale, ring, .. } = self.slots.read_sliding(&self.word, seen)?;
                    let full = Level::full(scale, self.stopwatch.checked_elapsed()?);
                    rings[ring].try_take(seen, full, operation)
                },
            )
        };
        match self.rings.get().and_then(|rings| take(rings)) {
            Some(taken) => Ok(taken),
            None => self.update_any(wanted, operation),
        }
    }

    #[cold]
    #[inline(never)]
    fn update_any<T>(
        &self,
        wanted: u64,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> cas::Outcome<T> {
        let mut looks = 0;
        let step = identity(
            #[inline(always)]
            |seen, _| {
                let layout = self.layout(self.slots.read(&self.word, seen)?);
                let elapsed = self.stopwatch.elapsed();
                layout.try_update((&self.word, seen), elapsed, &mut looks, wanted, &operation)
            },
        );
        cas::keep_trying(&self.word, step).unwrap_or_else(identity)
    }
}

impl Control {
    fn count_change(&mut self) -> u64 {
        self.changes += 1;
        self.changes
    }
}

impl Update for RateLimiter {
    #[inline(always)]
    fn update_for<T>(
        &self,
        wanted: u64,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> cas::Outcome<T> {
        if self.slots.seems_plain() {
            let outcome = cas::update_once(
                &self.word,
                #[inline(always)]
                move || self.stopwatch.checked_elapsed(),
                #[inline(always)]
                move |seen, _| self.slots.read_plain(&self.word, seen),
                operation,
            );
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
        self.update_other(wanted, operation)
    }
}

impl Waitable for RateLimiter {
    fn stopwatch(&self) -> &Stopwatch {
        &self.stopwatch
    }

    #[inline]
    fn line_count(&self) -> &LineCount {
        &self.line_count
    }

    fn lock_line<T>(&self, visit: impl FnOnce(&mut Option<Box<Line>>) -> T) -> T {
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
