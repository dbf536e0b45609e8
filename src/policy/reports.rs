//! What a policy tells its operator: counts and log events. None holds a client's key.

use super::refusal::Refusal;
use crate::sync::{AtomicU64, STRIPES, own_stripe};
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Clones share their counts, which so go on through reloads.
#[derive(Clone)]
pub(crate) struct Reports {
    counts: Arc<Counts>,
}

/// Statistics, so `Relaxed` is enough.
struct Counts {
    refused: [CachePadded<AtomicU64>; STRIPES],
    unknown_plans: AtomicU64,
}

impl Default for Reports {
    fn default() -> Self {
        let refused = std::array::from_fn(|_| CachePadded::default());
        Self { counts: Arc::new(Counts { refused, unknown_plans: 0.into() }) }
    }
}

#[cfg_attr(not(feature = "tracing"), allow(unused_variables))]
impl Reports {
    pub(crate) fn refusals(&self) -> u64 {
        self.counts.refused.iter().map(|count| count.load(Relaxed)).sum()
    }

    pub(crate) fn unknown_plans(&self) -> u64 {
        self.counts.unknown_plans.load(Relaxed)
    }

    pub(super) fn refused(&self, refusal: &Refusal<'_>) {
        self.counts.refused[own_stripe()].fetch_add(1, Relaxed);
        #[cfg(feature = "tracing")]
        tracing::info!(
            target: "atomic_limiter",
            limit = refusal.limit(),
            status = refusal.status(),
            retry_after = ?refusal.retry_after(),
            shadow = refusal.is_shadow(),
            "refused a request"
        );
    }

    /// Reports that `plan_of` gave `key` a plan that the limit does not have.
    #[cold]
    pub(super) fn unknown_plan(&self, limit: &str, plan: &str, key: &str) {
        let count = self.counts.unknown_plans.fetch_add(1, Relaxed) + 1;
        #[cfg(feature = "metrics")]
        metrics::counter!("atomic_limiter_unknown_plans_total", "limit" => limit.to_owned())
            .increment(1);
        // It would come with every request of that client, so it is logged less and less often.
        #[cfg(feature = "tracing")]
        if count.is_power_of_two() {
            let plan =
                if key.contains(plan) || plan.contains(key) { "(made from the key)" } else { plan };
            tracing::warn!(target: "atomic_limiter", limit, plan, count, "plan_of named a plan that does not exist");
        }
    }
}
