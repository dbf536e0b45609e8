//! Several calls as one run of the script, and its reply as their answers.

use super::call::{Call, Reply};
use super::failure::Failure;
use super::lua::SOURCE;
use super::part::{Booking, Part, Queueing, RedisOperation};
use super::stored::{MAX_TOKENS, Reader, StoredBucket, StoredQuota, StoredValue, write_numbers};
use crate::bucket::{Change, Destination, Stamp};
use crate::limiter::named::Digest;
use redis::{Cmd, Value};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Duration;

static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into());

/// No bucket can use a larger number of tokens, even in debt.
const MAX_ARGUMENT: u64 = 3 * MAX_TOKENS;

pub(super) struct Script {
    calls: Vec<Member>,
    /// How many steps the calls make between them that have a reply.
    replies: usize,
    /// For each bucket, the place in `calls` of the last one that has a step on it.
    last_on: HashMap<Digest, usize, ahash::RandomState>,
}

/// A call, and where it is in the script.
struct Member {
    call: Call,
    /// The place of the reply to its first part.
    reply: usize,
    /// Equal takes from one bucket share a step. This is how many came before this one.
    turn: u64,
    /// For the first of them, how many there are.
    times: u64,
}

/// What the script is told to do with one key, as the top of `lua/steps.lua` has it.
#[derive(Clone, Copy, PartialEq)]
struct StepDescription {
    operation: &'static str,
    is_joined: bool,
    n: u64,
    times: u64,
    more: u64,
    paid_at: u64,
    wait: u64,
    quota: StoredQuota,
}

/// What the script says of one step.
struct StepOutcome<'a> {
    verdict: StepVerdict,
    tokens: u64,
    /// A foreign value has none.
    value: Option<StoredValue>,
    /// The time of each booking that it made.
    bookings: Reader<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum StepVerdict {
    Passed,
    /// For a call that has a marker, this means that it had been made already.
    Refused,
    Foreign,
    /// These two have passed, and are as for [`Destination`].
    Remembered,
    Later,
    /// A take that has passed for any tokens that it has, and has made bookings for others.
    Booked,
}

impl Script {
    pub(super) fn with_capacity(calls: usize) -> Self {
        let last_on = HashMap::with_capacity_and_hasher(calls, ahash::RandomState::new());
        Self { calls: Vec::with_capacity(calls), replies: 0, last_on }
    }

    pub(super) fn push(&mut self, call: Call) {
        let earlier = self.last_on.get(&call.parts[0].bucket_id());
        if let Some(earlier) = earlier.map(|place| &mut self.calls[*place])
            && can_merge(&earlier.call, &call)
        {
            if call.is_undo() {
                let n = &mut earlier.call.parts[0].n;
                *n = n.saturating_add(call.parts[0].n);
            } else {
                let reply = earlier.reply;
                let turn = earlier.times;
                earlier.times += 1;
                self.calls.push(Member { call, reply, turn, times: 0 });
            }
            return;
        }
        self.last_on.extend(call.parts.iter().map(|part| (part.bucket_id(), self.calls.len())));
        let reply = self.replies + usize::from(call.moves_key());
        self.replies = reply + call.parts.len();
        self.calls.push(Member { call, reply, turn: 0, times: 1 });
    }

    pub(super) fn calls(&mut self) -> impl Iterator<Item = &mut Call> {
        self.calls.iter_mut().map(|member| &mut member.call)
    }

    pub(super) fn into_calls(self) -> impl Iterator<Item = Call> {
        self.calls.into_iter().map(|member| member.call)
    }

    /// The command that runs it. With `sends_source`, it also leaves the script on the server.
    pub(super) fn command(&mut self, sends_source: bool) -> Cmd {
        let mut steps = Vec::with_capacity(self.replies);
        let first_line = random_number();
        for Member { call, times, .. } in self.calls.iter_mut().filter(|member| member.turn == 0) {
            let first = &call.parts[0];
            let check = StepDescription::new(RedisOperation::Check, first, 0, 0);
            if call.moves_key() {
                steps.push((first.redis_key(), StepDescription { n: 0, ..check }));
            }
            let mut marker_key = None;
            if let Some(life) = call.marker_life() {
                call.trip.marker.get_or_insert_with(random_number);
                let n = life.as_millis() as u64;
                let once = StepDescription { operation: "once", is_joined: true, n, ..check };
                steps.push((first.redis_key(), once));
                marker_key = call.marker_key();
            }
            for (index, part) in call.parts.iter().enumerate() {
                let step = StepDescription::new(call.operation, part, *times, first_line);
                steps.push((
                    marker_key.take().unwrap_or_else(|| part.redis_key()),
                    StepDescription { is_joined: index + 1 < call.parts.len(), ..step },
                ));
            }
        }
        let mut command = Cmd::with_capacity(3 + 2 * steps.len(), 64 + 128 * steps.len());
        command.arg(if sends_source { ("EVAL", SOURCE) } else { ("EVALSHA", &**HASH) });
        command.arg(steps.len());
        steps.iter().for_each(|(key, _)| _ = command.arg(key));
        for run in steps.chunk_by(|(_, a), (_, b)| a == b) {
            command.arg(run[0].1.to_bytes());
            run[1..].iter().for_each(|_| _ = command.arg(""));
        }
        command
    }

    /// Answers every call from the script's reply. `answered` gets each one afterwards.
    pub(super) fn answer(mut self, reply: Value, mut answered: impl FnMut(Call)) {
        let Some((now, outcomes)) = read_reply(&reply, self.replies) else {
            let failure = Failure::TurnedAway("the script's reply has the wrong shape".into());
            return self.calls().for_each(|call| call.fail(&failure));
        };
        // Leases and the fallback learn of every answer before any caller can come back to them.
        for Member { call, reply, .. } in self.calls.iter_mut().filter(|member| member.turn == 0) {
            for (index, outcome) in outcomes[*reply..][..call.parts.len()].iter().enumerate() {
                if let Some(value) = &outcome.value {
                    call.follow(index, value, outcome.tokens, now);
                }
            }
        }
        for Member { mut call, reply, turn, .. } in self.calls {
            let parts = call.parts.iter().zip(&outcomes[reply..]);
            let replies = parts.map(|(part, outcome)| {
                let reply = outcome.reply(call.operation, part, turn, now);
                reply.ok_or_else(|| Failure::Foreign(part.redis_key()))
            });
            match replies.collect() {
                Ok(replies) => call.answer(replies, || outcomes[reply].destination()),
                Err(failure) => call.fail(&failure),
            }
            answered(call);
        }
    }
}

/// It is below [`MAX_ARGUMENT`], with room to count on from it. A connection's thread has random keys of its own, even in a
/// process that was forked.
pub(super) fn random_number() -> u64 {
    RandomState::new().hash_one(0) >> 13
}

/// Whether a call can share the step of the last one on its bucket.
fn can_merge(earlier: &Call, call: &Call) -> bool {
    let ([a], [b]) = (&earlier.parts[..], &call.parts[..]) else { return false };
    earlier.operation == call.operation
        && a.buckets.quota == b.buckets.quota
        && match call.operation {
            RedisOperation::Take => {
                let is_alike = a.n == b.n && a.queueing == b.queueing && !a.has_booking();
                is_alike && a.n > 0 && a.room() + b.room() == 0 && same_lease(a, b)
            }
            // An undo that has been sent has a marker, which stands for just the tokens that it had.
            RedisOperation::Undo { .. } => earlier.trip.retries + call.trip.retries == 0,
            _ => false,
        }
}

fn same_lease(a: &Part, b: &Part) -> bool {
    let [a, b] = [a, b].map(|part| part.lease.as_ref().map(|it| std::ptr::from_ref(&*it.lease)));
    a == b
}

impl StepDescription {
    /// If it makes a line, that is numbered from `first_line`.
    fn new(operation: RedisOperation, part: &Part, mut times: u64, first_line: u64) -> Self {
        let tokens = part.n;
        let mut quota = part.buckets.stored_quota;
        let mut wait = 0;
        let (operation, n, more, paid_at) = match operation {
            RedisOperation::Look => ("look", tokens, 0, 0),
            RedisOperation::Check => ("check", tokens, 0, 0),
            RedisOperation::Take => match part.queueing {
                Queueing::Turn(booking) => ("turn", tokens, booking.line, 0),
                Queueing::Within(patience) | Queueing::Again(patience) => {
                    wait = patience.min(MAX_ARGUMENT);
                    let is_again = matches!(part.queueing, Queueing::Again(_));
                    (if is_again { "retake" } else { "take" }, tokens, part.room(), first_line)
                }
            },
            RedisOperation::Leave(booking) => ("leave", tokens, booking.line, booking.time),
            RedisOperation::Hold { holder, held, wanted, lifetime } => {
                times = wanted.min(MAX_ARGUMENT);
                wait = lifetime.as_micros() as u64;
                ("hold", tokens, held, holder)
            }
            RedisOperation::TakeUpTo => ("take", 0, tokens, 0),
            RedisOperation::Charge => ("charge", 0, tokens, 0),
            RedisOperation::Refund => ("give", tokens, 0, 0),
            RedisOperation::Undo { taken_at } => ("undo", tokens, 0, taken_at / 1_000),
            RedisOperation::Settle { change, quota: paid_under, paid_at, is_late } => {
                quota = paid_under.into();
                let paid_at = paid_at / 1_000;
                match change {
                    Change::Refund { n } => ("refund", n, 0, paid_at),
                    Change::Charge { n, still_counted } => {
                        (if is_late { "late" } else { "add" }, n, still_counted, paid_at)
                    }
                }
            }
            RedisOperation::Pause => ("pause", tokens, 0, 0),
            #[cfg(feature = "_http")]
            RedisOperation::LockOut { microseconds } => ("lock", tokens, microseconds, 0),
            RedisOperation::Resume => ("resume", 0, 0, 0),
            RedisOperation::Reset => ("reset", 0, 0, 0),
        };
        let [n, more] = [n, more].map(|tokens| tokens.min(MAX_ARGUMENT));
        Self { operation, is_joined: false, n, times, more, paid_at, wait, quota }
    }

    fn to_bytes(self) -> Vec<u8> {
        let Self { operation, is_joined, n, times, more, paid_at, wait, quota } = self;
        let mut bytes = Vec::with_capacity(80);
        bytes.push(is_joined.into());
        write_numbers(&mut bytes, [n, times, more, paid_at, wait]);
        quota.write(&mut bytes);
        bytes.extend(operation.as_bytes());
        bytes
    }
}

/// The microsecond on the server's clock, and so many outcomes.
fn read_reply(reply: &Value, count: usize) -> Option<(u64, Vec<StepOutcome<'_>>)> {
    let Value::BulkString(bytes) = reply else { return None };
    let mut reader = Reader(bytes);
    let now = reader.number()? as u64;
    let mut outcomes = Vec::with_capacity(count);
    for _ in 0..count {
        use StepVerdict::{Booked, Foreign, Later, Passed, Refused, Remembered};
        let [verdict] = reader.array()?;
        let verdict =
            *[Passed, Refused, Foreign, Remembered, Later, Booked].get(usize::from(verdict))?;
        let tokens = reader.number()? as u64;
        let value = reader.sized()?;
        let value = if verdict == Foreign { None } else { Some(StoredValue::read(value)?) };
        let bookings = if verdict == Booked { reader.sized()? } else { Reader(&[]) };
        outcomes.push(StepOutcome { verdict, tokens, value, bookings });
    }
    Some((now, outcomes))
}

impl StepOutcome<'_> {
    /// Where the tokens of a settlement's step are counted.
    fn destination(&self) -> Destination {
        let stamp = |StoredValue { bucket, .. }: &StoredValue| {
            Some(Stamp::at_date(bucket.quota.to_quota()?, bucket.stamp.saturating_mul(1_000)))
        };
        match self.verdict {
            StepVerdict::Remembered => Destination::Remembered,
            StepVerdict::Later => {
                self.value.as_ref().and_then(stamp).map_or(Destination::InForce, Destination::Later)
            }
            _ => Destination::InForce,
        }
    }

    /// One part's share of it, or `None` for a foreign value.
    fn reply(&self, operation: RedisOperation, part: &Part, turn: u64, now: u64) -> Option<Reply> {
        let value = self.value.as_ref()?;
        let bucket = &value.bucket;
        let reply = |status, passed, tokens| Reply {
            status,
            passed,
            tokens,
            time: bucket.stamp.saturating_mul(1_000),
            quota: bucket.quota,
            line: bucket.line,
            booking: None,
        };
        let status = |wanted| part.buckets.status(value, now, wanted);
        let booked = |booking: Option<Booking>| Reply {
            booking: booking.map(|it| (it, Duration::from_micros(it.time.saturating_sub(now)))),
            ..reply(status(part.n), false, 0)
        };
        let passed = self.verdict != StepVerdict::Refused;
        // A sliding window's status can time only one take, and a layer's headers ask about the next token.
        let next_token =
            |bucket: &StoredBucket| (bucket.left.max(0) as u64 + 1).min(bucket.quota.burst);
        Some(match (operation, part.queueing) {
            (RedisOperation::Take, Queueing::Turn(booking)) if !passed => {
                booked(Some(booking).filter(|it| bucket.line == Some(it.line)))
            }
            _ if part.buckets.quota.is_unlimited() && operation.takes() => {
                reply(status(part.n), passed, if passed { part.n } else { 0 })
            }
            (RedisOperation::Take, _) if passed => {
                // What the step took after this turn was still there when this take had passed.
                let later = self.tokens.checked_sub(part.n.saturating_mul(turn + 1));
                let is_booked = self.verdict == StepVerdict::Booked && self.tokens == 0;
                let Some(later) = later.filter(|_| !is_booked) else {
                    return Some(booked(self.booking(turn - self.tokens / part.n.max(1), bucket)));
                };
                if value.tail.is_some() {
                    return Some(reply(status(1), true, part.n));
                }
                let mut bucket =
                    StoredBucket { left: bucket.left.saturating_add_unsigned(later), ..*bucket };
                if let Some([current, ..]) = &mut bucket.slices {
                    *current = current.saturating_sub(later);
                }
                reply(part.buckets.plain_status(&bucket, now, next_token(&bucket)), true, part.n)
            }
            (RedisOperation::Charge, _) if !passed => reply(status(0), true, part.n),
            (RedisOperation::Settle { change, .. }, _) => {
                let tokens = change.tokens().min(if passed { self.tokens } else { u64::MAX });
                reply(status(next_token(bucket)), true, tokens)
            }
            (RedisOperation::Hold { .. }, _) => {
                let quota = part.buckets.stored_quota;
                let left = quota.burst.saturating_sub(bucket.permits) as i64;
                let free = StoredBucket { quota, left, ..*bucket };
                reply(part.buckets.plain_status(&free, now, 0), true, self.tokens)
            }
            _ => reply(status(part.n), passed, self.tokens),
        })
    }

    /// One of those that it made, by their order.
    fn booking(&self, index: u64, bucket: &StoredBucket) -> Option<Booking> {
        let time = Reader(self.bookings.0.get(8 * index as usize..)?).number()? as u64;
        Some(Booking { line: bucket.line?, time })
    }
}
