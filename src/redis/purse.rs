//! The tokens of one lease.

use crate::bucket::cas;
use crate::sync::{AtomicU64, Mutex, locked};
use std::sync::atomic::Ordering::Relaxed;

/// It never holds more than its size, which is what bounds a fleet. Tokens that may come in have
/// their room *reserved* first, so none is ever turned away and lost.
///
/// Spending takes no lock. It only makes more room, so whoever holds the lock can trust a stale count.
/// The count guards no other data, so `Relaxed` is enough.
///
/// It is public only to the loom models.
pub struct Purse {
    pub size: u64,
    tokens: AtomicU64,
    reserved: Mutex<u64>,
}

impl Purse {
    pub fn new(size: u64) -> Self {
        Self { size, tokens: AtomicU64::new(0), reserved: Mutex::new(0) }
    }

    pub fn tokens(&self) -> u64 {
        self.tokens.load(Relaxed)
    }

    /// Takes `n` tokens for good, and says how many are left.
    #[inline(always)]
    pub fn spend(&self, n: u64) -> Option<u64> {
        let spend = move |tokens: u64, _| Some(tokens.checked_sub(n).map(|it| (it, it)).ok_or(()));
        cas::replace(&self.tokens, spend).ok()
    }

    /// [`spend`](Self::spend), with the room reserved in case the tokens come back.
    pub fn lend(&self, n: u64) -> Option<u64> {
        let mut reserved = locked(self.reserved.lock());
        self.spend(n).inspect(|_| *reserved += n)
    }

    /// Reserves all the room that there is, and says how much that is.
    pub fn reserve(&self) -> u64 {
        let mut reserved = locked(self.reserved.lock());
        let room = self.size - *reserved - self.tokens();
        *reserved += room;
        room
    }

    /// Ends a reservation of `room`, and puts `tokens` in it.
    pub fn release(&self, room: u64, tokens: u64) {
        debug_assert!(tokens <= room);
        let mut reserved = locked(self.reserved.lock());
        self.tokens.fetch_add(tokens, Relaxed);
        *reserved -= room;
    }
}
