//! The table for any key on any plan. Any thread can search it while one adds to it.
//!
//! Each slot has a word and an [`Entry`], and a search goes from slot to slot until it finds an empty one. An entry
//! is written once, so a reader never sees it change. A key that leaves keeps its slot, with a word that says it has
//! [`GONE`], until the table is replaced.

use super::plan::Plan;
use super::probe::{after, from_home, home};
use crate::bucket::word::GONE;
use crate::bucket::{Memory, Ring, SharedGate, Spill};
use crate::sync::AtomicU64;
use std::borrow::Borrow;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

/// Clones share their slots.
#[derive(Clone)]
pub(super) struct Entries<K>(Arc<[Slot<K>]>);

struct Slot<K> {
    /// First written with `Release` after the entry, and read with `Acquire`.
    word: AtomicU64,
    entry: OnceLock<Entry<K>>,
}

/// A key, the low half of its hash, and what its word means. As a struct of the key, the hash and an enum, it would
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
        Self((0..slots).map(slot).collect())
    }

    pub(super) fn slots(&self) -> usize {
        self.0.len()
    }

    /// The entry of a key that has not gone, and its word.
    #[inline(always)]
    pub(super) fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<(&Entry<K>, &AtomicU64)>
    where
        K: Borrow<Q>,
    {
        let slots = &*self.0;
        let mut index = home(hash, slots.len());
        loop {
            let Slot { word, entry } = slots.get(index)?;
            let entry = entry.get()?;
            let is_key = entry.hash() == hash as u32 && entry.key().borrow() == key;
            if is_key && word.load(Acquire) != GONE {
                return Some((entry, word));
            }
            index = after(index, slots.len());
        }
    }

    /// Starts to bring the slots where `hash` belongs into the cache.
    #[inline(always)]
    pub(super) fn touch(&self, hash: u64) {
        let first = home(hash, self.slots());
        let is_used =
            |index| self.0.get(index).is_some_and(|it: &Slot<K>| it.entry.get().is_some());
        std::hint::black_box(is_used(first) ^ is_used(first + 1));
    }

    /// Adds a key that is not in the table. It also says how many slots that used up, of which at least one must be
    /// left.
    pub(super) fn insert(&self, entry: Entry<K>, word: u64) -> (&AtomicU64, u32) {
        let mut gone = 0;
        let slot = from_home(&self.0, entry.hash().into()).find(|slot| {
            gone += u32::from(slot.word.load(Relaxed) == GONE);
            slot.entry.get().is_none()
        });
        let slot = slot.expect("room was made");
        slot.entry.get_or_init(|| entry);
        slot.word.store(word, Release);
        // A key that changes its quota again and again leaves a long run of slots behind, which slows
        // every search there. Charging for that brings the next rebuild closer.
        (&slot.word, 1 + gone / 16)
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
            let slot = Some(&self.0[index]).filter(|slot| slot.word.load(Acquire) != GONE)?;
            Some((index, (slot.entry.get()?, &slot.word)))
        })
    }

    /// The least hash that belongs in a slot. Unlike the index, it names about the same keys in a table of any size.
    pub(super) fn hash_at(&self, slot: usize) -> u32 {
        ((slot as u64) << 32).div_ceil(self.slots().max(1) as u64) as u32
    }
}
