//! Which of a limit's plans a key is on. Plan zero is the limit's own quota, and the named plans follow it.

use super::error::ConfigError;
use super::limit::NamedPlan;
use crate::limiter::named::{Digest, digest};
use ahash::RandomState;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct PlanIndex {
    /// The digest and the plan of each listed key. Finding one by its bytes spares its requests a SHA-256.
    by_key: HashMap<Arc<[u8]>, (Digest, usize), RandomState>,
    by_name: HashMap<String, usize, RandomState>,
}

impl PlanIndex {
    pub(super) fn new(plans: &[NamedPlan]) -> Result<Self, ConfigError> {
        let mut index = Self::default();
        for (number, NamedPlan { name, keys, .. }) in (1..).zip(plans) {
            if index.by_name.insert(name.clone(), number).is_some() {
                return Err(ConfigError::new(format!("two plans are named {name:?}")));
            }
            for (place, key) in (1..).zip(keys.iter()) {
                let earlier = index.by_key.insert(key.clone(), (digest(key), number));
                if key.is_empty() || earlier.is_some_and(|(_, earlier)| earlier != number) {
                    return Err(ConfigError::new(format!(
                        "key {place} of plan {name:?} is empty, or is in another plan too"
                    )));
                }
            }
        }
        Ok(index)
    }

    /// The digest and the plan of a key, if it is listed.
    #[inline]
    pub(super) fn find(&self, key: &[u8]) -> Option<(Digest, usize)> {
        self.by_key.get(key).copied()
    }

    pub(super) fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Each listed key, with its digest and its plan.
    pub(super) fn keys(&self) -> impl Iterator<Item = (&[u8], Digest, usize)> {
        self.by_key.iter().map(|(text, (key, plan))| (&**text, *key, *plan))
    }
}
