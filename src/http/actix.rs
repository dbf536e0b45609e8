//! The shell for actix-web.

use super::admission::{Admission, Detour};
use super::bill::Bill;
use super::body::Holding;
use super::drain::drain;
use super::fields::{Field, HeaderList, Value};
use super::limits::Limits;
use crate::policy::{Address, Head};
use actix_web::body::{BodySize, MessageBody};
use actix_web::dev::{Payload, Service, ServiceRequest, ServiceResponse, Transform, forward_ready};
use actix_web::http::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode, Version};
use actix_web::{Error, FromRequest, HttpMessage, HttpRequest, HttpResponse};
use bytes::Bytes;
use futures_core::Stream;
use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
use std::pin::{Pin, pin};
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
        let mut admission = Admission::default();
        let outcome =
            admission.admit(&self.limits.0.edition(), Head::Actix(request.request()), peer);
        let inner = Rc::clone(&self.inner);
        Box::pin(async move {
            match outcome {
                Ok(()) => {}
                Err(Detour::Refused(reply)) => return Ok(refuse(request, *reply)),
                Err(Detour::Later(mut deciding)) => {
                    let head = Head::Actix(request.request());
                    match poll_fn(|context| deciding.poll(context, head, peer)).await {
                        Ok(passed) => admission = passed,
                        Err(reply) => return Ok(refuse(request, *reply)),
                    }
                }
            }
            if let Some(bill) = admission.bill(|| request.extensions_mut().remove()) {
                request.extensions_mut().insert(bill);
            }
            let mut call = pin!(admission.watch(|| inner.call(request)));
            let outcome = poll_fn(|context| admission.watch(|| call.as_mut().poll(context))).await;
            let fail =
                |error: &Error| admission.fail(error.as_response_error().status_code().as_u16());
            let mut response = outcome.inspect_err(fail)?;
            admission.visit(|open| {
                let is_stream = response.response().body().size() == BodySize::Stream;
                open.see_response(response.status().as_u16(), response.headers(), is_stream);
            });
            let is_for_body =
                poll_fn(|context| admission.poll_finish(context.waker(), response.headers_mut()))
                    .await;
            Ok(response.map_body(|_, body| match is_for_body {
                true => Holding::new(body, admission).boxed(),
                false => body.boxed(),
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

/// actix-web has the types of an older `http` crate.
fn refuse(mut request: ServiceRequest, reply: http::Response<Bytes>) -> ServiceResponse {
    if request.version() == Version::HTTP_2 {
        let mut payload = request.take_payload();
        let declared =
            request.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        let poll = move |context: &mut Context<'_>| {
            Pin::new(&mut payload).poll_next(context).map(|next| Some(next?.ok()?.len()))
        };
        drain(declared.unwrap_or(0), poll).map(actix_web::rt::spawn);
    }
    let (head, body) = reply.into_parts();
    let is_head = request.method() == Method::HEAD;
    let body = if is_head { actix_web::body::None::new().boxed() } else { body.boxed() };
    let status = StatusCode::from_u16(head.status.as_u16()).expect("both allow the same statuses");
    let mut response = HttpResponse::with_body(status, body);
    for (name, value) in &head.headers {
        if let (Ok(name), Ok(value)) = (name.as_str().parse(), value.as_bytes().try_into()) {
            response.headers_mut().append(name, value);
        }
    }
    request.into_response(response)
}

impl HeaderList for HeaderMap {
    #[inline(always)]
    fn first(&self, field: Field) -> Option<&[u8]> {
        self.get(HeaderName::from_static(field.name())).map(HeaderValue::as_bytes)
    }

    fn lines(&self, field: Field) -> Vec<&[u8]> {
        self.get_all(field.name()).map(HeaderValue::as_bytes).collect()
    }

    #[inline(always)]
    fn add(&mut self, field: Field, value: Value) -> bool {
        let fields = self.len_keys();
        self.append(HeaderName::from_static(field.name()), header_value(value));
        self.len_keys() == fields
    }

    #[inline(always)]
    fn set(&mut self, field: Field, value: Value) {
        self.insert(HeaderName::from_static(field.name()), header_value(value));
    }

    fn unset(&mut self, field: Field) {
        self.remove(field.name());
    }
}

#[inline(always)]
fn header_value(value: Value) -> HeaderValue {
    let text = match value {
        Value::Ready(value) => Bytes::from_static(value.as_bytes()),
        Value::Text(text) => text.into(),
    };
    HeaderValue::from_maybe_shared(text).expect("it is printable ASCII")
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
        self.poll_with(|body| body.poll_next(context), |_| None)
    }
}
