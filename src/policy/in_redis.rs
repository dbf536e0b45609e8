//! A request's take from buckets that are in Redis.
//!
//! Redis has no line of waiters. So a request that may be delayed waits here, behind the others of its client
//! in this process, and then asks again.

use super::active::ActiveLimit;
use super::bucket_name::BucketName;
use super::refusal::TakeFailure;
use super::shared::SharedBuckets;
use crate::limiter::Refused;
use crate::limiter::all::Take;
use crate::limiter::named::Digest;
use crate::redis::{RedisError, Target, take_all};
use crate::sync::{joining, locked};
use crate::wait::{RoomPlace, Timer};
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

/// For each of a request's takes that may be delayed, its place among those that wait for that bucket.
type Places<'a> = Vec<Option<RoomPlace<'a, Digest>>>;

/// Takes from every bucket or from none, waiting for as long as each limit's `max_delay` allows.
pub(super) async fn take(
    limits: &[ActiveLimit],
    takes: &mut [Take<BucketName>],
) -> Result<(), TakeFailure> {
    let mut start = None;
    let mut places = Places::new();
    let mut has_waited = false;
    loop {
        let behind_others = refusal_behind_others(limits, takes, &places, has_waited).await;
        let refused = match behind_others {
            Some(refused) => refused,
            None => match take_once(limits, takes).await {
                Err(TakeFailure::Denied(refused)) => refused,
                answer => return answer,
            },
        };
        // The delay counts from the first answer, as the wait in that answer does.
        let now = Instant::now();
        let waited = now - *start.get_or_insert(now);
        let max_delay = limits[takes[refused.index].bucket.limit].max_delay;
        let left = max_delay.and_then(|most| most.checked_sub(waited));
        let wait = match refused.retry_after().filter(|wait| Some(*wait) <= left) {
            // Those ahead may have their tokens already, or may leave, so it keeps its place.
            None if has_waited && behind_others.is_some() => left,
            wait => wait,
        };
        let failure = if has_waited { TakeFailure::TimedOut } else { TakeFailure::Denied };
        let wait = wait.ok_or(failure(refused))?;
        let is_new = places.is_empty();
        if is_new {
            places = join(limits, takes);
        }
        for (index, place) in places.iter().enumerate() {
            place.iter().for_each(|place| place.set_present(index == refused.index));
        }
        let place = places[refused.index].as_ref().expect("its limit has a delay");
        // Others may have joined while it was asking, and then its wait is longer.
        if !is_new || place.wanted_ahead() == 0 {
            sleep(place, wait).await;
            has_waited = true;
        }
    }
}

fn buckets<'a>(limits: &'a [ActiveLimit], name: &BucketName) -> &'a SharedBuckets {
    limits[name.limit].buckets.shared().expect("this policy is in Redis")
}

async fn take_once(
    limits: &[ActiveLimit],
    takes: &mut [Take<BucketName>],
) -> Result<(), TakeFailure> {
    let name = |Take { bucket, .. }: &Take<BucketName>| {
        Ok((buckets(limits, bucket).given(bucket)?, bucket.key.to_be_bytes()))
    };
    let names = takes.iter().map(name).collect::<Result<Vec<_>, RedisError>>();
    let names = names.map_err(|error| TakeFailure::Store(Some(error.to_string())))?;
    let targets = takes.iter().zip(&names).map(|(Take { bucket, n, .. }, (given, key))| {
        Take::new(Target { sources: buckets(limits, bucket).sources(bucket, given), key }, *n)
    });
    let mut targets: Vec<_> = targets.collect();
    take_all(&mut targets).await.map_err(|error| match error {
        RedisError::Denied(refused) => TakeFailure::Denied(refused),
        RedisError::Rejected(_) | RedisError::Overloaded => {
            TakeFailure::Store(Some(error.to_string()))
        }
        _ => TakeFailure::Store(None),
    })?;
    takes.iter_mut().zip(targets).for_each(|(take, target)| take.taken = target.taken);
    Ok(())
}

/// The longest wait for tokens on top of those that earlier requests are waiting for.
async fn refusal_behind_others(
    limits: &[ActiveLimit],
    takes: &[Take<BucketName>],
    places: &Places<'_>,
    has_waited: bool,
) -> Option<Refused> {
    let mut longest = None::<Refused>;
    for (index, Take { bucket, n, .. }) in takes.iter().enumerate() {
        let shared = buckets(limits, bucket);
        let ahead = match places.get(index) {
            Some(Some(place)) => place.wanted_ahead(),
            _ if limits[bucket.limit].max_delay.is_some() => shared.delayed.wanted(&bucket.key),
            _ => 0,
        };
        if ahead == 0 {
            continue;
        }
        // If Redis gives no answer, the take will say so.
        let status = shared.look(bucket, ahead.saturating_add(*n)).await.ok()?;
        // A bucket that is full after a wait shows that those ahead are not being polled.
        let is_unused = has_waited && status.missing == 0;
        let denied = status.deny_behind(ahead, *n);
        if denied.wait() != Some(0) && !is_unused {
            let new = Refused { index, denied };
            longest = Some(longest.map_or(new, |so_far| so_far.or_longer(new)));
        }
    }
    longest
}

/// Requests join one at a time, so that they are in the same order for every bucket. The earliest then waits for
/// no other.
fn join<'a>(limits: &'a [ActiveLimit], takes: &[Take<BucketName>]) -> Places<'a> {
    let _one_at_a_time = locked(joining().lock());
    let join = |Take { bucket, n, .. }: &Take<BucketName>| {
        limits[bucket.limit].max_delay.map(|_| buckets(limits, bucket).delayed.join(bucket.key, *n))
    };
    takes.iter().map(join).collect()
}

/// Sleeps for so long, or until it is nudged.
async fn sleep(place: &RoomPlace<'_, Digest>, duration: Duration) {
    let mut timer = Timer::after(duration);
    poll_fn(|context| match place.poll_nudge(context.waker()) {
        Poll::Pending => timer.poll(context),
        nudged => nudged,
    })
    .await;
}
