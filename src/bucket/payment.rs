//! What one request has paid to one bucket, and the steps that bring that to its true cost.
//!
//! A step may do less than it names. A refund stops at the burst and gives nothing to a later window, and a
//! charge stops at a burst of debt. The payment keeps count of the difference, so that however often its cost
//! goes up and down, no token is charged twice and none is given back that was not charged.

use super::step::{Change, Destination, Settled, Stamp, Step};

/// A request that outlasts more windows or slices than this can no longer be refunded for the oldest.
const MOST_PARTS: usize = 32;

pub(crate) struct Payment {
    /// The cost that the steps so far have named.
    cost: u64,
    /// The cost that they are working towards.
    target: u64,
    /// What the bucket has been paid beyond the cost. It is negative after a charge that was cut short.
    credit: i128,
    /// What was refunded to a remembered budget, while the bucket in force went on counting it.
    still_counted: u64,
    /// The tokens that a refund can name, by when they were paid. The latest is last.
    parts: Vec<(Stamp, u64)>,
}

impl Payment {
    pub(crate) fn new(stamp: Stamp, tokens: u64) -> Self {
        Self {
            cost: tokens,
            target: tokens,
            credit: 0,
            still_counted: 0,
            parts: vec![(stamp, tokens)],
        }
    }

    pub(crate) fn cost(&self) -> u64 {
        self.cost
    }

    /// The next step towards `cost`, if the bucket needs one. Give its outcome to [`record`](Self::record)
    /// before asking again.
    pub(crate) fn step_to(&mut self, cost: u64) -> Option<Step> {
        if std::mem::replace(&mut self.target, cost) != cost && self.credit < 0 {
            // There may be room by now for what an earlier charge left out.
            self.cost -= std::mem::take(&mut self.credit).unsigned_abs() as u64;
        }
        // What was paid too much counts first.
        let covered = i128::from(cost.saturating_sub(self.cost)).min(self.credit.max(0));
        self.credit -= covered;
        self.cost += covered as u64;
        if cost >= self.cost {
            let (stamp, tokens) = self.parts.last_mut()?;
            *tokens = tokens.saturating_add(covered as u64);
            let n = cost - self.cost;
            let change = Change::Charge { n, still_counted: n.min(self.still_counted) };
            return (n > 0).then_some(Step { stamp: *stamp, change });
        }
        while self.parts.len() > 1 && self.parts.last()?.1 == 0 {
            self.parts.pop();
        }
        let (stamp, tokens) = *self.parts.last()?;
        let n = tokens.min(self.cost - cost);
        if n == 0 {
            self.credit += i128::from(self.cost - cost);
            self.cost = cost;
        }
        (n > 0).then_some(Step { stamp, change: Change::Refund { n } })
    }

    pub(crate) fn record(&mut self, step: Step, Settled { tokens, destination }: Settled) {
        if let Destination::Later(stamp) = destination {
            self.parts.push((stamp, 0));
            self.parts.drain(..self.parts.len().saturating_sub(MOST_PARTS));
        }
        let Some((_, refundable)) = self.parts.last_mut() else { return };
        match step.change {
            Change::Charge { n, still_counted } => {
                self.cost += n;
                self.credit -= i128::from(n - tokens);
                self.still_counted -= still_counted;
                *refundable = refundable.saturating_add(tokens);
            }
            Change::Refund { n } => {
                self.cost -= n;
                self.credit += i128::from(n - tokens);
                self.still_counted +=
                    if matches!(destination, Destination::Remembered) { tokens } else { 0 };
                *refundable -= n;
            }
        }
    }
}
