//! Dropping the keys that have been full for a while, and giving their memory back.
//!
//! A full key is the same as none, so it could go at once. But most clients come back, and to store one again takes
//! a lock. So it stays for [`GRACE`], and is then gone within [`PASS`] and two rounds, which is under 90 seconds.

use super::held::{Held, WhichTable, remove_if};
use super::probe::Storable;
use super::writer::Writer;
use crate::bucket::word::{self, GONE};
use crate::quota::SECOND;
use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

const GRACE: u64 = 45 * SECOND;

/// An entry can take 200 ns to judge, so to sweep millions each round would leave little time for takes. Each sweep
/// of a large table goes on from the last, far enough to get through all of it in this long.
const PASS: u64 = 32 * SECOND;

/// A sweep judges at least so many entries that must stay, and gives up after it has dropped so many more.
const LEAST_KEPT: usize = 512;
const MOST_DROPPED: usize = 8_192;

/// Sweeps one shard at the time `elapsed`, and says about how many slots it looked at.
pub(super) fn sweep<K: Storable>(writer: &mut Writer<'_, K>, elapsed: u64) -> usize {
    if writer.state.is_viewed_late {
        writer.state.is_viewed_late = !writer.directory.clear_views(writer.shard);
    }
    let work = writer.state.tables.all_slots();
    if work > 0 {
        let full_since = elapsed.saturating_sub(GRACE);
        sweep_numbers(writer, full_since);
        sweep_entries(writer, elapsed, full_since);
        writer.shrink();
    }
    work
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

fn sweep_entries<K: Storable>(writer: &mut Writer<'_, K>, elapsed: u64, full_since: u64) {
    let keys = writer.len(WhichTable::Entries);
    let since_last = elapsed.saturating_sub(std::mem::replace(&mut writer.state.swept_at, elapsed));
    let most_kept =
        LEAST_KEPT + (keys as u64 * (since_last.min(PASS) >> 20) / (PASS >> 20)) as usize;
    let tables = writer.tables();
    let mut entries = tables.keys_in(WhichTable::Entries, writer.state.next_swept.into());
    let mut kept = 0;
    let mut needless_records = Vec::new();
    for held in entries.by_ref().take(most_kept.min(MOST_DROPPED).max(keys / 8) + MOST_DROPPED) {
        if drop_if_as_new(writer, &held, full_since) {
            continue;
        }
        if held.record.is_some() && held.look(writer.stopwatch).fits_a_word() {
            needless_records.push(held);
        }
        kept += 1;
        if kept == most_kept {
            break;
        }
    }
    // A key's slot is never before the place of its hash, so this skips none.
    writer.state.next_swept = entries.next().map_or(0, |held| held.hash(writer.hasher) as u32);
    // Without their records, these keys are smaller and quicker to take from.
    if !needless_records.is_empty() {
        writer.move_keys(&needless_records, |_, held, contents| (contents, held.plan.clone()));
    }
}
