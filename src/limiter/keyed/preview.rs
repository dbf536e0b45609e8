//! Looking at a key under a plan, without moving the key to it.

use super::key::Key;
use super::lookup::Lookup;
use super::plan::Assignment;
use crate::bucket::Status;
use crate::wait::BucketAccess;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key<'_, K> {
    /// What a take of `wanted` tokens under the key's plan would find. This changes nothing.
    pub(crate) fn preview(&self, wanted: u64) -> Status {
        self.if_moved(wanted).unwrap_or_else(|| self.unless_held().status_for(wanted))
    }

    /// Whether the key is held on another plan than the one that it is assigned.
    #[cfg(feature = "redis")]
    pub(crate) fn is_on_another_plan(&self) -> bool {
        let Lookup { map, probe, .. } = self.0;
        let tables = map.directory.load(probe.shard());
        tables.find(probe).is_some_and(|held| !self.0.may_stay_on(held.plan))
    }

    /// The same key, which is put on its plan only if it is not held.
    pub(super) fn unless_held(self) -> Self {
        // Only the latest edition may move a key, and none has this number.
        let assignment = self.0.assignment.map(|it| Assignment { edition: u64::MAX, ..it });
        Self(Lookup { assignment, ..self.0 })
    }

    /// The status that a move would give the key, if a take would move it.
    fn if_moved(&self, wanted: u64) -> Option<Status> {
        let Lookup { map, probe, assignment } = self.0;
        let writer = map.write(probe.shard());
        let assignment = assignment.filter(|it| it.edition == map.edition.load(Relaxed))?;
        let held = writer.get(probe).filter(|held| !assignment.is_met_by(held.plan))?;
        let from = &held.plan.terms;
        let to = &writer.plan_of(Some(assignment)).terms;
        let contents = writer.change(held.look(&map.stopwatch), from, to);
        Some(from.next(to).outlook(&contents).status(wanted))
    }
}
