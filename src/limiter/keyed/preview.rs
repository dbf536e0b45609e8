//! Looking at a key under a plan, without moving the key to it.

use super::class::Plan;
use super::key::Key;
use super::lookup::Lookup;
use super::schedule::shard_of;
use crate::bucket::Status;
use crate::wait::BucketAccess;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key<'_, K> {
    /// What a take of `wanted` tokens under the key's plan would find. This changes nothing.
    pub(crate) fn preview(&self, wanted: u64) -> Status {
        let Lookup { map, key, hash, plan } = self.0;
        let moved = map.write(shard_of(hash), |writer| {
            let plan = plan.filter(|plan| plan.edition == map.edition.load(Relaxed))?;
            let held = writer.get(hash, key).filter(|held| !plan.is_followed_by(held.class))?;
            let from = &held.class.terms;
            let to = &writer.class_of(Some(plan)).terms;
            let contents = writer.change(held.contents(&map.stopwatch), from, to);
            Some(from.next(to).outlook(&contents).status(wanted))
        });
        moved.unwrap_or_else(|| self.unless_held().status_for(wanted))
    }

    /// Whether the key is held under another quota than its plan's.
    #[cfg(feature = "redis")]
    pub(crate) fn is_on_another_plan(&self) -> bool {
        let Lookup { map, key, hash, plan } = self.0;
        let guard = crate::sync::Guard::new();
        let held = map.shards[shard_of(hash)].find(&guard, hash, key);
        held.zip(plan).is_some_and(|(held, plan)| !plan.is_followed_by(held.class))
    }

    /// The same key, which is put on its plan only if it is not held.
    pub(super) fn unless_held(self) -> Self {
        // Only the latest edition may move a key, and none has this number.
        let plan = self.0.plan.map(|plan| Plan { edition: u64::MAX, ..plan });
        Self(Lookup { plan, ..self.0 })
    }
}
