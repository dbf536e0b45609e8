//! A key's *plan*, which is the quota that it is under and the cap that it counts towards.

use crate::bucket::{Refill, Terms};
use crate::sync::AtomicU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Keys on the same plan share one, in an `Arc`. A map's *common* plan is that of keys which were given no other.
pub(crate) struct Plan {
    pub(crate) terms: Terms,
    pub(crate) tally: Arc<Tally>,
    /// Whether the quota is one key's own. Such a key ignores the common plan and is never dropped.
    pub(crate) is_own: bool,
}

/// The count of the keys that share a cap. The counts guard no other data, so `Relaxed` is enough.
pub(crate) struct Tally {
    /// The name that its plans go by. It is empty for the common plan and for keys' own.
    pub(crate) name: String,
    pub(super) held: AtomicU64,
    /// Those of the keys held that have a quota of their own.
    own: AtomicU64,
    /// Those that no newcomer may replace: the keys of totals, and those with a quota of their own.
    fixed: AtomicU64,
}

/// The plan that a caller says a key is on.
#[derive(Clone, Copy)]
pub(crate) struct Assignment<'a> {
    /// `None` for the common plan.
    pub(crate) plan: Option<&'a Arc<Plan>>,
    /// Which list of plans it is from. Only the latest may move a key, so that a request which
    /// began before a reload cannot move one back.
    pub(crate) edition: u64,
}

impl Assignment<'_> {
    /// Whether a key on this plan needs no move.
    #[inline]
    pub(super) fn is_met_by(&self, plan: &Plan) -> bool {
        self.plan.map_or(plan.tally.name.is_empty(), |assigned| plan.follows(assigned))
    }
}

impl Plan {
    /// The plan `like`, with these terms. Most keys of one change end with the same ones, so this
    /// makes a new plan only if neither `like` nor the `latest` that it made will do.
    pub(super) fn shared(latest: &mut Arc<Self>, terms: Terms, like: &Arc<Self>) -> Arc<Self> {
        if terms == like.terms {
            return like.clone();
        }
        if !(latest.follows(like) && latest.terms == terms) {
            *latest = Arc::new(Self { terms, tally: like.tally.clone(), is_own: like.is_own });
        }
        latest.clone()
    }

    /// [`shared`](Self::shared) for one key.
    pub(super) fn with_terms(self: &Arc<Self>, terms: Terms) -> Arc<Self> {
        Self::shared(&mut self.clone(), terms, self)
    }

    #[inline]
    pub(super) fn shares_cap_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tally, &other.tally)
    }

    /// Whether a key on this plan needs no change to be under `other`.
    #[inline]
    pub(super) fn follows(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.shares_cap_with(other)
                && self.is_own == other.is_own
                && self.terms.quota == other.terms.quota
    }

    /// Whether the two are the same in every way.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.follows(other) && self.terms == other.terms
    }

    /// Whether no newcomer may replace its keys. To forget a total would sell its stock again.
    pub(super) fn is_fixed(&self) -> bool {
        self.is_own || self.terms.scale.refill == Refill::Never && !self.terms.quota.is_unlimited()
    }

    /// Counts so many more keys on this plan, or fewer.
    pub(super) fn count(&self, keys: i64) {
        self.tally.held.fetch_add(keys as u64, Relaxed);
        self.count_kind(keys);
    }

    /// [`count`](Self::count) for keys that are counted as held already.
    pub(super) fn count_kind(&self, keys: i64) {
        if self.is_fixed() {
            self.tally.fixed.fetch_add(keys as u64, Relaxed);
        }
        if self.is_own {
            self.tally.own.fetch_add(keys as u64, Relaxed);
        }
    }

    /// Counts one of this plan's keys on another.
    pub(super) fn count_move(&self, to: &Self) {
        let kind = |plan: &Self| (plan.is_own, plan.is_fixed());
        if !self.shares_cap_with(to) {
            to.count(1);
            self.count(-1);
        } else if kind(self) != kind(to) {
            self.count_kind(-1);
            to.count_kind(1);
        }
    }
}

impl Tally {
    pub(crate) fn new(name: &str) -> Self {
        let [held, own, fixed] = [0; 3].map(AtomicU64::new);
        Self { name: name.into(), held, own, fixed }
    }

    #[inline]
    pub(crate) fn held(&self) -> u64 {
        self.held.load(Relaxed)
    }

    /// The keys that have no quota of their own.
    pub(super) fn without_own(&self) -> u64 {
        self.held().saturating_sub(self.own.load(Relaxed))
    }

    /// The keys that a newcomer may replace, unless they have waiters.
    pub(super) fn replaceable(&self) -> u64 {
        self.held().saturating_sub(self.fixed.load(Relaxed))
    }
}
