//! The pacer as a tower layer.

use super::outgoing::Outgoing;
use super::pacer::{PacedCall, Pacer};
use http::{Request, Response};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use tower_layer::Layer;
use tower_service::Service;

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// So many times, a call lets go of a client that is ready in order to wait its turn again. After that it keeps the
/// client, since some are never ready at the first poll.
const RELEASES: u32 = 2;

/// A client behind a [`Pacer`]. Its error is the client's own or a [`NotSent`](super::NotSent), in a box.
///
/// It is always ready, since which host a call waits for is not known until the call is made. Each call waits its turn,
/// and only then makes a clone of the client ready. So a waiting call holds nothing that calls to other hosts need.
///
/// # Cancel safety
/// A call that is dropped while it waits gives up its place and costs nothing. One that is dropped in flight counts as
/// sent. One that is kept but not polled stops nobody, unless it holds a place under `max_concurrent`.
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
            let mut call = pacer.begin(&id).await?;
            turn_when_ready(&mut call, &mut inner).await?;
            let response = inner.call(request).await.map_err(Into::into)?;
            call.answer(response.status(), response.headers());
            Ok(response)
        })
    }
}

/// Waits until a call has its turn and the client is ready, both at once. Calls that kept their turns while the client
/// was not ready would all go together.
async fn turn_when_ready<S, R>(call: &mut PacedCall<'_>, inner: &mut S) -> Result<(), BoxedError>
where
    S: Service<R, Error: Into<BoxedError>> + Clone,
{
    let mut releases = 0;
    loop {
        call.turn().await?;
        let first_poll =
            |context: &mut Context<'_>| Poll::Ready(inner.poll_ready(context).map_err(Into::into));
        if let Poll::Ready(answer) = poll_fn(first_poll).await {
            return answer;
        }
        call.give_back_turn();
        poll_fn(|context| inner.poll_ready(context)).await.map_err(Into::into)?;
        if call.try_turn() {
            return Ok(());
        }
        if releases == RELEASES {
            return Ok(call.turn().await?);
        }
        releases += 1;
        *inner = inner.clone();
    }
}
