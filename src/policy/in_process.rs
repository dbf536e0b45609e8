//! A request's take from buckets that are in this process.

use super::active::ActiveLimit;
use super::bucket_name::BucketName;
use super::guard::BackendGuard;
use super::local::LocalBuckets;
use crate::bucket::Status;
use crate::limiter::Refused;
use crate::limiter::all::{Take, Wait, take_all_with_looks};
use crate::wait::BucketAccess;
use std::future::poll_fn;

/// Whether a request that may be delayed must queue, even if its tokens are there.
pub(super) fn is_behind_others(limits: &[ActiveLimit], takes: &[Take<BucketName>]) -> bool {
    let mut delayable =
        takes.iter().map(|it| &it.bucket).filter(|it| limits[it.limit].max_delay.is_some());
    delayable.any(|name| buckets(limits, name).visit(name, |found| found.has_line()))
}

/// Takes from every bucket or from none. It gives `None` if the request is to wait.
#[inline(always)]
pub(super) fn try_take(
    limits: &[ActiveLimit],
    takes: &mut [Take<BucketName>],
) -> Option<Result<(), Refused>> {
    let Err(refused) = take_all_with_looks(
        takes,
        |name| limits[name.limit].max_delay.is_some() || limits[name.limit].wariness.is_wary(),
        #[inline(always)]
        |name, visit| buckets(limits, name).lend(name, visit),
    ) else {
        return Some(Ok(()));
    };
    let name = &takes[refused.index].bucket;
    let ActiveLimit { max_delay, wariness, .. } = &limits[name.limit];
    wariness.see_refusal(|| buckets(limits, name).visit(name, |found| found.stopwatch().elapsed()));
    let may_wait = max_delay.is_some_and(|most| refused.retry_after().is_some_and(|it| it <= most));
    (!may_wait).then_some(Err(refused))
}

/// [`try_take`], which waits for as long as each limit's `max_delay` allows.
pub(super) async fn take(
    limits: &[ActiveLimit],
    takes: &mut [Take<BucketName>],
) -> Result<(), Refused> {
    if !is_behind_others(limits, takes) {
        if let Some(answer) = try_take(limits, takes) {
            return answer;
        }
    }
    let with_plan =
        |take: &Take<_>| (take.bucket, buckets(limits, &take.bucket).given_plan(&take.bucket));
    let names: Vec<_> = takes.iter().map(with_plan).collect();
    let mut wait = Wait::new(Vec::new());
    for ((name, plan), take) in names.iter().zip(&*takes) {
        wait.takes.push(Take::new(buckets(limits, name).find(name, plan.as_ref()), take.n));
        wait.timeouts.push(limits[name.limit].max_delay.unwrap_or_default());
    }
    poll_fn(|context| wait.poll_task(context)).await?;
    takes.iter_mut().zip(&wait.takes).for_each(|(take, waited)| take.taken = waited.taken);
    Ok(())
}

/// Whether any of these takes is from a bucket in this process that would refuse it, even after a delay.
pub(super) fn would_refuse(limits: &[ActiveLimit], takes: &[Take<BucketName>]) -> bool {
    takes.iter().any(|Take { bucket, n, .. }| {
        let ActiveLimit { buckets, max_delay, .. } = &limits[bucket.limit];
        let wait = buckets.local().map(|local| local.look(bucket, *n).deny(*n).retry_after());
        wait.is_some_and(|wait| wait.is_none_or(|wait| wait > max_delay.unwrap_or_default()))
    })
}

/// The first refusal that the takes from `first` on would get. Each of them is from a guard.
pub(super) fn refusal_by_guards(
    limits: &[ActiveLimit],
    takes: &[Take<BucketName>],
    first: usize,
) -> Option<Refused> {
    (first..takes.len()).find_map(|index| {
        let Take { bucket, n, .. } = &takes[index];
        let denied = with_guard(&limits[bucket.limit], |guard| guard.refusal(bucket, *n))?;
        Some(Refused { index, denied })
    })
}

/// Makes those takes, until one is refused.
pub(super) fn take_from_guards(
    limits: &[ActiveLimit],
    takes: &mut [Take<BucketName>],
    first: usize,
) -> Result<(), Refused> {
    for (index, Take { bucket, n, taken }) in takes.iter_mut().enumerate().skip(first) {
        let outcome = with_guard(&limits[bucket.limit], |guard| guard.take(bucket, *n));
        *taken = Some(outcome.map_err(|denied| Refused { index, denied })?);
    }
    Ok(())
}

/// Any use of a guard may move its rate.
fn with_guard<T>(limit: &ActiveLimit, visit: impl FnOnce(&BackendGuard) -> T) -> T {
    let outcome = visit(limit.guard.as_ref().expect("the last takes are from guards"));
    #[cfg(feature = "metrics")]
    limit.meters.see_rate();
    outcome
}

#[inline(always)]
fn buckets<'a>(limits: &'a [ActiveLimit], name: &BucketName) -> &'a LocalBuckets {
    limits[name.limit].buckets.local().expect("this policy has no Redis")
}

/// Headers say when the next token comes, which a sliding window's take in this process does not find out.
pub(super) fn time_next_token(limit: &ActiveLimit, name: &BucketName, status: &mut Status) {
    if let Some(buckets) = limit.buckets.local().filter(|_| limit.is_shown) {
        let next = status.remaining() + 1;
        let later = buckets.visit(name, |found| found.status_for(next));
        *status = if later.remaining() < next { later } else { *status };
    }
}
