//! What paying for bytes has in common in both directions.

use super::handle::Handle;
use crate::bucket::Reason;
use crate::limiter::Refused;
use crate::limiter::pieces::{Goods, Pieces};
use std::io::{self, ErrorKind};

/// The limits of a direction that has none yet.
pub(super) fn no_limits() -> Pieces<Handle> {
    Pieces::new(Goods::Bytes, Handle::waits_out_zero)
}

/// The error when one of these limits will pass no byte.
pub(super) fn error(pieces: &Pieces<Handle>, refused: Refused) -> io::Error {
    if refused.denied.reason() == Reason::NoRoom {
        return io::Error::new(ErrorKind::QuotaExceeded, refused.denied);
    }
    let quota = pieces.buckets().nth(refused.index).expect("it is one of these").quota();
    io::Error::new(ErrorKind::QuotaExceeded, format!("the quota of {quota} passes no more bytes"))
}
