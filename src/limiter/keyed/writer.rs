//! Adding, moving and dropping the keys of one shard, under its lock.
//!
//! Takers do not hold that lock, so any word can change at any time. A key is dropped only by a swap
//! from the very word that was judged. To move a key, the writer takes it out, reads the clock,
//! and stores it again. A taker who comes in between finds no key, and waits for the lock.

use super::directory::Directory;
use super::entries::{Entry, Record, Sliding};
use super::held::{Held, WhichTable, remove_if};
use super::number::KeyNumber;
use super::numbers::Numbers;
use super::plan::{Assignment, Plan};
use super::probe::{Probe, Storable};
use super::tables::Tables;
use crate::bucket::word::{self, GONE};
use crate::bucket::{Contents, Memory, Progress, Ring, SharedGate, Spill, Terms};
use crate::clock::Stopwatch;
use crate::sync::MutexGuard;
use ahash::RandomState;
use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Release};

/// Below this many slots a table grows fourfold.
const SMALL: usize = 64;

pub(super) struct Writer<'a, K> {
    pub(super) shard: usize,
    pub(super) state: MutexGuard<'a, WriterState<K>>,
    pub(super) directory: &'a Directory<K>,
    pub(super) hasher: &'a RandomState,
    pub(super) stopwatch: &'a Stopwatch,
}

pub(super) struct WriterState<K> {
    /// The same as in the directory.
    pub(super) tables: Arc<Tables<K>>,
    /// For each table, how many keys it holds, and how many more slots may be used before it is rebuilt.
    keys: [u32; 2],
    room: [u32; 2],
    /// The entries that are [fixed](Plan::is_fixed).
    fixed_entries: u32,
    /// Whether some thread's view may still hold tables that were replaced.
    pub(super) has_stale_views: bool,
    /// For the low half of each hash, how many keys have waiters. An eviction cannot ask their lines, because its
    /// caller may be a waiter that holds the lock of one already, and taking a second could deadlock.
    pub(super) waited_on: BTreeMap<u32, usize>,
    /// The hash at which the next sweep of the entries starts, and the time of the last one.
    pub(super) next_swept: u32,
    pub(super) swept_at: u64,
    /// The time from which it is worth searching for a full key again.
    pub(super) next_search: u64,
}

impl<K> WriterState<K> {
    pub(super) fn new(tables: Arc<Tables<K>>) -> Self {
        Self {
            tables,
            keys: [0; 2],
            room: [0; 2],
            fixed_entries: 0,
            has_stale_views: false,
            waited_on: BTreeMap::new(),
            next_swept: 0,
            swept_at: 0,
            next_search: 0,
        }
    }
}

impl<K: Storable> Writer<'_, K> {
    /// The present tables, in which to hold on to a key while the shard is changed. Storing any key may replace
    /// them, after which the others must be found again.
    pub(super) fn tables(&self) -> Arc<Tables<K>> {
        self.state.tables.clone()
    }

    pub(super) fn get<Q: Eq + ?Sized>(&self, probe: Probe<'_, Q>) -> Option<Held<'_, K>>
    where
        K: Borrow<Q>,
    {
        self.state.tables.find(probe)
    }

    /// The plan of a new key.
    pub(super) fn plan_of<'p>(&'p self, assignment: Option<Assignment<'p>>) -> &'p Arc<Plan> {
        assignment.and_then(|it| it.plan).unwrap_or(&self.state.tables.common)
    }

    pub(super) fn len(&self, which: WhichTable) -> usize {
        self.state.keys[which as usize] as usize
    }

    /// Whether any key of a table is not [fixed](Plan::is_fixed).
    pub(super) fn has_replaceable(&self, which: WhichTable) -> bool {
        match which {
            WhichTable::Numbers => !self.state.tables.common.is_fixed(),
            WhichTable::Entries => self.len(which) > self.state.fixed_entries as usize,
        }
    }

    /// [`Terms::change`], on this map's clock.
    pub(super) fn change(&self, contents: Contents, from: &Terms, to: &Terms) -> Contents {
        from.change(contents, to, |scale| self.stopwatch.dated(scale))
    }

    /// The one way in which keys that are held get another plan, a record, or other contents than a take can give
    /// them. `convert` gets each with its bucket, and gives the new bucket and its plan. One that is then as new is
    /// dropped.
    pub(super) fn move_keys<'t>(
        &mut self,
        keys: &[Held<'t, K>],
        mut convert: impl FnMut(&Self, &Held<'t, K>, Contents) -> (Contents, Arc<Plan>),
    ) {
        // These keys are cloned first, while takers carry on.
        let mut leaving: Vec<_> = keys.iter().map(|held| (held, held.key(), GONE)).collect();
        let counts = (self.state.keys, self.state.fixed_entries);
        self.directory.begin_move(self.shard);
        for (held, _, word) in &mut leaving {
            *word = held.word.swap(GONE, AcqRel);
            self.count_held_out(held);
        }
        // Room for keys of the user's own type is made before any is stored, since that clones the keys which stay.
        // If that panics, the table is still the same, and each word can go back to its slot.
        let are_entries = leaving.iter().all(|(_, key, _)| KeyNumber::of(key).is_none());
        let reserve = || are_entries.then(|| self.reserve(WhichTable::Entries, keys.len()));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(reserve)) {
            leaving.iter().for_each(|(held, _, word)| held.word.store(*word, Release));
            (self.state.keys, self.state.fixed_entries) = counts;
            self.directory.end_move(self.shard);
            resume_unwind(panic);
        }
        // The clock is read after the last take has landed.
        let elapsed = self.stopwatch.elapsed();
        for (done, (held, key, word)) in leaving.into_iter().enumerate() {
            let contents = held.contents_at(&held.layout(self.stopwatch), word, elapsed);
            let (contents, plan) = convert(self, held, contents);
            if contents.is_as_new() && !plan.is_own {
                held.plan.count(-1);
                continue;
            }
            held.plan.count_move(&plan);
            // Most keys of one move end in the same table, which therefore grows only once.
            let which = match are_entries {
                true => WhichTable::Entries,
                false => self.make_room(&key, &contents, &plan, keys.len() - done),
            };
            self.insert(which, (key, held.hash(self.hasher)), contents, &plan);
        }
        self.directory.end_move(self.shard);
    }

    /// [`move_keys`](Self::move_keys) for one.
    pub(super) fn move_key(
        &mut self,
        held: &Held<'_, K>,
        convert: impl FnOnce(&Self, Contents) -> (Contents, Arc<Plan>),
    ) {
        let mut convert = Some(convert);
        self.move_keys(std::slice::from_ref(held), |writer, _, contents| {
            convert.take().expect("there is one key")(writer, contents)
        });
    }

    /// Drops a key, unless its word is no longer `seen`.
    pub(super) fn drop_key(&mut self, held: &Held<'_, K>, seen: u64) -> bool {
        let is_dropped = remove_if(held.word, seen);
        if is_dropped {
            self.count_held_out(held);
            held.plan.count(-1);
        }
        is_dropped
    }

    /// Notes that so many keys have left a table. None may be an entry that is [fixed](Plan::is_fixed).
    pub(super) fn count_out(&mut self, which: WhichTable, keys: usize) {
        self.state.keys[which as usize] -= keys as u32;
    }

    /// Stores a key that is not held, with all that it remembers, and counts it on its plan whatever the cap. Its table
    /// grows once for so many keys `to_come`, this one included.
    pub(super) fn store(
        &mut self,
        (key, hash): (K, u64),
        contents: Contents,
        plan: &Arc<Plan>,
        to_come: usize,
    ) {
        let which = self.make_room(&key, &contents, plan, to_come);
        self.insert(which, (key, hash), contents, plan);
        plan.count(1);
    }

    /// Puts a key in the table that has [made room](Self::make_room) for it. The caller counts it on its plan.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        which: WhichTable,
        (key, hash): (K, u64),
        contents: Contents,
        plan: &Arc<Plan>,
    ) {
        let tables = &self.state.tables;
        let (_, used) = match KeyNumber::of(&key).filter(|_| which == WhichTable::Numbers) {
            Some(number) => tables.numbers.insert(hash, number, word::pack(&contents.level)),
            None => {
                let (entry, word) = new_entry(key, hash as u32, contents, plan.clone());
                tables.entries.insert(entry, word)
            }
        };
        let WriterState { keys, room, fixed_entries, .. } = &mut *self.state;
        keys[which as usize] += 1;
        room[which as usize] = room[which as usize].saturating_sub(used);
        *fixed_entries += u32::from(which == WhichTable::Entries && plan.is_fixed());
    }

    /// Sees that the table which such a key belongs in has room for so many `more`, and says which that is.
    #[inline(always)]
    pub(super) fn make_room(
        &mut self,
        key: &K,
        contents: &Contents,
        plan: &Plan,
        more: usize,
    ) -> WhichTable {
        let is_bare = contents.fits_a_word() && !plan.terms.has_ring();
        let which = match KeyNumber::of(key) {
            Some(_) if is_bare && plan.is_like(&self.state.tables.common) => WhichTable::Numbers,
            _ => WhichTable::Entries,
        };
        self.reserve(which, more);
        which
    }

    #[inline(always)]
    fn reserve(&mut self, which: WhichTable, more: usize) {
        if (self.state.room[which as usize] as usize) < more {
            let keys = self.len(which) + more;
            self.rebuild(which, self.slots_for(which, keys).max(SMALL.min(4 * keys)));
        }
    }

    /// Gives the shard another common plan. The numbers are left behind in the old tables, from which the caller
    /// must move them all.
    pub(super) fn set_common(&mut self, common: &Arc<Plan>) {
        let entries = self.state.tables.entries.clone();
        self.publish(Tables::new(common.clone(), Numbers::with_slots(0), entries));
        self.state.room[WhichTable::Numbers as usize] = 0;
    }

    /// Replaces each table that is over twice the size of a new one.
    pub(super) fn shrink(&mut self) {
        for which in [WhichTable::Numbers, WhichTable::Entries] {
            let slots = self.slots_for(which, self.len(which));
            if self.state.tables.slots(which) > 2 * slots {
                self.rebuild(which, slots);
            }
        }
    }

    #[cold]
    fn rebuild(&mut self, which: WhichTable, slots: usize) {
        self.publish(self.state.tables.rebuild(which, slots, self.hasher));
        self.state.room[which as usize] = self.most_used(which) - self.len(which) as u32;
    }

    fn publish(&mut self, tables: Arc<Tables<K>>) {
        let tables = self.directory.shared_if_empty(tables);
        self.state.tables = tables.clone();
        self.state.has_stale_views = !self.directory.publish(self.shard, tables);
    }

    /// How full a table is when it is new, and when it must grow, in hundredths.
    fn loads(&self, which: WhichTable) -> (usize, usize) {
        match which {
            // The slot of a `u64` takes 16 bytes, so such a key costs 44 at most.
            WhichTable::Numbers => (37, 63),
            // A ring takes 200 bytes and the slot of a `u64` takes 41, so such a key stays under 256.
            WhichTable::Entries if self.state.tables.common.terms.has_ring() => (74, 85),
            WhichTable::Entries => (48, 72),
        }
    }

    fn slots_for(&self, which: WhichTable, keys: usize) -> usize {
        if keys == 0 { 0 } else { keys * 100 / self.loads(which).0 + 2 }
    }

    /// It leaves at least one slot empty, so that every search ends.
    fn most_used(&self, which: WhichTable) -> u32 {
        let slots = self.state.tables.slots(which);
        (slots * self.loads(which).1).div_ceil(100).min(slots.saturating_sub(1)) as u32
    }

    fn count_held_out(&mut self, held: &Held<'_, K>) {
        self.count_out(held.table(), 1);
        self.state.fixed_entries -=
            u32::from(held.table() == WhichTable::Entries && held.plan.is_fixed());
    }
}

/// The entry that keeps a bucket, and its word.
fn new_entry<K>(key: K, hash: u32, contents: Contents, plan: Arc<Plan>) -> (Entry<K>, u64) {
    let needs_record = !contents.fits_a_word();
    let Contents { level, history, gate, past } = contents;
    let (ring, word) = match plan.terms.has_ring().then(|| Ring::holding(&level, history.as_ref()))
    {
        Some((ring, word)) => (Some(ring), word),
        None => (None, word::pack(&level)),
    };
    let entry = match ring {
        _ if needs_record => {
            let record = Record {
                plan,
                memory: Memory::new(past, Progress::fresh(&level)),
                spill: Spill::new(&level),
                gate: SharedGate::new(gate),
                ring: ring.map(Box::new),
            };
            Entry::Recorded(key, hash, Arc::new(record))
        }
        Some(ring) => Entry::Sliding(key, hash, Arc::new(Sliding { plan, ring })),
        None => Entry::Word(key, hash, plan),
    };
    (entry, word)
}
