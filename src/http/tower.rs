//! The shell for tower: axum, hyper and tonic.

use super::body::Holding;
use super::headers::{Field, parse_number};
use super::limits::Limits;
use super::reply::Reply;
use super::request::Head;
use super::ticket::Ticket;
use crate::policy::{Headers, Outcome};
use axum::BoxError;
use axum::body::Body as AnyBody;
use axum::extract::ConnectInfo;
use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use std::net::{IpAddr, SocketAddr};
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
    peer: Option<IpAddr>,
}

impl<S> Limited<S> {
    /// Says whose connection this service is for. Plain hyper needs this; axum and tonic put the
    /// address in each request.
    #[must_use]
    pub fn with_peer(self, peer: SocketAddr) -> Self {
        Self { peer: Some(peer.ip()), ..self }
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

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let peer = self.peer.or_else(|| peer(request.extensions()));
        let state = match self.limits.decide(head(&request), peer) {
            Outcome::Now(ticket) => State::after(ticket, &mut self.inner, request),
            Outcome::Later(ticket) => {
                // The service that was polled ready goes with the request, and a clone stays behind.
                let clone = self.inner.clone();
                let parked = Box::new((std::mem::replace(&mut self.inner, clone), request));
                State::Deciding { ticket, parked: Some(parked) }
            }
        };
        ResponseFuture { state }
    }
}

fn head<B>(request: &Request<B>) -> Head<'_> {
    Head::Tower(request.method(), request.uri(), request.headers(), request.extensions())
}

#[inline]
fn peer(extensions: &Extensions) -> Option<IpAddr> {
    let socket = extensions.get().map(|ConnectInfo(socket)| *socket);
    #[cfg(feature = "tonic")]
    let socket = socket
        .or_else(|| extensions.get::<tonic::transport::server::TcpConnectInfo>()?.remote_addr());
    socket.or_else(|| extensions.get::<SocketAddr>().copied()).map(|socket| socket.ip())
}

type Deciding = Pin<Box<dyn Future<Output = Ticket> + Send>>;

pin_project_lite::pin_project! {
    /// The future of [`Limited`]. It holds the service's own future inline, with no box.
    ///
    /// # Cancel safety
    ///
    /// Dropping it frees the request's permit. Its tokens stay spent.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S: Service<Request<In>>, In> {
        #[pin]
        state: State<S::Future, (S, Request<In>)>,
    }
}

pin_project_lite::pin_project! {
    #[project = Projected]
    enum State<F, Call> {
        Passed { #[pin] response: F, ticket: Ticket },
        Refused { reply: Option<Reply> },
        // Only with a store that needs a round trip.
        Deciding { ticket: Deciding, parked: Option<Box<Call>> },
    }
}

impl<S: Service<Request<In>>, In> State<S::Future, (S, Request<In>)> {
    #[inline(always)]
    fn after(ticket: Ticket, service: &mut S, request: Request<In>) -> Self {
        match ticket.refusal(head(&request)) {
            None => Self::Passed { response: service.call(request), ticket },
            Some(reply) => Self::Refused { reply: Some(reply) },
        }
    }
}

impl<S, In, Out> Future for ResponseFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<AnyBody>, S::Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Projected::Passed { response, ticket } => {
                    return response.poll(context).map(|outcome| finish(outcome, ticket));
                }
                Projected::Refused { reply } => {
                    return Poll::Ready(Ok(refuse(reply.take().expect("polled after it ended"))));
                }
                Projected::Deciding { ticket, parked } => {
                    let ticket = ready!(ticket.as_mut().poll(context));
                    let (mut service, request) = *parked.take().expect("a decision is made once");
                    state.set(State::after(ticket, &mut service, request));
                }
            }
        }
    }
}

#[inline(always)]
fn finish<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static, E>(
    outcome: Result<Response<B>, E>,
    ticket: &mut Ticket,
) -> Result<Response<AnyBody>, E> {
    let mut response = outcome.inspect_err(|_| ticket.settle(500, || None))?;
    annotate(response.status(), response.headers_mut(), ticket);
    // A body that is axum's already is not boxed again.
    Ok(response.map(|body| match ticket.take_permit() {
        Some(permit) => AnyBody::new(Holding::new(body, permit)),
        None => AnyBody::new(body),
    }))
}

fn annotate(status: StatusCode, headers: &mut HeaderMap, ticket: &mut Ticket) {
    let read = |field| headers.get(name(field)).map(HeaderValue::as_bytes);
    ticket.settle(status.as_u16(), || read(Field::GrpcStatus));
    let merges = ticket.style() == Headers::XRateLimit;
    let inner_remaining = merges.then(|| read(Field::Remaining).and_then(parse_number)).flatten();
    ticket.write_headers(
        inner_remaining,
        #[inline(always)]
        |field, value| put(headers, field, value),
    );
}

fn refuse(reply: Reply) -> Response<AnyBody> {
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
        _ => HeaderName::from_static(field.name()),
    }
}

/// A response that is already at the limit of what a `HeaderMap` holds goes without.
#[inline(always)]
fn put(headers: &mut HeaderMap, field: Field, value: Bytes) {
    if value.is_empty() {
        headers.remove(name(field));
        return;
    }
    let value = HeaderValue::from_maybe_shared(value).expect("our values are printable ASCII");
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
        self.poll_with(|body| body.poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body().size_hint()
    }
}
