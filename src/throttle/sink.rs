//! A sink that pays for each item.

use super::handle::{Handle, IntoLimiter};
use super::items::Items;
use crate::bucket::Denied;
use futures_core::Stream;
use futures_sink::Sink;
use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pin_project_lite::pin_project! {
    /// A sink that passes on one item for each token, or for [any other cost](Self::with_cost). If the inner sink is
    /// also a stream, as a WebSocket is, so is this, with no limit on that side.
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
    /// Under a quota of zero it waits for a change, if anyone else can reach the limiter to make one.
    ///
    /// # Cancel safety
    ///
    /// An item that was accepted is not lost: it goes out at the next send, flush or close. Until then it
    /// keeps its place in line, as [a waiter that is late](crate::manual::guide#a-waiter-that-is-late).
    #[must_use = "sinks do nothing unless polled"]
    pub struct ThrottledSink<S, Item> {
        #[pin]
        inner: S,
        items: Items<Item>,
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
    /// Wraps `inner`. Pass an `Arc`, a `&'static` reference or a key to share one limit among sinks.
    pub fn new(inner: S, limiter: impl IntoLimiter) -> Self {
        Self { inner, items: Items::new(limiter.into_handle(), Handle::waits_out_zero) }
    }

    /// Makes each item cost as many tokens as `cost_of` gives for it, such as its size. An item that costs more
    /// than the burst is paid for in pieces, at the quota's rate.
    pub fn with_cost(mut self, cost_of: impl Fn(&Item) -> u64 + Send + Sync + 'static) -> Self {
        self.items.cost_of = Some(Box::new(cost_of));
        self
    }

    /// How long it has spent in line so far, added up. A wait counts once it has ended.
    #[must_use]
    pub fn waited(&self) -> Duration {
        self.items.waited()
    }

    /// The item that was still without its tokens, if any, and the inner sink.
    pub fn into_parts(self) -> (Option<Item>, S) {
        (self.items.in_hand, self.inner)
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
        if this.items.in_hand.is_none() {
            return Poll::Ready(Ok(()));
        }
        if this.inner.as_mut().poll_ready(context).map_err(SinkError::Inner)?.is_pending() {
            // A stalled peer keeps no tokens.
            this.items.stop_paying();
            return Poll::Pending;
        }
        let Poll::Ready(paid) = this.items.poll_pay(context) else {
            let _ = this.inner.poll_flush(context).map_err(SinkError::Inner)?;
            return Poll::Pending;
        };
        let item = paid.map_err(SinkError::Denied)?.expect("it was there above");
        Poll::Ready(this.inner.start_send(item).map_err(SinkError::Inner))
    }

    fn start_send(self: Pin<&mut Self>, item: Item) -> Result<(), Self::Error> {
        let earlier = self.project().items.in_hand.replace(item);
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
            .field("limiter", self.items.limiter())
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
