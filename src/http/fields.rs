//! The headers that this crate reads and writes, in either framework's list of them.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, Entry, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue};
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    RateLimit,
    Policy,
    Limit,
    Remaining,
    Reset,
    RetryAfter,
    ContentType,
    GrpcStatus,
}

/// Printable ASCII.
pub(super) enum Value {
    Static(&'static str),
    Text(Bytes),
}

pub(super) trait HeaderList {
    fn first(&self, field: Field) -> Option<&[u8]>;

    /// Makes `value` the field's only line, and gives those that it had.
    fn replace(&mut self, field: Field, value: Value) -> Vec<Vec<u8>>;

    fn unset(&mut self, field: Field);
}

impl Field {
    pub(super) const fn name(self) -> &'static str {
        match self {
            Self::RateLimit => "ratelimit",
            Self::Policy => "ratelimit-policy",
            Self::Limit => "x-ratelimit-limit",
            Self::Remaining => "x-ratelimit-remaining",
            Self::Reset => "x-ratelimit-reset",
            Self::RetryAfter => "retry-after",
            Self::ContentType => "content-type",
            Self::GrpcStatus => "grpc-status",
        }
    }

    /// Each is checked when this is compiled, and not again.
    #[inline(always)]
    fn header_name(self) -> HeaderName {
        match self {
            Self::RateLimit => const { HeaderName::from_static(Self::RateLimit.name()) },
            Self::Policy => const { HeaderName::from_static(Self::Policy.name()) },
            Self::Limit => const { HeaderName::from_static(Self::Limit.name()) },
            Self::Remaining => const { HeaderName::from_static(Self::Remaining.name()) },
            Self::Reset => const { HeaderName::from_static(Self::Reset.name()) },
            Self::GrpcStatus => const { HeaderName::from_static(Self::GrpcStatus.name()) },
            Self::RetryAfter => RETRY_AFTER,
            Self::ContentType => CONTENT_TYPE,
        }
    }
}

impl Value {
    /// Most numbers in these headers are small, and those need no allocation.
    #[inline(always)]
    pub(super) fn number(value: u64) -> Self {
        static SMALL: LazyLock<Vec<String>> =
            LazyLock::new(|| (0..=1_000).map(|n| n.to_string()).collect());
        match usize::try_from(value).ok().and_then(|index| SMALL.get(index)) {
            Some(text) => Self::Static(text),
            None => {
                Self::Text(Bytes::copy_from_slice(itoa::Buffer::new().format(value).as_bytes()))
            }
        }
    }
}

impl From<Value> for HeaderValue {
    #[inline(always)]
    fn from(value: Value) -> Self {
        match value {
            Value::Static(text) => Self::from_static(text),
            Value::Text(text) => Self::from_maybe_shared(text).expect("it is printable ASCII"),
        }
    }
}

impl HeaderList for HeaderMap {
    #[inline(always)]
    fn first(&self, field: Field) -> Option<&[u8]> {
        self.get(field.header_name()).map(HeaderValue::as_bytes)
    }

    /// A response that is already at the limit of what a `HeaderMap` holds goes without.
    #[inline(always)]
    fn replace(&mut self, field: Field, value: Value) -> Vec<Vec<u8>> {
        match self.try_entry(field.header_name()) {
            Ok(Entry::Vacant(place)) => _ = place.try_insert(value.into()),
            Ok(Entry::Occupied(mut lines)) => {
                let old = lines.iter().map(|line| line.as_bytes().into()).collect();
                lines.insert(value.into());
                return old;
            }
            Err(_) => {}
        }
        Vec::new()
    }

    fn unset(&mut self, field: Field) {
        self.remove(field.header_name());
    }
}
