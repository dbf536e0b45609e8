//! The response to a request that does not pass.

use super::fields::{Field, Value};
use super::headers::{Description, seconds};
use crate::policy::{Cause, Policy, Refusal, Request, grpc};
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

/// Shows a refusal to the program, and gives the response to it. A shadow has none.
#[cold]
pub(super) fn reply(
    policy: &Policy,
    request: &Request<'_>,
    cause: &Cause,
) -> Option<Box<Response<Bytes>>> {
    let hooks = &policy.config.from_code;
    let mut refusal = policy.refusal(cause);
    if let Some(bucket) = cause.bucket().filter(|_| hooks.sees_refusals()) {
        refusal.key = policy.limits[bucket.limit].client_text(bucket, request);
    }
    hooks.on_refusal.iter().for_each(|see| see(request, &refusal));
    if refusal.is_shadow() {
        return None;
    }
    let grpc_type = request.head.grpc_type().filter(|_| request.head.method() == "POST");
    let (content_type, body) = match hooks.refusal_body.as_ref().filter(|_| grpc_type.is_none()) {
        Some((content_type, body)) => {
            (HeaderValue::from_static(content_type), body(&refusal).into())
        }
        None => (const { HeaderValue::from_static("text/plain; charset=utf-8") }, refusal.body()),
    };
    let mut response = Box::new(Response::new(body));
    *response.status_mut() = StatusCode::from_u16(refusal.status()).expect("our own status");
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type);
    if let Some(wait) = refusal.retry_after() {
        headers.insert(RETRY_AFTER, Value::number(seconds(wait).max(1)).into());
    }
    if let Cause::Rate(bucket, denied) = cause {
        Description::of_refusal(policy, bucket, denied).write(headers);
    }
    hooks.refusal_response.iter().for_each(|shape| shape(request, &refusal, &mut response));
    if let Some(media_type) = grpc_type {
        turn_into_grpc(&mut response, media_type, &refusal);
    } else if request.head.method() == "HEAD" {
        let length = std::mem::take(response.body_mut()).len();
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    Some(response)
}

/// Any of gRPC's own headers that the program has set are kept.
fn turn_into_grpc(response: &mut Response<Bytes>, media_type: &str, refusal: &Refusal<'_>) {
    *response.status_mut() = StatusCode::OK;
    *response.body_mut() = Bytes::new();
    let headers = response.headers_mut();
    headers.remove(CONTENT_LENGTH);
    headers.remove(RETRY_AFTER);
    headers.insert(
        CONTENT_TYPE,
        media_type.to_ascii_lowercase().try_into().expect("it has been checked"),
    );
    // Clients read it as a signed 32-bit number.
    let milliseconds = refusal.retry_after().map(|wait| wait.as_nanos().div_ceil(1_000_000));
    let pushback = milliseconds.map_or(-1, |it| it.try_into().unwrap_or(i32::MAX));
    let message = HeaderValue::from_str(refusal.message()).expect("it is printable ASCII");
    headers
        .entry(Field::GrpcStatus.name())
        .or_insert(grpc::status_of_refusal(refusal.status()).into());
    headers.entry("grpc-message").or_insert(message);
    headers.entry("grpc-retry-pushback-ms").or_insert(pushback.into());
}
