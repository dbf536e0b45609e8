//! The response to a request that does not pass.

use super::Request;
use super::headers::{Field, Item, number, seconds};
use crate::Refused;
use bytes::Bytes;
use std::time::Duration;

const NO_ADDRESS: &str = "the rate limiter cannot see the client's address. With axum, serve \
    app.into_make_service_with_connect_info::<SocketAddr>(). With hyper, call .with_peer(address) \
    on the service. With tonic, turn on atomic-limiter's `tonic` feature. On a Unix socket, use \
    Limit::per_key.";

/// Why a request was refused, for [`Config::refusal_body`].
#[derive(Debug)]
pub struct Refusal {
    pub(super) limit: String,
    pub(super) policy: Bytes,
    pub(super) cause: Cause,
}

#[derive(Debug)]
pub(super) enum Cause {
    Rate(Refused),
    Busy,
    NoAddress,
    #[cfg(feature = "redis")]
    Store,
}

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) fields: Vec<(Field, Bytes)>,
    pub(super) body: Bytes,
}

impl Refusal {
    /// The name of the limit with the longest wait, or `max_concurrent`.
    pub fn limit(&self) -> &str {
        &self.limit
    }

    /// How long until every limit would pass the request, or `None` if no wait will help. Where
    /// that depends on other requests, it is one second.
    pub fn retry_after(&self) -> Option<Duration> {
        match &self.cause {
            Cause::Rate(refused) => refused.retry_after(),
            Cause::NoAddress => None,
            _ => Some(Duration::from_secs(1)),
        }
    }

    pub(super) fn reply(&self, request: &Request<'_>) -> Reply {
        let config = &request.rules.config;
        let wait = self.retry_after();
        let (status, grpc_status, message) = match self.cause {
            Cause::Rate(_) | Cause::Busy => (429, 8, "too many requests"),
            Cause::NoAddress => (500, 13, NO_ADDRESS),
            #[cfg(feature = "redis")]
            Cause::Store => (503, 14, "the rate limiter's store is unavailable"),
        };
        let mut fields = Vec::with_capacity(8);
        if let Cause::Rate(Refused { denied, .. }) = &self.cause {
            let item = Item {
                name: &self.limit,
                policy: &self.policy,
                limit: denied.limit(),
                remaining: denied.remaining(),
                reset: wait,
            };
            config
                .headers
                .write([item].into_iter(), None, |field, value| fields.push((field, value)));
        }
        if request.header("content-type").is_some_and(|kind| kind.starts_with("application/grpc")) {
            let pushback = wait.map(|wait| wait.as_nanos().div_ceil(1_000_000) as u64);
            fields.extend([
                (Field::ContentType, "application/grpc".into()),
                (Field::GrpcStatus, number(grpc_status)),
                (Field::GrpcMessage, message.into()),
                (Field::GrpcPushback, pushback.map_or("-1".into(), number)),
            ]);
            return Reply { status: 200, fields, body: Bytes::new() };
        }
        let (content_type, body): (&'static str, String) = match &config.refusal_body {
            Some((content_type, body)) if status == 429 => (content_type, body(self)),
            _ => ("text/plain; charset=utf-8", format!("{message}\n")),
        };
        fields.push((Field::ContentType, content_type.into()));
        fields.extend(wait.map(|wait| (Field::RetryAfter, number(seconds(wait).max(1)))));
        Reply { status, fields, body: body.into() }
    }
}
