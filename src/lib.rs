//! A lock-free rate limiter: a token bucket in one atomic word, exact to the nanosecond.
//!
//! ```
//! use atomic_limiter::{Quota, RateLimiter};
//!
//! let limiter = RateLimiter::new(Quota::per_second(10).burst(20));
//! match limiter.try_acquire(1) {
//!     Ok(status) => println!("{} left", status.remaining()),
//!     Err(denied) => println!("retry in {:?}", denied.retry_after()),
//! }
//! ```
//!
//! | You want | Use | Feature |
//! | --- | --- | --- |
//! | One limit | [`RateLimiter`] | |
//! | Eight bytes in each connection, or no `std` | [`AtomicBucket`] | |
//! | A limit for each user, address or key | `KeyedLimiter` | `keyed` |
//! | One limit at packet rates on many cores | `ShardedLimiter` | `sharded` |
//! | A cap on work in progress | [`ConcurrencyLimiter`], `KeyedConcurrencyLimiter` | `keyed` for keys |
//! | Several limits, all or nothing | [`try_acquire_all`], `acquire_all` | |
//! | Bytes or items a second | [`ThrottledIo`], `ThrottledStream`, `ThrottledSink` | |
//! | One rate that users share fairly | `FairLimiter` | `keyed` |
//! | One limit across servers | `RedisLimiter`, `RedisConcurrencyLimiter` | `redis` |
//! | Limits on HTTP or gRPC requests | `http::Limits` | `tower`, `tonic` or `actix` |
//!
//! Waiting in a task needs the `tokio` feature, or `futures` for any other executor.
//! The `serde` feature adds config files and saved state, `redis-tls` adds `rediss://` URLs, and
//! `metrics` and `tracing` report on the layers.
//! Without the default feature `std`, the crate is [`AtomicBucket`] and its quotas and answers.
//!
//! # Consistency
//!
//! Each operation on a [`RateLimiter`] happens at one instant during its call, refill included.
//!
//! 1. **Never too many.** In any stretch T, on any number of threads, at most `burst + rate × T`
//!    pass, plus what you gave back. A fixed or calendar window passes at most its burst in each
//!    window, and a sliding window at most its count in any period.
//! 2. **Never too few.** A take is refused only if the tokens were not there at that instant. A
//!    sliding window's tokens come back up to 5% of a period late.
//! 3. **Exact.** Each answer is that of a bucket kept in exact rationals: never late, and early by
//!    at most 2 ns plus a part in 10<sup>12</sup>.
//! 4. **Honest waits.** A caller who waits [`Denied::retry_after`] and has no rival succeeds.
//! 5. **Lock-free.** A take locks nothing, allocates nothing and cannot panic. A refusal writes
//!    nothing to the bucket.
//!
//! Where another type or method differs from this, its docs say how.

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
mod manual {}
