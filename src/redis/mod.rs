//! One limit across many servers, on Redis or Valkey.
//!
//! On the caller's thread, a take goes from `limiter.rs` to `take.rs`, which tries the three
//! `sources.rs` of tokens: a `lease.rs`, then Redis, and in an outage the `fallback.rs`. `wait.rs` makes such
//! tries for a caller who may wait, with a `standing.rs` for each bucket, and `renewal.rs` keeps its place.
//! Permits go from `concurrency.rs` to `keeper.rs`.
//!
//! To reach Redis, the `store.rs` puts a `call.rs` in the queue of its `connection.rs`. From there on
//! the work is done by a thread of our own, which no user's task can block. Its `router.rs` picks the
//! `node.rs` that has the key. The calls in that node's `backlog.rs` go over its `link.rs` as a
//! `batch.rs`, which is one `script.rs` if it can be. Each step goes as a `description.rs`, and comes back as an
//! `outcome.rs`, with its bucket as `stored.rs` reads it.
//!
//! The `endpoint.rs` says where the servers are. It comes from a `url.rs`, and may follow `sentinel.rs` and
//! `credentials.rs`. A `probe.rs` finds out what each new link leads to.
//!
//! Use that Redis misses in an outage waits in the `ledger.rs`, as a `due.rs` for each key. It goes ahead of the
//! next call on that key, and `catch_up.rs` makes sure that there is one.

mod backlog;
mod batch;
mod buckets;
mod call;
mod caps;
mod catch_up;
mod concurrency;
mod connection;
mod credentials;
mod description;
mod due;
mod endpoint;
mod error;
mod failure;
mod fallback;
mod keeper;
mod lease;
mod ledger;
mod limiter;
mod link;
mod lua;
mod node;
mod nudges;
mod outcome;
mod part;
mod probe;
mod purse;
mod renewal;
mod router;
mod script;
mod sentinel;
mod sources;
mod standing;
mod store;
mod stored;
mod take;
mod trip;
mod url;
mod wait;

pub use concurrency::{RedisConcurrencyLimiter, RedisPermit};
pub use credentials::RedisCredentials;
pub use error::RedisError;
pub use limiter::RedisLimiter;
pub use store::{Outage, RedisStore};
#[cfg(feature = "_http")]
pub(crate) use {
    caps::CapShare,
    sources::Sources,
    take::{Target, take_all},
    wait::RedisWait,
};
