//! Reading the body of a refused request, and throwing it away.
//!
//! Over HTTP/2, a body that is dropped unread resets its stream. If its data then comes all the same, that counts
//! against the connection, and after enough of those the server closes it with all its other streams.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

/// A body that is larger or slower than this is reset after all.
const MOST_BYTES: usize = 65_536;
const MOST_TIME: Duration = Duration::from_secs(1);

/// Run it as a task of its own, so that the refusal does not wait. `poll` gives the length of the body's next part,
/// or `None` at its end or an error.
pub(super) async fn drain(mut poll: impl FnMut(&mut Context<'_>) -> Poll<Option<usize>>) {
    let read = async {
        let mut bytes = 0;
        while let Some(length) = poll_fn(&mut poll).await.filter(|it| bytes + it <= MOST_BYTES) {
            bytes += length.max(1);
        }
    };
    let _ = tokio::time::timeout(MOST_TIME, read).await;
}
