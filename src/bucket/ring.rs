//! A sliding window, which is the one shape that needs more than a word.
//!
//! Time is cut into slices, 20 to a period. A token comes back when the 21st slice after its own
//! begins, which is more than a period after its take and at most 5% more.
//!
//! The word holds a running *count* of all the tokens ever taken. The ring holds a *mark* for each of
//! the last 21 slices, which is the count as that slice began. So the tokens in use are the count less
//! the oldest mark, and a take is one swap of the word, as for any shape.
//!
//! Counts and marks only go up. To give tokens back to a slice, we raise its mark and all the earlier
//! ones. Each mark is right by itself, so it does no harm that they are raised one at a time.
//!
//! The first caller in a new slice moves the *head*, and notes in it how many marks are out of date.
//! Whoever sees that note writes those marks and clears it, so nobody waits for anybody.

use super::cas::{self, WordOutcome};
use super::history::{History, MARKS};
use super::level::Level;
use super::scale::Scale;
use super::word::FLAG;
use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// Counts and marks wrap, and are kept doubled, since the word's lowest bit is its flag.
///
/// A mark is written with `Release` after the head has moved, and read with `Acquire` before the head
/// is read again. So if the head is still the same, the mark belongs to it.
///
/// The head comes first in memory, where it shares a cache line with what a key keeps before its ring.
#[repr(C)]
pub(crate) struct Ring {
    head: AtomicU64,
    marks: [AtomicU64; MARKS as usize],
}

#[derive(Clone, Copy)]
struct RingHead {
    /// The latest slice that anyone has seen.
    slice: u64,
    /// How many of the latest marks are still to be written.
    unwritten: u64,
    bits: u64,
}

impl RingHead {
    const UNWRITTEN_BITS: u32 = 5;

    /// The scale's origin is added, so that the heads of different quotas are never equal.
    fn new(slice: u64, unwritten: u64, scale: &Scale) -> Self {
        let bits = slice.wrapping_add(scale.origin) << Self::UNWRITTEN_BITS | unwritten;
        Self { slice, unwritten, bits }
    }

    #[inline(always)]
    fn from_bits(bits: u64, scale: &Scale) -> Self {
        let slice = bits.wrapping_sub(scale.origin << Self::UNWRITTEN_BITS) >> Self::UNWRITTEN_BITS;
        Self { slice, unwritten: bits % (1 << Self::UNWRITTEN_BITS), bits }
    }
}

impl Ring {
    pub(crate) fn empty() -> Self {
        Self { head: AtomicU64::new(0), marks: std::array::from_fn(|_| AtomicU64::new(0)) }
    }

    /// A ring that holds a bucket, and the word that goes with it. `history` says when the tokens were
    /// taken, and with none they were taken now.
    pub(crate) fn holding(level: &Level, history: Option<&History>) -> (Self, u64) {
        let (slice, history) = (slice_of(level), History::for_level(level, history));
        // Each quota starts its count somewhere else, so that a swap from an earlier one fails.
        let (mut marks, mut count) = ([0; MARKS as usize], level.scale.origin << 1);
        for age in (0..MARKS).rev() {
            marks[((slice + MARKS - age) % MARKS) as usize] = count;
            count = count.wrapping_add(history.used[age as usize] << 1);
        }
        let head = AtomicU64::new(RingHead::new(slice, 0, &level.scale).bits);
        (Self { head, marks: marks.map(AtomicU64::new) }, count | level.flag)
    }

    /// [`holding`](Self::holding) for a ring that exists and is not in use.
    ///
    /// A slow taker from its last use may still try to write to it. Each swap here comes wholly before or
    /// after that write, which therefore either fails or is overwritten.
    pub(crate) fn fill(&self, level: &Level, history: Option<&History>) -> u64 {
        let (new, word) = Self::holding(level, history);
        self.head.swap(new.head.into_inner(), AcqRel);
        self.marks
            .iter()
            .zip(new.marks)
            .for_each(|(it, new)| _ = it.swap(new.into_inner(), AcqRel));
        word
    }

    /// A first try at a take that passes, as a plain word has. For anything else it gives `None`.
    #[inline(always)]
    pub(super) fn try_take(
        &self,
        (word, seen): (&AtomicU64, u64),
        full: Level,
        n: u64,
    ) -> Option<Level> {
        // Saying again what is known of the scale makes for less arithmetic.
        let scale = Scale { token: 1, ..full.scale };
        let full = Level { scale, ..full };
        let is_current =
            || self.head.load(Acquire) == RingHead::new(slice_of(&full), 0, &scale).bits;
        let oldest = is_current().then(|| self.mark(slice_of(&full) + 1).load(Acquire))?;
        let next = full.owing(tokens_between(oldest, seen) as i64).take(n)?;
        (n > 0 && is_current() && cas::swap(word, seen, seen.wrapping_add(n << 1))).then_some(next)
    }

    /// Starts to bring all of the ring into the cache, so that a take waits for memory only once.
    #[cfg(feature = "keyed")]
    #[inline(always)]
    pub(crate) fn touch(&self) {
        // A cache line holds eight marks.
        let mark = |index: u64| crate::sync::load_hint(self.mark(index));
        std::hint::black_box(mark(6) ^ mark(13) ^ mark(20));
    }

    /// One try at an operation, which gives `None` to try again, and otherwise any new word. `full` is a full
    /// bucket as of now, and `seen` is what the word held just before.
    ///
    /// If the operation lowers what is owed, the tokens go back to the slice that the position of its
    /// result names.
    #[inline(always)]
    pub(super) fn try_update<T>(
        &self,
        (word, seen): (&AtomicU64, u64),
        full: Level,
        operation: impl Fn(Level) -> Option<(Level, T)>,
    ) -> Option<(Option<u64>, WordOutcome<T>)> {
        let mut head = self.head(&full.scale);
        if head.unwritten > 0 || head.slice < slice_of(&full) {
            head = self.catch_up((word, seen), head, full)?;
        }
        let used = tokens_between(self.mark(head.slice + 1).load(Acquire), seen);
        let level = Level { flag: seen & FLAG, ..in_slice(full, head.slice).owing(used as i64) };
        let is_current = || self.head.load(Acquire) == head.bits && word.load(Acquire) == seen;
        match operation(level) {
            Some((next, result)) if next.owed >= level.owed => {
                let count = seen.wrapping_add(((next.owed - level.owed) as u64) << 1);
                is_current().then_some((Some(count), Ok((next, result))))
            }
            Some((next, result)) => is_current().then(|| {
                self.give_back(word, seen, next, (level.owed - next.owed) as u64);
                (None, Ok((level.owing(next.owed), result)))
            }),
            None => is_current().then_some((None, Err(level))),
        }
    }

    /// The bucket whose word is `seen`, with no write. `full` is a full one as of now.
    #[cfg(feature = "keyed")]
    pub(crate) fn level(&self, seen: u64, full: Level) -> Level {
        self.read(&full, |head, slice| {
            full.owing(self.used_since(head, slice, MARKS - 1, seen) as i64)
        })
    }

    /// When the tokens of that bucket were taken. Their ages count from the slice of `full`, even if the
    /// head has moved on since.
    pub(crate) fn history(&self, seen: u64, full: &Level) -> History {
        self.read(full, |head, slice| {
            let ahead = slice - slice_of(full);
            History::from_sums(full, |age| {
                self.used_since(head, slice, (age + ahead).min(MARKS - 1), seen)
            })
        })
    }

    /// All the tokens that have come back to a ring whose word is `seen`, and which is at `level`.
    pub(super) fn returned(seen: u64, level: &Level) -> u64 {
        tokens_between(level.scale.origin << 1, seen).saturating_sub(level.missing())
    }

    /// Runs `visit` on the head and the current slice, until the head stays still for it.
    fn read<T>(&self, full: &Level, visit: impl Fn(RingHead, u64) -> T) -> T {
        loop {
            let head = self.head(&full.scale);
            let result = visit(head, head.slice.max(slice_of(full)));
            if self.head.load(Acquire) == head.bits {
                return result;
            }
        }
    }

    /// The tokens taken in the current `slice` and in so many before it.
    fn used_since(&self, head: RingHead, slice: u64, age: u64, count: u64) -> u64 {
        let has_mark = slice + head.unwritten <= head.slice + age;
        if has_mark {
            tokens_between(self.mark(slice + MARKS - age).load(Acquire), count)
        } else {
            0
        }
    }

    /// Moves the head to the current slice, and writes its marks. Gives `None` if the word has changed.
    #[cold]
    fn catch_up(
        &self,
        (word, seen): (&AtomicU64, u64),
        mut head: RingHead,
        full: Level,
    ) -> Option<RingHead> {
        let slice = slice_of(&full);
        // The word is read after the head, so that it has every take from before the head moved.
        while word.load(Acquire) == seen {
            let next = if head.unwritten > 0 {
                for age in 0..head.unwritten {
                    let is_current = || self.head.load(Acquire) == head.bits;
                    raise(self.mark(head.slice + MARKS - age), |_| {
                        is_current().then_some(seen & !FLAG)
                    });
                }
                RingHead::new(head.slice, 0, &full.scale)
            } else if head.slice < slice {
                RingHead::new(slice, (slice - head.slice).min(MARKS), &full.scale)
            } else {
                return Some(head);
            };
            let _ = self.head.compare_exchange(head.bits, next.bits, AcqRel, Acquire);
            head = self.head(&full.scale);
        }
        None
    }

    /// Takes `tokens` out of the slice that `to` names, and out of earlier ones if it has too few.
    #[cold]
    fn give_back(&self, word: &AtomicU64, seen: u64, to: Level, tokens: u64) {
        let scale = &to.scale;
        let slice = slice_of(&to);
        for age in (0..MARKS).rev() {
            raise(self.mark(slice + MARKS - age), |mark| {
                let count = word.load(Acquire);
                // A word that has moved no longer holds the count, so the last one seen must do.
                let count = if (count ^ seen) & FLAG == 0 { count } else { seen } & !FLAG;
                let head = self.head(scale);
                let has_ended = head.slice > slice + head.unwritten;
                let end = if has_ended { self.mark(slice + 1).load(Acquire) } else { count };
                let is_in_window = head.slice.wrapping_sub(slice) < MARKS - age;
                is_in_window.then(|| mark.wrapping_add(tokens.min(tokens_between(mark, end)) << 1))
            });
        }
    }

    #[inline(always)]
    fn head(&self, scale: &Scale) -> RingHead {
        RingHead::from_bits(self.head.load(Acquire), scale)
    }

    #[inline(always)]
    fn mark(&self, slice: u64) -> &AtomicU64 {
        &self.marks[(slice % MARKS) as usize]
    }
}

/// Raises a mark to what `target` gives for it, unless that is `None` or is not higher.
fn raise(mark: &AtomicU64, target: impl Fn(u64) -> Option<u64>) {
    let higher = |old| target(old).filter(|new| tokens_between(old, *new) > 0);
    let _ = cas::replace(mark, |old, _| Some(higher(old).map(|new| (new, ())).ok_or(())));
}

/// From a mark to a later count. It is zero if the mark is the later one.
#[inline(always)]
fn tokens_between(mark: u64, count: u64) -> u64 {
    (count.wrapping_sub(mark) as i64 >> 1).max(0) as u64
}

#[inline(always)]
fn slice_of(level: &Level) -> u64 {
    level.position.wrapping_sub(level.scale.origin)
}

/// `level`, or the start of `slice` if another thread's clock has reached that already.
#[inline(always)]
fn in_slice(level: Level, slice: u64) -> Level {
    debug_assert!(level.is_sliding());
    let phase = if slice == slice_of(&level) { level.phase } else { 0 };
    Level { position: slice.wrapping_add(level.scale.origin), phase, ..level }
}
