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
//! For more than one limit, describe them in a [`Config`], in code or in a file.

#[cfg(feature = "actix")]
mod actix;
mod address;
mod admission;
mod bill;
mod body;
mod config;
mod enforced;
mod grpc;
mod headers;
mod hooks;
mod limit;
mod limits;
mod reply;
mod request;
#[cfg(feature = "tower")]
mod tower;

#[cfg(feature = "actix")]
pub use self::actix::Middleware;
#[cfg(feature = "tower")]
pub use self::tower::{Limited, ResponseFuture};
pub use crate::policy::{ConfigError, ControlError, Headers, Refusal};
pub use bill::Bill;
pub use config::Config;
pub use limit::Limit;
pub use limits::Limits;
pub use request::Request;
