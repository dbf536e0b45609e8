//! Taking from several buckets at once, or from none.

use crate::bucket::{Denied, Operation, Receipt, Status};
use crate::wait::BucketAccess;
use std::convert::identity;
use std::fmt;
use std::time::Duration;

/// One bucket's part in a take from several. `B` is whatever names the bucket.
#[derive(Clone, Copy)]
// A small list reads its first word before it knows whether that is a pointer. In this order the word has just been
// written whole, where a tag there would stall the load.
#[repr(C)]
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

/// Takes from all the buckets, or from none. `find` lends the bucket of a name to a visitor. No bucket may be
/// named twice.
#[inline]
pub(crate) fn take_all<B>(
    takes: &mut [Take<B>],
    find: impl Fn(&B, &mut dyn FnMut(&dyn BucketAccess)),
) -> Result<(), Refused> {
    take_all_with_looks(takes, |_| true, find)
}

/// [`take_all`], which looks first only at the buckets that `may_refuse`. If another does, the takes before it are
/// undone.
#[inline(always)]
pub(crate) fn take_all_with_looks<B>(
    takes: &mut [Take<B>],
    may_refuse: impl Fn(&B) -> bool,
    find: impl Fn(&B, &mut dyn FnMut(&dyn BucketAccess)),
) -> Result<(), Refused> {
    match first_refusal(takes, may_refuse, &find) {
        None => Ok(()),
        Some(first) => Err(undo_and_find_longest(takes, first, &find)),
    }
}

#[inline(never)]
fn undo_and_find_longest<B>(
    takes: &mut [Take<B>],
    first: Refused,
    find: &impl Fn(&B, &mut dyn FnMut(&dyn BucketAccess)),
) -> Refused {
    for Take { bucket, taken, .. } in takes.iter_mut() {
        if let Some((_, receipt)) = taken.take() {
            find(bucket, &mut |it| it.give(Operation::Undo { receipt, most: u64::MAX }));
        }
    }
    let mut longest = first;
    for (index, take) in takes.iter().enumerate().filter(|(index, _)| *index != first.index) {
        find(&take.bucket, &mut |it| {
            longest = refusal_of(it, index, take.n).into_iter().fold(longest, Refused::or_longer)
        });
    }
    longest
}

/// The `find` of [`take_all`] for a bucket that is its own name.
#[inline(always)]
pub(super) fn lend<B: BucketAccess>(bucket: &B, visit: &mut dyn FnMut(&dyn BucketAccess)) {
    visit(bucket);
}

/// Looks at the buckets and then takes from them, in order, until one refuses.
#[inline(always)]
fn first_refusal<B>(
    takes: &mut [Take<B>],
    may_refuse: impl Fn(&B) -> bool,
    find: &impl Fn(&B, &mut dyn FnMut(&dyn BucketAccess)),
) -> Option<Refused> {
    let mut refusal = None;
    // The first bucket needs no look before its take, since nothing has been taken by then.
    for (index, Take { bucket, n, .. }) in takes.iter().enumerate().skip(1) {
        if may_refuse(bucket) {
            find(bucket, &mut |it| refusal = refusal_of(it, index, *n));
            if refusal.is_some() {
                return refusal;
            }
        }
    }
    for (index, Take { bucket, n, taken }) in takes.iter_mut().enumerate() {
        find(
            bucket,
            &mut identity(
                #[inline(always)]
                |it: &dyn BucketAccess| match it.take(*n) {
                    Ok(passed) => *taken = Some(passed),
                    Err(denied) => refusal = Some(Refused { index, denied }),
                },
            ),
        );
        if refusal.is_some() {
            return refusal;
        }
    }
    None
}

/// The refusal that a take of `n` would get.
#[inline(always)]
fn refusal_of(bucket: &dyn BucketAccess, index: usize, n: u64) -> Option<Refused> {
    // Most looks find the tokens, and those need no status.
    let outcome = bucket.try_plain(Operation::Look);
    if matches!(outcome, Some(Ok((level, _)) | Err(level)) if level.take(n).is_some()) {
        return None;
    }
    let denied = bucket.status_for(n).deny(n);
    (denied.wait() != Some(0)).then_some(Refused { index, denied })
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
