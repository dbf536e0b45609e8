//! Which quota a key is under, and why.

use crate::bucket::Terms;
use crate::sync::AtomicU64;
use std::sync::Arc;

/// What keys with the same quota and the same past have in common. They share one in an `Arc`.
pub(crate) struct Class {
    pub(crate) terms: Terms,
    pub(crate) group: Arc<Group>,
    /// Whether the quota is the key's own. Such a key ignores the common quota and is never dropped.
    pub(crate) is_own: bool,
}

/// The keys of one plan, or all those that are on no plan. Each group has its own cap.
pub(crate) struct Group {
    #[cfg_attr(not(feature = "_named"), allow(dead_code))]
    pub(crate) name: String,
    /// It guards no other data, so `Relaxed` is enough.
    pub(crate) held: AtomicU64,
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

impl Class {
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
}

impl Group {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), held: AtomicU64::new(0) }
    }
}
