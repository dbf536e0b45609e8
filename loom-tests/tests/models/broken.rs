//! Limiters with one known fault each, to show that the models can fail.

use crate::Subject;
use crate::bucket::{Verdict, last_token, pending_refill, time_passing};
use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::Ordering::{AcqRel, Acquire, Release};

const SOUND: u8 = 0;
const STORE_FOR_CAS: u8 = 1;
const TWO_STEPS: u8 = 2;
const CLOCK_FIRST: u8 = 3;

/// The textbook word: seconds in the high half, tokens in the low.
struct Textbook<const FAULT: u8> {
    word: AtomicU64,
    clock: AtomicU64,
    burst: u64,
}

impl<const FAULT: u8> Textbook<FAULT> {
    fn tokens(&self, word: u64, now: u64) -> u64 {
        (word % (1 << 32) + now.saturating_sub(word >> 32)).min(self.burst)
    }
}

impl<const FAULT: u8> Subject for Textbook<FAULT> {
    fn new(burst: u64, tokens: u64) -> Self {
        Self { word: AtomicU64::new(tokens), clock: AtomicU64::new(0), burst }
    }

    fn take(&self, n: u64) -> u64 {
        loop {
            let early = (FAULT == CLOCK_FIRST).then(|| self.clock.load(Acquire));
            let word = self.word.load(Acquire);
            let now = early.unwrap_or_else(|| self.clock.load(Acquire));
            if FAULT == TWO_STEPS && word >> 32 < now {
                let before = word % (1 << 32);
                if self.word.compare_exchange(word, now << 32 | before, AcqRel, Acquire).is_ok() {
                    self.word.fetch_add(self.tokens(word, now) - before, AcqRel);
                }
                continue;
            }
            let Some(left) = self.tokens(word, now).checked_sub(n) else { return 0 };
            if FAULT == STORE_FOR_CAS {
                self.word.store(now << 32 | left, Release);
                return 1;
            }
            if self.word.compare_exchange(word, now << 32 | left, AcqRel, Acquire).is_ok() {
                return 1;
            }
        }
    }

    fn advance(&self, seconds: u64) -> u64 {
        self.clock.fetch_add(seconds, AcqRel);
        0
    }

    fn left(&self) -> u64 {
        self.tokens(self.word.load(Acquire), self.clock.load(Acquire))
    }
}

fn is_caught((found, allowed): Verdict) -> bool {
    !found.is_subset(&allowed)
}

#[test]
fn with_no_fault_the_textbook_limiter_passes() {
    for (found, allowed) in [
        last_token::<Textbook<SOUND>>(),
        pending_refill::<Textbook<SOUND>>(),
        time_passing::<Textbook<SOUND>>(),
    ] {
        assert_eq!(found, allowed);
    }
}

#[test]
fn a_store_in_place_of_the_cas_is_caught() {
    assert!(is_caught(last_token::<Textbook<STORE_FOR_CAS>>()));
}

#[test]
fn refill_and_take_as_two_steps_are_caught() {
    assert!(is_caught(pending_refill::<Textbook<TWO_STEPS>>()));
}

#[test]
fn reading_the_clock_before_the_word_is_caught() {
    assert!(is_caught(time_passing::<Textbook<CLOCK_FIRST>>()));
}
