//! One step of the script, as it is sent.

use super::part::{Part, Queueing, RedisOperation};
use super::stored::{MAX_TOKENS, StoredQuota, write_numbers};
use crate::bucket::Change;
use std::hash::{BuildHasher, RandomState};

/// No bucket can use a larger number of tokens, even in debt.
const MAX_ARGUMENT: u64 = 3 * MAX_TOKENS;

/// What the script is told to do with one key, as the top of `lua/steps.lua` has it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct StepDescription {
    pub(super) operation: &'static str,
    pub(super) is_joined: bool,
    pub(super) n: u64,
    pub(super) times: u64,
    pub(super) more: u64,
    pub(super) paid_at: u64,
    pub(super) wait: u64,
    pub(super) quota: StoredQuota,
}

impl StepDescription {
    /// If it makes a line, that is numbered from `first_line`.
    pub(super) fn new(
        operation: RedisOperation,
        part: &Part,
        mut times: u64,
        first_line: u64,
    ) -> Self {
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
            RedisOperation::Renew => ("renew", 0, 0, 0),
            RedisOperation::Hold { held, wanted, lifetime } => {
                times = wanted.min(MAX_ARGUMENT);
                wait = lifetime.as_micros() as u64;
                ("hold", tokens, held, 0)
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

    pub(super) fn to_bytes(self, replica: u64) -> Vec<u8> {
        let Self { operation, is_joined, n, times, more, paid_at, wait, quota } = self;
        let mut bytes = Vec::with_capacity(88);
        bytes.push(is_joined.into());
        write_numbers(&mut bytes, [n, times, more, paid_at, wait, replica]);
        quota.write(&mut bytes);
        bytes.extend(operation.as_bytes());
        bytes
    }
}

/// It is below [`MAX_ARGUMENT`], with room to count on from it. A connection's thread has random keys of its own, even in a
/// process that was forked.
pub(super) fn random_number() -> u64 {
    RandomState::new().hash_one(0) >> 13
}
