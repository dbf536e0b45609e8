//! Saving the buckets that a policy has in this process, and going on from them.

use super::engine::Policy;
use super::in_process::{LimitBuckets, LocalLimit, LocalStore};
use crate::limiter::SavedLimiter;
use crate::limiter::keyed::SavedKeys;
use crate::limiter::named::Digest;
use crate::limiter::snapshot::{self, SnapshotError};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const KIND: &str = "Limits";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SavedLimit {
    Global(Box<SavedLimiter>),
    Keyed(Vec<SavedKeys<Digest>>),
}

impl Policy {
    pub(crate) fn save(&self) -> Result<Vec<u8>, SnapshotError> {
        let limits =
            self.local_limits()?.iter().map(|LocalLimit { name, buckets, .. }| match buckets {
                LimitBuckets::One(limiter, _) => (name, SavedLimit::Global(limiter.saved().into())),
                LimitBuckets::Keyed(plans) => (name, SavedLimit::Keyed(plans.save())),
            });
        snapshot::write(KIND, &limits.collect::<BTreeMap<_, _>>())
    }

    /// As in a reload, a limit goes on from the one that has its name, if both are global or neither is.
    pub(crate) fn restore(&self, snapshot: &[u8]) -> Result<(), SnapshotError> {
        let limits = self.local_limits()?;
        let mut saved: BTreeMap<String, _> = snapshot::read(KIND, snapshot)?;
        for (LocalLimit { name, buckets, .. }, index) in limits.iter().zip(&self.lookups.plans) {
            match (buckets, saved.remove(name)) {
                (LimitBuckets::One(limiter, _), Some(SavedLimit::Global(saved))) => {
                    limiter.go_on_from(*saved)
                }
                (LimitBuckets::Keyed(plans), Some(SavedLimit::Keyed(saved))) => {
                    plans.restore(saved, |key| index.by_key.get(key).copied());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn local_limits(&self) -> Result<&[LocalLimit], SnapshotError> {
        let cause = "these limits are in Redis, which keeps their state through a restart already";
        let store: &dyn std::any::Any = &*self.store;
        store
            .downcast_ref::<LocalStore>()
            .map(|store| &store.limits[..])
            .ok_or_else(|| SnapshotError(cause.into()))
    }
}
