//! The shell for actix-web.

use super::admission::{Admission, Decision};
use super::bill::Bill;
use super::body::Holding;
use super::headers::{Field, Value};
use super::limits::Limits;
use super::reply::RefusalReply;
use super::request::Head;
use crate::policy::Address;
use actix_web::body::{BodySize, MessageBody};
use actix_web::dev::{Payload, Service, ServiceRequest, ServiceResponse, Transform, forward_ready};
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::{Error, FromRequest, HttpMessage, HttpRequest, HttpResponse};
use bytes::Bytes;
use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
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
        let peer = request.peer_addr().as_ref().map(Address::of_socket);
        let (inner, edition, head) =
            (Rc::clone(&self.inner), self.limits.edition(), Head::Actix(request.request()));
        let passed =
            edition.try_pass(head, peer).map(|fields| Decision::Passed(Admission::Closed(fields)));
        let mut decision = passed.unwrap_or_else(|| edition.decide(head, peer));
        Box::pin(async move {
            let mut admission = loop {
                match decision {
                    Decision::Passed(admission) => break admission,
                    Decision::Refused(reply) => return Ok(request.into_response(refuse(*reply))),
                    Decision::Later(decided) => {
                        decision = decided.await.decision(Head::Actix(request.request()), peer)
                    }
                }
            };
            if let Some(bill) = admission.bill(|| request.extensions_mut().remove()) {
                request.extensions_mut().insert(bill);
            }
            let mut response = match inner.call(request).await {
                Ok(response) => response,
                Err(error) => {
                    let status = error.as_response_error().status_code();
                    admission.see_response(status.as_u16(), |_| None, || false);
                    return Err(error);
                }
            };
            let read =
                |field: Field| response.headers().get(field.name()).map(HeaderValue::as_bytes);
            let is_stream = || response.response().body().size() == BodySize::Stream;
            admission.see_response(response.status().as_u16(), read, is_stream);
            let (fields, open) = poll_fn(|context| admission.poll_finish(context.waker())).await;
            let fields = fields.unless_inner_is_tighter(read);
            fields.write(|field, value| put(response.headers_mut(), field, value));
            Ok(response.map_body(|_, body| match open {
                Some(open) => Holding::new(body, open).boxed(),
                None => body.boxed(),
            }))
        })
    }
}

impl FromRequest for Bill {
    type Error = Infallible;
    type Future = Ready<Result<Self, Infallible>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Ok(request.extensions().get().cloned().unwrap_or_default()))
    }
}

fn refuse(reply: RefusalReply) -> HttpResponse {
    let status = StatusCode::from_u16(reply.status).expect("our own status");
    let mut response = HttpResponse::with_body(status, reply.body.boxed());
    reply.fields.into_iter().for_each(|(field, value)| put(response.headers_mut(), field, value));
    response
}

fn put(headers: &mut HeaderMap, field: Field, value: Value) {
    let name = HeaderName::from_static(field.name());
    let value = match value {
        Value::Static(text) => HeaderValue::from_static(text),
        Value::Text(text) => HeaderValue::from_maybe_shared(text).expect("it is printable ASCII"),
        Value::Absent => return drop(headers.remove(name)),
    };
    if field.is_list() { headers.append(name, value) } else { drop(headers.insert(name, value)) }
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
        self.poll_with(|body| body.poll_next(context), |_, _| ())
    }
}
