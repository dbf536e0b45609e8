//! Taking from several buckets, all or nothing.
//!
//! `calls.rs` has the public functions, and `member.rs` what they need of a bucket. `take.rs` takes at
//! once, and `wait.rs` waits.

mod calls;
mod member;
mod take;
mod wait;

#[cfg(atomic_limiter_loom)]
pub use calls::joint_waiter;
#[cfg(feature = "_async")]
pub use calls::{acquire_all, acquire_all_timeout};
pub use calls::{
    acquire_all_blocking, acquire_all_blocking_timeout, try_acquire_all, try_acquire_slice,
};
pub use member::Bucket;
pub(crate) use member::Sealed;
pub use take::Refused;
#[cfg(any(feature = "_http", feature = "redis"))]
pub(crate) use take::{Find, take_all};
pub(crate) use wait::Joint;
pub(crate) use {member::Member, take::Take};
