//! Settling a request's cost with one key, which stays on whichever plan it is on.

use super::class::Class;
use super::key::Key;
use super::lookup::Lookup;
use super::schedule::shard_of;
use super::shard::Held;
use super::writer::Writer;
use crate::bucket::{Contents, Destination, Level, Settled, Status, Step, Stepped, Update};
use crate::wait::Waitable;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

/// What a step did, the level that it left, and the units that it added to what is owed.
type Outcome = (Settled, Level, i64);

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key<'_, K> {
    /// Takes one step, and also gives the status after it.
    pub(crate) fn settle(&self, step: Step) -> (Settled, Status) {
        let Lookup { map, key, hash, .. } = self.0;
        let (settled, level, added) = self.0.write(|writers| {
            let writer = &writers[shard_of(hash) % writers.len()];
            match writer.get(hash, key) {
                Some(held) if held.drop_if_as_new(&map.stopwatch, map.stopwatch.elapsed()) => {
                    held.class.group.held.fetch_sub(1, Relaxed);
                }
                Some(held) => return Some(self.settle_held(writer, &held, step)),
                None => {}
            }
            self.settle_new(writers, step)
        });
        let key = self.unless_held();
        if added < 0 {
            key.tell_of_gain(&level, added.unsigned_abs());
        }
        (settled, key.status_for_headers())
    }

    fn settle_held(&self, writer: &Writer<'_, K>, held: &Held<'_, K>, step: Step) -> Outcome {
        let terms = held.class.terms;
        let layout = held.layout(writer.stopwatch);
        let now = || writer.stopwatch.elapsed();
        let memory = held.remembering.map(|it| &it.memory);
        let Stepped { settled, level, added, memory } =
            layout.settle(held.place.word, &terms, memory, now, step);
        if let Some(memory) = memory {
            let key = held.key.clone();
            let contents = layout.contents(held.place.remove(), now(), &terms, Some(&memory));
            writer.store((self.0.hash, key), contents, held.class, 1);
        }
        (settled, level, added)
    }

    /// A key that is as new has no plan to keep, and is put on its caller's. It is a visit for [`Lookup::write`].
    fn settle_new(&self, writers: &[Writer<'_, K>], step: Step) -> Option<Outcome> {
        let Lookup { map, key, hash, plan } = self.0;
        let writer = &writers[shard_of(hash) % writers.len()];
        let class = writer.class_of(plan);
        let terms = match class.terms.quota.is_unlimited() {
            // The charge is kept under the request's own quota, for when the limit is switched back on.
            true => map.new_terms(step.stamp.quota).next(&class.terms),
            false => class.terms,
        };
        let mut level = map.stopwatch.full(terms.scale);
        let (settled, past) = terms.settle(level.into(), step, &mut |operation| {
            level = operation(level);
            level.owed
        });
        if terms.is_as_new(&level, &past) {
            return Some((settled, level, 0));
        }
        if !self.0.store(writers, &level, &Class::shared(&mut class.clone(), terms, class))? {
            return Some((Settled { tokens: 0, destination: Destination::InForce }, level, 0));
        }
        if let Some(held) = writer.get(hash, key).filter(|_| !past.is_empty()) {
            writer.reclassify((hash, &held), terms, |contents| Contents { past, ..contents });
        }
        Some((settled, level, level.owed))
    }
}
