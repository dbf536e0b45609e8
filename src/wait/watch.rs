//! How a line learns that its bucket has been paused or put under another quota.
//!
//! Whoever does that only visits the line afterwards. The line compares the bucket with what it saw last, and
//! wakes the waiters whose alarms are now too late, or whose answers are now clear.

use super::queue::Queue;
use super::request::{TICK, largest_take};
use super::turn::Turns;
use crate::bucket::{Level, Outlook, Refill};

#[derive(Default)]
pub(super) struct Watch {
    seen: Option<Level>,
    /// When the latest pause ends, or ended. What overflowed before then is not for late waiters to use.
    pub(super) opens: u64,
    /// Once the quota has changed, more changes are likely, and waking everyone for each would take
    /// quadratic time. So waiters then sleep for only half their wait. This is the highest rate, in
    /// tokens a nanosecond, under which every such alarm is still soon enough.
    rate_allowed_for: Option<f64>,
}

impl Watch {
    pub(super) fn notice(&mut self, outlook: &Outlook, queue: &mut Queue, turns: &mut Turns) {
        let now = outlook.now();
        let opens = outlook.gate.pause_end(now).unwrap_or(self.opens.min(now));
        if opens != self.opens {
            // Tokens that were due before a pause would pass on top of the burst that refills in it.
            turns.late = None;
            turns.current = None;
            // If it is later, the rest will find that when their alarms go off.
            if opens > self.opens {
                queue.wake_if_due_before(opens)
            } else {
                queue.wake_all()
            }
            self.opens = opens;
        }
        let seen = self.seen.replace(outlook.level);
        if let Some(before) = seen.filter(|it| it.scale.origin != outlook.level.scale.origin) {
            turns.current.inspect(|turn| queue.wake_if_later_than(turn.ticket, now));
            self.changed(&Outlook::from(before), &outlook.level, queue);
        }
    }

    /// The time at which to look again, for a waiter that would otherwise do so at `alarm`.
    pub(super) fn allow_for_changes(&self, alarm: u64, now: u64) -> u64 {
        let wait = alarm.saturating_sub(now);
        if self.rate_allowed_for.is_some() && wait > TICK { alarm - wait / 2 } else { alarm }
    }

    fn changed(&mut self, before: &Outlook, after: &Level, queue: &mut Queue) {
        // A waiter that can no longer fit would never come due, and so never miss its turn. Under a quota with no
        // refill, one of any size may have been waiting for this change.
        let (was, is) = (before.level.status(), after.status());
        if !was.refills() || is.limit() < was.limit() || largest_take(&is) < largest_take(&was) {
            queue.pass_over_more_than(is.limit());
        }
        let old = steady_rate(&before.level);
        let new = steady_rate(after);
        match self.rate_allowed_for.or(old).zip(new).filter(|_| old.is_some()) {
            Some((allowed, new)) if new <= allowed => {
                self.rate_allowed_for = Some(allowed.min(2.0 * new));
                let gained = whole_tokens(after) - whole_tokens(&before.at(after.elapsed).level);
                queue.gain(gained.max(0) as u64);
            }
            _ => {
                self.rate_allowed_for = new.map(|new| 2.0 * new);
                queue.wake_all();
            }
        }
    }
}

/// Tokens a nanosecond, if any come steadily. It only decides whom to wake, so it need not be exact.
fn steady_rate(level: &Level) -> Option<f64> {
    let Refill::Steady { whole, fraction } = level.scale.refill else { return None };
    let units = whole as f64 + fraction as f64 / 2f64.powi(64);
    (level.scale.capacity > 0).then(|| units / level.scale.token as f64)
}

/// Debt counts as fewer than none.
fn whole_tokens(level: &Level) -> i64 {
    (level.scale.capacity as i64 - level.missing() as i64).div_euclid(level.scale.token as i64)
}
