//! Takes for many keys at once.
//!
//! One take at a time waits for its own cache miss. Here all the keys of a chunk are looked up
//! first, so that their misses overlap, and the clock is read once for all of them.

use super::directory::View;
use super::held::Held;
use super::lookup::Lookup;
use super::map::Map;
use super::probe::{Probe, Storable};
use crate::bucket::{Denied, Level, Operation, Scale, Status, cas, plain_answer, word};
use crate::sync::AtomicU64;
use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

const CHUNK: usize = 32;

struct ChunkTake<'a, Q: ?Sized> {
    probe: Probe<'a, Q>,
    n: u64,
}

/// Whether a take passed, and the status after it. It is quicker to copy than a `Result`.
type ChunkAnswer = (bool, Status);

const UNANSWERED: ChunkAnswer = (false, Scale::UNLIMITED.status(0, 0));

/// A key's word, and a value of it that is no later than the chunk's time.
#[derive(Clone, Copy)]
struct FoundWord<'g> {
    word: &'g AtomicU64,
    scale: &'g Scale,
    seen: u64,
}

/// The user's iterator and callback run with no view held, since they may block.
#[inline]
pub(super) fn take_each<'a, K, Q>(
    map: &Map<K>,
    takes: impl Iterator<Item = (&'a Q, u64)>,
    mut answer: impl FnMut(usize, Result<Status, Denied>),
) where
    K: Storable + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized + 'a,
{
    let mut takes =
        takes.fuse().map(|(key, n)| ChunkTake { probe: Probe::new(key, &map.hasher), n });
    let mut done = 0;
    while let Some(first) = takes.next() {
        let (mut chunk, mut length) = ([(); CHUNK].map(|()| ChunkTake { ..first }), 1);
        for (place, take) in chunk[1..].iter_mut().zip(&mut takes) {
            (*place, length) = (take, length + 1);
        }
        let mut answers = [UNANSWERED; CHUNK];
        take_chunk(map, &chunk[..length], &mut answers);
        for ((has_passed, status), take) in answers.iter().zip(&chunk[..length]) {
            answer(done, if *has_passed { Ok(*status) } else { Err(status.deny(take.n)) });
            done += 1;
        }
    }
}

#[inline]
fn take_chunk<K, Q>(map: &Map<K>, takes: &[ChunkTake<'_, Q>], answers: &mut [ChunkAnswer; CHUNK])
where
    K: Storable + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    let mut view = map.directory.view();
    if let Some(view) = &mut view {
        for ChunkTake { probe, .. } in takes {
            view.update(probe.shard());
            view.tables(probe.shard()).inspect(|(_, tables)| tables.touch(*probe));
        }
    }
    let mut found = [None; CHUNK];
    for (found, ChunkTake { probe, .. }) in found.iter_mut().zip(takes) {
        let held = view.as_ref().and_then(|view| view.tables(probe.shard())?.1.find(*probe));
        let plain = held.filter(|held| held.record.is_none() && held.plan.terms.quota.is_plain());
        *found = plain.map(|Held { word, plan, .. }| FoundWord {
            word,
            scale: &plan.terms.scale,
            seen: word.load(Acquire),
        });
    }
    // The words first and then the clock, as for any take.
    let elapsed = map.stopwatch.elapsed();
    for (index, (answer, take)) in answers.iter_mut().zip(takes).enumerate() {
        match take_as_of(elapsed, take.n, &mut found[..=index]) {
            Some((has_passed, level)) => *answer = (has_passed, level.status()),
            None => *answer = take_alone(map, view.as_ref(), take),
        }
    }
    drop(view);
    map.sweep_if_due(elapsed);
}

/// Takes from the last word of `found` at the chunk's time. Gives `None` if there is no such word,
/// or if another thread has written it since, and so may have seen a later time.
#[inline(always)]
fn take_as_of(elapsed: u64, n: u64, found: &mut [Option<FoundWord<'_>>]) -> Option<(bool, Level)> {
    let (last, earlier) = found.split_last_mut()?;
    let FoundWord { word, scale, seen } = last.as_mut().filter(|_| n > 0)?;
    if word.load(Relaxed) != *seen {
        // The key may have come before in this chunk.
        *seen = earlier.iter().rev().flatten().find(|it| std::ptr::eq(it.word, *word))?.seen;
    }
    let scale_of = |loaded, _| (loaded == *seen && loaded & word::FLAG == 0).then_some(**scale);
    match cas::update_once(word, || Some(elapsed), scale_of, n, |level| Some((level.take(n)?, ())))?
    {
        Ok((level, ())) => {
            *seen = word::pack(&level);
            Some((true, level))
        }
        Err(level) => Some((false, level)),
    }
}

#[inline(never)]
fn take_alone<K, Q>(
    map: &Map<K>,
    view: Option<&View<'_, K>>,
    &ChunkTake { probe, n }: &ChunkTake<'_, Q>,
) -> ChunkAnswer
where
    K: Storable + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    let lookup = Lookup { map, probe, assignment: None };
    let answer = match view.and_then(|view| lookup.try_in(view, Operation::Take(n))) {
        Some(outcome) => plain_answer(outcome, n).map(|level| level.status()),
        None => {
            let mut found = None;
            let outcome = lookup.apply_with_no_sweep(&Operation::Take(n), &mut found);
            outcome.answer(n, found.as_ref()).map(|(status, _)| status)
        }
    };
    match answer {
        Ok(status) => (true, status),
        Err(denied) => (false, denied.status),
    }
}
