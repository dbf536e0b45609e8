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

    /// Runs `visit` on the class of `quota`. A new class gets the number of its change from `count_change`.
    pub(crate) fn visit<T>(
        &self,
        quota: Quota,
        count_change: impl FnOnce() -> u64,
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
            let terms = self.group.align(Terms::new(quota, count_change()));
            Arc::new(Class { terms, group: self.group.clone(), is_own: false })
        });
        let class = class.clone();
        drop(classes);
        visit(&class)
    }
}
