//! A request on its way to Redis, and its answer on the way back.
//!
//! Whoever owns an [`Answer`] owns its tokens, and dropping it gives them back. So it does not matter
//! when a caller leaves: the answer is dropped by the channel, or by whichever end comes last. In the same way,
//! a call that carries use owns it until it is answered, and one that fails leaves it in the ledger. And
//! whoever owns a [`HeldBooking`] gives it up by dropping it.

use super::description::random_number;
use super::due::{Account, Due};
use super::failure::Failure;
use super::ledger::{Ledger, OnItsWay};
use super::nudges::Nudges;
use super::part::{Booking, Part, RedisOperation};
use super::stored::{StoredQuota, StoredValue};
use super::trip::Trip;
use crate::bucket::{Change, Destination, Issuer, Receipt, Status};
#[cfg(feature = "_http")]
use crate::limiter::named::Settlement;
use smallvec::SmallVec;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

/// The most calls that one connection holds, counting those whose answers have not been read, and bookings.
const MAX_WAITING: usize = 1_000_000;

/// How long a call may still be sent, after a failure. It is well within the life of a marker.
pub(super) const RETRY_TIME: Duration = Duration::from_secs(30);

/// The life of a marker, for a call that ends with its last retry and for one that can outlast an outage.
const SHORT_LIFE: Duration = Duration::from_secs(60);
const LONG_LIFE: Duration = Duration::from_secs(86_400);

pub(super) struct Call {
    pub(super) operation: RedisOperation,
    /// They pass or fail together.
    pub(super) parts: Vec<Part>,
    pub(super) timeout: Duration,
    pub(super) trip: Trip,
    /// What must reach Redis in the end, even if this call does not.
    load: Option<Load>,
    caller: Option<oneshot::Sender<Result<Answer, Failure>>>,
    queue: CallQueue,
}

/// Use that a call carries.
pub(super) enum Load {
    /// Its own charge, which the outage policy would answer for. Until the store `has_worked`, being turned
    /// away is an error for the caller and not an outage.
    Charge {
        has_worked: bool,
        _on_its_way: OnItsWay,
    },
    Due(Box<Due>),
    /// A request's settlement, whose next step it takes. If a reload has changed the quota since the request's
    /// take, it `moves_key` to the new one first.
    #[cfg(feature = "_http")]
    Settlement {
        settlement: Arc<Settlement>,
        moves_key: bool,
        _on_its_way: OnItsWay,
    },
}

pub(super) struct SpentMarker {
    pub(super) key: String,
    pub(super) bucket_key: String,
}

/// What Redis said of one part.
pub(super) struct Reply {
    pub(super) passed: bool,
    pub(super) status: Status,
    /// The tokens that it took, charged or gave back.
    pub(super) tokens: u64,
    /// In nanoseconds since 1970, on the server's clock.
    pub(super) time: u64,
    /// Only a check, a renewal and a take that has or had a booking and has not passed are told this.
    pub(super) line: Option<Box<LineReply>>,
}

/// One reply is kept inline. Memory that one thread takes and another frees is slow.
pub(super) type PartReplies = SmallVec<[Reply; 1]>;

/// What a waiter needs to know of its bucket.
pub(super) struct LineReply {
    pub(super) quota: StoredQuota,
    /// The number of its line, if it has one.
    pub(super) number: Option<u64>,
    /// One that the part has been given or still has, and when it is due. That is counted from the reply's
    /// arrival, so that a caller who reads it late knows that it is late.
    pub(super) booking: Option<(HeldBooking, Instant)>,
}

pub(super) struct HeldBooking {
    pub(super) booking: Booking,
    /// It is `None` once a call has taken the booking over.
    part: Option<Part>,
    /// It keeps the line renewed, if that is needed.
    _renewal: Option<Arc<()>>,
    timeout: Duration,
    queue: CallQueue,
}

pub(super) struct Answer {
    pub(super) passed: bool,
    /// One for each part.
    pub(super) replies: PartReplies,
    /// The parts to give back if this is dropped.
    unclaimed: Vec<Part>,
    timeout: Duration,
    queue: CallQueue,
}

/// The way to a connection's thread. Every call and answer holds a clone, which is how they are
/// counted, and the thread ends with the last one.
#[derive(Clone)]
pub(super) struct CallQueue(Arc<QueueEnd>);

struct QueueEnd {
    calls: mpsc::UnboundedSender<Call>,
    ledger: Arc<Ledger>,
    nudges: Arc<Nudges>,
    runtime: Handle,
    replica: u64,
}

/// A queue that does not keep its thread from ending.
pub(super) struct WeakQueue(Weak<QueueEnd>);

impl CallQueue {
    pub(super) fn new(
        ledger: Arc<Ledger>,
        nudges: Arc<Nudges>,
        runtime: Handle,
    ) -> (Self, mpsc::UnboundedReceiver<Call>) {
        let (calls, receiver) = mpsc::unbounded_channel();
        (
            Self(Arc::new(QueueEnd { calls, ledger, nudges, runtime, replica: random_number() })),
            receiver,
        )
    }

    /// The thread's runtime. A task on any executor can sleep on its timers.
    pub(super) fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    pub(super) fn nudges(&self) -> &Nudges {
        &self.0.nudges
    }

    /// The number by which Redis knows this connection's waiters and permits.
    pub(super) fn replica(&self) -> u64 {
        self.0.replica
    }

    /// The queue, if it has room for one more caller.
    pub(super) fn if_not_full(self) -> Result<Self, Failure> {
        // One clone is the connection's own.
        if Arc::strong_count(&self.0) > MAX_WAITING + 1 {
            Err(Failure::Overloaded)
        } else {
            Ok(self)
        }
    }

    pub(super) fn downgrade(&self) -> WeakQueue {
        WeakQueue(Arc::downgrade(&self.0))
    }

    /// Queues a call at once, and gives the future of its answer.
    pub(super) fn call(
        self,
        operation: RedisOperation,
        parts: Vec<Part>,
        timeout: Duration,
        load: Option<Load>,
    ) -> oneshot::Receiver<Result<Answer, Failure>> {
        let (caller, answer) = oneshot::channel();
        Call {
            operation,
            parts,
            timeout,
            trip: Trip::default(),
            load,
            caller: Some(caller),
            queue: self,
        }
        .send();
        answer
    }

    /// A call that nobody waits for. It may go in a full queue, since there can be no more of those than takes
    /// that passed.
    pub(super) fn errand(
        self,
        operation: RedisOperation,
        part: Part,
        timeout: Duration,
        load: Option<Load>,
    ) -> Call {
        let parts = vec![part];
        let trip = Trip::default();
        Call { operation, parts, timeout, trip, load, caller: None, queue: self }
    }

    fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }
}

impl WeakQueue {
    pub(super) fn upgrade(&self) -> Option<CallQueue> {
        self.0.upgrade().map(CallQueue)
    }
}

impl Call {
    /// Puts it at the back of its connection's queue.
    pub(super) fn send(self) {
        let queue = self.queue.clone();
        let _ = queue.0.calls.send(self);
    }

    pub(super) fn is_undo(&self) -> bool {
        matches!(self.operation, RedisOperation::Undo { .. })
    }

    pub(super) fn queue(&self) -> &CallQueue {
        &self.queue
    }

    /// Whether it gives something back that no caller would try again for, and so waits out a short outage.
    pub(super) fn outlasts_outage(&self) -> bool {
        matches!(self.operation, RedisOperation::Undo { .. } | RedisOperation::Leave(_))
    }

    pub(super) fn is_due(&self) -> bool {
        matches!(self.load, Some(Load::Due(_)))
    }

    /// Whether its key is first put under its part's quota, which its operation would not do.
    pub(super) fn moves_key(&self) -> bool {
        match &self.load {
            Some(Load::Due(due)) => due.moves_key,
            #[cfg(feature = "_http")]
            Some(Load::Settlement { moves_key, .. }) => *moves_key,
            _ => false,
        }
    }

    /// Whether later calls must wait for its answer, so as not to overtake what follows from it. That is the next
    /// step of a settlement, or a due that comes back to the ledger.
    pub(super) fn holds_up_later_calls(&self) -> bool {
        !matches!(self.load, None | Some(Load::Charge { .. }))
    }

    /// Whether another step is sure to follow its answer.
    pub(super) fn will_go_on(&self) -> bool {
        match &self.load {
            #[cfg(feature = "_http")]
            Some(Load::Settlement { settlement, .. }) => settlement.needs_more_steps(),
            _ => false,
        }
    }

    /// Whether it must never be applied twice. A take may be, since that only costs tokens and is rare.
    pub(super) fn needs_marker(&self) -> bool {
        match self.operation {
            RedisOperation::Look | RedisOperation::Check | RedisOperation::Pause => false,
            RedisOperation::Renew | RedisOperation::Hold { .. } => false,
            #[cfg(feature = "_http")]
            RedisOperation::LockOut { .. } => false,
            operation => !operation.takes(),
        }
    }

    /// How long its marker must last, if it goes with one.
    pub(super) fn marker_life(&self) -> Option<Duration> {
        let is_marked = self.needs_marker() && !self.trip.goes_unmarked;
        is_marked.then_some(if self.load.is_some() { LONG_LIFE } else { SHORT_LIFE })
    }

    pub(super) fn marker_key(&self) -> Option<String> {
        self.trip.marker.map(|id| format!("{}:refund:{id:016x}", self.parts[0].redis_key()))
    }

    /// Makes it ready to be sent, and says whether there is any point in that. A charge, a refund or a pause is
    /// due even if its caller has gone, and so is the end of a booking.
    pub(super) fn prepare(&mut self) -> bool {
        #[cfg(feature = "_http")]
        if let Some(Load::Settlement { settlement, .. }) = &self.load {
            let Some(step) = settlement.next_step() else { return false };
            self.operation = RedisOperation::settle(step, false);
        }
        let is_for_caller = (self.operation.takes() && !self.parts.iter().any(Part::has_booking))
            || matches!(self.operation, RedisOperation::Look | RedisOperation::Check);
        self.outlasts_outage() || !(self.trip.has_failed || (is_for_caller && self.is_left()))
    }

    /// Whether nobody is waiting for its answer.
    fn is_left(&self) -> bool {
        self.caller.as_ref().is_none_or(oneshot::Sender::is_closed)
    }

    /// What a later call needs to reach the bucket of one of its parts.
    pub(super) fn account(&self, part: &Part) -> Account {
        Account { buckets: part.buckets.clone(), key: part.key, timeout: self.timeout }
    }

    /// The calls that tell Redis what its keys used in an outage.
    pub(super) fn dues(&self) -> impl Iterator<Item = Self> {
        let dues = self.parts.iter().flat_map(|part| self.queue.ledger().take(part.bucket_id()));
        dues.map(|due| {
            let Account { buckets, key, timeout } = due.account.clone();
            let part = Part::new(buckets, key, 0);
            let trip =
                Trip { marker: due.marker, may_have_run: due.marker.is_some(), ..Trip::default() };
            let operation = RedisOperation::settle(due.step(), true);
            Self {
                trip,
                ..self.queue.clone().errand(operation, part, timeout, Some(Load::Due(due.into())))
            }
        })
    }

    /// Counts a retry, and says how long it is since the first.
    pub(super) fn count_retry(&mut self) -> Duration {
        self.trip.retries += 1;
        self.trip.troubled_since.get_or_insert_with(Instant::now).elapsed()
    }

    /// Tells the caller that there will be no answer. If one comes after all, its take is given back.
    pub(super) fn fail(&mut self, failure: &Failure) {
        self.trip.has_failed = true;
        self.trip.may_have_run |= self.trip.is_in_flight;
        if let Some(load) = self.load.take() {
            self.leave_in_ledger(load, failure);
        }
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(Err(failure.clone()));
        }
    }

    /// Passes what Redis says of one part's bucket to its lease and its fallback. `taken` is what the step took.
    pub(super) fn follow(&mut self, index: usize, value: &StoredValue, taken: u64, now: u64) {
        let bucket = &value.bucket;
        let part = &mut self.parts[index];
        let id = part.bucket_id();
        let buckets = &part.buckets;
        let is_same_quota = bucket.quota == buckets.stored_quota || buckets.quota.is_unlimited();
        if !is_same_quota || (part.lease.is_none() && buckets.local.is_none()) {
            return;
        }
        let status = buckets.unpaused_status(value, now, 0);
        // The fallback has counted what Redis has yet to hear of, and an answer that came too late is stale.
        let is_behind = self.trip.has_failed || self.queue.ledger().holds(id);
        if let Some(local) = &buckets.local {
            local.follow(
                &id,
                status,
                bucket,
                now,
                (is_behind, self.operation == RedisOperation::Look),
            );
        }
        if let Some(reservation) = &mut part.lease {
            reservation.lease.follow(status, now);
            reservation.fill(taken.saturating_sub(part.n));
            if bucket.pause_end.is_some() {
                reservation.lease.forfeit();
            }
        }
    }

    /// Gives the caller its answer. `destination` says where the tokens of a settlement's step are counted.
    #[cfg_attr(not(feature = "_http"), allow(unused_variables))]
    pub(super) fn answer(
        &mut self,
        replies: PartReplies,
        destination: impl FnOnce() -> Destination,
    ) {
        match &self.load {
            Some(Load::Due(due)) => {
                // A refund that stops at the burst has done its job, but a charge that is cut short has not.
                let lost = match due.step().change {
                    Change::Charge { n, .. } => n.saturating_sub(replies[0].tokens),
                    Change::Refund { .. } => 0,
                };
                self.queue.ledger().close(due, lost);
            }
            #[cfg(feature = "_http")]
            Some(Load::Settlement { settlement, .. }) => {
                let Reply { tokens, status, .. } = replies[0];
                settlement.record(
                    crate::bucket::Settled { tokens, destination: destination() },
                    Some(status),
                );
            }
            _ => {}
        }
        let passed = replies.iter().all(|reply| reply.passed);
        let has_tokens = passed && self.operation.takes();
        let unclaimed = if has_tokens { std::mem::take(&mut self.parts) } else { Vec::new() };
        let answer =
            Answer { passed, replies, unclaimed, timeout: self.timeout, queue: self.queue.clone() };
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(Ok(answer));
        }
    }

    /// Takes charge of a booking that Redis has for one of its parts.
    pub(super) fn hold(
        &self,
        part: &Part,
        booking: Booking,
        _renewal: Option<Arc<()>>,
    ) -> HeldBooking {
        let part = Some(Part::new(part.buckets.clone(), part.key, part.n));
        HeldBooking { booking, part, _renewal, timeout: self.timeout, queue: self.queue.clone() }
    }

    /// The marker of a call that has been answered, if it would last long and nothing can repeat the call.
    pub(super) fn spent_marker(&self) -> Option<SpentMarker> {
        let is_spent = self.marker_life() == Some(LONG_LIFE) && !self.trip.may_have_run;
        let key = is_spent.then(|| self.marker_key())??;
        Some(SpentMarker { key, bucket_key: self.parts[0].redis_key() })
    }

    /// The call for whatever follows one that has been answered.
    pub(super) fn into_next(self) -> Option<Self> {
        let is_settlement = !matches!(self.load, None | Some(Load::Charge { .. } | Load::Due(_)));
        let mut next = is_settlement.then(|| Self { trip: Trip::default(), ..self })?;
        next.prepare().then_some(next)
    }

    fn leave_in_ledger(&self, load: Load, failure: &Failure) {
        let part = &self.parts[0];
        let ledger = self.queue.ledger();
        let marker = self.trip.marker.filter(|_| self.trip.may_have_run);
        // With no marker, a call that may have run can never be sent again.
        let is_lost = matches!(failure, Failure::Foreign(_))
            || (self.trip.may_have_run && self.trip.goes_unmarked);
        let account = self.account(part);
        match load {
            Load::Charge { has_worked, _on_its_way } => {
                if !is_lost && (has_worked || matches!(failure, Failure::Outage(_))) {
                    ledger.keep_use(account, part.n, 0, marker);
                    // A caller that is still there charges the fallback itself.
                    if let Some(local) = part.buckets.local.as_ref().filter(|_| self.is_left()) {
                        let _ = local.key(&part.bucket_id()).charge(part.n);
                    }
                }
            }
            Load::Due(due) if is_lost => ledger.close(&due, due.tokens()),
            Load::Due(mut due) => {
                due.marker = marker;
                ledger.put_back(*due);
            }
            #[cfg(feature = "_http")]
            Load::Settlement { settlement, moves_key, _on_its_way } => {
                let mut marker = marker;
                settlement.run(|step| {
                    if is_lost {
                        return (ledger.lose(step), None);
                    }
                    let due = Due::new(account.clone(), &step, account.used(0), ledger.now());
                    let settled = ledger.keep(due.sent_as(marker.take(), moves_key), step);
                    let local = part.buckets.local.as_ref();
                    (settled, local.map(|it| it.key(&part.bucket_id()).settle(step).1))
                });
            }
        }
    }
}

impl Reply {
    pub(super) fn line_number(&self) -> Option<u64> {
        self.line.as_ref()?.number
    }

    pub(super) fn has_booking(&self) -> bool {
        self.line.as_ref().is_some_and(|line| line.booking.is_some())
    }

    pub(super) fn receipt(&self) -> Receipt {
        Receipt { issuer: Issuer::Server, tokens: self.tokens, start: 0, time: self.time }
    }
}

impl HeldBooking {
    /// Hands the booking to a call.
    pub(super) fn into_booking(mut self) -> Booking {
        self.part = None;
        self.booking
    }
}

impl Drop for HeldBooking {
    fn drop(&mut self) {
        if let Some(part) = self.part.take() {
            let leave = RedisOperation::Leave(self.booking);
            self.queue.clone().errand(leave, part, self.timeout, None).send();
        }
    }
}

impl Answer {
    /// Keeps the tokens that were taken.
    pub(super) fn claim(&mut self) {
        self.unclaimed.clear();
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        for (part, Reply { tokens, time, .. }) in self.unclaimed.drain(..).zip(&self.replies) {
            if *tokens > 0 {
                let undo = RedisOperation::Undo { taken_at: *time };
                let part = Part { n: *tokens, ..part };
                self.queue.clone().errand(undo, part, self.timeout, None).send();
            }
        }
    }
}
