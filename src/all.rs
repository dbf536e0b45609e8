//! Taking from several buckets, all or nothing.

use crate::access::Access;
use crate::level::Receipt;
use crate::{Denied, Status};
use std::fmt;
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
/// If any bucket lacks its tokens.
pub fn try_acquire_all<const N: usize>(
    takes: [(&dyn Bucket, u64); N],
) -> Result<[Status; N], Refused> {
    let mut taken = [None; N];
    all_or_nothing(N, |index, step| takes[index].0.step(step, takes[index].1, &mut taken[index]))?;
    Ok(taken.map(|taken| taken.expect("every bucket was taken from").status))
}

/// A bucket that can join [`try_acquire_all`]: a [`RateLimiter`](crate::RateLimiter), one key of a
/// keyed limiter, or an `Arc` of either.
pub trait Bucket: Sealed {}

impl<B: Sealed> Bucket for B {}

/// Public in name only: this module is private.
pub trait Sealed {
    #[doc(hidden)]
    fn step(&self, step: Step, n: u64, taken: &mut Option<Taken>) -> Result<(), Denied>;
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Look,
    Take,
    Undo,
}

#[derive(Clone, Copy)]
pub struct Taken {
    pub(crate) status: Status,
    receipt: Receipt,
}

pub(crate) fn step(
    bucket: &impl Access,
    step: Step,
    n: u64,
    taken: &mut Option<Taken>,
) -> Result<(), Denied> {
    match (step, taken) {
        (Step::Look, _) => drop(bucket.look().take(n)?),
        (Step::Take, taken) => {
            let level = bucket.update(move |level| level.take(n))?;
            *taken = Some(Taken { status: level.status(), receipt: level.receipt(n) });
        }
        (Step::Undo, Some(taken)) => taken.status = bucket.undo(taken.receipt).status(),
        (Step::Undo, None) => {}
    }
    Ok(())
}

impl Sealed for crate::RateLimiter {
    fn step(&self, kind: Step, n: u64, taken: &mut Option<Taken>) -> Result<(), Denied> {
        step(self, kind, n, taken)
    }
}

impl<B: Sealed> Sealed for std::sync::Arc<B> {
    fn step(&self, kind: Step, n: u64, taken: &mut Option<Taken>) -> Result<(), Denied> {
        B::step(self, kind, n, taken)
    }
}

impl<B: Sealed> Sealed for &B {
    fn step(&self, kind: Step, n: u64, taken: &mut Option<Taken>) -> Result<(), Denied> {
        B::step(self, kind, n, taken)
    }
}

/// The protocol, over `count` buckets that `act` reaches by their index.
pub(crate) fn all_or_nothing(
    count: usize,
    mut act: impl FnMut(usize, Step) -> Result<(), Denied>,
) -> Result<(), Refused> {
    // The first bucket needs no look before its take: nothing has been taken by then.
    let first_refusal =
        (1..count).find_map(|index| Some((index, act(index, Step::Look).err()?))).or_else(|| {
            let (index, denied) =
                (0..count).find_map(|index| Some((index, act(index, Step::Take).err()?)))?;
            for earlier in 0..index {
                let _ = act(earlier, Step::Undo);
            }
            Some((index, denied))
        });
    let Some((index, denied)) = first_refusal else { return Ok(()) };
    let mut longest = Refused { index, denied };
    for index in (0..count).filter(|other| *other != index) {
        if let Err(denied) = act(index, Step::Look) {
            longest = longest.or_longer(Refused { index, denied });
        }
    }
    Err(longest)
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
    pub fn index(&self) -> usize {
        self.index
    }

    /// That bucket's answer.
    pub fn denied(&self) -> Denied {
        self.denied
    }

    /// How long until every bucket has its tokens, or `None` if no wait will help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.denied.retry_after()
    }

    /// Of equal waits, the earlier in the list.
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
