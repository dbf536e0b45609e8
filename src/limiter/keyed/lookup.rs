//! The way from a key to its word, in three steps that are each rarer and dearer than the last.
//!
//! 1. One try at a plain key or one on a steady plan, inlined into the caller, or else at a take from a
//!    sliding window.
//! 2. Any key that is held, with as many tries as it takes. This needs no lock either.
//! 3. A key that is new or has changed plan, under its shard's lock. Past a small cap, making room
//!    takes the locks of all the shards.

use super::class::{Class, Plan};
use super::evict::{Eviction, evict};
use super::map::Map;
use super::schedule::shard_of;
use super::shard::{Held, Sliding};
use super::words::Storable;
use super::writer::Writer;
use crate::bucket::cas::{self, WordOutcome};
use crate::bucket::word::FLAG;
use crate::bucket::{
    Contents, Effect, Gate, Level, Operation, Outcome, Outlook, Tries, apply_to_new,
};
use crate::sync::Guard;
use std::borrow::Borrow;
use std::convert::identity;
use std::slice::from_ref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub(super) struct Lookup<'a, K, Q: ?Sized> {
    pub(super) map: &'a Map<K>,
    pub(super) key: &'a Q,
    pub(super) hash: u64,
    /// The plan to move the key to, if it is on another.
    pub(super) plan: Option<Plan<'a>>,
}

impl<K, Q: ?Sized> Clone for Lookup<'_, K, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, Q: ?Sized> Copy for Lookup<'_, K, Q> {}

impl<K: Storable + Borrow<Q>, Q: Eq + ToOwned<Owned = K> + ?Sized> Lookup<'_, K, Q> {
    /// The first step, and then a sweep if one is due.
    #[inline(always)]
    pub(super) fn try_plain(&self, operation: Operation) -> Option<WordOutcome<u64>> {
        let Self { map, key, hash, plan } = *self;
        let guard = Guard::new();
        let shard = &map.shards[shard_of(hash)];
        let found = match plan.and_then(|plan| plan.class) {
            None => shard.find_plain(&guard, hash, key),
            Some(class) => {
                shard.find_steady(&guard, hash, key, class).map(|word| (word, &class.terms.scale))
            }
        };
        let Some((word, scale)) = found else {
            let Operation::Take(n) = operation else { return None };
            return Self { ..*self }.try_sliding(guard, n).map(|level| Ok((level, n)));
        };
        let outcome = cas::update_once(
            word,
            || map.stopwatch.checked_elapsed(),
            |seen, _| (seen & FLAG == 0).then_some(*scale),
            #[inline(always)]
            |level| operation.apply(level),
        )?;
        drop(guard);
        // The two arms are written out so that the compiler keeps the outcome in registers.
        match outcome {
            Ok((level, units)) => {
                map.sweep_if_due(level.elapsed);
                Some(Ok((level, units)))
            }
            Err(level) => {
                map.sweep_if_due(level.elapsed);
                Some(Err(level))
            }
        }
    }

    /// The other two steps, and then a sweep if one is due.
    #[cold]
    #[inline(never)]
    pub(super) fn apply(self, operation: &Operation, found: &mut Option<Outlook>) -> Outcome {
        let outcome = match self.apply_if_held(operation, found) {
            Some(outcome) => outcome,
            None => self.write(|writers| self.apply_locked(writers, operation, found)),
        };
        self.map.sweep_if_due(outcome.level.elapsed);
        outcome
    }

    #[cold]
    #[inline(never)]
    fn try_sliding(self, guard: Guard, n: u64) -> Option<Level> {
        let Self { map, key, hash, plan } = self;
        let entry = map.shards[shard_of(hash)].sliding.current(&guard)?.table.find(hash, key)?;
        let Sliding { class, ring } = &**entry.value;
        ring.touch();
        let seen = entry.place.word.load(Acquire);
        let is_other_plan = plan.is_some_and(|plan| !plan.is_followed_by(class));
        if seen & FLAG != 0 || class.terms.quota.is_unlimited() || is_other_plan {
            return None;
        }
        let level = ring.try_take(
            (entry.place.word, seen),
            class.terms.scale,
            map.stopwatch.checked_elapsed()?,
            n,
        )?;
        drop(guard);
        map.sweep_if_due(level.elapsed);
        Some(level)
    }

    #[inline(always)]
    fn apply_if_held(&self, operation: &Operation, found: &mut Option<Outlook>) -> Option<Outcome> {
        let Self { map, key, hash, plan } = *self;
        let guard = Guard::new();
        loop {
            let held = map.shards[shard_of(hash)].find(&guard, hash, key)?;
            if plan.is_some_and(|plan| !plan.is_followed_by(held.class)) {
                return None;
            }
            if let outcome @ Some(_) = self.apply_to(&held, operation, found) {
                return outcome;
            }
        }
    }

    /// Gives `None` if the key has moved or gone.
    #[inline(always)]
    fn apply_to(
        &self,
        held: &Held<'_, K>,
        operation: &Operation,
        found: &mut Option<Outlook>,
    ) -> Option<Outcome> {
        let stopwatch = &self.map.stopwatch;
        let word = held.place.word;
        let mut tries = Tries::new(operation, found);
        let step = identity(
            #[inline(always)]
            |seen, _| {
                if seen & FLAG != 0 {
                    return Some(Err(None));
                }
                let layout = held.layout(stopwatch);
                let tried = layout.try_apply((word, seen), stopwatch.elapsed(), &mut tries);
                tried.map(|tried| tried.map_err(Some))
            },
        );
        let outcome = cas::replace(word, step).map_or_else(identity, Some)?;
        tries.finish();
        Some(outcome)
    }

    /// Changes the key's gate. One that is not held is stored for that, if the gate is then shut and there is room.
    pub(super) fn change_gate(&self, change: &dyn Fn(Gate) -> Gate) {
        let Self { map, key, hash, plan } = *self;
        let gate = change(Gate::default());
        self.write(|writers| {
            let writer = &writers[shard_of(hash) % writers.len()];
            match writer.get(hash, key) {
                Some(Held { record: Some(record), .. }) => _ = record.gate.change(change),
                _ if gate.is_open(map.stopwatch.elapsed()) => {}
                Some(held) => {
                    writer.reclassify((hash, &held), held.class.terms, |it| Contents { gate, ..it })
                }
                None => {
                    let class = writer.class_of(plan);
                    let full = map.stopwatch.full(class.terms.scale);
                    self.store(writers, Contents { gate, ..full.into() }, class)?;
                }
            }
            Some(())
        });
    }

    /// Runs `visit` with the key's shard locked. If it gives `None`, because it needs all the shards to
    /// make room, it is run again with them all.
    #[inline]
    pub(super) fn write<T>(&self, mut visit: impl FnMut(&[Writer<'_, K>]) -> Option<T>) -> T {
        let in_shard = self.map.write(shard_of(self.hash), |writer| visit(from_ref(writer)));
        in_shard.or_else(|| self.map.write_all(visit)).expect("every shard was locked")
    }

    /// Applies an operation, and stores the key if it now owes anything. It is a visit for [`write`](Self::write).
    #[inline(never)]
    fn apply_locked(
        &self,
        writers: &[Writer<'_, K>],
        operation: &Operation,
        found: &mut Option<Outlook>,
    ) -> Option<Outcome> {
        let Self { map, key, hash, plan } = *self;
        let writer = &writers[shard_of(hash) % writers.len()];
        let class = writer.class_of(plan);
        let mut held = writer.get(hash, key);
        if held.is_some() && plan.is_some_and(|plan| plan.edition == map.edition.load(Relaxed)) {
            writer.change_key((hash, key), class);
            held = writer.get(hash, key);
        }
        if let Some(held) = held {
            return Some(self.apply_to(&held, operation, found).expect("its shard is locked"));
        }
        let full = map.stopwatch.full(class.terms.scale);
        let (outcome, owing) = apply_to_new(&class.terms, full, operation);
        match owing {
            Some(level) if !self.store(writers, level.into(), class)? => {
                Some(Outcome { level: full, effect: Effect::NoRoom })
            }
            _ => Some(outcome),
        }
    }

    /// Stores a key that is not held, and says whether there was room. It is a visit for
    /// [`write`](Self::write).
    #[inline(always)]
    pub(super) fn store(
        &self,
        writers: &[Writer<'_, K>],
        contents: Contents,
        class: &Arc<Class>,
    ) -> Option<bool> {
        let Self { map, key, hash, .. } = *self;
        let now = contents.level.elapsed;
        let writer = &writers[shard_of(hash) % writers.len()];
        // The user's `Clone` code runs before the key is counted, in case it panics.
        let key = key.to_owned();
        writer.make_room_for(class, 1, now);
        if !map.admit_key(&class.group) {
            match evict(writers, hash, class, now) {
                Eviction::Done => map.count_overflow(),
                Eviction::NeedsEveryShard => return None,
                Eviction::NoKeyCanGo => {
                    map.count_overflow();
                    return Some(false);
                }
            }
            // Replacing one key by another would never bring the count back down.
            if map.is_overfull(&class.group) && evict(writers, hash, class, now) == Eviction::Done {
                class.group.held.fetch_sub(1, Relaxed);
            }
        }
        writer.store((hash, key), contents, class, 1);
        Some(true)
    }
}
