//! A take of any size from one bucket.

use super::all::Refused;
use super::pieces::{Goods, Pieces};
use crate::bucket::{Denied, Operation, Receipt, Status};
use crate::quota::nanos;
use crate::wait::{BucketAccess, Patience};
#[cfg(feature = "_async")]
use std::task::{Context, Poll, ready};

/// If it is refused or dropped half-way, it gives back what has not refilled. It can be used again once it has
/// an answer.
pub(crate) struct LongTake<B: BucketAccess> {
    pub(crate) pieces: Pieces<B>,
    left: u64,
    /// Whether to ask for all of it at once.
    #[cfg(feature = "_async")]
    tries_whole: bool,
    /// Those of the pieces so far.
    receipts: Vec<Receipt>,
}

impl<B: BucketAccess> LongTake<B> {
    pub(crate) fn new(bucket: B, patience: fn(&B) -> Patience) -> Self {
        let mut pieces = Pieces::new(Goods::OneThing, patience);
        pieces.push(bucket);
        Self {
            pieces,
            left: 0,
            #[cfg(feature = "_async")]
            tries_whole: false,
            receipts: Vec::new(),
        }
    }

    pub(super) fn of(bucket: B, n: u64) -> Self {
        let mut take = Self::new(bucket, |_| Patience::WhileTokensCome);
        take.left = n;
        take
    }

    /// Starts on `n` tokens that should count from one instant if they fit the burst.
    #[cfg(feature = "_async")]
    pub(crate) fn start_whole(&mut self, n: u64) {
        self.left = n;
        self.tries_whole = n <= self.bucket().status_for(0).limit();
    }

    pub(crate) fn bucket(&self) -> &B {
        self.pieces.buckets().next().expect("it was made with one")
    }

    pub(super) fn block(mut self) -> Result<Status, Denied> {
        loop {
            let paid = self.pieces.pay(self.pieces.size(self.left), self.left);
            if let Some(answer) = self.note(paid) {
                return answer;
            }
        }
    }

    /// The status says how long all its pieces have waited.
    #[cfg(feature = "_async")]
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Status, Denied>> {
        loop {
            let Self { left, tries_whole, .. } = *self;
            let size = |pieces: &Pieces<B>| if tries_whole { left } else { pieces.size(left) };
            let paid = ready!(self.pieces.poll_pay(context, size, left));
            self.tries_whole = false;
            if let Some(answer) = self.note(paid) {
                return Poll::Ready(answer);
            }
        }
    }

    /// Gives up its place, and gives back what has not refilled of the pieces so far.
    pub(crate) fn cancel(&mut self) {
        self.pieces.leave();
        for receipt in std::mem::take(&mut self.receipts) {
            self.bucket().give(Operation::Undo { receipt, most: u64::MAX });
        }
    }

    /// Takes note of one piece, and gives the answer if that was the last.
    fn note(&mut self, paid: Result<u64, Refused>) -> Option<Result<Status, Denied>> {
        match paid {
            Ok(size) => self.left -= size,
            Err(refused) => {
                self.cancel();
                return Some(Err(refused.denied));
            }
        }
        let (status, receipt) = self.pieces.last_piece().expect("the piece has passed");
        if self.left == 0 {
            self.receipts.clear();
            return Some(Ok(Status { waited: nanos(self.pieces.waited()), ..status }));
        }
        if self.receipts.len() == self.receipts.capacity() {
            let level = self.bucket().look().level;
            self.receipts.retain(|receipt| level.unrefilled(*receipt) > 0);
        }
        self.receipts.push(receipt);
        None
    }
}

impl<B: BucketAccess> Drop for LongTake<B> {
    fn drop(&mut self) {
        self.cancel();
    }
}
