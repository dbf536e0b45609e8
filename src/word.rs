//! The layout of the one word that is a bucket's whole state.
//!
//! ```text
//!  63                  m+3  m+2                   1     0
//! [ timestamp, in ticks   ][ tokens owed, in units ][ flag ]
//! ```
//!
//! A tick is `2^m` units, the least power of two that holds the capacity, so the split differs for
//! each quota. The timestamp is the tick of the last write. The tokens are those owed at the
//! *start* of that tick: the part of the tick already gone is carried there, never rounded away.
//! The field holds four ticks: that part, a whole burst, and debt. The flag is set while the quota
//! is being changed. Positions wrap at 61 bits.

use crate::level::Level;
use crate::scale::Scale;

/// No sound clock is behind a timestamp by more than a tick and this much, which is three hours at
/// the highest rate. A timestamp that seems further ahead is so old that the positions wrapped.
const MAX_SKEW: u64 = 1 << 50;

pub(crate) const FLAG: u64 = 1;

#[inline]
pub(crate) fn pack(level: &Level) -> u64 {
    let Level { scale, now, owed, flag, .. } = *level;
    let into_tick = now & (scale.mask >> 3);
    ((now << 3) & !scale.mask) + ((into_tick + owed as u64) << 1) + flag
}

/// The level of `word` after `elapsed` nanoseconds, or `None` if its timestamp seems to be later.
#[inline(always)]
pub(crate) fn unpack(word: u64, scale: Scale, elapsed: u64) -> Option<Level> {
    let (level, age_times_8) = read(word, scale, elapsed);
    (age_times_8 as i64 >= 0).then_some(level)
}

/// [`unpack`] for any timestamp. For a word that really is ahead of the clock, time stands at its
/// timestamp, which a write must never move back: skewed cores would mint tokens at each hop.
pub(crate) fn unpack_anyway(word: u64, scale: Scale, elapsed: u64) -> Level {
    let (level, age_times_8) = read(word, scale, elapsed);
    let ahead = age_times_8.wrapping_neg() >> 3;
    if ahead > (scale.mask >> 3) + MAX_SKEW {
        return level;
    }
    Level { now: level.now.wrapping_add(ahead), owed: ((word & scale.mask) >> 1) as i64, ..level }
}

#[inline(always)]
fn read(word: u64, scale: Scale, elapsed: u64) -> (Level, u64) {
    let (now, phase) = scale.position(elapsed);
    let age_times_8 = (now << 3).wrapping_sub(word & !scale.mask);
    let owed = ((word & scale.mask) >> 1) as i64 - (age_times_8 >> 3) as i64;
    (Level { scale, elapsed, now, phase, owed, flag: word & FLAG }, age_times_8)
}
