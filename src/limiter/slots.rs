//! The scale of a limiter whose quota can change under its takers.
//!
//! This is a seqlock with two copies, in which the word itself is the sequence number.
//!
//! A change writes the new scale to a spare slot, converts and flags the word with one CAS, copies
//! the scale to the usual slot, and clears the flag. A taker that finds the flag reads the spare,
//! so it never waits for a change, and memory does not grow with their number.

use crate::bucket::word::FLAG;
use crate::bucket::{Refill, Scale};
use crate::sync::{AtomicU64, fence, load_all};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

type Slot = [AtomicU64; 7];

pub(super) struct Slots {
    usual: Slot,
    spare: Slot,
}

impl Slots {
    pub(super) fn new(scale: Scale) -> Self {
        Self { usual: encode(scale).map(AtomicU64::new), spare: encode(scale).map(AtomicU64::new) }
    }

    /// The scale of `seen`, a value just read from `word`, or `None` to try again.
    #[inline(always)]
    pub(super) fn read(&self, word: &AtomicU64, seen: u64, first_try: bool) -> Option<Scale> {
        let fields = match seen & FLAG {
            0 => load_all(&self.usual),
            _ if first_try => return None,
            _ => load_all(&self.spare),
        };
        // A slot is rewritten only after the word has left it. So if those loads saw any part of a
        // rewrite, this fence and the one in `store` make the next load see that it left.
        fence(Acquire);
        (word.load(Relaxed) == seen).then(|| decode(fields))
    }

    /// Makes `scale` the current one. Only one change may run at a time.
    pub(super) fn change<T>(
        &self,
        word: &AtomicU64,
        scale: Scale,
        convert_and_flag: impl FnOnce() -> T,
    ) -> T {
        store(&self.spare, scale);
        let result = convert_and_flag();
        store(&self.usual, scale);
        word.fetch_and(!FLAG, Release);
        result
    }
}

fn store(slot: &Slot, scale: Scale) {
    fence(Release);
    slot.iter().zip(encode(scale)).for_each(|(field, value)| field.store(value, Relaxed));
}

fn encode(Scale { refill, token, capacity, mask, origin }: Scale) -> [u64; 7] {
    match refill {
        Refill::Steady { whole, fraction } => [token, origin, capacity, mask, 0, whole, fraction],
        Refill::Window { length, step } => [token, origin, capacity, mask, 1, length, step],
        Refill::Never => [token, origin, capacity, mask, 2, 0, 0],
    }
}

#[inline(always)]
fn decode([token, origin, capacity, mask, variant, first, second]: [u64; 7]) -> Scale {
    let refill = match variant {
        0 => Refill::Steady { whole: first, fraction: second },
        1 => Refill::Window { length: first, step: second },
        _ => Refill::Never,
    };
    Scale { refill, token, capacity, mask, origin }
}
