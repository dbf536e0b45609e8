//! Settling a request's cost with one key, which stays on whichever plan it is on.

use super::held::Held;
use super::key::Key;
use super::lookup::Lookup;
use super::sweep::drop_if_as_new;
use super::writer::Writer;
use crate::bucket::{Change, Contents, Destination, Settled, Status, Step, Stepped};
use crate::limiter::lockout::after_refund;
use crate::wait::BucketAccess;
use std::hash::Hash;

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key<'_, K> {
    /// Takes one step, and also gives the status after it.
    pub(crate) fn settle(&self, step: Step) -> (Settled, Status) {
        let settled = self.0.write(|writers| {
            let writer = self.0.own(writers);
            match writer.tables().find(self.0.probe) {
                Some(held) if !drop_if_as_new(writer, &held, writer.stopwatch.elapsed()) => {
                    Some(Self::settle_held(writer, held, step))
                }
                _ => self.settle_new(writers, step),
            }
        });
        let key = self.unless_held();
        match step.change {
            Change::Refund { .. } => (settled, after_refund(&key, settled.tokens)),
            Change::Charge { .. } => (settled, key.status_for_headers()),
        }
    }

    fn settle_held(writer: &mut Writer<'_, K>, held: Held<'_, K>, step: Step) -> Settled {
        let layout = held.layout(writer.stopwatch);
        let now = || writer.stopwatch.elapsed();
        let Stepped { settled, memory, .. } =
            layout.settle(held.word, &held.plan.terms, held.memory, now, step);
        if memory.is_some() {
            let held = Held { memory: memory.as_ref(), ..held };
            writer.move_key(&held, |_, contents| (contents, held.plan.clone()));
        }
        settled
    }

    /// A key that is as new has no plan to keep, and is put on its caller's. It is a visit for [`Lookup::write`].
    fn settle_new(&self, writers: &mut [Writer<'_, K>], step: Step) -> Option<Settled> {
        let Lookup { map, assignment, .. } = self.0;
        let plan = self.0.own(writers).plan_of(assignment).clone();
        let terms = match plan.terms.quota.is_unlimited() {
            // The charge is kept under the request's own quota, for when the limit is switched back on.
            true => map.new_terms(step.stamp.quota).next(&plan.terms),
            false => plan.terms,
        };
        let mut level = map.stopwatch.full(terms.scale);
        let (settled, past) = terms.settle(level.into(), step, &mut |operation| {
            let units;
            (level, units) = operation.apply(level).unwrap_or((level, 0));
            units
        });
        let contents = Contents { past, ..level.into() };
        let is_kept =
            contents.is_as_new() || self.0.store(writers, contents, &plan.with_terms(terms))?;
        Some(if is_kept {
            settled
        } else {
            Settled { tokens: 0, destination: Destination::InForce }
        })
    }
}
