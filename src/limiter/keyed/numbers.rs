//! The table for keys that are a [`KeyNumber`] and need only a word. Any thread can search it while one adds to it.
//!
//! Four numbers and their words share a cache line, or two if their keys are wider than 64 bits. A search compares
//! them all with no branch, and goes on to the next line only if that one is full. So a take mostly waits for memory
//! once, and the CPU guesses nothing wrong.
//!
//! A slot's number is written once, so its word is never another key's. A key that leaves keeps its slot, with a
//! word that says it has [`GONE`], and has it again if it comes back before the table is replaced.

use super::number::KeyNumber;
use super::probe::{after, from_home, home};
use crate::bucket::word::GONE;
use crate::sync::AtomicU64;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Clones share their slots.
#[derive(Clone)]
pub(super) struct Numbers<K>(Arc<[CacheLine<K>]>);

/// Its slots are its *lanes*, which are filled in order.
#[repr(align(64))]
struct CacheLine<K> {
    /// The low halves, and then any high ones. No half of a number is zero, so one that is half written matches no
    /// other. A number leads to nothing but the word beside it, so `Relaxed` is enough.
    halves: [std::sync::atomic::AtomicU64; 4],
    words: [AtomicU64; 4],
    key: PhantomData<fn() -> K>,
}

impl<K> Numbers<K> {
    /// A table with at least so many slots.
    pub(super) fn with_slots(slots: usize) -> Self {
        let line = |_| CacheLine {
            halves: Default::default(),
            words: std::array::from_fn(|_| AtomicU64::new(GONE)),
            key: PhantomData,
        };
        Self((0..slots.div_ceil(CacheLine::<K>::LANES)).map(line).collect())
    }

    pub(super) fn slots(&self) -> usize {
        self.0.len() * CacheLine::<K>::LANES
    }

    /// The word of a number that has a slot, even if it has gone.
    #[inline(always)]
    pub(super) fn find(&self, hash: u64, number: KeyNumber) -> Option<&AtomicU64> {
        let mut index = home(hash, self.0.len());
        loop {
            let line = self.0.get(index)?;
            if let Some(lane) = line.lane_of(number) {
                return Some(&line.words[lane]);
            }
            if line.is_empty(CacheLine::<K>::LANES - 1) {
                return None;
            }
            index = after(index, self.0.len());
        }
    }

    /// Starts to bring the line where `hash` belongs into the cache.
    #[inline(always)]
    pub(super) fn touch(&self, hash: u64) {
        std::hint::black_box(self.0.get(home(hash, self.0.len())).map(|line| line.is_empty(0)));
    }

    /// Gives a word to a number that has none. It also says how many slots that used up, of which at least one must
    /// be left.
    #[inline]
    pub(super) fn insert(&self, hash: u64, number: KeyNumber, word: u64) -> (&AtomicU64, u32) {
        let (line, lane) = from_home(&self.0, hash)
            .find_map(|line| Some((line, line.lane_of(number).or_else(|| line.first_empty())?)))
            .expect("room was made");
        let is_new = line.is_empty(lane);
        line.set_number(lane, number);
        line.words[lane].store(word, Release);
        (&line.words[lane], is_new.into())
    }

    /// Every number that has not gone, with its word, starting from where `hash` belongs.
    pub(super) fn iter(&self, hash: u64) -> impl Iterator<Item = (KeyNumber, &AtomicU64)> {
        from_home(&self.0, hash).flat_map(|line| {
            let live = line.words().enumerate().filter(|(_, word)| word.load(Acquire) != GONE);
            live.filter_map(|(lane, word)| Some((line.number(lane)?, word)))
        })
    }

    /// The word of every slot, in use or not.
    pub(super) fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        self.0.iter().flat_map(CacheLine::words)
    }
}

impl<K> CacheLine<K> {
    const IS_WIDE: bool = size_of::<K>() > 8;
    const LANES: usize = if Self::IS_WIDE { 2 } else { 4 };

    #[inline(always)]
    fn lane_of(&self, number: KeyNumber) -> Option<usize> {
        // At most one lane matches, so this is that lane or else the first.
        let if_holds = |lane| lane * usize::from(self.holds(lane, number));
        let lane = (1..Self::LANES).map(if_holds).fold(0, |all, lane| all | lane);
        self.holds(lane, number).then_some(lane)
    }

    #[inline(always)]
    fn holds(&self, lane: usize, KeyNumber { low, high }: KeyNumber) -> bool {
        (self.half(lane) == low.get()) & (!Self::IS_WIDE || self.half(lane + 2) == high.get())
    }

    #[inline(always)]
    fn is_empty(&self, lane: usize) -> bool {
        self.half(lane) == 0
    }

    #[inline(always)]
    fn first_empty(&self) -> Option<usize> {
        let used = (0..Self::LANES).filter(|lane| !self.is_empty(*lane)).count();
        (used < Self::LANES).then_some(used)
    }

    fn number(&self, lane: usize) -> Option<KeyNumber> {
        let high = if Self::IS_WIDE { self.half(lane + 2) } else { 1 };
        Some(KeyNumber { low: NonZeroU64::new(self.half(lane))?, high: NonZeroU64::new(high)? })
    }

    fn set_number(&self, lane: usize, KeyNumber { low, high }: KeyNumber) {
        self.halves[lane].store(low.get(), Relaxed);
        if Self::IS_WIDE {
            self.halves[lane + 2].store(high.get(), Relaxed);
        }
    }

    fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        self.words[..Self::LANES].iter()
    }

    #[inline(always)]
    fn half(&self, index: usize) -> u64 {
        self.halves[index].load(Relaxed)
    }
}
