//! The way from a key to its word, in three steps that are each rarer and dearer than the last.
//!
//! 1. One try at a plain key or one on a steady plan, inlined into the caller. Then one at a take from a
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
use crate::bucket::cas::{self, Outcome};
use crate::bucket::word::FLAG;
use crate::bucket::{Level, Purpose, Refill, Scale, Terms, Tries};
use crate::sync::Guard;
use std::borrow::Borrow;
use std::convert::identity;
use std::slice::from_ref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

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
    /// Runs [`cas::update`] on the key's word, and then a sweep if one is due.
    #[inline(always)]
    pub(super) fn update<T>(
        &self,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Outcome<T> {
        let (map, guard) = (self.map, Guard::new());
        if let Some(outcome) = self.update_plain_once(&guard, operation) {
            drop(guard);
            return sweep_after(map, outcome);
        }
        // The rare steps get a copy, so that the first step can keep its values in registers.
        sweep_after(map, Self { ..*self }.update_other(guard, purpose, operation))
    }

    #[inline(always)]
    fn update_plain_once<T>(
        &self,
        guard: &Guard,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> Option<Outcome<T>> {
        let Self { map, key, hash, plan } = *self;
        let shard = &map.shards[shard_of(hash)];
        let (word, scale) = match plan.and_then(|plan| plan.class) {
            None => shard.find_plain(guard, hash, key)?,
            Some(class) => (shard.find_steady(guard, hash, key, class)?, &class.terms.scale),
        };
        let scale_of = |seen, _| (seen & FLAG == 0).then_some(*scale);
        cas::update_once(word, || map.stopwatch.checked_elapsed(), scale_of, operation)
    }

    #[cold]
    #[inline(never)]
    fn update_other<T>(
        self,
        guard: Guard,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Outcome<T> {
        match self.take_sliding_once(&guard, operation) {
            Some(taken) => Ok(taken),
            None => self.update_any(guard, purpose, operation),
        }
    }

    #[inline(always)]
    fn take_sliding_once<T>(
        &self,
        guard: &Guard,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Option<(Level, T)> {
        let Self { map, key, hash, plan } = *self;
        let entry = map.shards[shard_of(hash)].sliding.current(guard)?.table.find(hash, key)?;
        let Sliding { class, ring } = &**entry.value;
        ring.touch();
        let Terms { quota, scale, pause_end, .. } = &class.terms;
        let Refill::Sliding { length, .. } = scale.refill else { return None };
        if quota.is_unlimited() || plan.is_some_and(|plan| !plan.is_followed_by(class)) {
            return None;
        }
        let take = identity(
            #[inline(always)]
            |seen| {
                // Saying again what is known of the scale lets the compiler drop the other shapes' code.
                let scale = Scale { refill: Refill::sliding(length), token: 1, ..*scale };
                let full = Level::full(scale, map.stopwatch.checked_elapsed()?);
                let is_open = seen & FLAG == 0 && *pause_end <= full.elapsed;
                if is_open { ring.try_take(seen, full, operation) } else { None }
            },
        );
        cas::replace_once(entry.place.word, take)
    }

    #[cold]
    #[inline(never)]
    fn update_any<T>(
        self,
        guard: Guard,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Outcome<T> {
        let Self { map, key, hash, plan } = self;
        while let Some(held) = map.shards[shard_of(hash)].find(&guard, hash, key) {
            if plan.is_some_and(|plan| !plan.is_followed_by(held.class)) {
                break;
            }
            if let Some(outcome) = self.update_held(&held, purpose, operation) {
                return outcome;
            }
        }
        drop(guard);
        self.update_new(purpose, operation)
    }

    /// Gives `None` if the key has moved or gone.
    #[inline(always)]
    fn update_held<T>(
        &self,
        held: &Held<'_, K>,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Option<Outcome<T>> {
        let stopwatch = &self.map.stopwatch;
        let word = held.place.word;
        let mut tries = Tries::default();
        let step = identity(
            #[inline(always)]
            |seen, _| {
                if seen & FLAG != 0 {
                    return Some(Err(None));
                }
                let (layout, elapsed) = (held.layout(stopwatch), stopwatch.elapsed());
                let tried =
                    layout.try_update((word, seen), elapsed, &mut tries, purpose, operation);
                tried.map(|tried| tried.map_err(Some))
            },
        );
        let outcome = cas::replace(word, step).map_or_else(identity, Some)?;
        tries.finish();
        Some(outcome)
    }

    #[inline(never)]
    fn update_new<T>(
        &self,
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Outcome<T> {
        self.write(|writers| self.update_locked(writers, purpose, operation))
    }

    /// Pauses the key until `end` at least, and stores it for that if it is not held.
    pub(super) fn pause_until(&self, end: u64) {
        let Self { map, key, hash, plan } = *self;
        self.write(|writers| {
            let writer = &writers[shard_of(hash) % writers.len()];
            if let Some(held) = writer.get(hash, key) {
                writer.reclassify((hash, &held), held.class.terms.paused_until(end), identity);
                return Some(());
            }
            let class = writer.class_of(plan);
            let class = Arc::new(class.with_terms(class.terms.paused_until(end)));
            self.store(writers, &map.stopwatch.full(class.terms.scale), &class).map(drop)
        });
    }

    /// Runs `visit` with the key's shard locked. If it gives `None`, because it needs all the shards to
    /// make room, it is run again with them all.
    #[inline]
    pub(super) fn write<T>(&self, visit: impl Fn(&[Writer<'_, K>]) -> Option<T>) -> T {
        let in_shard = self.map.write(shard_of(self.hash), |writer| visit(from_ref(writer)));
        in_shard.or_else(|| self.map.write_all(&visit)).expect("every shard was locked")
    }

    /// Updates the key, and stores it if it now owes anything. It is a visit for [`write`](Self::write).
    fn update_locked<T>(
        &self,
        writers: &[Writer<'_, K>],
        purpose: Purpose,
        operation: impl Fn(Level) -> Option<(Level, T)> + Copy,
    ) -> Option<Outcome<T>> {
        let Self { map, key, hash, plan } = *self;
        let writer = &writers[shard_of(hash) % writers.len()];
        let (class, mut held) = (writer.class_of(plan), writer.get(hash, key));
        if held.is_some() && plan.is_some_and(|plan| plan.edition == map.edition.load(Relaxed)) {
            writer.change_key((hash, key), class, |contents, from, to| {
                map.change(contents, from, to)
            });
            held = writer.get(hash, key);
        }
        if let Some(held) = held {
            return Some(self.update_held(&held, purpose, operation).expect("its shard is locked"));
        }
        let full @ Level { elapsed: now, .. } = map.stopwatch.full(class.terms.scale);
        if class.terms.quota.is_unlimited() {
            return Some(cas::unlimited(now, operation));
        }
        let (level, result) = match operation(full) {
            Some((level, result)) if level.owed > 0 => (level, result),
            unchanged => return Some(unchanged.ok_or(full)),
        };
        if self.store(writers, &level, class)? {
            return Some(Ok((level, result)));
        }
        // Nothing says when there will be room, so the answer is that of a spent total.
        let scale = Scale { refill: Refill::Never, ..full.scale };
        Some(Err(Level { scale, ..full }.owing(scale.capacity as i64)))
    }

    /// Stores a key that is not held, and says whether there was room. It is a visit for
    /// [`write`](Self::write).
    #[inline]
    pub(super) fn store(
        &self,
        writers: &[Writer<'_, K>],
        level: &Level,
        class: &Arc<Class>,
    ) -> Option<bool> {
        let (Self { map, key, hash, .. }, now) = (*self, level.elapsed);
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
        writer.insert((hash, key), level, None, class);
        Some(true)
    }
}

/// Runs any sweep that was due at the time of an update, and passes its outcome on. The two arms are
/// written out so that the compiler keeps the outcome in registers.
#[inline(always)]
fn sweep_after<K: Storable, T>(map: &Map<K>, outcome: Outcome<T>) -> Outcome<T> {
    match outcome {
        Ok((level, result)) => {
            map.sweep_if_due(level.elapsed);
            Ok((level, result))
        }
        Err(level) => {
            map.sweep_if_due(level.elapsed);
            Err(level)
        }
    }
}
