//! The buckets of one limit, whose clients are on different plans.

use super::digest::Digest;
use super::given::GivenPlans;
use crate::clock::{Clock, Stopwatch};
use crate::limiter::keyed::{Assignment, Key, Map, Plan, Tally, tell_every_line};
use crate::quota::Quota;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// What a snapshot has in place of a plan's name, for a key whose quota was given.
const GIVEN: &str = "(quota_of)";

/// All the plans share one map, so a client has one bucket whichever plan it is on. Each call says
/// which that is, and a bucket that was on another changes its quota there and then.
///
/// Plan zero is the limit's own quota. The named plans follow it.
///
/// It is public only to the loom models.
pub struct Clients {
    map: Arc<Map<Digest>>,
    quota: Quota,
    max_keys: usize,
    /// The named plans.
    plans: Vec<Arc<Plan>>,
    /// The plans for the quotas that callers give in place of a name.
    given: Arc<GivenPlans>,
    /// Whether a plan has another quota than it had before the reload.
    has_changed_plan: bool,
    /// One more than that of the plans which these replace.
    edition: u64,
}

impl Clients {
    /// Shares the buckets of `old`, and changes none of them until [`take_over`](Self::take_over).
    pub fn new<'a>(
        quota: Quota,
        named: impl IntoIterator<Item = (&'a str, Quota)>,
        max_keys: usize,
        clock: impl FnOnce() -> Clock,
        old: Option<&Self>,
    ) -> Self {
        let new_map = || Arc::new(Map::new(quota, Stopwatch::start(clock())));
        let map = old.map_or_else(new_map, |old| old.map.clone());
        let old_plans = old.map(Self::plans_by_name).unwrap_or_default();
        let (mut plans, mut has_changed_plan) = (Vec::new(), false);
        for (name, quota) in named {
            let in_tally = |tally: Arc<Tally>| {
                Arc::new(Plan { terms: map.new_terms(quota), tally, is_own: false })
            };
            plans.push(match old_plans.get(name) {
                Some(&old) if old.terms.quota == quota && map.align(old.terms) == old.terms => {
                    old.clone()
                }
                Some(old) => {
                    has_changed_plan = true;
                    in_tally(old.tally.clone())
                }
                None => in_tally(Arc::new(Tally::new(name))),
            });
        }
        let edition = old.map_or(0, |old| old.edition + 1);
        let given = old.map_or_else(|| GivenPlans::new(GIVEN).into(), |old| old.given.clone());
        Self { map, quota, max_keys, plans, given, has_changed_plan, edition }
    }

    /// The bucket of a key that is on the plan with this number.
    #[inline]
    pub fn key<'a>(&'a self, number: usize, key: &'a Digest) -> Key<'a, Digest> {
        self.key_on(number.checked_sub(1).map(|named| &self.plans[named]), key)
    }

    /// The bucket of a key that is on this plan, or with none on plan zero.
    #[inline]
    pub(crate) fn key_on<'a>(
        &'a self,
        plan: Option<&'a Arc<Plan>>,
        key: &'a Digest,
    ) -> Key<'a, Digest> {
        self.key_as_it_is(key).assigned(Assignment { plan, edition: self.edition })
    }

    /// The bucket of a key, which stays on whichever plan it is on.
    #[inline]
    pub(crate) fn key_as_it_is<'a>(&'a self, key: &'a Digest) -> Key<'a, Digest> {
        Key::new(&self.map, key)
    }

    /// Runs `visit` on the plan of a quota that the caller gives.
    #[inline(never)]
    pub(crate) fn with_plan<T>(&self, quota: Quota, visit: impl FnOnce(&Arc<Plan>) -> T) -> T {
        self.given.visit(quota, || self.map.new_terms(quota), visit)
    }

    /// Puts the new quotas on the buckets. `moved` lists the keys that are known to have changed
    /// plan, each with its new one.
    pub fn take_over(&self, moved: &[(Digest, usize)]) {
        self.map.set_max_keys(self.max_keys);
        self.map.edition.store(self.edition, Relaxed);
        // Such a look moves a key to its plan. Each goes straight to its new quota, since a stop at a
        // lower one on the way could cost it tokens.
        let move_keys = |to_common| {
            for (key, plan) in moved.iter().filter(|(_, plan)| (*plan == 0) == to_common) {
                let _ = self.key(*plan, key).status();
            }
        };
        move_keys(false);
        self.map.set_quota(self.quota);
        move_keys(true);
        if self.has_changed_plan {
            let plans = self.plans_by_name();
            self.map.change_plans(|plan| plans.get(plan.tally.name.as_str()).copied());
        }
        tell_every_line(&self.map);
    }

    /// The tokens that a key lacks of being full.
    #[cfg(feature = "_http")]
    pub(crate) fn used(&self, key: &Digest) -> u64 {
        self.key_as_it_is(key).status().used()
    }

    /// At most so many of the keys that lack any tokens, each with how many, from the one that lacks most.
    #[cfg(feature = "_http")]
    pub(crate) fn most_used(&self, count: usize) -> Vec<(Digest, u64)> {
        use std::cmp::Reverse;
        let mut most = std::collections::BinaryHeap::new();
        for (key, status) in self.map.entries().filter(|(_, status)| status.used() > 0) {
            most.push((Reverse(status.used()), key));
            if most.len() > count {
                most.pop();
            }
        }
        most.into_sorted_vec().into_iter().map(|(Reverse(used), key)| (key, used)).collect()
    }

    /// The keys held, and the new keys that have come past the cap.
    #[cfg(feature = "metrics")]
    #[inline]
    pub(crate) fn counts(&self) -> (u64, u64) {
        let on_plans: u64 = self.plans.iter().map(|plan| plan.tally.held()).sum();
        (self.map.len() + on_plans + self.given.tally.held(), self.map.overflowed())
    }

    #[cfg(all(feature = "serde", feature = "_http"))]
    pub(crate) fn save(&self) -> Vec<crate::limiter::keyed::SavedKeys<Digest>> {
        self.map.save()
    }

    /// `listed` gives the number of a key's plan, if a plan lists it. Any other key goes back to the plan
    /// of the name that it was saved under.
    #[cfg(all(feature = "serde", feature = "_http"))]
    pub(crate) fn restore(
        &self,
        saved: Vec<crate::limiter::keyed::SavedKeys<Digest>>,
        listed: impl Fn(&Digest) -> Option<usize>,
    ) {
        let plans = self.plans_by_name();
        self.map.restore(saved, |key, name| {
            let plan =
                listed(key).map(|number| &self.plans[number - 1]).or(plans.get(name).copied());
            (plan.is_some() || name.is_empty())
                .then_some(Assignment { plan, edition: self.edition })
        });
        self.given.clear();
    }

    fn plans_by_name(&self) -> HashMap<&str, &Arc<Plan>> {
        self.plans.iter().map(|plan| (plan.tally.name.as_str(), plan)).collect()
    }
}
