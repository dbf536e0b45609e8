//! A reader or writer at one token a byte.

use super::bytes::handle_among;
use super::handle::IntoLimiter;
use super::reads::Reads;
use super::writes::{Writes, total_length, truncated};
use std::fmt;
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
use std::time::Duration;

/// A reader or writer that passes one byte for each token. It implements [`Read`], [`Write`] and
/// [`Seek`]. For a type that is `Unpin`, the `tokio` and `futures` features add their async kin.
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
/// Pass an `Arc`, a `&'static` reference or a key to share one limit among connections. Those that are waiting
/// take turns of at most 8 KiB, so a larger buffer gets no larger share. To limit reads and writes apart, start
/// from [`unlimited`](Self::unlimited).
///
/// Under a quota of zero it waits for a change, if anyone else can reach the limiter to make one. Otherwise, when no
/// byte can pass, as after a total has run out, the error is [`io::ErrorKind::QuotaExceeded`].
///
/// It holds a buffer only while bytes that it has read are waiting for their tokens. If a read has been
/// cancelled or has failed, seek before you write to the same file, as with a `BufReader`.
///
/// # Cancel safety
///
/// A cancelled read or write loses no bytes. It keeps its place in line until the next call in the
/// same direction, or until this is dropped. To other users of the limiter, and to the other
/// direction, it is meanwhile [a waiter that is late](crate::manual::guide#a-waiter-that-is-late).
pub struct ThrottledIo<T> {
    pub(super) inner: T,
    pub(super) reads: Reads,
    pub(super) writes: Writes,
    #[cfg(feature = "tokio")]
    pub(super) is_seeking: bool,
}

impl<T> ThrottledIo<T> {
    /// Wraps `inner`, whose reads and writes both draw on `limiter`.
    pub fn new(inner: T, limiter: impl IntoLimiter) -> Self {
        let limiter = limiter.into_handle();
        let mut throttled = Self::unlimited(inner);
        throttled.reads.pieces.push(limiter.clone());
        throttled.writes.pieces.push(limiter);
        throttled
    }

    /// Wraps `inner` with no limit yet. Each direction can be given any number.
    ///
    /// ```
    /// use atomic_limiter::{Quota, RateLimiter, ThrottledIo};
    /// use std::{net::TcpStream, sync::LazyLock};
    ///
    /// static UPLINK: LazyLock<RateLimiter> = LazyLock::new(|| RateLimiter::new(Quota::per_second(50_000_000)));
    ///
    /// fn throttle(socket: TcpStream) -> ThrottledIo<TcpStream> {
    ///     let own = RateLimiter::new(Quota::per_second(1_000_000));
    ///     ThrottledIo::unlimited(socket).limit_writes(own).limit_writes(&*UPLINK)
    /// }
    /// ```
    pub fn unlimited(inner: T) -> Self {
        Self {
            inner,
            reads: Reads::new(),
            writes: Writes::new(),
            #[cfg(feature = "tokio")]
            is_seeking: false,
        }
    }

    /// Adds a limit on reads. A byte passes when all of them allow it, and costs each one token.
    #[must_use]
    pub fn limit_reads(mut self, limiter: impl IntoLimiter) -> Self {
        self.reads.pieces.push(handle_among(&self.writes.pieces, limiter));
        self
    }

    /// Adds a limit on writes. A byte passes when all of them allow it, and costs each one token.
    #[must_use]
    pub fn limit_writes(mut self, limiter: impl IntoLimiter) -> Self {
        self.writes.pieces.push(handle_among(&self.reads.pieces, limiter));
        self
    }

    /// How long reads have spent in line so far, added up. A wait counts once it has ended.
    #[must_use]
    pub fn reads_waited(&self) -> Duration {
        self.reads.pieces.waited()
    }

    /// How long writes have spent in line so far, added up. A wait counts once it has ended.
    #[must_use]
    pub fn writes_waited(&self) -> Duration {
        self.writes.pieces.waited()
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
}

impl<T: Read> Read for ThrottledIo<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reads.read(&mut self.inner, buffer)
    }
}

impl<T: Write> Write for ThrottledIo<T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.writes.write(buffer.len(), |size| self.inner.write(&buffer[..size]))
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        let write = |size| self.inner.write_vectored(&truncated(buffers, size));
        self.writes.write(total_length(buffers), write)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Seek> Seek for ThrottledIo<T> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.inner.seek(self.reads.inner_seek(position)).inspect(|_| self.reads.discard())
    }
}

impl<T: fmt::Debug> fmt::Debug for ThrottledIo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [reads, writes] = [&self.reads.pieces, &self.writes.pieces]
            .map(|pieces| pieces.buckets().collect::<Vec<_>>());
        f.debug_struct("ThrottledIo")
            .field("inner", &self.inner)
            .field("reads", &reads)
            .field("writes", &writes)
            .finish()
    }
}
