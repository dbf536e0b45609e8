//! What waiters change about the bucket that one taker sees.

use super::level::Level;
use super::operation::Operation;

#[derive(Clone, Copy)]
pub(super) struct Aside {
    /// The units that it must leave. They are negative if it may go into debt.
    pub(super) units: i64,
    /// The most overflow that counts as being there.
    pub(super) overflow: i64,
}

impl Aside {
    pub(super) const NOTHING: Self = Self { units: 0, overflow: i64::MAX };

    /// The bucket as the taker sees it.
    #[inline(always)]
    pub(super) fn view(self, level: Level) -> Level {
        level.owing(level.owed.max(-self.overflow) + self.units)
    }

    /// Applies an operation to that view, and gives the level that the word is to hold.
    #[inline(always)]
    pub(super) fn apply(self, operation: &Operation, level: Level) -> Option<(Level, u64)> {
        let (next, units) = operation.apply(self.view(level))?;
        Some((next.owing(next.owed - self.units), units))
    }
}
