//! One shard's keys, and how a taker finds a key's word with no lock.

use super::class::Class;
use super::table::{Entry, Place};
use super::words::Words;
use crate::bucket::{Scale, word};
use crate::sync::{AtomicU64, Guard, Mutex};
use crate::wait::{Line, LineCount};
use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

/// What takers read. It is kept apart from the [`Locks`], whose cache lines are often written.
pub(super) struct Shard<K> {
    /// Keys on the common quota that remember no other. They need nothing but a word.
    pub(super) plain: Words<K, (), Arc<Class>>,
    /// Keys that are on a plan, or that remember a larger burst.
    pub(super) classed: Words<K, Arc<Class>, ()>,
    /// Keys with a quota of their own. They are never dropped, so no sweep or sample visits them.
    pub(super) own: Words<K, Arc<Class>, ()>,
    pub(super) line_count: LineCount,
}

pub(super) struct Locks<K> {
    /// Locked before `writer` by whoever waits for both.
    pub(super) lines: Mutex<HashMap<K, Box<Line>>>,
    /// Held by whoever adds, moves or drops a key of the shard.
    pub(super) writer: Mutex<WriterState>,
}

pub(super) struct WriterState {
    /// The class of the plain keys.
    pub(super) common: Arc<Class>,
    /// For each hash, how many keys have waiters. An eviction cannot ask `lines`, because its caller
    /// may be a waiter that holds one such lock already, and taking a second could deadlock.
    pub(super) waited_on: HashMap<u64, usize>,
}

/// A key that is held.
pub(super) struct Held<'g, K> {
    pub(super) key: &'g K,
    pub(super) class: &'g Class,
    pub(super) place: Place<'g>,
}

impl<K> Locks<K> {
    pub(super) fn new(common: Arc<Class>) -> Self {
        let state = WriterState { common, waited_on: HashMap::new() };
        Self { lines: Mutex::new(HashMap::new()), writer: Mutex::new(state) }
    }
}

impl<K> Shard<K> {
    pub(super) fn new() -> Self {
        let (plain, classed, own) = (Words::new(), Words::new(), Words::new());
        Self { plain, classed, own, line_count: LineCount::default() }
    }

    /// The first place to look for a key. The word may be flagged as moved or gone.
    #[inline(always)]
    pub(super) fn find_plain<'g, Q: Eq + ?Sized>(
        &'g self,
        guard: &'g Guard,
        hash: u64,
        key: &Q,
    ) -> Option<(&'g AtomicU64, &'g Scale)>
    where
        K: Borrow<Q>,
    {
        let plain = self.plain.current(guard)?;
        Some((plain.table.find(hash, key)?.place.word, &plain.common.terms.scale))
    }

    /// Finds a key of any class, wherever it has moved to. Its word was live a moment ago.
    pub(super) fn find<'g, Q: Eq + ?Sized>(
        &'g self,
        guard: &'g Guard,
        hash: u64,
        key: &Q,
    ) -> Option<Held<'g, K>>
    where
        K: Borrow<Q>,
    {
        let classed =
            |words: &'g Words<_, _, _>| Some(Held::classed(words.find(guard, hash, key)?.0));
        let plain = || self.plain.find(guard, hash, key).map(|(it, class)| Held::plain(it, class));
        classed(&self.classed).or_else(plain).or_else(|| classed(&self.own))
    }
}

impl<'g, K> Held<'g, K> {
    pub(super) fn plain(entry: Entry<'g, K, ()>, class: &'g Class) -> Self {
        Self { key: entry.key, class, place: entry.place }
    }

    pub(super) fn classed(entry: Entry<'g, K, Arc<Class>>) -> Self {
        Self { key: entry.key, class: entry.value, place: entry.place }
    }

    /// Drops the key if it was the same as a new one at the time `elapsed`, and still is.
    pub(super) fn drop_if_as_new(&self, elapsed: u64) -> bool {
        let (seen, terms) = (self.place.word.load(Acquire), &self.class.terms);
        word::unpack(seen, terms.scale, elapsed).is_some_and(|level| terms.is_as_new(&level))
            && self.place.remove_if(seen)
    }
}
