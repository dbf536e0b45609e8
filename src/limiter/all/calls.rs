//! The functions that users call with a list of buckets.

use super::member::Bucket;
use super::take::{Itself, Refused, Take, take_all};
use super::wait::Joint;
use crate::bucket::Status;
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
/// This allocates nothing. For a list whose length is known only at run time, use [`try_acquire_slice`].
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
    take_all(&mut takes, &Itself { may_repeat: true })?;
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
    let answer = take_all(&mut list.joint.takes, &Itself { may_repeat: false });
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

/// [`acquire_all`] polled by hand, for the loom models. It gives `None` until it has an answer.
#[cfg(atomic_limiter_loom)]
pub fn joint_waiter<B: Bucket>(buckets: Vec<B>) -> impl FnMut() -> Option<bool> {
    let mut joint = Joint::default();
    joint.takes.extend(buckets.into_iter().map(|bucket| Take::new(bucket, 1)));
    move || Some(joint.poll(std::task::Waker::noop()).break_value()?.is_ok())
}

/// A caller's list, in which each bucket is taken from once, in the place where it is last named.
struct List<'a> {
    joint: Joint<&'a dyn Bucket>,
    /// For each place in the caller's list, the take that covers it. It is empty if those are the same.
    take_of: Vec<usize>,
}

impl<'a> List<'a> {
    fn new(list: &[(&'a dyn Bucket, u64)], timeout: Option<Duration>) -> Self {
        let (mut joint, take_of) = (Joint::default(), distinct_buckets(list));
        joint.takes.reserve_exact(list.len());
        for (place, &(bucket, n)) in list.iter().enumerate() {
            match take_of.get(place).and_then(|take| joint.takes.get_mut(*take)) {
                Some(earlier) => earlier.n = earlier.n.saturating_add(n),
                None => joint.takes.push(Take::new(bucket, n)),
            }
        }
        joint.timeouts = timeout.map(|it| vec![it; joint.takes.len()]).unwrap_or_default();
        Self { joint, take_of }
    }

    #[cfg(feature = "_async")]
    async fn wait(mut self) -> Result<Vec<Status>, Refused> {
        let answer = std::future::poll_fn(|context| self.joint.poll_task(context)).await;
        self.answer(answer)
    }

    fn block(mut self) -> Result<Vec<Status>, Refused> {
        let answer = self.joint.block();
        self.answer(answer)
    }

    fn answer(&self, answer: Result<(), Refused>) -> Result<Vec<Status>, Refused> {
        let Self { joint, take_of } = self;
        answer.map_err(|Refused { index, denied }| {
            let index = take_of.iter().rposition(|take| *take == index).unwrap_or(index);
            Refused { index, denied }
        })?;
        if take_of.is_empty() {
            return Ok(joint.takes.iter().map(Take::status).collect());
        }
        Ok(take_of.iter().map(|take| joint.takes[*take].status()).collect())
    }
}

/// Numbers the buckets of a list in the order in which they are first named, and gives the number at each
/// place. It may give nothing if none is named twice.
fn distinct_buckets(list: &[(&dyn Bucket, u64)]) -> Vec<usize> {
    let member = |place: usize| list[place].0.as_member();
    let repeats =
        |place| (0..place).any(|other| member(other).identity() == member(place).identity());
    // That check is quadratic, but it spares a short list the table.
    if list.len() <= 8 && !(1..list.len()).any(repeats) {
        return Vec::new();
    }
    let (mut seen, mut count) = (std::collections::HashMap::<_, Vec<_>>::new(), 0);
    let mut number = |place| {
        let alike = seen.entry(member(place).identity()).or_default();
        let same = alike.iter().find(|(other, _)| member(place).has_key(&*member(*other).key()));
        same.map(|(_, number)| *number).unwrap_or_else(|| {
            alike.push((place, count));
            count += 1;
            count - 1
        })
    };
    (0..list.len()).map(&mut number).collect()
}
