//! One key's bucket that keeps its limiter alive.

use super::key::Key;
use super::limiter::KeyedLimiter;
use super::lookup::Lookup;
use super::probe::{Probe, shard_of};
use crate::bucket::cas::WordOutcome;
use crate::bucket::{Gate, Operation, Outcome, Outlook};
use crate::clock::Stopwatch;
use crate::limiter::calls::bucket_calls;
use crate::quota::Quota;
use crate::wait::{BucketAccess, Line, LineCount};
use std::any::Any;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

/// A [`Key`] with no lifetime, to move into a task or give to a throttle.
///
/// ```
/// use atomic_limiter::{KeyedLimiter, Quota, ThrottledIo};
/// use std::{io::Write, sync::Arc};
///
/// let bytes = Arc::new(KeyedLimiter::<String>::new(Quota::per_hour(1_000)));
/// let mut upload = ThrottledIo::new(Vec::new(), bytes.clone().key_owned("alice".into()));
/// upload.write_all(&[0; 300])?;
/// assert_eq!(bytes.status("alice").remaining(), 700);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct OwnedKey<K> {
    pub(crate) limiter: Arc<KeyedLimiter<K>>,
    key: K,
    hash: u64,
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> KeyedLimiter<K> {
    /// [`key`](Self::key) with no lifetime, to move into a task or give to a throttle. This stores nothing.
    pub fn key_owned(self: Arc<Self>, key: K) -> OwnedKey<K> {
        OwnedKey { hash: self.key(&key).key_hash(), key, limiter: self }
    }

    /// [`RateLimiter::acquire_owned`](crate::RateLimiter::acquire_owned) for one key.
    ///
    /// # Cancel safety
    /// As [`acquire`](Self::acquire).
    #[cfg(feature = "_async")]
    pub fn acquire_owned<Q>(self: &Arc<Self>, key: &Q, n: u64) -> crate::OwnedAcquire
    where
        Q: ToOwned<Owned = K> + ?Sized,
    {
        let key = self.clone().key_owned(key.to_owned());
        crate::OwnedAcquire::new(Arc::new(key), n)
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> OwnedKey<K> {
    bucket_calls!(|self| self.borrowed());

    /// As [`Key::quota`].
    pub fn quota(&self) -> Quota {
        self.borrowed().quota()
    }

    /// As [`Key::set_quota`].
    pub fn set_quota(&self, quota: Option<Quota>) {
        self.borrowed().set_quota(quota);
    }

    #[inline(always)]
    fn borrowed(&self) -> Key<'_, K> {
        let probe = Probe::hashed(&self.key, self.hash);
        Key(Lookup { map: &self.limiter.0, probe, assignment: None })
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> BucketAccess for OwnedKey<K> {
    #[inline(always)]
    fn try_plain(&self, operation: Operation) -> Option<WordOutcome<u64>> {
        self.borrowed().try_plain(operation)
    }

    fn apply(&self, operation: &Operation, found: &mut Option<Outlook>) -> Outcome {
        self.borrowed().apply(operation, found)
    }

    fn change_gate(&self, change: &dyn Fn(Gate) -> Gate) {
        self.borrowed().change_gate(change);
    }

    fn forget_past(&self) {
        self.borrowed().forget_past();
    }

    fn stopwatch(&self) -> &Stopwatch {
        &self.limiter.0.stopwatch
    }

    fn line_count(&self) -> &LineCount {
        &self.limiter.0.line_counts[shard_of(self.hash)]
    }

    fn lock_line(&self, visit: &mut dyn FnMut(&mut Option<Box<Line>>)) {
        self.borrowed().lock_line(visit);
    }

    fn key_hash(&self) -> u64 {
        self.hash
    }

    fn boxed_key(&self) -> Box<dyn Any> {
        self.borrowed().boxed_key()
    }

    fn has_key(&self, key: &dyn Any) -> bool {
        self.borrowed().has_key(key)
    }
}

impl<K: fmt::Debug> fmt::Debug for OwnedKey<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedKey").field(&self.key).finish()
    }
}
