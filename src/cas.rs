//! The crate's one compare-and-swap loop.

use crate::clock::Stopwatch;
use crate::level::Level;
use crate::scale::Scale;
use crate::sync::{AtomicU64, back_off};
use crate::word;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

const TRIES: u32 = 4;

/// How often to read the clock again when it seems to be behind the word.
const LOOKS: u32 = 2;

/// Replaces `word` with what `step` makes of it, trying until no other thread gets in between.
///
/// `step` gets the word and whether this is the first try. An error from it ends the call and
/// writes nothing; `None` asks for another try. Only the first try is inlined into the caller, so
/// a step that leaves its rare cases to the second keeps them out of the caller's code.
#[inline(always)]
pub(crate) fn replace<T, E>(
    word: &AtomicU64,
    mut step: impl FnMut(u64, bool) -> Option<Result<(u64, T), E>>,
) -> Result<T, E> {
    match try_once(word, &mut step, true) {
        Some(outcome) => outcome,
        None => keep_trying(word, step),
    }
}

#[cold]
#[inline(never)]
fn keep_trying<T, E>(
    word: &AtomicU64,
    mut step: impl FnMut(u64, bool) -> Option<Result<(u64, T), E>>,
) -> Result<T, E> {
    loop {
        back_off();
        // Several tries for each pause. With only one, a thread that has lost mostly loses again to
        // the thread that has the cache line, and its calls make a long tail.
        if let Some(outcome) = (0..TRIES).find_map(|_| try_once(word, &mut step, false)) {
            return outcome;
        }
    }
}

/// The word is read with `Acquire` and written with `Release`, so a thread that sees a word also
/// sees the scale that it is in, and a clock no earlier than its writer's.
#[inline(always)]
fn try_once<T, E>(
    word: &AtomicU64,
    step: &mut impl FnMut(u64, bool) -> Option<Result<(u64, T), E>>,
    first: bool,
) -> Option<Result<T, E>> {
    let seen = word.load(Acquire);
    match step(seen, first)? {
        Ok((next, outcome)) => {
            word.compare_exchange(seen, next, AcqRel, Acquire).is_ok().then_some(Ok(outcome))
        }
        Err(error) => Some(Err(error)),
    }
}

/// Applies `operation` to the bucket in `word`, refill and all, as one atomic step.
///
/// `scale_of` is called like a step, and gives the scale that the word is in.
#[inline(always)]
pub(crate) fn update<E>(
    word: &AtomicU64,
    stopwatch: &Stopwatch,
    scale_of: impl Fn(u64, bool) -> Option<Scale>,
    mut operation: impl FnMut(Level) -> Result<Level, E>,
) -> Result<Level, E> {
    let mut looks = 0;
    replace(
        word,
        #[inline(always)]
        move |seen, first| {
            // The word first, then the clock. In the other order a delayed thread would hold an
            // old time against a newer word, and refuse tokens that are there.
            let elapsed = if first { stopwatch.checked_elapsed()? } else { stopwatch.elapsed() };
            let scale = scale_of(seen, first)?;
            // The counter read is not fenced, so now and then it overtakes the load. The word then
            // seems to come from the future, or if its burst is short, to be in debt.
            let mut look_again = || {
                looks += u32::from(!first);
                looks <= LOOKS
            };
            let level = match word::unpack(seen, scale, elapsed) {
                Some(level) => level,
                None if look_again() => return None,
                None => word::unpack_anyway(seen, scale, elapsed),
            };
            match operation(level) {
                Ok(next) => Some(Ok((word::pack(&next), next))),
                Err(_) if level.is_in_brief_debt() && look_again() => None,
                Err(error) => Some(Err(error)),
            }
        },
    )
}
