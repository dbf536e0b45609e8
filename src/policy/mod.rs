//! The decision on one request.
//!
//! Code and files both build a `config.rs`, and `check.rs` is the one place that checks it. `engine.rs` puts it in
//! force, with an `active.rs` for each limit. `decide.rs` fills a request's `claim.rs`, and takes what that names
//! through `in_process.rs` or `in_redis.rs`. The claim is then the record of what the request took. A limit that
//! has a `guard.rs` is taken from last.

mod active;
mod address;
mod bucket_name;
mod buckets;
mod check;
mod claim;
mod config;
mod decide;
mod engine;
mod error;
#[cfg(feature = "serde")]
mod file;
#[cfg(feature = "serde")]
mod file_size;
mod from_code;
pub(crate) mod grpc;
mod guard;
mod head;
mod in_process;
#[cfg(feature = "redis")]
mod in_redis;
mod limit;
mod local;
#[cfg(feature = "metrics")]
mod meters;
mod names;
mod pattern;
mod patterns;
mod plans;
mod proxies;
mod ready;
mod refusal;
mod reports;
mod request;
mod routes;
#[cfg(feature = "serde")]
pub(crate) mod saving;
#[cfg(feature = "redis")]
mod shared;
mod spellings;
mod wary;

pub(crate) use active::ActiveLimit;
pub(crate) use address::Address;
pub(crate) use bucket_name::{BucketName, Order};
pub(crate) use claim::{Claim, HeldPermits};
pub use config::{Config, Headers};
pub(crate) use decide::{Verdict, decide, decide_later, take_now};
pub(crate) use engine::Policy;
pub use error::ConfigError;
pub(crate) use head::Head;
pub use limit::Limit;
pub(crate) use limit::Per;
pub(crate) use patterns::Matched;
pub(crate) use refusal::Cause;
pub use refusal::{Refusal, RefusalKind};
pub use request::Request;
