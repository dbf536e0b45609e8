//! The table for any key on any plan. Any thread can search it while one adds to it.
//!
//! Each slot has a word and an [`Entry`], and a search goes from slot to slot until it finds an empty one. An entry
//! is written once, so a reader never sees it change. A key that leaves keeps its slot, with a word that says it has
//! [`GONE`], until the table is replaced.

use super::plan::Plan;
use super::probe::{after, home};
use crate::bucket::word::GONE;
use crate::bucket::{Memory, Ring, SharedGate, Spill};
use crate::sync::AtomicU64;
use std::borrow::Borrow;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

/// Clones share their slots.
#[derive(Clone)]
pub(super) struct Entries<K> {
    slots: Arc<[Slot<K>]>,
    /// A byte of the hash in each slot, or zero if it is empty. A search reads these, and not the slots that it passes,
    /// which are far larger and which other threads write. A slot's entry publishes itself, so `Relaxed` is enough.
    tags: Arc<[AtomicU8]>,
}

struct Slot<K> {
    /// First written with `Release` after the entry, and read with `Acquire`.
    word: AtomicU64,
    entry: OnceLock<Entry<K>>,
}

/// A key, the low half of its hash for a rebuild, and what its word means. As a struct of the key, the hash and an enum, it would
/// be eight bytes larger.
#[derive(Clone)]
pub(super) enum Entry<K> {
    Word(K, u32, Arc<Plan>),
    Sliding(K, u32, Arc<Sliding>),
    /// A key of any shape that has a gate, or remembers use under an earlier quota.
    Recorded(K, u32, Arc<Record>),
}

/// In this order, the plan and the ring's head are on the same cache line.
#[repr(C)]
pub(super) struct Sliding {
    pub(super) plan: Arc<Plan>,
    pub(super) ring: Ring,
}

/// All that a key can need beside its word.
pub(super) struct Record {
    pub(super) plan: Arc<Plan>,
    pub(super) memory: Memory,
    pub(super) spill: Spill,
    pub(super) gate: SharedGate,
    pub(super) ring: Option<Box<Ring>>,
}

impl<K> Entry<K> {
    #[inline(always)]
    pub(super) fn key(&self) -> &K {
        let (Self::Word(key, ..) | Self::Sliding(key, ..) | Self::Recorded(key, ..)) = self;
        key
    }

    #[inline(always)]
    pub(super) fn hash(&self) -> u32 {
        let (Self::Word(_, hash, _) | Self::Sliding(_, hash, _) | Self::Recorded(_, hash, _)) =
            self;
        *hash
    }
}

impl<K> Entries<K> {
    pub(super) fn with_slots(slots: usize) -> Self {
        let slot = |_| Slot { word: AtomicU64::new(GONE), entry: OnceLock::new() };
        Self { slots: (0..slots).map(slot).collect(), tags: (0..slots).map(|_| 0.into()).collect() }
    }

    pub(super) fn slots(&self) -> usize {
        self.slots.len()
    }

    /// The entry of a key that has not gone, and its word.
    #[inline(always)]
    pub(super) fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<(&Entry<K>, &AtomicU64)>
    where
        K: Borrow<Q>,
    {
        let mut index = home(hash, self.tags.len());
        loop {
            match self.tags.get(index)?.load(Relaxed) {
                0 => return None,
                found if found == tag(hash as u32) => {
                    let Slot { word, entry } = self.slots.get(index)?;
                    let entry = entry.get()?;
                    if entry.key().borrow() == key && word.load(Acquire) != GONE {
                        return Some((entry, word));
                    }
                }
                _ => {}
            }
            index = after(index, self.tags.len());
        }
    }

    /// Starts to bring the slot where `hash` belongs into the cache.
    #[inline(always)]
    pub(super) fn touch(&self, hash: u64) {
        let index = home(hash, self.slots());
        let is_used = self.slots.get(index).map(|slot| slot.entry.get().is_some());
        std::hint::black_box((is_used, self.tags.get(index).map(|tag| tag.load(Relaxed))));
    }

    /// Adds a key that is not in the table. It also says how many slots that used up, of which at least one must be
    /// left.
    pub(super) fn insert(&self, entry: Entry<K>, word: u64) -> (&AtomicU64, u32) {
        let mut index = home(entry.hash().into(), self.slots());
        let mut alike = 0;
        while let found @ 1.. = self.tags[index].load(Relaxed) {
            alike += u32::from(
                found == tag(entry.hash()) && self.slots[index].word.load(Relaxed) == GONE,
            );
            index = after(index, self.slots());
        }
        self.tags[index].store(tag(entry.hash()), Relaxed);
        let slot = &self.slots[index];
        slot.entry.get_or_init(|| entry);
        slot.word.store(word, Release);
        // A key that changes its quota again and again leaves a long run of slots behind, which slows
        // every search there. Charging for that brings the next rebuild closer.
        (&slot.word, 1 + alike / 16)
    }

    /// Every entry that has not gone, with its word, starting from where `hash` belongs.
    pub(super) fn iter(&self, hash: u64) -> impl Iterator<Item = (&Entry<K>, &AtomicU64)> {
        self.iter_with_slots(hash).map(|(_, entry)| entry)
    }

    /// [`iter`](Self::iter) with the index of each slot.
    pub(super) fn iter_with_slots(
        &self,
        hash: u64,
    ) -> impl Iterator<Item = (usize, (&Entry<K>, &AtomicU64))> {
        let first = home(hash, self.slots());
        (first..self.slots()).chain(0..first).filter_map(|index| {
            let slot = Some(&self.slots[index]).filter(|slot| slot.word.load(Acquire) != GONE)?;
            Some((index, (slot.entry.get()?, &slot.word)))
        })
    }

    /// The least hash that belongs in a slot. Unlike the index, it names about the same keys in a table of any size.
    pub(super) fn hash_at(&self, slot: usize) -> u32 {
        ((slot as u64) << 32).div_ceil(self.slots().max(1) as u64) as u32
    }
}

/// It is the hash's lowest bits, which have the least to do with its place.
#[inline(always)]
fn tag(hash: u32) -> u8 {
    (hash as u8).max(1)
}
