//! One shard's words. Takers share a table under its read lock. Whatever moves or drops a word has
//! the write lock, so no take can land on a word that is gone. The lock also orders every access.

use super::class::{Class, Plan};
use crate::bucket::{Level, Scale, Terms, word};
use crate::sync::AtomicU64;
use ahash::RandomState;
use hashbrown::HashTable;
use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const OVERFLOW_BUCKETS: usize = if cfg!(atomic_limiter_loom) { 1 } else { 512 };

/// Below this size a table grows without a sweep, so that a modest set of busy keys is not dropped
/// and stored again each time that it refills.
const SMALL: usize = 200;

pub(super) struct Table<K> {
    /// Keys on the common quota that remember no other. They need nothing but a word.
    plain: HashTable<(K, AtomicU64)>,
    /// The common quota's scale, kept here to save a take from following a pointer.
    scale: Scale,
    common: Arc<Class>,
    /// Keys with a quota of their own, on a plan, or that remember a larger burst.
    classed: HashTable<(K, Classed)>,
    /// Buckets shared by the keys of a group that found no room.
    overflow: HashMap<(usize, usize), Classed, RandomState>,
}

struct Classed {
    word: AtomicU64,
    class: Arc<Class>,
}

impl<K: Hash + Eq> Table<K> {
    pub(super) fn new(common: Arc<Class>, hasher: RandomState) -> Self {
        Self {
            plain: HashTable::new(),
            scale: common.terms.scale,
            common,
            classed: HashTable::new(),
            overflow: HashMap::with_hasher(hasher),
        }
    }

    /// The class of a new key on this plan, or on none.
    #[inline]
    pub(super) fn class_of<'a>(&'a self, plan: Option<Plan<'a>>) -> &'a Arc<Class> {
        plan.and_then(|plan| plan.class).unwrap_or(&self.common)
    }

    pub(super) fn is_common(&self, class: &Arc<Class>) -> bool {
        Arc::ptr_eq(class, &self.common)
    }

    /// The key's word, if it is held, and if it is on `plan` where one is given.
    #[inline(always)]
    pub(super) fn find<Q: Eq + ?Sized>(
        &self,
        hash: u64,
        key: &Q,
        plan: Option<Plan<'_>>,
    ) -> Option<(&AtomicU64, &Scale)>
    where
        K: Borrow<Q>,
    {
        if plan.is_none_or(|plan| plan.class.is_none()) {
            // In a large table a lookup misses the cache twice in a row: on the control bytes, then
            // on the entry. Touching the entry's likely place first lets the two misses overlap.
            if self.plain.len() > SMALL {
                let home = self.plain.get_bucket(hash as usize & (self.plain.num_buckets() - 1));
                std::hint::black_box(home.map(|(_, word)| word.load(Relaxed)));
            }
            if let Some((_, word)) = self.plain.find(hash, |entry| entry.0.borrow() == key) {
                return Some((word, &self.scale));
            }
        }
        let (_, found) = self.classed.find(hash, |entry| entry.0.borrow() == key)?;
        (plan.is_none() || found.class.follows(self.class_of(plan)))
            .then_some((&found.word, &found.class.terms.scale))
    }

    /// The level and the class of a key that is held.
    pub(super) fn get<Q: Eq + ?Sized>(
        &self,
        hash: u64,
        key: &Q,
        elapsed: u64,
    ) -> Option<(Level, &Arc<Class>)>
    where
        K: Borrow<Q>,
    {
        if let Some((_, word)) = self.plain.find(hash, |entry| entry.0.borrow() == key) {
            return Some((
                word::unpack_anyway(word.load(Relaxed), self.scale, elapsed),
                &self.common,
            ));
        }
        let (_, found) = self.classed.find(hash, |entry| entry.0.borrow() == key)?;
        Some((found.level(elapsed), &found.class))
    }

    /// The level and the class of a key that is not held, and would be of `class`. It may have taken
    /// from its overflow bucket, so it starts from there.
    pub(super) fn newcomer<'a>(
        &'a self,
        hash: u64,
        class: &'a Arc<Class>,
        elapsed: u64,
    ) -> (Level, &'a Arc<Class>) {
        match self.overflow.get(&overflow_key(hash, class)) {
            Some(shared) => (shared.level(elapsed), &shared.class),
            None => (Level::full(class.terms.scale, elapsed), class),
        }
    }

    pub(super) fn set_overflow(&mut self, hash: u64, level: &Level, class: Arc<Class>) {
        self.overflow.insert(overflow_key(hash, &class), Classed::new(level, class));
    }

    /// Stores a key that is not held, under `class` or else the common quota. The caller counts it
    /// in its group.
    pub(super) fn insert(&mut self, hash: u64, key: K, level: &Level, class: Option<Arc<Class>>) {
        let (hasher, elapsed) = (self.overflow.hasher(), level.elapsed);
        match class.filter(|class| !is_same(class, &class.terms, &self.common)) {
            Some(class) => {
                make_room(&mut self.classed, hasher, |classed| drop_as_new(classed, elapsed));
                let entry = (key, Classed::new(level, class));
                self.classed.insert_unique(hash, entry, |entry| hasher.hash_one(&entry.0));
            }
            None => {
                make_room(&mut self.plain, hasher, |plain| drop_full(plain, &self.common, elapsed));
                let entry = (key, AtomicU64::new(word::pack(level)));
                self.plain.insert_unique(hash, entry, |entry| hasher.hash_one(&entry.0));
            }
        }
    }

    fn remove<Q: Eq + ?Sized>(&mut self, hash: u64, key: &Q) -> Option<K>
    where
        K: Borrow<Q>,
    {
        match self.plain.find_entry(hash, |entry| entry.0.borrow() == key) {
            Ok(entry) => Some(entry.remove().0.0),
            Err(_) => {
                let entry = self.classed.find_entry(hash, |entry| entry.0.borrow() == key).ok()?;
                Some(entry.remove().0.0)
            }
        }
    }

    /// Puts one key under `to`, if it is held or `to` is its own quota. `change` is as for
    /// [`change_classes`](Self::change_classes), less the key.
    pub(super) fn change_key<Q: Eq + ToOwned<Owned = K> + ?Sized>(
        &mut self,
        (hash, key): (u64, &Q),
        to: &Arc<Class>,
        elapsed: u64,
        change: impl FnOnce(Level, &Terms, &Terms) -> (Level, Terms),
    ) where
        K: Borrow<Q>,
    {
        let held = self.get(hash, key, elapsed);
        let (level, from) = match held {
            Some((_, from)) if from.follows(to) => return,
            Some(held) => held,
            None if to.is_own => self.newcomer(hash, &self.common, elapsed),
            None => return,
        };
        let (level, terms) = change(level, &from.terms, &to.terms);
        from.group.held.fetch_sub(held.is_some().into(), Relaxed);
        to.group.held.fetch_add(1, Relaxed);
        let key = self.remove(hash, key).unwrap_or_else(|| key.to_owned());
        self.insert(hash, key, &level, Some(share(&mut to.clone(), terms, to)));
    }

    /// Makes a key forget any larger burst that it had.
    pub(super) fn forget<Q: Eq + ?Sized>(&mut self, hash: u64, key: &Q)
    where
        K: Borrow<Q>,
    {
        if let Some((_, found)) = self.classed.find_mut(hash, |entry| entry.0.borrow() == key) {
            let class = &found.class;
            found.class = share(&mut class.clone(), class.terms.forgetting(), class);
        }
    }

    /// Changes the common quota. `change` is as for [`change_classes`](Self::change_classes).
    pub(super) fn change_common(
        &mut self,
        common: &Arc<Class>,
        elapsed: u64,
        mut change: impl FnMut(Option<&K>, Level, &Terms, &Terms) -> (Level, Terms),
    ) {
        let follows_common = |class: &Class| class.is_in(&common.group) && !class.is_own;
        self.change_classes(elapsed, |class| follows_common(class).then_some(common), &mut change);
        let old = std::mem::replace(&mut self.common, common.clone());
        self.scale = common.terms.scale;

        // A key that must remember the old burst leaves the plain table.
        let mut classes = Vec::new();
        let mut latest = common.clone();
        let leaving = self.plain.extract_if(|(key, word)| {
            let level = word::unpack_anyway(word.load(Relaxed), old.terms.scale, elapsed);
            let (level, terms) = change(Some(key), level, &old.terms, &common.terms);
            word.store(word::pack(&level), Relaxed);
            let leaves = terms != common.terms;
            classes.extend(leaves.then(|| share(&mut latest, terms, common)));
            leaves
        });
        let hasher = self.overflow.hasher();
        for ((key, word), class) in leaving.collect::<Vec<_>>().into_iter().zip(classes) {
            let (hash, entry) = (hasher.hash_one(&key), (key, Classed { word, class }));
            self.classed.insert_unique(hash, entry, |entry| hasher.hash_one(&entry.0));
        }
    }

    /// Moves each bucket that has a class to the one that `target` gives for it, in the same group.
    /// `change` gets the key if it has one, the level, and the old and new terms.
    pub(super) fn change_classes<'a>(
        &mut self,
        elapsed: u64,
        target: impl Fn(&Class) -> Option<&'a Arc<Class>>,
        mut change: impl FnMut(Option<&K>, Level, &Terms, &Terms) -> (Level, Terms),
    ) {
        let keyed = self.classed.iter_mut().map(|(key, bucket)| (Some(&*key), bucket));
        let mut latest = self.common.clone();
        for (key, bucket) in keyed.chain(self.overflow.values_mut().map(|bucket| (None, bucket))) {
            if let Some(to) = target(&bucket.class).filter(|to| !bucket.class.follows(to)) {
                let (level, terms) =
                    change(key, bucket.level(elapsed), &bucket.class.terms, &to.terms);
                *bucket = Classed::new(&level, share(&mut latest, terms, to));
            }
        }
    }

    /// Drops the keys that were as new at `elapsed`, and returns spare memory.
    pub(super) fn sweep(&mut self, elapsed: u64) {
        drop_full(&mut self.plain, &self.common, elapsed);
        drop_as_new(&mut self.classed, elapsed);
        self.overflow.retain(|_, shared| !shared.is_as_new(elapsed));
        self.overflow.shrink_to(self.overflow.len() * 2);
        let hasher = self.overflow.hasher();
        self.plain.shrink_to(self.plain.len() * 2, |entry| hasher.hash_one(&entry.0));
        self.classed.shrink_to(self.classed.len() * 2, |entry| hasher.hash_one(&entry.0));
    }
}

impl Classed {
    fn new(level: &Level, class: Arc<Class>) -> Self {
        Self { word: AtomicU64::new(word::pack(level)), class }
    }

    fn level(&self, elapsed: u64) -> Level {
        word::unpack_anyway(self.word.load(Relaxed), self.class.terms.scale, elapsed)
    }

    fn is_as_new(&self, elapsed: u64) -> bool {
        let terms = &self.class.terms;
        word::unpack(self.word.load(Relaxed), terms.scale, elapsed)
            .is_some_and(|level| terms.is_as_new(&level))
    }
}

/// Whether `class` with these terms would be no different from `other`.
fn is_same(class: &Class, terms: &Terms, other: &Class) -> bool {
    class.is_in(&other.group) && class.is_own == other.is_own && *terms == other.terms
}

/// The class `like`, with these terms. Most keys of one change end with the same ones, so this
/// makes a new class only if neither `like` nor the `latest` that it made will do.
fn share(latest: &mut Arc<Class>, terms: Terms, like: &Arc<Class>) -> Arc<Class> {
    if terms == like.terms {
        return like.clone();
    }
    if !is_same(like, &terms, latest) {
        *latest = Arc::new(like.with_terms(terms));
    }
    latest.clone()
}

/// Uses bits of the hash that neither the shard nor the table does.
fn overflow_key(hash: u64, class: &Class) -> (usize, usize) {
    (Arc::as_ptr(&class.group).addr(), (hash >> 40) as usize % OVERFLOW_BUCKETS)
}

/// Before `table` would grow, runs `sweep` on it.
fn make_room<K: Hash, V>(
    table: &mut HashTable<(K, V)>,
    hasher: &RandomState,
    sweep: impl FnOnce(&mut HashTable<(K, V)>),
) {
    if table.len() < table.capacity() || table.len() < SMALL {
        return;
    }
    sweep(table);
    // A new table has no tombstones and is no larger than need be. The spare eighth keeps the cost
    // of sweeping constant for each new key.
    let room = table.len() + table.len() / 8;
    for entry in std::mem::replace(table, HashTable::with_capacity(room)) {
        table.insert_unique(hasher.hash_one(&entry.0), entry, |entry| hasher.hash_one(&entry.0));
    }
}

fn drop_full<K>(plain: &mut HashTable<(K, AtomicU64)>, common: &Class, elapsed: u64) {
    let (before, scale) = (plain.len(), common.terms.scale);
    plain.retain(|(_, word)| {
        word::unpack(word.load(Relaxed), scale, elapsed).is_none_or(|level| level.owed > 0)
    });
    if plain.len() < before {
        common.group.held.fetch_sub((before - plain.len()) as u64, Relaxed);
    }
}

fn drop_as_new<K>(classed: &mut HashTable<(K, Classed)>, elapsed: u64) {
    let dropped =
        classed.extract_if(|(_, bucket)| !bucket.class.is_own && bucket.is_as_new(elapsed));
    for (_, bucket) in dropped {
        bucket.class.group.held.fetch_sub(1, Relaxed);
    }
}
