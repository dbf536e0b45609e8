//! The response to a request that does not pass.

use super::headers::{Field, number, seconds};
use super::hooks::Hooks;
use super::request::Head;
use crate::policy::{Cause, Refusal};
use bytes::Bytes;

const NO_ADDRESS: &str = "the rate limiter cannot see the client's address. With axum, serve \
    app.into_make_service_with_connect_info::<SocketAddr>(). With hyper, call .with_peer(address) \
    on the service. With tonic, turn on atomic-limiter's `tonic` feature. On a Unix socket, use \
    Limit::per_key.";

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) fields: Vec<(Field, Bytes)>,
    pub(super) body: Bytes,
}

impl Reply {
    /// The reply to the request with this `head`, but for the headers that describe its limit.
    pub(super) fn new(refusal: &Refusal, head: Head<'_>, hooks: &Hooks) -> Self {
        let wait = refusal.retry_after();
        let (status, grpc_status, message) = match refusal.cause {
            Cause::Rate(..) | Cause::Busy => (429, 8, "too many requests"),
            Cause::NoAddress => (500, 13, NO_ADDRESS),
            Cause::Store => (503, 14, "the rate limiter's store is unavailable"),
        };
        let message = refusal.explanation.as_deref().unwrap_or(message);
        let mut fields = Vec::with_capacity(8);
        if head.header("content-type").is_some_and(|kind| kind.starts_with("application/grpc")) {
            let pushback = wait.map(|wait| wait.as_nanos().div_ceil(1_000_000) as u64);
            fields.extend([
                (Field::ContentType, "application/grpc".into()),
                (Field::GrpcStatus, number(grpc_status)),
                (Field::GrpcMessage, message.to_owned().into()),
                (Field::GrpcPushback, pushback.map_or("-1".into(), number)),
            ]);
            return Self { status: 200, fields, body: Bytes::new() };
        }
        let (content_type, body) = match &hooks.refusal_body {
            Some((content_type, body)) if status == 429 => (*content_type, body(refusal)),
            _ => ("text/plain; charset=utf-8", format!("{message}\n")),
        };
        fields.push((Field::ContentType, content_type.into()));
        fields.extend(wait.map(|wait| (Field::RetryAfter, number(seconds(wait).max(1)))));
        Self { status, fields, body: body.into() }
    }
}
