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
/// This allocates nothing, except to store a new key or to compare one that is named twice.
/// For a list whose length is known only at run time, use [`try_acquire_slice`].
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
    let mut takes: [_; N] = std::array::from_fn(|index| Take::new(takes[index].0, takes[index].1));
    let mut take_of = [0; N];
    let distinct = merge(&mut takes, &mut take_of, search);
    take_all(&mut takes[..distinct], lend).map_err(|refused| in_list(refused, &take_of))?;
    Ok(take_of.map(|take| takes[take].status()))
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

/// A caller's list, in which each bucket is taken from once.
struct List<'a> {
    wait: Wait<&'a dyn Bucket>,
    /// For each place in the caller's list, the take that covers it.
    take_of: Vec<usize>,
}

impl<'a> List<'a> {
    fn new(list: &[(&'a dyn Bucket, u64)], timeout: Option<Duration>) -> Self {
        let mut takes: Vec<_> = list.iter().map(|&(bucket, n)| Take::new(bucket, n)).collect();
        let mut take_of = vec![0; list.len()];
        let distinct = match list.len() {
            ..=8 => merge(&mut takes, &mut take_of, search),
            _ => merge(&mut takes, &mut take_of, table_search()),
        };
        takes.truncate(distinct);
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
        answer.map_err(|refused| in_list(refused, &self.take_of))?;
        Ok(self.take_of.iter().map(|take| self.wait.takes[*take].status()).collect())
    }
}

/// Adds up the takes that name one bucket, moves the sums to the front, and gives their number. `take_of` gets the
/// sum for each place. `find` looks for a bucket among the sums so far.
#[inline(always)]
fn merge<'a>(
    takes: &mut [Take<&'a dyn Bucket>],
    take_of: &mut [usize],
    mut find: impl FnMut(&[Take<&'a dyn Bucket>], &dyn Bucket) -> Option<usize>,
) -> usize {
    let mut distinct = 0;
    for (place, sum) in take_of.iter_mut().enumerate() {
        let Take { bucket, n, .. } = takes[place];
        *sum = find(&takes[..distinct], bucket).unwrap_or(distinct);
        if *sum == distinct {
            takes[distinct].bucket = bucket;
            takes[distinct].n = n;
            distinct += 1;
        } else {
            takes[*sum].n = takes[*sum].n.saturating_add(n);
        }
    }
    distinct
}

#[inline(always)]
fn search(sums: &[Take<&dyn Bucket>], bucket: &dyn Bucket) -> Option<usize> {
    sums.iter().position(|sum| is_same_bucket(sum.bucket, bucket))
}

/// A [`search`] that does not slow down as the list grows.
fn table_search() -> impl FnMut(&[Take<&dyn Bucket>], &dyn Bucket) -> Option<usize> {
    let mut seen = HashMap::<_, Vec<usize>>::new();
    move |sums, bucket| {
        let alike = seen.entry(bucket.identity()).or_default();
        let same = alike.iter().copied().find(|sum| is_same_bucket(sums[*sum].bucket, bucket));
        alike.extend(same.is_none().then_some(sums.len()));
        same
    }
}

/// Gives a refusal the last place at which the caller named its bucket.
fn in_list(refused: Refused, take_of: &[usize]) -> Refused {
    let index = take_of.iter().rposition(|take| *take == refused.index);
    Refused { index: index.unwrap_or(refused.index), ..refused }
}
