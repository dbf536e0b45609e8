//! Pacing for HTTP and gRPC clients.
//!
//! [`Pacer`] is a tower layer (feature `client`) and a middleware for reqwest-middleware (feature `reqwest`).
//! The manual has [recipes and the headers that it reads](crate::manual::clients).

// A response's headers become advice, in `headers.rs`. That changes what is known of its host, in `host.rs`, which is
// a count in `credit.rs` and a rate in `curve.rs`. `hosts.rs` keeps every host, and has callers wait for them.
mod advice;
mod credit;
mod curve;
#[cfg(feature = "client")]
mod error;
#[cfg(feature = "client")]
mod headers;
mod host;
mod hosts;
#[cfg(feature = "client")]
mod outgoing;
#[cfg(feature = "client")]
mod pacer;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "client")]
mod structured;
#[cfg(feature = "client")]
mod tower;

#[cfg(feature = "client")]
pub use {self::tower::Paced, error::NotSent, outgoing::Outgoing, pacer::Pacer};
#[cfg(atomic_limiter_loom)]
pub use {
    advice::{Advice, CallsLeft},
    hosts::{Hosts, Visit},
};
