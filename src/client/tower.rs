//! The pacer as a tower layer.

use super::outgoing::Outgoing;
use super::pacer::Pacer;
use http::{Request, Response};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use tower_layer::Layer;
use tower_service::Service;

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// A client behind a [`Pacer`]. Its error is the client's own or a [`NotSent`](super::NotSent), in a box.
///
/// It is always ready, since which host a call waits for is not known until the call is made. Each call waits its turn,
/// and only then makes a clone of the client ready. So a waiting call holds nothing that calls to other hosts need.
///
/// # Cancel safety
/// A call that is dropped while it waits gives up its place and costs nothing. One that is dropped in flight counts as
/// sent.
#[derive(Clone, Debug)]
pub struct Paced<S> {
    pacer: Pacer,
    inner: S,
}

impl<S> Layer<S> for Pacer {
    type Service = Paced<S>;

    fn layer(&self, inner: S) -> Paced<S> {
        Paced { pacer: self.clone(), inner }
    }
}

impl<S, B, R> Service<Request<B>> for Paced<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxedError>,
    B: Send + 'static,
{
    type Response = Response<R>;
    type Error = BoxedError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<R>, BoxedError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxedError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let id = self.pacer.id_of(&Outgoing::of(&request, &mut None));
        let Self { pacer, mut inner } = self.clone();
        Box::pin(async move {
            let clearance = pacer.clear(&id).await?;
            poll_fn(|context| inner.poll_ready(context)).await.map_err(Into::into)?;
            let response = inner.call(request).await.map_err(Into::into)?;
            clearance.answer(response.status(), response.headers());
            Ok(response)
        })
    }
}
