//! The policy in force, and how a request keeps hold of the one that it began under.

use crate::policy::Policy;
use crate::sync::{Mutex, STRIPES, locked, own_stripe};
use arc_swap::{ArcSwap, Guard};
use crossbeam_utils::CachePadded;
use std::sync::Arc;

/// Keeps a policy alive. Each thread clones its own, so none shares the count.
pub(super) type Pinned = Arc<CachePadded<Arc<Policy>>>;

pub(super) struct Edition {
    pub(super) policy: Arc<Policy>,
    pins: [Pinned; STRIPES],
}

/// What the clones of a [`Limits`](super::Limits) share.
pub(super) struct InForce {
    /// Padded, since a framework writes the count of the `Arc` round this for each request.
    edition: CachePadded<ArcSwap<Edition>>,
    changing: Mutex<()>,
}

impl Edition {
    fn new(policy: Policy) -> Self {
        let policy = Arc::new(policy);
        Self { pins: std::array::from_fn(|_| Arc::new(policy.clone().into())), policy }
    }

    #[inline]
    pub(super) fn pin(&self) -> Pinned {
        self.pins[own_stripe()].clone()
    }
}

impl InForce {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            edition: ArcSwap::from_pointee(Edition::new(policy)).into(),
            changing: Mutex::new(()),
        }
    }

    /// Keep the guard only for the length of a call.
    #[inline(always)]
    pub(super) fn edition(&self) -> Guard<Arc<Edition>> {
        self.edition.load()
    }

    pub(super) fn policy(&self) -> Pinned {
        self.edition().pin()
    }

    /// Puts in force what `next` makes of the present policy. Changes are made one at a time.
    pub(super) fn change<E>(
        &self,
        next: impl FnOnce(&Policy) -> Result<Policy, E>,
    ) -> Result<(), E> {
        let _one_at_a_time = locked(self.changing.lock());
        self.edition.store(Arc::new(Edition::new(next(&self.policy())?)));
        Ok(())
    }
}
