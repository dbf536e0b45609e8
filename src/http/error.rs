//! Why a call on a client's bucket did not go through.

use crate::bucket::Denied;
use std::fmt;

/// Why [`Limits`](super::Limits) or a [`ClientBucket`](super::ClientBucket) could not do what it was asked. The
/// message names the cause, and holds no key or password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlError(ControlCause);

#[derive(Clone, Debug, PartialEq, Eq)]
enum ControlCause {
    Denied(Denied),
    Other(String),
}

impl ControlError {
    pub(super) fn new(message: String) -> Self {
        Self(ControlCause::Other(message))
    }

    pub(super) fn of_refusal(denied: Denied) -> Self {
        Self(ControlCause::Denied(denied))
    }

    /// The limit's answer, if this is from a [`take`](super::ClientBucket::take) that the limit refused.
    #[must_use]
    pub fn denied(&self) -> Option<Denied> {
        if let ControlCause::Denied(denied) = self.0 { Some(denied) } else { None }
    }
}

impl fmt::Display for ControlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            ControlCause::Denied(denied) => denied.fmt(f),
            ControlCause::Other(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for ControlError {}
