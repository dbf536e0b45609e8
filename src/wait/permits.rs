//! Tokens that come back when the work is done, and the queue of those who wait for them.
//!
//! One atomic holds the limit less the tokens that are out, as an `i64`, and a take or a return is one
//! operation on it. While anyone is waiting, the whole limit is *withheld* from that count. It is then
//! never above zero, so no take can get ahead of the queue. And it is below zero while any token is out,
//! so whoever returns one knows to lock the queue and serve it.

use super::queue::{ENDLESS_SLACK, Queue, Ticket};
use crate::bucket::cas;
use crate::sync::{AtomicU64, Mutex, locked};
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::{Poll, Waker};

const MAX_LIMIT: u64 = i64::MAX as u64;

pub(crate) struct Permits {
    /// Tokens return with `Release`, so work done under a permit is visible to the next holder.
    free: CachePadded<AtomicU64>,
    state: Mutex<PermitState>,
}

struct PermitState {
    limit: u64,
    is_withheld: bool,
    /// A waiter that has been handed its tokens stays here until it is polled or dropped.
    queue: Queue,
}

/// A wait for tokens. It joins the queue when it is first polled, and dropping it gives up its place or
/// the tokens that it was handed.
pub(crate) struct PermitWaiter<'a> {
    permits: &'a Permits,
    n: u64,
    ticket: Option<Ticket>,
}

/// Why a waiter got no tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AboveLimit {
    pub(crate) n: u64,
    pub(crate) limit: u64,
}

impl Permits {
    pub(crate) fn new(limit: u64) -> Self {
        let limit = limit.min(MAX_LIMIT);
        let state = PermitState { limit, is_withheld: false, queue: Queue::default() };
        Self { free: CachePadded::new(AtomicU64::new(limit)), state: Mutex::new(state) }
    }

    /// Takes `n` tokens, or else says how many were free.
    #[inline]
    pub(crate) fn take(&self, n: u64) -> Result<(), u64> {
        cas::replace(&self.free, move |free, _| match not_below_zero(free) {
            remaining if remaining < n => Some(Err(remaining)),
            _ => Some(Ok((free - n, ()))),
        })
    }

    #[inline]
    pub(crate) fn give_back(&self, n: u64) {
        if (self.free.fetch_add(n, Release) as i64) < 0 {
            self.visit(|_| ());
        }
    }

    pub(crate) fn remaining(&self) -> u64 {
        not_below_zero(self.free.load(Acquire))
    }

    pub(crate) fn limit(&self) -> u64 {
        locked(self.state.lock()).limit
    }

    /// Returns the wakers to call once the caller holds no lock.
    pub(crate) fn change_limit(&self, limit: u64) -> Vec<Waker> {
        let (limit, mut state) = (limit.min(MAX_LIMIT), locked(self.state.lock()));
        if !state.is_withheld {
            self.free.fetch_add(limit.wrapping_sub(state.limit), Release);
        }
        if limit < std::mem::replace(&mut state.limit, limit) {
            state.queue.pass_over_more_than(limit);
        }
        self.serve(&mut state);
        state.queue.take_woken()
    }

    pub(crate) fn waiter(&self, n: u64) -> PermitWaiter<'_> {
        PermitWaiter { permits: self, n, ticket: None }
    }

    /// Runs `change` under the lock, serves whoever can then be served, and wakes them.
    #[cold]
    fn visit<T>(&self, change: impl FnOnce(&mut PermitState) -> T) -> T {
        let mut state = locked(self.state.lock());
        let result = change(&mut state);
        self.serve(&mut state);
        let woken = state.queue.take_woken();
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    /// Every access to the count here is a read-modify-write. So either it sees a token that has come
    /// back, or whoever gave that back saw the limit withheld, and comes here next.
    fn serve(&self, state: &mut PermitState) {
        while let Some((ticket, n)) = state.queue.first().map(|first| (first.ticket, first.n)) {
            let more =
                if std::mem::replace(&mut state.is_withheld, true) { 0 } else { state.limit };
            let out = more.wrapping_sub(self.free.fetch_sub(more, AcqRel));
            if out + n > state.limit {
                return;
            }
            self.free.fetch_sub(n, AcqRel);
            state.queue.serve(ticket);
        }
        if std::mem::take(&mut state.is_withheld) {
            self.free.fetch_add(state.limit, AcqRel);
        }
    }
}

impl PermitWaiter<'_> {
    /// Takes its place now, for a caller that must yield before it polls.
    #[cfg(feature = "_async")]
    pub(crate) fn join(&mut self) {
        let n = self.n;
        self.ticket = self
            .permits
            .visit(|state| (1..=state.limit).contains(&n).then(|| state.queue.join(n, 0)));
    }

    /// Once this has given `Ok`, the tokens are the caller's to give back.
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Result<(), AboveLimit>> {
        let (permits, n) = (self.permits, self.n);
        if self.ticket.is_none() && permits.take(n).is_ok() {
            return Poll::Ready(Ok(()));
        }
        // The old waker is dropped after the lock is released, since it may own another waiter.
        let (answer, _old_waker) = permits.visit(|state| {
            let me = *self.ticket.get_or_insert_with(|| state.queue.join(n, 0));
            let old_waker = state.queue.stop_sleeping(me);
            if !state.queue.place(me).is_served() && n <= state.limit {
                state.queue.mark_present(me);
                permits.serve(state);
            }
            let is_served = state.queue.place(me).is_served();
            if !is_served && n <= state.limit {
                state.queue.sleep(me, u64::MAX, ENDLESS_SLACK, waker);
                return (Poll::Pending, old_waker);
            }
            self.ticket = None;
            state.queue.leave(me);
            (
                Poll::Ready(if is_served {
                    Ok(())
                } else {
                    Err(AboveLimit { n, limit: state.limit })
                }),
                old_waker,
            )
        });
        answer
    }
}

impl Drop for PermitWaiter<'_> {
    fn drop(&mut self) {
        let Some(me) = self.ticket else { return };
        self.permits.visit(|state| {
            if state.queue.place(me).is_served() {
                self.permits.free.fetch_add(self.n, Release);
            }
            let old_waker = state.queue.stop_sleeping(me);
            state.queue.leave(me);
            old_waker
        });
    }
}

#[inline]
fn not_below_zero(free: u64) -> u64 {
    (free as i64).max(0) as u64
}
