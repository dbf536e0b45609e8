//! A request on its way to Redis, and its answer on the way back.
//!
//! Whoever owns an [`Answer`] owns its tokens, and dropping it gives them back. So it does not matter
//! when a caller leaves: the answer is dropped by the channel, or by whichever end comes last.

use super::buckets::Buckets;
use super::failure::Failure;
use super::lease::Reservation;
use super::link::Address;
use crate::bucket::{Issuer, Receipt, Status};
use crate::limiter::named::Digest;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};

/// The most calls that one connection holds, counting those whose answers have not been read.
pub(super) const MAX_WAITING: usize = 1_000_000;

/// How long a call may still be sent, after a failure. It is well within the life of a marker.
pub(super) const RETRY_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Look,
    Take,
    TakeUpTo,
    /// If it adds to a take, it has that take's microsecond on the server's clock, and otherwise zero.
    Charge {
        taken_at: u64,
    },
    Refund,
    /// Gives back what has not refilled of a take, which was at this microsecond on the server's
    /// clock. Nobody waits for it.
    Undo {
        taken_at: u64,
    },
    /// Its number is in microseconds, and not in tokens.
    Pause,
    Reset,
}

/// One bucket's part in a call.
pub(super) struct Part {
    pub(super) buckets: Arc<Buckets>,
    pub(super) key: Digest,
    pub(super) n: u64,
    /// The key's lease, which is told the answer and gets any extra tokens that it has room for.
    pub(super) lease: Option<Reservation>,
}

pub(super) struct Call {
    pub(super) operation: Operation,
    /// They pass or fail together.
    pub(super) parts: Vec<Part>,
    pub(super) timeout: Duration,
    pub(super) trip: Trip,
    caller: Option<oneshot::Sender<Result<Answer, Failure>>>,
    queue: Queue,
}

/// What has happened to a call so far.
#[derive(Default)]
pub(super) struct Trip {
    /// When it first came back with no answer.
    troubled_since: Option<Instant>,
    /// How many times that has happened.
    pub(super) retries: u32,
    /// Where a cluster said to send it.
    pub(super) redirect: Option<Box<Redirect>>,
    /// The id of the key that stops it from being applied twice, once it has been sent.
    pub(super) marker: Option<u64>,
    /// Its slot is moving between nodes, so that a marker cannot go with it.
    pub(super) goes_unmarked: bool,
    /// It shares a script only with calls on the same key.
    pub(super) goes_apart: bool,
    /// It was sent on a link that then closed.
    pub(super) may_have_run: bool,
}

pub(super) struct Redirect {
    pub(super) address: Address,
    /// The slot is still moving, so only this call should go there.
    pub(super) is_asking: bool,
}

/// What Redis said of one part.
#[derive(Clone, Copy)]
pub(super) struct Reply {
    pub(super) status: Status,
    pub(super) taken: u64,
}

pub(super) struct Answer {
    pub(super) passed: bool,
    /// One for each part.
    pub(super) replies: Vec<Reply>,
    /// The server's time in microseconds.
    time: u64,
    /// The parts to give back if this is dropped.
    unclaimed: Vec<Part>,
    timeout: Duration,
    queue: Queue,
}

/// The way to a connection's thread. Every call and answer holds a clone, which is how they are
/// counted, and the thread ends with the last one.
#[derive(Clone)]
pub(super) struct Queue(Arc<mpsc::UnboundedSender<Call>>);

impl Operation {
    /// Whether it adds tokens, so that applying it twice would create some.
    pub(super) fn gives(self) -> bool {
        matches!(self, Self::Refund | Self::Undo { .. } | Self::Reset)
    }

    fn takes(self) -> bool {
        matches!(self, Self::Take | Self::TakeUpTo)
    }
}

impl Trip {
    pub(super) fn is_asking(&self) -> bool {
        self.redirect.as_ref().is_some_and(|redirect| redirect.is_asking)
    }
}

impl Part {
    pub(super) fn bucket_id(&self) -> Digest {
        self.buckets.bucket_id(self.key)
    }

    /// The extra tokens that its lease has room for.
    pub(super) fn room(&self) -> u64 {
        self.lease.as_ref().map_or(0, |lease| lease.room)
    }
}

impl Queue {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Call>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(Arc::new(sender)), receiver)
    }

    /// Queues a call at once, and gives the future of its answer.
    pub(super) fn call(
        self,
        operation: Operation,
        parts: Vec<Part>,
        timeout: Duration,
    ) -> Result<oneshot::Receiver<Result<Answer, Failure>>, Failure> {
        // One clone is the connection's own.
        if Arc::strong_count(&self.0) > MAX_WAITING + 1 {
            return Err(Failure::Overloaded);
        }
        let (caller, answer) = oneshot::channel();
        let (caller, trip) = (Some(caller), Trip::default());
        Call { operation, parts, timeout, trip, caller, queue: self }.send();
        Ok(answer)
    }

    /// Queues an undo, even in a full queue. There can be no more of those than takes that passed.
    pub(super) fn undo(self, part: Part, taken_at: u64, timeout: Duration) {
        let (operation, trip) = (Operation::Undo { taken_at }, Trip::default());
        Call { operation, parts: vec![part], timeout, trip, caller: None, queue: self }.send();
    }
}

impl Call {
    /// Puts it at the back of its connection's queue.
    pub(super) fn send(self) {
        let queue = self.queue.clone();
        let _ = queue.0.send(self);
    }

    pub(super) fn is_undo(&self) -> bool {
        matches!(self.operation, Operation::Undo { .. })
    }

    /// Whether there is no point in sending it. A charge, a refund or a pause is due even if its caller has gone.
    pub(super) fn is_cancelled(&self) -> bool {
        (self.operation.takes() || self.operation == Operation::Look)
            && self.caller.as_ref().is_none_or(oneshot::Sender::is_closed)
    }

    /// Counts a retry, and says how long it is since the first.
    pub(super) fn count_retry(&mut self) -> Duration {
        self.trip.retries += 1;
        self.trip.troubled_since.get_or_insert_with(Instant::now).elapsed()
    }

    /// Tells the caller that there will be no answer. If one comes after all, its take is given back.
    pub(super) fn fail(&mut self, failure: &Failure) {
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(Err(failure.clone()));
        }
    }

    pub(super) fn answer(self, passed: bool, replies: Vec<Reply>, time: u64) {
        let Self { operation, parts, timeout, caller, queue, .. } = self;
        let unclaimed = if passed && operation.takes() { parts } else { Vec::new() };
        let answer = Answer { passed, replies, time, unclaimed, timeout, queue };
        if let Some(caller) = caller {
            let _ = caller.send(Ok(answer));
        }
    }
}

impl Answer {
    pub(super) fn receipt(&self, tokens: u64) -> Receipt {
        Receipt { issuer: Issuer::Server, tokens, start: self.time }
    }

    /// Keeps the tokens that were taken.
    pub(super) fn claim(&mut self) {
        self.unclaimed.clear();
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        for (part, reply) in self.unclaimed.drain(..).zip(&self.replies) {
            if reply.taken > 0 {
                self.queue.clone().undo(Part { n: reply.taken, ..part }, self.time, self.timeout);
            }
        }
    }
}
