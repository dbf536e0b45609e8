//! The way from a key to its word.

use super::{KeyedLimiter, Shard};
use crate::access::Access;
use crate::all::{self, Sealed, Step, Taken};
use crate::clock::Stopwatch;
use crate::level::Level;
use crate::sync::locked;
use crate::wait::{Line, Waiting};
use crate::{Denied, cas};
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

/// One key of a [`KeyedLimiter`], as a [`Bucket`](crate::Bucket). Made by [`KeyedLimiter::key`].
pub struct Key<'a, K, Q: ?Sized = K> {
    limiter: &'a KeyedLimiter<K>,
    key: &'a Q,
    hash: u64,
    only_if_held: bool,
}

impl<'a, K, Q> Key<'a, K, Q>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    #[inline]
    pub(super) fn new(limiter: &'a KeyedLimiter<K>, key: &'a Q) -> Self {
        Self { limiter, key, hash: limiter.hasher.hash_one(key), only_if_held: false }
    }

    /// Makes operations leave no trace unless the key has a word of its own.
    pub(super) fn only_if_held(self) -> Self {
        Self { only_if_held: true, ..self }
    }

    #[inline]
    fn shard(&self) -> &Shard<K> {
        self.limiter.shard(self.hash)
    }

    /// `update` for a key that was not held a moment ago.
    #[inline(never)]
    fn update_newcomer<E>(
        &self,
        mut operation: impl FnMut(Level) -> Result<Level, E>,
    ) -> Result<Level, E> {
        let KeyedLimiter { stopwatch, counts, hasher, .. } = self.limiter;
        let mut table = locked(self.shard().table.write());
        if let Some((word, scale)) = table.find(self.hash, self.key) {
            return cas::update(word, stopwatch, move |_, _| Some(*scale), operation);
        }
        let before = table.newcomer(self.hash, stopwatch.elapsed());
        let after = operation(before)?;
        if self.only_if_held || after.owed == before.owed {
            return Ok(after);
        }
        let room = cas::replace(&counts.held, |held, _| {
            Some(if held < counts.max.load(Relaxed) { Ok((held + 1, ())) } else { Err(()) })
        });
        if room.is_ok() {
            match table.make_room(after.elapsed, hasher) {
                0 => {}
                dropped => drop(counts.held.fetch_sub(dropped as u64, Relaxed)),
            }
            table.insert(self.hash, self.key.to_owned(), &after, None, hasher);
        } else {
            table.set_overflow(self.hash, &after);
            counts.overflowed.fetch_add((after.owed > before.owed).into(), Relaxed);
        }
        Ok(after)
    }
}

impl<K, Q> Access for Key<'_, K, Q>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    fn stopwatch(&self) -> &Stopwatch {
        &self.limiter.stopwatch
    }

    fn waiting(&self) -> &Waiting {
        &self.shard().waiting
    }

    #[inline(always)]
    fn update<E>(&self, mut operation: impl FnMut(Level) -> Result<Level, E>) -> Result<Level, E> {
        let table = locked(self.shard().table.read());
        let Some((word, scale)) = table.find(self.hash, self.key) else {
            drop(table);
            let mut elapsed = 0;
            let outcome = self.update_newcomer(|level| {
                elapsed = level.elapsed;
                operation(level)
            });
            self.limiter.sweep_if_due(elapsed);
            return outcome;
        };
        let mut elapsed = 0;
        let outcome = cas::update(
            word,
            self.stopwatch(),
            move |_, _| Some(*scale),
            |level| {
                elapsed = level.elapsed;
                operation(level)
            },
        );
        drop(table);
        self.limiter.sweep_if_due(elapsed);
        outcome
    }

    fn line<T>(&self, visit: impl FnOnce(&mut Line) -> T) -> T {
        let mut lines = locked(self.shard().lines.lock());
        if let Some(line) = lines.get_mut(self.key) {
            return visit(line);
        }
        let mut line = Line::default();
        let outcome = visit(&mut line);
        if !line.is_idle(0) {
            lines.insert(self.key.to_owned(), line);
        }
        outcome
    }
}

impl<K, Q> Sealed for Key<'_, K, Q>
where
    K: Hash + Eq + Borrow<Q>,
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
{
    fn step(&self, step: Step, n: u64, taken: &mut Option<Taken>) -> Result<(), Denied> {
        all::step(self, step, n, taken)
    }
}

impl<K, Q: fmt::Debug + ?Sized> fmt::Debug for Key<'_, K, Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.key).finish()
    }
}
