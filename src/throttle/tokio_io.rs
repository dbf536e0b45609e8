//! [`ThrottledIo`] for tokio's readers and writers.

use super::io::ThrottledIo;
use super::payment::Payments;
use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

impl<T: AsyncRead + Unpin> AsyncRead for ThrottledIo<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.unpaid.is_empty() {
            let mut progress = Poll::Pending;
            this.fetch(buffer.remaining(), |inner, space| {
                let mut space = ReadBuf::new(space);
                progress = Pin::new(inner).poll_read(context, &mut space)?;
                Ok(space.filled().len())
            })?;
            ready!(progress);
        }
        let wanted = buffer.remaining().min(this.unpaid.len());
        let size = ready!(this.for_read.poll_pay(&this.limiter, wanted, context))?.size();
        this.unpaid.read_exact(buffer.initialize_unfilled_to(size))?;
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
        let this = self.get_mut();
        let paid = ready!(this.for_write.poll_pay(&this.limiter, buffer.len(), context))?;
        let outcome = Pin::new(&mut this.inner).poll_write(context, &buffer[..paid.size()]);
        this.for_write.note_ready(outcome.is_ready());
        // A stalled peer keeps no tokens: saved up, they would pass on top of a later full burst.
        paid.settle(&this.limiter, if let Poll::Ready(Ok(moved)) = outcome { moved } else { 0 });
        outcome
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.for_write = Payments::default();
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
