//! Several calls as one run of the script, and its reply as their answers.

use super::call::Call;
use super::description::{StepDescription, random_number};
use super::failure::Failure;
use super::lua::SOURCE;
use super::outcome::read_reply;
use super::part::{Part, Queueing, RedisOperation};
use crate::limiter::named::Digest;
use redis::{Cmd, Value};
use std::collections::HashMap;
use std::sync::LazyLock;

static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into());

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
        let replica = self.calls[0].call.queue().replica();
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
            command.arg(run[0].1.to_bytes(replica));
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
                let reply = outcome.reply(&call, part, turn, now);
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

/// Whether a call can share the step of the last one on its bucket.
fn can_merge(earlier: &Call, call: &Call) -> bool {
    let ([a], [b]) = (&earlier.parts[..], &call.parts[..]) else { return false };
    earlier.operation == call.operation
        && a.buckets.quota == b.buckets.quota
        && match call.operation {
            RedisOperation::Take => {
                let is_alike = match (a.queueing, b.queueing) {
                    (Queueing::Turn(first), Queueing::Turn(second)) => first.line == second.line,
                    (first, second) => first == second,
                };
                is_alike && a.n == b.n && a.n > 0 && a.room() + b.room() == 0 && same_lease(a, b)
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
