//! A key that is held, whichever table it is in.

use super::entries::{Entry, Record};
use super::number::KeyNumber;
use super::plan::Plan;
use super::probe::Storable;
use crate::bucket::word::{self, GONE};
use crate::bucket::{Contents, Layout, Level, Memory, Past, Ring};
use crate::clock::Stopwatch;
use crate::sync::AtomicU64;
use ahash::RandomState;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub(super) struct Held<'t, K> {
    pub(super) name: HeldName<'t, K>,
    pub(super) plan: &'t Arc<Plan>,
    pub(super) word: &'t AtomicU64,
    pub(super) ring: Option<&'t Ring>,
    pub(super) record: Option<&'t Record>,
    /// That of its record.
    pub(super) memory: Option<&'t Memory>,
}

/// How its table knows it.
pub(super) enum HeldName<'t, K> {
    Number(KeyNumber),
    Entry(&'t Entry<K>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhichTable {
    Numbers,
    Entries,
}

impl<'t, K> Held<'t, K> {
    #[inline(always)]
    pub(super) fn of_number(number: KeyNumber, word: &'t AtomicU64, plan: &'t Arc<Plan>) -> Self {
        Self { name: HeldName::Number(number), plan, word, ring: None, record: None, memory: None }
    }

    #[inline(always)]
    pub(super) fn of_entry((entry, word): (&'t Entry<K>, &'t AtomicU64)) -> Self {
        let (plan, ring, record) = match entry {
            Entry::Word(.., plan) => (plan, None, None),
            Entry::Sliding(.., it) => (&it.plan, Some(&it.ring), None),
            Entry::Recorded(.., it) => (&it.plan, it.ring.as_deref(), Some(&**it)),
        };
        let memory = record.map(|it| &it.memory);
        Self { name: HeldName::Entry(entry), plan, word, ring, record, memory }
    }

    pub(super) fn key(&self) -> K
    where
        K: Storable,
    {
        match self.name {
            HeldName::Number(number) => number.key(),
            HeldName::Entry(entry) => entry.key().clone(),
        }
    }

    pub(super) fn table(&self) -> WhichTable {
        match self.name {
            HeldName::Number(_) => WhichTable::Numbers,
            HeldName::Entry(_) => WhichTable::Entries,
        }
    }

    /// Its hash, of which only the low half is sure to be there. Inside a shard, no more is needed.
    pub(super) fn hash(&self, hasher: &RandomState) -> u64 {
        match self.name {
            HeldName::Number(number) => number.hash(hasher),
            HeldName::Entry(entry) => entry.hash().into(),
        }
    }

    #[inline(always)]
    pub(super) fn layout(&self, stopwatch: &Stopwatch) -> Layout<'t> {
        let terms = &self.plan.terms;
        let spill = self.record.map(|it| &it.spill);
        let gate = self.record.map(|it| it.gate.get()).unwrap_or_default();
        let scale = stopwatch.dated(terms.scale);
        Layout { scale, ring: self.ring, is_off: terms.quota.is_unlimited(), gate, spill }
    }

    /// The key's bucket as of now. This writes nothing.
    pub(super) fn look(&self, stopwatch: &Stopwatch) -> Contents {
        let seen = self.word.load(Acquire);
        self.contents_at(&self.layout(stopwatch), seen, stopwatch.elapsed())
    }

    /// The key's bucket at the time `elapsed`, if its word then held `seen`.
    pub(super) fn contents_at(&self, layout: &Layout<'_>, seen: u64, elapsed: u64) -> Contents {
        layout.contents(seen, elapsed, &self.plan.terms, self.memory)
    }

    /// The past of [`contents_at`](Self::contents_at), which for most keys takes no work.
    #[inline]
    pub(super) fn past_at(&self, layout: &Layout<'_>, seen: u64, elapsed: u64) -> Past {
        self.record.map(|_| self.contents_at(layout, seen, elapsed).past).unwrap_or_default()
    }

    /// Whether a key whose word holds `seen` has been the same as a new one since the time `elapsed`.
    pub(super) fn was_as_new(&self, seen: u64, stopwatch: &Stopwatch, elapsed: u64) -> bool {
        let layout = self.layout(stopwatch);
        let level = match self.ring {
            Some(_) => Some(layout.level(seen, elapsed)),
            None => word::unpack(seen, layout.scale, elapsed),
        };
        let fits_a_word =
            || self.record.is_none() || self.contents_at(&layout, seen, elapsed).fits_a_word();
        !self.plan.is_own && level.is_some_and(|it: Level| it.owed <= 0) && fits_a_word()
    }
}

/// Makes a word say that its key has gone, unless a take has changed it since it was `seen`.
pub(super) fn remove_if(word: &AtomicU64, seen: u64) -> bool {
    word.compare_exchange(seen, GONE, AcqRel, Acquire).is_ok()
}
