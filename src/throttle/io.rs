//! A reader or writer at one token a byte.

use crate::RateLimiter;
use std::collections::VecDeque;
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

/// The most that is read ahead of its tokens.
const MAX_READ: usize = 64 * 1024;

/// A reader or writer that passes one byte for each token. It implements [`Read`] and [`Write`],
/// and with the `tokio` feature `AsyncRead` and `AsyncWrite` for a type that is `Unpin`.
///
/// ```
/// use atomic_limiter::{Quota, RateLimiter, ThrottledIo};
/// use std::io::Write;
///
/// let one_megabyte_a_second = RateLimiter::new(Quota::per_second(1_000_000).burst(16_000));
/// let mut upload = ThrottledIo::new(Vec::new(), one_megabyte_a_second);
/// upload.write_all(&[0; 50_000])?;
/// assert_eq!(upload.get_ref().len(), 50_000);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// A buffer larger than the burst moves in pieces, and only bytes that really moved are charged.
/// Pass an `Arc` to share one limit among connections. Reads and writes draw on the same limiter;
/// split a socket to limit them apart. When no byte can ever pass, as after a total has run out,
/// the error is [`ErrorKind::QuotaExceeded`].
pub struct ThrottledIo<T> {
    pub(super) inner: T,
    pub(super) limiter: Arc<RateLimiter>,
    /// Read but not yet paid for. Paying first would mean waiting for bytes that may never come.
    pub(super) unpaid: VecDeque<u8>,
    #[cfg(feature = "tokio")]
    pub(super) turns: super::tokio_io::Turns,
}

impl<T> ThrottledIo<T> {
    /// Wraps `inner`.
    pub fn new(inner: T, limiter: impl Into<Arc<RateLimiter>>) -> Self {
        Self {
            inner,
            limiter: limiter.into(),
            unpaid: VecDeque::new(),
            #[cfg(feature = "tokio")]
            turns: Default::default(),
        }
    }

    /// The wrapped value.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// The wrapped value. What you move through it is not charged.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// Unwraps it. Bytes that a cancelled or refused read had fetched are lost.
    pub fn into_inner(self) -> T {
        self.inner
    }

    /// Fetches at most `wanted` bytes into `unpaid`, with `read`.
    pub(super) fn fetch(
        &mut self,
        wanted: usize,
        read: impl FnOnce(&mut T, &mut [u8]) -> io::Result<usize>,
    ) -> io::Result<()> {
        // One byte even from a spent total, so that the end of the input is not taken for an error.
        self.unpaid.resize(piece(&self.limiter, wanted.min(MAX_READ)).unwrap_or(1), 0);
        let outcome = read(&mut self.inner, self.unpaid.make_contiguous());
        self.unpaid.truncate(*outcome.as_ref().unwrap_or(&0));
        outcome.map(drop)
    }

    /// Waits for the tokens of the next piece of `wanted` bytes, and returns its size.
    fn pay(&self, wanted: usize) -> io::Result<usize> {
        loop {
            let size = piece(&self.limiter, wanted)?;
            // A refusal means that the quota or a total shrank meanwhile, so size the piece again.
            if size == 0 || self.limiter.acquire_blocking(size as u64).is_ok() {
                return Ok(size);
            }
        }
    }
}

/// How many of `wanted` bytes one take can cover.
pub(super) fn piece(limiter: &RateLimiter, wanted: usize) -> io::Result<usize> {
    let status = limiter.status();
    let most = if status.reset_after().is_some() { status.limit() } else { status.remaining() };
    if most == 0 && wanted > 0 {
        return Err(io::Error::new(
            ErrorKind::QuotaExceeded,
            format!("the quota of {} passes no more bytes", limiter.quota()),
        ));
    }
    Ok(most.min(wanted as u64) as usize)
}

/// Gives back the tokens of bytes that were paid for and did not move.
pub(super) fn settle(limiter: &RateLimiter, paid: usize, moved: usize) {
    if moved < paid {
        limiter.refund((paid - moved) as u64);
    }
}

impl<T: Read> Read for ThrottledIo<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unpaid.is_empty() {
            self.fetch(buffer.len(), T::read)?;
        }
        let size = self.pay(buffer.len().min(self.unpaid.len()))?;
        self.unpaid.read_exact(&mut buffer[..size]).map(|()| size)
    }
}

impl<T: Write> Write for ThrottledIo<T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let size = self.pay(buffer.len())?;
        let outcome = self.inner.write(&buffer[..size]);
        settle(&self.limiter, size, *outcome.as_ref().unwrap_or(&0));
        outcome
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: fmt::Debug> fmt::Debug for ThrottledIo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThrottledIo")
            .field("inner", &self.inner)
            .field("limiter", &self.limiter)
            .finish()
    }
}
