//! The general way to a word, for any operation on a bucket of any shape.
//!
//! This is the one place where an operation meets a sliding window, `unlimited`, a pause or a hold. A word that
//! has none of those first gets one inlined try, in `cas.rs`.

use super::cas::{self, Try, WordOutcome};
use super::gate::{Gate, Standing};
use super::level::Level;
use super::memory::{Cleared, Memory, Progress, Spill};
use super::operation::Operation;
use super::outcome::Outcome;
use super::outlook::{Aside, Outlook};
use super::ring::Ring;
use super::scale::Scale;
use super::terms::{Contents, Terms};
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
    pub(crate) gate: Gate,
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
        tries: &mut Tries<'a>,
        operation: &Operation,
    ) -> Try<Outcome, Outcome> {
        tries.cleared = None;
        let aside = match operation {
            Operation::Take(_) | Operation::TakeUpTo(_) if !self.gate.is_open(elapsed) => {
                Some(self.aside(seen, elapsed, &Standing::behind(self.gate.hold)))
            }
            Operation::TakeInTurn(_, standing) => Some(self.aside(seen, elapsed, standing)),
            _ => None,
        };
        let apply = |level| match aside {
            None => operation.apply(level).map(|(next, units)| (next, (units, next.owed))),
            Some(aside) => apply_beside(aside?, level, operation),
        };
        let outcome = |outcome: WordOutcome<(u64, i64)>| match outcome {
            Ok((level, (units, owed))) => Outcome::Done { level: level.owing(owed), units },
            Err(_) => Outcome::Untouched(self.outlook(seen, elapsed)),
        };
        if self.is_off {
            let unlimited = cas::unlimited(elapsed, apply);
            return Some(Err(outcome(unlimited.map(|(level, (units, _))| (level, (units, 0))))));
        }
        if let Some(ring) = self.ring {
            let tried = ring.try_update((word, seen), Level::full(self.scale, elapsed), apply)?;
            return Some(tried.map(|(word, done)| (word, outcome(Ok(done)))).map_err(outcome));
        }
        let apply = |level| {
            let (next, result) = apply(level)?;
            Some((next, (result, self.spill.and_then(|spill| spill.cleared(&level, &next)))))
        };
        match cas::try_word(seen, self.scale, elapsed, Some(&mut tries.looks), apply)? {
            Ok((word, (next, (result, cleared)))) => {
                tries.cleared = cleared;
                Some(Ok((word, outcome(Ok((next, result))))))
            }
            Err(level) => Some(Err(outcome(Err(level)))),
        }
    }

    /// What a caller sees of the bucket. This writes nothing.
    fn outlook(&self, seen: u64, elapsed: u64) -> Outlook {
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

    /// What is set aside from a taker. It is `None` in a pause, which refuses every take.
    #[inline(never)]
    fn aside(&self, seen: u64, elapsed: u64, standing: &Standing) -> Option<Aside> {
        self.gate.pause_end(elapsed).is_none().then(|| self.outlook(seen, elapsed).aside(standing))
    }
}

/// Applies an operation to a bucket that has no word yet, and so is `full`. It also gives the level that a word
/// must now hold, if there is anything to keep.
#[cfg(feature = "keyed")]
pub(crate) fn apply_to_new(
    terms: &Terms,
    full: Level,
    operation: &Operation,
) -> (Outcome, Option<Level>) {
    let outlook = terms.outlook(&full.into());
    let aside = match operation {
        Operation::TakeInTurn(_, standing) => outlook.aside(standing),
        _ => Aside::default(),
    };
    match apply_beside(aside, outlook.level, operation) {
        Some((_, (units, _))) if terms.quota.is_unlimited() => {
            (Outcome::Done { level: outlook.level, units }, None)
        }
        Some((level, (units, owed))) => (
            Outcome::Done { level: level.owing(owed), units },
            Some(level).filter(|it| it.owed > 0),
        ),
        None => (Outcome::Untouched(outlook), None),
    }
}

/// Applies an operation to the bucket as its caller sees it. It gives the level for the word, and then the
/// units that it moved and those that the caller sees owed.
fn apply_beside(aside: Aside, level: Level, operation: &Operation) -> Option<(Level, (u64, i64))> {
    let (next, units) = operation.apply(aside.view(level))?;
    Some((next.owing(next.owed - aside.units), (units, next.owed)))
}
