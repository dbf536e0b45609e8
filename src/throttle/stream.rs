//! A stream that pays for each item.

use super::handle::IntoLimiter;
use super::items::Items;
use crate::wait::Patience;
use futures_core::Stream;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pin_project_lite::pin_project! {
    /// A stream that yields one item for each token, or for [any other cost](Self::with_cost).
    ///
    /// ```
    /// use atomic_limiter::{Quota, RateLimiter, ThrottledStream};
    /// use futures_util::{StreamExt, stream};
    ///
    /// # #[tokio::main] async fn main() {
    /// let limiter = RateLimiter::new(Quota::per_second(200).burst(1));
    /// let jobs = ThrottledStream::new(stream::iter(1..=3), limiter);
    /// assert_eq!(jobs.collect::<Vec<_>>().await, [1, 2, 3]);
    /// # }
    /// ```
    ///
    /// It waits only when it has an item in hand. A stream cannot report an error, so under a quota of zero or a
    /// spent total it waits for a change or a refund. If nobody else can reach the limiter to make one, it ends
    /// early, and [`into_parts`](Self::into_parts) gives you the rest.
    ///
    /// # Cancel safety
    ///
    /// A cancelled `next()` loses no item. The stream keeps its place in line, as
    /// [a waiter that is late](crate::manual::guide#a-waiter-that-is-late).
    #[must_use = "streams do nothing unless polled"]
    pub struct ThrottledStream<S: Stream> {
        #[pin]
        inner: S,
        items: Items<S::Item>,
    }
}

impl<S: Stream> ThrottledStream<S> {
    /// Wraps `inner`. Pass an `Arc`, a `&'static` reference or a key to share one limit among streams.
    pub fn new(inner: S, limiter: impl IntoLimiter) -> Self {
        let items = Items::new(limiter.into_handle(), |it| {
            it.patience_if_shared(Patience::ThroughAnything)
        });
        Self { inner, items }
    }

    /// Makes each item cost as many tokens as `cost_of` gives for it, such as its size. An item that costs more
    /// than the burst is paid for in pieces, at the quota's rate.
    pub fn with_cost(mut self, cost_of: impl Fn(&S::Item) -> u64 + Send + Sync + 'static) -> Self {
        self.items.cost_of = Some(Box::new(cost_of));
        self
    }

    /// How long it has spent in line so far, added up. A wait counts once it has ended.
    #[must_use]
    pub fn waited(&self) -> Duration {
        self.items.waited()
    }

    /// The item that was still without its tokens, if any, and the stream that follows it.
    pub fn into_parts(self) -> (Option<S::Item>, S) {
        (self.items.in_hand, self.inner)
    }
}

impl<S: Stream> Stream for ThrottledStream<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let this = self.project();
        if this.items.in_hand.is_none() {
            this.items.in_hand = ready!(this.inner.poll_next(context));
        }
        this.items.poll_pay(context).map(|paid| paid.unwrap_or(None))
    }
}

impl<S: Stream + fmt::Debug> fmt::Debug for ThrottledStream<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThrottledStream")
            .field("inner", &self.inner)
            .field("limiter", self.items.limiter())
            .finish()
    }
}
