//! The one seam between a policy and the place where its buckets are.

use super::limit::BucketName;
use crate::bucket::Status;
use crate::limiter::Refused;
use crate::limiter::all::Take;
use crate::limiter::named::{Digest, Settlement};
use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

/// An answer that may need a round trip or a wait.
pub(crate) type Later<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Why a take did not pass.
pub(crate) enum TakeFailure {
    /// It names the bucket with the longest wait.
    Denied(Refused),
    /// The request was accepted to wait, and its tokens did not come in time.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    TimedOut(Refused),
    /// The store gave no answer. It may have a cause that the client can be told.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Store(Option<String>),
}

/// The buckets of a list of limits.
pub(crate) trait Store: Any + Send + Sync {
    /// [`take`](Self::take), if the answer is there at once.
    fn try_take(&self, takes: &mut [Take<BucketName>]) -> Option<Result<(), Refused>>;

    /// The short way through [`try_take`](Self::try_take), for one token under the first limit's own quota.
    /// It gives `None` unless that passes at once.
    fn try_take_one(&self, _key: Digest) -> Option<Status> {
        None
    }

    /// Takes from every bucket or from none, waiting for as long as each limit's `max_delay` allows. The
    /// takes get their receipts. Dropping the future gives back whatever it has taken.
    fn take<'a>(&'a self, takes: &'a mut [Take<BucketName>]) -> Later<'a, Result<(), TakeFailure>>;

    /// Takes the steps of a settlement, at once or in the background. The bucket stays on any quota that it has
    /// moved to since the take.
    fn settle(&self, bucket: &BucketName, settlement: &Arc<Settlement>);

    /// A status that can say when the bucket will have `wanted` tokens. This changes nothing.
    fn look<'a>(&'a self, bucket: &'a BucketName, wanted: u64)
    -> Later<'a, Result<Status, String>>;

    fn pause<'a>(&'a self, bucket: &'a BucketName, duration: Duration) -> Later<'a, ()>;

    /// It ignores the bucket's plan, which an operator may not know.
    fn reset<'a>(&'a self, bucket: &'a BucketName) -> Later<'a, Result<(), String>>;

    fn ping(&self) -> Later<'_, Result<(), String>>;

    /// The tokens that the store has yet to hear of.
    fn unsent(&self) -> u64 {
        0
    }

    /// Puts the new quotas on the buckets that it shares with the store that it replaces. For each
    /// limit, `moved` lists the keys that changed plan, with their new plans.
    fn take_over(&self, moved: &[Vec<(Digest, usize)>]);

    /// The keys that a limit holds in this process, and the new keys that have come past its cap.
    #[cfg_attr(not(feature = "metrics"), allow(dead_code))]
    fn key_counts(&self, _limit: usize) -> (u64, u64) {
        (0, 0)
    }
}
