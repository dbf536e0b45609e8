//! Saving one bucket, and going on from it.

use super::RateLimiter;
use crate::bucket::{Contents, History, Layout, Past, Restart, SavedBucket, SavedTerms, Terms};
use crate::limiter::snapshot::{self, SnapshotError};
use crate::wait::BucketAccess;
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Acquire;

const KIND: &str = "RateLimiter";

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedLimiter {
    terms: SavedTerms,
    bucket: SavedBucket,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    past: Option<Past>,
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
    /// [`set_quota`](Self::set_quota). Windows keep their edges. If this limiter has
    /// used more than the saved one, it stays as it is, so restoring twice does no harm.
    ///
    /// # Errors
    /// If the snapshot is damaged, cut off, of another type or from a later release. Nothing changes.
    pub fn restore(&self, snapshot: &[u8]) -> Result<(), SnapshotError> {
        snapshot::read(KIND, snapshot).map(|saved| self.go_on_from(saved))
    }

    pub(crate) fn saved(&self) -> SavedLimiter {
        let control = self.control();
        let (terms, date) = (&control.terms, self.stopwatch.date());
        let layout = Layout { scale: terms.scale.on(date), ..self.locked_layout(&control) };
        let (seen, elapsed) = (self.word.load(Acquire), self.stopwatch.elapsed());
        let contents = layout.contents(seen, elapsed, terms, Some(&control.memory));
        SavedLimiter {
            terms: SavedTerms::new(terms, &contents.gate, date, elapsed, control.shift),
            bucket: SavedBucket::new(&contents),
            past: Some(contents.past).filter(|past| !past.is_empty()),
        }
    }

    pub(crate) fn go_on_from(&self, saved: SavedLimiter) {
        self.adopt(saved);
        self.tell_line(0);
    }

    fn adopt(&self, SavedLimiter { terms, bucket, past }: SavedLimiter) {
        let restart = Restart::new(self.stopwatch.date(), self.stopwatch.elapsed(), [&terms]);
        let shift = restart.shift([&terms]).unwrap_or(0);
        let changes = self.control().count_change();
        let resumed = terms.resume(&restart, changes);
        self.change_gate(&|gate| gate.paused_like(resumed.gate));

        let mut control = self.control();
        let from = control.terms;
        let (seen, elapsed) = (self.word.load(Acquire), self.stopwatch.elapsed());
        let live =
            self.locked_layout(&control).contents(seen, elapsed, &from, Some(&control.memory));
        let to = Terms::new(from.quota, changes).shifted(shift);
        let dated = |scale| self.stopwatch.dated(scale);
        let (saved, terms) = resumed.bucket((&bucket, past.as_ref()), elapsed, &to, dated);
        let live_use = from.used(&live.level, &live.past);
        if live_use > 0 && live_use >= terms.used(&saved.level, &saved.past) {
            return;
        }
        control.shift = shift;
        self.replace(&mut control, terms, |now| {
            let later = now.level.missing().saturating_sub(live.level.missing());
            let later = later.div_ceil(now.level.scale.token);
            let level = saved.level.take_up_to(later, saved.level.scale.capacity).0;
            let history = History::merge(&level, saved.history, now.history);
            Contents { level, history, ..saved.clone() }
        });
    }
}
