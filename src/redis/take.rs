//! Taking from several Redis buckets, all or nothing, and what to do if Redis is away.

use super::error::RedisError;
use super::script::{self, Operation, Part};
use super::sources::Sources;
use super::store::Outage;
use crate::bucket::{Issuer, Receipt};
use crate::limiter::Refused;
use crate::limiter::all::{self, Find, Member, Take};
use std::sync::Arc;

/// One key of one limit.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) sources: &'a Sources,
    pub(crate) key: &'a [u8],
}

impl Target<'_> {
    /// Whether the two are the same bucket under the same quota.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|target| &target.sources.buckets);
        (self.key, &a.name, &a.store.prefix, a.quota)
            == (other.key, &b.name, &b.store.prefix, b.quota)
            && a.store.connection.has_same_target(&b.store.connection)
    }
}

type Failure = RedisError<Refused>;

/// Takes from all the buckets, or from none.
pub(crate) async fn take_all(takes: &mut [Take<Target<'_>>]) -> Result<(), Failure> {
    let Err(failure) = take_each(takes).await else { return Ok(()) };
    for take in takes {
        let Target { sources, key } = take.bucket;
        match (take.taken.take(), &sources.leases) {
            // These were never used, so they can go back to their lease whole.
            (Some((_, Receipt { issuer: Issuer::Lease, .. })), Some(leases)) => {
                leases.put_back(key, take.n);
            }
            (Some((_, receipt)), _) => sources.undo(key, receipt).await,
            (None, _) => {}
        }
    }
    Err(failure)
}

async fn take_each(takes: &mut [Take<Target<'_>>]) -> Result<(), Failure> {
    // Leases go first, since their tokens can be put back with no round trip.
    let mut refusal = None;
    let mut exact = Vec::new();
    for index in 0..takes.len() {
        let Take { bucket: Target { sources, key }, n, .. } = takes[index];
        let leased = match &sources.leases {
            Some(leases) => leases.take(&sources.buckets, key, n).await,
            None => None,
        };
        match leased {
            None => exact.push(index),
            Some(Ok(taken)) => takes[index].taken = Some(taken),
            Some(Err(RedisError::Denied(denied))) => {
                refusal = longer(refusal, Refused { index, denied });
            }
            Some(Err(error)) => {
                return fall_back(takes, error.map(|denied| Refused { index, denied }), refusal);
            }
        }
    }
    let outcome = take_exact(takes, &exact, refusal).await;
    outcome.or_else(|error| fall_back(takes, error, refusal))
}

/// Takes from the buckets whose indices are in `exact`. With a `refusal` already it only looks, to
/// find the longest wait.
async fn take_exact(
    takes: &mut [Take<Target<'_>>],
    exact: &[usize],
    mut refusal: Option<Refused>,
) -> Result<(), Failure> {
    const TAKE: Operation = Operation::Take { more: 0 };
    let parts = exact.iter().map(|index| takes[*index]);
    let parts: Vec<_> = parts
        .map(|take| Part::new(&take.bucket.sources.buckets, take.bucket.key, take.n))
        .collect();
    let per_call = if fit_one_call(&parts) { parts.len().max(1) } else { 1 };
    let passes = match refusal {
        Some(_) => &[Operation::Look][..],
        None if per_call < parts.len() => &[Operation::Look, TAKE],
        None => &[TAKE],
    };
    for &operation in passes {
        for (indices, parts) in exact.chunks(per_call).zip(parts.chunks(per_call)) {
            let answer = script::run(operation, parts).await?;
            for (&index, (status, _)) in indices.iter().zip(answer.buckets) {
                let n = takes[index].n;
                if answer.passed && operation == TAKE {
                    let receipt = Receipt { issuer: Issuer::Server, tokens: n, start: answer.now };
                    takes[index].taken = Some((status, receipt));
                } else if !answer.passed && status.remaining() < n {
                    refusal = longer(refusal, Refused { index, denied: status.deny(n) });
                }
            }
            if refusal.is_some() && operation == TAKE {
                break;
            }
        }
        if let Some(refused) = refusal {
            return Err(RedisError::Denied(refused));
        }
    }
    Ok(())
}

/// One call can reach only different keys on one server.
fn fit_one_call(parts: &[Part<'_>]) -> bool {
    parts.iter().enumerate().all(|(place, part)| {
        let connection = &part.buckets.store.connection;
        Arc::ptr_eq(connection, &parts[0].buckets.store.connection)
            && !connection.is_cluster()
            && parts[..place].iter().all(|earlier| earlier.redis_key != part.redis_key)
    })
}

fn longer(so_far: Option<Refused>, new: Refused) -> Option<Refused> {
    Some(so_far.map_or(new, |so_far| so_far.or_longer(new)))
}

/// If `error` is an outage, answers the takes that are still open by their outage policy.
fn fall_back(
    takes: &mut [Take<Target<'_>>],
    error: Failure,
    refusal: Option<Refused>,
) -> Result<(), Failure> {
    if !matches!(error, RedisError::Unavailable(_)) {
        return Err(error);
    }
    if let Some(refused) = refusal {
        return Err(RedisError::Denied(refused));
    }
    let open_under = |outage| -> Vec<usize> {
        let is_open = |take: &Take<Target<'_>>| {
            take.taken.is_none() && take.bucket.sources.outage() == outage
        };
        (0..takes.len()).filter(|index| is_open(&takes[*index])).collect()
    };
    let [refusing, allowed, local] = [Outage::Refuse, Outage::Allow, Outage::Local].map(open_under);
    if !refusing.is_empty() {
        return Err(error);
    }
    for index in allowed {
        let (full, n) = (takes[index].bucket.sources.full(), takes[index].n);
        if full.take(n).is_none() {
            return Err(RedisError::Denied(Refused { index, denied: full.status().deny(n) }));
        }
        takes[index].taken = Some((full.status(), full.receipt(0)));
    }
    let mut local_takes: Vec<_> = local.iter().map(|index| takes[*index]).collect();
    all::take_all(&mut local_takes, &Fallback).map_err(|refused| {
        RedisError::Denied(Refused { index: local[refused.index], ..refused })
    })?;
    local.into_iter().zip(local_takes).for_each(|(index, take)| takes[index] = take);
    Ok(())
}

/// Finds a target's local bucket.
struct Fallback;

impl Find<Target<'_>> for Fallback {
    fn with_bucket<T>(&self, target: &Target<'_>, visit: impl FnOnce(&dyn Member) -> T) -> T {
        target.sources.fallback_key(target.key, |key| visit(&key))
    }
}
