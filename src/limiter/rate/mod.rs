//! The limiter for one bucket.

#[cfg(feature = "serde")]
pub(super) mod saving;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod settling;
mod slots;
mod waits;

#[cfg(feature = "_async")]
pub use waits::OwnedAcquire;

use super::all::{Member, Sealed};
use crate::bucket::{
    Contents, Denied, Layout, Level, Memory, Progress, Purpose, Refill, Ring, Status, Terms, Tries,
    Update, cas, word,
};
use crate::clock::{Clock, Stopwatch};
use crate::quota::{Quota, nanos};
use crate::sync::{AtomicU64, Mutex, MutexGuard, locked};
use crate::wait::{Line, LineCount, Lined, Waitable};
use crossbeam_utils::CachePadded;
use slots::{Mark, Setting, Slots};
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
    memory: Memory,
    /// How long before time zero its windows are counted from. Only a restore moves it.
    shift: i64,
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
        let control =
            Control { terms, memory: Memory::default(), shift: 0, changes: 0, ring: 0, line: None };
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
    /// If the tokens are not there. A take of zero is refused only in debt or in a pause.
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

    /// Fills the bucket, ends any pause, and forgives any debt and what it used under earlier quotas.
    pub fn reset(&self) {
        let mut control = locked(self.control.lock());
        let woken = self.end_pause_at(&mut control, 0);
        control.memory = Memory::default();
        self.slots.count_spill(None, 0);
        let terms = control.terms;
        let was_ahead = self.stopwatch.forget_later_dates() || terms.reset() != terms;
        if was_ahead || terms.quota.is_unlimited() {
            // A refund cannot reach a word that is switched off, or bring it back from a later window.
            let new = Terms::new(terms.quota, control.count_change()).shifted(control.shift);
            self.replace(control, new, |_| self.stopwatch.full(new.scale).into());
        } else {
            drop(control);
            self.refund(u64::MAX);
        }
        woken.into_iter().for_each(Waker::wake);
    }

    /// Lets nothing pass for this long, as when a server answers with `Retry-After`.
    ///
    /// Retry times include the pause, and waiters keep their places. The bucket refills meanwhile, up
    /// to its burst, and [`charge`](Self::charge) and [`refund`](Self::refund) work as usual. A pause
    /// lasts through [`set_quota`](Self::set_quota), and a shorter one never cuts it. Only
    /// [`reset`](Self::reset) ends it early.
    ///
    /// ```
    /// # use {atomic_limiter::*, std::time::Duration};
    /// let limiter = RateLimiter::with_clock(Quota::per_second(10), Clock::manual());
    /// limiter.pause_for(Duration::from_secs(30));
    /// assert_eq!(limiter.try_acquire(1).unwrap_err().retry_after(), Some(Duration::from_secs(30)));
    /// ```
    pub fn pause_for(&self, duration: Duration) {
        if !duration.is_zero() {
            self.pause_until(self.stopwatch.elapsed().saturating_add(nanos(duration)));
        }
    }

    /// The quota in force.
    pub fn quota(&self) -> Quota {
        locked(self.control.lock()).terms.quota
    }

    /// Changes the quota while the limiter is in use, between any two shapes.
    ///
    /// A change keeps what was used. A window then has its new burst less that use, or nothing, so an upgrade
    /// counts at once. A steady rate or a total has the same or, if they are more, the tokens that it had, cut to
    /// the new burst. A change back finds all the earlier use again, even after a spell on a quota that has
    /// refilled.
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
        let to = Terms::new(quota, control.count_change()).shifted(control.shift);
        let change = |contents| from.change(contents, &to, |scale| self.stopwatch.dated(scale));
        self.replace(control, from.next(&to), change);
    }
}

impl RateLimiter {
    fn pause_until(&self, end: u64) {
        let mut control = locked(self.control.lock());
        let end = end.max(control.terms.pause_end);
        let woken = self.end_pause_at(&mut control, end);
        drop(control);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Returns the wakers to call once the lock is released.
    fn end_pause_at(&self, control: &mut Control, end: u64) -> Vec<Waker> {
        if std::mem::replace(&mut control.terms.pause_end, end) == end {
            return Vec::new();
        }
        self.slots.pause_until(end, control.count_change());
        control.line.as_mut().map(|line| line.pause_changed(self)).unwrap_or_default()
    }

    /// Swaps in another bucket, under new terms. `convert` gives it from the old one, and may run several times.
    fn replace(
        &self,
        mut control: MutexGuard<'_, Control>,
        terms: Terms,
        convert: impl Fn(Contents) -> Contents,
    ) {
        let setting = Setting::of(&terms, 1 - control.ring);
        let old = self.locked_layout(&control);
        let new = self.layout(setting);
        let step = |seen, _| {
            let elapsed = self.stopwatch.elapsed();
            let before = old.contents(seen, elapsed, &control.terms, Some(&control.memory));
            let level_before = before.level;
            let (after, reservation) =
                Line::carry(control.line.as_deref(), before, &terms, &convert);
            let word = new.write(&Level { flag: word::FLAG, ..after.level }, &after);
            Some(Ok::<_, Infallible>((word, (level_before, after, reservation))))
        };
        let Ok((before, Contents { level: after, past, .. }, reservation)) =
            self.slots.change(&self.word, setting, || cas::replace(&self.word, step));
        let before = control.terms.visible(before);
        control.terms = Terms { pause_end: control.terms.pause_end, ..terms };
        control.ring = setting.ring;
        self.slots.spill.restart(&after);
        self.remember(&mut control, Memory::new(past, Progress::fresh(&after)), &after);
        let after = terms.visible(after);
        let woken = control.line.as_mut().map(|line| line.changed(&before, &after, reservation));
        drop(control);
        woken.into_iter().flatten().for_each(Waker::wake);
    }

    /// Gives the bucket a new memory. `level` is any of its word under the present terms.
    fn remember(&self, control: &mut Control, memory: Memory, level: &Level) {
        let until = memory.count_until(level, control.terms.counted);
        self.slots.count_spill(until, control.count_change());
        control.memory = memory;
    }

    /// What the word means for as long as the lock is held.
    fn locked_layout(&self, control: &Control) -> Layout<'_> {
        let layout = self.layout(Setting::of(&control.terms, control.ring));
        Layout { spill: Some(&self.slots.spill), ..layout }
    }

    #[inline(always)]
    fn layout(&self, Setting { scale, is_off, ring }: Setting) -> Layout<'_> {
        let rings = || self.rings.get_or_init(|| Box::new([Ring::empty(), Ring::empty()]));
        let ring = matches!(scale.refill, Refill::Sliding { .. }).then(|| &rings()[ring]);
        Layout { scale: self.stopwatch.dated(scale), ring, is_off, pause_end: 0, spill: None }
    }

    /// Any try but the first at a plain shape. A take from a sliding window has a short way of its own.
    #[cold]
    #[inline(never)]
    fn update_other<T>(
        &self,
        purpose: Purpose,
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
            None => self.update_any(purpose, operation),
        }
    }

    #[cold]
    #[inline(never)]
    fn update_any<T>(
        &self,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> cas::Outcome<T> {
        let mut tries = Tries::default();
        let step = identity(
            #[inline(always)]
            |seen, _| {
                let elapsed = self.stopwatch.elapsed();
                let (setting, Mark { pause_end, spill }) =
                    self.slots.read(&self.word, seen, elapsed)?;
                let layout = Layout { pause_end, spill, ..self.layout(setting) };
                layout.try_update((&self.word, seen), elapsed, &mut tries, purpose, &operation)
            },
        );
        let outcome = cas::keep_trying(&self.word, step).unwrap_or_else(identity);
        tries.finish();
        outcome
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
        purpose: Purpose,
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
        self.update_other(purpose, operation)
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

impl Sealed for RateLimiter {
    fn as_member(&self) -> &dyn Member {
        self
    }

    fn as_lined(&self) -> &dyn Lined {
        self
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
