//! [`ThrottledIo`] for tokio's readers and writers.

use super::io::{ThrottledIo, piece, settle};
use crate::RateLimiter;
use crate::wait::{Wait, Waiter};
use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A place in line, and the bytes that it is for.
type Turn = Option<(usize, Wait<Arc<RateLimiter>>)>;

#[derive(Default)]
pub(super) struct Turns {
    read: Turn,
    write: Turn,
}

/// Waits for the tokens of the next piece of `wanted` bytes, and returns its size.
fn poll_pay(
    turn: &mut Turn,
    limiter: &Arc<RateLimiter>,
    wanted: usize,
    context: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    // The caller may come back with a smaller buffer than it started to wait for.
    turn.take_if(|(size, _)| *size > wanted);
    let (size, wait) = match turn {
        Some(turn) => turn,
        None if wanted == 0 => return Poll::Ready(Ok(0)),
        None => {
            let size = piece(limiter, wanted)?;
            turn.insert((size, Waiter::new(Arc::clone(limiter), size as u64, None).into_future()))
        }
    };
    let (size, granted) = (*size, ready!(Pin::new(wait).poll(context)).is_ok());
    *turn = None;
    if granted {
        return Poll::Ready(Ok(size));
    }
    // The quota or a total shrank. Let those ahead in line run before sizing the piece again.
    context.waker().wake_by_ref();
    Poll::Pending
}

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
        let size = ready!(poll_pay(&mut this.turns.read, &this.limiter, wanted, context))?;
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
        let size = ready!(poll_pay(&mut this.turns.write, &this.limiter, buffer.len(), context))?;
        let outcome = Pin::new(&mut this.inner).poll_write(context, &buffer[..size]);
        // A stalled peer keeps no tokens: saved up, they would pass on top of a later full burst.
        settle(&this.limiter, size, if let Poll::Ready(Ok(moved)) = outcome { moved } else { 0 });
        outcome
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.turns.write = None;
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
