//! One plan for each quota in use, for keys whose callers each name a quota.

use crate::bucket::Terms;
use crate::limiter::keyed::{Plan, Tally};
use crate::quota::Quota;
use crate::sync::locked;
use crossbeam_utils::sync::ShardedLock;
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) struct GivenPlans {
    pub(crate) tally: Arc<Tally>,
    /// A reader locks only its own thread's shard, so takers share no lock word.
    by_quota: ShardedLock<HashMap<Quota, Arc<Plan>, ahash::RandomState>>,
}

impl GivenPlans {
    pub(crate) fn new(name: &str) -> Self {
        Self { tally: Arc::new(Tally::new(name)), by_quota: ShardedLock::default() }
    }

    /// Makes each plan again when it is next needed, since the edges of its windows may have moved.
    #[cfg(all(feature = "serde", feature = "_http"))]
    pub(crate) fn clear(&self) {
        locked(self.by_quota.write()).clear();
    }

    /// Runs `visit` on the plan of `quota`. A new plan gets its terms from `new_terms`.
    pub(crate) fn visit<T>(
        &self,
        quota: Quota,
        new_terms: impl FnOnce() -> Terms,
        visit: impl FnOnce(&Arc<Plan>) -> T,
    ) -> T {
        if let Some(plan) = locked(self.by_quota.read()).get(&quota) {
            return visit(plan);
        }
        let mut plans = locked(self.by_quota.write());
        if plans.len() == plans.capacity() {
            plans.retain(|_, plan| Arc::strong_count(plan) > 1);
            let in_use = plans.len();
            plans.shrink_to(2 * in_use);
            plans.reserve(in_use);
        }
        let plan = plans.entry(quota).or_insert_with(|| {
            Arc::new(Plan { terms: new_terms(), tally: self.tally.clone(), is_own: false })
        });
        let plan = plan.clone();
        drop(plans);
        visit(&plan)
    }
}
