//! When a bucket will have any number of tokens, as pure arithmetic. All times are since time zero.

use super::aside::Aside;
use super::gate::{Gate, Hold, Share, Standing};
use super::history::History;
use super::level::Level;
use super::refill::Refill;
use super::status::{Status, Waits};

/// More units than any take wants, and few enough that positions so far apart have not wrapped.
const FAR: u64 = 1 << 60;

/// A bucket at one instant, with all that decides when a take will pass.
#[derive(Clone, Copy)]
pub(crate) struct Outlook {
    pub(crate) level: Level,
    /// A sliding window has one.
    pub(crate) history: Option<History>,
    pub(crate) gate: Gate,
}

impl From<Level> for Outlook {
    /// A sliding window's tokens count as taken now.
    fn from(level: Level) -> Self {
        Self {
            level,
            history: level.is_sliding().then(|| History::for_level(&level, None)),
            gate: Gate::default(),
        }
    }
}

impl Outlook {
    pub(crate) fn now(&self) -> u64 {
        self.level.elapsed
    }

    /// What a take of `wanted` tokens is told, if its taker is not in line.
    #[inline]
    pub(crate) fn status(&self, wanted: u64) -> Status {
        if self.history.is_none() && self.gate.is_open(self.now()) {
            return self.level.status();
        }
        self.status_for(&Standing::behind(self.gate.hold), wanted)
    }

    pub(crate) fn status_for(&self, standing: &Standing, wanted: u64) -> Status {
        let status = self.aside(standing).view(self.level).status();
        let wait = |n| self.time_for(standing, n).map_or(0, |time| time - self.now());
        let waits = Waits::Known {
            until_enough: wait(wanted),
            until_full: wait(status.limit()),
            is_paused: self.gate.pause_end(self.now()).is_some(),
        };
        Status { waits, ..status }
    }

    /// The time at which a taker can have `n` tokens, if those ahead of it take theirs on time. It is `None`
    /// if they never come. This does not ask whether `n` fits the burst.
    pub(crate) fn time_for(&self, standing: &Standing, n: u64) -> Option<u64> {
        let mut outlook = self.at(self.gate.pause_end(self.now()).unwrap_or(0));
        if !self.level.refills() {
            return outlook.time_when(n);
        }
        outlook.level = outlook
            .aside(&Standing { ahead: Hold::default(), others: 0, ..*standing })
            .view(outlook.level);
        let wanted = standing.others.saturating_add(n);
        for share in standing.ahead.shares(outlook.now()) {
            if let Some(time) = outlook.time_beside(share, wanted) {
                return Some(time);
            }
            outlook = outlook.after(share);
        }
        outlook.time_when(wanted)
    }

    /// The units that come back by a `time`, whatever is taken from now on.
    pub(crate) fn units_by(&self, time: u64) -> u64 {
        let wait = time.saturating_sub(self.now());
        match &self.history {
            _ if wait == 0 => 0,
            Some(history) => history.back_within(wait),
            None => {
                self.level.scale.refill.units_after(self.level.phase, wait).min(FAR.into()) as u64
            }
        }
    }

    /// The time by which tokens that are taken from a full bucket at `time` have all come back.
    pub(crate) fn back_by(&self, time: u64, tokens: u64) -> u64 {
        // A calendar would count an earlier date as the latest that it has seen.
        let scale = if time < self.now() { self.level.scale.held_at(0) } else { self.level.scale };
        time.saturating_add(
            scale.refill.time_for(self.cost(tokens), scale.position(time).1).unwrap_or(0),
        )
    }

    /// The time by which so many more units have come back, if they do.
    pub(crate) fn time_to_gain(&self, units: u64) -> Option<u64> {
        let wait = match self.history {
            Some(history) => history.time_until(history.total().checked_sub(units)?),
            None => self.level.scale.refill.time_for(units, self.level.phase)?,
        };
        Some(self.now().saturating_add(wait))
    }

    /// The same bucket at a later `time`, if nothing is taken meanwhile.
    pub(crate) fn at(&self, time: u64) -> Self {
        if time <= self.now() {
            return *self;
        }
        let owed = self.level.missing().saturating_sub(self.units_by(time));
        let level = Level::full(self.level.scale, time).owing(owed as i64);
        Self { level, history: self.history.map(|it| it.after(time - self.now())), ..*self }
    }

    /// A total keeps no order, since waiting brings it nothing. So nothing is set aside in one.
    pub(super) fn aside(&self, standing: &Standing) -> Aside {
        if !self.level.refills() {
            return Aside::NOTHING;
        }
        let held: u64 = standing.ahead.shares(self.now()).map(|share| self.held_for(share)).sum();
        // A sliding window must never pass more than its count, and the word holds a burst of debt at most.
        let most_debt = if self.history.is_some() { 0 } else { self.level.scale.capacity };
        let debt =
            (self.cost(standing.missed.tokens) - self.held_for(&standing.missed)).min(most_debt);
        let units = (held + self.cost(standing.others)) as i64 - debt as i64;
        Aside { units, overflow: self.level.scale.refill.units_in(standing.leeway) as i64 }
    }

    /// The units that must be left for a share now.
    fn held_for(&self, share: &Share) -> u64 {
        if share.tokens == 0 {
            return 0;
        }
        let held = self.cost(share.tokens).saturating_sub(self.units_by(share.due));
        // A sliding window gives a take back all at once.
        if self.history.is_some() { held } else { held.min(self.units_by(share.lapse)) }
    }

    fn cost(&self, tokens: u64) -> u64 {
        tokens.saturating_mul(self.level.scale.token).min(FAR)
    }

    /// The time by which it has brought `wanted` tokens, if each is taken as it comes.
    fn time_when(&self, wanted: u64) -> Option<u64> {
        let Level { scale, owed, phase, .. } = self.level;
        let wait = match self.history {
            Some(history) => history.time_for(wanted, scale.capacity),
            None => {
                let cost = u128::from(wanted) * u128::from(scale.token);
                let lacking =
                    cost.saturating_add_signed(owed.into()).saturating_sub(scale.capacity.into());
                scale.refill.time_for(lacking.try_into().unwrap_or(u64::MAX), phase)?
            }
        };
        Some(self.now().saturating_add(wait))
    }

    /// The time at which `wanted` tokens can be taken before a share is due, and still leave enough for it.
    fn time_beside(&self, share: &Share, wanted: u64) -> Option<u64> {
        let time = self.time_when(wanted).filter(|time| *time < share.due)?;
        let then = self.at(time);
        let spare =
            then.level.scale.capacity as i64 - then.level.owed - then.held_for(share) as i64;
        (self.cost(wanted) as i64 <= spare).then_some(time)
    }

    /// The bucket once a share's waiter has taken its tokens on time.
    fn after(&self, share: &Share) -> Self {
        let mut after = self.at(share.due);
        let cost = after.held_for(share) as i64;
        if let Refill::Steady { whole, .. } = self.level.scale.refill {
            if share.due > self.now() {
                // If its tokens only just came, it keeps the rest of that nanosecond's, and what it has gathered
                // above the burst.
                let kept = whole as i64 + 1 + (cost - self.level.scale.capacity as i64).max(0);
                let owed = self.level.owed - self.units_by(share.due) as i64;
                after.level.owed = if owed < -kept { 0 } else { owed };
            }
        }
        after.level.owed += cost;
        let ago = after.now() - share.due;
        if let Some(history) = &mut after.history {
            history.add(history.age_of(ago), share.tokens);
        }
        after
    }
}
