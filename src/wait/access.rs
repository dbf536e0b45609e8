//! The one way to a bucket and its line, whether it is a limiter or a key.

use super::line::Line;
use super::queue::Ticket;
use crate::bucket::cas::WordOutcome;
use crate::bucket::{
    Denied, Gate, Operation, Outcome, Outlook, Receipt, Status, plain_answer, plain_tokens,
};
use crate::clock::Stopwatch;
use crate::sync::{AtomicU64, fence};
use std::any::Any;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

/// A [`RateLimiter`](crate::RateLimiter), one key of a keyed limiter, or a pointer to either.
pub(crate) trait BucketAccess {
    /// One inlined try. It gives `None` if the bucket needs the general way, or a rival gets in between.
    fn try_plain(&self, operation: Operation) -> Option<WordOutcome<u64>>;

    /// Applies an operation to any bucket, as one atomic step. If that leaves the bucket untouched, this also
    /// writes what it `found`. A key that is not held writes nothing there, since its level says all.
    fn apply(&self, operation: &Operation, found: &mut Option<Outlook>) -> Outcome;

    fn change_gate(&self, change: &dyn Fn(Gate) -> Gate);

    /// Forgets what a refund cannot reach: use under earlier quotas, a word that is switched off, and a calendar
    /// window that is ahead of the date.
    fn forget_past(&self);

    fn stopwatch(&self) -> &Stopwatch;

    fn line_count(&self) -> &LineCount;

    /// Runs `visit` under the line's lock. A line exists only while it is in use. The visit may use the bucket.
    fn lock_line(&self, visit: &mut dyn FnMut(&mut Option<Box<Line>>));

    /// Tells apart most of the buckets that share a line count.
    fn key_hash(&self) -> u64 {
        0
    }

    /// A copy of its key, for [`has_key`](Self::has_key).
    fn boxed_key(&self) -> Box<dyn Any> {
        Box::new(())
    }

    fn has_key(&self, _key: &dyn Any) -> bool {
        true
    }

    #[inline(always)]
    fn take(&self, n: u64) -> Result<(Status, Receipt), Denied> {
        match self.try_plain(Operation::Take(n)) {
            Some(outcome) => {
                plain_answer(outcome, n).map(|level| (level.status(), level.receipt(n)))
            }
            None => {
                let mut found = None;
                self.apply(&Operation::Take(n), &mut found).answer(n, found.as_ref())
            }
        }
    }

    /// What a take of `wanted` tokens would be told.
    #[inline]
    fn status_for(&self, wanted: u64) -> Status {
        match self.try_plain(Operation::Look) {
            Some(Ok((level, _)) | Err(level)) => level.status(),
            None => self.look().status(wanted),
        }
    }

    /// A status that can say when there will be one more token.
    #[cfg(any(feature = "_http", atomic_limiter_loom))]
    fn status_for_headers(&self) -> Status {
        if let Some(Ok((level, _)) | Err(level)) = self.try_plain(Operation::Look) {
            return level.status();
        }
        let outlook = self.look();
        let status = outlook.status(0);
        outlook.status(status.remaining().saturating_add(1).min(status.limit()))
    }

    fn look(&self) -> Outlook {
        let mut found = None;
        let outcome = self.apply(&Operation::Look, &mut found);
        found.unwrap_or_else(|| outcome.level.into())
    }

    /// Applies an operation that is never refused, and gives the tokens that it took or gave back.
    #[inline]
    fn adjust(&self, operation: Operation) -> u64 {
        self.try_plain(operation).map(plain_tokens).unwrap_or_else(|| {
            let outcome = self.apply(&operation, &mut None);
            outcome.level.tokens_in(outcome.units())
        })
    }

    /// Applies an operation that adds tokens, and tells any waiters.
    #[inline]
    fn give(&self, operation: Operation) {
        self.tell_line(self.adjust(operation));
    }

    /// Call it after anything that can bring a waiter's answer closer, with the tokens that were given back.
    /// The line sees for itself what else has changed.
    fn tell_line(&self, gained: u64) {
        if self.line_count().any_after_write() {
            visit_line(self, Visitor::Outsider, |line, _| line.queue.gain(gained));
        }
    }

    /// Whether a wait must go through the line. A line lasts a moment longer than its last waiter.
    #[inline]
    fn has_line(&self) -> bool {
        !self.line_count().is_zero() && ask_line(self, |_| true)
    }

    #[inline]
    fn is_contended(&self) -> bool {
        !self.line_count().is_zero() && ask_line(self, Line::is_contended)
    }

    /// The same for any two ways to one bucket. It is also the same for two keys with the same hash.
    fn identity(&self) -> (usize, u64) {
        (std::ptr::from_ref(self.line_count()).addr(), self.key_hash())
    }
}

impl<P: Deref<Target: BucketAccess>> BucketAccess for P {
    #[inline(always)]
    fn try_plain(&self, operation: Operation) -> Option<WordOutcome<u64>> {
        (**self).try_plain(operation)
    }

    #[inline(always)]
    fn apply(&self, operation: &Operation, found: &mut Option<Outlook>) -> Outcome {
        (**self).apply(operation, found)
    }

    fn change_gate(&self, change: &dyn Fn(Gate) -> Gate) {
        (**self).change_gate(change);
    }

    fn forget_past(&self) {
        (**self).forget_past();
    }

    fn stopwatch(&self) -> &Stopwatch {
        (**self).stopwatch()
    }

    #[inline]
    fn line_count(&self) -> &LineCount {
        (**self).line_count()
    }

    fn lock_line(&self, visit: &mut dyn FnMut(&mut Option<Box<Line>>)) {
        (**self).lock_line(visit);
    }

    fn key_hash(&self) -> u64 {
        (**self).key_hash()
    }

    fn boxed_key(&self) -> Box<dyn Any> {
        (**self).boxed_key()
    }

    fn has_key(&self, key: &dyn Any) -> bool {
        (**self).has_key(key)
    }

    /// This and the next go straight to the bucket's own, which have its first try inlined.
    #[inline(always)]
    fn take(&self, n: u64) -> Result<(Status, Receipt), Denied> {
        (**self).take(n)
    }

    #[inline(always)]
    fn status_for(&self, wanted: u64) -> Status {
        (**self).status_for(wanted)
    }
}

pub(crate) fn is_same_bucket(one: &dyn BucketAccess, other: &dyn BucketAccess) -> bool {
    one.identity() == other.identity() && one.has_key(&*other.boxed_key())
}

/// Who visits a line.
#[derive(Clone, Copy)]
pub(super) enum Visitor {
    /// It does nothing if there is no line.
    Outsider,
    Newcomer,
    /// It is no longer asleep.
    Waiter(Ticket),
}

/// Runs `step` on the line and the bucket as it is now, publishes the line's hold, and wakes whom the line woke.
/// A step that takes from the bucket must look at it again.
pub(super) fn visit_line<T>(
    bucket: &(impl BucketAccess + ?Sized),
    visitor: Visitor,
    step: impl FnOnce(&mut Line, &mut Outlook) -> T,
) -> Option<T> {
    let me = if let Visitor::Waiter(me) = visitor { Some(me) } else { None };
    let mut step = Some(step);
    let mut result = None;
    let mut woken = Vec::new();
    // Dropping a waker can drop a task that has other waiters, so that happens after the lock is released.
    let mut _old_waker = None;
    bucket.lock_line(&mut |slot| {
        if slot.is_none() && matches!(visitor, Visitor::Newcomer) {
            bucket.line_count().add_one();
            *slot = Some(Box::default());
        }
        let Some(line) = slot else { return };
        _old_waker = me.and_then(|me| line.queue.stop_sleeping(me));
        let mut outlook = bucket.look();
        line.arrive(&outlook, me);
        result = step.take().map(|step| step(line, &mut outlook));
        let hold = line.depart(&outlook);
        if hold != outlook.gate.hold {
            bucket.change_gate(&|gate| gate.holding(hold));
        }
        woken = line.queue.take_woken();
        if line.is_idle(0) {
            *slot = None;
            bucket.line_count().remove(1);
        }
    });
    woken.into_iter().for_each(Waker::wake);
    result
}

#[cold]
fn ask_line(bucket: &(impl BucketAccess + ?Sized), question: fn(&Line) -> bool) -> bool {
    let mut answer = false;
    bucket.lock_line(&mut |slot| answer = slot.as_deref().is_some_and(question));
    answer
}

/// How many lines exist under one lock, so that most calls can leave that lock alone.
///
/// A waiter counts its line and then looks at the bucket. Whoever changes the bucket does that and then reads the
/// count. The two fences make at least one of them see the other.
#[derive(Default)]
pub(crate) struct LineCount(AtomicU64);

impl LineCount {
    /// It may miss a line that is being made, whose waiter then came at the same time as the caller.
    #[inline]
    pub(crate) fn is_zero(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    fn any_after_write(&self) -> bool {
        fence(SeqCst);
        !self.is_zero()
    }

    fn add_one(&self) {
        self.0.fetch_add(1, Relaxed);
        fence(SeqCst);
    }

    pub(crate) fn remove(&self, lines: usize) {
        self.0.fetch_sub(lines as u64, Relaxed);
    }
}
