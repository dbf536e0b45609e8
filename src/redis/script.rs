//! Several calls as one run of `bucket.lua`, and its reply as their answers.

use super::buckets::MAX_TOKENS;
use super::call::{Call, Operation, Part, Reply};
use super::failure::Failure;
use crate::limiter::named::Digest;
use crate::quota::Quota;
use redis::{Cmd, FromRedisValue, Value};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

const SOURCE: &str = include_str!("bucket.lua");
static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into());

/// What the script says in place of the tokens taken, if the key holds something else.
const FOREIGN: i64 = -2;

/// No bucket can use a larger number of tokens, even in debt.
const MAX_ARGUMENT: u64 = 3 * MAX_TOKENS;

#[derive(Default)]
pub(super) struct Script {
    calls: Vec<Member>,
    /// How many steps the calls make between them.
    steps: usize,
    /// For each bucket, the place in `calls` of the last one that has a step on it.
    last_on: HashMap<Digest, usize, ahash::RandomState>,
}

/// A call, and where it is in the script.
struct Member {
    call: Call,
    /// The step of its first part.
    step: usize,
    /// Equal takes from one bucket share a step. This is how many came before this one.
    turn: u64,
    /// For the first of them, how many there are.
    times: u64,
}

/// What the script is told to do with one key.
#[derive(Clone, Copy, PartialEq)]
struct Step {
    operation: Operation,
    is_joined: bool,
    is_used_again: bool,
    tokens: u64,
    times: u64,
    lease_room: u64,
    quota: Quota,
}

impl Script {
    pub(super) fn push(&mut self, call: Call) {
        let earlier = self.last_on.get(&call.parts[0].bucket_id());
        if let Some(earlier) = earlier.map(|place| &mut self.calls[*place])
            && can_merge(&earlier.call, &call)
        {
            if call.is_undo() {
                let n = &mut earlier.call.parts[0].n;
                *n = n.saturating_add(call.parts[0].n);
            } else {
                let (step, turn) = (earlier.step, earlier.times);
                earlier.times += 1;
                self.calls.push(Member { call, step, turn, times: 0 });
            }
            return;
        }
        if is_marked(&call) {
            self.steps += 1;
        }
        self.last_on.extend(call.parts.iter().map(|part| (part.bucket_id(), self.calls.len())));
        let step = self.steps;
        self.steps += call.parts.len();
        self.calls.push(Member { call, step, turn: 0, times: 1 });
    }

    pub(super) fn calls(&mut self) -> impl Iterator<Item = &mut Call> {
        self.calls.iter_mut().map(|member| &mut member.call)
    }

    pub(super) fn into_calls(self) -> impl Iterator<Item = Call> {
        self.calls.into_iter().map(|member| member.call)
    }

    /// The command that runs it. With `sends_source`, it also leaves the script on the server.
    pub(super) fn command(&mut self, sends_source: bool) -> Cmd {
        let mut command = Cmd::with_capacity(3 + 2 * self.steps, 64 + 128 * self.steps);
        command.arg(if sends_source { ("EVAL", SOURCE) } else { ("EVALSHA", &**HASH) });
        command.arg(self.steps);
        for Member { call, .. } in self.calls.iter_mut().filter(|member| member.turn == 0) {
            if is_marked(call) {
                // This thread's random keys are its own, even in a process that was forked.
                let id = *call.trip.marker.get_or_insert_with(|| RandomState::new().hash_one(0));
                command.arg(format!("{}:refund:{id:016x}", redis_key(&call.parts[0])));
            }
            call.parts.iter().for_each(|part| _ = command.arg(redis_key(part)));
        }
        let mut latest = (None, String::new());
        for (place, Member { call, turn, times, .. }) in self.calls.iter().enumerate() {
            if *turn == 0 && is_marked(call) {
                command.arg("once j-- 0 0 0 0 0 0 0");
            }
            for (index, part) in call.parts.iter().enumerate().filter(|_| *turn == 0) {
                let step = Step {
                    operation: call.operation,
                    is_joined: index + 1 < call.parts.len(),
                    is_used_again: self.last_on[&part.bucket_id()] != place,
                    tokens: part.n.min(MAX_ARGUMENT),
                    times: *times,
                    lease_room: part.room(),
                    quota: part.buckets.quota,
                };
                if latest.0 != Some(step) {
                    latest = (Some(step), step.description());
                }
                command.arg(&latest.1);
            }
        }
        command
    }

    /// Answers every call from the script's reply.
    pub(super) fn answer(mut self, reply: Value) {
        let numbers = Vec::<i64>::from_redis_value(reply).unwrap_or_default();
        if numbers.len() != 1 + 3 * self.steps {
            let failure = Failure::TurnedAway("the script's reply has the wrong shape".into());
            return self.calls().for_each(|call| call.fail(&failure));
        }
        let (time, (steps, _)) = (numbers[0] as u64, numbers[1..].as_chunks());
        // Leases and the fallback learn of every answer before any caller can come back to them.
        for Member { call, step, .. } in self.calls.iter_mut().filter(|member| member.turn == 0) {
            for (part, step) in call.parts.iter_mut().zip(&steps[*step..]) {
                follow(part, *step, time);
            }
        }
        for Member { mut call, step, turn, .. } in self.calls {
            let steps = &steps[step..][..call.parts.len()];
            if let Some(place) = steps.iter().position(|[taken, ..]| *taken == FOREIGN) {
                call.fail(&Failure::Foreign(redis_key(&call.parts[place])));
                continue;
            }
            let mut passed = true;
            let replies = call.parts.iter().zip(steps).map(|(part, step)| {
                let reply = reply_to(call.operation, part, *step, turn, time);
                passed &= reply.is_ok();
                reply.unwrap_or_else(|refusal| refusal)
            });
            let replies = replies.collect();
            call.answer(passed, replies, time);
        }
    }
}

/// Whether a call can share the step of the last one on its bucket.
fn can_merge(earlier: &Call, call: &Call) -> bool {
    let ([a], [b]) = (&earlier.parts[..], &call.parts[..]) else { return false };
    earlier.operation == call.operation
        && a.buckets.quota == b.buckets.quota
        && match call.operation {
            Operation::Take => {
                a.n == b.n && a.n > 0 && a.room() + b.room() == 0 && same_lease(a, b)
            }
            // An undo that has been sent has a marker, which stands for just the tokens that it had.
            Operation::Undo { .. } => earlier.trip.retries + call.trip.retries == 0,
            _ => false,
        }
}

fn same_lease(a: &Part, b: &Part) -> bool {
    let [a, b] = [a, b].map(|part| part.lease.as_ref().map(|it| std::ptr::from_ref(&*it.lease)));
    a == b
}

/// Whether a marker's step goes ahead of the call's own.
fn is_marked(call: &Call) -> bool {
    call.operation.gives() && !call.trip.goes_unmarked
}

fn redis_key(part: &Part) -> String {
    part.buckets.redis_key(part.key)
}

impl Step {
    /// Its text, as the top of `bucket.lua` has it.
    fn description(self) -> String {
        let Self { tokens, times, quota, .. } = self;
        let (name, n, more, taken_at) = match self.operation {
            Operation::Look => ("look", tokens, 0, 0),
            Operation::Take => ("take", tokens, self.lease_room, 0),
            Operation::TakeUpTo => ("take", 0, tokens, 0),
            Operation::Charge => ("charge", 0, tokens, 0),
            // Nothing has refilled since a time that is still to come.
            Operation::Refund => ("give", tokens, 0, u64::MAX),
            Operation::Undo { taken_at } => ("give", tokens, 0, taken_at),
            Operation::Reset => ("reset", 0, 0, 0),
        };
        let flags =
            [(self.is_joined, 'j'), (self.is_used_again, 'a'), (quota.is_fixed_window(), 'w')];
        let [j, a, w] = flags.map(|(is_on, letter)| if is_on { letter } else { '-' });
        let (count, period) = (quota.tokens_per_period(), quota.period_nanos() / 1_000);
        format!("{name} {j}{a}{w} {n} {times} {more} {taken_at} {count} {period} {}", quota.burst)
    }
}

/// Passes what a step says of its bucket to the part's lease and fallback.
fn follow(part: &mut Part, [taken, left, numerator]: [i64; 3], time: u64) {
    if taken == FOREIGN || (part.lease.is_none() && part.buckets.local.is_none()) {
        return;
    }
    let status = part.buckets.status(left, numerator as u64, time);
    if let Some(local) = &part.buckets.local {
        local.follow(&part.bucket_id(), status);
    }
    if let Some(reservation) = &mut part.lease {
        reservation.lease.follow(status, time);
        reservation.fill((taken.max(0) as u64).saturating_sub(part.n));
    }
}

/// One part's share of its step. It is an `Err` if the part was refused.
fn reply_to(
    operation: Operation,
    part: &Part,
    [taken, left, numerator]: [i64; 3],
    turn: u64,
    time: u64,
) -> Result<Reply, Reply> {
    let with =
        |left, taken| Reply { status: part.buckets.status(left, numerator as u64, time), taken };
    let taken = u64::try_from(taken).map_err(|_| with(left, 0))?;
    if operation != Operation::Take {
        return Ok(with(left, taken));
    }
    // What the step took after this turn was still there when this take had passed.
    let later = taken.checked_sub(part.n.saturating_mul(turn + 1)).ok_or_else(|| with(left, 0))?;
    Ok(with(left.saturating_add_unsigned(later), part.n))
}
