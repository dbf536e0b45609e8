//! The task that serves one server: its calls, its link and its outages.
//!
//! One batch of calls is in flight at a time, and the next is whatever has come meanwhile. That keeps
//! the calls in order and bounds what a failure can lose. A call that has not been sent costs nothing
//! to cancel.

use super::call::{Call, RETRY_TIME, Redirect};
use super::failure::Failure;
use super::link::{Address, Link, greet};
use super::script::Script;
use redis::{ErrorKind, RedisResult, ServerErrorKind, Value};
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

/// The most calls in a batch. Even on as many keys, it holds up Redis for only a few milliseconds.
const MAX_BATCH: usize = 512;

/// How long an attempt to end an outage may take.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The least time between two such attempts.
const PAUSE: Duration = Duration::from_millis(250);

/// Silence is timed in slices of this length.
const SLICE: Duration = Duration::from_millis(10);

/// A call that Redis keeps sending back gets at least this many more tries.
const RETRIES: u32 = 8;

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Down,
    Unknown,
    Up,
}

/// What the router holds of a node.
pub(super) struct Handle {
    pub(super) address: Address,
    pub(super) inbox: mpsc::UnboundedSender<Call>,
    pub(super) health: watch::Receiver<Health>,
}

struct Node {
    address: Address,
    inbox: mpsc::UnboundedReceiver<Call>,
    health: watch::Sender<Health>,
    is_cluster: Arc<AtomicBool>,
    waiting: VecDeque<Call>,
    /// No call that is waiting or in flight has a shorter timeout than this.
    shortest_timeout: Duration,
    link: Option<Link>,
    next_attempt: Instant,
    lacks_script: bool,
}

pub(super) fn start(address: Address, is_cluster: Arc<AtomicBool>) -> Handle {
    let ((sender, inbox), health) =
        (mpsc::unbounded_channel(), watch::Sender::new(Health::Unknown));
    let handle = Handle { address: address.clone(), inbox: sender, health: health.subscribe() };
    let node = Node {
        address,
        inbox,
        health,
        is_cluster,
        waiting: VecDeque::new(),
        shortest_timeout: Duration::MAX,
        link: None,
        next_attempt: Instant::now(),
        lacks_script: false,
    };
    tokio::spawn(node.run());
    handle
}

impl Node {
    async fn run(mut self) {
        loop {
            if self.waiting.is_empty() {
                self.waiting.shrink_to(MAX_BATCH);
                let Some(call) = self.inbox.recv().await else { return };
                self.accept(call);
            }
            if let Err(failure) = self.send_batch().await {
                self.sit_out(failure).await;
            }
        }
    }

    fn accept(&mut self, call: Call) {
        self.shortest_timeout = self.shortest_timeout.min(call.timeout);
        self.waiting.push_back(call);
    }

    fn accept_new_calls(&mut self) {
        while let Ok(call) = self.inbox.try_recv() {
            self.accept(call);
        }
    }

    /// An error means that the server is out of reach.
    async fn send_batch(&mut self) -> Result<(), Failure> {
        let mut link = match self.link.clone() {
            Some(link) => link,
            None => self.connect().await?,
        };
        let mut batch = self.next_batch();
        let mut commands = redis::pipe();
        let mut reply_places = Vec::new();
        for script in &mut batch {
            if script.calls().any(|call| call.trip.is_asking()) {
                commands.cmd("ASKING");
            }
            reply_places.push(commands.len());
            commands.add_command(script.command(std::mem::take(&mut self.lacks_script)));
        }
        if batch.is_empty() {
            return Ok(());
        }
        let mut replies = Box::pin(async move {
            let mut replies = link.send_packed_commands(&commands, 0, commands.len()).await?;
            let take = |place: usize| std::mem::take(&mut replies[place]);
            RedisResult::Ok(reply_places.into_iter().map(take).collect::<Vec<_>>())
        });
        match self.until_silence(&mut replies, &mut batch).await {
            Ok(Ok(replies)) => {
                batch
                    .into_iter()
                    .zip(replies)
                    .for_each(|(script, reply)| self.settle(script, reply));
                Ok(())
            }
            Ok(Err(error)) => self.repeat(batch, Failure::from(&error)),
            Err(silence) => {
                tokio::spawn(settle_late(batch, replies));
                Err(silence)
            }
        }
    }

    /// Each of the two steps gets a whole timeout, so that a distant server is not taken for a dead one.
    async fn connect(&mut self) -> Result<Link, Failure> {
        let link = self.until_silence(self.address.clone().connect(), &mut []).await??;
        let link = self.until_silence(greet(link), &mut []).await??;
        self.next_attempt = Instant::now() + PAUSE;
        self.health.send_replace(Health::Up);
        Ok(self.link.insert(link).clone())
    }

    /// The waiting calls, in one script if they can be. A cluster needs a script for each key.
    fn next_batch(&mut self) -> Vec<Script> {
        self.accept_new_calls();
        let (mut batch, mut places, mut size) = (Vec::new(), HashMap::new(), 0);
        let is_cluster = self.is_cluster.load(Relaxed);
        while size < MAX_BATCH
            && let Some(mut call) = self.waiting.pop_front()
        {
            if is_cluster && call.parts.len() > 1 {
                call.fail(&Failure::NeedsSplitting);
            } else if !call.is_cancelled() {
                let goes_apart = is_cluster || call.trip.goes_apart;
                let kind = goes_apart.then(|| (call.parts[0].bucket_id(), call.trip.is_asking()));
                let place = *places.entry(kind).or_insert_with(|| {
                    batch.push(Script::default());
                    batch.len() - 1
                });
                batch[place].push(call);
                size += 1;
            }
        }
        batch
    }

    /// Waits for `work`, and fails each call once the server has been silent for that call's timeout.
    /// It gives up when they have all failed.
    ///
    /// If this thread is held up, as when the whole process is, it cannot tell whether the server was
    /// silent. So a slice counts for two at most, however long it took.
    async fn until_silence<T>(
        &mut self,
        work: impl Future<Output = T>,
        in_flight: &mut [Script],
    ) -> Result<T, Failure> {
        let (mut work, mut silence) = (pin!(work), Duration::ZERO);
        loop {
            let (start, slice) = (Instant::now(), self.shortest_timeout.saturating_sub(silence));
            if let Ok(outcome) = timeout(slice.min(SLICE), &mut work).await {
                return Ok(outcome);
            }
            silence += start.elapsed().min(2 * SLICE);
            self.accept_new_calls();
            if silence < self.shortest_timeout {
                continue;
            }
            let failure = Failure::silence(self.shortest_timeout);
            let mut next = None::<Duration>;
            for call in in_flight.iter_mut().flat_map(Script::calls).chain(&mut self.waiting) {
                if call.timeout <= silence {
                    call.fail(&failure);
                } else {
                    next = Some(next.map_or(call.timeout, |next| next.min(call.timeout)));
                }
            }
            self.waiting.retain(|call| call.timeout > silence || call.is_undo());
            let Some(next) = next else { return Err(failure) };
            self.shortest_timeout = next;
        }
    }

    /// Answers a script's calls, or sends them on if the server's error says that it did not run.
    fn settle(&mut self, script: Script, reply: Value) {
        let error = match reply {
            Value::ServerError(error) => redis::RedisError::from(error),
            reply => return script.answer(reply),
        };
        let mut again = Vec::new();
        for mut call in script.into_calls() {
            let is_worn_out = call.count_retry() > call.timeout && call.trip.retries > RETRIES;
            if is_worn_out || !self.prepare_retry(&mut call, &error) {
                call.fail(&Failure::from(&error));
                // The name may lead to another server by now, as it does after a failover.
                self.link.take_if(|_| Instant::now() >= self.next_attempt);
            } else if error.is_cluster_error() {
                call.send();
            } else {
                again.push(call);
            }
        }
        again.into_iter().rev().for_each(|call| self.waiting.push_front(call));
    }

    /// Whether another try can help after this error, and if so, changes what it must.
    fn prepare_retry(&mut self, call: &mut Call, error: &redis::RedisError) -> bool {
        let ErrorKind::Server(kind) = error.kind() else { return false };
        let trip = &mut call.trip;
        match kind {
            // A restart or a failover empties the script cache.
            ServerErrorKind::NoScript => self.lacks_script = true,
            // The permission that is missing may be for another call's key.
            ServerErrorKind::NoPerm if !trip.goes_apart => trip.goes_apart = true,
            ServerErrorKind::CrossSlot => self.is_cluster.store(true, Relaxed),
            // Neither end of a moving slot runs a script that has a key which is not there yet.
            ServerErrorKind::TryAgain if !(call.operation.gives() && trip.may_have_run) => {
                self.is_cluster.store(true, Relaxed);
                (trip.goes_unmarked, trip.redirect) = (true, None);
            }
            ServerErrorKind::Moved | ServerErrorKind::Ask => {
                let node = error.redirect_node().and_then(|(node, _)| self.address.of_node(node));
                let Some(address) = node else { return false };
                self.is_cluster.store(true, Relaxed);
                let is_asking = kind == ServerErrorKind::Ask;
                trip.redirect = Some(Box::new(Redirect { address, is_asking }));
            }
            _ => return false,
        }
        true
    }

    /// Queues a batch again after its link has closed, as an idle one often does. No call is repeated
    /// twice, and none that could create tokens.
    fn repeat(&mut self, batch: Vec<Script>, failure: Failure) -> Result<(), Failure> {
        self.link = None;
        let mut outcome = Ok(());
        for mut call in batch.into_iter().flat_map(Script::into_calls).rev() {
            let is_unsafe = call.operation.gives() && call.trip.goes_unmarked;
            if call.count_retry() > RETRY_TIME || is_unsafe || call.trip.may_have_run {
                call.fail(&failure);
                outcome = Err(failure.clone());
            } else {
                call.trip.may_have_run = true;
                self.waiting.push_front(call);
            }
        }
        outcome
    }

    /// Turns calls away at once, and tries to connect, until that works or no calls are coming.
    async fn sit_out(&mut self, mut failure: Failure) {
        self.link = None;
        self.health.send_replace(Health::Down);
        loop {
            for call in std::mem::take(&mut self.waiting) {
                self.turn_away(call, &failure);
            }
            let (address, due) = (self.address.clone(), self.next_attempt);
            let mut attempt = pin!(async {
                sleep_until(due).await;
                timeout(CONNECT_TIMEOUT, async { greet(address.connect().await?).await }).await
            });
            let mut is_needed = !self.waiting.is_empty();
            let outcome = poll_fn(|context| {
                let outcome = attempt.as_mut().poll(context);
                while outcome.is_pending()
                    && let Poll::Ready(Some(call)) = self.inbox.poll_recv(context)
                {
                    is_needed = true;
                    self.turn_away(call, &failure);
                }
                outcome
            });
            let outcome = outcome.await.unwrap_or(Err(Failure::silence(CONNECT_TIMEOUT)));
            self.next_attempt = Instant::now() + PAUSE;
            match outcome {
                Err(latest) if is_needed => failure = latest,
                outcome => {
                    self.link = outcome.ok();
                    let health = if self.link.is_some() { Health::Up } else { Health::Unknown };
                    self.health.send_replace(health);
                    return;
                }
            }
        }
    }

    /// Deals with a call while the server is out of reach.
    fn turn_away(&mut self, mut call: Call, failure: &Failure) {
        let troubled_for = call.count_retry();
        let may_be_elsewhere = self.is_cluster.load(Relaxed) && call.trip.redirect.is_none();
        if may_be_elsewhere && call.trip.retries <= RETRIES {
            call.send();
        } else if call.is_undo() && troubled_for < RETRY_TIME {
            self.accept(call);
        } else {
            call.fail(failure);
        }
    }
}

/// Listens on for the replies to a batch whose callers have been told that it failed. If the server
/// was only slow, this gives their takes back.
async fn settle_late(batch: Vec<Script>, replies: impl Future<Output = RedisResult<Vec<Value>>>) {
    if let Ok(Ok(replies)) = timeout(RETRY_TIME, replies).await {
        batch.into_iter().zip(replies).for_each(|(script, reply)| script.answer(reply));
    }
}
