//! Taking from several buckets, all or nothing.
//!
//! `calls.rs` has the public functions. `take.rs` takes at once, and `wait.rs` waits.

mod calls;
mod take;
mod wait;

#[cfg(atomic_limiter_loom)]
pub use calls::waiter;
pub use calls::{
    Bucket, acquire_all_blocking, acquire_all_blocking_timeout, try_acquire_all, try_acquire_slice,
};
#[cfg(feature = "_async")]
pub use calls::{acquire_all, acquire_all_timeout};
pub use take::Refused;
#[cfg(any(feature = "redis", feature = "client", atomic_limiter_loom))]
pub(crate) use take::take_all;
#[cfg(feature = "_http")]
pub(crate) use take::take_all_with_looks;
pub(crate) use {take::Take, wait::Wait};
