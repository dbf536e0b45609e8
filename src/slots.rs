//! The scale of a limiter whose quota can change under its takers.
//!
//! A change writes the new scale to a spare slot, converts and flags the word with one CAS, copies
//! the scale to the usual slot, and clears the flag. A taker that finds the flag reads the spare,
//! so it never waits for a change, and memory does not grow with their number.

use crate::scale::Scale;
use crate::sync::{AtomicU64, fence, load_all};
use crate::word::FLAG;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

type Slot = [AtomicU64; 7];

pub(crate) struct Slots {
    usual: Slot,
    spare: Slot,
}

impl Slots {
    pub(crate) fn new(scale: Scale) -> Self {
        Self { usual: fields(scale).map(AtomicU64::new), spare: fields(scale).map(AtomicU64::new) }
    }

    /// The scale of `seen`, a value just read from `word`, or `None` to try again.
    #[inline(always)]
    pub(crate) fn read(&self, word: &AtomicU64, seen: u64, first_try: bool) -> Option<Scale> {
        let [token, origin, capacity, whole, rest, window, mask] = match seen & FLAG {
            0 => load_all(&self.usual),
            _ if first_try => return None,
            _ => load_all(&self.spare),
        };
        // A slot is rewritten only after the word has left it. So if those loads saw any part of a
        // rewrite, this fence and the one in `store` make the next load see that it left.
        fence(Acquire);
        (word.load(Relaxed) == seen).then_some(Scale {
            whole,
            rest,
            window,
            token,
            capacity,
            mask,
            origin,
        })
    }

    /// Makes `scale` the current one. Only one change may run at a time.
    pub(crate) fn change(&self, word: &AtomicU64, scale: Scale, convert_and_flag: impl FnOnce()) {
        store(&self.spare, scale);
        convert_and_flag();
        store(&self.usual, scale);
        word.fetch_and(!FLAG, Release);
    }
}

fn store(slot: &Slot, scale: Scale) {
    fence(Release);
    slot.iter().zip(fields(scale)).for_each(|(field, value)| field.store(value, Relaxed));
}

fn fields(Scale { whole, rest, window, token, capacity, mask, origin }: Scale) -> [u64; 7] {
    [token, origin, capacity, whole, rest, window, mask]
}
