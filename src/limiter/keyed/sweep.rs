//! Dropping the keys that have been full for a while, and giving their memory back.
//!
//! A full key is the same as none, so it could go at once. But most clients come back, and to store one again takes
//! a lock. So unless room is scarce, it stays for [`GRACE`]. If enough calls come to do the sweeps, it is then gone
//! within [`PASS`] and two rounds, which is under 90 seconds.

use super::held::{Held, WhichTable, remove_if};
use super::probe::Storable;
use super::writer::Writer;
use crate::bucket::word::{self, GONE};
use crate::quota::SECOND;
use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

pub(super) const GRACE: u64 = 45 * SECOND;

/// An entry can take 200 ns to judge, so to sweep millions each round would leave little time for takes. Each sweep
/// of a large table goes on from the last, far enough to get through all of it in this long.
const PASS: u64 = 32 * SECOND;

/// A sweep stops once the entries that it has had to keep are this many more than its share of the table.
const LEAST_KEPT: usize = 512;

/// It also stops once it has judged this many more than an eighth of the table.
const MOST_JUDGED: usize = 8_192;

/// An entry takes about as long to judge as so many of the numbers' words.
const WORDS_FOR_AN_ENTRY: usize = 16;

/// Drops keys that have been full for the time `grace` at the time `elapsed`. It gives its work, as a number of words.
pub(super) fn sweep<K: Storable>(writer: &mut Writer<'_, K>, elapsed: u64, grace: u64) -> usize {
    if writer.state.has_stale_views {
        writer.state.has_stale_views = !writer.directory.clear_views(writer.shard);
    }
    if writer.state.tables.all_slots() == 0 {
        return 0;
    }
    let full_since = elapsed.saturating_sub(grace);
    let words = writer.state.tables.numbers.slots();
    sweep_numbers(writer, full_since);
    let entries = sweep_entries(writer, elapsed, full_since);
    writer.shrink();
    words + WORDS_FOR_AN_ENTRY * entries
}

/// Drops a key that has been the same as a new one since the time `elapsed`.
pub(super) fn drop_if_as_new<K: Storable>(
    writer: &mut Writer<'_, K>,
    held: &Held<'_, K>,
    elapsed: u64,
) -> bool {
    let seen = held.word.load(Acquire);
    held.was_as_new(seen, writer.stopwatch, elapsed) && writer.drop_key(held, seen)
}

fn sweep_numbers<K: Storable>(writer: &mut Writer<'_, K>, full_since: u64) {
    let tables = &writer.state.tables;
    let scale = writer.stopwatch.dated(tables.common.terms.scale);
    let is_dropped = |word: &&AtomicU64| {
        let seen = word.load(Acquire);
        let was_full = word::unpack(seen, scale, full_since).is_some_and(|it| it.owed <= 0);
        // One branch for both, since nobody can predict which slots are empty.
        (seen != GONE) & was_full && remove_if(word, seen)
    };
    let dropped = tables.numbers.words().filter(is_dropped).count();
    if dropped > 0 {
        tables.common.count(-(dropped as i64));
        writer.count_out(WhichTable::Numbers, dropped);
    }
}

/// Gives how many it judged.
fn sweep_entries<K: Storable>(writer: &mut Writer<'_, K>, elapsed: u64, full_since: u64) -> usize {
    let keys = writer.len(WhichTable::Entries);
    let since_last = elapsed.saturating_sub(std::mem::replace(&mut writer.state.swept_at, elapsed));
    let share = keys as u128 * u128::from(since_last.min(PASS)) / u128::from(PASS);
    let most_kept = LEAST_KEPT + share as usize;
    let most_judged = MOST_JUDGED + keys / 8;
    let tables = writer.tables();
    let mut entries = tables.entries.iter_with_slots(writer.state.next_swept.into());
    let mut judged = 0;
    let mut kept = 0;
    let mut needless_records = Vec::new();
    while kept < most_kept && judged < most_judged {
        let Some((_, entry)) = entries.next() else { break };
        let held = Held::of_entry(entry);
        judged += 1;
        if drop_if_as_new(writer, &held, full_since) {
            continue;
        }
        kept += 1;
        if held.record.is_some() && held.look(writer.stopwatch).fits_a_word() {
            needless_records.push(held);
        }
    }
    let next_slot = entries.next().map_or(0, |(slot, _)| slot);
    writer.state.next_swept = tables.entries.hash_at(next_slot);
    // Without their records, these keys are smaller and quicker to take from.
    if !needless_records.is_empty() {
        writer.move_keys(&needless_records, |_, held, contents| (contents, held.plan.clone()));
    }
    judged
}
