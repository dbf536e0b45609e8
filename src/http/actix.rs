//! The shell for actix-web.

use super::body::Holding;
use super::headers::{Field, parse_number};
use super::limits::Limits;
use super::request::Head;
use crate::policy::Outcome;
use actix_web::body::{BodySize, MessageBody};
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform, forward_ready};
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::{Error, HttpResponse};
use bytes::Bytes;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

impl<S, B> Transform<S, ServiceRequest> for Limits
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Transform = Middleware<S>;
    type InitError = ();
    type Future = Ready<Result<Middleware<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(Middleware { inner: Rc::new(inner), limits: self.clone() }))
    }
}

/// An actix-web service behind [`Limits`].
#[derive(Debug)]
pub struct Middleware<S> {
    inner: Rc<S>,
    limits: Limits,
}

impl<S, B> Service<ServiceRequest> for Middleware<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>>>>;

    forward_ready!(inner);

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let (inner, limits) = (Rc::clone(&self.inner), self.limits.clone());
        Box::pin(async move {
            let peer = request.peer_addr().as_ref().map(SocketAddr::ip);
            let mut ticket = match limits.decide(Head::Actix(request.request()), peer) {
                Outcome::Now(ticket) => ticket,
                Outcome::Later(ticket) => ticket.await,
            };
            if let Some(reply) = ticket.refusal(Head::Actix(request.request())) {
                let status = StatusCode::from_u16(reply.status).expect("our own status");
                let mut response = HttpResponse::with_body(status, reply.body.boxed());
                reply
                    .fields
                    .into_iter()
                    .for_each(|(field, value)| put(response.headers_mut(), field, value));
                return Ok(request.into_response(response));
            }
            let outcome = inner.call(request).await;
            let mut response = outcome.inspect_err(|error| {
                ticket.settle(error.as_response_error().status_code().as_u16(), || None)
            })?;
            let read =
                |field: Field| response.headers().get(field.name()).map(HeaderValue::as_bytes);
            ticket.settle(response.status().as_u16(), || read(Field::GrpcStatus));
            let inner_remaining = read(Field::Remaining).and_then(parse_number);
            ticket.write_headers(inner_remaining, |field, value| {
                put(response.headers_mut(), field, value)
            });
            Ok(response.map_body(|_, body| match ticket.take_permit() {
                Some(permit) => Holding::new(body, permit).boxed(),
                None => body.boxed(),
            }))
        })
    }
}

fn put(headers: &mut HeaderMap, field: Field, value: Bytes) {
    let name = HeaderName::from_static(field.name());
    match HeaderValue::from_maybe_shared(value).expect("our values are printable ASCII") {
        value if value.is_empty() => drop(headers.remove(name)),
        value if field.is_list() => headers.append(name, value),
        value => drop(headers.insert(name, value)),
    }
}

impl<B: MessageBody> MessageBody for Holding<B> {
    type Error = B::Error;

    fn size(&self) -> BodySize {
        self.body().size()
    }

    fn poll_next(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, B::Error>>> {
        self.poll_with(|body| body.poll_next(context))
    }
}
