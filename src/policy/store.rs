//! The one seam between a policy and the place where its buckets are.

use super::error::ConfigError;
use super::limit::{BucketName, Limit};
use super::refusal::Refusal;
use crate::limiter::all::Take;
use crate::limiter::named::Digest;
use std::any::Any;
use std::pin::Pin;

/// What one request takes from each limit that applies to it.
pub(crate) type Takes = Vec<Take<BucketName>>;

/// An answer that is there at once, or that needs a round trip.
pub(crate) enum Outcome<T> {
    Now(T),
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Later(Pin<Box<dyn Future<Output = T> + Send>>),
}

/// The buckets of a list of limits.
pub(crate) trait Store: Any + Send + Sync {
    /// Takes from every bucket or from none. The takes come back with their receipts. A
    /// refusal names the bucket with the longest wait.
    fn take(&self, takes: Takes) -> Outcome<Result<Takes, Box<Refusal>>>;

    /// Gives back what has not refilled of those takes, and updates their statuses if it can do so
    /// at once.
    fn undo(&self, takes: &mut Takes);

    /// Puts the new quotas on the buckets that it shares with the store that it replaces. For each
    /// limit, `moved` lists the keys that changed plan, with their new plans.
    fn take_over(&self, moved: &[Vec<(Digest, usize)>]);

    /// The keys that a limit holds in this process, and the new keys that have come past its cap.
    #[cfg_attr(not(feature = "metrics"), allow(dead_code))]
    fn key_counts(&self, _limit: usize) -> (u64, u64) {
        (0, 0)
    }
}

/// A place to keep buckets.
pub(crate) trait Backend: Send + Sync {
    /// Makes a store that shares the buckets of `old` wherever a limit has the same name. Until
    /// [`Store::take_over`] it changes none of them, so a reload can still fail.
    fn open(
        &self,
        limits: &[Limit],
        max_keys: usize,
        old: Option<&dyn Any>,
    ) -> Result<Box<dyn Store>, ConfigError>;
}
