//! A refund or a charge for a request, under whatever quota its bucket is on by then.
//!
//! A refund lowers what was used by all that it names, if the bucket is still under a quota of the same shape
//! and in the same window. A charge always reaches the bucket in force. Both also reach the request's own window
//! or total, if the bucket has left that and remembers it.
//!
//! `src/redis/lua/settle.lua` takes the same steps.

use super::cas;
use super::change::UseSource;
use super::fine::{fine, whole};
use super::layout::{Layout, Tries};
use super::level::Level;
use super::memory::Memory;
use super::operation::Operation;
use super::past::{Budget, Past, refill_time};
use super::step::{Change, Destination, Settled, Stamp, Step};
use super::terms::{Contents, Terms};
use crate::quota::Quota;
use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

/// Applies an operation to a bucket's word as one atomic step, and gives the units that it took or gave back.
pub(crate) type Adjust<'a> = &'a mut dyn FnMut(Operation) -> u64;

/// What a step did to a word.
pub(crate) struct Stepped {
    pub(crate) settled: Settled,
    /// The level that it found.
    pub(crate) level: Level,
    /// The bucket's new memory, if the step changed its past.
    pub(crate) memory: Option<Memory>,
}

impl Layout<'_> {
    /// Takes a step on a word that is under these terms and has this memory. The caller must keep those two from
    /// changing meanwhile, but takers may go on.
    pub(crate) fn settle(
        &self,
        word: &AtomicU64,
        terms: &Terms,
        memory: Option<&Memory>,
        now: impl Fn() -> u64,
        step: Step,
    ) -> Stepped {
        let seen = word.load(Acquire);
        let contents = self.contents(seen, now(), terms, memory);
        let old_past = contents.past.clone();
        let progress = self.progress(seen, &contents.level);

        let level = contents.level;
        let (settled, past) =
            terms.settle(contents, step, &mut |operation| self.adjust(word, &now, &operation));
        let memory = (past != old_past).then(|| Memory::new(past, progress));
        Stepped { settled, level, memory }
    }

    /// An [`Adjust`] for a word that cannot move or change its quota meanwhile, even if it is switched off.
    fn adjust(&self, word: &AtomicU64, now: impl Fn() -> u64, operation: &Operation) -> u64 {
        let layout = Self { is_off: false, ..*self };
        let mut found = None;
        let mut tries = Tries::new(operation, &mut found);
        let step = |seen, _| layout.try_apply((word, seen), now(), &mut tries);
        let (Ok(outcome) | Err(outcome)) = cas::replace(word, step);
        tries.finish();
        outcome.units()
    }
}

impl Terms {
    /// Takes a step on a bucket that has these contents, and gives its new past.
    pub(crate) fn settle(
        &self,
        contents: Contents,
        Step { mut stamp, change }: Step,
        adjust: Adjust<'_>,
    ) -> (Settled, Past) {
        if stamp.issuer == Some(contents.level.issuer()) {
            // A request that was delayed through a reload paid under another quota than it asked for.
            stamp.quota = self.counted;
        }
        match change {
            Change::Refund { n } => self.refund(contents, stamp, n, adjust),
            Change::Charge { n, still_counted } => {
                self.charge(contents, stamp, (n, still_counted), adjust)
            }
        }
    }

    fn refund(
        &self,
        contents: Contents,
        stamp: Stamp,
        n: u64,
        adjust: Adjust<'_>,
    ) -> (Settled, Past) {
        let Contents { level, history, mut past, .. } = contents;
        let quota = self.counted;
        let age = level.age_of(&stamp, quota);
        let mut given = 0;
        let mut from_word = 0;
        if let Some(age) = age {
            let hidden = past.hidden.map(|hidden| hidden.quota);
            // A window that was lowered below its use has nothing left until that is under its burst.
            if quota.is_fixed_window() && hidden.is_some_and(|hidden| hidden.has_windows_of(quota))
            {
                given = past.forgive_hidden(n, quota);
            }
            let rest = (n - given).min(history.map_or(n, |history| history.up_from(age)));
            let position = level.position.wrapping_sub(age);
            from_word = level.scale.fine(adjust(Operation::RefundTo { position, n: rest }));
            given += whole(from_word);
            if hidden.is_some_and(|hidden| hidden.has_shape_of(quota)) {
                given += past.forgive_hidden(n - given, quota);
            }
        }
        let Some(budget) = past.budget_of(&stamp, &level) else {
            return (Settled { tokens: given, destination: Destination::InForce }, past);
        };
        let before = budget.used;
        budget.add(-fine(n.min(whole(before))), level.elapsed.saturating_sub(stamp.time));
        let forgiven = before - budget.used;
        // A ring counts a refund among the tokens that have come back, which lowers this too.
        budget.carried = (budget.carried - if level.is_sliding() { 0 } else { from_word }).max(0);
        budget.excused += (forgiven - fine(given)).max(0);
        let settled = match age {
            Some(_) => {
                Settled { tokens: given.max(whole(forgiven)), destination: Destination::InForce }
            }
            None => Settled { tokens: whole(forgiven), destination: Destination::Remembered },
        };
        (settled, past)
    }

    fn charge(
        &self,
        Contents { level, mut past, .. }: Contents,
        stamp: Stamp,
        (n, still_counted): (u64, u64),
        adjust: Adjust<'_>,
    ) -> (Settled, Past) {
        let quota = self.counted;
        let age = level.age_of(&stamp, quota);
        let is_remembered = past.budget_of(&stamp, &level).is_some();
        let wanted = if is_remembered && age.is_none() { n - still_counted } else { n };
        let charged = level.scale.fine(adjust(Operation::Charge(wanted)));
        let room = |used| whole(fine(2 * stamp.quota.burst) - used);

        if let Some(budget) = past.budget_of(&stamp, &level) {
            let tokens = n.min(room(budget.used));
            budget.add(fine(tokens), level.elapsed.saturating_sub(stamp.time));
            budget.debt = budget.debt.max(budget.used - fine(budget.quota.burst));
            budget.carried += charged;
            budget.excused = (budget.excused - fine(n - wanted)).max(0);
            return (
                Settled {
                    tokens: tokens.max(whole(charged)),
                    destination: Destination::Remembered,
                },
                past,
            );
        }
        let mut tokens = whole(charged);
        if age.is_some() && stamp.quota.burst > quota.burst {
            // The request's own burst has room for more than the lower one in force can show.
            let rest = (n - tokens).min(room(self.owed(&level, &past) + charged));
            past.hide_more(rest, &stamp, &level, quota);
            tokens += rest;
        }
        let later = Stamp::of_word(quota, &level);
        let destination =
            if age == Some(0) { Destination::InForce } else { Destination::Later(later) };
        (Settled { tokens, destination }, past)
    }
}

impl Past {
    /// The budget that counts the tokens of a stamp, if the bucket has left it and its window is still open.
    fn budget_of(&mut self, stamp: &Stamp, now: &Level) -> Option<&mut Budget> {
        let budget = self.budget.as_deref_mut().filter(|_| now.elapsed < stamp.ends)?;
        (budget.quota.has_windows_of(stamp.quota) && budget.lasts > 0).then_some(budget)
    }

    fn hide_more(&mut self, n: u64, stamp: &Stamp, now: &Level, in_force: Quota) {
        if n == 0 {
            return;
        }
        let lasts = match stamp.ends {
            _ if stamp.quota.is_steady() => refill_time(stamp.quota, fine(n)),
            u64::MAX => u64::MAX,
            ends => ends - now.elapsed,
        };
        let earlier =
            self.hidden.map(|it| UseSource { quota: it.quota, lasts: it.lasts(in_force) });
        let source = UseSource { quota: stamp.quota, lasts }.or_longer(earlier);
        let excess = self.hidden.map_or(0, |hidden| hidden.excess) + fine(n);
        self.hidden = Some(source.hide(now, self.hidden_tokens(in_force) + fine(n), excess));
    }
}
