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

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod access;
mod all;
mod cas;
mod clock;
mod concurrency;
#[cfg(any(feature = "tower", feature = "actix", feature = "redis"))]
mod digest;
#[cfg(any(feature = "tower", feature = "actix"))]
pub mod http;
#[cfg(feature = "keyed")]
mod keyed;
mod level;
mod limiter;
#[cfg(any(feature = "tower", feature = "actix", feature = "redis"))]
mod name;
mod quota;
#[cfg(feature = "redis")]
mod redis;
mod scale;
#[cfg(feature = "sharded")]
mod sharded;
mod slots;
mod status;
mod sync;
mod throttle;
mod wait;
mod word;

#[cfg(feature = "redis")]
pub use self::redis::{Outage, RedisError, RedisLimiter, RedisStore};
pub use all::{Bucket, Refused, try_acquire_all};
pub use clock::Clock;
pub use concurrency::{Busy, ConcurrencyLimiter, OwnedPermit, Permit};
#[cfg(feature = "keyed")]
pub use keyed::{Key, KeyedLimiter};
pub use limiter::RateLimiter;
pub use quota::{Quota, QuotaError};
#[cfg(feature = "sharded")]
pub use sharded::ShardedLimiter;
pub use status::{Denied, Status};
pub use throttle::ThrottledIo;
#[cfg(feature = "tokio")]
pub use throttle::ThrottledStream;
