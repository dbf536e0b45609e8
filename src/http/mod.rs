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
mod body;
mod config;
#[cfg(feature = "serde")]
mod file;
mod headers;
mod limit;
mod limits;
#[cfg(feature = "metrics")]
mod meters;
mod refusal;
#[cfg(feature = "redis")]
mod remote;
mod request;
mod rules;
mod ticket;
#[cfg(feature = "tower")]
mod tower;

#[cfg(feature = "actix")]
pub use self::actix::Middleware;
#[cfg(feature = "tower")]
pub use self::tower::{Limited, ResponseFuture};
pub use config::{Config, ConfigError};
pub use headers::Headers;
pub use limit::Limit;
pub use limits::Limits;
pub use refusal::Refusal;
pub use request::Request;
