//! The way from a key to its word, in three steps that are each rarer and dearer than the last.
//!
//! 1. One try through this thread's view. It is inlined into the caller for a plain word.
//! 2. Any key that is held or has no limit, with as many tries as it takes. This needs no lock either.
//! 3. A key that is new or has changed plan, under its shard's lock. Past a small cap, making room
//!    takes the locks of all the shards.

use super::change::change_key;
use super::directory::View;
use super::evict::{Eviction, evict};
use super::held::Held;
use super::map::Map;
use super::plan::{Assignment, Plan};
use super::probe::{Probe, Storable};
use super::schedule::SHARDS;
use super::tables::Tables;
use super::writer::Writer;
use crate::bucket::cas::{self, WordOutcome};
use crate::bucket::word::{FLAG, MOVED, pack, unpack};
use crate::bucket::{
    Contents, Effect, Gate, Level, Operation, Outcome, Outlook, Refill, Ring, Scale, Terms, Tries,
    apply_to_new, try_take_shaped,
};
use crate::clock::Stopwatch;
use crate::sync::AtomicU64;
use std::borrow::Borrow;
use std::convert::identity;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub(super) struct Lookup<'a, K, Q: ?Sized> {
    pub(super) map: &'a Map<K>,
    pub(super) probe: Probe<'a, Q>,
    /// The plan to move the key to, if it is on another.
    pub(super) assignment: Option<Assignment<'a>>,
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
        let map = self.map;
        let mut view = map.directory.view()?;
        view.update(self.probe.shard());
        let outcome = self.try_in(&view, operation)?;
        drop(view);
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

    /// [`Key::try_look_and_adjust`](super::Key::try_look_and_adjust). It also gives the operation, if a rival has
    /// got in between and it is still to be applied.
    #[inline(always)]
    pub(super) fn try_look_and_adjust<T>(
        &self,
        choose: impl FnOnce(Level) -> Option<(T, Option<Operation>)>,
    ) -> Option<(T, Option<Operation>)> {
        let Self { map, probe, .. } = *self;
        let mut view = map.directory.view()?;
        view.update(probe.shard());
        let Held { word, plan, record, .. } = view.tables(probe.shard())?.1.find(probe)?;
        let seen = word.load(Acquire);
        if record.is_some() || !plan.terms.quota.is_plain() || seen & FLAG != 0 {
            return None;
        }
        let level = unpack(seen, plan.terms.scale, map.stopwatch.checked_elapsed()?)?;
        let (answer, operation) = choose(level)?;
        let mut unapplied = None;
        if let Some(operation) = operation {
            if let Some((next, _)) = operation.apply(level) {
                unapplied = (!cas::swap(word, seen, pack(&next))).then_some(operation);
            }
        }
        drop(view);
        map.sweep_if_due(level.elapsed);
        Some((answer, unapplied))
    }

    /// The first step, in a view that is up to date for the key's shard.
    #[inline(always)]
    pub(super) fn try_in(
        &self,
        view: &View<'_, K>,
        operation: Operation,
    ) -> Option<WordOutcome<u64>> {
        let Self { map, probe, .. } = *self;
        let (stamp, tables) = view.tables(probe.shard())?;
        match tables.find(probe) {
            Some(held) if held.record.is_some() || !self.may_stay_on(held.plan) => None,
            Some(Held { word, plan, .. }) if plan.terms.quota.is_plain() => cas::update_once(
                word,
                || map.stopwatch.checked_elapsed(),
                |seen, _| (seen & FLAG == 0).then_some(plan.terms.scale),
                operation.wanted(),
                #[inline(always)]
                |level| operation.apply(level),
            ),
            Some(Held { word, plan, ring, .. }) => {
                let Operation::Take(n) = operation else { return None };
                Some(take_shaped(word, &plan.terms, ring, &map.stopwatch, n)?.map(|it| (it, n)))
            }
            None if !self.is_new_and_unlimited(tables, stamp) => None,
            None => {
                let Operation::Take(n) = operation else { return None };
                let level = Level::full(Scale::UNLIMITED, map.stopwatch.checked_elapsed()?);
                Some(Ok((level, n)))
            }
        }
    }

    /// The other two steps, and then a sweep if one is due.
    #[cold]
    #[inline(never)]
    pub(super) fn apply(self, operation: &Operation, found: &mut Option<Outlook>) -> Outcome {
        let outcome = self.apply_with_no_sweep(operation, found);
        self.map.sweep_if_due(outcome.level.elapsed);
        outcome
    }

    /// It is for a caller that holds its view, from which a sweep could not take the tables that it replaces.
    #[inline(always)]
    pub(super) fn apply_with_no_sweep(
        &self,
        operation: &Operation,
        found: &mut Option<Outlook>,
    ) -> Outcome {
        match self.apply_with_no_lock(operation, found) {
            Some(outcome) => outcome,
            None => self.write(|writers| self.apply_locked(writers, operation, found)),
        }
    }

    /// A key that is sure not to be held and has no limit needs no lock, since nothing is stored.
    fn apply_if_unlimited(&self, operation: &Operation) -> Option<Outcome> {
        let Map { directory, stopwatch, .. } = self.map;
        let stamp = directory.stamp(self.probe.shard());
        let tables = directory.load(self.probe.shard());
        let terms = &self.plan_if_new(&tables).terms;
        let is_free =
            tables.find(self.probe).is_none() && self.is_new_and_unlimited(&tables, stamp);
        is_free.then(|| apply_to_new(terms, stopwatch.full(terms.scale), operation).0)
    }

    /// It is for a key that a search has not found in tables with this stamp.
    #[inline(always)]
    fn is_new_and_unlimited(&self, tables: &Tables<K>, stamp: u64) -> bool {
        self.plan_if_new(tables).terms.quota.is_unlimited()
            && self.map.directory.missed_nothing(self.probe.shard(), stamp)
    }

    #[inline(always)]
    fn plan_if_new<'t>(&'t self, tables: &'t Tables<K>) -> &'t Plan {
        self.assignment.and_then(|it| it.plan).unwrap_or(&tables.common)
    }

    #[inline(always)]
    pub(super) fn may_stay_on(&self, plan: &Plan) -> bool {
        self.assignment.is_none_or(|assignment| assignment.is_met_by(plan))
    }

    #[inline(always)]
    fn apply_with_no_lock(
        &self,
        operation: &Operation,
        found: &mut Option<Outlook>,
    ) -> Option<Outcome> {
        let load = || self.map.directory.load(self.probe.shard());
        let present = load();
        let mut later = None;
        loop {
            let tables = later.as_ref().unwrap_or(&*present);
            let Some(held) = tables.find(self.probe) else {
                let is_unlimited = self.plan_if_new(tables).terms.quota.is_unlimited();
                return is_unlimited.then(|| self.apply_if_unlimited(operation))?;
            };
            if !self.may_stay_on(held.plan) {
                return None;
            }
            if let outcome @ Some(_) = self.apply_to(&held, operation, found) {
                return outcome;
            }
            // `Acquire`, so that whoever sees a word moved also sees where to, and the copy.
            if held.word.load(Acquire) == MOVED {
                later = Some(tables.next().unwrap_or_else(|| Arc::clone(&load())));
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
        let word = held.word;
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
        let stopwatch = &self.map.stopwatch;
        let gate = change(Gate::default());
        self.write(|writers| {
            let writer = self.own(writers);
            let tables = writer.tables();
            match tables.find(self.probe) {
                Some(Held { record: Some(record), .. }) => _ = record.gate.change(change),
                _ if gate.is_open(stopwatch.elapsed()) => {}
                Some(held) => {
                    writer.move_key(&held, |_, it| (Contents { gate, ..it }, held.plan.clone()));
                }
                None => {
                    let plan = writer.plan_of(self.assignment).clone();
                    let full = stopwatch.full(plan.terms.scale);
                    self.store(writers, Contents { gate, ..full.into() }, &plan)?;
                }
            }
            Some(())
        });
    }

    /// Runs `visit` with the key's shard locked. If it gives `None`, because it needs all the shards to
    /// make room, it is run again with them all.
    #[inline]
    pub(super) fn write<T>(&self, mut visit: impl FnMut(&mut [Writer<'_, K>]) -> Option<T>) -> T {
        let in_shard = visit(&mut [self.map.write(self.probe.shard())]);
        let all = || (0..SHARDS).map(|shard| self.map.write(shard)).collect::<Vec<_>>();
        in_shard.or_else(|| visit(&mut all())).expect("every shard was locked")
    }

    /// The writer of the key's own shard, among those that a visit was given.
    pub(super) fn own<'w, 'm>(&self, writers: &'w mut [Writer<'m, K>]) -> &'w mut Writer<'m, K> {
        &mut writers[if writers.len() == 1 { 0 } else { self.probe.shard() }]
    }

    /// Applies an operation, and stores the key if it now owes anything. It is a visit for [`write`](Self::write).
    #[inline(never)]
    fn apply_locked(
        &self,
        writers: &mut [Writer<'_, K>],
        operation: &Operation,
        found: &mut Option<Outlook>,
    ) -> Option<Outcome> {
        let Self { map, probe, assignment } = *self;
        let writer = self.own(writers);
        let plan = writer.plan_of(assignment).clone();
        if assignment.is_some_and(|it| it.edition == map.edition.load(Relaxed)) {
            change_key(writer, probe, &plan);
        }
        if let Some(held) = writer.get(probe) {
            return Some(self.apply_to(&held, operation, found).expect("its shard is locked"));
        }
        let full = map.stopwatch.full(plan.terms.scale);
        let (outcome, owing) = apply_to_new(&plan.terms, full, operation);
        match owing {
            Some(level) if !self.store(writers, level.into(), &plan)? => {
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
        writers: &mut [Writer<'_, K>],
        contents: Contents,
        plan: &Arc<Plan>,
    ) -> Option<bool> {
        let Self { map, probe: Probe { key, hash, .. }, .. } = *self;
        // The user's `Clone` code runs before the key is counted, in case it panics.
        let key = key.to_owned();
        let which = self.own(writers).make_room(&key, &contents, plan, 1);
        if !map.admit_key(&plan.tally, contents.level.elapsed) {
            let mut evict = || evict(writers, hash, plan, contents.level.elapsed);
            match evict() {
                Eviction::Freed => {}
                Eviction::Replaced => map.count_overflow(),
                Eviction::NeedsEveryShard => return None,
                Eviction::NoKeyCanGo => {
                    map.count_overflow();
                    return Some(false);
                }
            }
            // Replacing one key by another would never bring the count back down.
            if map.is_overfull(&plan.tally)
                && matches!(evict(), Eviction::Freed | Eviction::Replaced)
            {
                plan.tally.held.fetch_sub(1, Relaxed);
            }
        }
        plan.count_kind(1);
        self.own(writers).insert(which, (key, hash), contents, plan);
        Some(true)
    }
}

/// The first try at a word that is not plain.
#[cold]
#[inline(never)]
fn take_shaped(
    word: &AtomicU64,
    terms: &Terms,
    ring: Option<&Ring>,
    stopwatch: &Stopwatch,
    n: u64,
) -> Option<Result<Level, Level>> {
    ring.inspect(|ring| ring.touch());
    let seen = Some(word.load(Acquire)).filter(|seen| seen & FLAG == 0)?;
    let elapsed = stopwatch.checked_elapsed()?;
    // Each shape has its own call, so that the compiler leaves out the others' code.
    match terms.scale.refill {
        _ if terms.quota.is_unlimited() => Some(Ok(Level::full(Scale::UNLIMITED, elapsed))),
        Refill::Sliding { .. } => {
            try_take_shaped((word, seen), Some(ring?), Level::full(terms.scale, elapsed), n)
        }
        Refill::Calendar { .. } => {
            try_take_shaped((word, seen), None, stopwatch.full_at(terms.scale, elapsed), n)
        }
        _ => None,
    }
}
