//! Why a call got no answer, and whether that is an outage.

use std::sync::Arc;
use std::time::Duration;

/// Replies from a server that is set up rightly, but cannot work just now.
const FAILING: [&str; 17] = [
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOREPLICAS",
    "OOM ",
    "TRYAGAIN",
    "max number of clients",
    "Redis is busy",
    "Redis is loading",
    // These are from a proxy that cannot reach its server.
    "Connection refused",
    "Connection reset",
    "Connection timed out",
    "Broken pipe",
    "unreachable",
    "upstream",
];

/// How TLS errors read. They arrive as I/O errors, but they come from a setting.
const WRONG_TLS: [&str; 4] = ["certificate", "PEM", "corrupt message", "fatal alert"];

const MAX_CAUSE_CHARS: usize = 300;

#[derive(Clone)]
pub(super) enum Failure {
    /// Redis is silent or failing.
    Outage(Arc<str>),
    /// Redis is there, but will not serve us.
    TurnedAway(Arc<str>),
    /// The value at this key is not a bucket.
    Foreign(String),
    /// The keys are spread over several servers, so the call's keys must be sent one by one.
    NeedsSplitting,
    /// The call found no place in the queue.
    Overloaded,
}

impl Failure {
    pub(super) fn silence(deadline: Duration) -> Self {
        Self::Outage(format!("no answer within {deadline:?}").into())
    }

    pub(super) fn stopped() -> Self {
        Self::Outage("the connection's thread has stopped".into())
    }
}

impl From<&redis::RedisError> for Failure {
    fn from(error: &redis::RedisError) -> Self {
        let text = match (error.code(), error.detail()) {
            (Some(code), Some(detail)) => format!("{code} {detail}"),
            _ => error.to_string(),
        };
        // Redis quotes the arguments of a command that it does not know, and one may be a password.
        let text = text.split(", with args").next().unwrap_or_default();
        let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
        let is_outage = if error.is_io_error() { !says(&WRONG_TLS) } else { says(&FAILING) };
        let is_sentinel = text.contains("unknown command") && text.contains("EVAL");
        let hint = if is_sentinel { "; a Sentinel needs a redis+sentinel:// URL" } else { "" };
        // The cause may end up in a header.
        let plain = text.chars().filter(|c| matches!(c, ' '..='~') && *c != '%');
        let cause = plain.take(MAX_CAUSE_CHARS).chain(hint.chars()).collect::<String>().into();
        if is_outage { Self::Outage(cause) } else { Self::TurnedAway(cause) }
    }
}
