//! What a take from several buckets needs of each.

use crate::bucket::{Denied, Receipt, Status};
use crate::wait::{Lined, Waitable};
use std::any::Any;
use std::sync::Arc;

/// A bucket that can join [`try_acquire_all`](crate::try_acquire_all) and its kin: a
/// [`RateLimiter`](crate::RateLimiter), one key of a keyed limiter, or an `Arc` of either.
pub trait Bucket: Sealed {}

impl<B: Sealed> Bucket for B {}

/// Public in name only: this module is private.
pub trait Sealed: Sync {
    #[doc(hidden)]
    fn as_member(&self) -> &dyn Member;

    #[doc(hidden)]
    fn as_lined(&self) -> &dyn Lined;
}

impl<B: Sealed + Send + ?Sized> Sealed for Arc<B> {
    fn as_member(&self) -> &dyn Member {
        B::as_member(self)
    }

    fn as_lined(&self) -> &dyn Lined {
        B::as_lined(self)
    }
}

impl<B: Sealed + ?Sized> Sealed for &B {
    fn as_member(&self) -> &dyn Member {
        B::as_member(self)
    }

    fn as_lined(&self) -> &dyn Lined {
        B::as_lined(self)
    }
}

/// The calls that need no line. Like [`Sealed`], it is public in name only.
pub trait Member {
    /// The same for any two ways to one bucket. It is also the same for two keys with the same hash.
    fn identity(&self) -> (usize, u64);

    /// A copy of its key, for [`has_key`](Self::has_key).
    fn key(&self) -> Box<dyn Any>;

    fn has_key(&self, key: &dyn Any) -> bool;

    /// The refusal that a take of `n` would get.
    fn refusal_of(&self, n: u64) -> Option<Denied>;

    /// Writes the status and the receipt to `taken`, which is quicker than returning them.
    fn take_into(&self, n: u64, taken: &mut Option<(Status, Receipt)>) -> Result<(), Denied>;

    /// Gives back what has not refilled of a take, but no more than `most` tokens.
    fn undo_take(&self, receipt: Receipt, most: u64) -> Status;
}

impl<W: Waitable> Member for W {
    fn identity(&self) -> (usize, u64) {
        (std::ptr::from_ref(self.line_count()).addr(), self.key_hash())
    }

    fn key(&self) -> Box<dyn Any> {
        self.boxed_key()
    }

    fn has_key(&self, key: &dyn Any) -> bool {
        self.is_key(key)
    }

    fn refusal_of(&self, n: u64) -> Option<Denied> {
        let level = self.look_for(n);
        level.take(n).is_none().then(|| level.status().deny(n))
    }

    #[inline]
    fn take_into(&self, n: u64, taken: &mut Option<(Status, Receipt)>) -> Result<(), Denied> {
        self.take(n).map(|level| *taken = Some((level.status(), level.receipt(n))))
    }

    fn undo_take(&self, receipt: Receipt, most: u64) -> Status {
        self.undo(receipt, most).status()
    }
}
