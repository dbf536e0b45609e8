//! Why a call was not sent.

use crate::bucket::Denied;
use std::fmt;
use std::time::Duration;

/// A call that a [`Pacer`](super::Pacer) did not send. It comes boxed from the tower service, and as
/// `Error::Middleware` from reqwest, so `downcast_ref` finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotSent(pub(super) Obstacle);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// The host has asked for a wait that goes past the deadline.
    Pause(Duration),
    /// The ceiling will have no token by the deadline, or ever.
    Ceiling(Denied),
    /// The deadline came while it was in line.
    Deadline(Duration),
}

impl NotSent {
    /// How long it is until a call could go, if that is known.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        match self.0 {
            Obstacle::Pause(wait) => Some(wait),
            Obstacle::Ceiling(denied) => denied.retry_after(),
            Obstacle::Deadline(_) => None,
        }
    }
}

impl fmt::Display for NotSent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the call was not sent: ")?;
        match self.0 {
            Obstacle::Pause(wait) => write!(f, "the host takes no call for {wait:.1?}"),
            Obstacle::Ceiling(denied) => write!(f, "the ceiling refused it: {denied}"),
            Obstacle::Deadline(wait) => write!(f, "its turn did not come within {wait:?}"),
        }
    }
}

impl std::error::Error for NotSent {}
