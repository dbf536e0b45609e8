//! One shard's keys, and how a taker finds a key's word with no lock.

use super::class::Class;
use super::table::{Entry, WordPlace};
use super::words::Words;
use crate::bucket::{
    Contents, Layout, Level, Memory, Past, Refill, Ring, Scale, SharedGate, Spill, Terms, word,
};
use crate::clock::Stopwatch;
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
    /// Keys that are on a plan, follow the calendar, or are switched off.
    pub(super) classed: Words<K, Arc<Class>, ()>,
    /// Keys with a quota of their own. They are never dropped, so no sweep or sample visits them.
    pub(super) own: Words<K, Arc<Class>, ()>,
    /// Keys with a sliding window, of any class.
    pub(super) sliding: Words<K, Arc<Sliding>, ()>,
    /// Keys that remember use from an earlier quota or have a gate, of any class and shape.
    pub(super) recorded: Words<K, Arc<Record>, ()>,
    pub(super) line_count: LineCount,
}

/// All that a key can need beside its word.
pub(super) struct Record {
    pub(super) class: Arc<Class>,
    pub(super) memory: Memory,
    pub(super) spill: Spill,
    pub(super) gate: SharedGate,
    pub(super) ring: Option<Box<Ring>>,
}

/// In this order, the class and the head are on the same cache line.
#[repr(C)]
pub(super) struct Sliding {
    pub(super) class: Arc<Class>,
    pub(super) ring: Ring,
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
    /// Whether a restore has made room for keys that are still to come, which a sweep must leave.
    pub(super) is_filling: bool,
}

/// A key that is held.
pub(super) struct Held<'g, K> {
    pub(super) key: &'g K,
    pub(super) class: &'g Arc<Class>,
    pub(super) place: WordPlace<'g>,
    pub(super) ring: Option<&'g Ring>,
    pub(super) record: Option<&'g Record>,
}

impl<K> Locks<K> {
    pub(super) fn new(common: Arc<Class>) -> Self {
        let state = WriterState { common, waited_on: HashMap::new(), is_filling: false };
        Self { lines: Mutex::new(HashMap::new()), writer: Mutex::new(state) }
    }
}

impl<K> Shard<K> {
    pub(super) fn new() -> Self {
        let (plain, classed, own) = (Words::new(), Words::new(), Words::new());
        let sliding = Words::new();
        let recorded = Words::new();
        Self { plain, classed, own, sliding, recorded, line_count: LineCount::default() }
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

    /// [`find_plain`](Self::find_plain) for a key of just this class, if that is a steady rate.
    #[inline(always)]
    pub(super) fn find_steady<'g, Q: Eq + ?Sized>(
        &'g self,
        guard: &'g Guard,
        hash: u64,
        key: &Q,
        class: &Arc<Class>,
    ) -> Option<&'g AtomicU64>
    where
        K: Borrow<Q>,
    {
        let Terms { quota, scale, .. } = &class.terms;
        if !matches!(scale.refill, Refill::Steady { .. }) || quota.is_unlimited() {
            return None;
        }
        let entry = self.classed.current(guard)?.table.find(hash, key)?;
        Arc::ptr_eq(entry.value, class).then_some(entry.place.word)
    }

    /// Finds a key of any class, wherever it has moved to. Its word was live a moment ago.
    #[inline]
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
        let sliding = self.sliding.find(guard, hash, key).map(|(it, ())| Held::sliding(it));
        let recorded = || Some(Held::recorded(self.recorded.find(guard, hash, key)?.0));
        let common = sliding.or_else(|| classed(&self.classed)).or_else(plain);
        common.or_else(|| classed(&self.own)).or_else(recorded)
    }
}

impl<'g, K> Held<'g, K> {
    pub(super) fn plain(entry: Entry<'g, K, ()>, class: &'g Arc<Class>) -> Self {
        Self { key: entry.key, class, place: entry.place, ring: None, record: None }
    }

    pub(super) fn classed(entry: Entry<'g, K, Arc<Class>>) -> Self {
        Self { key: entry.key, class: entry.value, place: entry.place, ring: None, record: None }
    }

    pub(super) fn sliding(entry: Entry<'g, K, Arc<Sliding>>) -> Self {
        let Sliding { class, ring } = &**entry.value;
        Self { key: entry.key, class, place: entry.place, ring: Some(ring), record: None }
    }

    pub(super) fn recorded(entry: Entry<'g, K, Arc<Record>>) -> Self {
        let it @ Record { class, ring, .. } = &**entry.value;
        Self { key: entry.key, class, place: entry.place, ring: ring.as_deref(), record: Some(it) }
    }

    #[inline(always)]
    pub(super) fn layout(&self, stopwatch: &Stopwatch) -> Layout<'g> {
        let terms = &self.class.terms;
        let (scale, is_off) = (stopwatch.dated(terms.scale), terms.quota.is_unlimited());
        let spill = self.record.map(|it| &it.spill);
        let gate = self.record.map(|it| it.gate.get()).unwrap_or_default();
        Layout { scale, ring: self.ring, is_off, gate, spill }
    }

    /// The key's bucket as of now, with no write.
    pub(super) fn contents(&self, stopwatch: &Stopwatch) -> Contents {
        let seen = self.place.word.load(Acquire);
        self.contents_at(&self.layout(stopwatch), seen, stopwatch.elapsed())
    }

    /// The key's bucket at the time `elapsed`, if its word then held `seen`.
    pub(super) fn contents_at(&self, layout: &Layout<'_>, seen: u64, elapsed: u64) -> Contents {
        layout.contents(seen, elapsed, &self.class.terms, self.record.map(|it| &it.memory))
    }

    /// The past of [`contents_at`](Self::contents_at), which for most keys takes no work.
    #[inline]
    pub(super) fn past_at(&self, layout: &Layout<'_>, seen: u64, elapsed: u64) -> Past {
        self.record.map(|_| self.contents_at(layout, seen, elapsed).past).unwrap_or_default()
    }

    /// Drops the key if it was the same as a new one at the time `elapsed`, and still is.
    pub(super) fn drop_if_as_new(&self, stopwatch: &Stopwatch, elapsed: u64) -> bool {
        let (seen, layout) = (self.place.word.load(Acquire), self.layout(stopwatch));
        let level = match self.ring {
            Some(_) => Some(layout.level(seen, elapsed)),
            None => word::unpack(seen, layout.scale, elapsed),
        };
        let fits_a_word =
            || self.record.is_none() || self.contents_at(&layout, seen, elapsed).fits_a_word();
        let is_as_new = |level: Level| level.owed <= 0 && fits_a_word();
        level.is_some_and(is_as_new) && self.place.remove_if(seen)
    }
}
