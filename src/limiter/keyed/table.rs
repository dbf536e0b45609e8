//! A hash table of fixed size, which any thread can search while one thread adds and removes.
//!
//! It uses linear probing, with each key beside its word, so a take mostly costs one cache miss. A
//! slot's key is written once, so a reader never sees it change. Removing a key leaves a dead slot,
//! whose room comes back when [`Words`](super::words::Words) replaces the table.

use crate::bucket::word::FLAG;
use crate::sync::AtomicU64;
use std::borrow::Borrow;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

/// The word of a slot that is empty or dead. No key's bucket has the flag set.
const GONE: u64 = FLAG;

pub(super) struct Table<K, V> {
    slots: Box<[Slot<K, V>]>,
    /// A byte of each slot's hash, which spares most comparisons with the wrong key. It is written
    /// before the slot's contents and read after them, so `Relaxed` is enough.
    tags: Box<[AtomicU8]>,
    /// Only the writer uses the two counts, so `Relaxed` loads and stores are enough.
    live: AtomicUsize,
    /// How much of the table's room is used up. It is at least the live slots and the dead ones.
    used: AtomicUsize,
}

struct Slot<K, V> {
    /// First written with `Release` after the contents, and read with `Acquire`.
    word: AtomicU64,
    contents: OnceLock<(K, V)>,
}

pub(super) struct Entry<'a, K, V> {
    pub(super) key: &'a K,
    pub(super) value: &'a V,
    pub(super) place: WordPlace<'a>,
}

/// A key's word, and what it takes to remove it.
#[derive(Clone, Copy)]
pub(super) struct WordPlace<'a> {
    pub(super) word: &'a AtomicU64,
    live: &'a AtomicUsize,
}

/// The slots of a new table for so many keys. A slot for a `u64` key takes 24 bytes, so such a key
/// costs 45 at most.
pub(super) fn slots_for(keys: usize) -> usize {
    keys * 15 / 8 + 3
}

impl<K, V> Table<K, V> {
    /// A key that owns memory, such as a string, is slow to compare. Others need no tag.
    const HAS_TAGS: bool = std::mem::needs_drop::<K>();

    pub(super) fn with_slots(slots: usize) -> Self {
        let slot = |_| Slot { word: AtomicU64::new(GONE), contents: OnceLock::new() };
        let tags = (0..if Self::HAS_TAGS { slots } else { 0 }).map(|_| 0.into()).collect();
        Self { slots: (0..slots).map(slot).collect(), tags, live: 0.into(), used: 0.into() }
    }

    pub(super) fn len(&self) -> usize {
        self.live.load(Relaxed)
    }

    pub(super) fn slots(&self) -> usize {
        self.slots.len()
    }

    /// Whether another key fits. A quarter of the slots stay empty, so that every search ends soon.
    pub(super) fn has_room(&self) -> bool {
        self.used.load(Relaxed) < self.slots() * 3 / 4
    }

    #[inline(always)]
    pub(super) fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Entry<'_, K, V>>
    where
        K: Borrow<Q>,
    {
        let (slots, mut index) = (&*self.slots, self.home(hash));
        loop {
            let entry = self.entry(slots.get(index)?)?;
            let may_match = !Self::HAS_TAGS || self.tags[index].load(Relaxed) == tag(hash);
            if may_match && entry.key.borrow() == key && entry.place.word.load(Acquire) != GONE {
                return Some(entry);
            }
            index = if index + 1 == slots.len() { 0 } else { index + 1 };
        }
    }

    /// Starts to bring the slots where `hash` belongs into the cache.
    #[inline(always)]
    pub(super) fn touch(&self, hash: u64) {
        let word = |index: usize| self.slots.get(index).map_or(0, |slot| slot.word.load(Relaxed));
        std::hint::black_box(word(self.home(hash)) ^ word(self.home(hash) + 2));
    }

    /// Adds a key that is not in the table, which must have room.
    pub(super) fn insert(&self, hash: u64, key: K, value: V, word: u64) -> &AtomicU64 {
        debug_assert!(self.has_room());
        let (mut index, mut dead) = (self.home(hash), 0);
        while self.slots[index].contents.get().is_some() {
            dead += usize::from(self.slots[index].word.load(Relaxed) == GONE);
            index = if index + 1 == self.slots() { 0 } else { index + 1 };
        }
        if Self::HAS_TAGS {
            self.tags[index].store(tag(hash), Relaxed);
        }
        let slot = &self.slots[index];
        slot.contents.get_or_init(|| (key, value));
        slot.word.store(word, Release);
        self.live.store(self.len() + 1, Relaxed);
        // A key that changes its quota again and again leaves a long run of dead slots, which slows
        // every search there. Charging for that brings the next rebuild closer.
        self.used.store(self.used.load(Relaxed) + 1 + dead / 16, Relaxed);
        &slot.word
    }

    /// Every live entry, starting from where `hash` belongs.
    pub(super) fn entries(&self, hash: u64) -> impl Iterator<Item = Entry<'_, K, V>> {
        let (before, after) = self.slots.split_at(self.home(hash));
        let live = after.iter().chain(before).filter(|slot| slot.word.load(Acquire) != GONE);
        live.filter_map(|slot| self.entry(slot))
    }

    /// Removes each key whose word `should_go`, and says how many that was.
    pub(super) fn remove_where(&self, should_go: impl Fn(u64) -> bool) -> usize {
        let remove = |Slot { word, .. }: &&Slot<K, V>| {
            let seen = word.load(Acquire);
            // One branch for both, since nobody can predict which slots are empty.
            (seen != GONE) & should_go(seen) && WordPlace { word, live: &self.live }.remove_if(seen)
        };
        self.slots.iter().filter(remove).count()
    }

    #[inline(always)]
    fn entry<'a>(&'a self, slot: &'a Slot<K, V>) -> Option<Entry<'a, K, V>> {
        let (key, value) = slot.contents.get()?;
        Some(Entry { key, value, place: WordPlace { word: &slot.word, live: &self.live } })
    }

    /// The slot at which a search starts. This scales the hash's low half to the table's size.
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.slots.len() as u64) >> 32) as usize
    }
}

#[inline(always)]
fn tag(hash: u64) -> u8 {
    (hash >> 56) as u8
}

impl WordPlace<'_> {
    /// Removes the key, and gives its last word.
    pub(super) fn remove(self) -> u64 {
        self.live.store(self.live.load(Relaxed) - 1, Relaxed);
        self.word.swap(GONE, AcqRel)
    }

    /// Removes the key, unless its word is no longer `seen`.
    pub(super) fn remove_if(self, seen: u64) -> bool {
        let is_removed = self.word.compare_exchange(seen, GONE, AcqRel, Acquire).is_ok();
        self.live.store(self.live.load(Relaxed) - usize::from(is_removed), Relaxed);
        is_removed
    }
}
