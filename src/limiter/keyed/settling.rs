//! Settling a request's cost with one key, which stays on whichever plan it is on.

use super::class::Class;
use super::key::Key;
use super::lookup::Lookup;
use super::schedule::shard_of;
use super::shard::Held;
use super::writer::Writer;
use crate::bucket::{Change, Contents, Destination, Settled, Status, Step, Stepped};
use crate::wait::BucketAccess;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key<'_, K> {
    /// Takes one step, and also gives the status after it.
    pub(crate) fn settle(&self, step: Step) -> (Settled, Status) {
        let Lookup { map, key, hash, .. } = self.0;
        let settled = self.0.write(|writers| {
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
        if let Change::Refund { .. } = step.change {
            key.tell_line(settled.tokens);
        }
        (settled, key.status_for_headers())
    }

    fn settle_held(&self, writer: &Writer<'_, K>, held: &Held<'_, K>, step: Step) -> Settled {
        let terms = held.class.terms;
        let layout = held.layout(writer.stopwatch);
        let now = || writer.stopwatch.elapsed();
        let memory = held.record.map(|it| &it.memory);
        let Stepped { settled, memory, .. } =
            layout.settle(held.place.word, &terms, memory, now, step);
        if let Some(memory) = memory {
            let key = held.key.clone();
            let contents = layout.contents(held.place.remove(), now(), &terms, Some(&memory));
            writer.store((self.0.hash, key), contents, held.class, 1);
        }
        settled
    }

    /// A key that is as new has no plan to keep, and is put on its caller's. It is a visit for [`Lookup::write`].
    fn settle_new(&self, writers: &[Writer<'_, K>], step: Step) -> Option<Settled> {
        let Lookup { map, hash, plan, .. } = self.0;
        let class = writers[shard_of(hash) % writers.len()].class_of(plan);
        let terms = match class.terms.quota.is_unlimited() {
            // The charge is kept under the request's own quota, for when the limit is switched back on.
            true => map.new_terms(step.stamp.quota).next(&class.terms),
            false => class.terms,
        };
        let mut level = map.stopwatch.full(terms.scale);
        let (settled, past) = terms.settle(level.into(), step, &mut |operation| {
            let units;
            (level, units) = operation.apply(level).unwrap_or((level, 0));
            units
        });
        let contents = Contents { past, ..level.into() };
        let class = Class::shared(&mut class.clone(), terms, class);
        let is_kept = contents.is_as_new() || self.0.store(writers, contents, &class)?;
        Some(if is_kept {
            settled
        } else {
            Settled { tokens: 0, destination: Destination::InForce }
        })
    }
}
