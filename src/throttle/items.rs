//! Paying for the items of a stream or a sink.

use super::handle::Handle;
use crate::bucket::Denied;
use crate::limiter::acquire::take_unless_in_line;
use crate::limiter::long_take::LongTake;
use crate::wait::{Patience, must_yield};
use std::task::{Context, Poll, ready};
use std::time::Duration;

type CostOf<T> = Box<dyn Fn(&T) -> u64 + Send + Sync>;

pub(super) struct Items<T> {
    /// The item that has yet to be paid for.
    pub(super) in_hand: Option<T>,
    /// With none, each costs one token.
    pub(super) cost_of: Option<CostOf<T>>,
    take: LongTake<Handle>,
    is_paying: bool,
}

impl<T> Items<T> {
    pub(super) fn new(limiter: Handle, patience: fn(&Handle) -> Patience) -> Self {
        Self {
            in_hand: None,
            cost_of: None,
            take: LongTake::new(limiter, patience),
            is_paying: false,
        }
    }

    pub(super) fn limiter(&self) -> &Handle {
        self.take.bucket()
    }

    pub(super) fn waited(&self) -> Duration {
        self.take.pieces.waited()
    }

    /// Gives the item in hand once it is paid for. One that is refused stays in hand.
    pub(super) fn poll_pay(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<T>, Denied>> {
        let Some(item) = &self.in_hand else { return Poll::Ready(Ok(None)) };
        if !self.is_paying {
            let cost = self.cost_of.as_ref().map_or(1, |cost_of| cost_of(item));
            if !must_yield(context) && take_unless_in_line(self.limiter(), cost).is_some() {
                return Poll::Ready(Ok(self.in_hand.take()));
            }
            self.take.start_whole(cost);
            self.is_paying = true;
        }
        let answer = ready!(self.take.poll(context));
        self.is_paying = false;
        Poll::Ready(answer.map(|_| self.in_hand.take()))
    }

    /// Gives up its place in line, and whatever it has paid of the item in hand.
    pub(super) fn stop_paying(&mut self) {
        self.take.cancel();
        self.is_paying = false;
    }
}
