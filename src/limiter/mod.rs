//! The limiters that live in this process, and taking from several at once.

pub(crate) mod all;
mod concurrency;
#[cfg(feature = "keyed")]
pub(crate) mod keyed;
#[cfg(feature = "_named")]
pub(crate) mod named;
pub(crate) mod pieces;
mod rate;
#[cfg(feature = "sharded")]
mod sharded;
#[cfg(feature = "serde")]
pub(crate) mod snapshot;

pub use all::Refused;
pub use concurrency::{Busy, ConcurrencyLimiter, OwnedPermit, Permit};
#[cfg(feature = "keyed")]
pub use concurrency::{KeyedConcurrencyLimiter, KeyedPermit};
#[cfg(feature = "_http")]
pub(crate) use keyed::DEFAULT_MAX_KEYS;
#[cfg(feature = "keyed")]
pub use keyed::{Key, KeyedLimiter};
#[cfg(feature = "_async")]
pub use rate::OwnedAcquire;
pub use rate::RateLimiter;
#[cfg(all(feature = "serde", feature = "_http"))]
pub(crate) use rate::saving::SavedLimiter;
#[cfg(feature = "sharded")]
pub use sharded::ShardedLimiter;
