//! Taking from several Redis buckets, all or nothing, and what to do if Redis is away.

use super::call::Answer;
use super::error::RedisError;
use super::failure::Failure;
use super::lease::{Lease, Reservation};
use super::part::{Part, RedisOperation};
use super::sources::Sources;
use super::standing::TakeStanding;
use super::store::Outage;
use crate::bucket::Denied;
use crate::limiter::Refused;
use crate::limiter::all::{self, Take};
use crate::limiter::named::{Digest, digest};
use smallvec::SmallVec;
use std::sync::Arc;

/// One key of one limit.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) sources: &'a Sources,
    pub(crate) key: &'a [u8],
}

/// How an attempt has ended, if it was not refused. Only a take that may wait can do anything but pass.
pub(super) enum TakeProgress {
    Passed,
    /// Those that lack their tokens have bookings.
    Booked,
    /// A key with no limit is paused. It has no tokens to book.
    Paused(Refused),
    /// Redis is away, and this take must wait for its local bucket.
    InOutage(usize),
}

/// One try at a take from several buckets. Dropping it gives back whatever it has taken, so a refusal,
/// an error and a caller who leaves all end in the same way.
struct RedisAttempt<'t, 'a> {
    takes: &'t mut [Take<Target<'a>>],
    /// One for each take, or none if no take may wait.
    standings: &'t mut [TakeStanding],
    loans: Vec<Reservation>,
    answers: Vec<Answer>,
    /// The refusal with the longest wait so far, of those that no take may wait out.
    refusal: Option<Refused>,
    /// The takes that lack their tokens and may wait for them.
    delays: Vec<Refused>,
    is_booked: bool,
    /// The takes for which Redis is away.
    in_outage: Vec<usize>,
    /// Whether the take might end differently if it were tried again now.
    is_stale: bool,
}

type TakeError = RedisError<Refused>;

/// Takes from all the buckets, or from none.
pub(crate) async fn take_all(takes: &mut [Take<Target<'_>>]) -> Result<(), TakeError> {
    attempt(takes, &mut []).await.map(drop)
}

/// [`take_all`] for takes that may wait. Any bookings that they have must be due.
pub(super) async fn attempt(
    takes: &mut [Take<Target<'_>>],
    standings: &mut [TakeStanding],
) -> Result<TakeProgress, TakeError> {
    loop {
        let mut attempt = RedisAttempt::new(takes, standings);
        let exact = attempt.take_from_leases();
        attempt.take_from_redis(&exact).await?;
        if attempt.is_booked || !attempt.is_stale {
            return attempt.conclude();
        }
    }
}

impl Target<'_> {
    /// Whether the two are the same bucket under the same quota.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| &it.sources.store.connection.endpoint.urls);
        self.has_same_key(other)
            && self.sources.buckets.quota == other.sources.buckets.quota
            && ours == theirs
    }

    pub(super) fn bucket_id(&self) -> Digest {
        self.sources.buckets.bucket_id(digest(self.key))
    }

    fn has_same_key(&self, other: &Self) -> bool {
        (self.key, &self.sources.buckets.stem) == (other.key, &other.sources.buckets.stem)
    }

    fn lease(&self) -> Option<Arc<Lease>> {
        self.sources.leases.as_ref()?.get_or_add(self.key)
    }
}

impl<'t, 'a> RedisAttempt<'t, 'a> {
    fn new(takes: &'t mut [Take<Target<'a>>], standings: &'t mut [TakeStanding]) -> Self {
        Self {
            takes,
            standings,
            loans: Vec::new(),
            answers: Vec::new(),
            refusal: None,
            delays: Vec::new(),
            is_booked: false,
            in_outage: Vec::new(),
            is_stale: false,
        }
    }

    fn has_booking(&self, index: usize) -> bool {
        self.standings.get(index).is_some_and(|standing| standing.due().is_some())
    }

    fn is_paid(&self, index: usize) -> bool {
        self.standings.get(index).is_some_and(|standing| standing.paid.is_some())
    }

    fn may_wait_out(&self, index: usize, denied: Denied) -> bool {
        let times = denied.retry_after().zip(self.standings.get(index));
        times.is_some_and(|(wait, standing)| wait <= standing.patience())
    }

    /// Gives the indices of the takes that must go to Redis.
    fn take_from_leases(&mut self) -> SmallVec<[usize; 4]> {
        let mut exact = SmallVec::new();
        for index in 0..self.takes.len() {
            let Take { bucket: target, n, .. } = self.takes[index];
            let lease = target.lease().filter(|_| !self.has_booking(index));
            if self.is_paid(index) {
                self.in_outage.push(index);
            } else if let Some((loan, status, receipt)) = lease.as_ref().and_then(|it| it.lend(n)) {
                self.loans.push(loan);
                self.takes[index].taken = Some((status, receipt));
            } else {
                match lease.and_then(|lease| lease.remembered_refusal(n)) {
                    Some(denied) if !self.may_wait_out(index, denied) => {
                        self.refuse(Refused { index, denied });
                    }
                    _ => exact.push(index),
                }
            }
        }
        exact
    }

    /// Takes that cannot go in one call are all looked at before any is taken. After a refusal they
    /// are only looked at, to find the longest wait. Those that must wait are booked before any other is taken.
    async fn take_from_redis(&mut self, exact: &[usize]) -> Result<(), TakeError> {
        let is_one_call = self.fit_one_call(exact);
        if self.refusal.is_some() || !is_one_call {
            let unbooked =
                Vec::from_iter(exact.iter().copied().filter(|it| !self.has_booking(*it)));
            let calls = unbooked.chunks(if is_one_call { usize::MAX } else { 1 });
            let looks =
                Vec::from_iter(calls.clone().map(|it| self.call(RedisOperation::Check, it)));
            for (indices, look) in calls.zip(looks) {
                self.note(RedisOperation::Check, indices, look.await)?;
            }
        }
        if is_one_call {
            return self.take(exact).await;
        }
        let delayed = Vec::from_iter(self.delays.drain(..).map(|delay| delay.index));
        for index in &delayed {
            self.take(&[*index]).await?;
        }
        let mut others = Vec::from_iter(exact.iter().filter(|index| !delayed.contains(index)));
        others.sort_by_key(|index| self.has_booking(**index));
        for index in others {
            if self.delays.is_empty() {
                self.take(&[*index]).await?;
            }
        }
        Ok(())
    }

    async fn take(&mut self, indices: &[usize]) -> Result<(), TakeError> {
        let is_open = self.refusal.is_none() && !self.is_stale;
        if is_open && indices.first().is_some_and(|first| !self.in_outage.contains(first)) {
            let answer = self.call(RedisOperation::Take, indices).await;
            self.note(RedisOperation::Take, indices, answer)?;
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
        &mut self,
        operation: RedisOperation,
        indices: &[usize],
    ) -> impl Future<Output = Result<Answer, Failure>> + use<> {
        let parts = indices.iter().map(|&index| {
            let Take { bucket: target, n, .. } = self.takes[index];
            let mut part = Part::new(target.sources.buckets.clone(), digest(target.key), n);
            let is_take = operation == RedisOperation::Take;
            if let Some(standing) = self.standings.get_mut(index).filter(|_| is_take) {
                part.queueing = standing.queueing();
            }
            let renews = is_take && !part.has_booking();
            part.lease = target.lease().map(if renews { Lease::renewal } else { Lease::watcher });
            part
        });
        let parts = parts.collect();
        self.takes[indices[0]].bucket.sources.store.call(operation, parts)
    }

    /// Takes note of the outcome of one call.
    fn note(
        &mut self,
        operation: RedisOperation,
        indices: &[usize],
        outcome: Result<Answer, Failure>,
    ) -> Result<(), TakeError> {
        let mut answer = match outcome {
            Ok(answer) => answer,
            Err(failure) => return self.note_failure(operation, indices, failure),
        };
        for (&index, reply) in indices.iter().zip(&mut answer.replies) {
            let Take { bucket: target, n, .. } = self.takes[index];
            if answer.passed {
                self.takes[index].taken = Some((reply.status, reply.receipt()));
                continue;
            }
            let denied = reply.status.deny(n);
            let is_take = operation == RedisOperation::Take;
            if let Some(standing) = self.standings.get_mut(index).filter(|_| is_take) {
                standing.keep(reply);
                if standing.is_at_turn() {
                    self.is_stale |= standing.due().is_none();
                    continue;
                } else if standing.due().is_some() {
                    self.is_booked = true;
                    self.delays.push(Refused { index, denied });
                    continue;
                }
            }
            if denied.wait() == Some(0) {
                continue;
            }
            let lease = target.lease();
            // A call that was ahead of this one may have moved Redis's last tokens to the lease.
            self.is_stale |= lease.as_ref().is_some_and(|lease| lease.holds(n));
            if self.may_wait_out(index, denied) {
                self.delays.push(Refused { index, denied });
            } else {
                let lease = lease.filter(|_| !reply.status.is_paused());
                let remembered = lease.and_then(|lease| lease.remembered_refusal(n));
                self.refuse(Refused { index, denied: remembered.unwrap_or(denied) });
            }
        }
        if !(answer.passed || self.refusal.is_some() || self.is_stale || !self.delays.is_empty()) {
            return Err(RedisError::Rejected("the script refused a take that fits".into()));
        }
        self.answers.push(answer);
        Ok(())
    }

    fn note_failure(
        &mut self,
        operation: RedisOperation,
        indices: &[usize],
        failure: Failure,
    ) -> Result<(), TakeError> {
        if matches!(failure, Failure::NeedsSplitting) {
            self.is_stale = true;
            return Ok(());
        }
        let error = self.takes[indices[0]].bucket.sources.store.error(failure);
        if !matches!(error, RedisError::Unavailable(_)) {
            return Err(error);
        }
        for &index in indices {
            let Take { bucket: Target { sources, .. }, n, .. } = self.takes[index];
            // Redis has promised a waiter its tokens, so no policy refuses it. With local buckets it takes its turn
            // there, since the other replicas are using their parts meanwhile.
            if let Some(standing) = self.standings.get_mut(index)
                && operation == RedisOperation::Take
                && standing.is_at_turn()
            {
                match &sources.buckets.local {
                    Some(local) if local.check_fits(n).is_ok() => {
                        standing.begin_again(sources.store.replica_count() as u32);
                    }
                    _ => standing.paid = Some(sources.promised(n)),
                }
            }
            if sources.outage() == Outage::Refuse && !self.is_paid(index) && self.refusal.is_none()
            {
                return Err(error);
            }
        }
        self.in_outage.extend(indices);
        Ok(())
    }

    fn refuse(&mut self, new: Refused) {
        self.refusal = Some(self.refusal.map_or(new, |so_far| so_far.or_longer(new)));
    }

    fn conclude(mut self) -> Result<TakeProgress, TakeError> {
        let longest_delay = self.delays.iter().copied().reduce(Refused::or_longer);
        let is_unlimited =
            |index: usize| self.takes[index].bucket.sources.buckets.quota.is_unlimited();
        match (self.refusal, longest_delay) {
            (Some(refused), _) => return Err(RedisError::Denied(refused)),
            _ if self.is_booked => return Ok(TakeProgress::Booked),
            (_, Some(delay)) if is_unlimited(delay.index) => {
                return Ok(TakeProgress::Paused(delay));
            }
            // Redis rounds a wait up to a microsecond, and found this one too long.
            (_, Some(delay)) => return Err(RedisError::Denied(delay)),
            (None, None) => {}
        }
        match self.take_from_fallback() {
            Err(RedisError::Denied(Refused { index, denied }))
                if self.may_wait_out(index, denied) =>
            {
                return Ok(TakeProgress::InOutage(index));
            }
            outcome => outcome?,
        }
        self.loans.iter_mut().for_each(Reservation::keep);
        self.answers.iter_mut().for_each(Answer::claim);
        Ok(TakeProgress::Passed)
    }

    /// Answers the takes for which Redis is away, each by its outage policy.
    fn take_from_fallback(&mut self) -> Result<(), TakeError> {
        let mut local = Vec::new();
        for &index in &self.in_outage {
            let Take { bucket: Target { sources, .. }, n, ref mut taken } = self.takes[index];
            let full = sources.full();
            if let Some(paid) = self.standings.get(index).and_then(|standing| standing.paid) {
                *taken = Some(paid);
            } else if full.take(n).is_none() {
                return Err(RedisError::Denied(Refused { index, denied: full.status().deny(n) }));
            } else if let Some(buckets) = &sources.buckets.local {
                buckets.check_fits(n).map_err(RedisError::Unavailable)?;
                local.push(index);
            } else {
                *taken = Some((full.status(), full.receipt(n)));
            }
        }
        let fresh = |index: &usize| Take::new(self.takes[*index].bucket, self.takes[*index].n);
        let mut takes: Vec<_> = local.iter().map(fresh).collect();
        all::take_all(&mut takes, |target, visit| {
            target.sources.local(target.key, |key| visit(&key));
        })
        .map_err(|refused| {
            RedisError::Denied(Refused { index: local[refused.index], ..refused })
        })?;
        local.into_iter().zip(takes).for_each(|(index, take)| self.takes[index] = take);
        for &index in &self.in_outage {
            let Take { bucket: Target { sources, key }, n, .. } = self.takes[index];
            sources.owe(key, n);
        }
        Ok(())
    }
}
