//! A sink at one token an item.

use super::handle::{Handle, IntoLimiter};
use crate::bucket::Denied;
use crate::wait::Acquire;
use futures_core::Stream;
use futures_sink::Sink;
use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

pin_project_lite::pin_project! {
    /// A sink that passes on one item for each token. If the inner sink is also a stream, as a WebSocket
    /// is, so is this, with no limit on that side.
    ///
    /// ```
    /// use atomic_limiter::{Quota, RateLimiter, ThrottledSink};
    /// use futures_util::SinkExt;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let limiter = RateLimiter::new(Quota::per_second(200).burst(1));
    /// let mut messages = ThrottledSink::new(Vec::new(), limiter);
    /// for message in ["one", "two", "three"] {
    ///     messages.send(message).await?;
    /// }
    /// assert_eq!(messages.into_parts(), (None, vec!["one", "two", "three"]));
    /// # Ok(()) }
    /// ```
    ///
    /// It keeps one item, and takes its token only once the inner sink is ready for it. While it waits for
    /// a token it flushes the inner sink, so that items do not gather there and leave together.
    ///
    /// # Cancel safety
    ///
    /// An item that was accepted is not lost: it goes out at the next send, flush or close. Until then it
    /// keeps its place in line, and delays other users of the limiter by no more than one token's time and
    /// 5 ms.
    #[must_use = "sinks do nothing unless polled"]
    pub struct ThrottledSink<S, Item> {
        #[pin]
        inner: S,
        limiter: Handle,
        item: Option<Item>,
        wait: Option<Acquire<Handle>>,
    }
}

/// Why a [`ThrottledSink`] failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SinkError<E> {
    /// No token can ever come, as after a total has run out. The sink still has the item.
    Denied(Denied),
    /// The inner sink failed.
    Inner(E),
}

impl<S: Sink<Item>, Item> ThrottledSink<S, Item> {
    /// Wraps `inner`. Pass an `Arc` or a `&'static` reference to share one limit among sinks.
    pub fn new(inner: S, limiter: impl IntoLimiter) -> Self {
        Self { inner, limiter: limiter.into_handle(), item: None, wait: None }
    }

    /// The item that was still without a token, if any, and the inner sink.
    pub fn into_parts(self) -> (Option<Item>, S) {
        (self.item, self.inner)
    }
}

impl<S: Sink<Item>, Item> Sink<Item> for ThrottledSink<S, Item> {
    type Error = SinkError<S::Error>;

    /// Passes on the item in hand, if there is one.
    fn poll_ready(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Self::Error>> {
        let mut this = self.project();
        if this.item.is_none() {
            return Poll::Ready(Ok(()));
        }
        if this.inner.as_mut().poll_ready(context).map_err(SinkError::Inner)?.is_pending() {
            // A stalled peer keeps no tokens.
            *this.wait = None;
            return Poll::Pending;
        }
        let wait = this.wait.get_or_insert_with(|| Acquire::new(this.limiter.clone(), 1, None));
        let Poll::Ready(answer) = Pin::new(wait).poll(context) else {
            let _ = this.inner.poll_flush(context).map_err(SinkError::Inner)?;
            return Poll::Pending;
        };
        *this.wait = None;
        answer.map_err(SinkError::Denied)?;
        let item = this.item.take().expect("it was there above");
        Poll::Ready(this.inner.start_send(item).map_err(SinkError::Inner))
    }

    fn start_send(self: Pin<&mut Self>, item: Item) -> Result<(), Self::Error> {
        let earlier = self.project().item.replace(item);
        assert!(earlier.is_none(), "start_send was called before poll_ready had succeeded");
        Ok(())
    }

    fn poll_flush(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Self::Error>> {
        ready!(self.as_mut().poll_ready(context))?;
        self.project().inner.poll_flush(context).map_err(SinkError::Inner)
    }

    /// The inner sink is closed even if the item in hand is refused.
    fn poll_close(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Self::Error>> {
        let sent = ready!(self.as_mut().poll_ready(context));
        let closed = ready!(self.project().inner.poll_close(context)).map_err(SinkError::Inner);
        Poll::Ready(sent.and(closed))
    }
}

impl<S: Stream, Item> Stream for ThrottledSink<S, Item> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<S::Item>> {
        self.project().inner.poll_next(context)
    }
}

impl<S: fmt::Debug, Item> fmt::Debug for ThrottledSink<S, Item> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThrottledSink")
            .field("inner", &self.inner)
            .field("limiter", &*self.limiter)
            .finish()
    }
}

impl<E: fmt::Display> fmt::Display for SinkError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(denied) => denied.fmt(f),
            Self::Inner(error) => error.fmt(f),
        }
    }
}

impl<E: Error> Error for SinkError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Denied(_) => None,
            Self::Inner(error) => error.source(),
        }
    }
}
