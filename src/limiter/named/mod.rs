//! What a named limit needs, whether it is a server's or in Redis: a name that is safe to send, keys
//! of a fixed size, and buckets for clients on different plans.

#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod clients;
mod digest;
mod given;
mod name;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod settlement;

#[cfg(any(feature = "_http", atomic_limiter_loom))]
pub use clients::Clients;
pub(crate) use digest::{Digest, digest};
#[cfg(feature = "redis")]
pub(crate) use given::GivenPlans;
pub(crate) use name::check_name;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
pub use settlement::Settlement;
