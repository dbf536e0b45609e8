//! A reader or writer at one token a byte.

use super::payment::{Payments, read_ahead};
use crate::limiter::RateLimiter;
use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Read, Write};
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
/// A burst that refills in under a millisecond is too short for a timer, so after the first piece
/// of a buffer the bytes move a millisecond's worth at a time.
///
/// Pass an `Arc` to share one limit among connections. Reads and writes draw on the same limiter;
/// split a socket to limit them apart. When no byte can ever pass, as after a total has run out,
/// the error is [`io::ErrorKind::QuotaExceeded`].
///
/// # Cancel safety
///
/// A cancelled read or write loses no bytes. It keeps its place in line until the next call in the
/// same direction, or until this is dropped. Meanwhile it delays other users of the limiter, and
/// the other direction, by no more than the time that its piece takes to refill and 5 ms.
pub struct ThrottledIo<T> {
    pub(super) inner: T,
    pub(super) limiter: Arc<RateLimiter>,
    /// Read but not yet paid for. Paying first would mean waiting for bytes that may never come.
    pub(super) unpaid: VecDeque<u8>,
    pub(super) for_read: Payments,
    pub(super) for_write: Payments,
}

impl<T> ThrottledIo<T> {
    /// Wraps `inner`.
    pub fn new(inner: T, limiter: impl Into<Arc<RateLimiter>>) -> Self {
        Self {
            inner,
            limiter: limiter.into(),
            unpaid: VecDeque::new(),
            for_read: Payments::default(),
            for_write: Payments::default(),
        }
    }

    /// The wrapped value.
    #[must_use]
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
        self.unpaid.resize(read_ahead(&self.limiter, wanted.min(MAX_READ)), 0);
        let outcome = read(&mut self.inner, self.unpaid.make_contiguous());
        self.unpaid.truncate(*outcome.as_ref().unwrap_or(&0));
        outcome.map(drop)
    }
}

impl<T: Read> Read for ThrottledIo<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unpaid.is_empty() {
            self.fetch(buffer.len(), T::read)?;
        }
        let size = self.for_read.pay(&self.limiter, buffer.len().min(self.unpaid.len()))?.size();
        self.unpaid.read_exact(&mut buffer[..size]).map(|()| size)
    }
}

impl<T: Write> Write for ThrottledIo<T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let paid = self.for_write.pay(&self.limiter, buffer.len())?;
        let outcome = self.inner.write(&buffer[..paid.size()]);
        paid.settle(&self.limiter, *outcome.as_ref().unwrap_or(&0));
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
