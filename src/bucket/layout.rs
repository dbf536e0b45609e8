//! Reading and updating a bucket of any shape. The common shapes have a shorter way, in `cas.rs`.

use super::cas::{self, Outcome, Try};
use super::level::Level;
use super::memory::{Cleared, Memory, Progress, Spill};
use super::ring::Ring;
use super::scale::Scale;
use super::terms::{Contents, Terms};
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
    /// A bucket that remembers earlier use has one.
    pub(crate) spill: Option<&'a Spill>,
}

/// What the tries at one operation have in common.
#[derive(Default)]
pub(crate) struct Tries<'a> {
    /// As for [`cas::try_word`].
    looks: u32,
    /// The overflow that the latest try would clear.
    cleared: Option<Cleared<'a>>,
}

impl Tries<'_> {
    /// Call it when the latest try has ended the operation.
    #[inline(always)]
    pub(crate) fn finish(self) {
        if let Some(cleared) = self.cleared {
            cleared.add();
        }
    }
}

impl<'a> Layout<'a> {
    /// The bucket that the word keeps, whether or not it is switched off. This writes nothing.
    pub(crate) fn level(&self, seen: u64, elapsed: u64) -> Level {
        match self.ring {
            Some(ring) => ring.level(seen, Level::full(self.scale, elapsed)),
            None => word::unpack_anyway(seen, self.scale, elapsed),
        }
    }

    /// All that the bucket holds, which is under these terms and has this memory. This writes nothing.
    pub(crate) fn contents(
        &self,
        seen: u64,
        elapsed: u64,
        terms: &Terms,
        memory: Option<&Memory>,
    ) -> Contents {
        let full = Level::full(self.scale, elapsed);
        let history = self.ring.map(|ring| ring.history(seen, &full));
        let level = history.map_or_else(|| self.level(seen, elapsed), |it| it.level(full, 0));
        let past = memory.map(|it| it.at(self.progress(seen, &level), &level, terms.counted));
        Contents { level, history, past: past.unwrap_or_default() }
    }

    /// The progress of a word that holds `seen`, which is at `level`.
    pub(super) fn progress(&self, seen: u64, level: &Level) -> Progress {
        let spill = self.spill.map_or(level.scale.origin, Spill::count);
        Progress::new(level, spill, Ring::returned(seen, level))
    }

    /// The word for a bucket. It fills the ring, to which no word may lead yet.
    pub(crate) fn write(&self, level: &Level, contents: &Contents) -> u64 {
        self.ring
            .map_or_else(|| word::pack(level), |ring| ring.fill(level, contents.history.as_ref()))
    }

    /// Applies an operation to a word that cannot move or change its quota meanwhile, even if it is switched
    /// off. It gives the level after that, and the units that it added to what is owed.
    #[cfg(any(feature = "_http", atomic_limiter_loom))]
    pub(super) fn adjust(
        &self,
        word: &AtomicU64,
        now: impl Fn() -> u64,
        operation: &dyn Fn(Level) -> Level,
    ) -> (Level, i64) {
        let layout = Self { is_off: false, ..*self };
        let mut tries = Tries::default();
        let operation = |level: Level| {
            let next = operation(level);
            let units = next.missing() as i64 - level.missing() as i64;
            (units != 0).then_some((next, units))
        };
        let step = |seen, _| {
            layout.try_update((word, seen), now(), &mut tries, Purpose::Adjust, operation)
        };
        let outcome = cas::replace(word, step).unwrap_or_else(|outcome| outcome);
        tries.finish();
        outcome.unwrap_or_else(|level| (level, 0))
    }

    /// One try at an operation, as a step for [`cas::replace`].
    #[inline(always)]
    pub(crate) fn try_update<T>(
        &self,
        word: (&AtomicU64, u64),
        elapsed: u64,
        tries: &mut Tries<'a>,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> Try<Outcome<T>, Outcome<T>> {
        let (wanted, is_paused) = match purpose {
            Purpose::Take(wanted) => (wanted, elapsed < self.pause_end),
            Purpose::Adjust => (0, false),
        };
        let operation = |level| if is_paused { None } else { operation(level) };
        match self.try_unpaused(word, elapsed, tries, wanted, operation)? {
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
        tries: &mut Tries<'a>,
        wanted: u64,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> Try<Outcome<T>, Outcome<T>> {
        tries.cleared = None;
        if self.is_off {
            return Some(Err(cas::unlimited(elapsed, operation)));
        }
        if let Some(ring) = self.ring {
            let full = Level::full(self.scale, elapsed);
            return ring.try_update((word, seen), full, wanted, operation);
        }
        let operation = |level| {
            let (next, result) = operation(level)?;
            Some((next, (result, self.spill.and_then(|spill| spill.cleared(&level, &next)))))
        };
        match cas::try_word(seen, self.scale, elapsed, Some(&mut tries.looks), operation)? {
            Ok((word, (next, (result, cleared)))) => {
                tries.cleared = cleared;
                Some(Ok((word, Ok((next, result)))))
            }
            Err(level) => Some(Err(Err(level))),
        }
    }
}
