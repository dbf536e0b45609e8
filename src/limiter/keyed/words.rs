//! A table that grows and shrinks by being replaced, while takers carry on.
//!
//! A rebuild first copies the keys to a new table, and points the old one at it. Then, one key at a
//! time, it copies the word and swaps the old word for [`MOVED`]. A taker who finds that follows the
//! pointer. So each key has one live word at every instant, and no taker waits for the rebuild.
//!
//! Only one thread at a time may call the methods that change anything.

use super::table::{Entry, Table};
use crate::bucket::{cas, word::FLAG};
use crate::sync::{Guard, Published, Shared};
use ahash::RandomState;
use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

const MOVED: u64 = FLAG | 2;

/// What a key must be. A rebuild clones it, and any thread may drop it later.
pub(crate) trait Storable: Hash + Eq + Clone + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Storable for K {}

/// Keys with a word and a `V` each, and one `C` in common. It is nothing but a null pointer while
/// it has no table.
pub(super) struct Words<K, V, C>(Published<Version<K, V, C>>);

pub(super) struct Version<K, V, C> {
    pub(super) table: Table<K, V>,
    pub(super) common: C,
    /// Where moved words are, until that is the current version.
    next: Published<Self>,
}

impl<K, V, C> Words<K, V, C> {
    pub(super) fn new() -> Self {
        Self(Published::empty())
    }

    #[inline(always)]
    pub(super) fn current<'g>(&'g self, guard: &'g Guard) -> Option<&'g Version<K, V, C>> {
        self.0.get(guard)
    }

    /// Finds a key wherever it has moved to. Its word was not flagged a moment ago.
    pub(super) fn find<'g, Q: Eq + ?Sized>(
        &'g self,
        guard: &'g Guard,
        hash: u64,
        key: &Q,
    ) -> Option<(Entry<'g, K, V>, &'g C)>
    where
        K: Borrow<Q>,
    {
        let mut version = self.current(guard)?;
        loop {
            let entry = version.table.find(hash, key)?;
            // `Acquire`, so that whoever sees a word moved also sees `next` and the copy.
            match entry.place.word.load(Acquire) {
                MOVED => version = version.next.get(guard).or_else(|| self.current(guard))?,
                word => return (word & FLAG == 0).then_some((entry, &version.common)),
            }
        }
    }

    pub(super) fn clear(&self) {
        self.0.set(None);
    }
}

impl<K: Storable, V: Clone + Send + Sync + 'static, C: Send + Sync + 'static> Words<K, V, C> {
    /// Adds a key that is not there. There must be a table with room for it.
    pub(super) fn insert(&self, guard: &Guard, hash: u64, key: K, value: V, word: u64) {
        self.current(guard).expect("room was made").table.insert(hash, key, value, word);
    }

    /// Moves the keys to a table of this many slots.
    pub(super) fn rebuild(&self, guard: &Guard, hasher: &RandomState, slots: usize, common: C) {
        let table = Table::with_slots(slots);
        let new = Shared::new(Version { table, common, next: Published::empty() });
        let Some(old) = self.current(guard) else { return self.0.set(Some(new)) };
        // All of the user's `Hash` and `Clone` code runs here, where a panic would change nothing.
        // Hashing in a pass of its own lets the cache misses on keys such as strings overlap.
        let mut hashes = Vec::with_capacity(old.table.len());
        old.table.entries(0).for_each(|entry| hashes.push(hasher.hash_one(entry.key)));
        let mut moves = Vec::with_capacity(hashes.len());
        old.table.entries(0).for_each(|Entry { key, value, place }| {
            let copy = new.table.insert(hashes[moves.len()], key.clone(), value.clone(), 0);
            moves.push((place.word, copy));
        });
        old.next.set(Some(new.clone()));
        for (word, copy) in moves {
            // No taker can reach the copy before the swap succeeds, so each try may overwrite it.
            let _ = cas::replace(word, |seen, _| {
                copy.store(seen, Relaxed);
                Some(Ok::<_, ()>((MOVED, ())))
            });
        }
        self.0.set(Some(new));
        // Otherwise each retired version would keep all the later ones from being freed.
        old.next.set(None);
    }
}
