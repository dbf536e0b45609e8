//! A key as the tables search for it.

use super::number::KeyNumber;
use super::schedule::SHARDS;
use ahash::RandomState;
use std::hash::Hash;

/// What a key must be. A rebuild clones it, and any thread may drop it later.
pub(crate) trait Storable: Hash + Eq + Clone + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Storable for K {}

pub(super) struct Probe<'a, Q: ?Sized> {
    pub(super) key: &'a Q,
    pub(super) number: Option<KeyNumber>,
    /// The high half picks the shard, and the low half the place in a table.
    pub(super) hash: u64,
}

impl<'a, Q: ToOwned<Owned: 'static> + ?Sized> Probe<'a, Q> {
    #[inline(always)]
    pub(super) fn new(key: &'a Q, hasher: &RandomState) -> Self
    where
        Q: Hash,
    {
        let number = KeyNumber::of(key);
        let hash = match number {
            Some(number) => number.hash(hasher),
            None => hasher.hash_one(key),
        };
        Self { key, number, hash }
    }

    /// `hash` is that of an earlier probe for the same key.
    #[inline(always)]
    pub(super) fn hashed(key: &'a Q, hash: u64) -> Self {
        Self { key, number: KeyNumber::of(key), hash }
    }
}

impl<Q: ?Sized> Probe<'_, Q> {
    #[inline(always)]
    pub(super) fn shard(&self) -> usize {
        shard_of(self.hash)
    }
}

impl<Q: ?Sized> Clone for Probe<'_, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Q: ?Sized> Copy for Probe<'_, Q> {}

#[inline(always)]
pub(super) fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

/// Where a search starts among so many places. This scales the hash's low half to their number.
#[inline(always)]
pub(super) fn home(hash: u64, places: usize) -> usize {
    ((u64::from(hash as u32) * places as u64) >> 32) as usize
}

/// The place after this one, in a circle of so many.
#[inline(always)]
pub(super) fn after(place: usize, places: usize) -> usize {
    if place + 1 == places { 0 } else { place + 1 }
}

/// All the places, from where a search for `hash` starts.
pub(super) fn from_home<T>(places: &[T], hash: u64) -> impl Iterator<Item = &T> {
    let (before, rest) = places.split_at(home(hash, places.len()));
    rest.iter().chain(before)
}
