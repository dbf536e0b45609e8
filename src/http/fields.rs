//! The headers that this crate reads and writes, in either framework's list of them.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    RateLimit,
    Policy,
    Limit,
    Remaining,
    Reset,
    ContentType,
    GrpcStatus,
}

/// Printable ASCII. It is smaller than a `HeaderValue`, and quick to turn into either framework's.
pub(super) enum Value {
    /// It was made by `from_static`.
    Ready(&'static HeaderValue),
    Text(Box<[u8]>),
}

pub(super) trait HeaderList {
    fn first(&self, field: Field) -> Option<&[u8]>;

    fn lines(&self, field: Field) -> Vec<&[u8]>;

    /// Adds a line, and says whether the field had one already.
    fn add(&mut self, field: Field, value: Value) -> bool;

    /// Makes `value` the field's only line.
    fn set(&mut self, field: Field, value: Value);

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
            Self::ContentType => CONTENT_TYPE,
        }
    }
}

impl Value {
    /// Most numbers in these headers are small, and those need no allocation.
    #[inline(always)]
    pub(super) fn number(number: u64) -> Self {
        static SMALL: LazyLock<Vec<HeaderValue>> = LazyLock::new(|| {
            (0..=1_000).map(|n| HeaderValue::from_static(n.to_string().leak())).collect()
        });
        match usize::try_from(number).ok().and_then(|index| SMALL.get(index)) {
            Some(value) => Self::Ready(value),
            None => Self::Text(itoa::Buffer::new().format(number).as_bytes().into()),
        }
    }
}

impl From<Value> for HeaderValue {
    #[inline(always)]
    fn from(value: Value) -> Self {
        match value {
            Value::Ready(value) => value.clone(),
            Value::Text(text) => {
                Self::from_maybe_shared(Bytes::from(text)).expect("it is printable ASCII")
            }
        }
    }
}

/// A response that is already at the limit of what a `HeaderMap` holds goes without.
impl HeaderList for HeaderMap {
    #[inline(always)]
    fn first(&self, field: Field) -> Option<&[u8]> {
        self.get(field.header_name()).map(HeaderValue::as_bytes)
    }

    fn lines(&self, field: Field) -> Vec<&[u8]> {
        self.get_all(field.header_name()).iter().map(HeaderValue::as_bytes).collect()
    }

    #[inline(always)]
    fn add(&mut self, field: Field, value: Value) -> bool {
        self.try_append(field.header_name(), value.into()).unwrap_or(false)
    }

    #[inline(always)]
    fn set(&mut self, field: Field, value: Value) {
        let _ = self.try_insert(field.header_name(), value.into());
    }

    fn unset(&mut self, field: Field) {
        self.remove(field.header_name());
    }
}
