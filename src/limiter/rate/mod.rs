//! The limiter for one bucket.

#[cfg(feature = "serde")]
pub(super) mod saving;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod settling;
mod slots;

use super::calls::bucket_calls;
use crate::bucket::cas::{self, WordOutcome};
use crate::bucket::{
    Contents, Effect, Gate, Layout, Level, Memory, Operation, Outcome, Outlook, Progress, Refill,
    Ring, Terms, Tries, try_take_shaped, word,
};
use crate::clock::{Clock, Stopwatch};
use crate::quota::Quota;
use crate::sync::{AtomicU64, Mutex, MutexGuard, locked};
use crate::wait::{BucketAccess, Line, LineCount};
use crossbeam_utils::CachePadded;
use slots::{CALENDAR, Mark, SLIDING, Setting, Slots};
use std::convert::{Infallible, identity};
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Acquire;

/// A token bucket in one atomic word. Share it by reference or in an `Arc`.
///
/// Each operation happens at one instant during its call, refill included. It keeps [the five promises](crate#promises).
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
///
/// A wait needs the `tokio` or the `futures` feature, unless it blocks its thread:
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
pub struct RateLimiter {
    word: CachePadded<AtomicU64>,
    slots: Slots,
    stopwatch: Stopwatch,
    line_count: LineCount,
    /// Made for the first sliding window. A change fills one while takers still use the other.
    rings: OnceLock<Box<[Ring; 2]>>,
    locks: CachePadded<RateLocks>,
}

struct RateLocks {
    /// Locked before `control` by whoever needs both.
    line: Mutex<Option<Box<Line>>>,
    control: Mutex<Control>,
}

/// What only changes of the quota or the gate touch.
struct Control {
    terms: Terms,
    memory: Memory,
    /// How long before time zero its windows are counted from. Only a restore moves it.
    shift: i64,
    changes: u64,
    /// The ring that is in use, if any is.
    ring: usize,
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
        let control = Control { terms, memory: Memory::default(), shift: 0, changes: 0, ring: 0 };
        let mut limiter = Self {
            word: CachePadded::new(AtomicU64::new(0)),
            slots: Slots::new(Setting::of(&terms, 0)),
            stopwatch: Stopwatch::start(clock),
            line_count: LineCount::default(),
            rings: OnceLock::new(),
            locks: CachePadded::new(RateLocks {
                line: Mutex::new(None),
                control: Mutex::new(control),
            }),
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
        let scale = self.look().level.scale;
        let owed = scale.capacity.saturating_sub(tokens.saturating_mul(scale.token));
        self.give(Operation::Owe { least: owed, most: owed });
        self
    }

    bucket_calls!(|self| self);

    /// [`acquire`](Self::acquire) as a future that has a name and no lifetime, to keep in a type of your
    /// own that is polled by hand.
    ///
    /// ```
    /// use atomic_limiter::{Denied, OwnedAcquire, RateLimiter, Status};
    /// use std::task::{Context, Poll, ready};
    /// use std::{pin::Pin, sync::Arc};
    ///
    /// struct Gate {
    ///     limiter: Arc<RateLimiter>,
    ///     wait: Option<OwnedAcquire>,
    /// }
    ///
    /// impl Gate {
    ///     fn poll_open(&mut self, context: &mut Context<'_>) -> Poll<Result<Status, Denied>> {
    ///         let wait = self.wait.get_or_insert_with(|| self.limiter.acquire_owned(1));
    ///         let answer = ready!(Pin::new(wait).poll(context));
    ///         self.wait = None;
    ///         Poll::Ready(answer)
    ///     }
    /// }
    /// ```
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    #[cfg(feature = "_async")]
    pub fn acquire_owned(self: &std::sync::Arc<Self>, n: u64) -> super::OwnedAcquire {
        super::OwnedAcquire::new(self.clone(), n)
    }

    /// The quota in force.
    pub fn quota(&self) -> Quota {
        self.control().terms.quota
    }

    /// Changes the quota while the limiter is in use, between any two shapes.
    ///
    /// A change keeps what was used, by [the rule in the guide](crate::manual::guide#change-a-quota). Waiters keep their
    /// places, and those who no longer fit are refused. Takers never wait for a change.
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
    pub fn set_quota(&self, quota: Quota) {
        let mut control = self.control();
        let from = control.terms;
        if from.quota == quota {
            return;
        }
        let to = Terms::new(quota, control.count_change()).shifted(control.shift);
        let change = |contents| from.change(contents, &to, |scale| self.stopwatch.dated(scale));
        self.replace(&mut control, from.next(&to), change);
        drop(control);
        self.tell_line(0);
    }

    /// The first half of [`BucketAccess::try_plain`], for a caller who is about to read the clock anyway.
    #[cfg(feature = "keyed")]
    #[inline(always)]
    pub(crate) fn load_word(&self) -> u64 {
        self.word.load(Acquire)
    }

    /// The second half. The time must have been read after the word was `seen`.
    #[cfg(feature = "keyed")]
    #[inline(always)]
    pub(crate) fn try_plain_from(
        &self,
        seen: u64,
        elapsed: u64,
        operation: Operation,
    ) -> Option<WordOutcome<u64>> {
        let scale = self.slots.seems_plain().then(|| self.slots.read_plain(&self.word, seen))??;
        let apply = identity(
            #[inline(always)]
            move |level| operation.apply(level),
        );
        match cas::try_word(seen, scale, elapsed, None, operation.wanted(), apply)? {
            Ok((next, outcome)) => cas::swap(&self.word, seen, next).then_some(Ok(outcome)),
            Err(level) => Some(Err(level)),
        }
    }

    fn control(&self) -> MutexGuard<'_, Control> {
        locked(self.locks.control.lock())
    }

    /// Swaps in another bucket, under new terms. `convert` gives it from the old one, and may run several times.
    fn replace(&self, control: &mut Control, terms: Terms, convert: impl Fn(Contents) -> Contents) {
        let setting = Setting::of(&terms, 1 - control.ring);
        let old = self.locked_layout(control);
        let new = self.layout(setting);
        let step = |seen, _| {
            let elapsed = self.stopwatch.elapsed();
            let after = convert(old.contents(seen, elapsed, &control.terms, Some(&control.memory)));
            let word = new.write(&Level { flag: word::FLAG, ..after.level }, &after);
            Some(Ok::<_, Infallible>((word, after)))
        };
        let Ok(Contents { level, past, .. }) =
            self.slots.change(&self.word, setting, || cas::replace(&self.word, step));
        control.terms = terms;
        control.ring = setting.ring;
        self.slots.spill.restart(&level);
        self.remember(control, Memory::new(past, Progress::fresh(&level)), &level);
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
        Layout { gate: self.slots.gate(), spill: Some(&self.slots.spill), ..layout }
    }

    #[inline(always)]
    fn layout(&self, Setting { scale, is_off, ring }: Setting) -> Layout<'_> {
        let rings = || self.rings.get_or_init(|| Box::new([Ring::empty(), Ring::empty()]));
        let ring = matches!(scale.refill, Refill::Sliding { .. }).then(|| &rings()[ring]);
        Layout {
            scale: self.stopwatch.dated(scale),
            ring,
            is_off,
            gate: Gate::default(),
            spill: None,
        }
    }

    /// The first try at a take from a calendar or a sliding window, whichever `KIND` says. Each is
    /// compiled without the other's code.
    #[inline(always)]
    fn take_shaped<const KIND: u64>(&self, n: u64) -> Option<Outcome> {
        let seen = self.word.load(Acquire);
        let Setting { scale, ring, .. } = self.slots.read_kind(&self.word, seen, KIND)?;
        let ring = if KIND == SLIDING { Some(&self.rings.get()?[ring]) } else { None };
        let full = self.stopwatch.full_at(scale, self.stopwatch.checked_elapsed()?);
        Some(match try_take_shaped((&self.word, seen), ring, full, n)? {
            Ok(level) => Outcome { level, effect: Effect::Moved(n) },
            Err(level) => Outcome { level, effect: Effect::Untouched },
        })
    }

    #[inline(never)]
    fn apply_any(&self, operation: &Operation, found: &mut Option<Outlook>) -> Outcome {
        let mut tries = Tries::new(operation, found);
        let step = identity(
            #[inline(always)]
            |seen, _| {
                let elapsed = self.stopwatch.elapsed();
                let (setting, Mark { gate, spill }) = self.slots.read(&self.word, seen, elapsed)?;
                let layout = Layout { gate, spill, ..self.layout(setting) };
                layout.try_apply((&self.word, seen), elapsed, &mut tries)
            },
        );
        let (Ok(outcome) | Err(outcome)) = cas::keep_trying(&self.word, step);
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

impl BucketAccess for RateLimiter {
    #[inline(always)]
    fn try_plain(&self, operation: Operation) -> Option<WordOutcome<u64>> {
        if !self.slots.seems_plain() {
            return None;
        }
        cas::update_once(
            &self.word,
            #[inline(always)]
            move || self.stopwatch.checked_elapsed(),
            #[inline(always)]
            move |seen, _| self.slots.read_plain(&self.word, seen),
            operation.wanted(),
            #[inline(always)]
            move |level| operation.apply(level),
        )
    }

    #[cold]
    #[inline(never)]
    fn apply(&self, operation: &Operation, found: &mut Option<Outlook>) -> Outcome {
        let outcome = match *operation {
            Operation::Take(n) if self.slots.seems_calendar() => self.take_shaped::<CALENDAR>(n),
            Operation::Take(n) if self.rings.get().is_some() => self.take_shaped::<SLIDING>(n),
            _ => None,
        };
        outcome.unwrap_or_else(|| self.apply_any(operation, found))
    }

    fn change_gate(&self, change: &dyn Fn(Gate) -> Gate) {
        self.slots.change_gate(change, self.control().count_change());
    }

    fn forget_past(&self) {
        let mut control = self.control();
        control.memory = Memory::default();
        self.slots.count_spill(None, 0);
        let terms = control.terms;
        let was_ahead = self.stopwatch.forget_later_dates() || terms.reset() != terms;
        if was_ahead || terms.quota.is_unlimited() {
            let new = Terms::new(terms.quota, control.count_change()).shifted(control.shift);
            self.replace(&mut control, new, |_| self.stopwatch.full(new.scale).into());
        }
    }

    fn stopwatch(&self) -> &Stopwatch {
        &self.stopwatch
    }

    #[inline]
    fn line_count(&self) -> &LineCount {
        &self.line_count
    }

    fn lock_line(&self, visit: &mut dyn FnMut(&mut Option<Box<Line>>)) {
        let mut line = locked(self.locks.line.lock());
        visit(&mut line);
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
