//! The scale of a limiter whose quota can change under its takers.
//!
//! This is a seqlock with two copies, in which the word itself is the sequence number.
//!
//! A change writes the new scale to a spare slot, converts and flags the word with one CAS, copies
//! the scale to the usual slot, and clears the flag. A taker that finds the flag reads the spare,
//! so it never waits for a change, and memory does not grow with their number.
//!
//! A change of the gate leaves the word alone. It marks the slot's kind, which sends takers the general way,
//! where they read the gate. The same mark makes them count what spills from the word while hidden
//! use is fading. The first who finds both over takes the mark off again.

use crate::bucket::word::FLAG;
use crate::bucket::{CountUntil, Gate, Level, Refill, Scale, SharedGate, Spill, Terms};
use crate::quota::Edges;
use crate::sync::{AtomicU64, fence, load_all, load_hint};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

type ScaleSlot = [AtomicU64; 7];

/// The field of a slot that says what kind of refill it has, and the values of that field.
const KIND: usize = 4;
const STEADY: u64 = 0;
const WINDOW: u64 = 1;
const NEVER: u64 = 2;
pub(super) const CALENDAR: u64 = 3;
pub(super) const SLIDING: u64 = 4;
/// Added to the kind.
const OFF: u64 = 8;
/// Added to the kind, times the number of the mark. That keeps a slow taker from taking off a later one.
const MARKED: u64 = 16;

pub(super) struct Slots {
    usual: ScaleSlot,
    spare: ScaleSlot,
    /// These three are written before the mark, which publishes them.
    gate: SharedGate,
    count_until_time: AtomicU64,
    count_until_count: AtomicU64,
    pub(super) spill: Spill,
}

/// What a slot holds.
#[derive(Clone, Copy)]
pub(super) struct Setting {
    pub(super) scale: Scale,
    pub(super) is_off: bool,
    /// Which of the limiter's two rings a sliding window is in.
    pub(super) ring: usize,
}

/// What a taker must heed, beside the word and its scale.
#[derive(Default)]
pub(super) struct Mark<'a> {
    pub(super) gate: Gate,
    pub(super) spill: Option<&'a Spill>,
}

impl Setting {
    pub(super) fn of(terms: &Terms, ring: usize) -> Self {
        Self { scale: terms.scale, is_off: terms.quota.is_unlimited(), ring }
    }
}

impl Slots {
    pub(super) fn new(setting: Setting) -> Self {
        let slot = || encode(setting).map(AtomicU64::new);
        let [count_until_time, count_until_count] = [0; 2].map(AtomicU64::new);
        let spill = Spill::new(&Level::full(setting.scale, 0));
        Self {
            usual: slot(),
            spare: slot(),
            gate: SharedGate::default(),
            count_until_time,
            count_until_count,
            spill,
        }
    }

    /// A hint that [`read_plain`](Self::read_plain) will work.
    #[inline(always)]
    pub(super) fn seems_plain(&self) -> bool {
        load_hint(&self.usual[KIND]) <= NEVER
    }

    /// The scale of `seen`, a value just read from `word`, if that is all that a take needs and no
    /// change is under way.
    #[inline(always)]
    pub(super) fn read_plain(&self, word: &AtomicU64, seen: u64) -> Option<Scale> {
        if seen & FLAG != 0 {
            return None;
        }
        decode_plain(load(&self.usual, word, seen)?)
    }

    /// A hint that [`read_kind`](Self::read_kind) will find a calendar.
    #[inline(always)]
    pub(super) fn seems_calendar(&self) -> bool {
        load_hint(&self.usual[KIND]) == CALENDAR
    }

    /// [`read_plain`](Self::read_plain) for a scale of one other kind.
    #[inline(always)]
    pub(super) fn read_kind(&self, word: &AtomicU64, seen: u64, kind: u64) -> Option<Setting> {
        if seen & FLAG != 0 {
            return None;
        }
        load(&self.usual, word, seen).filter(|fields| fields[KIND] == kind).map(decode)
    }

    /// The setting of `seen`, a value just read from `word`, and what any mark asks of a taker at the time
    /// `elapsed`. It gives `None` to try again.
    #[inline(always)]
    pub(super) fn read(
        &self,
        word: &AtomicU64,
        seen: u64,
        elapsed: u64,
    ) -> Option<(Setting, Mark<'_>)> {
        let slot = if seen & FLAG == 0 { &self.usual } else { &self.spare };
        let fields = load(slot, word, seen)?;
        let kind = fields[KIND];
        let mark = if kind < MARKED { Mark::default() } else { self.read_mark(kind, elapsed) };
        Some((decode(fields), mark))
    }

    fn read_mark(&self, kind: u64, elapsed: u64) -> Mark<'_> {
        let gate = self.gate.get();
        let counts = elapsed < self.count_until_time.load(Relaxed)
            && !self.spill.has_reached(self.count_until_count.load(Relaxed));
        if gate.is_open(elapsed) && !counts {
            let _ = self.usual[KIND].compare_exchange(kind, kind % MARKED, Relaxed, Relaxed);
        }
        Mark { gate, spill: counts.then_some(&self.spill) }
    }

    pub(super) fn gate(&self) -> Gate {
        self.gate.get()
    }

    /// `number` is as for [`mark`](Self::mark).
    pub(super) fn change_gate(&self, change: &dyn Fn(Gate) -> Gate, number: u64) {
        if self.gate.change(change) {
            self.mark(number);
        }
    }

    /// Sets for how long takers count what spills, if at all. `number` is as for [`mark`](Self::mark).
    pub(super) fn count_spill(&self, until: Option<CountUntil>, number: u64) {
        match until {
            Some(CountUntil { count, time }) => {
                self.count_until_count.store(count, Relaxed);
                self.count_until_time.store(time, Relaxed);
                self.mark(number);
            }
            None if self.count_until_time.load(Relaxed) > 0 => {
                self.count_until_time.store(0, Relaxed)
            }
            None => {}
        }
    }

    /// Sends takers the general way. Each call needs its own `number`, above zero, and no change may be running.
    fn mark(&self, number: u64) {
        self.usual[KIND].swap(self.usual[KIND].load(Relaxed) % MARKED + number * MARKED, Release);
    }

    /// Makes `setting` the current one. Only one change may run at a time.
    pub(super) fn change<T>(
        &self,
        word: &AtomicU64,
        setting: Setting,
        convert_and_flag: impl FnOnce() -> T,
    ) -> T {
        let mut fields = encode(setting);
        fields[KIND] += self.usual[KIND].load(Relaxed) / MARKED * MARKED;
        store(&self.spare, fields);
        let result = convert_and_flag();
        store(&self.usual, fields);
        word.fetch_and(!FLAG, Release);
        result
    }
}

#[inline(always)]
fn load(slot: &ScaleSlot, word: &AtomicU64, seen: u64) -> Option<[u64; 7]> {
    let fields = load_all(slot);
    // A slot is rewritten only after the word has left it. So if those loads saw any part of a
    // rewrite, this fence and the one in `store` make the next load see that it left.
    fence(Acquire);
    (word.load(Relaxed) == seen).then_some(fields)
}

fn store(slot: &ScaleSlot, fields: [u64; 7]) {
    fence(Release);
    slot.iter().zip(fields).for_each(|(field, value)| field.store(value, Relaxed));
}

/// Where a token is always one unit, its field holds the shift.
fn encode(Setting { scale, is_off, ring }: Setting) -> [u64; 7] {
    let Scale { refill, token, capacity, mask, origin, shift } = scale;
    let (token_or_shift, kind, first, second) = match refill {
        Refill::Steady { whole, fraction } => (token, STEADY, whole, fraction),
        Refill::Window { length, step } => (shift, WINDOW, length, step),
        Refill::Never => (token, NEVER, 0, 0),
        Refill::Calendar { edges, step, latest_minute } => {
            (shift, CALENDAR, u64::from(edges.to_bits()) | u64::from(latest_minute) << 32, step)
        }
        Refill::Sliding { length } => (shift, SLIDING, length, ring as u64),
    };
    [token_or_shift, origin, capacity, mask, kind + u64::from(is_off) * OFF, first, second]
}

#[inline(always)]
fn decode_plain(
    [token_or_shift, origin, capacity, mask, kind, first, second]: [u64; 7],
) -> Option<Scale> {
    let (refill, token, shift) = match kind {
        STEADY => (Refill::Steady { whole: first, fraction: second }, token_or_shift, 0),
        WINDOW => (Refill::Window { length: first, step: second }, 1, token_or_shift),
        NEVER => (Refill::Never, token_or_shift, 0),
        _ => return None,
    };
    Some(Scale { refill, token, capacity, mask, origin, shift })
}

#[inline(always)]
fn decode(mut fields: [u64; 7]) -> Setting {
    let is_off = fields[KIND] & OFF != 0;
    fields[KIND] %= OFF;
    if let Some(scale) = decode_plain(fields) {
        return Setting { scale, is_off, ring: 0 };
    }
    let [shift, origin, capacity, mask, kind, first, second] = fields;
    let refill = match kind {
        CALENDAR => {
            let edges = Edges::from_bits(first as u32);
            Refill::Calendar { edges, step: second, latest_minute: (first >> 32) as u32 }
        }
        _ => Refill::Sliding { length: first },
    };
    let scale = Scale { refill, token: 1, capacity, mask, origin, shift };
    Setting { scale, is_off, ring: second as usize % 2 }
}
