//! [`ThrottledIo`] for the readers and writers of `futures-io`, which smol uses.

use super::io::ThrottledIo;
use super::writes::{total_length, truncated};
use futures_io::{AsyncRead, AsyncSeek, AsyncWrite};
use std::io::{self, IoSlice, SeekFrom};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

impl<T: AsyncRead + Unpin> AsyncRead for ThrottledIo<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { inner, reads, .. } = self.get_mut();
        if !reads.is_limited() {
            return Pin::new(inner).poll_read(context, buffer);
        }
        let (room, offered) = (reads.room_for_task(buffer.len()), buffer.len());
        reads.poll_read(context, (&mut buffer[..room], offered), |context, room| {
            Pin::new(inner).poll_read(context, room)
        })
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

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writes.pieces.leave();
        Pin::new(&mut self.inner).poll_close(context)
    }
}

impl<T: AsyncSeek + Unpin> AsyncSeek for ThrottledIo<T> {
    fn poll_seek(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        position: SeekFrom,
    ) -> Poll<io::Result<u64>> {
        let Self { inner, reads, .. } = self.get_mut();
        let position = ready!(Pin::new(inner).poll_seek(context, reads.inner_seek(position)))?;
        reads.discard();
        Poll::Ready(Ok(position))
    }
}
