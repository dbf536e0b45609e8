//! The response to a request that does not pass.

use super::grpc;
use super::headers::{Field, Value, number, seconds};
use super::hooks::Hooks;
use super::request::Head;
use crate::policy::Refusal;
use bytes::Bytes;

pub(super) struct RefusalReply {
    pub(super) status: u16,
    pub(super) fields: Vec<(Field, Value)>,
    pub(super) body: Bytes,
}

impl RefusalReply {
    /// The reply to the request with this `head`, but for the headers that describe its limit.
    pub(super) fn new(refusal: &Refusal, head: Head<'_>, hooks: &Hooks) -> Self {
        let (status, wait, mut fields) =
            (refusal.status(), refusal.retry_after(), Vec::with_capacity(8));
        let content_type = head.header("content-type").filter(|_| head.method() == "POST");
        if let Some(media_type) = content_type.and_then(|text| grpc::media_type(text.as_bytes())) {
            // Clients read it as a signed 32-bit number.
            let pushback =
                wait.map(|wait| wait.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as u64);
            fields.extend([
                (Field::ContentType, Value::Text(media_type.to_ascii_lowercase().into())),
                (Field::GrpcStatus, number(grpc::status_of_refusal(status))),
                (Field::GrpcMessage, Value::Text(refusal.message().to_owned().into())),
                (Field::GrpcPushback, pushback.map_or(Value::Static("-1"), number)),
            ]);
            return Self { status: 200, fields, body: Bytes::new() };
        }
        let (content_type, body) = match &hooks.refusal_body {
            Some((content_type, body)) => (*content_type, body(refusal)),
            None => ("text/plain; charset=utf-8", format!("{}\n", refusal.message())),
        };
        fields.push((Field::ContentType, Value::Static(content_type)));
        fields.extend(wait.map(|wait| (Field::RetryAfter, number(seconds(wait).max(1)))));
        Self { status, fields, body: body.into() }
    }
}
