//! One round trip of `bucket.lua`.

use super::connection::Link;
use super::{RedisError, RedisLimiter, RedisStore};
use crate::{Quota, Status};
use redis::{Cmd, ErrorKind, ServerErrorKind};
use std::sync::LazyLock;

const SOURCE: &str = include_str!("bucket.lua");

/// Lua's numbers are exact to 2^53, which leaves room to add two of these.
pub(super) const MAX_TOKENS: u64 = 1_000_000_000_000_000;

/// One bucket's part in a call.
pub(super) struct Part<'a> {
    pub(super) limiter: &'a RedisLimiter,
    pub(super) key: String,
    pub(super) n: u64,
    pub(super) extra: i64,
}

pub(super) struct Answer {
    pub(super) passed: bool,
    /// The server's time in microseconds.
    pub(super) now: i64,
    /// Each bucket after the call, and the extra tokens taken from it.
    pub(super) buckets: Vec<(Status, u64)>,
}

/// Never returns [`RedisError::Denied`].
pub(super) async fn run<D>(
    store: &RedisStore,
    operation: &str,
    parts: &[Part<'_>],
    marker: Option<String>,
) -> Result<Answer, RedisError<D>> {
    static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into());
    let command = |verb: &str, script: &str| {
        let mut command = Cmd::with_capacity(5 + 7 * parts.len(), 64 + 128 * parts.len());
        command.arg(verb).arg(script).arg(parts.len() + marker.iter().len());
        parts.iter().map(|part| &part.key).chain(&marker).for_each(|key| _ = command.arg(key));
        command.arg(operation);
        for Part { limiter, n, extra, .. } in parts {
            let Quota { period, burst, window, .. } = limiter.quota;
            let count = limiter.quota.refill();
            command
                .arg(&[count, period / 1_000, burst, window.into(), (*n).min(burst + 1)])
                .arg(extra);
        }
        command
    };
    let command = &command;
    let request = |mut link: Link| async move {
        match link.query::<Vec<i64>>(&command("EVALSHA", &HASH)).await {
            // A restart or a failover empties the script cache, and `EVAL` fills it again.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                link.query(&command("EVAL", SOURCE)).await
            }
            reply => reply,
        }
    };
    match store.connection.call(store.timeout, request).await.map_err(RedisError::Unavailable)?[..]
    {
        [verdict @ (0 | 1), now, ref numbers @ ..] if numbers.len() == 3 * parts.len() => {
            let bucket = |(part, numbers): (&Part<'_>, &[i64])| {
                (
                    status(part.limiter, numbers[0] as u64, numbers[1] as u64, now as u64),
                    numbers[2] as u64,
                )
            };
            Ok(Answer {
                passed: verdict == 1,
                now,
                buckets: parts.iter().zip(numbers.chunks(3)).map(bucket).collect(),
            })
        }
        [place, _] if (1..=parts.len() as u64).contains(&place.unsigned_abs()) => {
            Err(RedisError::ForeignValue(parts[place.unsigned_abs() as usize - 1].key.clone()))
        }
        _ => Err(RedisError::Unavailable("the script's reply has the wrong shape".into())),
    }
}

/// `left` tokens and `numerator` over the period of another, in the units of the in-process bucket.
fn status(limiter: &RedisLimiter, left: u64, numerator: u64, now: u64) -> Status {
    let scale = limiter.scale;
    let period: u128 = (limiter.quota.period / 1_000).into();
    let earned = u128::from(numerator) * u128::from(scale.token);
    let phase = if scale.window == 0 {
        ((earned % period) << 64) / period
    } else {
        u128::from(now) % period * 1_000
    };
    let units = left.saturating_mul(scale.token).saturating_add((earned / period) as u64);
    Status { scale, phase: phase as u64, missing: scale.capacity.saturating_sub(units) }
}
