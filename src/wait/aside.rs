//! When a *joint* waiter, which is in several lines, needs its place in one of them.
//!
//! Its longest wait gives its time of *release*. In that line it waits as anyone does. In each of the others it
//! **stands aside** for as long as whatever others take will be back by its release. So a caller who waits an
//! hour for one limit does not hold up the users of another.
//!
//! Joint waiters are in the same order in every line. So the earliest of them waits for no other, and they
//! cannot deadlock.

use super::turn::LEEWAY;
use crate::bucket::{MARKS, Outlook, Refill};

/// The time until which a waiter can stand aside, if it wants so many tokens at `release`. Those
/// ahead of it do not count, since later callers must leave their tokens anyway.
/// It is `None` if the waiter needs its place now.
pub(super) fn stands_aside_until(outlook: &Outlook, wanted: u64, release: u64) -> Option<u64> {
    let scale = outlook.level.scale;
    // The tokens that it counts on are the last to come back by a time, and it must be there as the first does.
    let first_of_last = |time| {
        let units = outlook.units_by(time);
        outlook.time_to_gain(units.checked_sub(wanted.saturating_mul(scale.token))? + 1)
    };
    let time = match scale.refill {
        // Nothing is held in a total, so it is in nobody's way.
        Refill::Never => return None,
        Refill::Steady { .. } => first_of_last(release)?.saturating_sub(1),
        Refill::Window { .. } | Refill::Calendar { .. } => {
            first_of_last(release)?.saturating_sub(LEEWAY)
        }
        Refill::Sliding { length } => {
            // Tokens that come back a slice after a distant release are worth waiting for too.
            let is_distant = release - outlook.now() > 2 * length;
            let by = release.saturating_add(if is_distant { length } else { 0 });
            let periods = wanted.div_ceil(scale.capacity).saturating_mul(MARKS * length);
            match by.saturating_sub(periods.saturating_add(LEEWAY)) {
                time if time > outlook.now() => time,
                _ => first_of_last(by)?.saturating_sub(LEEWAY),
            }
        }
    };
    (time > outlook.now()).then_some(time)
}
