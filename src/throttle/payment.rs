//! Paying for bytes, a piece at a time.

use crate::bucket::Receipt;
use crate::limiter::RateLimiter;
use crate::wait::{Waitable, Waiter};
use std::io::{self, ErrorKind};
#[cfg(feature = "tokio")]
use {
    crate::wait::Acquire,
    std::pin::Pin,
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
        let mut waiter = Waiter::new(limiter, piece(limiter, wanted)?, None);
        waiter.allow_up_to(wanted as u64);
        // A refusal means that the quota or a total shrank meanwhile, so size the piece again.
        if let Ok((_, receipt)) = waiter.block() {
            return Ok(Paid(Some(receipt)));
        }
    }
}

/// The size of the piece that a task is in line for, and its wait.
#[cfg(feature = "tokio")]
#[derive(Default)]
pub(super) struct Payment(Option<(u64, Acquire<Arc<RateLimiter>>)>);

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
        self.0.take_if(|(size, _)| *size > wanted as u64);
        if wanted == 0 {
            return Poll::Ready(Ok(Paid(None)));
        }
        loop {
            let (_, acquire) = match &mut self.0 {
                Some(waiting) => waiting,
                None => {
                    let size = piece(limiter, wanted)?;
                    self.0.insert((size, Waiter::new(limiter.clone(), size, None).into_future()))
                }
            };
            acquire.waiter.allow_up_to(wanted as u64);
            let answer = ready!(Pin::new(acquire).poll(context));
            self.0 = None;
            // A refusal means that the quota or a total shrank meanwhile, so size the piece again.
            if let Ok((_, receipt)) = answer {
                return Poll::Ready(Ok(Paid(Some(receipt))));
            }
        }
    }
}
