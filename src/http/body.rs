//! A body that keeps its request open.

use super::admission::Admission;
use std::pin::Pin;
use std::task::{Poll, ready};

pin_project_lite::pin_project! {
    /// A response body that holds its request's permits or estimate until it ends or is dropped, or whose trailers
    /// decide a refund.
    pub(super) struct Holding<B> {
        #[pin]
        body: B,
        admission: Admission,
    }
}

impl<B> Holding<B> {
    pub(super) fn new(body: B, admission: Admission) -> Self {
        Self { body, admission }
    }

    pub(super) fn body(&self) -> &B {
        &self.body
    }

    /// `trailers` finds those in a part of the body, if it has them.
    pub(super) fn poll_with<T>(
        self: Pin<&mut Self>,
        poll: impl FnOnce(Pin<&mut B>) -> Poll<Option<T>>,
        trailers: impl FnOnce(&T) -> Option<&http::HeaderMap>,
    ) -> Poll<Option<T>> {
        let this = self.project();
        let next = ready!(this.admission.watch(|| poll(this.body)));
        match next.as_ref().map(trailers) {
            Some(Some(trailers)) => _ = this.admission.visit(|open| open.see_grpc_status(trailers)),
            Some(None) => {}
            None => *this.admission = Admission::default(),
        }
        Poll::Ready(next)
    }
}
