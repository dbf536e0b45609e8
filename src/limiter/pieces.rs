//! Paying for more than a burst, a piece at a time.

use super::all::{Joint, Sealed, Take};
use crate::bucket::{Denied, Receipt, Refill, Status};
use crate::wait::Waitable;
#[cfg(feature = "_async")]
use std::{
    future::poll_fn,
    task::{Context, Poll, ready},
};

/// Pays every one of its buckets for each piece. With none, everything is one piece.
pub(crate) struct Pieces<B: Sealed> {
    joint: Joint<B>,
    /// Whether the last piece left more waiting. The next may then be larger than a tiny burst.
    is_behind: bool,
}

/// The place of a bucket from which no token will ever come.
pub(crate) struct Spent(pub(crate) usize);

impl<B: Sealed> Default for Pieces<B> {
    fn default() -> Self {
        let mut joint = Joint::default();
        joint.may_exceed_burst = true;
        Self { joint, is_behind: false }
    }
}

impl<B: Sealed> Pieces<B> {
    /// Adds a bucket, unless it has that one.
    pub(crate) fn push(&mut self, bucket: B) {
        let identity = bucket.as_member().identity();
        if self.buckets().all(|other| other.as_member().identity() != identity) {
            self.joint.leave();
            self.joint.takes.reserve_exact(1);
            self.joint.takes.push(Take::new(bucket, 0));
        }
    }

    pub(crate) fn buckets(&self) -> impl Iterator<Item = &B> {
        self.joint.takes.iter().map(|take| &take.bucket)
    }

    /// How many of `wanted` tokens the next piece should cover. It is one or more, if `wanted` is.
    pub(crate) fn size(&self, wanted: u64) -> Result<u64, Spent> {
        self.buckets().enumerate().try_fold(wanted, |size, (place, bucket)| {
            match bucket.as_lined().piece_size(self.is_behind) {
                0 if wanted > 0 => Err(Spent(place)),
                most => Ok(size.min(most)),
            }
        })
    }

    /// Blocks until a piece of `wanted` tokens is paid for, and gives its size. It asks for `size` first.
    pub(crate) fn pay(&mut self, mut size: u64, wanted: u64) -> Result<u64, Spent> {
        self.joint.leave();
        loop {
            self.ask_for(size);
            let has_passed = size == 0 || self.joint.block().is_ok();
            if self.note(has_passed, size < wanted) {
                return Ok(size);
            }
            size = self.size(size)?;
        }
    }

    /// [`pay`](Self::pay) for a task. `size` is called only if it is not waiting already.
    #[cfg(feature = "_async")]
    pub(crate) fn poll_pay(
        &mut self,
        context: &mut Context<'_>,
        size: impl FnOnce(&Self) -> Result<u64, Spent>,
        wanted: u64,
    ) -> Poll<Result<u64, Spent>> {
        let mut size = self.waiting_for().map_or_else(|| size(self), Ok)?;
        loop {
            self.ask_for(size);
            let has_passed = size == 0 || ready!(self.joint.poll_task(context)).is_ok();
            if self.note(has_passed, size < wanted) {
                return Poll::Ready(Ok(size));
            }
            size = self.size(size)?;
        }
    }

    /// The size of the piece that a task is waiting for.
    pub(crate) fn waiting_for(&self) -> Option<u64> {
        self.joint.is_waiting().then(|| self.joint.takes[0].n)
    }

    /// Stops waiting for a piece of more than `most` tokens.
    pub(crate) fn leave_if_above(&mut self, most: u64) {
        if self.waiting_for().is_some_and(|size| size > most) {
            self.joint.leave();
        }
    }

    /// Gives back so many tokens of the last piece, unless they have refilled meanwhile.
    pub(crate) fn give_back(&mut self, unused: u64) {
        if unused > 0 {
            self.joint.undo(unused);
        }
    }

    fn ask_for(&mut self, size: u64) {
        self.joint.takes.iter_mut().for_each(|take| take.n = size);
    }

    /// A refusal means that a quota or a total shrank, or that a rival took from a piece above the burst.
    /// Either way the piece must be sized again.
    fn note(&mut self, has_passed: bool, leaves_more: bool) -> bool {
        self.is_behind = has_passed && leaves_more;
        has_passed
    }
}

/// A take of any size from one bucket. If it is dropped half-way, it gives back what has not refilled.
pub(super) struct LongTake<'a, B: Waitable + Sealed> {
    bucket: &'a B,
    pieces: Pieces<&'a B>,
    left: u64,
    receipts: Vec<Receipt>,
}

impl<'a, B: Waitable + Sealed> LongTake<'a, B> {
    pub(super) fn new(bucket: &'a B, n: u64) -> Self {
        let mut pieces = Pieces::default();
        pieces.push(bucket);
        Self { bucket, pieces, left: n, receipts: Vec::new() }
    }

    pub(super) fn block(mut self) -> Result<Status, Denied> {
        while self.has_more()? {
            let paid =
                self.pieces.size(self.left).and_then(|size| self.pieces.pay(size, self.left));
            self.note(paid);
        }
        Ok(self.finish())
    }

    #[cfg(feature = "_async")]
    pub(super) async fn wait(mut self) -> Result<Status, Denied> {
        while self.has_more()? {
            let (pieces, left) = (&mut self.pieces, self.left);
            let paid = poll_fn(|context| pieces.poll_pay(context, |it| it.size(left), left)).await;
            self.note(paid);
        }
        Ok(self.finish())
    }

    /// It is an error if the rest can never be paid.
    fn has_more(&self) -> Result<bool, Denied> {
        let status = self.bucket.look_past_pause().status();
        let refills = status.refill != Refill::Never && status.limit() > 0;
        if refills || self.left <= status.remaining() {
            Ok(self.left > 0)
        } else {
            Err(status.deny(self.left))
        }
    }

    /// If the bucket was spent, [`has_more`](Self::has_more) will say so.
    fn note(&mut self, paid: Result<u64, Spent>) {
        let (Ok(size), Some((_, receipt))) = (paid, self.pieces.joint.takes[0].taken) else {
            return;
        };
        self.left -= size;
        if self.receipts.len() == self.receipts.capacity() {
            let level = self.bucket.look_past_pause();
            self.receipts.retain(|receipt| level.unrefilled(*receipt) > 0);
        }
        self.receipts.push(receipt);
    }

    fn finish(mut self) -> Status {
        self.receipts.clear();
        let last = self.pieces.joint.takes[0].taken;
        last.map_or_else(|| self.bucket.look().status(), |(status, _)| status)
    }
}

impl<B: Waitable + Sealed> Drop for LongTake<'_, B> {
    fn drop(&mut self) {
        self.pieces.joint.leave();
        for receipt in self.receipts.drain(..) {
            self.bucket.undo(receipt, u64::MAX);
        }
    }
}
