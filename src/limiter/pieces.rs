//! Paying for more than a burst, a piece at a time.

use super::all::{Refused, Take, Wait};
use crate::bucket::{MARKS, Reason, Receipt, Refill, Status};
use crate::wait::{BucketAccess, Patience, is_same_bucket, largest_take};
#[cfg(feature = "_async")]
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// Waiters take turns, so each gets a share of the rate in proportion to its pieces. A piece that joins other
/// waiters is therefore no larger than this, which is the size of a small buffer.
const FAIR_PIECE: u64 = 8 * 1024;

/// One that waits alone can be larger, but not so large that it would keep a newcomer waiting for long.
const LONE_PIECE: u64 = 64 * 1024;

/// Pays every one of its buckets for each piece. With none, everything is one piece.
pub(crate) struct Pieces<B: BucketAccess> {
    wait: Wait<B>,
    goods: Goods,
    /// Whether the last piece left more to pay. The next may then be larger than a tiny burst.
    is_behind: bool,
    /// Whether the last piece went through a line.
    #[cfg(feature = "_async")]
    was_in_line: bool,
    /// Whether its last poll did nothing but yield.
    #[cfg(feature = "_async")]
    has_yielded: bool,
}

/// What the pieces pay for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goods {
    /// Each piece is of use by itself, so the last of a total is worth having.
    Bytes,
    /// They are of use only all together.
    OneThing,
}

impl<B: BucketAccess> Pieces<B> {
    pub(crate) fn new(goods: Goods, patience: fn(&B) -> Patience) -> Self {
        let mut wait = Wait::new(Vec::new());
        wait.may_exceed_burst = true;
        wait.patience = patience;
        Self {
            wait,
            goods,
            is_behind: false,
            #[cfg(feature = "_async")]
            was_in_line: false,
            #[cfg(feature = "_async")]
            has_yielded: false,
        }
    }

    /// Adds a bucket, unless it has that one.
    pub(crate) fn push(&mut self, bucket: B) {
        if !self.buckets().any(|other| is_same_bucket(other, &bucket)) {
            self.wait.leave();
            self.wait.takes.reserve_exact(1);
            self.wait.takes.push(Take::new(bucket, 0));
        }
    }

    pub(crate) fn buckets(&self) -> impl Iterator<Item = &B> {
        self.wait.takes.iter().map(|take| &take.bucket)
    }

    /// How long all the pieces so far have waited.
    pub(crate) fn waited(&self) -> Duration {
        Duration::from_nanos(self.wait.waited)
    }

    /// How many of `wanted` tokens the next piece should cover. It is one or more, if `wanted` is.
    pub(crate) fn size(&self, wanted: u64) -> u64 {
        self.buckets().fold(wanted, |size, bucket| size.min(self.size_for(bucket).max(1)))
    }

    /// Blocks until a piece of `wanted` tokens is paid for, and gives its size. It asks for `size` first.
    pub(crate) fn pay(&mut self, size: u64, wanted: u64) -> Result<u64, Refused> {
        self.wait.leave();
        if self.is_free(size) {
            return Ok(0);
        }
        self.ask_for(size);
        while let Err(refused) = self.wait.block() {
            self.ask_for_less(refused)?;
        }
        Ok(self.paid(size, wanted))
    }

    /// [`pay`](Self::pay) for a task. `size` is called only if it is not waiting already.
    #[cfg(feature = "_async")]
    pub(crate) fn poll_pay(
        &mut self,
        context: &mut Context<'_>,
        size: impl FnOnce(&Self) -> u64,
        wanted: u64,
    ) -> Poll<Result<u64, Refused>> {
        let size = self.waiting_for().unwrap_or_else(|| size(self));
        if self.is_free(size) {
            return Poll::Ready(Ok(0));
        }
        self.ask_for(size);
        self.has_yielded = !self.has_yielded && self.lets_others_go_first();
        if self.has_yielded {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let is_in_line = self.wait.is_waiting();
        while let Err(refused) = ready!(self.wait.poll_task(context)) {
            self.ask_for_less(refused)?;
        }
        self.was_in_line = is_in_line;
        Poll::Ready(Ok(self.paid(size, wanted)))
    }

    /// The size of the piece that a task is waiting for.
    #[cfg(feature = "_async")]
    pub(crate) fn waiting_for(&self) -> Option<u64> {
        self.wait.is_waiting().then(|| self.wait.takes[0].n)
    }

    /// The first bucket's status after the last piece, and its receipt.
    pub(super) fn last_piece(&self) -> Option<(Status, Receipt)> {
        self.wait.takes.first()?.taken
    }

    pub(crate) fn leave(&mut self) {
        self.wait.leave();
    }

    /// Stops waiting for a piece of more than `most` tokens.
    #[cfg(feature = "_async")]
    pub(crate) fn leave_if_above(&mut self, most: u64) {
        if self.waiting_for().is_some_and(|size| size > most) {
            self.wait.leave();
        }
    }

    /// Gives back so many tokens of the last piece, unless they have refilled meanwhile.
    pub(crate) fn give_back(&mut self, unused: u64) {
        if unused > 0 {
            self.wait.undo(unused);
        }
    }

    /// The most that one piece should ask of a bucket. It is what is there, or else small.
    fn size_for(&self, bucket: &B) -> u64 {
        let status = bucket.status_for(0);
        let there = status.tokens();
        let is_contended = bucket.is_contended();
        let small = match status.refill {
            Refill::Never if self.goods == Goods::Bytes => return there,
            Refill::Never => return u64::MAX,
            Refill::Steady { .. } if self.is_behind || is_contended => largest_take(&status),
            Refill::Steady { .. } => status.limit(),
            // A window's tokens come back in lumps, and a large piece that has to wait would leave most of a
            // lump unused.
            _ if there == 0 => status.limit().div_ceil(MARKS),
            _ => status.limit().div_ceil(MARKS).min(there),
        };
        if is_contended {
            return small.min(FAIR_PIECE);
        }
        // With nobody to share with, it need not ask more often than a timer ticks.
        let tick = largest_take(&Status { capacity: status.token, ..status });
        there.max(small.min(LONE_PIECE.max(tick)))
    }

    /// A timer's tick can bring many pieces, and whichever task is polled first would get the most. So one that
    /// would pass ahead of others yields first, once. This takes a place for a piece that has none yet.
    #[cfg(feature = "_async")]
    fn lets_others_go_first(&mut self) -> bool {
        if std::mem::take(&mut self.was_in_line) && self.buckets().any(B::is_contended) {
            self.wait.join();
        }
        self.wait.would_overtake()
    }

    /// An empty read or write waits for nothing, where a take of zero waits out debt and pauses.
    fn is_free(&self, size: u64) -> bool {
        size == 0 && self.goods == Goods::Bytes
    }

    fn ask_for(&mut self, size: u64) {
        self.wait.takes.iter_mut().for_each(|take| take.n = size);
    }

    /// A quota or a total may have shrunk since the piece was sized. The refusal says what would fit now. That is
    /// less each time, so a caller that tries again with it comes to an end.
    fn ask_for_less(&mut self, refused: Refused) -> Result<(), Refused> {
        let status = refused.denied.status;
        let fits = match refused.denied.reason() {
            Reason::AboveBurst if status.refills() => status.limit(),
            Reason::AboveBurst | Reason::Spent if self.goods == Goods::Bytes => status.tokens(),
            _ => 0,
        };
        let is_less = (1..self.wait.takes[refused.index].n).contains(&fits);
        is_less.then(|| self.ask_for(fits)).ok_or(refused)
    }

    /// Takes note of a piece that has passed, and gives its size. With no bucket, that is the `size` asked for.
    fn paid(&mut self, size: u64, wanted: u64) -> u64 {
        let size = self.wait.takes.first().map_or(size, |take| take.n);
        self.is_behind = size < wanted;
        size
    }
}
