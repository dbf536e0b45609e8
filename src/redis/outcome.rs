//! What the script says of one step, and what that means for each call that had a part in it.

use super::call::{Call, LineReply, Reply};
use super::part::{Booking, Part, Queueing, RedisOperation};
use super::renewal::renew;
use super::stored::{Reader, StoredBucket, StoredValue};
use crate::bucket::{Destination, Stamp};
use redis::Value;
use std::time::{Duration, Instant};

/// What the script says of one step.
pub(super) struct StepOutcome<'a> {
    verdict: StepVerdict,
    pub(super) tokens: u64,
    /// A foreign value has none.
    pub(super) value: Option<StoredValue>,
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

/// The microsecond on the server's clock, and so many outcomes.
pub(super) fn read_reply(reply: &Value, count: usize) -> Option<(u64, Vec<StepOutcome<'_>>)> {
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
    pub(super) fn destination(&self) -> Destination {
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
    pub(super) fn reply(&self, call: &Call, part: &Part, turn: u64, now: u64) -> Option<Reply> {
        let operation = call.operation;
        let value = self.value.as_ref()?;
        let bucket = &value.bucket;
        let time = bucket.stamp.saturating_mul(1_000);
        let reply = |status, passed, tokens| Reply { status, passed, tokens, time, line: None };
        let status = |wanted| part.buckets.status(value, now, wanted);
        let with_line = |passed, booking: Option<Booking>| {
            let hold = |booking: Booking| {
                let wait = Duration::from_micros(booking.time.saturating_sub(now));
                let account = || call.account(part);
                (
                    call.hold(part, booking, renew(call.queue(), account, booking.line, wait)),
                    Instant::now() + wait,
                )
            };
            let line =
                LineReply { quota: bucket.quota, number: bucket.line, booking: booking.map(hold) };
            Reply { line: Some(line.into()), ..reply(status(part.n), passed, 0) }
        };
        let passed = self.verdict != StepVerdict::Refused;
        // A sliding window's status can time only one take, and a layer's headers ask about the next token.
        let next_token =
            |bucket: &StoredBucket| (bucket.left.max(0) as u64 + 1).min(bucket.quota.burst);
        Some(match (operation, part.queueing) {
            (RedisOperation::Take, Queueing::Turn(booking)) if !passed => {
                with_line(false, Some(booking).filter(|it| bucket.line == Some(it.line)))
            }
            _ if part.buckets.quota.is_unlimited() && operation.takes() => {
                reply(status(part.n), passed, if passed { part.n } else { 0 })
            }
            (RedisOperation::Take, _) if passed => {
                // What the step took after this turn was still there when this take had passed.
                let later = self.tokens.checked_sub(part.n.saturating_mul(turn + 1));
                let is_booked = self.verdict == StepVerdict::Booked && self.tokens == 0;
                let Some(later) = later.filter(|_| !is_booked) else {
                    return Some(match self.booking(turn - self.tokens / part.n.max(1), bucket) {
                        None => reply(status(part.n), false, 0),
                        booking => with_line(false, booking),
                    });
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
            (RedisOperation::Check | RedisOperation::Renew, _) => with_line(passed, None),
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
