//! A request's take from buckets that are in Redis, and its permits there.

use super::active::ActiveLimit;
use super::bucket_name::BucketName;
use super::claim::SharedPermit;
use super::refusal::{Cause, TakeFailure};
use super::shared::SharedBuckets;
use crate::limiter::all::Take;
use crate::redis::{RedisError, RedisWait, Target, take_all};

/// Takes from every bucket or from none, waiting for as long as each limit's `max_delay` allows.
pub(super) async fn take(
    limits: &[ActiveLimit],
    takes: &mut [Take<BucketName>],
) -> Result<(), TakeFailure> {
    let delays = takes.iter().map(|take| limits[take.bucket.limit].max_delay);
    let may_wait = delays.clone().any(|delay| delay.is_some());
    let mut wait = may_wait.then(|| RedisWait::new(delays.map(Option::unwrap_or_default)));
    loop {
        // A reload may change a quota while the request waits.
        let name = |Take { bucket, .. }: &Take<BucketName>| {
            Ok((buckets(limits, bucket).given(bucket)?, bucket.key.to_be_bytes()))
        };
        let names = takes.iter().map(name).collect::<Result<Vec<_>, RedisError>>();
        let names = names.map_err(|error| TakeFailure::Store(Some(error.to_string())))?;
        let targets = takes.iter().zip(&names).map(|(Take { bucket, n, .. }, (given, key))| {
            Take::new(Target { sources: buckets(limits, bucket).sources(bucket, given), key }, *n)
        });
        let mut targets: Vec<_> = targets.collect();
        let outcome = match &mut wait {
            Some(wait) => Box::pin(wait.step(&mut targets)).await,
            None => take_all(&mut targets).await.map(|()| true),
        };
        let has_passed = outcome.map_err(|error| match error {
            RedisError::Denied(refused) if wait.as_ref().is_some_and(RedisWait::has_waited) => {
                TakeFailure::TimedOut(refused)
            }
            RedisError::Denied(refused) => TakeFailure::Denied(refused),
            error => TakeFailure::Store(cause_for_client(&error)),
        })?;
        if has_passed {
            takes.iter_mut().zip(targets).for_each(|(take, target)| take.taken = target.taken);
            return Ok(());
        }
    }
}

/// Gets each permit that a request wants.
pub(super) async fn hold(
    limits: &[ActiveLimit],
    permits: &mut [SharedPermit],
) -> Result<(), Cause> {
    for SharedPermit { bucket, permit } in permits {
        let cap = buckets(limits, bucket).cap.as_ref().expect("its limit has a cap");
        let granted = cap.try_acquire(bucket.key.to_be_bytes(), 1).await;
        *permit = Some(granted.map_err(|error| match error {
            RedisError::Denied(_) => Cause::ClientBusy(*bucket),
            error => Cause::Store(cause_for_client(&error)),
        })?);
    }
    Ok(())
}

fn buckets<'a>(limits: &'a [ActiveLimit], name: &BucketName) -> &'a SharedBuckets {
    limits[name.limit].buckets.shared().expect("this policy is in Redis")
}

fn cause_for_client(error: &RedisError<impl std::fmt::Display>) -> Option<String> {
    matches!(error, RedisError::Rejected(_) | RedisError::Overloaded).then(|| error.to_string())
}
