//! A limiter's own view of its clock.

use super::date::DateKeeper;
use super::manual::AlarmId;
use super::{Clock, Source};
use crate::bucket::{Date, Level, Refill, Scale};
use std::task::Waker;
use std::time::Duration;

/// Nanoseconds since a limiter was made.
pub(crate) struct Stopwatch {
    clock: Clock,
    start: u64,
    dates: DateKeeper,
}

impl Stopwatch {
    pub(crate) fn start(clock: Clock) -> Self {
        Self { start: clock.nanos(), clock, dates: DateKeeper::default() }
    }

    /// One that reads the same as this one.
    #[cfg(feature = "keyed")]
    pub(crate) fn twin(&self) -> Self {
        Self { start: self.start, ..Self::start(self.clock.clone()) }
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
        self.dates.date(self.elapsed(), || self.date_and_elapsed())
    }

    /// Lets calendars go back to the present date, and says whether they had been past it.
    pub(crate) fn forget_later_dates(&self) -> bool {
        self.dates.forget_later_dates(|| self.date_and_elapsed())
    }

    /// [`Scale::on`], which reads the date only if it is needed.
    #[inline]
    pub(crate) fn dated(&self, scale: Scale) -> Scale {
        match scale.refill {
            Refill::Calendar { .. } => scale.on(self.date()),
            _ => scale,
        }
    }

    /// A full bucket as of now.
    pub(crate) fn full(&self, scale: Scale) -> Level {
        self.full_at(scale, self.elapsed())
    }

    /// A full bucket at the time `elapsed`, which has just been read.
    #[inline(always)]
    pub(crate) fn full_at(&self, scale: Scale, elapsed: u64) -> Level {
        let Refill::Calendar { .. } = scale.refill else { return Level::full(scale, elapsed) };
        let scale = scale.on(self.dates.date(elapsed, || self.date_and_elapsed()));
        Level::full_by_calendar(scale, elapsed, |edges, minute| self.dates.window_of(edges, minute))
    }

    fn date_and_elapsed(&self) -> (u64, u64) {
        let (date, nanos) = self.clock.date_and_nanos();
        (date, nanos.saturating_sub(self.start))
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
