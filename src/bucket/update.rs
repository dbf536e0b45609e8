//! The operations that every bucket has, wherever its word is kept.

use super::cas::Outcome;
use super::level::Level;
use super::status::Denied;

/// The way to one bucket's word.
pub(crate) trait Update {
    /// Applies an operation to the bucket as one atomic step, like [`cas::update`](super::cas::update).
    ///
    /// `wanted` matters only to a sliding window. The level that it gives can say when it will have that
    /// many tokens and when it will be full, where any other shape's can answer for any number.
    fn update_for<T>(
        &self,
        wanted: u64,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Outcome<T>;

    #[inline(always)]
    fn update<T>(&self, operation: impl Fn(Level) -> Option<(Level, T)> + Copy) -> Outcome<T> {
        self.update_for(0, operation)
    }

    fn look(&self) -> Level {
        self.look_for(0)
    }

    fn look_for(&self, wanted: u64) -> Level {
        let (Ok((level, ())) | Err(level)) = self.update_for(wanted, |_| None);
        level
    }

    /// Applies an operation that cannot be refused. Gives the level after it, and the units that
    /// it added.
    fn add(&self, operation: impl Fn(Level) -> Level) -> (Level, u64) {
        let outcome = self.update(|level| {
            let next = operation(level);
            Some((next, (level.owed - next.owed).max(0) as u64))
        });
        outcome.unwrap_or_else(|level| (level, 0))
    }

    #[inline(always)]
    fn take(&self, n: u64) -> Result<Level, Denied> {
        // A take of zero writes nothing, so that it leaves the bucket's overflow as it is.
        match self.update_for(n, move |level| Some((level.take(n).filter(|_| n > 0)?, ()))) {
            Ok((level, ())) => Ok(level),
            Err(level) if n == 0 && level.take(0).is_some() => Ok(level),
            Err(level) => Err(level.status().deny(n)),
        }
    }

    /// Takes as many of `n` as there are, with up to a burst of debt if `overdraw` is set.
    fn take_up_to(&self, n: u64, overdraw: bool) -> u64 {
        let outcome = self.update(|level| {
            let debt = if overdraw { level.scale.capacity } else { 0 };
            Some(level.take_up_to(n, debt)).filter(|(_, taken)| *taken > 0)
        });
        outcome.map_or(0, |(_, taken)| taken)
    }
}
