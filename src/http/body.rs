//! A body that keeps its request open.

use super::admission::Open;
use std::pin::Pin;
use std::task::{Poll, ready};

pin_project_lite::pin_project! {
    /// A response body that holds its request's permits or estimate until it ends or is dropped, or whose trailers
    /// decide a refund.
    pub(super) struct Holding<B> {
        #[pin]
        body: B,
        open: Option<Open>,
    }
}

impl<B> Holding<B> {
    pub(super) fn new(body: B, open: Open) -> Self {
        Self { body, open: Some(open) }
    }

    pub(super) fn body(&self) -> &B {
        &self.body
    }

    /// `see` is shown each part of the body.
    pub(super) fn poll_with<T>(
        self: Pin<&mut Self>,
        poll: impl FnOnce(Pin<&mut B>) -> Poll<Option<T>>,
        see: impl FnOnce(&mut Open, &T),
    ) -> Poll<Option<T>> {
        let this = self.project();
        let next = ready!(poll(this.body));
        match (this.open.as_mut(), &next) {
            (Some(open), Some(part)) => see(open, part),
            _ => *this.open = None,
        }
        Poll::Ready(next)
    }
}
