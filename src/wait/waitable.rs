//! A bucket that has a line, and the operations that must tell the line what they did.

use super::line::Line;
use crate::bucket::{Level, Receipt, Status, Update};
use crate::clock::Stopwatch;
use crate::sync::{AtomicU64, fence};
use std::any::Any;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

/// A [`RateLimiter`](crate::RateLimiter), or one key of a keyed limiter.
pub(crate) trait Waitable: Update + Sized {
    fn stopwatch(&self) -> &Stopwatch;

    fn line_count(&self) -> &LineCount;

    /// Tells apart the buckets that share a line count.
    fn key_hash(&self) -> u64 {
        0
    }

    /// With [`is_key`](Self::is_key), tells apart those that also share a hash.
    fn boxed_key(&self) -> Box<dyn Any> {
        Box::new(())
    }

    fn is_key(&self, _key: &dyn Any) -> bool {
        true
    }

    /// Runs `visit` under the line's lock. A line exists only while it is in use. The visit may
    /// update the bucket.
    fn lock_line<T>(&self, visit: impl FnOnce(&mut Option<Box<Line>>) -> T) -> T;

    /// Runs `visit` on the line, if there is one or `create` is set, and then wakes whom it woke.
    fn visit_line<T>(&self, create: bool, visit: impl FnOnce(&mut Line) -> T) -> Option<T> {
        let (result, woken) = self.lock_line(|slot| {
            if create && slot.is_none() {
                self.line_count().add_one();
                *slot = Some(Box::default());
            }
            let line = slot.as_mut()?;
            let visited = (visit(line), line.take_woken());
            if line.is_idle(0) {
                *slot = None;
                self.line_count().remove(1);
            }
            Some(visited)
        })?;
        woken.into_iter().for_each(Waker::wake);
        Some(result)
    }

    /// Takes the tokens if they are there and nobody is in line. This takes no line's lock.
    #[inline(always)]
    fn take_unless_in_line(&self, n: u64) -> Option<Status> {
        if self.line_count().is_zero() {
            self.take(n).map(|level| level.status()).ok()
        } else {
            None
        }
    }

    /// Applies an operation that adds tokens, and tells any waiters.
    fn give(&self, operation: impl Fn(Level) -> Level) -> Level {
        let (level, units) = self.add(operation);
        self.tell_of_gain(&level, units);
        level
    }

    /// Tells any waiters that the bucket was given `units`, which left it at `level`.
    fn tell_of_gain(&self, level: &Level, units: u64) {
        if self.line_count().any_after_write() {
            self.visit_line(false, |line| line.gained(self, level, units));
        }
    }

    /// Gives back what has not refilled of a take, but no more than `most` tokens.
    fn undo(&self, receipt: Receipt, most: u64) -> Level {
        self.give(|level| level.undo(receipt, most))
    }
}

/// How many lines exist under one lock, so that most calls can leave that lock alone.
///
/// A waiter counts its line and then reads the word. A refund writes the word and then reads the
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
