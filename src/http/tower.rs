//! The shell for tower: axum, hyper and tonic.

use super::admission::{Admission, Decided, Decision, Open};
use super::bill::Bill;
use super::body::Holding;
use super::headers::{Field, Fields, Value};
use super::limits::Limits;
use super::reply::RefusalReply;
use super::request::Head;
use crate::policy::Address;
use axum::BoxError;
use axum::body::Body as AnyBody;
use axum::extract::connect_info::MockConnectInfo;
use axum::extract::{ConnectInfo, FromRequestParts};
use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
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
        let edition = self.limits.edition();
        if let Some(fields) = edition.try_pass(head(&request), peer) {
            drop(edition);
            // Written apart, the case with no headers has no admission to copy.
            return match fields {
                Fields::None => {
                    ResponseFuture::passed(self.inner.call(request), Admission::default())
                }
                fields => {
                    ResponseFuture::passed(self.inner.call(request), Admission::Closed(fields))
                }
            };
        }
        let decision = edition.decide(head(&request), peer);
        drop(edition);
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

fn head<B>(request: &Request<B>) -> Head<'_> {
    Head::Tower(request.method(), request.uri(), request.headers(), request.extensions())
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

/// A call that waits for its decision, and its peer.
type Parked<S, In> = (S, Request<In>, Option<Address>);

type Deciding = Pin<Box<dyn Future<Output = Decided> + Send>>;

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
        Refused { reply: Option<Box<RefusalReply>> },
        // Only with a round trip or a wait.
        Deciding { decided: Deciding, parked: Option<Box<Call>> },
        // Only while Redis is making a refund or a settlement that the headers are to show.
        Settling { response: Option<Box<Response<AnyBody>>>, admission: Admission },
    }
}

impl<S: Service<Request<In>>, In> ResponseFuture<S, In> {
    #[inline(always)]
    fn passed(response: S::Future, admission: Admission) -> Self {
        Self { state: State::Passed { response, admission } }
    }
}

impl<S: Service<Request<In>> + Clone, In> State<S::Future, Parked<S, In>> {
    #[inline(never)]
    fn after(
        decision: Decision,
        service: &mut S,
        mut request: Request<In>,
        peer: Option<Address>,
    ) -> Self {
        match decision {
            Decision::Passed(admission) => {
                if let Some(bill) = admission.bill(|| request.extensions_mut().remove()) {
                    request.extensions_mut().insert(bill);
                }
                Self::Passed { response: service.call(request), admission }
            }
            Decision::Refused(reply) => Self::Refused { reply: Some(reply) },
            Decision::Later(decided) => {
                // The service that was polled ready goes with the request, and a clone stays behind.
                let clone = service.clone();
                let parked = Box::new((std::mem::replace(service, clone), request, peer));
                Self::Deciding { decided, parked: Some(parked) }
            }
        }
    }
}

impl<S, In, Out> Future for ResponseFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<AnyBody>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Projected::Passed { response, admission } => {
                    // A body that is axum's already is not boxed again.
                    if let Admission::Closed(Fields::None) = admission {
                        return response
                            .poll(context)
                            .map_ok(|response| response.map(AnyBody::new));
                    }
                    let outcome = ready!(response.poll(context));
                    let mut admission = std::mem::take(admission);
                    let response = see(outcome, &mut admission)?;
                    if let Poll::Ready(finished) = admission.poll_finish(context.waker()) {
                        return Poll::Ready(Ok(finish(response, finished)));
                    }
                    let response = Some(Box::new(response.map(AnyBody::new)));
                    state.set(State::Settling { response, admission });
                    return Poll::Pending;
                }
                Projected::Settling { response, admission } => {
                    let finished = ready!(admission.poll_finish(context.waker()));
                    let response = *response.take().expect("polled after it ended");
                    return Poll::Ready(Ok(finish(response, finished)));
                }
                Projected::Refused { reply } => {
                    return Poll::Ready(Ok(refuse(*reply.take().expect("polled after it ended"))));
                }
                Projected::Deciding { decided, parked } => {
                    let decided = ready!(decided.as_mut().poll(context));
                    let (mut service, request, peer) =
                        *parked.take().expect("a decision is made once");
                    state.set(State::after(
                        decided.decision(head(&request), peer),
                        &mut service,
                        request,
                        peer,
                    ));
                }
            }
        }
    }
}

/// Shows the service's answer to the request's admission. An error counts as a 500.
#[inline(always)]
fn see<B: Body, E>(
    outcome: Result<Response<B>, E>,
    admission: &mut Admission,
) -> Result<Response<B>, E> {
    match &outcome {
        Ok(response) => {
            let is_stream = || response.body().size_hint().exact().is_none();
            admission.see_response(
                response.status().as_u16(),
                |field| read(response.headers(), field),
                is_stream,
            );
        }
        Err(_) => admission.see_response(500, |_| None, || false),
    }
    outcome
}

#[inline(always)]
fn finish<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static>(
    mut response: Response<B>,
    (fields, open): (Fields, Option<Open>),
) -> Response<AnyBody> {
    annotate(response.headers_mut(), fields);
    match open {
        Some(open) => response.map(|body| AnyBody::new(Holding::new(body, open))),
        None => response.map(AnyBody::new),
    }
}

fn annotate(headers: &mut HeaderMap, fields: Fields) {
    fields.unless_inner_is_tighter(|field| read(headers, field)).write(
        #[inline(always)]
        |field, value| put(headers, field, value),
    );
}

#[inline(always)]
fn read(headers: &HeaderMap, field: Field) -> Option<&[u8]> {
    headers.get(name(field)).map(HeaderValue::as_bytes)
}

fn refuse(reply: RefusalReply) -> Response<AnyBody> {
    let mut response = Response::new(reply.body.into());
    *response.status_mut() = StatusCode::from_u16(reply.status).expect("our own status");
    reply.fields.into_iter().for_each(|(field, value)| put(response.headers_mut(), field, value));
    response
}

/// The names on every response are checked when this is compiled, and not again.
#[inline(always)]
fn name(field: Field) -> HeaderName {
    match field {
        Field::RateLimit => const { HeaderName::from_static(Field::RateLimit.name()) },
        Field::Policy => const { HeaderName::from_static(Field::Policy.name()) },
        Field::Limit => const { HeaderName::from_static(Field::Limit.name()) },
        Field::Remaining => const { HeaderName::from_static(Field::Remaining.name()) },
        Field::Reset => const { HeaderName::from_static(Field::Reset.name()) },
        Field::GrpcStatus => const { HeaderName::from_static(Field::GrpcStatus.name()) },
        Field::ContentType => http::header::CONTENT_TYPE,
        _ => HeaderName::from_static(field.name()),
    }
}

/// A response that is already at the limit of what a `HeaderMap` holds goes without.
#[inline(always)]
fn put(headers: &mut HeaderMap, field: Field, value: Value) {
    let value = match value {
        Value::Static(text) => HeaderValue::from_static(text),
        Value::Text(text) => HeaderValue::from_maybe_shared(text).expect("it is printable ASCII"),
        Value::Absent => return drop(headers.remove(name(field))),
    };
    if field.is_list() {
        let _ = headers.try_append(name(field), value);
    } else {
        let _ = headers.try_insert(name(field), value);
    }
}

impl<B: Body<Data = Bytes>> Body for Holding<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let see = |open: &mut Open, frame: &Result<Frame<Bytes>, _>| {
            let trailers = frame.as_ref().ok().and_then(Frame::trailers_ref);
            open.see_trailers(
                trailers.and_then(|it| it.get(name(Field::GrpcStatus))).map(AsRef::as_ref),
            );
        };
        self.poll_with(|body| body.poll_frame(context), see)
    }

    fn is_end_stream(&self) -> bool {
        self.body().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body().size_hint()
    }
}
