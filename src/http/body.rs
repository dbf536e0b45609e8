//! A body that keeps its request counted as in progress.

use crate::limiter::OwnedPermit;
use std::pin::Pin;
use std::task::{Poll, ready};

pin_project_lite::pin_project! {
    /// A response body that holds its request's concurrency permit until it ends or is dropped.
    pub(super) struct Holding<B> {
        #[pin]
        body: B,
        permit: Option<OwnedPermit>,
    }
}

impl<B> Holding<B> {
    pub(super) fn new(body: B, permit: OwnedPermit) -> Self {
        Self { body, permit: Some(permit) }
    }

    pub(super) fn body(&self) -> &B {
        &self.body
    }

    pub(super) fn poll_with<T>(
        self: Pin<&mut Self>,
        poll: impl FnOnce(Pin<&mut B>) -> Poll<Option<T>>,
    ) -> Poll<Option<T>> {
        let this = self.project();
        let next = ready!(poll(this.body));
        this.permit.take_if(|_| next.is_none());
        Poll::Ready(next)
    }
}
