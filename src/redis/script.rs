//! One round trip of `bucket.lua`.

use super::buckets::Buckets;
use super::connection::Link;
use super::error::RedisError;
use crate::bucket::Status;
use redis::{Cmd, ErrorKind, ServerErrorKind};
use std::sync::LazyLock;

const SOURCE: &str = include_str!("bucket.lua");

/// What the script does. Times are in microseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Look,
    /// Also takes up to `more` extra tokens, if they are there.
    Take {
        more: u64,
    },
    /// Gives back what has not refilled of a take that was this long ago.
    Refund {
        age: u64,
    },
    /// The same, for a take at this time on the server's clock.
    Undo {
        time: u64,
    },
    Reset,
}

/// One bucket's part in a call.
pub(super) struct Part<'a> {
    pub(super) buckets: &'a Buckets,
    pub(super) redis_key: String,
    n: u64,
}

pub(super) struct Answer {
    pub(super) passed: bool,
    /// The server's time in microseconds.
    pub(super) now: u64,
    /// Each bucket after the call, and the extra tokens taken from it.
    pub(super) buckets: Vec<(Status, u64)>,
}

impl<'a> Part<'a> {
    pub(super) fn new(buckets: &'a Buckets, key: &[u8], n: u64) -> Self {
        Self { buckets, redis_key: buckets.redis_key(key), n }
    }
}

/// Runs the script on the store of the first part. It never returns [`RedisError::Denied`].
pub(super) async fn run<D>(
    operation: Operation,
    parts: &[Part<'_>],
) -> Result<Answer, RedisError<D>> {
    static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into());
    let gives = !matches!(operation, Operation::Look | Operation::Take { .. });
    let marker = gives.then(|| {
        format!("{}:refund:{:016x}", parts[0].redis_key, ahash::RandomState::new().hash_one(0))
    });
    let command = &|script| command(script, operation, parts, marker.as_deref());
    let request = |mut link: Link| async move {
        match link.query::<Vec<i64>>(&command(["EVALSHA", &HASH])).await {
            // A restart or a failover empties the script cache, and `EVAL` fills it again.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                link.query(&command(["EVAL", SOURCE])).await
            }
            reply => reply,
        }
    };
    let store = &parts[0].buckets.store;
    let reply = store.connection.call(store.timeout, request).await;
    match reply.map_err(RedisError::Unavailable)?[..] {
        [verdict @ (0 | 1), now, ref numbers @ ..] if numbers.len() == 3 * parts.len() => {
            let buckets = parts.iter().zip(numbers.chunks(3)).map(|(part, numbers)| {
                let [left, numerator, more] = [0, 1, 2].map(|index| numbers[index] as u64);
                (status(part.buckets, left, numerator, now as u64), more)
            });
            Ok(Answer { passed: verdict == 1, now: now as u64, buckets: buckets.collect() })
        }
        [place, _] if (1..=parts.len() as u64).contains(&place.unsigned_abs()) => {
            let part = &parts[place.unsigned_abs() as usize - 1];
            Err(RedisError::ForeignValue(part.redis_key.clone()))
        }
        _ => Err(RedisError::Unavailable("the script's reply has the wrong shape".into())),
    }
}

/// `marker` is the key that stops the operation from being applied twice.
fn command(
    [verb, script]: [&str; 2],
    operation: Operation,
    parts: &[Part<'_>],
    marker: Option<&str>,
) -> Cmd {
    let mut command = Cmd::with_capacity(6 + 6 * parts.len(), 64 + 128 * parts.len());
    command.arg(verb).arg(script).arg(parts.len() + marker.iter().len());
    for key in parts.iter().map(|part| part.redis_key.as_str()).chain(marker) {
        command.arg(key);
    }
    command.arg(match operation {
        Operation::Look => ("look", 0),
        Operation::Take { more } => ("take", more),
        Operation::Refund { age } => ("refund", age),
        Operation::Undo { time } => ("undo", time),
        Operation::Reset => ("reset", 0),
    });
    for Part { buckets: Buckets { quota, .. }, n, .. } in parts {
        let (count, period) = (quota.tokens_per_period(), quota.period_nanos() / 1_000);
        let n = (*n).min(quota.burst + 1);
        command.arg(&[count, period, quota.burst, quota.is_fixed_window().into(), n]);
    }
    command
}

/// The status of a bucket that has `left` tokens, and `numerator` over the period of another.
fn status(buckets: &Buckets, left: u64, numerator: u64, now: u64) -> Status {
    let (quota, scale) = (buckets.quota, buckets.scale);
    let period = u128::from(quota.period_nanos() / 1_000);
    let earned = u128::from(numerator) * u128::from(scale.token);
    let phase = if quota.is_fixed_window() {
        u128::from(now) % period * 1_000
    } else {
        ((earned % period) << 64) / period
    };
    let units = left.saturating_mul(scale.token).saturating_add((earned / period) as u64);
    scale.status(scale.capacity.saturating_sub(units), phase as u64)
}
