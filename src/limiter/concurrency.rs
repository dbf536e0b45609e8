//! The bucket whose tokens come back when the work is done.

use crate::bucket::cas;
use crate::sync::{AtomicU64, Mutex, locked};
use crossbeam_utils::CachePadded;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Limits how much is in progress at once. Taking and returning tokens is lock-free.
///
/// ```
/// use atomic_limiter::ConcurrencyLimiter;
///
/// let limiter = ConcurrencyLimiter::new(1);
/// let permit = limiter.try_acquire(1)?;
/// assert!(limiter.try_acquire(1).is_err());
/// drop(permit);
/// assert!(limiter.try_acquire(1).is_ok());
/// # Ok::<(), atomic_limiter::Busy>(())
/// ```
pub struct ConcurrencyLimiter {
    /// The limit minus the tokens out, as an `i64`: a lowered limit can leave it below zero.
    /// Tokens return with `Release`, so work done under a permit is visible to the next holder.
    free: CachePadded<AtomicU64>,
    limit: Mutex<u64>,
}

const MAX_LIMIT: u64 = i64::MAX as u64;

impl ConcurrencyLimiter {
    /// Allows `limit` tokens out at once. A limit above `i64::MAX` counts as that.
    #[must_use]
    pub fn new(limit: u64) -> Self {
        let limit = limit.min(MAX_LIMIT);
        Self { free: CachePadded::new(AtomicU64::new(limit)), limit: Mutex::new(limit) }
    }

    /// Takes `n` tokens until the permit is dropped.
    ///
    /// # Errors
    /// If fewer than `n` are free.
    #[inline]
    pub fn try_acquire(&self, n: u64) -> Result<Permit<'_>, Busy> {
        self.take(n).map(|()| Permit { limiter: self, n })
    }

    /// [`try_acquire`](Self::try_acquire) for a permit that can move into a task or a thread.
    ///
    /// ```
    /// # use {atomic_limiter::*, std::sync::Arc};
    /// let limiter = Arc::new(ConcurrencyLimiter::new(4));
    /// let permit = limiter.try_acquire_owned(1)?;
    /// std::thread::spawn(move || drop(permit)).join().unwrap();
    /// assert_eq!(limiter.remaining(), 4);
    /// # Ok::<(), Busy>(())
    /// ```
    ///
    /// # Errors
    /// If fewer than `n` are free.
    pub fn try_acquire_owned(self: &Arc<Self>, n: u64) -> Result<OwnedPermit, Busy> {
        self.take(n).map(|()| OwnedPermit { limiter: Arc::clone(self), n })
    }

    /// The tokens that are free.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        not_below_zero(self.free.load(Acquire))
    }

    /// The limit in force.
    #[must_use]
    pub fn limit(&self) -> u64 {
        *locked(self.limit.lock())
    }

    /// Changes the limit. Permits that are out stay valid, and count against the new limit.
    pub fn set_limit(&self, limit: u64) {
        let limit = limit.min(MAX_LIMIT);
        let mut current = locked(self.limit.lock());
        self.free.fetch_add(limit.wrapping_sub(*current), Release);
        *current = limit;
    }

    #[inline]
    fn take(&self, n: u64) -> Result<(), Busy> {
        cas::replace(&self.free, move |free, _| match not_below_zero(free) {
            remaining if remaining < n => Some(Err(Busy { remaining })),
            _ => Some(Ok((free - n, ()))),
        })
    }
}

#[inline]
fn not_below_zero(free: u64) -> u64 {
    (free as i64).max(0) as u64
}

impl fmt::Debug for ConcurrencyLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConcurrencyLimiter")
            .field("limit", &self.limit())
            .field("remaining", &self.remaining())
            .finish()
    }
}

/// Tokens of a [`ConcurrencyLimiter`]. They go back when this is dropped, in a panic too.
#[derive(Debug)]
#[must_use = "the tokens go back as soon as the permit is dropped"]
pub struct Permit<'a> {
    limiter: &'a ConcurrencyLimiter,
    n: u64,
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.limiter.free.fetch_add(self.n, Release);
    }
}

/// A [`Permit`] that keeps its limiter alive, and so has no lifetime.
#[derive(Debug)]
#[must_use = "the tokens go back as soon as the permit is dropped"]
pub struct OwnedPermit {
    limiter: Arc<ConcurrencyLimiter>,
    n: u64,
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.limiter.free.fetch_add(self.n, Release);
    }
}

/// A refusal by a [`ConcurrencyLimiter`]. It has no retry time: that depends on the work in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Busy {
    remaining: u64,
}

impl Busy {
    /// The tokens that were free, which were too few.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.remaining
    }
}

impl fmt::Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "too much in progress at once: {} free", self.remaining)
    }
}

impl std::error::Error for Busy {}
