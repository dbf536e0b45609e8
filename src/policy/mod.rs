//! The decision on one request, with no knowledge of the framework or of where the buckets are.
//!
//! Code and files both build a `description.rs`, and `check.rs` is the one place that checks it.
//! `engine.rs` puts it in force. From a request's `attributes.rs`, `claim.rs` works out what it is to take,
//! and `decide.rs` takes that from a `store.rs`: `in_process.rs` or `in_redis.rs`. `costs.rs` refunds or
//! settles it afterwards.

mod address;
mod attributes;
mod check;
mod claim;
mod control;
mod costs;
mod decide;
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
mod patterns;
mod refusal;
mod reports;
#[cfg(feature = "serde")]
mod saving;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use address::Address;
pub(crate) use attributes::Attributes;
pub(crate) use check::Proxies;
pub(crate) use claim::Claim;
pub use control::ControlError;
pub(crate) use decide::Verdict;
pub(crate) use description::Description;
pub use description::Headers;
pub(crate) use engine::Policy;
pub use error::ConfigError;
pub(crate) use limit::{Functions, LimitSettings, NamedPlan, Per, plain_word};
pub(crate) use refusal::Cause;
pub use refusal::Refusal;
