//! How many keys a connection may keep in this process, for its fallback and for its ledger.
//!
//! Each layer that uses the connection has a share, and all its `RedisLimiter`s have one between them. The cap is
//! the sum of the shares, so that one user's low cap does not make another forget its keys.

use crate::limiter::keyed::DEFAULT_MAX_KEYS;
use crate::sync::{Mutex, locked};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// It is written under the lock of its [`Caps`], so `Relaxed` is enough.
pub(crate) type CapShare = Arc<AtomicUsize>;

#[derive(Default)]
pub(super) struct Caps {
    shares: Mutex<Vec<Weak<AtomicUsize>>>,
    of_limiters: CapShare,
}

impl Caps {
    /// Sets one share, and gives `apply` the sum of those that still have an owner.
    pub(super) fn set(&self, share: &CapShare, keys: usize, apply: impl FnOnce(usize)) {
        let mut shares = locked(self.shares.lock());
        share.store(keys, Relaxed);
        shares.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(share));
        shares.push(Arc::downgrade(share));
        let sizes = shares.iter().filter_map(Weak::upgrade).map(|share| share.load(Relaxed));
        apply(sizes.fold(0, usize::saturating_add));
    }

    /// Gives the limiters their share, if they do not have it yet.
    pub(super) fn add_limiter(&self, apply: impl FnOnce(usize)) {
        if self.of_limiters.load(Relaxed) == 0 {
            self.set(&self.of_limiters, DEFAULT_MAX_KEYS, apply);
        }
    }
}
