//! One rate that many clients share: fairly, by priority, and no faster than the backend can take.
//!
//! There is one bucket and no queue. Every rule is a *reserve*, a part of that bucket which a take must leave. Under
//! overload the bucket sinks until it meets the reserve of those who can fill the rate, and stays there. They then get
//! each token as it comes, and anyone with a smaller reserve passes at once.
//!
//! `limiter.rs` is the public type, and `reserve.rs` works out what a take must leave. `backend.rs` has the bucket and
//! moves its rate by the rule in `control.rs`. It learns of latency from `work.rs`, and of hangs from `cohorts.rs`.

mod backend;
mod cohorts;
mod control;
mod limiter;
mod reserve;
mod work;

#[cfg(all(feature = "_http", feature = "metrics"))]
pub(crate) use backend::Backend;
#[cfg(atomic_limiter_loom)]
pub use cohorts::Cohorts;
pub use limiter::FairLimiter;
pub use reserve::Priority;
pub use work::Work;
#[cfg(feature = "_http")]
pub(crate) use {backend::check_target, limiter::check_quota};
