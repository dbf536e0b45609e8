//! Several calls as one run of `bucket.lua`, and its reply as their answers.

use super::buckets::{MAX_TOKENS, Report};
use super::call::{Call, Operation, Part, Reply};
use super::failure::Failure;
use crate::bucket::MARKS;
use crate::limiter::named::Digest;
use crate::quota::{Calendar, Quota, Shape};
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
        let Some(pauses) = pauses(&numbers, self.steps) else {
            let failure = Failure::TurnedAway("the script's reply has the wrong shape".into());
            return self.calls().for_each(|call| call.fail(&failure));
        };
        let read_step =
            |step, part: &Part| read_step(&numbers, step, part, pauses.get(&step).copied());
        // Leases and the fallback learn of every answer before any caller can come back to them.
        for Member { call, step, .. } in self.calls.iter_mut().filter(|member| member.turn == 0) {
            for (part, step) in call.parts.iter_mut().zip(*step..) {
                follow(part, read_step(step, part));
            }
        }
        for Member { mut call, step, turn, .. } in self.calls {
            let mut steps = call.parts.iter().zip(step..);
            if let Some((part, _)) = steps.find(|(_, step)| numbers[1 + 3 * step] == FOREIGN) {
                call.fail(&Failure::Foreign(redis_key(part)));
                continue;
            }
            let mut passed = true;
            let replies = call.parts.iter().zip(step..).map(|(part, step)| {
                let reply = reply_to(call.operation, part, read_step(step, part), turn);
                passed &= reply.is_ok();
                reply.unwrap_or_else(|refusal| refusal)
            });
            let replies = replies.collect();
            call.answer(passed, replies, numbers[0] as u64);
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
            Operation::Charge { taken_at } => ("charge", 0, tokens, taken_at),
            // Nothing has refilled since a time that is still to come.
            Operation::Refund => ("give", tokens, 0, u64::MAX),
            Operation::Undo { taken_at } => ("give", tokens, 0, taken_at),
            Operation::Pause => ("pause", tokens, 0, 0),
            Operation::Reset => ("reset", 0, 0, 0),
        };
        let flags = [(self.is_joined, 'j'), (self.is_used_again, 'a')];
        let [j, a] = flags.map(|(is_on, letter)| if is_on { letter } else { '-' });
        let w = match quota.shape {
            Shape::Calendar { edges: crate::quota::Edges { unit: Calendar::Week, .. }, .. } => 'k',
            Shape::Calendar {
                edges: crate::quota::Edges { unit: Calendar::Month, .. }, ..
            } => 'm',
            Shape::Calendar { edges: crate::quota::Edges { unit: Calendar::Year, .. }, .. } => 'y',
            Shape::Calendar { .. } | Shape::Window { .. } => 'w',
            Shape::Sliding { .. } => 's',
            Shape::Unlimited => 'u',
            _ => '-',
        };
        let (count, period) = (quota.tokens_per_period(), quota.period_nanos() / 1_000);
        format!("{name} {j}{a}{w} {n} {times} {more} {taken_at} {count} {period} {}", quota.burst)
    }
}

/// The microseconds left of the pause of each step that has one. It is `None` if the reply is too short.
fn pauses(numbers: &[i64], steps: usize) -> Option<HashMap<usize, u64, ahash::RandomState>> {
    let (count, rest) = numbers.get(1 + 3 * steps..)?.split_last()?;
    let pairs = &rest[rest.len().checked_sub((*count as usize).checked_mul(2)?)?..];
    // Lua counts its steps from one.
    Some(
        pairs
            .as_chunks()
            .0
            .iter()
            .map(|[step, rest]| ((step - 1) as usize, *rest as u64))
            .collect(),
    )
}

/// The tokens that a step took, and the bucket that it left. `numbers` is the whole reply.
fn read_step(numbers: &[i64], step: usize, part: &Part, pause: Option<u64>) -> (i64, Report) {
    let [taken, left, detail] = numbers[1..].as_chunks().0[step];
    let slices = part.buckets.quota.is_sliding_window().then(|| {
        let slices = numbers.get(detail as usize..)?.first_chunk::<{ MARKS as usize }>()?;
        Some(slices.map(|tokens| (tokens as u64).min(MAX_ARGUMENT)))
    });
    let (time, slices) = (numbers[0] as u64, slices.flatten());
    (
        taken,
        Report {
            time,
            left,
            numerator: detail as u64,
            slices,
            pause: pause.map(|it| it.saturating_mul(1_000)),
        },
    )
}

/// Passes what a step says of its bucket to the part's lease and fallback.
fn follow(part: &mut Part, (taken, report): (i64, Report)) {
    if taken == FOREIGN || (part.lease.is_none() && part.buckets.local.is_none()) {
        return;
    }
    let status = part.buckets.status(&Report { pause: None, ..report }, 0);
    if let Some(local) = &part.buckets.local {
        local.follow(&part.bucket_id(), status, &report);
    }
    if let Some(reservation) = &mut part.lease {
        reservation.lease.follow(status, report.time);
        reservation.fill((taken.max(0) as u64).saturating_sub(part.n));
        if report.pause.is_some() {
            reservation.lease.forfeit();
        }
    }
}

/// One part's share of its step. It is an `Err` if the part was refused.
fn reply_to(
    operation: Operation,
    part: &Part,
    (taken, mut report): (i64, Report),
    turn: u64,
) -> Result<Reply, Reply> {
    let reply = |report: &_, taken| Reply { status: part.buckets.status(report, part.n), taken };
    let taken = u64::try_from(taken).map_err(|_| reply(&report, 0))?;
    if part.buckets.quota.is_unlimited() {
        return Ok(reply(&report, part.n));
    }
    if operation != Operation::Take {
        return Ok(reply(&report, taken));
    }
    // What the step took after this turn was still there when this take had passed.
    let later = taken.checked_sub(part.n.saturating_mul(turn + 1));
    let later = later.ok_or_else(|| reply(&report, 0))?;
    report.left = report.left.saturating_add_unsigned(later);
    if let Some([current, ..]) = &mut report.slices {
        *current = current.saturating_sub(later);
    }
    // A sliding window's status can time only one take, and a layer's headers ask about the next token.
    Ok(Reply { status: part.buckets.status(&report, report.left.max(0) as u64 + 1), taken: part.n })
}
