//! Reading the body of a refused request, and throwing it away.
//!
//! Over HTTP/2, a body that is dropped unread resets its stream. If its data then comes all the same, that counts
//! against the connection, and after enough of those the server closes it with all its other streams.

use futures_timer::Delay;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

/// A body that is larger or slower than this is reset after all. Until then it holds one of its connection's streams.
const MOST_BYTES: u64 = 65_536;
const MOST_TIME: Duration = Duration::from_millis(250);

/// Gives a task to spawn, so that the refusal does not wait, unless the body's `declared` length is too large.
/// `poll` gives the length of its next part, or `None` at its end or an error.
pub(super) fn drain(
    declared: u64,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<Option<usize>>,
) -> Option<impl Future<Output = ()>> {
    let mut bytes = 0;
    // tokio's timer would panic in a runtime that has none, and a client must not be able to cause that.
    let mut deadline = None;
    let read = poll_fn(move |context| {
        while bytes <= MOST_BYTES {
            match poll(context) {
                Poll::Ready(Some(length)) => bytes += length.max(1) as u64,
                Poll::Ready(None) => break,
                Poll::Pending => {
                    return Pin::new(deadline.get_or_insert_with(|| Delay::new(MOST_TIME)))
                        .poll(context);
                }
            }
        }
        Poll::Ready(())
    });
    (declared <= MOST_BYTES).then_some(read)
}
