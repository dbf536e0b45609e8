//! Making room for a new key past the cap, by dropping the fullest of a sample of those held.

use super::class::Class;
use super::schedule::{SHARDS, shard_of};
use super::shard::Held;
use super::words::Storable;
use super::writer::Writer;
use std::sync::atomic::Ordering::Acquire;

/// How many keys are compared. Even if half of all keys are heavy users, fewer than one sample in a
/// thousand holds nothing but those.
const SAMPLE: usize = 16;

#[derive(PartialEq, Eq)]
pub(super) enum Eviction {
    /// A key was dropped. Its group's count is unchanged, since the newcomer takes its place.
    Done,
    NoKeyCanGo,
    /// The newcomer's shard has too few keys to choose from.
    NeedsEveryShard,
}

/// Drops a key of the newcomer's group. `writers` is the newcomer's shard, or else all of them.
///
/// The sample starts where the newcomer's `hash` belongs, which a client cannot foresee.
pub(super) fn evict<K: Storable>(
    writers: &[Writer<'_, K>],
    hash: u64,
    newcomer: &Class,
    elapsed: u64,
) -> Eviction {
    // A group shares one quota, so if the newcomer's is a total, no key can go.
    if newcomer.is_total() {
        return Eviction::NoKeyCanGo;
    }
    let (before, after) = writers.split_at(shard_of(hash) % writers.len());
    loop {
        let (mut fullest, mut sampled) = (None::<((bool, i128), _, _)>, 0);
        for writer in after.iter().chain(before) {
            sample(writer, hash, newcomer).for_each(|held| {
                let (seen, place) = (held.place.word.load(Acquire), held.place);
                let (terms, layout) = (&held.class.terms, held.layout(writer.stopwatch));
                // A key whose gate is shut goes only if that is so of the whole sample.
                let past = held.past_at(&layout, seen, elapsed);
                let used = terms.used(&layout.level(seen, elapsed), &past);
                let used = (!layout.gate.is_open(elapsed), used);
                if fullest.is_none_or(|(least, ..)| used < least) {
                    fullest = Some((used, place, seen));
                }
                sampled += 1;
            });
            if sampled >= SAMPLE {
                break;
            }
        }
        match fullest {
            _ if sampled < SAMPLE && writers.len() < SHARDS => return Eviction::NeedsEveryShard,
            None => return Eviction::NoKeyCanGo,
            Some((_, place, seen)) if place.remove_if(seen) => return Eviction::Done,
            // It has just taken more, so it may no longer be the fullest.
            Some(_) => {}
        }
    }
}

/// Some of a shard's keys that the newcomer may replace, from each table that has any.
fn sample<'g, K: Storable>(
    writer: &Writer<'g, K>,
    hash: u64,
    newcomer: &Class,
) -> impl Iterator<Item = Held<'g, K>> {
    let waited_on = &writer.state.waited_on;
    let can_go = move |held: &Held<'_, K>| {
        held.class.is_in(&newcomer.group)
            && !held.class.is_total()
            && (waited_on.is_empty() || !waited_on.contains_key(&writer.hasher.hash_one(held.key)))
    };
    let is_common = newcomer.is_in(&writer.state.common.group);
    let plain = is_common.then(|| writer.plain_keys(hash)).into_iter().flatten();
    let classed = writer.classed_keys(hash);
    plain.filter(can_go).take(SAMPLE).chain(classed.filter(can_go).take(SAMPLE))
}
