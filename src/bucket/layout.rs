//! Reading and updating a bucket of any shape. The common shapes have a shorter way, in `cas.rs`.

use super::cas::{self, Outcome, Try};
use super::history::History;
use super::level::Level;
use super::ring::Ring;
use super::scale::Scale;
use super::update::Purpose;
use super::word;
use crate::sync::AtomicU64;

/// What a word means.
#[derive(Clone, Copy)]
pub(crate) struct Layout<'a> {
    /// A calendar's must have been given the date.
    pub(crate) scale: Scale,
    /// A sliding window has one.
    pub(crate) ring: Option<&'a Ring>,
    /// The quota is `unlimited` for now. The word keeps the earlier bucket, and is left alone.
    pub(crate) is_off: bool,
    /// Takes are refused before this time.
    pub(crate) pause_end: u64,
}

impl Layout<'_> {
    /// The bucket that the word keeps, whether or not it is switched off. This writes nothing.
    pub(crate) fn level(&self, seen: u64, elapsed: u64) -> Level {
        match self.ring {
            Some(ring) => ring.level(seen, Level::full(self.scale, elapsed)),
            None => word::unpack_anyway(seen, self.scale, elapsed),
        }
    }

    /// [`level`](Self::level), and when its tokens were taken if it keeps that.
    pub(crate) fn contents(&self, seen: u64, elapsed: u64) -> (Level, Option<History>) {
        let Some(ring) = self.ring else { return (self.level(seen, elapsed), None) };
        let full = Level::full(self.scale, elapsed);
        let history = ring.history(seen, &full);
        (history.level(full, 0), Some(history))
    }

    /// The word for a bucket. It fills the ring, to which no word may lead yet.
    pub(crate) fn write(&self, level: &Level, history: Option<&History>) -> u64 {
        self.ring.map_or_else(|| word::pack(level), |ring| ring.fill(level, history))
    }

    /// One try at an operation, as a step for [`cas::replace`]. `looks` is as for [`cas::try_word`].
    #[inline(always)]
    pub(crate) fn try_update<T>(
        &self,
        word: (&AtomicU64, u64),
        elapsed: u64,
        looks: &mut u32,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> Try<Outcome<T>, Outcome<T>> {
        let (wanted, is_paused) = match purpose {
            Purpose::Take(wanted) => (wanted, elapsed < self.pause_end),
            Purpose::Adjust => (0, false),
        };
        let operation = |level| if is_paused { None } else { operation(level) };
        match self.try_unpaused(word, elapsed, looks, wanted, operation)? {
            Err(Err(level)) if is_paused => {
                Some(Err(Err(level.paused_until(self.pause_end, wanted))))
            }
            tried => Some(tried),
        }
    }

    #[inline(always)]
    fn try_unpaused<T>(
        &self,
        (word, seen): (&AtomicU64, u64),
        elapsed: u64,
        looks: &mut u32,
        wanted: u64,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> Try<Outcome<T>, Outcome<T>> {
        if self.is_off {
            return Some(Err(cas::unlimited(elapsed, operation)));
        }
        if let Some(ring) = self.ring {
            let full = Level::full(self.scale, elapsed);
            return ring.try_update((word, seen), full, wanted, operation);
        }
        let outcome = cas::try_word(seen, self.scale, elapsed, Some(looks), operation)?;
        Some(outcome.map(|(next, result)| (next, Ok(result))).map_err(Err))
    }
}
