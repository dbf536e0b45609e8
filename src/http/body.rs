use crate::OwnedPermit;
use bytes::Bytes;
use std::pin::Pin;
use std::task::{Poll, ready};

pin_project_lite::pin_project! {
    /// The service's response body, or a refusal's. It holds the request's concurrency permit
    /// until it ends or is dropped.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        refusal: Bytes,
        permit: Option<OwnedPermit>,
    }
}

impl<B> ResponseBody<B> {
    pub(super) fn passed(body: B, permit: Option<OwnedPermit>) -> Self {
        Self { inner: Some(body), refusal: Bytes::new(), permit }
    }

    pub(super) fn refused(refusal: Bytes) -> Self {
        Self { inner: None, refusal, permit: None }
    }

    /// The wrapped body, or else what is left of the refusal.
    pub(super) fn get(&self) -> Result<&B, &Bytes> {
        self.inner.as_ref().ok_or(&self.refusal)
    }

    /// The next piece, from the wrapped body by `poll` or from the refusal by `piece`.
    pub(super) fn poll_with<T>(
        self: Pin<&mut Self>,
        poll: impl FnOnce(Pin<&mut B>) -> Poll<Option<T>>,
        piece: impl FnOnce(Bytes) -> T,
    ) -> Poll<Option<T>> {
        let this = self.project();
        let Some(inner) = this.inner.as_pin_mut() else {
            return (!this.refusal.is_empty()).then(|| piece(std::mem::take(this.refusal))).into();
        };
        let next: Option<T> = ready!(poll(inner));
        this.permit.take_if(|_| next.is_none());
        next.into()
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::refused(Bytes::new())
    }
}
