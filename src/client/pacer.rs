//! The public type, its settings, and the way of one call through it.

use super::error::{NotSent, Obstacle};
use super::headers;
use super::hosts::{Hosts, Visit};
use super::outgoing::{HostName, Outgoing};
use crate::clock::{AlarmId, Clock, Stopwatch};
use crate::limiter::{KeyedConcurrencyLimiter, KeyedPermit};
use crate::quota::{Quota, nanos};
use crate::wait::Timer;
use ahash::RandomState;
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use std::fmt;
use std::future::poll_fn;
use std::hash::Hash;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

const DEFAULT_MAX_PAUSE: Duration = Duration::from_secs(3_600);
const LONGEST_MAX_PAUSE: Duration = Duration::from_secs(86_400);

/// Keeps a client's calls within each server's limit, which it reads from the answers or learns from refusals.
///
/// It is a tower layer for hyper and tonic clients, and with the `reqwest` feature a middleware for
/// reqwest-middleware. Clones share what they have learnt.
///
/// ```
/// use atomic_limiter::{Quota, client::Pacer};
/// use std::time::Duration;
///
/// let pacer = Pacer::new(Quota::per_second(100)).max_concurrent(8).max_wait(Duration::from_secs(30));
/// ```
///
/// It never retries, and hands on every response as it came.
#[derive(Clone)]
#[must_use]
pub struct Pacer(Arc<PacerSettings>);

#[derive(Clone)]
struct PacerSettings {
    hosts: Arc<Hosts>,
    /// Its keys are random, so nobody can choose two names that have one hash.
    hasher: RandomState,
    key: Option<Arc<KeyOfCall>>,
    permits: Option<Arc<KeyedConcurrencyLimiter<u64>>>,
    max_wait: Option<Duration>,
    max_pause: Duration,
}

type KeyOfCall = dyn Fn(&Outgoing<'_>, &RandomState) -> u64 + Send + Sync;

/// A call that has its permit.
pub(super) struct PacedCall<'a> {
    settings: &'a PacerSettings,
    id: &'a u64,
    deadline: Option<Deadline<'a>>,
    visit: Option<Visit<'a>>,
    /// It is dropped last, so whoever gets it next finds what this call's answer said.
    _permit: Option<KeyedPermit<u64>>,
}

/// The end of a call's wait, on the pacer's own clock.
struct Deadline<'a> {
    stopwatch: &'a Stopwatch,
    wait: Duration,
    at: u64,
    timer: Timer,
    alarm: Option<AlarmId>,
}

impl Pacer {
    /// No host gets more than the `ceiling`, whatever it allows. That may be a quota of any shape, or
    /// [`Quota::unlimited`].
    pub fn new(ceiling: Quota) -> Self {
        Self::with_clock(ceiling, Clock::default())
    }

    /// The same on the given clock.
    pub fn with_clock(ceiling: Quota, clock: Clock) -> Self {
        Self(Arc::new(PacerSettings {
            hosts: Arc::new(Hosts::new(ceiling, clock)),
            hasher: RandomState::new(),
            key: None,
            permits: None,
            max_wait: None,
            max_pause: DEFAULT_MAX_PAUSE,
        }))
    }

    /// Paces each key that `key` gives, and not each host. Use it where a server limits each account or route, or where
    /// several hosts share one limit.
    ///
    /// ```
    /// # use atomic_limiter::{Quota, client::Pacer};
    /// let per_token = Pacer::new(Quota::per_second(10)).key(|call| call.headers().get("authorization").cloned());
    /// ```
    pub fn key<K: Hash>(self, key: impl Fn(&Outgoing<'_>) -> K + Send + Sync + 'static) -> Self {
        self.with(|it| it.key = Some(Arc::new(move |call, hasher| hasher.hash_one(key(call)))))
    }

    /// Caps the calls in flight to each host. A call counts until its response's headers have come.
    ///
    /// # Panics
    /// If `calls` is zero.
    #[track_caller]
    pub fn max_concurrent(self, calls: u64) -> Self {
        assert!(calls > 0, "a max_concurrent of zero would let no call go");
        self.with(|it| it.permits = Some(Arc::new(KeyedConcurrencyLimiter::new(calls))))
    }

    /// Fails a call with [`NotSent`] if it cannot be sent within this time. That happens at once if it finds a pause or a
    /// ceiling that rules it out. By default a call waits for as long as it takes.
    pub fn max_wait(self, wait: Duration) -> Self {
        self.with(|it| it.max_wait = Some(wait))
    }

    /// Sets the longest that any header can hold back a host's next call. The default is an hour.
    ///
    /// # Panics
    /// If it is not from a second to a day.
    #[track_caller]
    pub fn max_pause(self, pause: Duration) -> Self {
        let is_in_range = (Duration::from_secs(1)..=LONGEST_MAX_PAUSE).contains(&pause);
        assert!(is_in_range, "max_pause must be from a second to a day, not {pause:?}");
        self.with(|it| it.max_pause = pause)
    }

    /// Sets how many hosts this pacer and its clones remember. The default is 250,000, and there is room for a tenth or
    /// a few thousand more. Past that, those that have been idle longest are forgotten first, and paused ones last. A
    /// host with a call under way is always kept. Use of the ceiling is kept for four times as many.
    pub fn max_hosts(self, hosts: usize) -> Self {
        self.0.hosts.set_max_hosts(hosts);
        self
    }

    /// How many hosts are remembered. One goes after five minutes with no call and no pause.
    #[must_use]
    pub fn hosts(&self) -> usize {
        self.0.hosts.len()
    }

    /// The calls a second that a host is thought to take, or `None` if its limit has not been met. The ceiling applies
    /// too. Name the host as in a URL, such as `example.com` or `localhost:8080`.
    #[must_use]
    pub fn rate(&self, host: &str) -> Option<f64> {
        let authority = host.parse::<Authority>().ok();
        let name = authority.as_ref().map(|it| HostName(it.host(), it.port_u16()));
        self.rate_of_key(name.unwrap_or(HostName(host, None)))
    }

    /// [`rate`](Self::rate) for what the closure of [`key`](Self::key) gives.
    #[must_use]
    pub fn rate_of_key(&self, key: impl Hash) -> Option<f64> {
        self.0.hosts.pace(self.0.hasher.hash_one(key))
    }

    pub(super) fn id_of(&self, call: &Outgoing<'_>) -> u64 {
        match &self.0.key {
            Some(key) => key(call, &self.0.hasher),
            None => self.0.hasher.hash_one(HostName(call.host, call.port)),
        }
    }

    /// Waits for a permit, if calls in flight are capped. That comes first, so that no time passes between a call's
    /// tokens and its start.
    pub(super) async fn begin<'a>(&'a self, id: &'a u64) -> Result<PacedCall<'a>, NotSent> {
        let settings = &*self.0;
        let mut deadline =
            settings.max_wait.map(|it| Deadline::after(&settings.hosts.stopwatch, it));
        let mut permit = None;
        if let Some(permits) = &settings.permits {
            let mut acquire = pin!(permits.acquire(id, 1));
            let answer = before(&mut deadline, |context| acquire.as_mut().poll(context)).await?;
            permit = Some(answer.expect("the limit is never zero"));
        }
        Ok(PacedCall { settings, id, deadline, visit: None, _permit: permit })
    }

    fn with(mut self, change: impl FnOnce(&mut PacerSettings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl PacedCall<'_> {
    /// Whether it may go with no wait.
    pub(super) fn try_turn(&mut self) -> bool {
        self.visit.get_or_insert_with(|| self.settings.hosts.arrive(self.id)).is_sent()
    }

    /// Waits until it may go.
    pub(super) async fn turn(&mut self) -> Result<(), NotSent> {
        let hosts = &self.settings.hosts;
        let visit = self.visit.get_or_insert_with(|| hosts.arrive(self.id));
        while !visit.is_sent() {
            let mut wait = Box::new(visit.wait());
            if let Some(Deadline { at, .. }) = self.deadline {
                let from_now = |time: u64| {
                    Duration::from_nanos(time.saturating_sub(hosts.stopwatch.elapsed()))
                };
                if visit.earliest > at {
                    return Err(NotSent(Obstacle::Pause(from_now(visit.earliest))));
                }
                // The pace and the credit can change at any answer, so only the ceiling's forecast is believed.
                wait.timeouts = vec![from_now(at)];
            }
            let answer = before(&mut self.deadline, |context| wait.poll_task(context)).await?;
            answer.map_err(|refused| NotSent(Obstacle::Ceiling(refused.denied)))?;
            visit.try_send(&mut wait);
        }
        Ok(())
    }

    /// Gives back the turn that it has just got.
    pub(super) fn give_back_turn(&mut self) {
        self.visit.take().expect("it has had its turn").withdraw();
    }

    pub(super) fn answer(mut self, status: StatusCode, headers: &HeaderMap) {
        let PacerSettings { hosts, max_pause, .. } = self.settings;
        let date = || hosts.stopwatch.date().at_zero.wrapping_add(hosts.stopwatch.elapsed());
        let visit = self.visit.take().expect("it has had its turn");
        visit.answer(headers::read(status, headers, &date), nanos(*max_pause));
    }
}

/// What `poll` gives, unless the deadline comes first.
async fn before<T>(
    deadline: &mut Option<Deadline<'_>>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Result<T, NotSent> {
    let poll_both = |context: &mut Context<'_>| match (poll(context), deadline.as_mut()) {
        (Poll::Pending, Some(deadline)) => deadline.poll(context).map(Err),
        (polled, _) => polled.map(Ok),
    };
    poll_fn(poll_both).await
}

impl<'a> Deadline<'a> {
    fn after(stopwatch: &'a Stopwatch, wait: Duration) -> Self {
        let at = stopwatch.elapsed().saturating_add(nanos(wait));
        Self { stopwatch, wait, at, timer: Timer::default(), alarm: None }
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<NotSent> {
        self.timer.drive(context, |waker| match self.stopwatch.elapsed() < self.at {
            true => Continue(self.stopwatch.alarm(self.at, waker, &mut self.alarm)),
            false => Break(NotSent(Obstacle::Deadline(self.wait))),
        })
    }
}

impl Drop for Deadline<'_> {
    fn drop(&mut self) {
        self.stopwatch.cancel_alarm(&mut self.alarm);
    }
}

impl fmt::Debug for Pacer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pacer").field("ceiling", &self.0.hosts.ceiling()).finish_non_exhaustive()
    }
}
