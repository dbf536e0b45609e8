//! A limiter's own view of its clock.

use super::manual::AlarmId;
use super::{Clock, Source};
use crate::bucket::{Date, Refill, Scale};
use crate::quota::MINUTE;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

/// Nanoseconds since a limiter was made.
pub(crate) struct Stopwatch {
    clock: Clock,
    start: u64,
    /// It is raised before any word is written in a new window, and that write publishes it. So
    /// `Relaxed` is enough.
    latest_minute: AtomicU32,
}

impl Stopwatch {
    pub(crate) fn start(clock: Clock) -> Self {
        Self { start: clock.nanos(), clock, latest_minute: AtomicU32::new(0) }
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
        let (date, nanos) = self.clock.date_and_nanos();
        let at_zero = date.wrapping_sub(nanos).wrapping_add(self.start);
        // Calendars must not go back to a window before this date.
        let minute = (date / MINUTE) as u32;
        let mut latest_minute = self.latest_minute.load(Relaxed);
        if minute > latest_minute {
            latest_minute = self.latest_minute.fetch_max(minute, Relaxed).max(minute);
        }
        Date { at_zero, latest_minute }
    }

    /// Lets calendars go back to the present date, and says whether they had been past it.
    pub(crate) fn forget_later_dates(&self) -> bool {
        let minute = (self.clock.date_and_nanos().0 / MINUTE) as u32;
        self.latest_minute.fetch_min(minute, Relaxed) > minute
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
            return Some(Duration::from_nanos(until.saturating_sub(self.elapsed())));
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
