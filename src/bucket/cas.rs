//! The crate's one compare-and-swap loop.

use super::level::Level;
use super::refill::Refill;
use super::scale::Scale;
use super::word;
use crate::sync::{AtomicU64, back_off};
use core::convert::identity;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

/// The level after an operation and its result, or else the level at which it wrote nothing.
pub(crate) type WordOutcome<T> = Result<(Level, T), Level>;

/// What one try makes of a word: the next word and a result, an error, or `None` to try again.
pub(crate) type Try<T, E> = Option<Result<(u64, T), E>>;

/// Tries between two pauses. With only one, a thread that has lost mostly loses again to the thread
/// that has the cache line, and its calls make a long tail.
const TRIES: u32 = 4;

/// How often to read the clock again for one word, when the time may be older than that word.
const LOOKS: u32 = 2;

/// The nanoseconds by which the CPU may read its counter ahead of a load that is slow.
const EARLY_READ: u64 = 1 << 13;

/// The readings of the clock that have been doubted since the word last changed.
#[derive(Default)]
pub(crate) struct Doubts {
    word: u64,
    count: u32,
}

impl Doubts {
    /// Whether to read the clock again. Each new word starts afresh, since only its first load can be slow.
    fn ask_again(&mut self, seen: u64) -> bool {
        self.count = if self.word == seen { self.count + 1 } else { 1 };
        self.word = seen;
        self.count <= LOOKS
    }
}

/// Replaces `word` with what `step` makes of it, trying until no other thread gets in between.
///
/// `step` gets the word and whether this is the first try. An error from it ends the call and
/// writes nothing; `None` asks for another try. Only the first try is inlined into the caller, so
/// a step that leaves its rare cases to the second keeps them out of the caller's code.
#[inline(always)]
pub(crate) fn replace<T, E>(
    word: &AtomicU64,
    mut step: impl FnMut(u64, bool) -> Try<T, E>,
) -> Result<T, E> {
    match try_first(word, &mut step) {
        Some(outcome) => outcome,
        None => keep_trying(word, step),
    }
}

/// The later tries of [`replace`].
#[cold]
#[inline(never)]
pub(crate) fn keep_trying<T, E>(
    word: &AtomicU64,
    mut step: impl FnMut(u64, bool) -> Try<T, E>,
) -> Result<T, E> {
    // A rival that has other work to do is gone by now. Only one that wins again is worth a pause. A step that
    // only wants another look has lost to nobody.
    let mut has_paused = false;
    loop {
        for _ in 0..TRIES {
            let seen = word.load(Acquire);
            match step(seen, false) {
                Some(Ok((next, outcome))) if swap(word, seen, next) => return Ok(outcome),
                Some(Ok(_)) if !has_paused => break,
                Some(Err(error)) => return Err(error),
                Some(Ok(_)) | None => {}
            }
        }
        back_off();
        has_paused = true;
    }
}

#[inline(always)]
fn try_first<T, E>(
    word: &AtomicU64,
    step: &mut impl FnMut(u64, bool) -> Try<T, E>,
) -> Option<Result<T, E>> {
    let seen = word.load(Acquire);
    match step(seen, true)? {
        Ok((next, outcome)) => swap(word, seen, next).then_some(Ok(outcome)),
        Err(error) => Some(Err(error)),
    }
}

/// A word is read with `Acquire` and written with `Release`, so a thread that sees it also
/// sees the scale that it is in, and a clock no earlier than its writer's.
#[inline(always)]
pub(crate) fn swap(word: &AtomicU64, seen: u64, next: u64) -> bool {
    word.compare_exchange(seen, next, AcqRel, Acquire).is_ok()
}

/// Applies `operation` to the bucket in `word`, refill and all, as one atomic step.
///
/// The operation gives the new level and a result of its own, or `None` to write nothing. In that
/// case the error is the level that it saw. It may run several times. `wanted` is the tokens without which it is
/// refused.
///
/// `now` gives the nanoseconds since time zero, or `None` if the clock is before that. `scale_of`
/// is called like a step of [`replace`], and gives the scale that the word is in.
#[inline(always)]
pub(crate) fn update<T>(
    word: &AtomicU64,
    now: impl Fn() -> Option<u64>,
    scale_of: impl Fn(u64, bool) -> Option<Scale>,
    wanted: u64,
    operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
) -> WordOutcome<T> {
    replace(word, step(now, scale_of, wanted, operation))
}

/// The first try of [`update`], for a caller that has its own way to try again.
#[cfg(feature = "std")]
#[inline(always)]
pub(crate) fn update_once<T>(
    word: &AtomicU64,
    now: impl Fn() -> Option<u64>,
    scale_of: impl Fn(u64, bool) -> Option<Scale>,
    wanted: u64,
    operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
) -> Option<WordOutcome<T>> {
    try_first(word, &mut step(now, scale_of, wanted, operation))
}

#[inline(always)]
fn step<T>(
    now: impl Fn() -> Option<u64>,
    scale_of: impl Fn(u64, bool) -> Option<Scale>,
    wanted: u64,
    operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
) -> impl FnMut(u64, bool) -> Try<(Level, T), Level> {
    let mut doubts = Doubts::default();
    // A closure can have an attribute only as an argument.
    identity(
        #[inline(always)]
        move |seen, first| {
            // The word first, then the clock. In the other order a delayed thread would hold an
            // old time against a newer word, and refuse tokens that are there.
            let elapsed = if first { now()? } else { now().unwrap_or(0) };
            let scale = scale_of(seen, first)?;
            try_word(seen, scale, elapsed, (!first).then_some(&mut doubts), wanted, operation)
        },
    )
}

/// One try at an operation on a word. A first try keeps no `doubts`, and may always ask for another.
#[inline(always)]
pub(crate) fn try_word<T>(
    seen: u64,
    scale: Scale,
    elapsed: u64,
    mut doubts: Option<&mut Doubts>,
    wanted: u64,
    operation: impl Fn(Level) -> Option<(Level, T)>,
) -> Try<(Level, T), Level> {
    // The CPU may read its counter before it loads the word, whatever order we wrote. The time can
    // then be older than the word. Its timestamp seems to be in the future, or the missing refill
    // hides tokens that are there. Either is worth another look.
    let mut look_again = || doubts.as_deref_mut().is_none_or(|doubts| doubts.ask_again(seen));
    let level = match word::unpack(seen, scale, elapsed) {
        Some(level) => level,
        None if look_again() => return None,
        None => word::unpack_anyway(seen, scale, elapsed),
    };
    match operation(level) {
        Some((next, result)) => Some(Ok((word::pack(&next), (next, result)))),
        None if may_be_early(&level, wanted) && look_again() => None,
        None => Some(Err(level)),
    }
}

/// The outcome of an operation when there is no limit. It touches no word.
pub(crate) fn unlimited<T>(
    elapsed: u64,
    operation: impl Fn(Level) -> Option<(Level, T)>,
) -> WordOutcome<T> {
    let level = Level::full(Scale::UNLIMITED, elapsed);
    operation(level).map(|(_, result)| (level, result)).ok_or(level)
}

/// Whether the refusal of `wanted` tokens at this level may be due to an early reading of the clock alone.
///
/// An early reading hides a few microseconds of refill. That matters if the whole burst refills in about that time, or
/// if a rival's take has left just enough for this one, which then falls short by a sliver of its cost. Any other
/// refusal is believed. It loses no tokens, and a flood on a fast bucket would otherwise be doubted at every call.
#[inline(always)]
fn may_be_early(level: &Level, wanted: u64) -> bool {
    let Scale { capacity, token, refill, .. } = level.scale;
    let Refill::Steady { whole, .. } = refill else { return false };
    let cost = wanted.wrapping_mul(token);
    // This wraps if nothing is lacking, or if the take is far too large.
    let lacking = level.missing().wrapping_add(cost).wrapping_sub(capacity + 1);
    let early = whole * EARLY_READ;
    let is_close = lacking < early && (lacking < cost / 16 || capacity < early);
    is_close || (level.missing() > capacity && capacity < 8 * early)
}
