//! The date, as a limiter works it out from its clock, and the calendar window that it is in.

use crate::bucket::Date;
use crate::quota::{Edges, MINUTE};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// For how many nanoseconds the clock alone tells the date, after a look at the system's.
const SPAN: u64 = 1_000_000;

const WINDOW_BITS: u32 = 16;

#[derive(Default)]
pub(super) struct DateKeeper {
    /// The date at time zero, and the time until which it is believed. The first is published by the second.
    at_zero: AtomicU64,
    believed_until: AtomicU64,
    /// It is raised before any word is written in a new window, and that write publishes it. So
    /// `Relaxed` is enough.
    latest_minute: AtomicU32,
    /// A minute, some edges, and the number of their window that holds it. They are written together and never go
    /// out of date, so `Relaxed` is enough.
    window: AtomicU64,
}

impl DateKeeper {
    /// The date at `elapsed`, which has just been read. `look` gives the system's date and the time after that.
    #[inline(always)]
    pub(super) fn date(&self, elapsed: u64, look: impl FnOnce() -> (u64, u64)) -> Date {
        if elapsed >= self.believed_until.load(Acquire) {
            self.set(look);
        }
        let at_zero = self.at_zero.load(Relaxed);
        let date = at_zero.wrapping_add(elapsed);
        let mut latest_minute = self.latest_minute.load(Relaxed);
        if date >= (u64::from(latest_minute) + 1).wrapping_mul(MINUTE) {
            latest_minute = self.raise_latest_minute(date);
        }
        Date { at_zero, latest_minute }
    }

    /// Lets calendars go back to the present date, and says whether they had been past it.
    pub(super) fn forget_later_dates(&self, look: impl FnOnce() -> (u64, u64)) -> bool {
        let minute = (self.set(look) / MINUTE) as u32;
        self.latest_minute.fetch_min(minute, Relaxed) > minute
    }

    /// The number of the window that holds a minute since 1970.
    #[inline(always)]
    pub(super) fn window_of(&self, edges: Edges, minute: u32) -> u64 {
        let question = u64::from(minute) << Edges::BITS | u64::from(edges.to_bits());
        let known = self.window.load(Relaxed);
        if known >> WINDOW_BITS == question {
            return known % (1 << WINDOW_BITS);
        }
        let window = edges.window_of(u64::from(minute) * MINUTE);
        // It is written once a minute, or else plans with different edges would take turns at that.
        let is_new_minute = known >> WINDOW_BITS >> Edges::BITS != u64::from(minute);
        // The number of an hour is too large to keep, but is quick to work out.
        if is_new_minute && window >> WINDOW_BITS == 0 {
            self.window.store(question << WINDOW_BITS | window, Relaxed);
        }
        window
    }

    /// Gives the system's date.
    #[cold]
    fn set(&self, look: impl FnOnce() -> (u64, u64)) -> u64 {
        let (date, elapsed) = look();
        self.at_zero.store(date.wrapping_sub(elapsed), Relaxed);
        self.believed_until.store(elapsed.saturating_add(SPAN), Release);
        date
    }

    /// Calendars must not go back to a window before this date.
    #[cold]
    fn raise_latest_minute(&self, date: u64) -> u32 {
        let minute = (date / MINUTE) as u32;
        self.latest_minute.fetch_max(minute, Relaxed).max(minute)
    }
}
