//! Taking from several Redis buckets, all or nothing, and what to do if Redis is away.

use super::call::Answer;
use super::error::RedisError;
use super::failure::Failure;
use super::lease::{Lease, Reservation};
use super::part::{Part, RedisOperation};
use super::sources::Sources;
use super::store::Outage;
use crate::limiter::Refused;
use crate::limiter::all::{self, Take};
use crate::limiter::named::digest;
use std::sync::Arc;

/// One key of one limit.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) sources: &'a Sources,
    pub(crate) key: &'a [u8],
}

/// One try at a take from several buckets. Dropping it gives back whatever it has taken, so a refusal,
/// an error and a caller who leaves all end in the same way.
struct RedisAttempt<'t, 'a> {
    takes: &'t mut [Take<Target<'a>>],
    loans: Vec<Reservation>,
    answers: Vec<Answer>,
    /// The refusal with the longest wait so far.
    refusal: Option<Refused>,
    /// The takes for which Redis is away.
    in_outage: Vec<usize>,
    /// Whether the take might end differently if it were tried again now.
    is_stale: bool,
}

type TakeError = RedisError<Refused>;

/// Takes from all the buckets, or from none.
pub(crate) async fn take_all(takes: &mut [Take<Target<'_>>]) -> Result<(), TakeError> {
    loop {
        let (loans, answers, in_outage) = Default::default();
        let mut attempt =
            RedisAttempt { takes, loans, answers, refusal: None, in_outage, is_stale: false };
        let exact = attempt.take_from_leases();
        attempt.take_from_redis(&exact).await?;
        if attempt.is_stale {
            continue;
        }
        if let Some(refused) = attempt.refusal {
            return Err(RedisError::Denied(refused));
        }
        attempt.take_from_fallback().map_err(RedisError::Denied)?;
        attempt.loans.iter_mut().for_each(Reservation::keep);
        attempt.answers.iter_mut().for_each(Answer::claim);
        return Ok(());
    }
}

impl Target<'_> {
    /// Whether the two are the same bucket under the same quota.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.has_same_key(other)
            && self.sources.buckets.quota == other.sources.buckets.quota
            && self.sources.store.connection.endpoint.urls
                == other.sources.store.connection.endpoint.urls
    }

    fn has_same_key(&self, other: &Self) -> bool {
        (self.key, &self.sources.buckets.stem) == (other.key, &other.sources.buckets.stem)
    }

    fn lease(&self) -> Option<Arc<Lease>> {
        self.sources.leases.as_ref()?.get_or_add(self.key)
    }
}

impl RedisAttempt<'_, '_> {
    /// Gives the indices of the takes that must go to Redis.
    fn take_from_leases(&mut self) -> Vec<usize> {
        let mut exact = Vec::new();
        for index in 0..self.takes.len() {
            let Take { bucket: target, n, .. } = self.takes[index];
            let lease = target.lease();
            if let Some((loan, status, receipt)) = lease.as_ref().and_then(|lease| lease.lend(n)) {
                self.loans.push(loan);
                self.takes[index].taken = Some((status, receipt));
            } else if let Some(denied) = lease.and_then(|lease| lease.remembered_refusal(n)) {
                self.refuse(Refused { index, denied });
            } else {
                exact.push(index);
            }
        }
        exact
    }

    /// Takes that cannot go in one call are all looked at before any is taken. After a refusal they
    /// are only looked at, to find the longest wait.
    async fn take_from_redis(&mut self, exact: &[usize]) -> Result<(), TakeError> {
        let per_call = if self.fit_one_call(exact) { exact.len().max(1) } else { 1 };
        if self.refusal.is_some() || per_call < exact.len() {
            let looks: Vec<_> = exact
                .chunks(per_call)
                .map(|indices| self.call(RedisOperation::Check, indices))
                .collect();
            for (indices, look) in exact.chunks(per_call).zip(looks) {
                self.note(indices, look.await)?;
            }
        }
        for indices in exact.chunks(per_call) {
            if self.refusal.is_none() && !self.is_stale && !self.in_outage.contains(&indices[0]) {
                let answer = self.call(RedisOperation::Take, indices).await;
                self.note(indices, answer)?;
            }
        }
        Ok(())
    }

    /// One call can reach only different keys on one server.
    fn fit_one_call(&self, indices: &[usize]) -> bool {
        let target = |index: &usize| self.takes[*index].bucket;
        let connection = |index| &target(index).sources.store.connection;
        indices.iter().enumerate().skip(1).all(|(place, index)| {
            Arc::ptr_eq(connection(index), connection(&indices[0]))
                && !connection(index).is_sharded()
                && !indices[..place].iter().any(|other| target(other).has_same_key(&target(index)))
        })
    }

    fn call(
        &self,
        operation: RedisOperation,
        indices: &[usize],
    ) -> impl Future<Output = Result<Answer, Failure>> + use<> {
        let parts = indices.iter().map(|index| {
            let Take { bucket: target, n, .. } = self.takes[*index];
            let reserve =
                if operation == RedisOperation::Take { Lease::renewal } else { Lease::watcher };
            let (buckets, lease) = (target.sources.buckets.clone(), target.lease().map(reserve));
            Part { buckets, key: digest(target.key), n, lease }
        });
        self.takes[indices[0]].bucket.sources.store.call(operation, parts.collect())
    }

    /// Takes note of the outcome of one call.
    fn note(
        &mut self,
        indices: &[usize],
        outcome: Result<Answer, Failure>,
    ) -> Result<(), TakeError> {
        let answer = match outcome {
            Ok(answer) => answer,
            Err(failure) => return self.note_failure(indices, failure),
        };
        for (&index, reply) in indices.iter().zip(&answer.replies) {
            let Take { bucket: target, n, .. } = self.takes[index];
            let denied = reply.status.deny(n);
            if answer.passed {
                self.takes[index].taken = Some((reply.status, reply.receipt()));
            } else if denied.wait() != Some(0) {
                let lease = target.lease();
                // A call that was ahead of this one may have moved Redis's last tokens to the lease.
                self.is_stale |= lease.as_ref().is_some_and(|lease| lease.holds(n));
                let lease = lease.filter(|_| !reply.status.is_paused());
                let remembered = lease.and_then(|lease| lease.remembered_refusal(n));
                self.refuse(Refused { index, denied: remembered.unwrap_or(denied) });
            }
        }
        if !answer.passed && self.refusal.is_none() {
            return Err(RedisError::Rejected("the script refused a take that fits".into()));
        }
        self.answers.push(answer);
        Ok(())
    }

    fn note_failure(&mut self, indices: &[usize], failure: Failure) -> Result<(), TakeError> {
        if matches!(failure, Failure::NeedsSplitting) {
            self.is_stale = true;
            return Ok(());
        }
        let error = self.takes[indices[0]].bucket.sources.store.error(failure);
        let refuses = |index: &usize| self.takes[*index].bucket.sources.outage() == Outage::Refuse;
        let has_answer = self.refusal.is_some() || !indices.iter().any(refuses);
        if !(has_answer && matches!(error, RedisError::Unavailable(_))) {
            return Err(error);
        }
        self.in_outage.extend(indices);
        Ok(())
    }

    fn refuse(&mut self, new: Refused) {
        self.refusal = Some(self.refusal.map_or(new, |so_far| so_far.or_longer(new)));
    }

    /// Answers the takes for which Redis is away, each by its outage policy.
    fn take_from_fallback(&mut self) -> Result<(), Refused> {
        let mut local = Vec::new();
        for &index in &self.in_outage {
            let Take { bucket: Target { sources, .. }, n, ref mut taken } = self.takes[index];
            let full = sources.full();
            if sources.buckets.local.is_some() {
                local.push(index);
            } else if full.take(n).is_some() {
                *taken = Some((full.status(), full.receipt(n)));
            } else {
                return Err(Refused { index, denied: full.status().deny(n) });
            }
        }
        let fresh = |index: &usize| Take::new(self.takes[*index].bucket, self.takes[*index].n);
        let mut takes: Vec<_> = local.iter().map(fresh).collect();
        all::take_all(&mut takes, |target, visit| {
            target.sources.local(target.key, |key| visit(&key));
        })
        .map_err(|refused| Refused { index: local[refused.index], ..refused })?;
        local.into_iter().zip(takes).for_each(|(index, take)| self.takes[index] = take);
        for &index in &self.in_outage {
            let Take { bucket: Target { sources, key }, n, .. } = self.takes[index];
            sources.owe(key, n);
        }
        Ok(())
    }
}
