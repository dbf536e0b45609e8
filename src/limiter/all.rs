//! Taking from several buckets, all or nothing.

use super::rate::RateLimiter;
use crate::bucket::{Denied, Receipt, Status};
use crate::wait::Waitable;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Takes from every bucket, or from none. Each comes with the number of tokens to take from it.
///
/// ```
/// use atomic_limiter::{Quota, RateLimiter, try_acquire_all};
///
/// let requests = RateLimiter::new(Quota::per_hour(10));
/// let bytes = RateLimiter::new(Quota::per_day(1_000));
/// assert!(try_acquire_all([(&requests, 1), (&bytes, 800)]).is_ok());
///
/// let refused = try_acquire_all([(&requests, 1), (&bytes, 800)]).unwrap_err();
/// assert_eq!(refused.index(), 1);
/// assert_eq!(requests.status().remaining(), 9);
/// ```
///
/// # What a concurrent caller can see
///
/// This looks at every bucket before it takes from any, so an ordinary refusal writes nothing.
/// Then it takes from them in order, and a rival can see the earlier ones taken and the later ones
/// not yet. If a rival empties one in between, the earlier takes are undone, and until then a rival
/// may be refused for want of those tokens. The undo gives back only what has not refilled since,
/// in the same window and under the same quota, so it can never mint.
///
/// # Errors
/// If any bucket lacks its tokens. A bucket that is named twice must have enough for both.
pub fn try_acquire_all<const N: usize>(
    takes: [(&dyn Bucket, u64); N],
) -> Result<[Status; N], Refused> {
    let mut takes: [_; N] =
        std::array::from_fn(|index| Take::new(takes[index].0.as_member(), takes[index].1));
    take_all(&mut takes, &Itself)?;
    Ok(takes.each_ref().map(|take| take.taken.as_ref().expect("every bucket was taken from").0))
}

/// A bucket that can join [`try_acquire_all`]: a [`RateLimiter`], one key of a keyed limiter, or an
/// `Arc` of either.
pub trait Bucket: Sealed {}

impl<B: Sealed> Bucket for B {}

/// Public in name only: this module is private.
pub trait Sealed {
    #[doc(hidden)]
    fn as_member(&self) -> &dyn Member;
}

impl Sealed for RateLimiter {
    fn as_member(&self) -> &dyn Member {
        self
    }
}

impl<B: Sealed> Sealed for Arc<B> {
    fn as_member(&self) -> &dyn Member {
        B::as_member(self)
    }
}

impl<B: Sealed> Sealed for &B {
    fn as_member(&self) -> &dyn Member {
        B::as_member(self)
    }
}

/// What a take from several buckets needs of each. Like [`Sealed`], it is public in name only.
pub trait Member {
    /// The same for any two ways to one bucket.
    fn identity(&self) -> (usize, u64);

    /// The refusal that a take of `n` would get.
    fn refusal_of(&self, n: u64) -> Option<Denied>;

    /// Writes the status and the receipt to `taken`, which is quicker than returning them.
    fn take_into(&self, n: u64, taken: &mut Option<(Status, Receipt)>) -> Result<(), Denied>;

    fn undo_take(&self, receipt: Receipt) -> Status;
}

impl<W: Waitable> Member for W {
    fn identity(&self) -> (usize, u64) {
        (std::ptr::from_ref(self.line_count()).addr(), self.key_hash())
    }

    fn refusal_of(&self, n: u64) -> Option<Denied> {
        let level = self.look_for(n);
        level.take(n).is_none().then(|| level.status().deny(n))
    }

    #[inline]
    fn take_into(&self, n: u64, taken: &mut Option<(Status, Receipt)>) -> Result<(), Denied> {
        self.take(n).map(|level| *taken = Some((level.status(), level.receipt(n))))
    }

    fn undo_take(&self, receipt: Receipt) -> Status {
        self.undo(receipt, receipt.tokens).status()
    }
}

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
}

/// Finds buckets by names of type `B`.
pub(crate) trait Find<B> {
    fn with_bucket<T>(&self, name: &B, visit: impl FnOnce(&dyn Member) -> T) -> T;
}

/// Finds a bucket that is its own name.
struct Itself;

impl Find<&dyn Member> for Itself {
    fn with_bucket<T>(&self, name: &&dyn Member, visit: impl FnOnce(&dyn Member) -> T) -> T {
        visit(*name)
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
            buckets.with_bucket(&take.bucket, |it| it.undo_take(receipt));
        }
    }
    let identity = |take: &Take<B>| buckets.with_bucket(&take.bucket, |it| it.identity());
    let mut longest = first;
    for (index, take) in takes.iter().enumerate() {
        let repeats = takes[..index].iter().filter(|earlier| identity(earlier) == identity(take));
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

/// A refusal by [`try_acquire_all`]. Of the buckets that refused, it names the one with the longest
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
