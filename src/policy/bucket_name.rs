//! How one bucket is named, and what can be asked of it besides a take.

use crate::limiter::Priority;
use crate::limiter::named::Digest;
use crate::quota::Quota;
use std::time::Duration;

/// A limit and a plan by their numbers, and the client. Plan zero is the limit's own quota.
#[derive(Clone, Copy)]
// The key comes first, for the sake of a `Take`.
#[repr(C)]
pub(crate) struct BucketName {
    pub(crate) key: Digest,
    pub(crate) limit: usize,
    pub(crate) plan: usize,
    /// A quota that the program gave, which replaces the plan's.
    pub(crate) quota: Option<Quota>,
    /// Only a limit that guards the backend goes by it.
    pub(crate) priority: Priority,
}

/// The last three leave the bucket on whichever plan it is on, which an operator may not know.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Charge(u64),
    Refund(u64),
    Pause(Duration),
    Resume,
    Reset,
}
