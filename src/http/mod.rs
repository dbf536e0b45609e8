//! Limits for HTTP and gRPC servers.
//!
//! [`Limits`] is a tower layer (feature `tower`: axum, hyper, and with `tonic` also tonic) and an
//! actix-web middleware (feature `actix`). Its clones share their buckets.
//!
//! ```
//! # #[cfg(feature = "tower")] {
//! use atomic_limiter::{Quota, http::Limits};
//!
//! let app: axum::Router = axum::Router::new().layer(Limits::per_address(Quota::per_second(10)));
//! # }
//! ```
//!
//! For more than one limit, describe them in a [`Config`], in code or in a file. The manual has
//! [recipes](crate::manual::servers) and [every setting](crate::manual::config).

#[cfg(feature = "actix")]
mod actix;
mod admission;
mod bill;
mod body;
mod client_bucket;
mod drain;
mod edition;
mod error;
mod fields;
mod headers;
mod limits;
mod lists;
mod merge;
mod open;
mod reply;
mod sample;
#[cfg(feature = "tower")]
mod tower;

#[cfg(feature = "actix")]
pub use self::actix::Middleware;
#[cfg(feature = "tower")]
pub use self::tower::{Limited, ResponseFuture};
pub use crate::policy::{Config, ConfigError, Headers, Limit, Refusal, RefusalKind, Request};
pub use bill::{Bill, KeptPermit};
pub use client_bucket::ClientBucket;
pub use error::ControlError;
pub use limits::Limits;
pub use sample::AppliedLimit;
