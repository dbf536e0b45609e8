//! One limit across many servers, on Redis or Valkey.
//!
//! A take goes from `limiter.rs` to `take.rs`, which tries the three `sources.rs` of tokens: a
//! `lease.rs`, then `script.rs` over the `connection.rs`, and in an outage a local bucket.

mod buckets;
mod connection;
mod error;
mod lease;
mod limiter;
mod script;
mod sources;
mod store;
mod take;

pub use error::RedisError;
pub use limiter::RedisLimiter;
pub use store::{Outage, RedisStore};
#[cfg(feature = "_http")]
pub(crate) use {
    buckets::Buckets,
    sources::Sources,
    take::{Target, take_all},
};
