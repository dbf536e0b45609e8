//! The shell for tower: axum, hyper and tonic.

use super::admission::{Admission, Decision};
use super::bill::Bill;
use super::body::Holding;
use super::drain::drain;
use super::limits::Limits;
use crate::policy::{Address, Head};
use axum::BoxError;
use axum::body::Body as AnyBody;
use axum::extract::connect_info::MockConnectInfo;
use axum::extract::{ConnectInfo, FromRequestParts};
use bytes::Bytes;
use http::{Extensions, Request, Response, Version};
use http_body::{Body, Frame, SizeHint};
use std::any::Any;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tower_layer::Layer;
use tower_service::Service;

impl<S> Layer<S> for Limits {
    type Service = Limited<S>;

    fn layer(&self, inner: S) -> Limited<S> {
        Limited { inner, limits: self.clone(), peer: None }
    }
}

/// A tower service behind [`Limits`]. Its responses have axum's boxed body, which hyper and tonic
/// accept too.
#[derive(Clone, Debug)]
pub struct Limited<S> {
    inner: S,
    limits: Limits,
    peer: Option<Address>,
}

impl<S> Limited<S> {
    /// Says whose connection this service is for. Plain hyper needs this; axum and tonic put the
    /// address in each request.
    #[must_use]
    pub fn with_peer(self, peer: SocketAddr) -> Self {
        Self { peer: Some(Address::of_socket(&peer)), ..self }
    }
}

impl<S, In, Out> Service<Request<In>> for Limited<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    In: 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<AnyBody>;
    type Error = S::Error;
    type Future = ResponseFuture<S, In>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let peer = self.peer.or_else(|| peer(request.extensions()));
        let decision = Decision::new(&self.limits.0.edition(), Head::of(&request), peer);
        ResponseFuture { state: State::after(decision, &mut self.inner, request, peer) }
    }
}

impl<S: Sync> FromRequestParts<S> for Bill {
    type Rejection = Infallible;

    async fn from_request_parts(
        parts: &mut http::request::Parts,
        _: &S,
    ) -> Result<Self, Infallible> {
        Ok(parts.extensions.get().cloned().unwrap_or_default())
    }
}

#[inline(always)]
fn peer(extensions: &Extensions) -> Option<Address> {
    match extensions.get() {
        Some(ConnectInfo(socket)) => Some(Address::of_socket(socket)),
        None => other_peer(extensions),
    }
}

fn other_peer(extensions: &Extensions) -> Option<Address> {
    #[cfg(feature = "tonic")]
    if let Some(socket) =
        extensions.get().and_then(tonic::transport::server::TcpConnectInfo::remote_addr)
    {
        return Some(Address::of_socket(&socket));
    }
    extensions
        .get()
        .or_else(|| extensions.get().map(|MockConnectInfo(socket)| socket))
        .map(Address::of_socket)
}

/// A call that waits for its decision, and then for its service to be ready.
struct Parked<S, In> {
    decision: Decision,
    service: S,
    request: Request<In>,
    peer: Option<Address>,
}

pin_project_lite::pin_project! {
    /// The future of [`Limited`]. It holds the service's own future inline, with no box.
    ///
    /// # Cancel safety
    ///
    /// Dropping it frees the request's permits. If the request had passed, its tokens stay spent.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S: Service<Request<In>>, In> {
        #[pin]
        state: State<S::Future, Parked<S, In>>,
    }
}

pin_project_lite::pin_project! {
    #[project = Projected]
    enum State<F, Call> {
        Passed { #[pin] response: F, admission: Admission },
        Refused { reply: Option<Box<Response<Bytes>>> },
        // Only with a round trip or a wait.
        Waiting { parked: Option<Box<Call>> },
        // Only while Redis is making a refund or a settlement that the headers are to show.
        Settling { response: Option<Box<Response<AnyBody>>>, admission: Admission },
    }
}

impl<S: Service<Request<In>> + Clone, In: 'static> State<S::Future, Parked<S, In>> {
    /// `service` is ready.
    #[inline(always)]
    fn after(
        decision: Decision,
        service: &mut S,
        mut request: Request<In>,
        peer: Option<Address>,
    ) -> Self {
        match decision {
            Decision::Passed(mut admission) => {
                if let Some(bill) = admission.bill(|| request.extensions_mut().remove()) {
                    request.extensions_mut().insert(bill);
                }
                Self::Passed { response: admission.watch(|| service.call(request)), admission }
            }
            Decision::Refused(reply) => {
                discard(request);
                Self::Refused { reply: Some(reply) }
            }
            Decision::Later(_) => {
                // A service that is ready may have reserved what others need, and a clone has not.
                *service = service.clone();
                let parked = Parked { decision, service: service.clone(), request, peer };
                Self::Waiting { parked: Some(parked.into()) }
            }
        }
    }

    #[inline(never)]
    fn poll_parked(
        slot: &mut Option<Box<Parked<S, In>>>,
        context: &mut Context<'_>,
    ) -> Poll<Result<Self, S::Error>> {
        let Parked { decision, service, request, peer } =
            &mut **slot.as_mut().expect("polled after it ended");
        ready!(decision.poll(context, Head::of(request), *peer));
        if let Decision::Passed(admission) = decision {
            let readiness = ready!(admission.watch(|| service.poll_ready(context)));
            readiness.inspect_err(|_| admission.fail(500))?;
        }
        let Parked { decision, mut service, request, peer } = *slot.take().expect("it is there");
        Poll::Ready(Ok(Self::after(decision, &mut service, request, peer)))
    }
}

impl<S, In, Out> Future for ResponseFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    In: 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<AnyBody>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Projected::Passed { response, admission } => {
                    let outcome = ready!(admission.watch(|| response.poll(context)));
                    let mut response = outcome.inspect_err(|_| admission.fail(500))?;
                    admission.visit(|open| {
                        let is_stream = response.body().size_hint().exact().is_none();
                        open.see_response(
                            response.status().as_u16(),
                            response.headers(),
                            is_stream,
                        );
                    });
                    if let Poll::Ready(held) =
                        admission.poll_finish(context.waker(), response.headers_mut())
                    {
                        return Poll::Ready(Ok(holding(response, held)));
                    }
                    let admission = std::mem::take(admission);
                    state.set(State::Settling {
                        response: Some(holding(response, None).into()),
                        admission,
                    });
                    return Poll::Pending;
                }
                Projected::Settling { response, admission } => {
                    let headers = response.as_mut().expect("polled after it ended").headers_mut();
                    let held = ready!(admission.poll_finish(context.waker(), headers));
                    return Poll::Ready(Ok(holding(*response.take().expect("it is there"), held)));
                }
                Projected::Refused { reply } => {
                    return Poll::Ready(Ok(reply
                        .take()
                        .expect("polled after it ended")
                        .map(AnyBody::from)));
                }
                Projected::Waiting { parked } => {
                    let next = ready!(State::poll_parked(parked, context))?;
                    state.set(next);
                }
            }
        }
    }
}

/// A body that is axum's already, and has nothing to hold, is not boxed again.
#[inline(always)]
fn holding<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static>(
    response: Response<B>,
    held: Option<Admission>,
) -> Response<AnyBody> {
    match held {
        Some(admission) => response.map(|body| AnyBody::new(Holding::new(body, admission))),
        None => response.map(AnyBody::new),
    }
}

/// Drops a refused request. A layer asks nothing of a request's body, so it can drain only the servers' own types.
#[cold]
fn discard<B: 'static>(request: Request<B>) {
    if request.version() == Version::HTTP_2 {
        let body: &mut dyn Any = &mut Some(request.into_body());
        drain_if::<AnyBody>(body);
        drain_if::<hyper::body::Incoming>(body);
        #[cfg(feature = "tonic")]
        drain_if::<tonic::body::Body>(body);
    }
}

fn drain_if<B: Body<Data = Bytes> + Unpin + Send + 'static>(body: &mut dyn Any) {
    let body = body.downcast_mut().and_then(Option::<B>::take).filter(|it| !it.is_end_stream());
    if let Some((mut body, runtime)) = body.zip(tokio::runtime::Handle::try_current().ok()) {
        let length = |frame: Frame<Bytes>| frame.data_ref().map_or(0, Bytes::len);
        runtime.spawn(drain(move |context| {
            Pin::new(&mut body).poll_frame(context).map(|next| next?.ok().map(length))
        }));
    }
}

impl<B: Body<Data = Bytes>> Body for Holding<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        self.poll_with(|body| body.poll_frame(context), |frame| frame.as_ref().ok()?.trailers_ref())
    }

    fn is_end_stream(&self) -> bool {
        self.body().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body().size_hint()
    }
}
