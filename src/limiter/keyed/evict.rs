//! Making room for a new key at the cap, by dropping a full key or else the fullest of a sample.

use super::held::{Held, WhichTable, remove_if};
use super::plan::Plan;
use super::probe::{Storable, shard_of};
use super::schedule::SHARDS;
use super::writer::Writer;
use crate::quota::SECOND;
use std::sync::atomic::Ordering::Acquire;

/// How many keys are compared. Even if half of all keys are heavy users, fewer than one sample in a
/// thousand holds nothing but those.
const SAMPLE: usize = 16;

/// Sweeps drop full keys once room is scarce, but may be behind. So a newcomer looks for one among this many
/// keys. If there is none, as in a flood, the shard makes do with samples for some time.
const SEARCH: usize = 256;
const SEARCH_PAUSE: u64 = SECOND / 8;

/// Where few keys can be replaced, a smaller sample will do once so many have been passed over.
const MOST_PASSED: usize = 4_096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Eviction {
    /// A full key was dropped, so nothing was forgiven.
    Freed,
    /// A key was dropped with what it owed.
    Replaced,
    NoKeyCanGo,
    /// The newcomer's shard has too few keys to choose from.
    NeedsEveryShard,
}

/// Keys go in this order: by whether their gates are shut, and then by their use.
type Rank = (bool, i128);

const FULL: Rank = (false, 0);

struct Candidate<'t, K> {
    rank: Rank,
    /// The index of its shard's writer.
    writer: usize,
    held: Held<'t, K>,
    seen: u64,
}

/// Drops a key that shares the newcomer's cap, and leaves it counted as held, since the newcomer takes its place.
/// `writers` is the newcomer's shard, or else all of them.
///
/// The sample starts where the newcomer's `hash` belongs, which a client cannot foresee.
pub(super) fn evict<K: Storable>(
    writers: &mut [Writer<'_, K>],
    hash: u64,
    newcomer: &Plan,
    elapsed: u64,
) -> Eviction {
    if newcomer.tally.replaceable() == 0 {
        return Eviction::NoKeyCanGo;
    }
    let first = shard_of(hash) % writers.len();
    let is_search = elapsed >= writers[first].state.next_search;
    let size = if is_search { SEARCH } else { SAMPLE };
    loop {
        let (fullest, is_enough) = sample(writers, hash, newcomer, size, elapsed);
        if !is_enough && writers.len() < SHARDS {
            return Eviction::NeedsEveryShard;
        }
        let Some(Candidate { rank, writer, held, seen }) = fullest else {
            return Eviction::NoKeyCanGo;
        };
        let which = held.table();
        // If it has just taken more, it may no longer be the fullest.
        if !remove_if(held.word, seen) {
            continue;
        }
        writers[writer].count_out(which, 1);
        if rank == FULL {
            return Eviction::Freed;
        }
        if is_search {
            writers[first].state.next_search = elapsed.saturating_add(SEARCH_PAUSE);
        }
        return Eviction::Replaced;
    }
}

/// The fullest among about `size` keys of each table, and whether it was chosen from enough of them.
fn sample<'t, K: Storable>(
    writers: &'t [Writer<'_, K>],
    hash: u64,
    newcomer: &Plan,
    size: usize,
    elapsed: u64,
) -> (Option<Candidate<'t, K>>, bool) {
    let first = shard_of(hash) % writers.len();
    let mut fullest: Option<Candidate<'t, K>> = None;
    let mut compared = 0;
    let mut passed = 0;
    for index in (first..writers.len()).chain(0..first) {
        let writer = &writers[index];
        for which in [WhichTable::Numbers, WhichTable::Entries] {
            let is_of_another_cap = which == WhichTable::Numbers
                && !writer.state.tables.common.shares_cap_with(newcomer);
            if is_of_another_cap || !writer.has_replaceable(which) {
                continue;
            }
            for (visited, held) in writer.state.tables.keys_in(which, hash).enumerate() {
                if compared >= SAMPLE && visited >= size {
                    break;
                }
                if !can_go(writer, &held, newcomer) {
                    passed += 1;
                    continue;
                }
                let seen = held.word.load(Acquire);
                let rank = rank(writer, &held, seen, elapsed);
                compared += 1;
                if fullest.as_ref().is_none_or(|it| rank < it.rank) {
                    fullest = Some(Candidate { rank, writer: index, held, seen });
                }
                if rank == FULL || passed >= MOST_PASSED {
                    return (fullest, true);
                }
            }
        }
        if compared >= size {
            break;
        }
    }
    (fullest, compared >= SAMPLE)
}

fn can_go<K: Storable>(writer: &Writer<'_, K>, held: &Held<'_, K>, newcomer: &Plan) -> bool {
    let waited_on = &writer.state.waited_on;
    held.plan.shares_cap_with(newcomer)
        && !held.plan.is_fixed()
        && (waited_on.is_empty() || !waited_on.contains_key(&(held.hash(writer.hasher) as u32)))
}

fn rank<K>(writer: &Writer<'_, K>, held: &Held<'_, K>, seen: u64, elapsed: u64) -> Rank {
    let layout = held.layout(writer.stopwatch);
    let past = held.past_at(&layout, seen, elapsed);
    (!layout.gate.is_open(elapsed), held.plan.terms.used(&layout.level(seen, elapsed), &past))
}
