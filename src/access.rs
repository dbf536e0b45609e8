//! The operations that a [`RateLimiter`](crate::RateLimiter) and one key of a keyed limiter share.

use crate::clock::Stopwatch;
use crate::level::{Level, Receipt};
use crate::wait::{Line, Waiting};
use std::convert::Infallible;

/// The way to one bucket, and to the line of those who wait for it.
pub(crate) trait Access: Sized {
    fn stopwatch(&self) -> &Stopwatch;

    fn waiting(&self) -> &Waiting;

    /// Runs [`cas::update`](crate::cas::update) on the bucket.
    fn update<E>(&self, operation: impl FnMut(Level) -> Result<Level, E>) -> Result<Level, E>;

    /// Runs `visit` with the line locked. It may call `update`.
    fn line<T>(&self, visit: impl FnOnce(&mut Line) -> T) -> T;

    fn look(&self) -> Level {
        self.update(Err).unwrap_or_else(|level| level)
    }

    /// Takes as many of `n` as there are, with up to a burst of debt if `overdraw` is set.
    fn take_up_to(&self, n: u64, overdraw: bool) -> u64 {
        let mut taken = 0;
        let _ = self.update(|level| {
            let next: Level;
            (next, taken) = level.take_up_to(n, if overdraw { level.scale.capacity } else { 0 });
            if taken == 0 { Err(()) } else { Ok(next) }
        });
        taken
    }

    /// Applies an operation that adds tokens, and tells the first in line.
    fn give(&self, operation: impl Fn(Level) -> Level) -> Level {
        let Ok(level) = self.update(|level| Ok::<_, Infallible>(operation(level)));
        if let Some(head) = self.waiting().any().then(|| self.line(|line| line.head())).flatten() {
            head.wake();
        }
        level
    }

    fn undo(&self, receipt: Receipt) -> Level {
        self.give(|level| level.undo(receipt))
    }
}
