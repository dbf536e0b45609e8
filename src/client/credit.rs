//! How many more calls may go to a host before another answer comes, as pure functions.
//!
//! If an answer says that 5 are left, then 5 may go, less those that are still in flight. A host that does not say is
//! trusted with one call at first, and with more as it answers.
//! Once the credit is spent, one more call may go at a time that is always set, so no caller depends on an answer.

use super::advice::{CallsLeft, SHORTEST_WAIT};

/// With no credit and no word of a reset, one call goes in so many nanoseconds.
pub(super) const TRICKLE: u64 = 125_000_000;

/// A host that says nothing gets one more call in flight for each round of answers, and at least for every so many. That
/// is slow on purpose, since whatever is in flight when its limit is met will be refused.
const ANSWERS_FOR_A_CALL: f32 = 64.0;

/// A call is taken to reach the host before any that is sent so many nanoseconds after it.
const ARRIVAL: u64 = 250_000_000;

pub(super) struct Credit {
    /// The calls that have been sent, and those of them that have ended in any way.
    pub(super) sent: u64,
    ended: u64,
    /// Those that ended with no word of what is left.
    unheard: u64,
    /// Calls with a number below this may go.
    allowed: u64,
    /// When one more may go.
    opens: u64,
    /// The calls that have surely arrived. Those that had been sent at the time `marked_at` will be next.
    arrived: u64,
    mark: u64,
    marked_at: u64,
    /// Answers to calls before this one are old news, since a pause or an answer to a much later one has come.
    first_current: u64,
    /// The fewest calls that a recent answer has said were left, and the calls that had ended with it.
    fewest: u64,
    fewest_at: u64,
    /// The calls that may be in flight while the host says nothing.
    trust: f32,
    pub(super) paused_until: u64,
}

/// When a host takes its next calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Now { calls: u64 },
    At(u64),
}

/// The counts of a [`Credit`] as a call was sent. The calls sent before it are its number.
#[derive(Clone, Copy)]
pub(super) struct Departure {
    pub(super) number: u64,
    ended: u64,
    unheard: u64,
    arrived: u64,
}

impl Credit {
    pub(super) const FIRST: Self = Self {
        sent: 0,
        ended: 0,
        unheard: 0,
        allowed: 1,
        opens: 0,
        arrived: 0,
        mark: 0,
        marked_at: 0,
        first_current: 0,
        fewest: 0,
        fewest_at: 0,
        trust: 1.0,
        paused_until: 0,
    };

    pub(super) fn opening(&self, now: u64) -> Opening {
        // Calls that got no answer may never have been counted, so only the host itself can say that nothing is left.
        let is_worth_asking = self.fewest > 0 && self.in_flight() == 0;
        match self.allowed.saturating_sub(self.sent) {
            0 if now < self.opens && !is_worth_asking => Opening::At(self.opens),
            calls => Opening::Now { calls: calls.max(1) },
        }
    }

    pub(super) fn is_old_news(&self, call: Departure) -> bool {
        call.number < self.first_current
    }

    /// How long it is until the reset, if the host has said that nothing is left.
    pub(super) fn spent_for(&self, now: u64) -> u64 {
        if self.fewest == 0 { self.opens.saturating_sub(now) } else { 0 }
    }

    pub(super) fn in_flight(&self) -> u64 {
        self.sent - self.ended
    }

    /// The time before which no call will go, whatever is answered.
    pub(super) fn earliest(&self, now: u64) -> u64 {
        match self.opening(now) {
            Opening::At(time) if self.in_flight() == 0 => time,
            _ => self.paused_until,
        }
    }

    pub(super) fn send(&mut self, now: u64) -> Departure {
        let age = now.saturating_sub(self.marked_at);
        if age >= ARRIVAL {
            self.arrived = if age >= 2 * ARRIVAL { self.sent } else { self.mark };
            self.mark = self.sent;
            self.marked_at = now;
        }
        let Self { sent: number, ended, unheard, arrived, .. } = *self;
        self.sent += 1;
        if self.sent >= self.allowed {
            self.opens = self.opens.max(now.saturating_add(TRICKLE));
        }
        Departure { number, ended, unheard, arrived }
    }

    pub(super) fn end(&mut self) {
        self.ended += 1;
    }

    /// No call goes until `time`, and then the host is trusted as a new one.
    pub(super) fn pause_until(&mut self, time: u64) {
        self.paused_until = self.paused_until.max(time);
        self.opens = self.paused_until;
        self.allowed = 0;
        self.first_current = self.sent;
        self.fewest = 0;
        self.trust = 1.0;
    }

    /// The answer to a call says what is left. Answers that came while it was in flight may be from later on the
    /// server, so it counts for no more than the lowest of those, unless they are too few to explain the difference.
    /// Calls that ended unheard in that time may not be in its count at all, and long calls from before it are.
    pub(super) fn count(&mut self, call: Departure, left: CallsLeft, now: u64) {
        self.first_current = self.first_current.max(call.arrived);
        let overlapping = self.ended - call.ended - 1;
        let is_fewest = self.fewest_at <= call.ended || left.calls <= self.fewest;
        let calls = match is_fewest {
            true => left.calls,
            false => self.fewest.max(left.calls.saturating_sub(overlapping)),
        };
        if is_fewest || calls > self.fewest {
            self.fewest = calls;
            self.fewest_at = self.ended;
            self.opens = now.saturating_add(left.reset.max(SHORTEST_WAIT));
        }
        let counted = (self.ended - (self.unheard - call.unheard)).max(call.arrived + 1);
        self.allowed = counted.saturating_add(calls);
    }

    /// A call was let go, but has not been sent after all.
    pub(super) fn give_back(&mut self) {
        self.end();
        if self.allowed >= self.sent {
            self.allowed = self.allowed.saturating_add(1);
        }
    }

    /// A call has passed, and the host's pace is enough to keep to its limit.
    pub(super) fn lift(&mut self, call: Departure) {
        self.first_current = self.first_current.max(call.arrived);
        self.allowed = u64::MAX;
        self.opens = 0;
    }

    /// Whether the host has published a count that has not been reset yet.
    pub(super) fn is_counted(&self, now: u64) -> bool {
        self.opens > now.saturating_add(TRICKLE)
    }

    /// A call has ended with no word of what is left. If it `passed`, the host has earned more trust.
    pub(super) fn guess(&mut self, call: Departure, passed: bool, now: u64) {
        let is_old_news = self.is_old_news(call);
        let is_counted = self.is_counted(now);
        // It went to a route that the published limit does not cover, so it has used none of that.
        if passed && is_counted && !is_old_news && self.fewest > 0 {
            self.allowed = self.allowed.saturating_add(1);
            return;
        }
        self.unheard += 1;
        if is_old_news || is_counted {
            return;
        }
        if passed {
            self.trust += self.trust.recip().max(1.0 / ANSWERS_FOR_A_CALL);
            self.trust = self.trust.max(self.in_flight() as f32);
        }
        let allowed = self.ended.saturating_add(self.trust as u64);
        self.allowed = if passed { allowed } else { allowed.max(self.allowed) };
    }
}
