//! When a waiter's tokens will be there, as pure arithmetic.

use crate::bucket::{Level, MARKS, Refill, Scale, Status, Update};

/// How late a waiter may be, in nanoseconds. It keeps its turn for this long, and it may use what
/// overflowed from the bucket in this long. Timers fire about a millisecond late, which would
/// otherwise cap the rate of any quota with a small burst.
pub(super) const LEEWAY: u64 = 5_000_000;

/// The resolution of a timer, in nanoseconds.
pub(super) const TICK: u64 = 1_000_000;

/// The burst, or what refills in a timer's tick if that is more. A waiter can gather that much from
/// the overflow, so a writer with a tiny burst needs one call for each tick and not for each burst.
pub(super) fn largest_take(status: &Status) -> u64 {
    status.limit().max(status.refill.units_in(TICK) / status.token)
}

/// The most that one piece of a long take should ask for, which is zero if no token will ever come. One that
/// `is_behind` follows a piece that left more waiting.
pub(super) fn piece_size(status: &Status, is_behind: bool, has_line: bool) -> u64 {
    // A window's tokens come back in lumps, and a large piece that has to wait would leave most of a lump
    // unused. So a piece is what is there, or else small.
    let small = status.limit().div_ceil(MARKS);
    match (status.refill, status.remaining()) {
        (Refill::Never, remaining) => remaining,
        (Refill::Steady { .. }, _) if is_behind && status.limit() > 0 => largest_take(status),
        (Refill::Steady { .. }, _) => status.limit(),
        (_, 0) => small,
        (_, remaining) if has_line => remaining.min(small),
        (_, remaining) => remaining,
    }
}

/// `level` with only the overflow that someone who has waited from `since` may use.
pub(super) fn with_leeway(level: Level, since: u64) -> Level {
    let late = level.elapsed.saturating_sub(since).min(LEEWAY);
    level.owing(level.owed.max(-(level.scale.refill.units_in(late) as i64)))
}

/// The units that must still refill before `n` tokens are there behind `ahead` others.
pub(super) fn lacking(level: &Level, ahead: u128, n: u64) -> u128 {
    let wanted =
        units_of(level, ahead).saturating_add(u128::from(n) * u128::from(level.scale.token));
    wanted.saturating_add_signed(level.owed.into()).saturating_sub(level.scale.capacity.into())
}

/// The units of tokens that other waiters want. A total keeps no order, since waiting brings it
/// nothing, so there they count as none.
pub(super) fn units_of(level: &Level, tokens: u128) -> u128 {
    match level.scale.refill {
        Refill::Never => 0,
        _ => tokens.saturating_mul(level.scale.token.into()),
    }
}

/// The time at which `units` more will have refilled.
pub(super) fn time_when(level: &Level, units: u128) -> u64 {
    let wait = level.scale.refill.time_for(units.try_into().unwrap_or(u64::MAX), level.phase);
    level.elapsed.saturating_add(wait.unwrap_or(u64::MAX))
}

/// The units that refill from now until `time`. It is not for a sliding window.
pub(super) fn units_until(level: &Level, time: u64) -> u64 {
    let Scale { refill, capacity, .. } = level.scale;
    // Far enough ahead, positions would wrap.
    let time = time.clamp(level.elapsed, time_when(level, u128::from(capacity).max(1 << 60)));
    debug_assert!(!matches!(refill, Refill::Sliding { .. }));
    level.units_until(level.scale.position(time).0)
}

/// When a joint waiter must start to hold `n` tokens behind `ahead` others, to be sure of them at the time
/// `release`. Whatever is taken before then is back in time. It gives `None` if that is now.
pub(super) fn time_to_hold(
    bucket: &impl Update,
    level: &Level,
    (ahead, n): (u128, u64),
    release: u64,
) -> Option<u64> {
    let due = time_when(level, lacking(level, ahead, n));
    if release <= due {
        return None;
    }
    let wanted =
        units_of(level, ahead).saturating_add(u128::from(n) * u128::from(level.scale.token));
    let time = match level.scale.refill {
        Refill::Steady { .. } => release.saturating_sub(time_when(level, wanted) - level.elapsed),
        Refill::Window { .. } | Refill::Calendar { .. } => {
            // It reserves just before the window of its release opens, or now if this one is spent.
            let spare = (u128::from(units_until(level, release)) + 1).saturating_sub(wanted.max(1));
            Some(time_when(level, spare)).filter(|opens| due < *opens)?.saturating_sub(LEEWAY)
        }
        Refill::Sliding { length, .. } => {
            let wanted = wanted.try_into().unwrap_or(u64::MAX);
            let periods = wanted.div_ceil(level.scale.capacity).saturating_mul(MARKS * length);
            match release.saturating_sub(periods.saturating_add(LEEWAY)) {
                time if time > level.elapsed => time,
                // Tokens that come back a slice after a distant release are worth waiting for too.
                _ if release - level.elapsed > 2 * length => {
                    last_return(bucket, wanted, release.saturating_add(length))?
                }
                _ => last_return(bucket, wanted, release)?,
            }
        }
        // Nothing can be held, so it only has to be in line by then.
        Refill::Never | Refill::Paused { .. } => release.saturating_sub(LEEWAY),
    };
    (time > level.elapsed).then_some(time)
}

/// The time just before the last `wanted` tokens that a sliding window gets back by `time`, if it gets so many.
/// A waiter can count on those. To hold others until then would use two tokens for each that it takes.
fn last_return(bucket: &impl Update, wanted: u64, time: u64) -> Option<u64> {
    let time_for = |tokens| {
        let level = bucket.look_for(tokens);
        time_when(&level, lacking(&level, 0, tokens))
    };
    let status = bucket.look().status();
    // This searches for the most tokens that it will have by then.
    let (mut most, mut too_many) =
        (status.remaining().checked_add(wanted)?, status.limit().saturating_add(1));
    if most >= too_many || time_for(most) > time {
        return None;
    }
    while too_many - most > 1 {
        let middle = most.midpoint(too_many);
        *if time_for(middle) <= time { &mut most } else { &mut too_many } = middle;
    }
    Some(time_for(most - wanted + 1).saturating_sub(LEEWAY))
}

/// [`time_when`], for any number of units. A sliding window or a pause has to be looked at again for that.
pub(super) fn time_when_in(bucket: &impl Update, level: &Level, units: u128) -> u64 {
    if !(level.is_sliding() || level.pause_end().is_some()) || units == 0 {
        return time_when(level, units);
    }
    match (units + u128::from(level.scale.capacity)).checked_sub(level.missing().into()) {
        Some(wanted) => {
            let wanted = wanted.try_into().unwrap_or(u64::MAX);
            let level = bucket.look_for(wanted);
            time_when(&level, lacking(&level, 0, wanted))
        }
        // It is part of a debt, which can come back no sooner than the next slice.
        None if level.is_sliding() => level.elapsed + (level.slice_length() - level.phase),
        None => level.elapsed + level.phase,
    }
}

/// Corrects a sliding window's wait for a waiter that is behind a reservation. The ring dates the reserved
/// tokens from when they were set aside, but they will count from `first`, when their waiter passes. `wanted`
/// is those tokens, this waiter's, and all between.
pub(super) fn taken_from(mut level: Level, first: u64, wanted: u128) -> Level {
    if let Refill::Sliding { length, until_enough, .. } = &mut level.scale.refill {
        let until_first = first.saturating_sub(level.elapsed).saturating_add(level.phase) / *length;
        let rounds = wanted.saturating_sub(1) / u128::from(level.scale.capacity);
        let slices = u128::from(until_first) + rounds * u128::from(MARKS);
        if rounds > 0 {
            *until_enough = slices.clamp((*until_enough).into(), u32::MAX.into()) as u32;
        }
    }
    level
}

/// The nanoseconds in which `n` tokens refill, with a window's spread evenly over it.
pub(super) fn refill_time(level: &Level, n: u64) -> u64 {
    let (length, step) = match level.scale.refill {
        Refill::Window { length, step } => (length, step),
        Refill::Calendar { edges, step, .. } => (edges.unit.longest(), step),
        Refill::Sliding { length, .. } => (MARKS * length, level.scale.capacity),
        refill => return refill.time_for(n.saturating_mul(level.scale.token), 0).unwrap_or(0),
    };
    (u128::from(n) * u128::from(length) / u128::from(step)).try_into().unwrap_or(u64::MAX)
}

/// Tokens a nanosecond, if they come steadily. It only decides whom to wake, so it need not be exact.
pub(super) fn steady_rate(level: &Level) -> Option<f64> {
    let Refill::Steady { whole, fraction } = level.scale.refill else { return None };
    Some((whole as f64 + fraction as f64 / 2f64.powi(64)) / level.scale.token as f64)
}

/// How many whole tokens a change of quota added, counting debt as fewer than none.
pub(super) fn tokens_gained(before: &Level, after: &Level) -> u64 {
    let tokens = |level: &Level| {
        (level.scale.capacity as i64 - level.missing() as i64).div_euclid(level.scale.token as i64)
    };
    (tokens(after) - tokens(before)).max(0) as u64
}
