//! The table for keys that are a [`KeyNumber`] and need only a word. Any thread can search it while one adds to it.
//!
//! Four numbers and their words share a cache line. A search compares all four with no branch, and goes on to the
//! next line only if that one is full. So a take mostly waits for memory once, and the CPU guesses nothing wrong.
//!
//! A slot's number is written once, so its word is never another key's. A key that leaves keeps its slot, with a
//! word that says it has [`GONE`], and has it again if it comes back before the table is replaced.

use super::number::KeyNumber;
use super::probe::{after, from_home, home};
use crate::bucket::word::GONE;
use crate::sync::AtomicU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const LANES: usize = 4;

/// Clones share their slots.
#[derive(Clone, Default)]
pub(super) struct Numbers(Option<Arc<[CacheLine]>>);

#[repr(align(64))]
struct CacheLine {
    /// They are filled in order. A number leads to nothing but the word beside it, so `Relaxed` is enough.
    numbers: [std::sync::atomic::AtomicU64; LANES],
    words: [AtomicU64; LANES],
}

impl Numbers {
    /// A table with at least so many slots.
    pub(super) fn with_slots(slots: usize) -> Self {
        let line = |_| CacheLine {
            numbers: Default::default(),
            words: std::array::from_fn(|_| AtomicU64::new(GONE)),
        };
        Self((slots > 0).then(|| (0..slots.div_ceil(LANES)).map(line).collect()))
    }

    pub(super) fn slots(&self) -> usize {
        self.lines().len() * LANES
    }

    /// The word of a number that has a slot, even if it has gone.
    #[inline(always)]
    pub(super) fn find(&self, hash: u64, number: KeyNumber) -> Option<&AtomicU64> {
        let lines = self.lines();
        let mut index = home(hash, lines.len());
        loop {
            let line = lines.get(index)?;
            if let Some(lane) = line.lane_of(number.get()) {
                return Some(&line.words[lane]);
            }
            if line.has_room() {
                return None;
            }
            index = after(index, lines.len());
        }
    }

    /// Starts to bring the line where `hash` belongs into the cache.
    #[inline(always)]
    pub(super) fn touch(&self, hash: u64) {
        let line = self.lines().get(home(hash, self.lines().len()));
        std::hint::black_box(line.map(|line| line.numbers[0].load(Relaxed)));
    }

    /// Gives a word to a number that has none. It also says how many slots that used up, of which at least one must
    /// be left.
    #[inline]
    pub(super) fn insert(&self, hash: u64, number: KeyNumber, word: u64) -> (&AtomicU64, u32) {
        let lane_for = |line: &CacheLine| line.lane_of(number.get()).or_else(|| line.lane_of(0));
        let (line, lane) = from_home(self.lines(), hash)
            .find_map(|line| Some((line, lane_for(line)?)))
            .expect("room was made");
        let is_new = line.numbers[lane].load(Relaxed) == 0;
        line.numbers[lane].store(number.get(), Relaxed);
        line.words[lane].store(word, Release);
        (&line.words[lane], is_new.into())
    }

    /// Every number that has not gone, with its word, starting from where `hash` belongs.
    pub(super) fn iter(&self, hash: u64) -> impl Iterator<Item = (KeyNumber, &AtomicU64)> {
        let slots =
            from_home(self.lines(), hash).flat_map(|line| line.numbers.iter().zip(&line.words));
        let live = slots.filter(|(_, word)| word.load(Acquire) != GONE);
        live.filter_map(|(number, word)| Some((KeyNumber::new(number.load(Relaxed))?, word)))
    }

    /// The word of every slot, in use or not.
    pub(super) fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        self.lines().iter().flat_map(|line| &line.words)
    }

    #[inline(always)]
    fn lines(&self) -> &[CacheLine] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl CacheLine {
    /// The first lane that holds these bits.
    #[inline(always)]
    fn lane_of(&self, bits: u64) -> Option<usize> {
        let matches = |lane: usize| u32::from(self.numbers[lane].load(Relaxed) == bits) << lane;
        let lanes = matches(0) | matches(1) | matches(2) | matches(3);
        (lanes != 0).then(|| lanes.trailing_zeros() as usize % LANES)
    }

    #[inline(always)]
    fn has_room(&self) -> bool {
        self.numbers[LANES - 1].load(Relaxed) == 0
    }
}
