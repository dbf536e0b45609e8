//! Refusing a client for a while, because it has run out.
//!
//! A request in flight may yet be refunded, and then the client had not run out. So a refund lifts a lock-out, if
//! it leaves the bucket a token. No request passes during one, so any that is refunded was in flight when it began.
//!
//! The two can race. One side shuts the gate and then looks for tokens. The other gives tokens and then looks at
//! the gate. Both write under the bucket's lock, so at least one of them sees the other.

use crate::bucket::{Gate, Status};
use crate::quota::nanos;
use crate::wait::BucketAccess;
use std::time::Duration;

/// Locks a bucket out, unless it is paused already or has `n` tokens after all. It gives what a take of `n` is
/// then told.
pub(crate) fn lock_out(bucket: &dyn BucketAccess, n: u64, duration: Duration) -> Status {
    let now = bucket.stopwatch().elapsed();
    bucket.change_gate(&|gate| gate.locked_out(now, nanos(duration)));
    let mut outlook = bucket.look();
    outlook.gate = Gate::default().holding(outlook.gate.hold);
    if outlook.status(n).deny(n).wait() == Some(0) {
        bucket.change_gate(&Gate::without_lockout);
    }
    bucket.tell_line(0);
    bucket.status_for(n)
}

/// Call it once a request has been refunded so many tokens. It gives the status for that request's headers.
pub(crate) fn after_refund(bucket: &dyn BucketAccess, tokens: u64) -> Status {
    bucket.tell_line(tokens);
    let status = bucket.status_for_headers();
    if !status.is_paused() || status.tokens() == 0 {
        return status;
    }
    bucket.change_gate(&Gate::without_lockout);
    bucket.tell_line(0);
    bucket.status_for_headers()
}
