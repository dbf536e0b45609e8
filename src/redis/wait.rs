//! Waiting for tokens that are in Redis.
//!
//! A take that lacks its tokens is given a *booking*: the time at which they will have come, behind everyone who came
//! earlier from any replica. It sleeps until then and asks once more, which takes the tokens. `lua/line.lua` keeps the
//! line. The second call is what finds a pause or a lower quota, and the waiter then books again.
//!
//! While Redis is away, a take waits in the line of its local bucket instead.

use super::error::RedisError;
use super::part::RedisOperation;
use super::standing::TakeStanding;
use super::take::{TakeProgress, Target, attempt};
use crate::limiter::Refused;
use crate::limiter::all::{Take, Wait};
use crate::quota::{Quota, nanos};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};
use tokio::sync::futures::Notified;

/// A waiter that is polled later than this has lost its booking. Otherwise a process that stalled would let all its
/// waiters go at once.
const MOST_LATE: Duration = Duration::from_secs(1);

/// One caller's wait for one bucket or for several. Dropping it gives up its bookings.
pub(crate) struct RedisWait {
    /// One for each take.
    standings: Vec<TakeStanding>,
    /// When it was first told to wait.
    start: Option<Instant>,
    /// After a nudge, the quotas that its takes had before.
    nudged_under: Option<Vec<Quota>>,
}

/// The nudges that would end a sleep.
struct Listeners<'a>(Vec<Pin<Box<Notified<'a>>>>);

impl RedisWait {
    /// Each take may wait for so long.
    pub(crate) fn new(patiences: impl IntoIterator<Item = Duration>) -> Self {
        let standings = patiences.into_iter().map(TakeStanding::new).collect();
        Self { standings, start: None, nudged_under: None }
    }

    #[cfg(feature = "_http")]
    pub(crate) fn has_waited(&self) -> bool {
        self.start.is_some()
    }

    /// Asks Redis, and sleeps if it is told to. It says whether the takes have passed. If not, call it again with the
    /// same buckets, whose quotas may have changed.
    pub(crate) async fn step(
        &mut self,
        takes: &mut [Take<Target<'_>>],
    ) -> Result<bool, RedisError<Refused>> {
        let listeners = Listeners::new(takes, &self.standings);
        if let Some(quotas) = self.nudged_under.take()
            && self.review(takes, &quotas).await
        {
            self.sleep_until_due(takes, listeners).await;
            return Ok(false);
        }
        let progress = attempt(takes, &mut self.standings).await?;
        if !matches!(progress, TakeProgress::Passed) {
            self.start.get_or_insert_with(Instant::now);
        }
        match progress {
            TakeProgress::Passed => {
                let waited = self.start.map_or(0, |start| nanos(start.elapsed()));
                let taken = takes.iter_mut().filter_map(|take| take.taken.as_mut());
                taken.for_each(|(status, _)| status.waited = waited);
                return Ok(true);
            }
            TakeProgress::Booked => {
                self.standings.iter_mut().for_each(TakeStanding::count_as_waiting);
                self.sleep_until_due(takes, listeners).await;
            }
            TakeProgress::Paused(Refused { index, denied }) => {
                self.standings[index].start_waiting();
                let end = Instant::now() + denied.retry_after().unwrap_or_default();
                listeners.cut_short(takes[index].bucket, sleep_until(end)).await;
            }
            TakeProgress::InOutage(index) => {
                let outcome = self.wait_locally(takes, index, listeners).await;
                outcome.map_err(|refused| RedisError::Denied(Refused { index, ..refused }))?;
            }
        }
        Ok(false)
    }

    async fn sleep_until_due(&mut self, takes: &[Take<Target<'_>>], listeners: Listeners<'_>) {
        let Some(due) = self.standings.iter().filter_map(TakeStanding::due).max() else { return };
        if listeners.cut_short(takes[0].bucket, sleep_until(due)).await.is_none() {
            self.nudged_under =
                Some(takes.iter().map(|it| it.bucket.sources.buckets.quota).collect());
        }
        if due.elapsed() > MOST_LATE {
            self.standings.iter_mut().for_each(|standing| standing.begin_again(1));
        }
    }

    /// Asks after each booking, and says whether any still stands. It moves a key to a take's quota only if a reload
    /// has changed that, since another replica may have lowered it.
    async fn review(&mut self, takes: &[Take<Target<'_>>], earlier_quotas: &[Quota]) -> bool {
        let all = takes.iter().zip(earlier_quotas).zip(&mut self.standings);
        for ((take, earlier), standing) in all.filter(|(_, standing)| standing.due().is_some()) {
            let Target { sources, key } = take.bucket;
            let quota = sources.buckets.quota;
            let operation =
                if quota == *earlier { RedisOperation::Renew } else { RedisOperation::Check };
            if quota.is_unlimited() {
                standing.begin_again(1);
            } else if let Ok(reply) = sources.run(operation, key, take.n).await {
                standing.review(&reply);
            }
        }
        self.standings.iter().any(|standing| standing.due().is_some())
    }

    /// It is nudged when Redis answers for the key again.
    async fn wait_locally(
        &mut self,
        takes: &[Take<Target<'_>>],
        index: usize,
        listeners: Listeners<'_>,
    ) -> Result<(), Refused> {
        let Take { bucket: target, n, .. } = takes[index];
        let standing = &mut self.standings[index];
        let id = target.bucket_id();
        let local = target.sources.buckets.local.as_ref().expect("a local bucket has refused it");
        let patience = Some(standing.patience()).filter(|it| nanos(*it) < u64::MAX);
        let mut wait = Wait::new(vec![Take::new(local.key(&id), n)]).within(patience);
        match listeners.cut_short(target, poll_fn(|context| wait.poll_task(context))).await {
            Some(outcome) => standing.paid = outcome.map(|()| wait.takes[0].taken)?,
            None => standing.begin_again(1),
        }
        Ok(())
    }
}

impl<'a> Listeners<'a> {
    /// It listens from now on, so that no nudge is lost while Redis is being asked.
    fn new(takes: &[Take<Target<'a>>], standings: &[TakeStanding]) -> Self {
        let patient = takes.iter().zip(standings).filter(|(_, it)| !it.patience().is_zero());
        let listen = |(take, _): (&Take<Target<'a>>, _)| {
            let nudges = &take.bucket.sources.store.connection.fallback.nudges;
            Box::pin(nudges.listen(take.bucket.bucket_id()))
        };
        Self(patient.map(listen).collect())
    }

    /// Waits for `sleep`, or gives `None` if a nudge comes first. The sleep uses the timers of the target's
    /// connection, so the caller's executor needs none.
    async fn cut_short<T>(
        mut self,
        target: Target<'_>,
        sleep: impl Future<Output = T>,
    ) -> Option<T> {
        let runtime = target.sources.store.connection.queue().ok()?.runtime().clone();
        let mut sleep = pin!(sleep);
        poll_fn(|context| {
            let _timers = runtime.enter();
            if let Poll::Ready(outcome) = sleep.as_mut().poll(context) {
                return Poll::Ready(Some(outcome));
            }
            let is_nudged = self.0.iter_mut().any(|it| it.as_mut().poll(context).is_ready());
            if is_nudged { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }
}

/// Unlike tokio's, it finds its runtime only when it is first polled.
async fn sleep_until(time: Instant) {
    tokio::time::sleep_until(time.into()).await;
}
