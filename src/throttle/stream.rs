//! A stream at one token an item.

use super::handle::{Handle, IntoLimiter};
use crate::wait::Acquire;
use futures_core::Stream;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

pin_project_lite::pin_project! {
    /// A stream that yields one item for each token.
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
    /// It waits only when it has an item in hand. If no token can ever come, as after a total has
    /// run out, it ends early, and [`into_parts`](Self::into_parts) gives you the rest.
    ///
    /// # Cancel safety
    ///
    /// A cancelled `next()` loses no item. The stream keeps its place in line, and while it is not
    /// polled it delays other users of the limiter by no more than one token's time and 5 ms.
    #[must_use = "streams do nothing unless polled"]
    pub struct ThrottledStream<S: Stream> {
        #[pin]
        inner: S,
        limiter: Handle,
        item: Option<S::Item>,
        wait: Option<Acquire<Handle>>,
    }
}

impl<S: Stream> ThrottledStream<S> {
    /// Wraps `inner`. Pass an `Arc` or a `&'static` reference to share one limit among streams.
    pub fn new(inner: S, limiter: impl IntoLimiter) -> Self {
        Self { inner, limiter: limiter.into_handle(), item: None, wait: None }
    }

    /// The item that was still without a token, if any, and the stream that follows it.
    pub fn into_parts(self) -> (Option<S::Item>, S) {
        (self.item, self.inner)
    }
}

impl<S: Stream> Stream for ThrottledStream<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let this = self.project();
        if this.item.is_none() {
            let Some(item) = ready!(this.inner.poll_next(context)) else {
                return Poll::Ready(None);
            };
            *this.item = Some(item);
        }
        let wait = this.wait.get_or_insert_with(|| Acquire::new(this.limiter.clone(), 1, None));
        let granted = ready!(Pin::new(wait).poll(context)).is_ok();
        *this.wait = None;
        Poll::Ready(this.item.take_if(|_| granted))
    }
}

impl<S: Stream + fmt::Debug> fmt::Debug for ThrottledStream<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThrottledStream")
            .field("inner", &self.inner)
            .field("limiter", &*self.limiter)
            .finish()
    }
}
