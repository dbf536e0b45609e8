//! One shard's two tables, which grow and shrink by being replaced while takers carry on.
//!
//! A rebuild first copies the keys to a new table, and points the old [`Tables`] at the new. Then, one key at a
//! time, it copies the word and swaps the old word for [`MOVED`]. A taker who finds that follows the
//! pointer. So each key has one live word at every instant, and no taker waits for the rebuild.

use super::entries::Entries;
use super::held::{Held, WhichTable};
use super::numbers::Numbers;
use super::plan::Plan;
use super::probe::{Probe, Storable};
use crate::bucket::cas;
use crate::bucket::word::{GONE, MOVED};
use ahash::RandomState;
use std::borrow::Borrow;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, OnceLock, Weak};

/// All that a take reads of it is on one cache line, and the counts of its `Arc` are on another.
#[repr(C, align(64))]
pub(super) struct Tables<K> {
    /// The common plan, which is that of every key in `numbers`.
    pub(super) common: Arc<Plan>,
    pub(super) numbers: Numbers<K>,
    pub(super) entries: Entries<K>,
    /// Where moved words are. It is weak, or else a slow reader would keep all the later tables from being freed.
    next: OnceLock<Weak<Self>>,
}

impl<K> Tables<K> {
    pub(super) fn new(common: Arc<Plan>, numbers: Numbers<K>, entries: Entries<K>) -> Arc<Self> {
        Arc::new(Self { common, numbers, entries, next: OnceLock::new() })
    }

    pub(super) fn empty(common: Arc<Plan>) -> Arc<Self> {
        Self::new(common, Numbers::with_slots(0), Entries::with_slots(0))
    }

    /// The slots of both tables.
    pub(super) fn all_slots(&self) -> usize {
        self.numbers.slots() + self.entries.slots()
    }

    pub(super) fn slots(&self, which: WhichTable) -> usize {
        match which {
            WhichTable::Numbers => self.numbers.slots(),
            WhichTable::Entries => self.entries.slots(),
        }
    }

    /// Finds a key that had not gone a moment ago. It may have moved.
    #[inline(always)]
    pub(super) fn find<Q: Eq + ?Sized>(&self, probe: Probe<'_, Q>) -> Option<Held<'_, K>>
    where
        K: Borrow<Q>,
    {
        let Probe { key, number, hash } = probe;
        if let Some(number) = number {
            let word = self.numbers.find(hash, number);
            if let Some(word) = word.filter(|word| word.load(Acquire) != GONE) {
                return Some(Held::of_number(number, word, &self.common));
            }
        }
        self.entries.find(hash, key).map(Held::of_entry)
    }

    /// Starts to bring the place of a key into the cache.
    #[inline(always)]
    pub(super) fn touch<Q: ?Sized>(&self, probe: Probe<'_, Q>) {
        match probe.number {
            Some(_) if self.numbers.slots() > 0 => self.numbers.touch(probe.hash),
            _ => self.entries.touch(probe.hash),
        }
    }

    /// Where to look for a word that has [`MOVED`]. With `None`, the shard's present tables have it.
    pub(super) fn next(&self) -> Option<Arc<Self>> {
        self.next.get()?.upgrade()
    }

    /// The keys of one table, starting from where `hash` belongs.
    pub(super) fn keys_in(
        &self,
        which: WhichTable,
        hash: u64,
    ) -> impl Iterator<Item = Held<'_, K>> {
        let numbers = (which == WhichTable::Numbers).then(|| self.numbers.iter(hash));
        let entries = (which == WhichTable::Entries).then(|| self.entries.iter(hash));
        let of_number = |(number, word)| Held::of_number(number, word, &self.common);
        let numbers = numbers.into_iter().flatten().map(of_number);
        numbers.chain(entries.into_iter().flatten().map(Held::of_entry))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Held<'_, K>> {
        self.keys_in(WhichTable::Numbers, 0).chain(self.keys_in(WhichTable::Entries, 0))
    }
}

impl<K: Storable> Tables<K> {
    /// Moves the keys of one table to a new one with so many slots. The caller must hold the shard's lock, and
    /// then publish the result.
    pub(super) fn rebuild(
        &self,
        which: WhichTable,
        slots: usize,
        hasher: &RandomState,
    ) -> Arc<Self> {
        let (numbers, entries) = match which {
            WhichTable::Numbers => (Numbers::with_slots(slots), self.entries.clone()),
            WhichTable::Entries => (self.numbers.clone(), Entries::with_slots(slots)),
        };
        let new = Self::new(self.common.clone(), numbers, entries);
        // All of the user's `Clone` code runs here, where a panic would change nothing.
        let mut moves = Vec::with_capacity(slots / 2);
        match which {
            WhichTable::Numbers => self.numbers.iter(0).for_each(|(number, word)| {
                moves.push((word, new.numbers.insert(number.hash(hasher), number, MOVED).0));
            }),
            WhichTable::Entries => self.entries.iter(0).for_each(|(entry, word)| {
                moves.push((word, new.entries.insert(entry.clone(), MOVED).0));
            }),
        }
        self.next.get_or_init(|| Arc::downgrade(&new));
        for (word, copy) in moves {
            // No taker can reach the copy before the swap succeeds, so each try may overwrite it.
            let _ = cas::replace(word, |seen, _| {
                copy.store(seen, Relaxed);
                Some(Ok::<_, ()>((MOVED, ())))
            });
        }
        new
    }
}
