//! The decision on one request: it takes from every limit that applies to it, or from none.

use super::active::ActiveLimit;
use super::bucket_name::BucketName;
use super::claim::Claim;
use super::engine::Policy;
use super::in_process;
use super::patterns::Matched;
use super::refusal::{Cause, TakeFailure};
use super::request::Request;
use crate::bucket::Refill;
use crate::limiter::Refused;
use crate::limiter::all::Take;
use std::time::Duration;

/// Boxed, so that the verdict on a request that passes stays small. A shadow's refusal is not enforced.
pub(crate) type Verdict = Result<(), Box<Cause>>;

/// Fills an empty claim and takes what it names. It gives `None` if that needs a round trip or a wait. Go on with
/// [`decide_later`] then.
#[inline(always)]
pub(crate) fn decide(policy: &Policy, request: &Request<'_>, claim: &mut Claim) -> Option<Verdict> {
    match fill(policy, request, claim) {
        Ok(()) => take_now(policy, claim),
        Err(cause) => Some(refuse(policy, claim, cause)),
    }
}

/// Works out what a request is to take, and gets its permits. They come before its tokens because they can be
/// given back whole.
#[inline(always)]
fn fill(policy: &Policy, request: &Request<'_>, claim: &mut Claim) -> Verdict {
    let mut matched = Matched::new();
    let Some(numbers) = policy.limits_of(request, &mut matched) else { return Ok(()) };
    for limit in numbers.iter().map(|number| &policy.limits[*number]) {
        let cost = limit.cost_of(request);
        if cost == 0 {
            continue;
        }
        // It is filled in where it stands, since a copy of what has just been written is slow.
        let bucket = claim.add(limit.bucket(0), cost);
        limit
            .identify(request, Some(&policy.reports), bucket)
            .ok_or_else(|| Box::new(Cause::NoAddress))?;
        if !limit.is_plain {
            fill_extras(limit, request, claim)?;
        }
        claim.confirm(limit);
    }
    take_permit(policy, claim)
}

/// Gets the client's permits for the latest take, and names the client for any guard. A permit that is in Redis is only
/// noted, since it needs a round trip.
#[inline(never)]
fn fill_extras(limit: &ActiveLimit, request: &Request<'_>, claim: &mut Claim) -> Verdict {
    let bucket = &mut claim.takes.last_mut().expect("it has just been added").bucket;
    if let Some(permits) = &limit.permits {
        let permit = permits.try_acquire(&bucket.key, 1).map_err(|_| Cause::ClientBusy(*bucket))?;
        claim.permits.of_clients.get_or_insert_default().local.push(permit);
    }
    #[cfg(feature = "redis")]
    if limit.settings.max_concurrent_shared.is_some() {
        claim
            .permits
            .of_clients
            .get_or_insert_default()
            .shared
            .push(super::claim::SharedPermit { bucket: *bucket, permit: None });
    }
    limit.identify_for_guard(request, bucket).ok_or_else(|| Box::new(Cause::NoAddress))
}

#[inline(always)]
fn take_permit(policy: &Policy, claim: &mut Claim) -> Verdict {
    if let Some(permits) = &policy.permits {
        claim.permits.of_process = Some(permits.try_acquire_owned(1).map_err(|_| Cause::Busy)?);
    }
    Ok(())
}

/// The rest of [`decide`], for a claim that has been filled.
#[inline(always)]
pub(crate) fn take_now(policy: &Policy, claim: &mut Claim) -> Option<Verdict> {
    if claim.guarded > 0 {
        return take_now_with_guards(policy, claim);
    }
    let count = claim.takes.len();
    match take_first(policy, claim, count)? {
        Ok(()) => Some(admit(&policy.limits, &mut claim.takes)),
        refusal => Some(refusal),
    }
}

/// Makes the first `count` takes, if that needs no round trip and no wait.
#[inline(always)]
fn take_first(policy: &Policy, claim: &mut Claim, count: usize) -> Option<Verdict> {
    #[cfg(feature = "redis")]
    if policy.config.store().is_some() {
        return (count == 0 && claim.permits.shared().is_empty()).then_some(Ok(()));
    }
    let limits = &policy.limits[..];
    let takes = &mut claim.takes[..count];
    if claim.may_wait && in_process::is_behind_others(limits, takes) {
        return None;
    }
    match in_process::try_take(limits, takes)? {
        Ok(()) => Some(Ok(())),
        Err(refused) if lockouts(policy, takes, refused).next().is_some() => None,
        Err(refused) => Some(deny(policy, claim, refused)),
    }
}

/// A look at the guards spares the other limits a take for each request of a flood. If one of those is known to refuse it
/// too, that gives the answer, since it has the longer wait and may have a block.
#[inline(never)]
fn take_now_with_guards(policy: &Policy, claim: &mut Claim) -> Option<Verdict> {
    let limits = &policy.limits[..];
    claim.takes.sort_by_key(|take| limits[take.bucket.limit].guard.is_some());
    let first = claim.first_guarded();
    let look = || in_process::refusal_by_guards(limits, &claim.takes, first);
    let refusal = (claim.takes.len() > 1).then(look).flatten();
    if let Some(refused) =
        refusal.filter(|_| !in_process::would_refuse(limits, &claim.takes[..first]))
    {
        return Some(deny(policy, claim, refused));
    }
    Some(take_first(policy, claim, first)?.and_then(|()| take_from_guards(policy, claim)))
}

/// The last step of a request whose other takes have passed.
fn take_from_guards(policy: &Policy, claim: &mut Claim) -> Verdict {
    let first = claim.first_guarded();
    match in_process::take_from_guards(&policy.limits, &mut claim.takes, first) {
        Ok(()) => admit(&policy.limits, &mut claim.takes),
        Err(refused) => {
            claim.refund(&policy.limits, |_| true);
            deny(policy, claim, refused)
        }
    }
}

/// Dropping the future gives back whatever it has taken.
pub(crate) async fn decide_later(policy: &Policy, claim: &mut Claim) -> Verdict {
    #[cfg(feature = "redis")]
    if let Err(cause) = super::in_redis::hold(&policy.limits, claim.permits.shared()).await {
        return refuse(policy, claim, cause.into());
    }
    // If it kept this while it was delayed, one client could hold every permit of the process.
    let needs_permit = claim.permits.of_process.take_if(|_| claim.may_wait).is_some();
    let first_guarded = claim.first_guarded();
    match take_later(policy, &mut claim.takes[..first_guarded]).await {
        Ok(()) => match if needs_permit { take_permit(policy, claim) } else { Ok(()) } {
            Ok(()) => take_from_guards(policy, claim),
            Err(cause) => {
                claim.refund(&policy.limits, |_| true);
                refuse(policy, claim, cause)
            }
        },
        Err(TakeFailure::TimedOut(refused)) => deny(policy, claim, refused),
        Err(TakeFailure::Denied(refused)) => {
            let refused = lock_out(policy, &claim.takes, refused).await;
            deny(policy, claim, refused)
        }
        Err(TakeFailure::Store(cause)) => refuse(policy, claim, Cause::Store(cause).into()),
    }
}

async fn take_later(policy: &Policy, takes: &mut [Take<BucketName>]) -> Result<(), TakeFailure> {
    #[cfg(feature = "redis")]
    if policy.config.store().is_some() {
        return super::in_redis::take(&policy.limits, takes).await;
    }
    in_process::take(&policy.limits, takes).await.map_err(TakeFailure::Denied)
}

/// The takes whose limits lock a client out, each with the time. One that is known to be paused is left out.
fn lockouts<'a>(
    policy: &'a Policy,
    takes: &'a [Take<BucketName>],
    refused: Refused,
) -> impl Iterator<Item = (usize, Duration)> + Send + 'a {
    let paused = refused.denied.status.is_paused().then_some(refused.index);
    let others = (0..takes.len()).filter(move |index| Some(*index) != paused);
    others.filter_map(|index| Some((index, policy.limits[takes[index].bucket.limit].block?)))
}

/// Locks out each bucket that would refuse and whose limit has a block, and gives the refusal as it then is.
async fn lock_out(policy: &Policy, takes: &[Take<BucketName>], first: Refused) -> Refused {
    let mut longest = first;
    for (index, duration) in lockouts(policy, takes, first) {
        let Take { bucket, n, .. } = &takes[index];
        let limit = &policy.limits[bucket.limit];
        if index != first.index {
            let Ok(status) = limit.buckets.look(bucket, *n).await else { continue };
            let would_pass = |wait| wait <= limit.max_delay.unwrap_or_default();
            if status.deny(*n).retry_after().is_some_and(would_pass) {
                continue;
            }
        }
        if let Some(status) = limit.buckets.lock_out(bucket, *n, duration).await {
            longest = longest.or_longer(Refused { index, denied: status.deny(*n) });
        }
    }
    longest
}

#[inline(always)]
fn admit(limits: &[ActiveLimit], takes: &mut [Take<BucketName>]) -> Verdict {
    for Take { bucket, taken, .. } in takes {
        let Some((status, receipt)) = taken else { continue };
        let limit = &limits[bucket.limit];
        limit.wariness.see_take(receipt.time);
        if matches!(status.refill, Refill::Sliding { .. }) {
            in_process::time_next_token(limit, bucket, status);
        }
        #[cfg(feature = "metrics")]
        limit.meters.admitted(receipt.time, limit.buckets.clients());
    }
    Ok(())
}

#[cold]
fn deny(policy: &Policy, claim: &mut Claim, Refused { index, denied }: Refused) -> Verdict {
    let bucket = claim.takes[index].bucket;
    // A shadow delays nothing, and what it would only have delayed is no refusal.
    let delay = policy.limits[bucket.limit].settings.max_delay.filter(|_| policy.config.shadow);
    if delay.is_some_and(|most| denied.retry_after().is_some_and(|wait| wait <= most)) {
        claim.takes.clear();
        claim.guarded = 0;
        return Ok(());
    }
    refuse(policy, claim, Cause::Rate(bucket, denied).into())
}

#[cold]
fn refuse(policy: &Policy, claim: &mut Claim, cause: Box<Cause>) -> Verdict {
    *claim = Claim::default();
    let refusal = policy.refusal(&cause);
    policy.reports.refused(&refusal);
    #[cfg(feature = "metrics")]
    match cause.bucket().map(|bucket| &policy.limits[bucket.limit]) {
        Some(limit) => limit.meters.refused(limit.buckets.clients()),
        None => super::meters::refused_by_no_limit(&refusal),
    }
    Err(cause)
}
