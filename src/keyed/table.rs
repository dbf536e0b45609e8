//! One shard's words. Takers share a table under its read lock; whatever moves or drops a word has
//! the write lock, so no take can land on a word that is gone. The lock also orders every access.

use crate::Quota;
use crate::level::Level;
use crate::scale::Scale;
use crate::sync::AtomicU64;
use crate::word;
use ahash::RandomState;
use hashbrown::HashTable;
use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

const OVERFLOW_WORDS: usize = if cfg!(atomic_limiter_loom) { 1 } else { 512 };

/// Below this size a table grows without a sweep, so that a modest set of busy keys is not dropped
/// and stored again each time that it refills.
const SMALL: usize = 200;

pub(super) struct Table<K> {
    words: HashTable<(K, AtomicU64)>,
    pub(super) scale: Scale,
    /// Keys with a quota of their own.
    own: HashTable<(K, AtomicU64, Scale, Quota)>,
    /// Shared by keys that found no room. Empty while all of them would be full.
    overflow: Box<[u64]>,
}

impl<K: Hash + Eq> Table<K> {
    pub(super) fn new(scale: Scale) -> Self {
        Self { words: HashTable::new(), scale, own: HashTable::new(), overflow: Box::default() }
    }

    #[inline(always)]
    pub(super) fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<(&AtomicU64, &Scale)>
    where
        K: Borrow<Q>,
    {
        // In a large table a lookup misses the cache twice in a row: on the control bytes, then on
        // the entry. Touching the entry's likely place first lets the two misses overlap.
        if self.words.len() > SMALL {
            let home = self.words.get_bucket(hash as usize & (self.words.num_buckets() - 1));
            std::hint::black_box(home.map(|(_, word)| word.load(Relaxed)));
        }
        match self.words.find(hash, |entry| entry.0.borrow() == key) {
            Some((_, word)) => Some((word, &self.scale)),
            None => self
                .own
                .find(hash, |entry| entry.0.borrow() == key)
                .map(|(_, word, scale, _)| (word, scale)),
        }
    }

    pub(super) fn own_quota<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Quota>
    where
        K: Borrow<Q>,
    {
        self.own.find(hash, |entry| entry.0.borrow() == key).map(|entry| entry.3)
    }

    /// The level of a key that is not held. It may have taken from its overflow word, so it starts
    /// from there.
    pub(super) fn newcomer(&self, hash: u64, elapsed: u64) -> Level {
        let Some(shared) = self.overflow.get(overflow_index(hash)) else {
            return Level::full(self.scale, elapsed);
        };
        let level = word::unpack_anyway(*shared, self.scale, elapsed);
        level.owing(level.missing())
    }

    pub(super) fn set_overflow(&mut self, hash: u64, level: &Level) {
        if self.overflow.is_empty() {
            self.overflow = vec![word::pack(&level.owing(0)); OVERFLOW_WORDS].into();
        }
        self.overflow[overflow_index(hash)] = word::pack(level);
    }

    pub(super) fn insert(
        &mut self,
        hash: u64,
        key: K,
        level: &Level,
        own: Option<Quota>,
        hasher: &RandomState,
    ) {
        let word = AtomicU64::new(word::pack(level));
        if let Some(quota) = own {
            self.own.insert_unique(hash, (key, word, level.scale, quota), |entry| {
                hasher.hash_one(&entry.0)
            });
        } else {
            self.words.insert_unique(hash, (key, word), |entry| hasher.hash_one(&entry.0));
        }
    }

    pub(super) fn remove<Q: Eq + ?Sized>(
        &mut self,
        hash: u64,
        key: &Q,
        elapsed: u64,
    ) -> Option<Level>
    where
        K: Borrow<Q>,
    {
        if let Ok(entry) = self.words.find_entry(hash, |entry| entry.0.borrow() == key) {
            return Some(word::unpack_anyway(
                entry.remove().0.1.load(Relaxed),
                self.scale,
                elapsed,
            ));
        }
        let (_, word, scale, _) =
            self.own.find_entry(hash, |entry| entry.0.borrow() == key).ok()?.remove().0;
        Some(word::unpack_anyway(word.load(Relaxed), scale, elapsed))
    }

    /// Moves every word on the common quota to `scale`, each key's through `convert`.
    pub(super) fn rescale(
        &mut self,
        scale: Scale,
        elapsed: u64,
        mut convert: impl FnMut(&K, Level) -> Level,
    ) {
        for (key, word) in &self.words {
            word.store(
                word::pack(&convert(
                    key,
                    word::unpack_anyway(word.load(Relaxed), self.scale, elapsed),
                )),
                Relaxed,
            );
        }
        for word in &mut self.overflow {
            *word = word::pack(&word::unpack_anyway(*word, self.scale, elapsed).rescale(scale));
        }
        self.scale = scale;
    }

    /// Before the table would grow, drops what has refilled. Returns how many keys that was.
    pub(super) fn make_room(&mut self, elapsed: u64, hasher: &RandomState) -> usize {
        if self.words.len() < self.words.capacity() || self.words.len() < SMALL {
            return 0;
        }
        let dropped = self.drop_full(elapsed);
        // A new table has no tombstones and is no larger than need be. The spare eighth keeps the
        // cost of sweeping constant for each new key.
        let room = self.words.len() + self.words.len() / 8;
        for entry in std::mem::replace(&mut self.words, HashTable::with_capacity(room)) {
            self.words
                .insert_unique(hasher.hash_one(&entry.0), entry, |entry| hasher.hash_one(&entry.0));
        }
        dropped
    }

    /// Drops what had refilled by `elapsed` and returns spare memory. Returns the keys dropped.
    pub(super) fn sweep(&mut self, elapsed: u64, hasher: &RandomState) -> usize {
        let dropped = self.drop_full(elapsed);
        self.words.shrink_to(self.words.len() * 2, |entry| hasher.hash_one(&entry.0));
        self.own.shrink_to(self.own.len() * 2, |entry| hasher.hash_one(&entry.0));
        if self.overflow.iter().all(|word| is_full(*word, self.scale, elapsed)) {
            self.overflow = Box::default();
        }
        dropped
    }

    fn drop_full(&mut self, elapsed: u64) -> usize {
        let (before, scale) = (self.words.len(), self.scale);
        self.words.retain(|(_, word)| !is_full(word.load(Relaxed), scale, elapsed));
        before - self.words.len()
    }
}

/// Uses bits of the hash that neither the shard nor the table does.
fn overflow_index(hash: u64) -> usize {
    (hash >> 40) as usize % OVERFLOW_WORDS
}

#[inline]
fn is_full(word: u64, scale: Scale, elapsed: u64) -> bool {
    word::unpack(word, scale, elapsed).is_some_and(|level| level.owed <= 0)
}
