//! Taking from several buckets at once, or from none.

use super::member::{Member, Sealed};
use crate::bucket::{Denied, Receipt, Status};
use std::fmt;
use std::time::Duration;

/// One bucket's part in a take from several. `B` is whatever names the bucket.
#[derive(Clone, Copy)]
pub(crate) struct Take<B> {
    pub(crate) bucket: B,
    pub(crate) n: u64,
    /// Once it has been taken from, the bucket's status and the receipt.
    pub(crate) taken: Option<(Status, Receipt)>,
}

impl<B> Take<B> {
    #[inline]
    pub(crate) fn new(bucket: B, n: u64) -> Self {
        Self { bucket, n, taken: None }
    }

    #[inline]
    pub(crate) fn status(&self) -> Status {
        self.taken.as_ref().expect("every bucket was taken from").0
    }
}

/// Finds buckets by names of type `B`.
pub(crate) trait Find<B> {
    fn with_bucket<T>(&self, name: &B, visit: impl FnOnce(&dyn Member) -> T) -> T;

    /// Whether two names in one list can be of the same bucket.
    fn may_repeat(&self) -> bool {
        true
    }
}

/// Finds a bucket that is its own name.
pub(super) struct Itself {
    pub(super) may_repeat: bool,
}

impl<B: Sealed> Find<B> for Itself {
    #[inline(always)]
    fn with_bucket<T>(&self, name: &B, visit: impl FnOnce(&dyn Member) -> T) -> T {
        visit(name.as_member())
    }

    fn may_repeat(&self) -> bool {
        self.may_repeat
    }
}

/// Takes from all the buckets, or from none.
#[inline]
pub(crate) fn take_all<B>(takes: &mut [Take<B>], buckets: &impl Find<B>) -> Result<(), Refused> {
    // The first bucket needs no look before its take, since nothing has been taken by then.
    for (index, take) in takes.iter().enumerate().skip(1) {
        if let Some(denied) = buckets.with_bucket(&take.bucket, |it| it.refusal_of(take.n)) {
            return Err(undo_and_explain(takes, buckets, Refused { index, denied }));
        }
    }
    for (index, take) in takes.iter_mut().enumerate() {
        let Take { bucket, n, taken } = take;
        if let Err(denied) = buckets.with_bucket(bucket, |it| it.take_into(*n, taken)) {
            return Err(undo_and_explain(takes, buckets, Refused { index, denied }));
        }
    }
    Ok(())
}

/// Gives back what was taken before the `first` refusal, and finds the longest wait.
fn undo_and_explain<B>(takes: &mut [Take<B>], buckets: &impl Find<B>, first: Refused) -> Refused {
    for take in takes.iter_mut() {
        if let Some((_, receipt)) = take.taken.take() {
            buckets.with_bucket(&take.bucket, |it| it.undo_take(receipt, u64::MAX));
        }
    }
    let identity = |take: &Take<B>| buckets.with_bucket(&take.bucket, |it| it.identity());
    let mut longest = first;
    for (index, take) in takes.iter().enumerate() {
        let earlier = if buckets.may_repeat() { &takes[..index] } else { &[] };
        let repeats = earlier.iter().filter(|earlier| identity(earlier) == identity(take));
        let wanted = repeats.fold(take.n, |sum, earlier| sum.saturating_add(earlier.n));
        if index == first.index && wanted == take.n {
            continue;
        }
        if let Some(denied) = buckets.with_bucket(&take.bucket, |it| it.refusal_of(wanted)) {
            longest = longest.or_longer(Refused { index, denied });
        }
    }
    longest
}

/// A refusal by [`try_acquire_all`](crate::try_acquire_all) or its kin. Of the buckets that refused, it names the one with the longest
/// wait, which is the wait for all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused {
    pub(crate) index: usize,
    pub(crate) denied: Denied,
}

impl Refused {
    /// That bucket's place in the list, from zero.
    #[must_use]
    pub fn index(&self) -> usize {
        self.index
    }

    /// That bucket's answer.
    #[must_use]
    pub fn denied(&self) -> Denied {
        self.denied
    }

    /// How long until every bucket has its tokens, or `None` if no wait will help.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.denied.retry_after()
    }

    /// The one with the longer wait. Of equal waits it is the earlier in the list, or else `other`.
    pub(crate) fn or_longer(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |refused| {
            (refused.denied.wait().unwrap_or(u64::MAX), std::cmp::Reverse(refused.index))
        })
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bucket {}: {}", self.index, self.denied)
    }
}

impl std::error::Error for Refused {}
