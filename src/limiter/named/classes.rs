//! One class for each quota in use, for keys whose callers each name a quota.

use crate::bucket::Terms;
use crate::limiter::keyed::{Class, Group};
use crate::quota::Quota;
use crate::sync::locked;
use crossbeam_utils::sync::ShardedLock;
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) struct Classes {
    pub(crate) group: Arc<Group>,
    /// A reader locks only its own thread's shard, so takers share no lock word.
    by_quota: ShardedLock<HashMap<Quota, Arc<Class>, ahash::RandomState>>,
}

impl Classes {
    pub(crate) fn new(name: &str) -> Self {
        Self { group: Arc::new(Group::new(name)), by_quota: ShardedLock::default() }
    }

    /// Makes each class again when it is next needed, since the edges of its windows may have moved.
    #[cfg(all(feature = "serde", feature = "_http"))]
    pub(crate) fn clear(&self) {
        locked(self.by_quota.write()).clear();
    }

    /// Runs `visit` on the class of `quota`. A new class gets its terms from `new_terms`.
    pub(crate) fn visit<T>(
        &self,
        quota: Quota,
        new_terms: impl FnOnce() -> Terms,
        visit: impl FnOnce(&Arc<Class>) -> T,
    ) -> T {
        if let Some(class) = locked(self.by_quota.read()).get(&quota) {
            return visit(class);
        }
        let mut classes = locked(self.by_quota.write());
        if classes.len() == classes.capacity() {
            classes.retain(|_, class| Arc::strong_count(class) > 1);
            let in_use = classes.len();
            classes.shrink_to(2 * in_use);
            classes.reserve(in_use);
        }
        let class = classes.entry(quota).or_insert_with(|| {
            Arc::new(Class { terms: new_terms(), group: self.group.clone(), is_own: false })
        });
        let class = class.clone();
        drop(classes);
        visit(&class)
    }
}
