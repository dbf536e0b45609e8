//! Paying for bytes, a piece at a time.

use crate::bucket::Receipt;
use crate::limiter::RateLimiter;
use crate::wait::{Waitable, block};
use std::io::{self, ErrorKind};
#[cfg(feature = "tokio")]
use {
    crate::wait::Acquire,
    std::sync::Arc,
    std::task::{Context, Poll, ready},
};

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

/// How many of `wanted` bytes one take can cover.
fn piece(limiter: &RateLimiter, wanted: usize) -> io::Result<u64> {
    let status = limiter.status();
    let most = if status.reset_after().is_some() { status.limit() } else { status.remaining() };
    if most == 0 && wanted > 0 {
        let message = format!("the quota of {} passes no more bytes", limiter.quota());
        return Err(io::Error::new(ErrorKind::QuotaExceeded, message));
    }
    Ok(most.min(wanted as u64))
}

/// How many of `wanted` bytes to fetch before paying: a piece, or a millisecond of the rate if that
/// is more, since one timer tick can then pay for several pieces.
pub(super) fn read_ahead(limiter: &RateLimiter, wanted: usize) -> io::Result<usize> {
    let status = limiter.status();
    let per_tick = status.refill.position(1_000_000).0 / status.token;
    Ok(piece(limiter, wanted)?.max(per_tick.min(wanted as u64)) as usize)
}

/// Blocks until the next piece of `wanted` bytes is paid for.
pub(super) fn pay_blocking(limiter: &RateLimiter, wanted: usize) -> io::Result<Paid> {
    if wanted == 0 {
        return Ok(Paid(None));
    }
    loop {
        // A refusal means that the quota or a total shrank meanwhile, so size the piece again.
        if let Ok((_, receipt)) = block(limiter, piece(limiter, wanted)?, wanted as u64, None) {
            return Ok(Paid(Some(receipt)));
        }
    }
}

/// A task's wait for its next piece.
#[cfg(feature = "tokio")]
#[derive(Default)]
pub(super) struct Payment(Option<Acquire<Arc<RateLimiter>>>);

#[cfg(feature = "tokio")]
impl Payment {
    /// Waits until the next piece of `wanted` bytes is paid for.
    pub(super) fn poll(
        &mut self,
        limiter: &Arc<RateLimiter>,
        wanted: usize,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Paid>> {
        // The caller may come back with a smaller buffer than it started to wait for.
        self.0.take_if(|acquire| acquire.tokens() > wanted as u64);
        if wanted == 0 {
            return Poll::Ready(Ok(Paid(None)));
        }
        loop {
            let acquire = match &mut self.0 {
                Some(acquire) => acquire,
                None => self.0.insert(Acquire::new(limiter.clone(), piece(limiter, wanted)?, None)),
            };
            let answer = ready!(acquire.poll_up_to(wanted as u64, context));
            self.0 = None;
            // A refusal means that the quota or a total shrank meanwhile, so size the piece again.
            if let Ok((_, receipt)) = answer {
                return Poll::Ready(Ok(Paid(Some(receipt))));
            }
        }
    }
}
