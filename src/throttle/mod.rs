//! Streams, sinks, readers and writers that keep to a limiter.
//!
//! `io.rs` is the public type for bytes, and has std's traits. `reads.rs` and `writes.rs` pay for each
//! direction, whichever trait the call came through. `items.rs` pays for a stream or a sink.

mod bytes;
#[cfg(feature = "futures")]
mod futures_io;
mod handle;
mod io;
#[cfg(feature = "_async")]
mod items;
mod reads;
#[cfg(feature = "_async")]
mod sink;
#[cfg(feature = "_async")]
mod stream;
#[cfg(feature = "tokio")]
mod tokio_io;
mod writes;

pub use handle::IntoLimiter;
pub use io::ThrottledIo;
#[cfg(feature = "_async")]
pub use {
    sink::{SinkError, ThrottledSink},
    stream::ThrottledStream,
};
