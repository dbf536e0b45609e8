//! Streams, readers and writers that keep to a limiter.

mod io;
mod payment;
#[cfg(feature = "tokio")]
mod stream;
#[cfg(feature = "tokio")]
mod tokio_io;

pub use io::ThrottledIo;
#[cfg(feature = "tokio")]
pub use stream::ThrottledStream;
