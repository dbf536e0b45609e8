//! The operations that every bucket has, wherever its word is kept.

use super::cas::Outcome;
use super::level::Level;
use super::status::Denied;

/// Why a bucket is being updated.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "std"), allow(dead_code))]
pub(crate) enum Purpose {
    /// To take so many tokens, or to see whether they are there. A pause refuses this, and shows a bucket
    /// in debt. The level of a sliding window or a pause can say only when it will have that many tokens
    /// and when it will be full, where any other can answer for any number.
    Take(u64),
    /// To give tokens back, or to charge for work that is done. A pause makes no difference to this.
    Adjust,
}

/// The way to one bucket's word.
pub(crate) trait Update {
    /// Applies an operation to the bucket as one atomic step, like [`cas::update`](super::cas::update).
    fn update_for<T>(
        &self,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Outcome<T>;

    #[inline(always)]
    fn adjust<T>(&self, operation: impl Fn(Level) -> Option<(Level, T)> + Copy) -> Outcome<T> {
        self.update_for(Purpose::Adjust, operation)
    }

    fn look(&self) -> Level {
        self.look_for(0)
    }

    fn look_for(&self, wanted: u64) -> Level {
        let (Ok((level, ())) | Err(level)) = self.update_for(Purpose::Take(wanted), |_| None);
        level
    }

    /// A status that can say when there will be one more token, even under a sliding window.
    #[cfg(any(feature = "_http", atomic_limiter_loom))]
    fn status_for_headers(&self) -> super::status::Status {
        let level = self.look();
        if level.is_sliding() { self.look_for(level.status().remaining() + 1) } else { level }
            .status()
    }

    /// The bucket as it really is, even if it is paused.
    #[cfg(feature = "std")]
    fn look_past_pause(&self) -> Level {
        let (Ok((level, ())) | Err(level)) = self.adjust(|_| None);
        level
    }

    /// Applies an operation that cannot be refused. Gives the level after it, and the units that
    /// it added.
    fn add(&self, operation: impl Fn(Level) -> Level) -> (Level, u64) {
        let outcome = self.adjust(|level| {
            let next = operation(level);
            Some((next, (level.owed - next.owed).max(0) as u64))
        });
        outcome.unwrap_or_else(|level| (level, 0))
    }

    #[inline(always)]
    fn take(&self, n: u64) -> Result<Level, Denied> {
        // A take of zero writes nothing, so that it leaves the bucket's overflow as it is.
        match self
            .update_for(Purpose::Take(n), move |level| Some((level.take(n).filter(|_| n > 0)?, ())))
        {
            Ok((level, ())) => Ok(level),
            Err(level) if n == 0 && level.take(0).is_some() => Ok(level),
            Err(level) => Err(level.status().deny(n)),
        }
    }

    /// Takes as many of `n` as there are, with up to a burst of debt if `overdraw` is set.
    fn take_up_to(&self, n: u64, overdraw: bool) -> u64 {
        let purpose = if overdraw { Purpose::Adjust } else { Purpose::Take(0) };
        let outcome = self.update_for(purpose, |level| {
            let debt = if overdraw { level.scale.capacity } else { 0 };
            Some(level.take_up_to(n, debt)).filter(|(_, taken)| *taken > 0)
        });
        outcome.map_or(0, |(_, taken)| taken)
    }
}
