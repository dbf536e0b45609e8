//! The layout of the one word that is a bucket's whole state.
//!
//! ```text
//!  63                  m+3  m+2                   1     0
//! [ timestamp, in ticks   ][ tokens owed, in units ][ flag ]
//! ```
//!
//! A *tick* is `2^m` units, the least power of two that holds the capacity, so the split differs
//! for each quota. The timestamp is the position of the last write, rounded down to a tick. What
//! the rounding drops is added to the tokens owed, so nothing is lost. That field has room for four
//! ticks, and needs three: the rounding, a whole burst, and a burst of debt.
//!
//! The flag is set while a limiter's quota is being changed, and in the word of a key that has moved
//! or gone. Positions wrap at 61 bits.

use super::level::Level;
use super::scale::Scale;

/// No sound clock is behind a timestamp by more than a tick and this many units, which is three
/// hours at the highest rate. A timestamp that seems further ahead is so old that positions wrapped.
const MAX_SKEW: u64 = 1 << 50;

pub(crate) const FLAG: u64 = 1;

/// The words that a key leaves in its slot. No key's bucket has the flag set.
#[cfg(feature = "keyed")]
pub(crate) const GONE: u64 = FLAG;
#[cfg(feature = "keyed")]
pub(crate) const MOVED: u64 = FLAG | 2;

#[inline(always)]
pub(crate) fn pack(level: &Level) -> u64 {
    // The word cannot hold a negative debt. So a bucket that has overflowed is stored as a full
    // one, stamped with the position at which it filled.
    let position = level.position.wrapping_add_signed(level.owed.min(0));
    let mask = level.scale.mask;
    let into_tick = position & (mask >> 3);
    ((position << 3) & !mask).wrapping_add((into_tick + level.missing()) << 1) + level.flag
}

/// The level of `word` at the time `elapsed`, or `None` if its timestamp seems to be later.
#[inline(always)]
pub(crate) fn unpack(word: u64, scale: Scale, elapsed: u64) -> Option<Level> {
    unpack_from(word, Level::full(scale, elapsed))
}

/// [`unpack`], given a full bucket at that time.
#[inline(always)]
pub(super) fn unpack_from(word: u64, full: Level) -> Option<Level> {
    let (level, shifted_age) = read(word, full);
    (shifted_age as i64 >= 0).then_some(level)
}

/// [`unpack`] for any timestamp. If the word really is ahead of the clock, it is read as of its
/// own timestamp. Going by the clock would move the timestamp back, and then cores whose clocks
/// disagree would be credited the difference each time that they took turns.
pub(crate) fn unpack_anyway(word: u64, scale: Scale, elapsed: u64) -> Level {
    let (level, shifted_age) = read(word, Level::full(scale, elapsed));
    let ahead = shifted_age.wrapping_neg() >> 3;
    // A word of zeros may never have been written, so it is full whatever the time.
    if word == 0 || ahead > (scale.mask >> 3) + MAX_SKEW {
        return level;
    }
    let owed = ((word & scale.mask) >> 1) as i64;
    Level { position: level.position.wrapping_add(ahead), owed, ..level }
}

/// Also gives the units since the timestamp, shifted left by three so that they wrap at 64 bits.
#[inline(always)]
fn read(word: u64, full: Level) -> (Level, u64) {
    let mask = full.scale.mask;
    let shifted_age = (full.position << 3).wrapping_sub(word & !mask);
    let owed = ((word & mask) >> 1) as i64 - (shifted_age >> 3) as i64;
    (Level { owed, flag: word & FLAG, ..full }, shifted_age)
}
