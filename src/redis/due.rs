//! One sum that a key owes to Redis, or is owed.
//!
//! It is the difference between two buckets: the one in Redis, and the one that Redis would have if it had heard
//! of every step. Both refill, and the use that Redis knows of refills first. So under `10/s`, a key that had
//! used 30 and takes 50 more in an outage owes 50 for three seconds, and nothing after eight.

use super::buckets::Buckets;
use crate::bucket::{Change, Destination, Level, Scale, Settled, Stamp, Step};
use crate::limiter::named::Digest;
use std::sync::Arc;
use std::time::Duration;

/// A key of a limit, and how long a call on it may wait for Redis.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) buckets: Arc<Buckets>,
    pub(super) key: Digest,
    pub(super) timeout: Duration,
}

pub(super) struct Due {
    pub(super) account: Account,
    /// That of its latest step. Under a sliding window each slice has a due of its own.
    stamp: Stamp,
    /// The time that the next two are as of.
    as_of: u64,
    /// The units that Redis knows the key to have used.
    known: i64,
    /// The units that it does not know of. They are negative if refunds outweigh the rest.
    unknown: i64,
    /// Whether it has takes or charges in it, which move a key to their quota. Settlements do not.
    pub(super) moves_key: bool,
    /// That of a call which may have made it already.
    pub(super) marker: Option<u64>,
    /// The tokens that the ledger counts as unsent for it.
    pub(super) counted: u64,
}

impl Account {
    /// The units that this process knows the key to have used, before its latest `taken` tokens.
    pub(super) fn used(&self, taken: u64) -> u64 {
        let local = self.buckets.local.as_ref();
        local.map_or(0, |local| local.used(&self.buckets.bucket_id(self.key), taken))
    }
}

impl Due {
    /// One with no tokens yet, for a step at the time `now`. Redis knows of so many `used` units, under the
    /// quota of the account.
    pub(super) fn new(account: Account, step: &Step, used: u64, now: u64) -> Self {
        let quota = step.stamp.quota;
        let known = if quota == account.buckets.quota { used as i64 } else { 0 };
        let stamp = match step.change {
            Change::Charge { .. } => Stamp::at_date(quota, now),
            Change::Refund { .. } => step.stamp,
        };
        Self {
            account,
            stamp,
            as_of: now,
            known,
            unknown: 0,
            moves_key: false,
            marker: None,
            counted: 0,
        }
    }

    /// The same due, with the marker of a call that may have made it, and moving its key or not.
    pub(super) fn sent_as(self, marker: Option<u64>, moves_key: bool) -> Self {
        Self { marker, moves_key, ..self }
    }

    pub(super) fn bucket_id(&self) -> Digest {
        self.account.buckets.bucket_id(self.account.key)
    }

    /// The tokens that it is to charge or give back.
    pub(super) fn tokens(&self) -> u64 {
        self.unknown.unsigned_abs().div_ceil(self.scale().token)
    }

    pub(super) fn step(&self) -> Step {
        let n = self.tokens();
        let change = if self.unknown < 0 {
            Change::Refund { n }
        } else {
            Change::Charge { n, still_counted: 0 }
        };
        Step { stamp: self.stamp, change }
    }

    /// Whether the two can be one sum.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let Stamp { quota, ends, .. } = self.stamp;
        let is_same_slice = !quota.is_sliding_window() || ends == other.stamp.ends;
        quota == other.stamp.quota && is_same_slice && self.marker.or(other.marker).is_none()
    }

    /// The sum of this one and a `later` one that is like it.
    pub(super) fn plus(mut self, mut later: Self, now: u64) -> Self {
        self.refill(now);
        later.refill(now);
        let unknown = self.unknown + later.unknown;
        Self {
            stamp: std::cmp::max_by_key(self.stamp, later.stamp, |stamp| stamp.time),
            known: self.known.max(-unknown),
            unknown,
            moves_key: self.moves_key || later.moves_key,
            counted: self.counted + later.counted,
            ..later
        }
    }

    /// Gives up what is past a burst of debt, and says how many tokens that is. Only a sum of two can have any.
    pub(super) fn cut_to_debt(&mut self) -> u64 {
        let before = self.tokens();
        self.unknown = self.unknown.min((2 * self.scale().capacity as i64 - self.known).max(0));
        before - self.tokens()
    }

    /// Adds a step at the time `now`, and gives what Redis would have made of it.
    pub(super) fn apply(&mut self, Step { stamp, change }: Step, now: u64) -> Settled {
        let level = Level::full(self.scale(), now.max(stamp.time));
        let age = level.age_of(&stamp, stamp.quota);
        let Scale { token, capacity, .. } = level.scale;
        match change {
            Change::Charge { n, .. } => {
                let (_, tokens) = level.owing(self.known + self.unknown).take_up_to(n, capacity);
                self.unknown += (tokens * token) as i64;
                let destination = if age == Some(0) {
                    Destination::InForce
                } else {
                    Destination::Later(self.stamp)
                };
                Settled { tokens, destination }
            }
            Change::Refund { n } => {
                let tokens = if age.is_some() { n.min(4 * capacity / token) } else { 0 };
                let units = (tokens * token) as i64;
                // A take that is not in this sum must be in Redis, whatever this process has heard.
                self.known = self.known.max(units - self.unknown).min(2 * capacity as i64);
                self.unknown = (self.unknown - units).max(-self.known);
                Settled { tokens, destination: Destination::InForce }
            }
        }
    }

    /// Takes out what has refilled by the time `now`.
    pub(super) fn refill(&mut self, now: u64) {
        let scale = self.scale();
        let now = now.max(self.as_of);
        let gained = match self.stamp.quota.is_sliding_window() {
            true if now >= self.stamp.ends => u64::MAX,
            true => 0,
            false => scale.position(now).0.wrapping_sub(scale.position(self.as_of).0),
        };
        let after = |units: i64| units.saturating_sub_unsigned(gained).max(0);
        let all = after(self.known + self.unknown);
        self.known = after(self.known);
        self.unknown = all - self.known;
        self.as_of = now;
    }

    fn scale(&self) -> Scale {
        let Buckets { quota, scale, .. } = *self.account.buckets;
        if quota == self.stamp.quota { scale } else { Scale::new(self.stamp.quota) }
    }
}
