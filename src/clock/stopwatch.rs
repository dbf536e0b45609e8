//! A limiter's own view of its clock.

use super::manual::AlarmId;
use super::{Clock, Source};
use crate::bucket::{Date, Refill, Scale};
use crate::quota::MINUTE;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::task::Waker;
use std::time::Duration;

/// For how many nanoseconds the date is worked out from the clock, after a look at the system's.
const DATE_SPAN: u64 = 1_000_000;

/// Nanoseconds since a limiter was made.
pub(crate) struct Stopwatch {
    clock: Clock,
    start: u64,
    /// It is raised before any word is written in a new window, and that write publishes it. So
    /// `Relaxed` is enough.
    latest_minute: AtomicU32,
    /// The date at time zero, and the time until which it is believed. The first is published by the second.
    date_at_zero: AtomicU64,
    believed_until: AtomicU64,
}

impl Stopwatch {
    pub(crate) fn start(clock: Clock) -> Self {
        Self {
            start: clock.nanos(),
            clock,
            latest_minute: AtomicU32::new(0),
            date_at_zero: AtomicU64::new(0),
            believed_until: AtomicU64::new(0),
        }
    }

    /// One that reads the same as its clock.
    #[cfg(feature = "redis")]
    pub(crate) fn since_zero(clock: Clock) -> Self {
        Self { start: 0, ..Self::start(clock) }
    }

    #[inline(always)]
    pub(crate) fn elapsed(&self) -> u64 {
        self.checked_elapsed().unwrap_or(0)
    }

    /// `None` if this core's counter is a little behind the one that started the stopwatch.
    #[inline(always)]
    pub(crate) fn checked_elapsed(&self) -> Option<u64> {
        self.clock.nanos().checked_sub(self.start)
    }

    pub(crate) fn date(&self) -> Date {
        self.date_at(self.elapsed())
    }

    /// `elapsed` must have just been read.
    #[inline(always)]
    fn date_at(&self, elapsed: u64) -> Date {
        if elapsed >= self.believed_until.load(Acquire) {
            self.look_at_date();
        }
        let at_zero = self.date_at_zero.load(Relaxed);
        let date = at_zero.wrapping_add(elapsed);
        let mut latest_minute = self.latest_minute.load(Relaxed);
        if date.saturating_sub(u64::from(latest_minute) * MINUTE) >= MINUTE {
            latest_minute = self.raise_latest_minute(date);
        }
        Date { at_zero, latest_minute }
    }

    /// Gives the nanoseconds since 1970.
    #[cold]
    fn look_at_date(&self) -> u64 {
        let (date, nanos) = self.clock.date_and_nanos();
        self.date_at_zero.store(date.wrapping_sub(nanos).wrapping_add(self.start), Relaxed);
        self.believed_until
            .store(nanos.saturating_sub(self.start).saturating_add(DATE_SPAN), Release);
        date
    }

    /// Calendars must not go back to a window before this date.
    #[cold]
    fn raise_latest_minute(&self, date: u64) -> u32 {
        let minute = (date / MINUTE) as u32;
        self.latest_minute.fetch_max(minute, Relaxed).max(minute)
    }

    /// Lets calendars go back to the present date, and says whether they had been past it.
    pub(crate) fn forget_later_dates(&self) -> bool {
        let minute = (self.look_at_date() / MINUTE) as u32;
        self.latest_minute.fetch_min(minute, Relaxed) > minute
    }

    /// [`Scale::on`], which reads the clock only if the date is needed.
    #[inline]
    pub(crate) fn dated(&self, scale: Scale) -> Scale {
        match scale.refill {
            Refill::Calendar { .. } => scale.on(self.date()),
            _ => scale,
        }
    }

    /// [`dated`](Self::dated) for a caller that has just read `elapsed`.
    #[inline(always)]
    pub(crate) fn dated_at(&self, scale: Scale, elapsed: u64) -> Scale {
        match scale.refill {
            Refill::Calendar { .. } => scale.on(self.date_at(elapsed)),
            _ => scale,
        }
    }

    /// A full bucket as of now.
    pub(crate) fn full(&self, scale: Scale) -> crate::bucket::Level {
        crate::bucket::Level::full(self.dated(scale), self.elapsed())
    }

    /// How long to sleep until `elapsed` reads `until`. A manual clock wakes `waker` instead, and keeps the name of
    /// that alarm in `set`, in place of any earlier one.
    pub(crate) fn alarm(
        &self,
        until: u64,
        waker: &Waker,
        set: &mut Option<AlarmId>,
    ) -> Option<Duration> {
        let Source::Manual(manual) = &self.clock.0 else {
            // By a time that lags, a waiter would sleep too long, or wake again and again before it had moved.
            let elapsed = self.clock.fresh_nanos().saturating_sub(self.start);
            return Some(Duration::from_nanos(until.saturating_sub(elapsed)));
        };
        self.cancel_alarm(set);
        *set = manual.wake_at(until.saturating_add(self.start), waker);
        None
    }

    pub(crate) fn cancel_alarm(&self, set: &mut Option<AlarmId>) {
        if let (Source::Manual(manual), Some(alarm)) = (&self.clock.0, set.take()) {
            manual.cancel(alarm);
        }
    }
}
