//! Who is waiting for a bucket, in order.

use super::{CATCH_UP, Hold};
use crate::Quota;
use crate::sync::{AtomicU64, fence};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

#[derive(Default)]
pub(crate) struct Line {
    /// The tokens set aside for the first in line.
    pub(crate) hold: Option<Hold>,
    places: BTreeMap<u64, (u64, Waker)>,
    next_ticket: u64,
    /// The tokens that everyone in line wants.
    wanted: u128,
    /// When a timer last fired late, and by how much.
    late_timer: Option<(u64, u64)>,
}

impl Line {
    pub(crate) fn head(&self) -> Option<Waker> {
        self.places.first_key_value().map(|(_, (_, waker))| waker.clone())
    }

    /// Those who must look again after a change to `quota`: the first, and all who no longer fit.
    pub(crate) fn stirred_by(&self, quota: Quota) -> impl Iterator<Item = Waker> {
        let places = self.places.values().enumerate();
        places
            .filter(move |(place, (n, _))| *place == 0 || *n > quota.burst)
            .map(|(_, (_, waker))| waker.clone())
    }

    /// Whether the line could be forgotten at `now` with no change to any answer.
    #[cfg(feature = "keyed")]
    pub(crate) fn is_idle(&self, now: u64) -> bool {
        self.places.is_empty() && self.lateness(now) == 0
    }

    pub(super) fn is_first(&self, ticket: Option<u64>) -> bool {
        self.places.first_key_value().map(|(first, _)| *first) == ticket
    }

    /// The tokens wanted by those in line that are not yet in the word.
    pub(super) fn unbooked(&self) -> u128 {
        let first = self.places.values().next();
        self.wanted - u128::from(self.hold.and(first).map_or(0, |(n, _)| *n))
    }

    /// Joins the line, or stays in it with a fresh waker. Returns the ticket.
    pub(super) fn stand(&mut self, ticket: Option<u64>, n: u64, waker: &Waker) -> u64 {
        let ticket = ticket.unwrap_or_else(|| {
            self.wanted += u128::from(n);
            self.next_ticket += 1;
            self.next_ticket
        });
        self.places.entry(ticket).or_insert_with(|| (n, waker.clone())).1.clone_from(waker);
        ticket
    }

    /// Leaves the line. Returns the waiter whose turn that makes it.
    pub(super) fn leave(&mut self, ticket: u64) -> Option<Waker> {
        let was_first = self.is_first(Some(ticket));
        let (n, _) = self.places.remove(&ticket)?;
        self.wanted -= u128::from(n);
        if was_first { self.head() } else { None }
    }

    pub(super) fn note_late_timer(&mut self, now: u64, by: u64) {
        self.late_timer = Some((now, by));
    }

    /// How much sooner a newcomer would be here if the last timer had been on time. This lets one
    /// caller that waits in a loop keep the rate too.
    pub(super) fn lateness(&self, now: u64) -> u64 {
        self.late_timer
            .filter(|(at, _)| now.saturating_sub(*at) <= CATCH_UP)
            .map_or(0, |(_, by)| by)
    }
}

/// A count of waiters, so that a refund takes the line's lock only if someone is in it.
///
/// A waiter counts itself and then reads the word; a refund writes the word and then reads the
/// count. The two fences make at least one of them see the other.
pub(crate) struct Waiting(AtomicU64);

impl Waiting {
    pub(crate) fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub(crate) fn any(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) > 0
    }

    pub(super) fn enter(&self) {
        self.0.fetch_add(1, Relaxed);
        fence(SeqCst);
    }

    pub(super) fn exit(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
