//! Paying for bytes, a piece at a time.

use crate::bucket::{MARKS, Receipt, Refill};
use crate::limiter::RateLimiter;
use crate::wait::{Waitable, block, largest_take};
use std::io::{self, ErrorKind};
#[cfg(feature = "tokio")]
use {
    crate::wait::Acquire,
    std::sync::Arc,
    std::task::{Context, Poll, ready},
};

/// The payments for one direction of a stream of bytes.
#[derive(Default)]
pub(super) struct Payments {
    /// Whether the last piece left bytes waiting. The next may then be larger than a tiny burst.
    is_behind: bool,
    /// How often the inner writer has lately not been ready. After the first, each time halves the
    /// piece, in case it is throttled by this same limiter and needs tokens at the same instant.
    stalls: u32,
    /// A task's wait for its next piece.
    #[cfg(feature = "tokio")]
    acquire: Option<Acquire<Arc<RateLimiter>>>,
}

/// The tokens taken for one piece. There are none for an empty buffer.
pub(super) struct Paid(Option<Receipt>);

impl Paid {
    pub(super) fn size(&self) -> usize {
        self.0.map_or(0, |receipt| receipt.tokens as usize)
    }

    /// Gives back the tokens of bytes that did not move, unless they have refilled meanwhile.
    pub(super) fn settle(self, limiter: &RateLimiter, moved: usize) {
        if let Some(receipt) = self.0.filter(|_| moved < self.size()) {
            limiter.undo(receipt, (self.size() - moved) as u64);
        }
    }
}

/// How many of `wanted` bytes to fetch before paying. It is at least one even from a spent total, so
/// that the end of the input is not taken for an error.
pub(super) fn read_ahead(limiter: &RateLimiter, wanted: usize) -> usize {
    Payments { is_behind: true, ..Payments::default() }.piece(limiter, wanted).unwrap_or(1)
}

impl Payments {
    /// How many of `wanted` bytes the next take should cover. It is one or more, if `wanted` is.
    fn piece(&self, limiter: &RateLimiter, wanted: usize) -> io::Result<usize> {
        let status = limiter.status();
        let most = match status.reset_after() {
            None => status.remaining(),
            // A window's tokens come back in lumps, and a large piece that has to wait would leave most of
            // a lump unused. So a piece is what is there, or else small.
            Some(_) if !matches!(status.refill, Refill::Steady { .. } | Refill::Never) => {
                let small = status.limit().div_ceil(MARKS);
                match status.remaining() {
                    0 => small,
                    remaining if limiter.line_count().is_zero() => remaining,
                    remaining => remaining.min(small),
                }
            }
            Some(_) if self.is_behind && status.limit() > 0 => largest_take(&status),
            Some(_) => status.limit(),
        };
        if most == 0 && wanted > 0 {
            let message = format!("the quota of {} passes no more bytes", limiter.quota());
            return Err(io::Error::new(ErrorKind::QuotaExceeded, message));
        }
        Ok(most.div_ceil(1 << self.stalls.saturating_sub(1)).min(wanted as u64) as usize)
    }

    /// Blocks until the next piece of `wanted` bytes is paid for.
    pub(super) fn pay(&mut self, limiter: &RateLimiter, wanted: usize) -> io::Result<Paid> {
        if wanted == 0 {
            return Ok(Paid(None));
        }
        loop {
            let answer = block(limiter, self.piece(limiter, wanted)? as u64, true, None);
            if let Some(paid) = self.note(answer.ok().map(|(_, receipt)| receipt), wanted) {
                return Ok(paid);
            }
        }
    }

    /// A refusal means that the quota or a total shrank, or that a rival took from a piece above the
    /// burst. Either way the caller sizes its piece again.
    fn note(&mut self, receipt: Option<Receipt>, wanted: usize) -> Option<Paid> {
        self.is_behind = receipt.is_some_and(|receipt| receipt.tokens < wanted as u64);
        receipt.map(|receipt| Paid(Some(receipt)))
    }
}

#[cfg(feature = "tokio")]
impl Payments {
    /// Waits until the next piece of `wanted` bytes is paid for.
    pub(super) fn poll_pay(
        &mut self,
        limiter: &Arc<RateLimiter>,
        wanted: usize,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Paid>> {
        // The caller may come back with a smaller buffer than it started to wait for.
        self.acquire.take_if(|acquire| acquire.tokens() > wanted as u64);
        if wanted == 0 {
            return Poll::Ready(Ok(Paid(None)));
        }
        loop {
            let acquire = match self.acquire.take() {
                Some(acquire) => acquire,
                None => Acquire::new(limiter.clone(), self.piece(limiter, wanted)? as u64, None),
            };
            let answer = ready!(self.acquire.insert(acquire).poll_piece(context));
            self.acquire = None;
            if let Some(paid) = self.note(answer.ok().map(|(_, receipt)| receipt), wanted) {
                return Poll::Ready(Ok(paid));
            }
        }
    }

    /// Notes whether the inner writer was ready for a piece.
    pub(super) fn note_ready(&mut self, was_ready: bool) {
        self.stalls =
            if was_ready { self.stalls.saturating_sub(1) } else { (self.stalls + 1).min(5) };
    }
}
