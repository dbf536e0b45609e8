//! What one answer says of a server's limits, in whichever headers it came.

use crate::quota::SECOND;

/// Times are in nanoseconds from the answer's arrival.
#[derive(Clone, Copy, Default)]
pub struct Advice {
    /// Whether the call was turned away for coming too fast.
    pub is_refusal: bool,
    /// How long the server asks all calls to stay away.
    pub pause: Option<u64>,
    /// The published limit that has the fewest calls left.
    pub left: Option<CallsLeft>,
    /// The slowest published policy that is not far from running out.
    pub policy: Option<PublishedRate>,
}

#[derive(Clone, Copy)]
pub struct CallsLeft {
    pub calls: u64,
    /// By then there will be more.
    pub reset: u64,
}

/// So many calls in each window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PublishedRate {
    pub calls: u64,
    pub window: u64,
}

/// A limit that has more than so many seconds' worth of calls left needs no pace.
const PLENTY: f64 = 20.0;

/// No wait that a server asks for counts as less than this, so that a zero cannot make a busy loop.
pub(super) const SHORTEST_WAIT: u64 = SECOND / 100;

impl Advice {
    /// Adds one of the answer's limits.
    pub(super) fn add(&mut self, left: Option<CallsLeft>, policy: Option<PublishedRate>) {
        let room = |left: &CallsLeft| (left.calls, std::cmp::Reverse(left.reset));
        self.left = self.left.into_iter().chain(left).min_by_key(room);
        let is_near = |policy: &PublishedRate| {
            left.is_none_or(|left| left.calls as f64 / policy.per_second() <= PLENTY)
        };
        let policies = self.policy.into_iter().chain(policy.filter(is_near));
        self.policy = policies.min_by(|a, b| a.per_second().total_cmp(&b.per_second()));
    }

    /// Whether the host has turned the call away, or asked for a pause.
    pub(super) fn says_to_stop(&self) -> bool {
        self.is_refusal || self.pause.is_some()
    }

    /// The same advice, with no wait above `most`.
    pub(super) fn within(self, most: u64) -> Self {
        let left = self.left.map(|left| CallsLeft { reset: left.reset.min(most), ..left });
        Self { pause: self.pause.map(|pause| pause.min(most)), left, ..self }
    }
}

impl PublishedRate {
    pub(super) fn per_second(&self) -> f64 {
        self.calls as f64 * SECOND as f64 / self.window as f64
    }
}
