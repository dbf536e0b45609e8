//! Saving the buckets that a policy has in this process, and going on from them.

use super::engine::Policy;
use super::local::LocalBuckets;
use crate::limiter::SavedLimiter;
use crate::limiter::keyed::SavedKeys;
use crate::limiter::named::Digest;
use crate::limiter::snapshot::{self, SnapshotError};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

const KIND: &str = "Limits";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SavedLimit {
    Global(Box<SavedLimiter>),
    Keyed(Vec<SavedKeys<Digest>>),
}

pub(crate) fn save(policy: &Policy) -> Result<Vec<u8>, SnapshotError> {
    check_place(policy)?;
    let limits = policy.limits.iter().filter_map(|limit| {
        let saved = match limit.buckets.local()? {
            LocalBuckets::One(limiter) => SavedLimit::Global(limiter.saved().into()),
            LocalBuckets::Keyed(clients) => SavedLimit::Keyed(clients.save()),
        };
        Some((&limit.settings.name, saved))
    });
    snapshot::write(KIND, &limits.collect::<BTreeMap<_, _>>())
}

/// As in a reload, a limit goes on from the one that has its name, if both are global or neither is.
pub(crate) fn restore(policy: &Policy, snapshot: &[u8]) -> Result<(), SnapshotError> {
    check_place(policy)?;
    let mut saved: BTreeMap<String, _> = snapshot::read(KIND, snapshot)?;
    for limit in &policy.limits {
        match (limit.buckets.local(), saved.remove(&limit.settings.name)) {
            (Some(LocalBuckets::One(limiter)), Some(SavedLimit::Global(saved))) => {
                limiter.go_on_from(*saved)
            }
            (Some(LocalBuckets::Keyed(clients)), Some(SavedLimit::Keyed(saved))) => {
                let listed: HashMap<_, _> =
                    limit.plans.keys().map(|(_, key, plan)| (key, plan)).collect();
                clients.restore(saved, |key| listed.get(key).copied());
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_place(policy: &Policy) -> Result<(), SnapshotError> {
    let cause = "these limits are in Redis, which keeps their state through a restart already";
    let is_local = policy.limits.iter().all(|limit| limit.buckets.local().is_some());
    if is_local { Ok(()) } else { Err(SnapshotError(cause.into())) }
}
