//! What paying for bytes has in common in both directions.

use super::handle::{Handle, IntoLimiter};
use crate::bucket::Reason;
use crate::limiter::Refused;
use crate::limiter::pieces::{Goods, Pieces};
use crate::wait::is_same_bucket;
use std::io::{self, ErrorKind};

/// The limits of a direction that has none yet.
pub(super) fn no_limits() -> Pieces<Handle> {
    Pieces::new(Goods::Bytes, Handle::waits_out_zero)
}

/// The other direction's handle, if it has this limit too. With two handles, a throttle would take itself for
/// someone else who can change the limiter.
pub(super) fn handle_among(other: &Pieces<Handle>, limiter: impl IntoLimiter) -> Handle {
    let handle = limiter.into_handle();
    other.buckets().find(|it| is_same_bucket(*it, &handle)).cloned().unwrap_or(handle)
}

/// The error when one of these limits will pass no byte.
pub(super) fn error(pieces: &Pieces<Handle>, refused: Refused) -> io::Error {
    if refused.denied.reason() == Reason::NoRoom {
        return io::Error::new(ErrorKind::QuotaExceeded, refused.denied);
    }
    let quota = pieces.buckets().nth(refused.index).expect("it is one of these").quota();
    io::Error::new(ErrorKind::QuotaExceeded, format!("the quota of {quota} passes no more bytes"))
}
