//! The task that serves one server: it sends the calls, tries again where that is safe, and sits out
//! an outage.
//!
//! Only a few batches are in flight at a time, and the next is whatever has come meanwhile. That bounds
//! what a failure can lose, and leaves most calls of a crowd free to be cancelled.

use super::backlog::Backlog;
use super::batch::{Batch, Replies};
use super::call::{Call, RETRY_TIME, SpentMarker};
use super::failure::Failure;
use super::link::{CONNECT_TIMEOUT, Link, NodeAddress, PAUSE};
use super::probe::{Connected, LinkProbe};
use super::sentinel::Sentinels;
use super::trip::Redirect;
use redis::{ErrorKind, ServerErrorKind, Value};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

/// The most calls in a batch. Even on as many keys, it holds up Redis for only a millisecond or two.
pub(super) const MAX_BATCH: usize = 256;

/// The most batches in flight. With two, Redis can run one while this process deals with the other.
const MAX_IN_FLIGHT: usize = 2;

/// A call that keeps coming back gets at least this many more tries.
const RETRIES: u32 = 8;

/// When more nodes than this know of none for a key, the cluster really is down.
const MAX_PASSED_OVER: u32 = 4;

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Down,
    Unknown,
    Up,
}

/// What the router holds of a node.
pub(super) struct NodeHandle {
    pub(super) address: NodeAddress,
    pub(super) inbox: mpsc::UnboundedSender<Call>,
    pub(super) health: watch::Receiver<Health>,
}

/// What the nodes of a connection share.
#[derive(Clone)]
pub(super) struct Surroundings {
    /// Whether the keys may be on different servers, as in a cluster or behind a proxy.
    pub(super) is_sharded: Arc<AtomicBool>,
    pub(super) sentinels: Option<Sentinels>,
}

struct Node {
    address: NodeAddress,
    backlog: Backlog,
    /// Calls to send again. Nothing is sent until the batches behind them are back, to keep the order.
    retries: Vec<Call>,
    /// The markers of calls that were answered, which the next batch deletes.
    spent_markers: Vec<SpentMarker>,
    health: watch::Sender<Health>,
    surroundings: Surroundings,
    link: Option<Link>,
    next_attempt: Instant,
    lacks_script: bool,
    probe: LinkProbe,
}

pub(super) fn start(address: NodeAddress, surroundings: Surroundings) -> NodeHandle {
    let (inbox, calls) = mpsc::unbounded_channel();
    let health = watch::Sender::new(Health::Unknown);
    let handle = NodeHandle { address: address.clone(), inbox, health: health.subscribe() };
    let node = Node {
        address,
        backlog: Backlog::new(calls),
        retries: Vec::new(),
        spent_markers: Vec::new(),
        health,
        surroundings,
        link: None,
        next_attempt: Instant::now(),
        lacks_script: false,
        probe: LinkProbe { is_proxy: false, stalled_key: None },
    };
    tokio::spawn(node.run());
    handle
}

impl Node {
    async fn run(mut self) {
        loop {
            if self.backlog.waiting.is_empty() {
                self.backlog.waiting.shrink_to(MAX_BATCH);
                let Some(call) = self.backlog.inbox.recv().await else { return };
                self.backlog.push(call);
            }
            let first = &self.backlog.waiting[0].parts[0];
            let buckets = first.buckets.clone();
            let key = first.key;
            let outcome = self.serve().await;
            self.backlog.push_back_in(std::mem::take(&mut self.retries));
            if let Err(failure) = outcome {
                self.probe.stalled_key = Some(buckets.redis_key(key));
                self.sit_out(failure).await;
            }
        }
    }

    /// Sends calls until none is in flight. An error means that the server is out of reach.
    async fn serve(&mut self) -> Result<(), Failure> {
        if self.link.is_none() {
            let connecting = self.connect();
            let connected = self.backlog.wait_for(connecting).await??;
            self.end_attempt(Some(connected));
        }
        loop {
            let wants_calls = self.send_batches();
            if self.backlog.in_flight.is_empty() {
                return Ok(());
            }
            if let Some((batch, replies)) = self.backlog.next_replies(wants_calls).await? {
                self.settle(batch, replies)?;
            }
        }
    }

    fn connect(&self) -> impl Future<Output = Result<Connected, Failure>> + use<> {
        let mut address = self.address.clone();
        let probe = self.probe.clone();
        let sentinels = self.surroundings.sentinels.clone();
        let deadline = self.backlog.longest_timeout.max(CONNECT_TIMEOUT);
        async move {
            if let Some(sentinels) = sentinels {
                let (host, port) = sentinels.master().await?;
                address = address.at(&host, port);
            }
            probe.connect(&address, deadline).await
        }
    }

    /// Says whether there is room for another.
    fn send_batches(&mut self) -> bool {
        let Some(link) = self.link.as_ref().filter(|_| self.retries.is_empty()) else {
            return false;
        };
        let is_sharded = self.surroundings.is_sharded.load(Relaxed);
        self.backlog.read_inbox();
        let Backlog { waiting, in_flight, .. } = &mut self.backlog;
        let has_room = |in_flight: &mut VecDeque<Batch>| {
            in_flight.len() < MAX_IN_FLIGHT
                && !in_flight
                    .iter_mut()
                    .flat_map(Batch::calls)
                    .any(|call| call.holds_up_later_calls())
        };
        while has_room(in_flight) {
            let calls = next_calls(waiting, is_sharded);
            if calls.is_empty() {
                return true;
            }
            let markers = std::mem::take(&mut self.spent_markers);
            let sends_source = std::mem::take(&mut self.lacks_script);
            in_flight.push_back(Batch::new(calls, markers, link.clone(), is_sharded, sends_source));
        }
        false
    }

    fn settle(&mut self, batch: Batch, replies: Replies) -> Result<(), Failure> {
        let replies = match replies {
            Ok(replies) => replies,
            Err(error) => return self.repeat(batch, Failure::from(&error)),
        };
        for (script, reply) in batch.scripts.into_iter().zip(replies) {
            match reply {
                Value::ServerError(error) => self.retry_or_fail(script.into_calls(), &error.into()),
                reply => script.answer(reply, |call| {
                    self.spent_markers.extend(call.spent_marker());
                    self.retries.extend(call.into_next());
                }),
            }
        }
        Ok(())
    }

    fn retry_or_fail(&mut self, calls: impl Iterator<Item = Call>, error: &redis::RedisError) {
        let failure = Failure::from(error);
        for mut call in calls {
            call.trip.is_in_flight = false;
            let is_worn_out = call.count_retry() > call.timeout && call.trip.retries > RETRIES;
            if is_worn_out || !self.prepare_retry(&mut call, error) {
                call.fail(&failure);
                // The name may lead to another server by now, as it does after a failover.
                self.link.take_if(|_| Instant::now() >= self.next_attempt);
            } else if error.is_cluster_error() {
                call.trip.is_repeat = false;
                call.send();
            } else if call.is_due() {
                // The call that it went ahead of will pick it up again, as one sum with any use since. Kept apart,
                // a refund could reach Redis before the take that it is for.
                call.fail(&failure);
            } else {
                self.retries.push(call);
            }
        }
    }

    /// Whether this error means that the script did not run and that another try can help. If so, it
    /// changes what it must.
    fn prepare_retry(&mut self, call: &mut Call, error: &redis::RedisError) -> bool {
        let ErrorKind::Server(kind) = error.kind() else { return false };
        let needs_marker = call.needs_marker();
        let trip = &mut call.trip;
        match kind {
            // A restart or a failover empties the script cache.
            ServerErrorKind::NoScript => self.lacks_script = true,
            // The permission that is missing may be for another call's key.
            ServerErrorKind::NoPerm if !trip.goes_apart => trip.goes_apart = true,
            ServerErrorKind::CrossSlot => self.surroundings.is_sharded.store(true, Relaxed),
            // Neither end of a moving slot runs a script if only some of its keys are there.
            ServerErrorKind::TryAgain if !(needs_marker && trip.may_have_run) => {
                self.surroundings.is_sharded.store(true, Relaxed);
                (trip.goes_unmarked, trip.redirect) = (true, None);
            }
            // The node may have been taken out of the cluster.
            ServerErrorKind::ClusterDown if trip.passed_over.count() < MAX_PASSED_OVER => {
                self.surroundings.is_sharded.store(true, Relaxed);
                trip.passed_over.add(trip.node);
                trip.redirect = None;
            }
            ServerErrorKind::Moved | ServerErrorKind::Ask => {
                let node = error.redirect_node().and_then(|(node, _)| self.address.of_node(node));
                let Some(address) = node else { return false };
                self.surroundings.is_sharded.store(true, Relaxed);
                let is_asking = kind == ServerErrorKind::Ask;
                trip.redirect = Some(Box::new(Redirect { address, is_asking }));
            }
            _ => return false,
        }
        true
    }

    /// Queues a batch again after its link has closed, as an idle one often does. No node repeats a call
    /// twice, or one that needs a marker and had none.
    fn repeat(&mut self, batch: Batch, failure: Failure) -> Result<(), Failure> {
        self.link = None;
        let mut outcome = Ok(());
        for mut call in batch.scripts.into_iter().flat_map(|script| script.into_calls()) {
            let is_unsafe = call.needs_marker() && call.trip.goes_unmarked;
            if call.count_retry() > RETRY_TIME || is_unsafe || call.trip.is_repeat {
                call.fail(&failure);
                outcome = Err(failure.clone());
            } else {
                call.trip.may_have_run = true;
                call.trip.is_repeat = true;
                self.retries.push(call);
            }
        }
        outcome
    }

    /// Turns calls away at once, and tries to connect, until that works or no calls are coming.
    async fn sit_out(&mut self, mut failure: Failure) {
        self.link = None;
        self.health.send_replace(Health::Down);
        for batch in self.backlog.in_flight.drain(..) {
            tokio::spawn(batch.abandon(failure.clone()));
        }
        loop {
            for call in std::mem::take(&mut self.backlog.waiting) {
                self.turn_away(call, &failure);
            }
            let connecting = self.connect();
            let due = self.next_attempt;
            let mut attempt = pin!(async {
                sleep_until(due).await;
                connecting.await
            });
            let mut is_needed = !self.backlog.waiting.is_empty();
            let outcome = poll_fn(|context| {
                let outcome = attempt.as_mut().poll(context);
                while outcome.is_pending()
                    && let Poll::Ready(Some(call)) = self.backlog.inbox.poll_recv(context)
                {
                    is_needed = true;
                    self.turn_away(call, &failure);
                }
                outcome
            });
            match outcome.await {
                Err(latest) if is_needed => {
                    (failure, self.next_attempt) = (latest, Instant::now() + PAUSE);
                }
                outcome => return self.end_attempt(outcome.ok()),
            }
        }
    }

    fn end_attempt(&mut self, connected: Option<Connected>) {
        if connected.as_ref().is_some_and(|connected| connected.is_proxy) {
            self.probe.is_proxy = true;
            self.surroundings.is_sharded.store(true, Relaxed);
        }
        let link = connected.map(|connected| connected.link);
        self.health.send_replace(if link.is_some() { Health::Up } else { Health::Unknown });
        self.link = link;
        self.next_attempt = Instant::now() + PAUSE;
    }

    /// Deals with a call while the server is out of reach.
    fn turn_away(&mut self, mut call: Call, failure: &Failure) {
        let troubled_for = call.count_retry();
        let may_be_elsewhere =
            self.surroundings.is_sharded.load(Relaxed) && call.trip.redirect.is_none();
        if may_be_elsewhere && call.trip.retries <= RETRIES {
            call.send();
        } else if call.outlasts_outage() && troubled_for < RETRY_TIME {
            self.backlog.push(call);
        } else {
            call.fail(failure);
        }
    }
}

/// Takes the calls for one batch from the front of the queue, each behind any dues of its keys.
fn next_calls(waiting: &mut VecDeque<Call>, is_sharded: bool) -> Vec<Call> {
    let mut calls = Vec::with_capacity(waiting.len().min(MAX_BATCH));
    while calls.len() < MAX_BATCH
        && !calls.last().is_some_and(Call::will_go_on)
        && let Some(mut call) = waiting.pop_front()
    {
        if is_sharded && call.parts.len() > 1 {
            call.fail(&Failure::NeedsSplitting);
        }
        if call.prepare() {
            calls.extend(call.dues());
            calls.push(call);
        }
    }
    calls
}
