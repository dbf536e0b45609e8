//! A request's take from buckets that are in this process.

use super::active::ActiveLimit;
use super::bucket_name::BucketName;
use super::local::LocalBuckets;
use crate::bucket::{Refill, Status};
use crate::limiter::Refused;
use crate::limiter::all::{Take, Wait, take_all};
use crate::wait::BucketAccess;
use std::future::poll_fn;

/// Takes from every bucket or from none. It gives `None` if the request is to wait.
#[inline(always)]
pub(super) fn try_take(
    limits: &[ActiveLimit],
    takes: &mut [Take<BucketName>],
) -> Option<Result<(), Refused>> {
    let is_behind_others = |Take { bucket, .. }: &Take<BucketName>| {
        limits[bucket.limit].max_delay.is_some() && has_line(limits, bucket)
    };
    if takes.iter().any(is_behind_others) {
        return None;
    }
    let Err(refused) = take_all(
        takes,
        #[inline(always)]
        |name, visit| buckets(limits, name).lend(name, visit),
    ) else {
        time_next_tokens(limits, takes);
        return Some(Ok(()));
    };
    let max_delay = limits[takes[refused.index].bucket.limit].max_delay;
    let may_wait = max_delay.is_some_and(|most| refused.retry_after().is_some_and(|it| it <= most));
    (!may_wait).then_some(Err(refused))
}

/// [`try_take`], which waits for as long as each limit's `max_delay` allows.
pub(super) async fn take(
    limits: &[ActiveLimit],
    takes: &mut [Take<BucketName>],
) -> Result<(), Refused> {
    if let Some(answer) = try_take(limits, takes) {
        return answer;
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
    time_next_tokens(limits, takes);
    Ok(())
}

#[inline(always)]
fn buckets<'a>(limits: &'a [ActiveLimit], name: &BucketName) -> &'a LocalBuckets {
    limits[name.limit].buckets.local().expect("this policy has no Redis")
}

fn has_line(limits: &[ActiveLimit], name: &BucketName) -> bool {
    buckets(limits, name).visit(name, |found| found.has_line())
}

/// Headers say when the next token comes, which a sliding window's take does not find out.
#[inline(always)]
fn time_next_tokens(limits: &[ActiveLimit], takes: &mut [Take<BucketName>]) {
    for Take { bucket, taken, .. } in takes {
        if let Some((status @ Status { refill: Refill::Sliding { .. }, .. }, _)) = taken {
            time_next_token(limits, bucket, status);
        }
    }
}

fn time_next_token(limits: &[ActiveLimit], name: &BucketName, status: &mut Status) {
    if limits[name.limit].is_shown {
        let next = status.remaining() + 1;
        let later = buckets(limits, name).visit(name, |found| found.status_for(next));
        *status = if later.remaining() < next { later } else { *status };
    }
}
