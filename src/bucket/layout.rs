//! The general way to a word, for any operation on a bucket of any shape.
//!
//! This is the one place where an operation meets a sliding window, `unlimited`, a pause or a hold. A word that
//! has none of those first gets one inlined try, in `cas.rs`.

use super::aside::Aside;
use super::cas::{self, Doubts, Try};
use super::gate::{Gate, Standing};
use super::level::Level;
use super::memory::{Cleared, Memory, Progress, Spill};
use super::operation::Operation;
use super::outcome::{Effect, Outcome};
use super::outlook::Outlook;
use super::ring::Ring;
use super::scale::Scale;
use super::terms::{Contents, Terms};
use super::word;
use crate::sync::AtomicU64;
use std::convert::identity;

/// What a word means.
#[derive(Clone, Copy)]
pub(crate) struct Layout<'a> {
    /// A calendar's must have been given the date.
    pub(crate) scale: Scale,
    /// A sliding window has one.
    pub(crate) ring: Option<&'a Ring>,
    /// The quota is `unlimited` for now. The word keeps the earlier bucket, and is left alone.
    pub(crate) is_off: bool,
    pub(crate) gate: Gate,
    /// A bucket that remembers earlier use has one.
    pub(crate) spill: Option<&'a Spill>,
}

/// What the tries at one operation have in common.
pub(crate) struct Tries<'a, 'b> {
    operation: &'b Operation,
    /// Where to put the bucket, if the operation leaves it untouched.
    found: &'b mut Option<Outlook>,
    doubts: Doubts,
    /// The overflow that the latest try would clear.
    cleared: Option<Cleared<'a>>,
}

impl<'b> Tries<'_, 'b> {
    #[inline(always)]
    pub(crate) fn new(operation: &'b Operation, found: &'b mut Option<Outlook>) -> Self {
        Self { operation, found, doubts: Doubts::default(), cleared: None }
    }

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
    #[cfg(feature = "keyed")]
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
        let Outlook { level, history, gate } =
            Self { is_off: false, ..*self }.outlook(seen, elapsed);
        let past = memory.map(|it| it.at(self.progress(seen, &level), &level, terms.counted));
        Contents { level, history, gate, past: past.unwrap_or_default() }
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

    /// One try at an operation, as a step for [`cas::replace`].
    #[inline(always)]
    pub(crate) fn try_apply(
        &self,
        (word, seen): (&AtomicU64, u64),
        elapsed: u64,
        tries: &mut Tries<'a, '_>,
    ) -> Try<Outcome, Outcome> {
        let operation = tries.operation;
        let aside = match operation {
            Operation::TakeInTurn(_, standing) => self.aside(seen, elapsed, Some(standing)),
            Operation::Take(_) | Operation::TakeUpTo(_) if !self.gate.is_open(elapsed) => {
                self.aside(seen, elapsed, None)
            }
            #[cfg(feature = "keyed")]
            Operation::TakeLeaving(..) if !self.gate.is_open(elapsed) => {
                self.aside(seen, elapsed, None)
            }
            _ => Some(Aside::NOTHING),
        };
        let apply = identity(
            #[inline(always)]
            |level| aside?.apply(operation, level),
        );
        tries.cleared = None;
        let (next_word, outcome) = match self.ring {
            _ if self.is_off => (None, cas::unlimited(elapsed, apply)),
            Some(ring) => ring.try_update((word, seen), Level::full(self.scale, elapsed), apply)?,
            None => {
                let apply = identity(
                    #[inline(always)]
                    |level| apply(level).map(|(next, units)| (next, (units, level.overflow()))),
                );
                match cas::try_word(
                    seen,
                    self.scale,
                    elapsed,
                    Some(&mut tries.doubts),
                    operation.wanted(),
                    apply,
                )? {
                    Ok((next_word, (next, (units, overflow)))) => {
                        tries.cleared = self.spill.and_then(|spill| spill.cleared(overflow, &next));
                        (Some(next_word), Ok((next, units)))
                    }
                    Err(level) => (None, Err(level)),
                }
            }
        };
        let outcome = match (outcome, aside) {
            (Ok((level, units)), Some(aside)) => Outcome::moved(aside, level, units),
            (Ok((level, _)) | Err(level), _) => {
                *tries.found = Some(self.outlook(seen, elapsed));
                Outcome { level, effect: Effect::Untouched }
            }
        };
        Some(next_word.map(|word| (word, outcome)).ok_or(outcome))
    }

    /// What a caller sees of the bucket. This writes nothing.
    #[inline(never)]
    fn outlook(self, seen: u64, elapsed: u64) -> Outlook {
        let (level, history) = match self.ring {
            _ if self.is_off => (Level::full(Scale::UNLIMITED, elapsed), None),
            Some(ring) => {
                let full = Level::full(self.scale, elapsed);
                let history = ring.history(seen, &full);
                (history.level(full), Some(history))
            }
            None => (word::unpack_anyway(seen, self.scale, elapsed), None),
        };
        Outlook { level, history, gate: self.gate }
    }

    /// What is set aside from a taker, who has a standing if it is in line. It is `None` in a pause, which
    /// refuses every take.
    #[inline(never)]
    fn aside(self, seen: u64, elapsed: u64, standing: Option<&Standing>) -> Option<Aside> {
        let outside = Standing::behind(self.gate.hold);
        let is_paused = self.gate.pause_end(elapsed).is_some();
        (!is_paused).then(|| self.outlook(seen, elapsed).aside(standing.unwrap_or(&outside)))
    }
}

/// A first try at a take of `n` from a word that is not plain, but has no gate and no past. `full` is a full bucket
/// as of now. It gives the level after the take, or else at its refusal, or `None` for the general way.
#[inline(always)]
pub(crate) fn try_take_shaped(
    (word, seen): (&AtomicU64, u64),
    ring: Option<&Ring>,
    full: Level,
    n: u64,
) -> Option<Result<Level, Level>> {
    if let Some(ring) = ring {
        return ring.try_take((word, seen), full, n).map(Ok);
    }
    let level = word::unpack_from(seen, full)?;
    match Operation::Take(n).apply(level) {
        Some((next, _)) => cas::swap(word, seen, word::pack(&next)).then_some(Ok(next)),
        None => Some(Err(level)),
    }
}

/// Applies an operation to a bucket that has no word yet, and so is `full`. It also gives the level that a word
/// must now hold, if there is anything to keep.
#[cfg(feature = "keyed")]
#[inline]
pub(crate) fn apply_to_new(
    terms: &Terms,
    full: Level,
    operation: &Operation,
) -> (Outcome, Option<Level>) {
    let is_off = terms.quota.is_unlimited();
    let level = if is_off { Level::full(Scale::UNLIMITED, full.elapsed) } else { full };
    let aside = match operation {
        Operation::TakeInTurn(_, standing) => Outlook::from(level).aside(standing),
        _ => Aside::NOTHING,
    };
    match aside.apply(operation, level) {
        Some((_, units)) if is_off => (Outcome::moved(aside, level, units), None),
        Some((next, units)) => {
            (Outcome::moved(aside, next, units), Some(next).filter(|it| it.owed > 0))
        }
        None => (Outcome { level, effect: Effect::Untouched }, None),
    }
}
