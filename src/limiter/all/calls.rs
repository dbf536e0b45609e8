//! The functions that users call with a list of buckets.

use super::take::{Refused, Take, lend, take_all};
use super::wait::Wait;
use crate::bucket::Status;
use crate::wait::{BucketAccess, is_same_bucket};
use std::collections::HashMap;
use std::time::Duration;

/// A bucket that can join [`try_acquire_all`] and its kin: a [`RateLimiter`](crate::RateLimiter), one key of a
/// keyed limiter, or a pointer to either, such as an `Arc`.
#[expect(private_bounds, reason = "only this crate's types can be buckets")]
pub trait Bucket: BucketAccess + Sync {}

impl<B: BucketAccess + Sync> Bucket for B {}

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
/// This allocates nothing, unless a bucket is named twice. For a list whose length is known only at run time, use [`try_acquire_slice`].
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
    if may_repeat(&takes) {
        return try_acquire_slice(&takes)
            .map(|statuses| std::array::from_fn(|index| statuses[index]));
    }
    let mut takes: [_; N] = std::array::from_fn(|index| Take::new(takes[index].0, takes[index].1));
    take_all(&mut takes, lend)?;
    Ok(takes.each_ref().map(Take::status))
}

/// [`try_acquire_all`] for a list whose length is known only at run time.
///
/// ```
/// use atomic_limiter::{Bucket, Quota, RateLimiter, try_acquire_slice};
///
/// let limits = ["10/s", "600/h"].map(|text| RateLimiter::new(text.parse().unwrap()));
/// let takes: Vec<_> = limits.iter().map(|limit| (limit as &dyn Bucket, 1)).collect();
/// assert_eq!(try_acquire_slice(&takes).unwrap()[1].remaining(), 599);
/// ```
///
/// # Errors
/// As [`try_acquire_all`].
pub fn try_acquire_slice(takes: &[(&dyn Bucket, u64)]) -> Result<Vec<Status>, Refused> {
    let mut list = List::new(takes, None);
    let answer = take_all(&mut list.wait.takes, lend);
    list.answer(answer)
}

/// Waits until every bucket has its tokens, and takes them all at that moment. It gives each bucket's
/// status, in order.
///
/// ```
/// use atomic_limiter::{Quota, RateLimiter, acquire_all};
///
/// # #[tokio::main] async fn main() -> Result<(), atomic_limiter::Refused> {
/// let each_second = RateLimiter::new(Quota::per_second(10));
/// let each_hour = RateLimiter::new(Quota::per_hour(600));
/// acquire_all(&[(&each_second, 1), (&each_hour, 1)]).await?;
/// # Ok(()) }
/// ```
///
/// Two calls of [`acquire`](crate::RateLimiter::acquire) in a row do not do this. Callers who have passed
/// the first would gather behind the second, and then all go at once.
///
/// The caller has a place in each bucket's line, so it cannot be starved, and it cannot deadlock whatever
/// the order of the list. While it waits for one bucket, later callers may use the others, as long as what
/// they take will be back by the time that it passes.
///
/// # Cancel safety
/// As [`RateLimiter::acquire`](crate::RateLimiter::acquire), for each bucket.
///
/// # Errors
/// As soon as no wait would help. A bucket that is named twice must have enough for both.
///
/// # Panics
/// As [`RateLimiter::acquire`](crate::RateLimiter::acquire).
#[cfg(feature = "_async")]
pub async fn acquire_all(takes: &[(&dyn Bucket, u64)]) -> Result<Vec<Status>, Refused> {
    List::new(takes, None).wait().await
}

/// [`acquire_all`] with a deadline, `timeout` from its first poll.
///
/// # Cancel safety
/// As [`acquire_all`].
///
/// # Errors
/// As soon as it is clear that the deadline cannot be met.
#[cfg(feature = "_async")]
pub async fn acquire_all_timeout(
    takes: &[(&dyn Bucket, u64)],
    timeout: Duration,
) -> Result<Vec<Status>, Refused> {
    List::new(takes, Some(timeout)).wait().await
}

/// Blocks this thread until every bucket has its tokens, and takes them all at that moment. It is
/// `acquire_all` for a thread, with the same rules.
///
/// ```
/// # use atomic_limiter::*;
/// let calls = RateLimiter::new(Quota::per_second(10));
/// let bytes = RateLimiter::new(Quota::per_second(1_000_000));
/// acquire_all_blocking(&[(&calls, 1), (&bytes, 4_096)])?;
/// # Ok::<(), Refused>(())
/// ```
///
/// # Errors
/// As soon as no wait would help. A bucket that is named twice must have enough for both.
pub fn acquire_all_blocking(takes: &[(&dyn Bucket, u64)]) -> Result<Vec<Status>, Refused> {
    List::new(takes, None).block()
}

/// [`acquire_all_blocking`] with a deadline, `timeout` from now.
///
/// # Errors
/// As soon as it is clear that the deadline cannot be met.
pub fn acquire_all_blocking_timeout(
    takes: &[(&dyn Bucket, u64)],
    timeout: Duration,
) -> Result<Vec<Status>, Refused> {
    List::new(takes, Some(timeout)).block()
}

/// A wait for `n` tokens of each bucket that the loom models poll by hand. It gives `None` until it has an answer.
#[cfg(atomic_limiter_loom)]
pub fn waiter<B: Bucket>(buckets: Vec<B>, n: u64) -> impl FnMut() -> Option<bool> {
    let mut wait = Wait::new(buckets.into_iter().map(|bucket| Take::new(bucket, n)).collect());
    move || Some(wait.poll(std::task::Waker::noop()).break_value()?.is_ok())
}

/// A caller's list, in which each bucket is taken from once, in the place where it is last named.
struct List<'a> {
    wait: Wait<&'a dyn Bucket>,
    /// For each place in the caller's list, the take that covers it. It is empty if those are the same.
    take_of: Vec<usize>,
}

impl<'a> List<'a> {
    fn new(list: &[(&'a dyn Bucket, u64)], timeout: Option<Duration>) -> Self {
        let take_of = distinct_buckets(list);
        let mut takes: Vec<Take<_>> = Vec::with_capacity(list.len());
        for (place, &(bucket, n)) in list.iter().enumerate() {
            match take_of.get(place).and_then(|take| takes.get_mut(*take)) {
                Some(earlier) => earlier.n = earlier.n.saturating_add(n),
                None => takes.push(Take::new(bucket, n)),
            }
        }
        Self { wait: Wait::new(takes).within(timeout), take_of }
    }

    #[cfg(feature = "_async")]
    async fn wait(mut self) -> Result<Vec<Status>, Refused> {
        let answer = std::future::poll_fn(|context| self.wait.poll_task(context)).await;
        self.answer(answer)
    }

    fn block(mut self) -> Result<Vec<Status>, Refused> {
        let answer = self.wait.block();
        self.answer(answer)
    }

    fn answer(&self, answer: Result<(), Refused>) -> Result<Vec<Status>, Refused> {
        let Self { wait, take_of } = self;
        answer.map_err(|Refused { index, denied }| {
            let index = take_of.iter().rposition(|take| *take == index).unwrap_or(index);
            Refused { index, denied }
        })?;
        if take_of.is_empty() {
            return Ok(wait.takes.iter().map(Take::status).collect());
        }
        Ok(take_of.iter().map(|take| wait.takes[*take].status()).collect())
    }
}

/// This is quadratic, but it spares a short list the table below.
#[inline]
fn may_repeat(list: &[(&dyn Bucket, u64)]) -> bool {
    let identity = |place: usize| list[place].0.identity();
    (1..list.len()).any(|place| (0..place).any(|other| identity(other) == identity(place)))
}

/// Numbers the buckets of a list in the order in which they are first named, and gives the number at each
/// place. It may give nothing if none is named twice.
fn distinct_buckets(list: &[(&dyn Bucket, u64)]) -> Vec<usize> {
    if list.len() <= 8 && !may_repeat(list) {
        return Vec::new();
    }
    let mut seen = HashMap::<_, Vec<(usize, usize)>>::new();
    let mut count = 0;
    let number = |place: usize| {
        let alike = seen.entry(list[place].0.identity()).or_default();
        let same = alike.iter().find(|(other, _)| is_same_bucket(list[place].0, list[*other].0));
        same.map(|(_, number)| *number).unwrap_or_else(|| {
            alike.push((place, count));
            count += 1;
            count - 1
        })
    };
    (0..list.len()).map(number).collect()
}
