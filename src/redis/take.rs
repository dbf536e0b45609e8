//! Taking from several Redis buckets, all or nothing, and what to do if Redis is away.

use super::script::{self, Part};
use super::{Outage, RedisError, RedisLimiter};
use crate::all::{Sealed, Step, Taken, all_or_nothing};
use crate::digest::digest;
use crate::{Refused, Status};
use std::sync::Arc;
use std::time::Instant;

#[derive(Clone, Copy)]
pub(crate) struct Take<'a> {
    pub(crate) limiter: &'a RedisLimiter,
    pub(crate) key: &'a [u8],
    pub(crate) n: u64,
}

#[derive(Clone)]
pub(crate) struct Grant {
    pub(crate) status: Status,
    source: Source,
}

/// Where the tokens came from, and so where they would go back to.
#[derive(Clone)]
enum Source {
    /// At this server time.
    Redis(i64),
    Lease(Instant),
    /// Nothing was taken if the outage policy is to allow.
    Fallback(Option<Taken>),
}

type Failure = RedisError<Refused>;

pub(crate) async fn take_all(takes: &[Take<'_>]) -> Result<Vec<Grant>, Failure> {
    let mut grants = vec![None; takes.len()];
    if let Err(failure) = take_each(takes, &mut grants).await {
        for (take, grant) in takes.iter().zip(grants) {
            take.undo(grant).await;
        }
        return Err(failure);
    }
    Ok(grants.into_iter().flatten().collect())
}

async fn take_each(takes: &[Take<'_>], grants: &mut [Option<Grant>]) -> Result<(), Failure> {
    // Leases go first: their tokens can be put back whole, and with no round trip.
    let mut refusal = None;
    let mut exact = Vec::new();
    for (index, take) in takes.iter().enumerate() {
        let leased = match &take.limiter.leases {
            Some(leases) => leases.take(*take).await,
            None => None,
        };
        match leased {
            None => exact.push(index),
            Some(Ok(status)) => {
                grants[index] = Some(Grant { status, source: Source::Lease(Instant::now()) })
            }
            Some(Err(RedisError::Denied(denied))) => {
                refusal = longer(refusal, Refused { index, denied })
            }
            Some(Err(error)) => {
                return fall_back(
                    takes,
                    grants,
                    error.map(|denied| Refused { index, denied }),
                    refusal,
                );
            }
        }
    }
    match take_exact(takes, &exact, grants, refusal).await {
        Err(error) => fall_back(takes, grants, error, refusal),
        taken => taken,
    }
}

/// With a `refusal` already, this only looks, to find the longest wait.
async fn take_exact(
    takes: &[Take<'_>],
    exact: &[usize],
    grants: &mut [Option<Grant>],
    mut refusal: Option<Refused>,
) -> Result<(), Failure> {
    let parts: Vec<Part<'_>> = exact
        .iter()
        .map(|index| takes[*index])
        .map(|take| take.limiter.part(take.key, take.n, 0))
        .collect();
    let together = |(place, part): (usize, &Part<'_>)| {
        let connection = &part.limiter.store.connection;
        let is_repeat = parts[..place].iter().any(|earlier| earlier.key == part.key);
        Arc::ptr_eq(connection, &parts[0].limiter.store.connection)
            && !connection.is_cluster()
            && !is_repeat
    };
    let group = if parts.iter().enumerate().all(together) { parts.len().max(1) } else { 1 };
    let passes: &[&str] = match refusal {
        Some(_) => &["look"],
        None if group < parts.len() => &["look", "take"],
        None => &["take"],
    };
    for operation in passes {
        for (indices, parts) in exact.chunks(group).zip(parts.chunks(group)) {
            let answer = script::run(&parts[0].limiter.store, operation, parts, None).await?;
            for (&index, (status, _)) in indices.iter().zip(answer.buckets) {
                if answer.passed && *operation == "take" {
                    grants[index] = Some(Grant { status, source: Source::Redis(answer.now) });
                } else if !answer.passed && status.remaining() < takes[index].n {
                    refusal =
                        longer(refusal, Refused { index, denied: status.deny(takes[index].n) });
                }
            }
            if refusal.is_some() && *operation == "take" {
                break;
            }
        }
        if let Some(refused) = refusal {
            return Err(RedisError::Denied(refused));
        }
    }
    Ok(())
}

fn longer(so_far: Option<Refused>, new: Refused) -> Option<Refused> {
    Some(so_far.map_or(new, |so_far| so_far.or_longer(new)))
}

/// If `error` is an outage, answers the takes that have no grant yet by their policy.
fn fall_back(
    takes: &[Take<'_>],
    grants: &mut [Option<Grant>],
    error: Failure,
    refusal: Option<Refused>,
) -> Result<(), Failure> {
    let open: Vec<usize> = (0..takes.len()).filter(|index| grants[*index].is_none()).collect();
    match (&error, refusal) {
        (RedisError::Unavailable(_), Some(refused)) => return Err(RedisError::Denied(refused)),
        (RedisError::Unavailable(_), None)
            if open.iter().all(|index| takes[*index].limiter.outage() != Outage::Refuse) => {}
        _ => return Err(error),
    }
    let mut taken = vec![None; open.len()];
    all_or_nothing(open.len(), |place, step| {
        let Take { limiter, key, n } = takes[open[place]];
        match limiter.outage() {
            Outage::Allow => limiter.full().take(n).map(drop),
            _ => limiter.fallback.key(&digest(key)).step(step, n, &mut taken[place]),
        }
    })
    .map_err(|refused| RedisError::Denied(Refused { index: open[refused.index], ..refused }))?;
    for (index, taken) in open.into_iter().zip(taken) {
        let status = taken.map_or(takes[index].limiter.full().status(), |taken| taken.status);
        grants[index] = Some(Grant { status, source: Source::Fallback(taken) });
    }
    Ok(())
}

impl Take<'_> {
    /// For a take that was never used.
    async fn undo(&self, grant: Option<Grant>) {
        match grant {
            Some(Grant { source: Source::Lease(_), .. }) => {
                self.limiter.leases.iter().for_each(|leases| leases.put_back(*self))
            }
            Some(grant) => self.refund_late(grant).await,
            None => {}
        }
    }

    /// Gives back what has not refilled since. If that fails the tokens are lost, which is the safe
    /// side, and the store has counted the failure.
    pub(crate) async fn refund_late(&self, grant: Grant) {
        let taken_at = match grant.source {
            Source::Redis(time) => time,
            Source::Lease(instant) => -(instant.elapsed().as_micros() as i64),
            Source::Fallback(mut taken) => {
                let _ = self.limiter.fallback.key(&digest(self.key)).step(
                    Step::Undo,
                    self.n,
                    &mut taken,
                );
                return;
            }
        };
        let _ = self.limiter.give_back(self.key, self.n, taken_at).await;
    }
}
