//! How a throttle keeps its limiter.

use crate::limiter::RateLimiter;
use crate::limiter::all::{Member, Sealed};
use crate::limiter::pieces::{Pieces, Spent};
use crate::wait::Lined;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::sync::Arc;

/// A limiter that a throttle can keep: a [`RateLimiter`] of its own, or one that it shares through an `Arc`
/// or a `&'static` reference.
pub trait IntoLimiter {
    #[doc(hidden)]
    fn into_handle(self) -> Handle;
}

impl<L: Into<Arc<RateLimiter>>> IntoLimiter for L {
    fn into_handle(self) -> Handle {
        Handle::Counted(self.into())
    }
}

impl IntoLimiter for &'static RateLimiter {
    fn into_handle(self) -> Handle {
        Handle::Static(self)
    }
}

/// It is public in name only.
#[derive(Clone, Debug)]
pub enum Handle {
    Counted(Arc<RateLimiter>),
    Static(&'static RateLimiter),
}

impl Deref for Handle {
    type Target = RateLimiter;

    fn deref(&self) -> &RateLimiter {
        match self {
            Self::Counted(limiter) => limiter,
            Self::Static(limiter) => limiter,
        }
    }
}

impl Sealed for Handle {
    fn as_member(&self) -> &dyn Member {
        &**self
    }

    fn as_lined(&self) -> &dyn Lined {
        &**self
    }
}

impl Pieces<Handle> {
    pub(super) fn error(&self, Spent(place): Spent) -> io::Error {
        let quota = self.buckets().nth(place).expect("it is one of these").quota();
        io::Error::new(
            ErrorKind::QuotaExceeded,
            format!("the quota of {quota} passes no more bytes"),
        )
    }
}
