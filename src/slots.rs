//! The scale of a limiter whose quota can change under its takers.
//!
//! A change writes the new scale to a spare slot, switches the word over with one CAS, and then
//! copies the scale to the usual slot. A taker that comes in between sees from the word's parity
//! bit that the usual slot is out of date, and reads the spare. So takers never wait for a change.

use crate::scale::Scale;
use crate::sync::{AtomicU64, fence, load_all};
use crate::word;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(crate) struct Slots {
    usual: Slot,
    spare: Slot,
}

impl Slots {
    pub(crate) fn new(scale: Scale) -> Self {
        Self { usual: Slot::new(scale), spare: Slot::new(scale) }
    }

    /// The scale of `seen`, a value just read from `word`, or `None` if things have moved on.
    #[inline(always)]
    pub(crate) fn read(&self, word: &AtomicU64, seen: u64, first_try: bool) -> Option<Scale> {
        let origin: u64 = self.usual.origin.load(Acquire);
        let scale: Scale = match word::has_parity_of(seen, origin) {
            true => self.usual.load(origin),
            false if first_try => return None,
            false => self.read_spare(origin)?,
        };
        // The usual slot is rewritten only after the word has changed.
        (word.load(Relaxed) == seen).then_some(scale)
    }

    /// The spare is rewritten only after the usual slot has caught up with it.
    fn read_spare(&self, stale_origin: u64) -> Option<Scale> {
        let scale: Scale = self.spare.load(self.spare.origin.load(Acquire));
        (self.usual.origin.load(Relaxed) == stale_origin).then_some(scale)
    }

    /// Makes `scale` the current one around `switch_word`. Only one change may run at a time.
    pub(crate) fn change(&self, scale: Scale, switch_word: impl FnOnce()) {
        self.spare.store(scale);
        switch_word();
        self.usual.store(scale);
    }
}

/// The origin is written last and read first, so a new origin comes with all of its scale.
///
/// The two fences pair up: whoever loads any part of a store also sees what came before that store,
/// and so can tell afterwards that the slot was changing.
struct Slot {
    origin: AtomicU64,
    rest: [AtomicU64; 5],
}

impl Slot {
    fn new(scale: Scale) -> Self {
        Self { origin: AtomicU64::new(scale.origin), rest: rest(scale).map(AtomicU64::new) }
    }

    #[inline(always)]
    fn load(&self, origin: u64) -> Scale {
        let [token, capacity, multiplier, window, mask]: [u64; 5] = load_all(&self.rest);
        fence(Acquire);
        Scale { multiplier, window, token, capacity, mask, origin }
    }

    fn store(&self, scale: Scale) {
        fence(Release);
        for (field, value) in self.rest.iter().zip(rest(scale)) {
            field.store(value, Relaxed);
        }
        self.origin.store(scale.origin, Release);
    }
}

fn rest(scale: Scale) -> [u64; 5] {
    [scale.token, scale.capacity, scale.multiplier, scale.window, scale.mask]
}
