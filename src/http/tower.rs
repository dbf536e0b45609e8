//! The shell for tower: axum, hyper and tonic.

use super::admission::{Admission, Deciding, Detour};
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
    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let peer = self.peer.or_else(|| peer(request.extensions()));
        let mut admission = Admission::default();
        let outcome = admission.admit(&self.limits.0.edition(), Head::of(&request), peer);
        if let Err(detour) = outcome {
            return ResponseFuture::detoured(detour, &mut self.inner, request, peer);
        }
        attach_bill(&admission, &mut request);
        let guard = admission.guard();
        let response = self.inner.call(request);
        guard.disarm();
        ResponseFuture { state: State::Passed { response, admission } }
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
    /// It is `None` once the request has passed.
    deciding: Option<Deciding>,
    admission: Admission,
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

impl<S: Service<Request<In>> + Clone, In: 'static> ResponseFuture<S, In> {
    #[inline(never)]
    fn detoured(
        detour: Detour,
        service: &mut S,
        request: Request<In>,
        peer: Option<Address>,
    ) -> Self {
        // A service that is ready may have reserved what others need, and a clone has not.
        *service = service.clone();
        let deciding = match detour {
            Detour::Refused(reply) => return Self { state: refused(reply, request) },
            Detour::Later(deciding) => Some(deciding),
        };
        let admission = Admission::default();
        let parked = Parked { deciding, admission, service: service.clone(), request, peer };
        Self { state: State::Waiting { parked: Some(parked.into()) } }
    }
}

/// Gives the state that follows [`State::Waiting`].
#[inline(never)]
fn poll_parked<S: Service<Request<In>, Future = F>, In: 'static, F, Call>(
    slot: &mut Option<Box<Parked<S, In>>>,
    context: &mut Context<'_>,
) -> Poll<Result<State<F, Call>, S::Error>> {
    let parked = slot.as_mut().expect("polled after it ended");
    if let Some(deciding) = &mut parked.deciding {
        match ready!(deciding.poll(context, Head::of(&parked.request), parked.peer)) {
            Ok(admission) => parked.admission = admission,
            Err(reply) => {
                return Poll::Ready(Ok(refused(reply, slot.take().expect("it is there").request)));
            }
        }
        parked.deciding = None;
    }
    let readiness = ready!(parked.admission.watch(|| parked.service.poll_ready(context)));
    let Parked { mut admission, mut service, mut request, .. } = *slot.take().expect("it is there");
    readiness.inspect_err(|_| admission.fail(500))?;
    attach_bill(&admission, &mut request);
    Poll::Ready(Ok(State::Passed {
        response: admission.watch(|| service.call(request)),
        admission,
    }))
}

#[inline(always)]
fn attach_bill<B>(admission: &Admission, request: &mut Request<B>) {
    if let Some(bill) = admission.bill(|| request.extensions_mut().remove()) {
        request.extensions_mut().insert(bill);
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
                Projected::Passed { response, admission } if admission.is_empty() => {
                    return response.poll(context).map_ok(|response| response.map(AnyBody::new));
                }
                Projected::Passed { response, admission } => {
                    let guard = admission.guard();
                    let polled = response.poll(context);
                    guard.disarm();
                    let mut response = ready!(polled).inspect_err(|_| admission.fail(500))?;
                    admission.visit(|open| {
                        let is_stream = response.body().size_hint().exact().is_none();
                        open.see_response(
                            response.status().as_u16(),
                            response.headers(),
                            is_stream,
                        );
                    });
                    match admission.poll_finish(context.waker(), response.headers_mut()) {
                        Poll::Ready(false) => return Poll::Ready(Ok(response.map(AnyBody::new))),
                        Poll::Ready(true) => return Poll::Ready(Ok(holding(response, admission))),
                        Poll::Pending => {}
                    }
                    let admission = std::mem::take(admission);
                    let response = Some(response.map(AnyBody::new).into());
                    state.set(State::Settling { response, admission });
                    return Poll::Pending;
                }
                Projected::Settling { response, admission } => {
                    let headers = response.as_mut().expect("polled after it ended").headers_mut();
                    let is_for_body = ready!(admission.poll_finish(context.waker(), headers));
                    let response = *response.take().expect("it is there");
                    let response =
                        if is_for_body { holding(response, admission) } else { response };
                    return Poll::Ready(Ok(response));
                }
                Projected::Refused { reply } => {
                    let reply = reply.take().expect("polled after it ended");
                    return Poll::Ready(Ok(reply.map(AnyBody::from)));
                }
                Projected::Waiting { parked } => {
                    let next = ready!(poll_parked(parked, context))?;
                    state.set(next);
                }
            }
        }
    }
}

fn holding<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static>(
    response: Response<B>,
    admission: &mut Admission,
) -> Response<AnyBody> {
    response.map(|body| AnyBody::new(Holding::new(body, std::mem::take(admission))))
}

/// A layer asks nothing of a request's body, so it can drain only the servers' own types.
fn refused<F, Call, B: 'static>(
    reply: Box<Response<Bytes>>,
    request: Request<B>,
) -> State<F, Call> {
    if request.version() == Version::HTTP_2 {
        let body: &mut dyn Any = &mut Some(request.into_body());
        drain_if::<AnyBody>(body);
        drain_if::<hyper::body::Incoming>(body);
        #[cfg(feature = "tonic")]
        drain_if::<tonic::body::Body>(body);
    }
    State::Refused { reply: Some(reply) }
}

fn drain_if<B: Body<Data = Bytes> + Unpin + Send + 'static>(body: &mut dyn Any) {
    let body = body.downcast_mut().and_then(Option::<B>::take).filter(|it| !it.is_end_stream());
    if let Some((mut body, runtime)) = body.zip(tokio::runtime::Handle::try_current().ok()) {
        let length = |frame: Frame<Bytes>| frame.data_ref().map_or(0, Bytes::len);
        let declared = body.size_hint().lower();
        let poll = move |context: &mut Context<'_>| {
            Pin::new(&mut body).poll_frame(context).map(|next| next?.ok().map(length))
        };
        drain(declared, poll).map(|task| runtime.spawn(task));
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
