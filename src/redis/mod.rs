//! One limit across many servers, on Redis or Valkey.

mod connection;
mod error;
mod lease;
mod limiter;
mod script;
mod store;
mod take;

pub use error::RedisError;
pub use limiter::RedisLimiter;
pub use store::{Outage, RedisStore};
#[cfg(any(feature = "tower", feature = "actix"))]
pub(crate) use take::{Grant, Take, take_all};
