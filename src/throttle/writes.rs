//! Paying for bytes that are written. A piece is paid for first, and what does not move is given back.

use super::bytes::{error, no_limits};
use super::handle::Handle;
use crate::limiter::pieces::Pieces;
use std::borrow::Cow;
use std::io::{self, IoSlice};
#[cfg(feature = "_async")]
use std::task::{Context, Poll, ready};

pub(super) struct Writes {
    pub(super) pieces: Pieces<Handle>,
    /// How often the inner writer has lately not been ready. After the first, each time halves the
    /// piece, in case it is throttled by the same limiter and needs tokens at the same instant.
    #[cfg(feature = "_async")]
    stalls: u32,
}

impl Writes {
    pub(super) fn new() -> Self {
        Self {
            pieces: no_limits(),
            #[cfg(feature = "_async")]
            stalls: 0,
        }
    }

    /// `write` is told how many of the `wanted` bytes it may write.
    pub(super) fn write(
        &mut self,
        wanted: usize,
        write: impl FnOnce(usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let wanted = wanted as u64;
        let paid = self.pieces.pay(self.pieces.size(wanted), wanted);
        let size = paid.map_err(|refused| error(&self.pieces, refused))?;
        let outcome = write(size as usize);
        self.pieces.give_back(size.saturating_sub(*outcome.as_ref().unwrap_or(&0) as u64));
        outcome
    }

    #[cfg(feature = "_async")]
    pub(super) fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        wanted: usize,
        write: impl FnOnce(&mut Context<'_>, usize) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let wanted = wanted as u64;
        let parts = 1 << self.stalls.saturating_sub(1);
        // The caller may come back with a smaller buffer than it started to wait for.
        self.pieces.leave_if_above(wanted);
        let size = |pieces: &Pieces<_>| pieces.size(u64::MAX).div_ceil(parts).min(wanted);
        let paid = ready!(self.pieces.poll_pay(context, size, wanted));
        let size = paid.map_err(|refused| error(&self.pieces, refused))?;
        let outcome = write(context, size as usize);
        self.stalls = match outcome {
            Poll::Ready(_) => self.stalls.saturating_sub(1),
            Poll::Pending => (self.stalls + 1).min(5),
        };
        // A stalled peer keeps no tokens: saved up, they would pass on top of a later full burst.
        let moved = if let Poll::Ready(Ok(moved)) = outcome { moved } else { 0 };
        self.pieces.give_back(size.saturating_sub(moved as u64));
        outcome
    }
}

pub(super) fn total_length(buffers: &[IoSlice<'_>]) -> usize {
    buffers.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.len()))
}

/// The first `size` bytes of `buffers`.
pub(super) fn truncated<'a>(buffers: &'a [IoSlice<'a>], mut size: usize) -> Cow<'a, [IoSlice<'a>]> {
    if total_length(buffers) <= size {
        return buffers.into();
    }
    let cut = buffers.iter().map_while(|buffer| {
        let length = (size > 0).then(|| size.min(buffer.len()))?;
        size -= length;
        Some(IoSlice::new(&buffer[..length]))
    });
    cut.collect()
}
