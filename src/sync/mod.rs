//! The one place where the loom models swap in their own primitives.

#[cfg(atomic_limiter_loom)]
mod model;
#[cfg(all(any(feature = "keyed", feature = "sharded"), not(atomic_limiter_loom)))]
mod per_thread;
#[cfg(not(atomic_limiter_loom))]
mod real;
#[cfg(feature = "_http")]
mod stripes;

#[cfg(atomic_limiter_loom)]
pub(crate) use model::*;
#[cfg(all(any(feature = "keyed", feature = "sharded"), not(atomic_limiter_loom)))]
pub(crate) use per_thread::PerThread;
#[cfg(not(atomic_limiter_loom))]
pub(crate) use real::*;
#[cfg(feature = "_http")]
pub(crate) use stripes::{STRIPES, own_stripe};

/// Takes a lock whether or not an earlier holder panicked. Only users' `Hash`, `Eq`, clock and waker
/// code can panic under our locks, and that should not turn every later call into a panic too.
#[cfg(feature = "std")]
#[inline]
pub(crate) fn locked<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// [`locked`], for a lock that may be taken already.
#[cfg(feature = "keyed")]
pub(crate) fn try_locked<T>(result: std::sync::TryLockResult<T>) -> Option<T> {
    match result {
        Ok(guard) => Some(guard),
        Err(std::sync::TryLockError::Poisoned(error)) => Some(error.into_inner()),
        Err(std::sync::TryLockError::WouldBlock) => None,
    }
}
