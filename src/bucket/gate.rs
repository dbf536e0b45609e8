//! What can keep a take from tokens that are there: a pause, or a hold for waiters.
//!
//! Both are kept beside the word, which knows nothing of them and goes on refilling. Both are in tokens and
//! nanoseconds, so they mean the same under any quota. While a bucket has either, its takers go the general
//! way, through `layout.rs`, which is the one place that heeds them.

use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Gate {
    /// Every take is refused before this time.
    pause_end: u64,
    /// The same for a *lock-out*, which is a pause that a request's refund lifts.
    lockout_end: u64,
    pub(crate) hold: Hold,
}

/// What other takers must leave for waiters. None of it is taken until its waiter passes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Hold {
    /// For one waiter that has missed its turn.
    pub(crate) late: Share,
    /// For the waiter whose turn it is.
    pub(crate) first: Share,
}

/// The tokens that are held for one waiter.
///
/// Until they are due, others need leave only as many as would not refill in time. If the waiter stays away,
/// the share then *fades* as fast as the bucket refills. So others get their tokens when they would have if it had
/// come, and the bucket is never kept full for it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Share {
    pub(crate) tokens: u64,
    pub(crate) due: u64,
    /// The time by which it has faded to nothing.
    pub(crate) lapse: u64,
}

/// Where one taker stands. A waiter gets its own from the line, and anyone else stands behind the hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    /// The shares that it must leave.
    pub(crate) ahead: Hold,
    /// The tokens that it must leave for waiters who have no share.
    pub(crate) others: u64,
    /// It may use what overflowed in this many nanoseconds, since timers are late.
    pub(crate) leeway: u64,
    /// Its own share, if it is late for that. It may take what has faded of it as debt.
    pub(crate) missed: Share,
}

/// A gate that takers read with no lock. Only one thread at a time may change it.
///
/// A taker who meets a change can see some of the old gate and some of the new. That makes it leave more or
/// fewer tokens for a waiter, and never lets it take any that are not there. So `Relaxed` is enough.
#[derive(Default)]
pub(crate) struct SharedGate {
    pause_end: AtomicU64,
    lockout_end: AtomicU64,
    late: SharedShare,
    first: SharedShare,
}

#[derive(Default)]
struct SharedShare {
    tokens: AtomicU64,
    due: AtomicU64,
    lapse: AtomicU64,
}

impl Gate {
    /// The time at which its pause ends, if it is paused at the time `now`.
    #[inline]
    pub(crate) fn pause_end(&self, now: u64) -> Option<u64> {
        Some(self.pause_end.max(self.lockout_end)).filter(|end| now < *end)
    }

    /// The same gate, paused until `end` at least.
    pub(crate) fn paused_until(self, end: u64) -> Self {
        Self { pause_end: self.pause_end.max(end), ..self }
    }

    /// The same gate, paused for at least as long as `other`.
    #[cfg(feature = "serde")]
    pub(crate) fn paused_like(self, other: Self) -> Self {
        self.paused_until(other.pause_end.max(other.lockout_end))
    }

    /// The same gate, locked out for so long from the time `now`. One that is paused then stays as it is.
    #[cfg(any(feature = "_http", feature = "redis", atomic_limiter_loom))]
    pub(crate) fn locked_out(self, now: u64, duration: u64) -> Self {
        let locked = Self { lockout_end: now.saturating_add(duration), ..self };
        if self.pause_end(now).is_some() { self } else { locked }
    }

    #[cfg(any(feature = "_http", atomic_limiter_loom))]
    pub(crate) fn without_lockout(self) -> Self {
        Self { lockout_end: 0, ..self }
    }

    pub(crate) fn resumed(self) -> Self {
        Self { pause_end: 0, lockout_end: 0, ..self }
    }

    pub(crate) fn holding(self, hold: Hold) -> Self {
        Self { hold, ..self }
    }

    /// Whether it stops nothing from the time `now` on.
    #[inline]
    pub(crate) fn is_open(&self, now: u64) -> bool {
        self.pause_end(now).is_none() && self.hold.shares(now).next().is_none()
    }
}

impl Hold {
    /// The shares that hold anything at the time `now`, the earlier first.
    #[inline]
    pub(crate) fn shares(&self, now: u64) -> impl Iterator<Item = &Share> {
        [&self.late, &self.first].into_iter().filter(move |it| it.tokens > 0 && now < it.lapse)
    }
}

impl Standing {
    /// That of a taker who is not in line.
    pub(crate) fn behind(hold: Hold) -> Self {
        Self { ahead: hold, ..Self::default() }
    }
}

impl SharedGate {
    #[cfg(feature = "keyed")]
    pub(crate) fn new(gate: Gate) -> Self {
        let shared = Self::default();
        shared.change(|_| gate);
        shared
    }

    pub(crate) fn get(&self) -> Gate {
        let hold = Hold { late: self.late.get(), first: self.first.get() };
        let lockout_end = self.lockout_end.load(Relaxed);
        Gate { pause_end: self.pause_end.load(Relaxed), lockout_end, hold }
    }

    /// It writes only the parts that differ, and says whether any did.
    pub(crate) fn change(&self, change: impl FnOnce(Gate) -> Gate) -> bool {
        let old = self.get();
        let new = change(old);
        if new.pause_end != old.pause_end {
            self.pause_end.store(new.pause_end, Relaxed);
        }
        if new.lockout_end != old.lockout_end {
            self.lockout_end.store(new.lockout_end, Relaxed);
        }
        if new.hold.late != old.hold.late {
            self.late.set(new.hold.late);
        }
        if new.hold.first != old.hold.first {
            self.first.set(new.hold.first);
        }
        new != old
    }
}

impl SharedShare {
    fn get(&self) -> Share {
        match self.tokens.load(Relaxed) {
            0 => Share::default(),
            tokens => {
                Share { tokens, due: self.due.load(Relaxed), lapse: self.lapse.load(Relaxed) }
            }
        }
    }

    fn set(&self, share: Share) {
        if share.tokens > 0 {
            self.due.store(share.due, Relaxed);
            self.lapse.store(share.lapse, Relaxed);
        }
        self.tokens.store(share.tokens, Relaxed);
    }
}
