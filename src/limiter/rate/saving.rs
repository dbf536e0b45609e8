//! Saving one bucket, and going on from it.

use super::{RateLimiter, Setting};
use crate::bucket::{History, Layout, Level, SavedBucket, SavedTerms, Terms};
use crate::limiter::snapshot::{self, SnapshotError};
use crate::sync::locked;
use crate::wait::Line;
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Acquire;

const KIND: &str = "RateLimiter";

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedLimiter {
    terms: SavedTerms,
    bucket: SavedBucket,
}

impl RateLimiter {
    /// The state of the bucket, for [`restore`](Self::restore) in another process. Takes carry on
    /// meanwhile.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let before = RateLimiter::new(Quota::per_day(100));
    /// before.try_acquire(70)?;
    /// let snapshot = before.save();
    ///
    /// let after = RateLimiter::new(Quota::per_day(100));
    /// after.restore(&snapshot)?;
    /// assert_eq!(after.status().remaining(), 30);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn save(&self) -> Vec<u8> {
        snapshot::write(KIND, &self.saved()).expect("numbers and text can be written as JSON")
    }

    /// Goes on from a snapshot that [`save`](Self::save) made.
    ///
    /// The saved bucket refills under its own quota for the time since the save, which is none if the
    /// date has gone back. It then moves to this limiter's quota, by the rule of
    /// [`set_quota`](Self::set_quota). A window that is in use keeps its edges. If this limiter has
    /// used more than the saved one, it stays as it is, so restoring twice does no harm.
    ///
    /// # Errors
    /// If the snapshot is damaged, cut off, of another type or from a later release. Nothing changes.
    pub fn restore(&self, snapshot: &[u8]) -> Result<(), SnapshotError> {
        snapshot::read(KIND, snapshot).map(|saved| self.resume(saved))
    }

    pub(crate) fn saved(&self) -> SavedLimiter {
        let control = locked(self.control.lock());
        let (terms, date) = (&control.terms, self.stopwatch.date());
        let layout = self.layout(Setting::of(terms, control.ring));
        let layout = Layout { scale: terms.scale.on(date), ..layout };
        let (seen, elapsed) = (self.word.load(Acquire), self.stopwatch.elapsed());
        let reserved = Line::reserved(control.line.as_deref());
        let contents = reserved.cancel(layout.contents(seen, elapsed));
        SavedLimiter {
            terms: SavedTerms::new(terms, date, elapsed),
            bucket: SavedBucket::new(contents),
        }
    }

    pub(crate) fn resume(&self, SavedLimiter { terms, bucket }: SavedLimiter) {
        let start_date = snapshot::start_date(&self.stopwatch, [&terms]);
        let changes = locked(self.control.lock()).count_change();
        let resumed = terms.resume(start_date, changes);
        self.pause_until(resumed.terms.pause_end);
        let control = locked(self.control.lock());
        let from = control.terms;
        let layout = self.layout(Setting::of(&from, control.ring));
        let live = layout.level(self.word.load(Acquire), self.stopwatch.elapsed());
        let to = Terms::new(from.quota, changes).shifted(resumed.terms.scale.shift);
        let (saved, history, terms) =
            resumed.bucket(&bucket, live.elapsed, &to, |scale| self.stopwatch.dated(scale));
        let reserved = Line::reserved(control.line.as_deref());
        let (waiterless, _) = reserved.cancel((live, None));
        if terms.used(&saved) <= from.used(&waiterless).max(0) {
            return;
        }
        let with_later_takes = |level: Level| {
            let later =
                level.missing().saturating_sub(waiterless.missing()).div_ceil(level.scale.token);
            (saved.take_up_to(later, saved.scale.capacity).0, terms)
        };
        self.replace(control, &terms, with_later_takes, |level, live| {
            History::merge(level, history, live)
        });
    }
}
