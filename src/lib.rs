// The front page is the README, as `build.rs` has copied it. Its snippets are tested at the end of this file.
#![cfg_attr(all(doc, not(doctest)), doc = include_str!(concat!(env!("OUT_DIR"), "/README.md")))]
#![cfg_attr(any(doctest, not(doc)), doc = "A lock-free, exact rate limiter.")]
// The manual links to types of every feature.
#![cfg_attr(
    not(all(feature = "client", feature = "redis", feature = "sharded", feature = "tower")),
    allow(rustdoc::broken_intra_doc_links)
)]
#![cfg_attr(not(feature = "std"), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each module uses only those above it.
mod sync;

mod quota;

mod bucket;

#[cfg(feature = "std")]
mod clock;

#[cfg(feature = "std")]
mod wait;

#[cfg(feature = "std")]
mod limiter;

#[cfg(feature = "std")]
mod throttle;

#[cfg(atomic_limiter_loom)]
#[doc(hidden)]
#[path = "redis/purse.rs"]
pub mod purse;
#[cfg(feature = "redis")]
#[clippy::msrv = "1.88"]
mod redis;

#[cfg(any(feature = "tower", feature = "actix"))]
mod policy;

#[cfg(any(feature = "tower", feature = "actix"))]
pub mod http;

#[cfg(any(feature = "client", atomic_limiter_loom))]
#[cfg_attr(atomic_limiter_loom, allow(missing_docs))]
pub mod client;

#[cfg(all(doc, not(doctest)))]
pub mod manual;

#[cfg(feature = "redis")]
pub use self::redis::{
    Outage, RedisConcurrencyLimiter, RedisCredentials, RedisError, RedisLimiter, RedisPermit,
    RedisStore,
};
pub use bucket::{AtomicBucket, Denied, Rate, Reason, Status};
#[cfg(feature = "sharded")]
pub use limiter::ShardedLimiter;
#[cfg(atomic_limiter_loom)]
pub use limiter::all::waiter;
#[cfg(atomic_limiter_loom)]
pub use limiter::fair::Cohorts;
#[cfg(atomic_limiter_loom)]
pub use limiter::named::{Clients, Settlement};
#[cfg(feature = "serde")]
pub use limiter::snapshot::SnapshotError;
#[cfg(feature = "keyed")]
pub use limiter::{
    FairLimiter, Key, KeyedConcurrencyLimiter, KeyedLimiter, KeyedPermit, OwnedKey, Priority, Work,
};
pub use quota::{Calendar, Quota, QuotaError};
#[cfg(feature = "std")]
pub use {
    clock::Clock,
    limiter::all::{
        Bucket, acquire_all_blocking, acquire_all_blocking_timeout, try_acquire_all,
        try_acquire_slice,
    },
    limiter::{Busy, ConcurrencyLimiter, OwnedPermit, Permit, RateLimiter, Refused},
    throttle::{IntoLimiter, ThrottledIo},
};
#[cfg(feature = "_async")]
pub use {
    limiter::OwnedAcquire,
    limiter::all::{acquire_all, acquire_all_timeout},
    throttle::{SinkError, ThrottledSink, ThrottledStream},
};

/// Runs the snippets in the manual as tests.
#[cfg(all(doctest, feature = "redis", feature = "reqwest", feature = "serde", feature = "tower"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/servers.md")]
#[doc = include_str!("../docs/clients.md")]
#[doc = include_str!("../docs/config.md")]
#[doc = include_str!("../docs/redis.md")]
#[doc = include_str!("../docs/snapshots.md")]
#[doc = include_str!("../docs/how-it-works.md")]
mod snippets {}
