//! What a named limit needs, whether it is a server's or in Redis: a name that is safe to send, keys
//! of a fixed size, and buckets for clients on different plans.

mod classes;
mod digest;
mod name;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod plans;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod settlement;

#[cfg(feature = "redis")]
pub(crate) use classes::Classes;
pub(crate) use digest::{Digest, digest};
pub(crate) use name::check_name;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
pub use plans::Plans;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
pub use settlement::Settlement;
