//! Whose turn it is, and whose tokens are held.
//!
//! - **The first waiter has the turn.** Its tokens are held, so that takers outside the line cannot
//!   starve it.
//! - **A waiter that misses its turn** by [`LEEWAY`] is marked absent, and the turn moves on. It
//!   keeps its place for when it is polled again.
//! - **One absent waiter keeps its share,** and may take what has faded of it as debt. So a large take
//!   that is always late still passes. It is only one, so that late waiters cannot pass together.

use super::queue::{Queue, Ticket};
use crate::bucket::{Hold, Level, Outlook, Share};

/// How late a waiter may be, in nanoseconds. It keeps its turn for this long, and it may use what
/// overflowed from the bucket in this long. Timers fire about a millisecond late, which would
/// otherwise cap the rate of any quota with a small burst.
pub(super) const LEEWAY: u64 = 5_000_000;

#[derive(Default)]
pub(super) struct Turns {
    pub(super) current: Option<Turn>,
    /// The missed turn whose waiter keeps its share.
    pub(super) late: Option<Turn>,
}

#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) ticket: Ticket,
    /// The time at which its tokens are there, or would be if those ahead had been polled.
    pub(super) due: u64,
    /// The time at which the line gave it this turn. Nothing was held for it before then.
    pub(super) given: u64,
}

impl Turn {
    fn missed_at(&self, queue: &Queue) -> u64 {
        self.due.max(queue.place(self.ticket).alarm).saturating_add(LEEWAY)
    }

    /// It begins to fade so many nanoseconds after it is due.
    fn share(&self, grace: u64, queue: &Queue, outlook: &Outlook) -> Share {
        let tokens = queue.place(self.ticket).n;
        let due = self.due.max(self.given);
        Share { tokens, due, lapse: outlook.back_by(due.saturating_add(grace), tokens) }
    }
}

impl Turns {
    pub(super) fn hold(&self, queue: &Queue, outlook: &Outlook) -> Hold {
        let late = self.late.map(|turn| turn.share(0, queue, outlook));
        let first = self.current.map(|turn| turn.share(LEEWAY, queue, outlook));
        Hold { late: late.unwrap_or_default(), first: first.unwrap_or_default() }
    }

    /// Moves the turn on if it has been missed, and past any more who have missed theirs ahead of `me`.
    ///
    /// A waiter that comes back leaves alone a turn behind it. That one is no later than itself, and must not
    /// get a share with which to overtake those in between.
    pub(super) fn pass_over_absent(
        &mut self,
        queue: &mut Queue,
        level: &Level,
        me: Option<Ticket>,
    ) {
        if self.current.zip(me).is_some_and(|(turn, me)| me < turn.ticket) {
            return;
        }
        while let Some(turn) = self.current.take_if(|turn| turn.missed_at(queue) <= queue.now) {
            if self.keeps_its_share(queue, &turn) {
                self.late = Some(turn);
            }
            queue.mark_absent(turn.ticket);
            let Some(next) = queue.first() else { return };
            // The next turn began when this one was due, though nobody was there to see it.
            let units = next.n.saturating_mul(level.scale.token);
            let refill_time = level.scale.refill.mean_time_for(units, level.scale.capacity);
            let due = turn.due.saturating_add(refill_time);
            self.current = Some(Turn { ticket: next.ticket, due, given: queue.now });
            if me.is_none_or(|me| me <= next.ticket) {
                return;
            }
        }
    }

    /// Takes away any turn that this waiter has or has missed. Says whether its tokens were held in its absence.
    pub(super) fn end(&mut self, ticket: Ticket) -> bool {
        self.current.take_if(|turn| turn.ticket == ticket);
        self.late.take_if(|turn| turn.ticket == ticket).is_some()
    }

    /// The share is kept by whoever has missed the most turns. A waiter must come back to miss
    /// another, so one that is never polled again cannot keep that from one that is only late.
    fn keeps_its_share(&self, queue: &Queue, turn: &Turn) -> bool {
        let missed = |turn: &Turn| queue.place(turn.ticket).missed_turns;
        self.late.is_none_or(|late| missed(turn) >= missed(&late))
    }
}
