//! [`ThrottledIo`] for tokio's readers and writers.

use super::io::ThrottledIo;
use super::writes::{total_length, truncated};
use std::io::{self, IoSlice, SeekFrom};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncSeek, AsyncWrite, ReadBuf};

impl<T: AsyncRead + Unpin> AsyncRead for ThrottledIo<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { inner, reads, .. } = self.get_mut();
        if !reads.is_limited() {
            return Pin::new(inner).poll_read(context, buffer);
        }
        let offered = buffer.remaining();
        let room = buffer.initialize_unfilled_to(reads.room_for_task(offered));
        let size = ready!(reads.poll_read(context, (room, offered), |context, room| {
            let mut room = ReadBuf::new(room);
            Pin::new(inner).poll_read(context, &mut room).map_ok(|()| room.filled().len())
        }))?;
        buffer.advance(size);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ThrottledIo<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { inner, writes, .. } = self.get_mut();
        writes.poll_write(context, buffer.len(), |context, size| {
            Pin::new(inner).poll_write(context, &buffer[..size])
        })
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { inner, writes, .. } = self.get_mut();
        writes.poll_write(context, total_length(buffers), |context, size| {
            Pin::new(inner).poll_write_vectored(context, &truncated(buffers, size))
        })
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writes.pieces.leave();
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

impl<T: AsyncSeek + Unpin> AsyncSeek for ThrottledIo<T> {
    fn start_seek(self: Pin<&mut Self>, position: SeekFrom) -> io::Result<()> {
        let Self { inner, reads, is_seeking, .. } = self.get_mut();
        Pin::new(inner).start_seek(reads.inner_seek(position)).map(|()| *is_seeking = true)
    }

    /// Tokio also calls this before each seek, when the bytes that were read ahead are still good.
    fn poll_complete(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<u64>> {
        let Self { inner, reads, is_seeking, .. } = self.get_mut();
        let position = ready!(Pin::new(inner).poll_complete(context));
        if std::mem::take(is_seeking) && position.is_ok() {
            reads.discard();
        }
        Poll::Ready(position.map(|position| position.saturating_sub(reads.read_ahead())))
    }
}
