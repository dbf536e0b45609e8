//! The decision on one request, with no knowledge of the framework or of where the buckets are.
//!
//! Code and files both build a `description.rs`, and `check.rs` is the one place that checks it.
//! `engine.rs` then decides each request from its `attributes.rs`, and takes its tokens from a
//! `store.rs`: `in_process.rs` or `in_redis.rs`.

mod address;
mod attributes;
mod check;
mod description;
mod engine;
mod error;
#[cfg(feature = "serde")]
mod file;
mod in_process;
#[cfg(feature = "redis")]
mod in_redis;
mod limit;
#[cfg(feature = "metrics")]
mod meters;
mod refusal;
#[cfg(feature = "serde")]
mod saving;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use address::canonical;
pub(crate) use attributes::Attributes;
pub(crate) use check::Proxies;
pub(crate) use description::Description;
pub use description::Headers;
pub(crate) use engine::{Policy, Verdict};
pub use error::ConfigError;
pub(crate) use limit::{BucketName, Limit, Per, Plan};
pub(crate) use refusal::Cause;
pub use refusal::Refusal;
pub(crate) use store::Outcome;
