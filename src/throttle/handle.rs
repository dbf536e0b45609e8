//! How a throttle keeps its limiter.

use crate::limiter::RateLimiter;
use crate::quota::Quota;
use crate::wait::{BucketAccess, Patience};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// A limit that a throttle can keep: a [`RateLimiter`] of its own, one that it shares through an `Arc` or a
/// `&'static` reference, or the `OwnedKey` of a keyed limiter.
#[expect(private_bounds, reason = "only this crate's types can be limits")]
pub trait IntoLimiter: IntoHandle {}

impl<L: IntoHandle> IntoLimiter for L {}

pub(super) trait IntoHandle {
    fn into_handle(self) -> Handle;
}

#[derive(Clone)]
pub(crate) struct Handle(Arc<dyn Throttling>);

/// What a throttle needs of its limit, beside the bucket.
trait Throttling: Send + Sync {
    fn bucket(&self) -> &(dyn BucketAccess + 'static);

    fn quota(&self) -> Quota;

    /// Whether anyone else can reach the limiter, and so might change its quota.
    fn is_shared(&self) -> bool;
}

impl<L: Into<Arc<RateLimiter>>> IntoHandle for L {
    fn into_handle(self) -> Handle {
        Handle(Arc::new(self.into()))
    }
}

impl IntoHandle for &'static RateLimiter {
    fn into_handle(self) -> Handle {
        Handle(Arc::new(self))
    }
}

#[cfg(feature = "keyed")]
impl<K: std::hash::Hash + Eq + Clone + Send + Sync + 'static> IntoHandle for crate::OwnedKey<K> {
    fn into_handle(self) -> Handle {
        Handle(Arc::new(self))
    }
}

impl Throttling for Arc<RateLimiter> {
    fn bucket(&self) -> &(dyn BucketAccess + 'static) {
        &**self
    }

    fn quota(&self) -> Quota {
        RateLimiter::quota(self)
    }

    fn is_shared(&self) -> bool {
        has_other_owner(self)
    }
}

impl Throttling for &'static RateLimiter {
    fn bucket(&self) -> &(dyn BucketAccess + 'static) {
        *self
    }

    fn quota(&self) -> Quota {
        RateLimiter::quota(self)
    }

    fn is_shared(&self) -> bool {
        true
    }
}

#[cfg(feature = "keyed")]
impl<K: std::hash::Hash + Eq + Clone + Send + Sync + 'static> Throttling for crate::OwnedKey<K> {
    fn bucket(&self) -> &(dyn BucketAccess + 'static) {
        self
    }

    fn quota(&self) -> Quota {
        Self::quota(self)
    }

    fn is_shared(&self) -> bool {
        has_other_owner(&self.limiter)
    }
}

fn has_other_owner<T>(limiter: &Arc<T>) -> bool {
    Arc::strong_count(limiter) + Arc::weak_count(limiter) > 1
}

impl Handle {
    pub(super) fn quota(&self) -> Quota {
        self.0.quota()
    }

    /// That of a throttle which can report an error.
    pub(super) fn waits_out_zero(&self) -> Patience {
        self.patience_if_shared(Patience::ThroughZero)
    }

    /// There is nothing to wait for if nobody can change the limiter.
    pub(super) fn patience_if_shared(&self, patience: Patience) -> Patience {
        if self.0.is_shared() { patience } else { Patience::WhileTokensCome }
    }
}

impl Deref for Handle {
    type Target = dyn BucketAccess;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.0.bucket()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("quota", &self.quota())
            .field("status", &self.status_for(0))
            .finish()
    }
}
