//! The limiters that live in this process, and taking from several at once.

pub(crate) mod acquire;
pub(crate) mod all;
mod calls;
mod concurrency;
#[cfg(feature = "keyed")]
pub(crate) mod fair;
#[cfg(feature = "keyed")]
pub(crate) mod keyed;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
pub(crate) mod lockout;
pub(crate) mod long_take;
#[cfg(feature = "_named")]
pub(crate) mod named;
pub(crate) mod pieces;
mod rate;
#[cfg(feature = "sharded")]
mod sharded;
#[cfg(feature = "serde")]
pub(crate) mod snapshot;

#[cfg(feature = "_async")]
pub use acquire::OwnedAcquire;
pub use all::Refused;
pub use concurrency::{Busy, ConcurrencyLimiter, OwnedPermit, Permit};
#[cfg(feature = "keyed")]
pub use concurrency::{KeyedConcurrencyLimiter, KeyedPermit};
#[cfg(feature = "keyed")]
pub use fair::{FairLimiter, Priority, Work};
#[cfg(feature = "_http")]
pub(crate) use keyed::DEFAULT_MAX_KEYS;
#[cfg(feature = "keyed")]
pub use keyed::{Key, KeyedLimiter, OwnedKey};
pub use rate::RateLimiter;
#[cfg(all(feature = "serde", feature = "_http"))]
pub(crate) use rate::saving::SavedLimiter;
#[cfg(feature = "sharded")]
pub use sharded::ShardedLimiter;
