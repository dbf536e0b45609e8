//! Which quota a key is under, and why.

use crate::bucket::{Refill, Terms};
use crate::sync::AtomicU64;
use std::sync::Arc;

/// What keys with the same terms have in common. They share one in an `Arc`.
pub(crate) struct Class {
    pub(crate) terms: Terms,
    pub(crate) group: Arc<Group>,
    /// Whether the quota is the key's own. Such a key ignores the common quota and is never dropped.
    pub(crate) is_own: bool,
}

/// The keys of one plan, or all those that are on no plan. Each group has its own cap.
pub(crate) struct Group {
    /// Empty for the keys that are on no plan.
    pub(crate) name: String,
    /// How many keys it holds. Neither count guards other data, so `Relaxed` is enough.
    pub(crate) held: AtomicU64,
    /// Those of the keys held that have a quota of their own.
    pub(super) own: AtomicU64,
}

/// The quota that a caller says a key is under.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    /// `None` for the common quota.
    pub(crate) class: Option<&'a Arc<Class>>,
    /// Which list of plans it is from. Only the latest may move a key, so that a request which
    /// began before a reload cannot move one back.
    pub(crate) edition: u64,
}

impl Plan<'_> {
    /// Whether a key of this class is on the plan already.
    #[inline]
    pub(super) fn is_followed_by(&self, class: &Class) -> bool {
        self.class.map_or(class.group.name.is_empty(), |plan| class.follows(plan))
    }
}

impl Class {
    /// The class `like`, with these terms. Most keys of one change end with the same ones, so this
    /// makes a new class only if neither `like` nor the `latest` that it made will do.
    pub(super) fn shared(latest: &mut Arc<Self>, terms: Terms, like: &Arc<Self>) -> Arc<Self> {
        if terms == like.terms {
            return like.clone();
        }
        if !(latest.follows(like) && latest.terms == terms) {
            *latest = Arc::new(like.with_terms(terms));
        }
        latest.clone()
    }

    pub(super) fn with_terms(&self, terms: Terms) -> Self {
        Self { terms, group: self.group.clone(), is_own: self.is_own }
    }

    #[inline]
    pub(super) fn is_in(&self, group: &Arc<Group>) -> bool {
        Arc::ptr_eq(&self.group, group)
    }

    /// Whether a key of this class needs no change to be under `other`.
    #[inline]
    pub(super) fn follows(&self, other: &Self) -> bool {
        self.is_in(&other.group)
            && self.is_own == other.is_own
            && self.terms.quota == other.terms.quota
    }

    /// Whether the two are the same in every way.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.follows(other) && self.terms == other.terms
    }

    pub(super) fn is_total(&self) -> bool {
        self.terms.scale.refill == Refill::Never && !self.terms.quota.is_unlimited()
    }
}

impl Group {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), held: AtomicU64::new(0), own: AtomicU64::new(0) }
    }
}
