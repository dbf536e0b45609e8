//! One step in settling a request, and the tokens that it is about. Every store takes the same steps.

use super::history::MARKS;
use super::level::Level;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
use super::receipt::Issuer;
use super::status::Status;
use crate::quota::Quota;

/// When some tokens were paid, and under which quota.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) quota: Quota,
    /// In nanoseconds on the bucket's clock.
    pub(crate) time: u64,
    /// When their window ends, or a sliding window gives them back. For other shapes that is never.
    pub(crate) ends: u64,
    /// The word that they were paid to, if it is in this process.
    #[cfg(any(feature = "_http", atomic_limiter_loom))]
    pub(crate) issuer: Option<Issuer>,
}

#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// That of the tokens which the step gives back, or adds to.
    pub(crate) stamp: Stamp,
    pub(crate) change: Change,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Refund {
        n: u64,
    },
    /// Of its `n` tokens, some may be `still_counted` by a bucket in force that a refund did not reach.
    Charge {
        n: u64,
        still_counted: u64,
    },
}

/// What a step did.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "_http"), allow(dead_code))]
pub(crate) struct Settled {
    /// Those that it gave back or charged.
    pub(crate) tokens: u64,
    pub(crate) destination: Destination,
}

/// Where the tokens of a step are counted.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "_http"), allow(dead_code))]
pub(crate) enum Destination {
    /// With those of its stamp, in the bucket in force.
    InForce,
    /// With those of its stamp, in a budget that the bucket has left.
    Remembered,
    /// Under a stamp of their own, in a later window or slice, or under another shape.
    Later(Stamp),
}

impl Stamp {
    /// That of tokens which were paid at `time`, and left their bucket with this status.
    pub(crate) fn new(quota: Quota, time: u64, status: &Status) -> Self {
        Self {
            quota,
            time,
            ends: time.saturating_add(status.refill.window_lasts(status.phase)),
            #[cfg(any(feature = "_http", atomic_limiter_loom))]
            issuer: None,
        }
    }

    /// That of tokens which are paid at `time`, on a clock that reads the date.
    #[cfg(feature = "redis")]
    pub(crate) fn at_date(quota: Quota, time: u64) -> Self {
        Self::new(quota, time, &Level::full(super::scale::Scale::new(quota), time).status())
    }

    /// That of tokens which are paid now to a word at `level`.
    #[cfg(any(feature = "_http", atomic_limiter_loom))]
    pub(crate) fn of_word(quota: Quota, level: &Level) -> Self {
        Self { issuer: Some(level.issuer()), ..Self::new(quota, level.elapsed, &level.status()) }
    }
}

#[cfg(feature = "redis")]
impl Change {
    /// The tokens that it names.
    pub(crate) fn tokens(self) -> u64 {
        let (Self::Refund { n } | Self::Charge { n, .. }) = self;
        n
    }
}

impl Level {
    /// The age of the slice that holds the tokens of a stamp, or zero if the quota has no slices. It is `None`
    /// if this bucket, which is under the quota `in_force`, does not count them in its present window.
    pub(crate) fn age_of(&self, stamp: &Stamp, in_force: Quota) -> Option<u64> {
        if self.elapsed >= stamp.ends || !stamp.quota.has_shape_of(in_force) {
            return None;
        }
        if !self.is_sliding() {
            let ago = self.elapsed.saturating_sub(stamp.time);
            return (ago <= self.scale.refill.window_age(self.phase)).then_some(0);
        }
        // A change of period counts them as taken at the end of their own slice.
        let slice_end = stamp.ends.saturating_sub(stamp.quota.period_nanos() + 1);
        let ago = self.elapsed.saturating_sub(slice_end);
        Some(ago.saturating_sub(self.phase).div_ceil(self.slice_length()))
            .filter(|age| *age < MARKS)
    }
}
