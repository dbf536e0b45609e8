//! Wakes this process's waiters for a key, when they should ask Redis again before their time.

use crate::limiter::named::Digest;
use tokio::sync::{Notify, futures::Notified};

/// Keys share these. A waiter that is woken for another key only makes one more look.
const STRIPES: usize = 256;

pub(super) struct Nudges([Notify; STRIPES]);

impl Nudges {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Notify::new()))
    }

    /// It is ready after any nudge from now on, even one that comes before it is first polled.
    pub(super) fn listen(&self, bucket: Digest) -> Notified<'_> {
        self.0[bucket as usize % STRIPES].notified()
    }

    pub(super) fn nudge(&self, bucket: Digest) {
        self.0[bucket as usize % STRIPES].notify_waiters();
    }

    #[cfg(feature = "_http")]
    pub(super) fn nudge_all(&self) {
        self.0.iter().for_each(Notify::notify_waiters);
    }
}
