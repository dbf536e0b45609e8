//! A change of quota, which keeps what was used.
//!
//! Afterwards a bucket has the new burst less what it has used. If that is too little, a steady rate or a
//! total keeps the tokens that it had, cut to the new burst, and a window has none. Whatever the new word cannot
//! show or would refill too soon goes to the bucket's [`Past`].
//!
//! `src/redis/lua/past.lua` takes the same steps, and `tests/support/model.rs` holds both to the rule.

use super::fine::{Fine, fine, whole};
use super::history::History;
use super::level::Level;
use super::past::{Budget, FOR_EVER, Hidden, Past, refill_time};
use super::scale::Scale;
use super::terms::{Contents, Terms};
use crate::quota::Quota;

/// A quota that some use was taken under, and how long that use lasts.
#[derive(Clone, Copy)]
pub(super) struct UseSource {
    pub(super) quota: Quota,
    pub(super) lasts: u64,
}

/// The bucket that a change starts from.
struct Leaving {
    quota: Quota,
    level: Level,
    history: Option<History>,
    hidden: Option<Hidden>,
    /// Its use: what the word shows, and what it cannot.
    owed: Fine,
    /// The part of that which is from charges past the burst.
    debt: Fine,
    /// As in its [`Past`], but no more than a total in force lacks.
    unstocked: Fine,
}

impl Terms {
    /// Moves a bucket from these terms to the [`next`](Self::next) ones. `dated` gives a calendar's scale
    /// the date.
    pub(crate) fn change(
        &self,
        contents: Contents,
        to: &Self,
        dated: impl FnOnce(Scale) -> Scale,
    ) -> Contents {
        let Self { counted: quota, scale, .. } = self.next(to);
        let full = Level::full(dated(scale), contents.level.elapsed);
        if quota == self.counted {
            return Contents { level: full.owing(contents.level.missing() as i64), ..contents };
        }
        let old = Leaving::new(self, &contents);
        let budget = contents.past.budget.map(|budget| old.with_later_takes(*budget));
        let resumed = budget.filter(|budget| budget.quota.has_windows_of(quota));
        let used = old.owed + if quota.is_total() { old.unstocked } else { 0 };
        let used = resumed.map_or(used, |budget| budget.used.max(used - budget.excused));

        let burst = fine(quota.burst);
        let tokens = old.tokens_under(quota, used, budget, resumed);
        // A steady rate's unit is a nanosecond, and no token may be late. Other quotas round the other way.
        let exact = burst - tokens.max(-burst);
        let rounding = if quota.is_steady() { scale.fine(1) - 1 } else { 0 };
        let mut level = full.owing(scale.units(exact - rounding) as i64);
        if level.is_sliding() && quota.has_windows_of(old.quota) {
            // A ring can hold more than its burst, and so keeps the time of every take.
            level.owed = level.owed.max(old.level.owed);
        }
        let earlier = resumed.map_or(old.history, |budget| budget.history);
        let history = level.is_sliding().then(|| History::for_level(&level, earlier.as_ref()));

        let shown = level.shown().max(exact);
        let unshown = (used - shown).max(0);
        let excess = unshown + (shown - burst).max(0) - (-tokens).max(0);
        let hides_use = unshown > 0 || (level.is_sliding() && excess >= fine(1));
        let source =
            match resumed.map(|it| (it.used, UseSource { quota: it.quota, lasts: it.lasts })) {
                Some((its_use, source)) if its_use == used => Some(source),
                Some((its_use, source)) if its_use > shown => {
                    Some(source.or_longer(old.longest_source()))
                }
                _ => old.longest_source(),
            };
        let hidden = source.filter(|_| hides_use).map(|it| it.hide(&level, unshown, excess));

        let owed = shown + unshown;
        let without_stock = (owed - used) / fine(1) * fine(1);
        let unstocked =
            if quota.is_total() && used > 0 { old.unstocked + without_stock } else { 0 };
        let gained_by_change = (owed - unstocked - old.owed).max(0);
        let budget = old.budget_to_keep(quota, budget, resumed.is_some()).map(|budget| {
            let excused = budget.excused + gained_by_change;
            Budget { carried: level.shown(), excused, ..budget }
        });
        let matters = |it: &Budget| it.lasts > 0 || (it.excused >= fine(1) && it.carried > 0);
        let budget = budget.filter(matters).map(Box::new);
        let remembers_total = budget.as_ref().is_some_and(|it| it.quota.is_total() && it.lasts > 0);
        let unstocked = if remembers_total { old.unstocked } else { unstocked };
        Contents { level, history, gate: contents.gate, past: Past { hidden, budget, unstocked } }
    }
}

impl UseSource {
    /// Use of this source that a word at `level` cannot show.
    pub(super) fn hide(self, level: &Level, tokens: Fine, excess: Fine) -> Hidden {
        // A total never ends, but what it used is not owed to the next window of another quota. Takes that a
        // budget has counted since its own window ended belong to the present one too.
        let lasts =
            if matches!(self.lasts, 0 | FOR_EVER) { level.window_lasts() } else { self.lasts };
        Hidden::new(self.quota, lasts, tokens, excess)
    }

    /// Of two, the one that lasts longer. Of two totals it is the larger.
    pub(super) fn or_longer(self, other: Option<Self>) -> Self {
        let rank = |source: &Self| (source.lasts, source.quota.burst);
        other.filter(|other| rank(other) > rank(&self)).unwrap_or(self)
    }
}

impl Leaving {
    fn new(terms: &Terms, Contents { level, history, past, .. }: &Contents) -> Self {
        let quota = terms.counted;
        let hidden = past.hidden;
        let unshown = past.hidden_tokens(quota);
        let beyond_burst = unshown + (level.shown() - fine(quota.burst)).max(0);
        let excess = hidden.map_or(0, |hidden| hidden.excess);
        // Only a ring shows use beyond its burst that is not debt.
        let debt =
            (beyond_burst - if level.is_sliding() { excess } else { excess.min(unshown) }).max(0);
        let hidden = hidden.filter(|hidden| unshown > 0 || !hidden.quota.is_steady());
        let lacking = terms.owed(level, past);
        let unstocked = if quota.is_total() { past.unstocked.min(lacking) } else { past.unstocked };
        let owed = if quota.is_total() { lacking - unstocked } else { lacking };
        Self { quota, level: *level, history: *history, hidden, owed, unstocked, debt }
    }

    /// A budget, with the takes since the last change that have not refilled, less any refunds. They stop at its
    /// burst.
    fn with_later_takes(&self, mut budget: Budget) -> Budget {
        let room = (fine(budget.quota.burst) - budget.used).max(0);
        budget.add((self.level.shown() - budget.carried).min(room), 0);
        // What it excused is in the use that was carried over, and goes as that refills.
        budget.excused =
            budget.excused.min(budget.carried + self.hidden.map_or(0, |it| it.tokens(self.quota)));
        budget
    }

    /// The tokens that the bucket has under a new quota, before any debt is cut to the burst.
    fn tokens_under(
        &self,
        quota: Quota,
        used: Fine,
        budget: Option<Budget>,
        resumed: Option<Budget>,
    ) -> Fine {
        let debt = self.debt.max(resumed.map_or(0, |budget| budget.debt.min(budget.used)));
        let left = match resumed {
            Some(budget) => fine(budget.quota.burst) - used,
            None => fine(self.quota.burst) - self.level.shown(),
        };
        let kept = (left.max(0) - debt).min(if quota.is_window() { 0 } else { fine(quota.burst) });
        let mut burst = quota.burst;
        if quota.is_total() && used > 0 {
            // It gains no stock from a higher count than it has had.
            let earlier =
                [Some(self.quota), self.hidden.map(|it| it.quota), budget.map(|it| it.quota)];
            let totals = earlier.into_iter().flatten().filter(|quota| quota.is_total());
            let other = self.quota.burst.max(self.hidden.map_or(0, |it| it.quota.burst));
            burst = burst.min(totals.map(|total| total.burst).max().unwrap_or(other));
        }
        // A steady rate soon makes up for stock that a total lacked, so the change itself need not.
        let unstocked = if quota.is_steady() && self.quota.is_total() { self.unstocked } else { 0 };
        (fine(burst) - used - unstocked).max(kept)
    }

    /// The quota in force, and how long what its word shows would have lasted.
    fn source(&self) -> UseSource {
        let lasts = match self.history {
            Some(history) => history.lasts(),
            None if self.quota.is_steady() => refill_time(self.quota, self.level.shown()),
            None => self.level.window_lasts(),
        };
        UseSource { quota: self.quota, lasts }
    }

    fn longest_source(&self) -> Option<UseSource> {
        let hidden =
            self.hidden.map(|it| UseSource { quota: it.quota, lasts: it.lasts(self.quota) });
        if self.level.shown() > 0 { Some(self.source().or_longer(hidden)) } else { hidden }
    }

    /// The budget that the bucket remembers under a new quota. Of two, it is the one that ends last.
    fn budget_to_keep(
        &self,
        to: Quota,
        budget: Option<Budget>,
        is_resumed: bool,
    ) -> Option<Budget> {
        let earlier = budget.filter(|budget| !is_resumed && budget.lasts > 0);
        if self.quota.is_steady() || self.quota.has_windows_of(to) {
            return earlier;
        }
        let own = self.hidden.filter(|hidden| hidden.quota.has_windows_of(self.quota));
        let used = self.level.shown() + own.map_or(0, |hidden| hidden.tokens);
        let history = self.history.map(|history| {
            History::for_level(&self.level.owing(whole(used) as i64), Some(&history))
        });
        let lasts = history.map_or(self.level.window_lasts(), |history| history.lasts());
        let left = Budget {
            quota: own
                .map(|it| it.quota)
                .filter(|it| it.burst > self.quota.burst)
                .unwrap_or(self.quota),
            lasts: if used > 0 { lasts } else { 0 },
            used: history.map_or(used, |history| fine(history.total())),
            debt: self.debt,
            history,
            carried: 0,
            excused: 0,
        };
        earlier.filter(|earlier| earlier.lasts >= left.lasts).or(Some(left))
    }
}
