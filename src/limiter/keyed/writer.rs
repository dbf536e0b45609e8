//! Adding, moving and dropping the keys of one shard, under its lock.
//!
//! Takers do not hold that lock, so any word can change at any time. A key is dropped only by a swap
//! from the very word that was judged. To change its class, the writer removes it, reads the clock,
//! and stores it again. A taker who comes in between finds no key, and waits for the lock.

use super::class::{Class, Plan};
use super::schedule::ROUND;
use super::shard::{Held, Record, Shard, Sliding, WriterState};
use super::table::slots_for;
use super::words::{Storable, Words};
use crate::bucket::{
    Contents, History, Level, Memory, Progress, Ring, SharedGate, Spill, Terms, word,
};
use crate::clock::Stopwatch;
use crate::sync::{Guard, MutexGuard};
use ahash::RandomState;
use std::borrow::Borrow;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Below this many slots a table grows eightfold with no sweep, so that a modest set of busy keys is
/// not dropped and stored again each time that it refills.
const SMALL: usize = 128;

/// A key that has a class can take 200 ns to judge, so sweeping millions each round would leave no time for
/// takes. A sweep of one table stops after this many keys, or sooner if it finds that so many must stay.
const MOST_SWEPT: usize = 8_192;
const MOST_KEPT: usize = 512;

/// The slots of a new table, from how many keys it is for and how many slots the old one had.
type Size = fn(usize, usize) -> usize;

const ROOMY: Size = |keys, old_slots| slots_for(keys).max(SMALL.min(8 * old_slots));

/// A ring takes 200 bytes, and this keeps such a key under 256 with its slot.
const TIGHT: Size = |keys, _| keys * 8 / 5 + 3;

pub(super) struct Writer<'g, K> {
    pub(super) shard: &'g Shard<K>,
    pub(super) state: MutexGuard<'g, WriterState>,
    pub(super) guard: &'g Guard,
    pub(super) hasher: &'g RandomState,
    pub(super) stopwatch: &'g Stopwatch,
    /// Whether a table was replaced, which leaves the old one to be freed.
    pub(super) has_retired: Cell<bool>,
}

impl<'g, K: Storable> Writer<'g, K> {
    /// The class of a new key on this plan, or on none.
    pub(super) fn class_of<'a>(&'a self, plan: Option<Plan<'a>>) -> &'a Arc<Class> {
        plan.and_then(|plan| plan.class).unwrap_or(&self.state.common)
    }

    pub(super) fn get<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Held<'g, K>>
    where
        K: Borrow<Q>,
    {
        self.shard.find(self.guard, hash, key)
    }

    /// The plain keys, starting from where `hash` belongs.
    pub(super) fn plain_keys(&self, hash: u64) -> impl Iterator<Item = Held<'g, K>> + use<'g, K> {
        self.shard.plain.current(self.guard).into_iter().flat_map(move |version| {
            version.table.entries(hash).map(|entry| Held::plain(entry, &version.common))
        })
    }

    /// The keys that have a class but no quota of their own, starting from where `hash` belongs.
    pub(super) fn classed_keys(&self, hash: u64) -> impl Iterator<Item = Held<'g, K>> + use<'g, K> {
        let classed = self.shard.classed.current(self.guard).into_iter();
        let sliding = self.shard.sliding.current(self.guard).into_iter();
        let sliding = sliding.flat_map(move |it| it.table.entries(hash).map(Held::sliding));
        let classed = classed.flat_map(move |it| it.table.entries(hash).map(Held::classed));
        let others = sliding.chain(self.recorded_keys(hash));
        classed.chain(others.filter(|held| !held.class.is_own))
    }

    fn recorded_keys(&self, hash: u64) -> impl Iterator<Item = Held<'g, K>> + use<'g, K> {
        let recorded = self.shard.recorded.current(self.guard).into_iter();
        recorded.flat_map(move |it| it.table.entries(hash).map(Held::recorded))
    }

    /// Every key of the shard.
    pub(super) fn keys(&self) -> impl Iterator<Item = Held<'g, K>> + use<'g, K> {
        let classed = [false, true].map(|is_own| self.classed(is_own).current(self.guard));
        let classed = classed.into_iter().flatten().flat_map(|it| it.table.entries(0));
        let sliding = self.shard.sliding.current(self.guard).into_iter();
        let sliding = sliding.flat_map(|it| it.table.entries(0));
        let others = sliding.map(Held::sliding).chain(self.recorded_keys(0));
        self.plain_keys(0).chain(classed.map(Held::classed)).chain(others)
    }

    /// Stores a key that is not held, with all that it remembers. Its table grows once, for so many keys
    /// `to_come`, since most keys of one change end up in the same one. The caller counts it in its group.
    #[inline(always)]
    pub(super) fn store(
        &self,
        (hash, key): (u64, K),
        contents: Contents,
        class: &Arc<Class>,
        to_come: usize,
    ) {
        if contents.fits_a_word() {
            self.make_room_for(class, to_come, contents.level.elapsed);
            self.insert((hash, key), &contents.level, contents.history.as_ref(), class);
        } else {
            self.store_with_record((hash, key), contents, class, to_come);
        }
    }

    fn store_with_record(
        &self,
        (hash, key): (u64, K),
        contents: Contents,
        class: &Arc<Class>,
        to_come: usize,
    ) {
        let Contents { level, history, gate, past } = contents;
        let sweep = || self.sweep_classed(level.elapsed);
        self.make_room(&self.shard.recorded, (to_come, ROOMY), sweep, || ());
        let ring = class.terms.has_ring().then(|| Ring::holding(&level, history.as_ref()));
        let word = ring.as_ref().map_or_else(|| word::pack(&level), |(_, word)| *word);
        let record = Record {
            class: class.clone(),
            memory: Memory::new(past, Progress::fresh(&level)),
            spill: Spill::new(&level),
            gate: SharedGate::new(gate),
            ring: ring.map(|(ring, _)| Box::new(ring)),
        };
        self.shard.recorded.insert(self.guard, hash, key, Arc::new(record), word);
    }

    /// [`store`](Self::store) for a key that needs no record, and whose table has room.
    fn insert(
        &self,
        (hash, key): (u64, K),
        level: &Level,
        history: Option<&History>,
        class: &Arc<Class>,
    ) {
        if self.is_plain(class) {
            self.shard.plain.insert(self.guard, hash, key, (), word::pack(level));
        } else if class.terms.has_ring() {
            let (ring, word) = Ring::holding(level, history);
            let sliding = Arc::new(Sliding { class: class.clone(), ring });
            self.shard.sliding.insert(self.guard, hash, key, sliding, word);
        } else {
            let words = self.classed(class.is_own);
            words.insert(self.guard, hash, key, class.clone(), word::pack(level));
        }
    }

    /// If the table for keys of this class is full, sweeps it and makes room for `more` of them.
    pub(super) fn make_room_for(&self, class: &Class, more: usize, elapsed: u64) {
        let sweep = || self.sweep_classed(elapsed);
        if self.is_plain(class) {
            let common = || self.state.common.clone();
            self.make_room(&self.shard.plain, (more, ROOMY), || self.sweep_plain(elapsed), common);
        } else if class.terms.has_ring() {
            self.make_room(&self.shard.sliding, (more, TIGHT), sweep, || ());
        } else {
            self.make_room(self.classed(class.is_own), (more, ROOMY), sweep, || ());
        }
    }

    /// Puts one key under `to`, if it is held or `to` is its own quota.
    pub(super) fn change_key<Q: Eq + ToOwned<Owned = K> + ?Sized>(
        &self,
        (hash, key): (u64, &Q),
        to: &Arc<Class>,
    ) where
        K: Borrow<Q>,
    {
        let held = self.get(hash, key);
        if held.as_ref().map_or(!to.is_own, |held| held.class.follows(to)) {
            return;
        }
        let key = key.to_owned();
        let from = held.as_ref().map_or(&self.state.common, |held| held.class);
        let contents = match &held {
            Some(held) => self.take_out(held),
            None => self.stopwatch.full(from.terms.scale).into(),
        };
        let contents = self.change(contents, &from.terms, &to.terms);
        from.group.held.fetch_sub(held.is_some().into(), Relaxed);
        to.group.held.fetch_add(1, Relaxed);
        from.group.own.fetch_sub(from.is_own.into(), Relaxed);
        to.group.own.fetch_add(to.is_own.into(), Relaxed);
        let class = Class::shared(&mut to.clone(), from.terms.next(&to.terms), to);
        self.store((hash, key), contents, &class, 1);
    }

    /// Makes a key forget its past, and a calendar window that is ahead of the date. One that is
    /// switched off is filled too, since no refund reaches its word.
    pub(super) fn forget<Q: Eq + ?Sized>(&self, hash: u64, key: &Q)
    where
        K: Borrow<Q>,
    {
        let Some(held) = self.get(hash, key) else { return };
        let terms = held.class.terms.reset();
        if terms == held.class.terms && held.record.is_none() && !terms.quota.is_unlimited() {
            return;
        }
        self.reclassify((hash, &held), terms, |Contents { level, history, gate, .. }| {
            let full = self.stopwatch.full(terms.scale);
            if terms.quota.is_unlimited() {
                return Contents { gate, ..full.into() };
            }
            Contents { history, gate, ..full.owing(level.missing() as i64).into() }
        });
    }

    /// Stores a key again under other `terms`, which have the same scale.
    pub(super) fn reclassify(
        &self,
        (hash, held): (u64, &Held<'_, K>),
        terms: Terms,
        adjust: impl FnOnce(Contents) -> Contents,
    ) {
        let key = held.key.clone();
        let class = Class::shared(&mut held.class.clone(), terms, held.class);
        self.store((hash, key), adjust(self.take_out(held)), &class, 1);
    }

    /// Moves each key that has no quota of its own to the class that `target` gives for it, which
    /// must be in the same group.
    pub(super) fn change_classes<'a>(&mut self, target: impl Fn(&Class) -> Option<&'a Arc<Class>>) {
        let new_class = |class: &Class| target(class).filter(|to| !class.follows(to));
        let common = new_class(&self.state.common);
        // The user's `Hash` and `Clone` code runs first, while takers carry on.
        let mut moving = Vec::new();
        let plain = common.into_iter().flat_map(|_| self.plain_keys(0));
        plain.chain(self.classed_keys(0)).for_each(|held| {
            if let Some(to) = new_class(held.class) {
                moving.push((self.hasher.hash_one(held.key), held.key.clone(), held, to));
            }
        });
        let words: Vec<_> = moving.iter().map(|(.., held, _)| held.place.remove()).collect();
        let elapsed = self.stopwatch.elapsed();
        if let Some(common) = common {
            self.set_common(common);
        }
        let (mut latest, mut left) = (self.state.common.clone(), moving.len());
        for ((hash, key, held, to), word) in moving.into_iter().zip(words) {
            let from = &held.class.terms;
            let contents = held.contents_at(&held.layout(self.stopwatch), word, elapsed);
            let contents = self.change(contents, from, &to.terms);
            let class = Class::shared(&mut latest, from.next(&to.terms), to);
            self.store((hash, key), contents, &class, left);
            left -= 1;
        }
        self.shrink(&self.shard.classed, ROOMY, || ());
        self.shrink(&self.shard.sliding, TIGHT, || ());
        self.shrink(&self.shard.recorded, ROOMY, || ());
    }

    /// [`Terms::change`], on this map's clock.
    pub(super) fn change(&self, contents: Contents, from: &Terms, to: &Terms) -> Contents {
        from.change(contents, to, |scale| self.stopwatch.dated(scale))
    }

    /// Gives the plain keys another class. There must be none at the time.
    pub(super) fn set_common(&mut self, common: &Arc<Class>) {
        self.state.common = common.clone();
        self.shard.plain.clear();
        self.has_retired.set(true);
    }

    /// Drops the keys that were as new at `elapsed`, and returns spare memory.
    pub(super) fn sweep(&self, elapsed: u64) {
        if self.state.is_filling {
            return;
        }
        self.sweep_plain(elapsed);
        self.sweep_classed(elapsed);
        self.forget_what_is_over(elapsed);
        self.shrink(&self.shard.plain, ROOMY, || self.state.common.clone());
        self.shrink(&self.shard.classed, ROOMY, || ());
        self.shrink(&self.shard.own, ROOMY, || ());
        self.shrink(&self.shard.sliding, TIGHT, || ());
        self.shrink(&self.shard.recorded, ROOMY, || ());
    }

    fn sweep_plain(&self, elapsed: u64) {
        let Some(plain) = self.shard.plain.current(self.guard) else { return };
        let scale = plain.common.terms.scale;
        let is_full = |seen| word::unpack(seen, scale, elapsed).is_some_and(|it| it.owed <= 0);
        let dropped = plain.table.remove_where(is_full);
        if dropped > 0 {
            self.state.common.group.held.fetch_sub(dropped as u64, Relaxed);
        }
    }

    /// Stores again the keys that no longer need a record, in tables that are smaller and quicker to take from.
    fn forget_what_is_over(&self, elapsed: u64) {
        let recorded = self.recorded_keys(start_of_sweep(elapsed)).take(MOST_KEPT);
        let over: Vec<_> =
            recorded.filter(|held| held.contents(self.stopwatch).fits_a_word()).collect();
        let over = over.into_iter().map(|held| (self.hasher.hash_one(held.key), held.key));
        // Storing one key may replace the table, so each is found again.
        for (hash, held) in over.filter_map(|(hash, key)| Some((hash, self.get(hash, key)?))) {
            self.reclassify((hash, &held), held.class.terms, |contents| contents);
        }
    }

    fn sweep_classed(&self, elapsed: u64) {
        let start = start_of_sweep(elapsed);
        if let Some(classed) = self.shard.classed.current(self.guard) {
            self.sweep_some(classed.table.entries(start).map(Held::classed), elapsed);
        }
        if let Some(sliding) = self.shard.sliding.current(self.guard) {
            self.sweep_some(sliding.table.entries(start).map(Held::sliding), elapsed);
        }
        self.sweep_some(self.recorded_keys(start), elapsed);
    }

    fn sweep_some(&self, keys: impl Iterator<Item = Held<'g, K>>, elapsed: u64) {
        let mut kept = 0;
        for held in keys.take(MOST_SWEPT) {
            if !held.class.is_own && held.drop_if_as_new(self.stopwatch, elapsed) {
                held.class.group.held.fetch_sub(1, Relaxed);
            } else if kept == MOST_KEPT {
                return;
            } else {
                kept += 1;
            }
        }
    }

    fn is_plain(&self, class: &Class) -> bool {
        class.terms.quota.is_plain() && class.is_like(&self.state.common)
    }

    fn classed(&self, is_own: bool) -> &'g Words<K, Arc<Class>, ()> {
        if is_own { &self.shard.own } else { &self.shard.classed }
    }

    /// Removes a key, and gives its bucket. The clock is read after the last take has landed.
    pub(super) fn take_out(&self, held: &Held<'_, K>) -> Contents {
        let word = held.place.remove();
        held.contents_at(&held.layout(self.stopwatch), word, self.stopwatch.elapsed())
    }

    /// If `words` has no room, sweeps it and replaces it with a table that has room for `more` keys.
    fn make_room<V: Clone + Send + Sync + 'static, C: Send + Sync + 'static>(
        &self,
        words: &Words<K, V, C>,
        (more, size): (usize, Size),
        sweep: impl FnOnce(),
        common: impl FnOnce() -> C,
    ) {
        let table = words.current(self.guard).map(|version| &version.table);
        if table.is_some_and(|table| table.has_room()) {
            return;
        }
        let old_slots = table.map_or(0, |table| table.slots());
        if old_slots >= SMALL {
            sweep();
        }
        let keys = table.map_or(0, |table| table.len()) + more;
        words.rebuild(self.guard, self.hasher, size(keys, old_slots), common());
        self.has_retired.set(true);
    }

    fn shrink<V: Clone + Send + Sync + 'static, C: Send + Sync + 'static>(
        &self,
        words: &Words<K, V, C>,
        size: Size,
        common: impl FnOnce() -> C,
    ) {
        let Some(version) = words.current(self.guard) else { return };
        match version.table.len() {
            0 => words.clear(),
            keys if version.table.slots() > 2 * size(keys, 0) => {
                words.rebuild(self.guard, self.hasher, size(keys, 0), common());
            }
            _ => return,
        }
        self.has_retired.set(true);
    }
}

/// Each round starts somewhere else. Steps of the golden ratio spread those places evenly.
fn start_of_sweep(elapsed: u64) -> u64 {
    (elapsed / ROUND).wrapping_mul(0x9E37_79B9)
}
