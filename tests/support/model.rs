//! One bucket in exact rationals, with every shape and operation. It has no word, no units and no locks.
//!
//! Times are microseconds since 1970. An amount is a number of tokens over the denominator `ONE`, which every
//! period divides.

use jiff::{Timestamp, ToSpan, tz::TimeZone};

pub const SECOND: i128 = 1_000_000;
pub const DAY: i128 = 86_400 * SECOND;
pub const ONE: i128 = DAY * 7 * 31;
pub const NEVER: i128 = i128::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Steady,
    Fixed,
    Sliding,
    /// A day, or a month from this day. Either opens so many minutes after midnight.
    Calendar {
        day: i8,
        minutes: i64,
    },
    Total,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub shape: Shape,
    pub count: i128,
    pub period: i128,
    pub burst: i128,
}

impl Plan {
    fn is_lumped(self) -> bool {
        matches!(self.shape, Shape::Fixed | Shape::Calendar { .. })
    }

    fn is_window(self) -> bool {
        self.is_lumped() || self.shape == Shape::Sliding
    }

    fn has_shape_of(self, other: Self) -> bool {
        std::mem::discriminant(&self.shape) == std::mem::discriminant(&other.shape)
    }

    fn has_windows_of(self, other: Self) -> bool {
        self.shape != Shape::Steady && (self.shape, self.period) == (other.shape, other.period)
    }

    fn full(self) -> i128 {
        self.burst * ONE
    }

    fn evenly(self, time: i128) -> i128 {
        self.count * time * (ONE / self.period)
    }

    /// The start of the window or slice that holds a time, and when what is taken in it stops counting.
    fn window(self, at: i128) -> (i128, i128) {
        let aligned =
            |length: i128, offset: i128| (at - offset).div_euclid(length) * length + offset;
        match self.shape {
            Shape::Steady | Shape::Total => (0, NEVER),
            Shape::Fixed => (aligned(self.period, 0), aligned(self.period, 0) + self.period),
            Shape::Sliding => {
                let start = aligned(self.period / 20, 0);
                (start, start + self.period / 20 * 21)
            }
            Shape::Calendar { minutes, .. } if self.period == DAY => {
                let start = aligned(DAY, i128::from(minutes) * 60 * SECOND);
                (start, start + DAY)
            }
            Shape::Calendar { day, minutes } => {
                let today = Timestamp::from_microsecond(at as i64).unwrap().to_zoned(TimeZone::UTC);
                let edges = [-1, 0, 1].map(|months| {
                    let month = today.date().first_of_month() + months.months();
                    let date = month + (day.min(month.days_in_month()) - 1).days();
                    let edge =
                        date.to_zoned(TimeZone::UTC).unwrap().timestamp() + minutes.minutes();
                    i128::from(edge.as_microsecond())
                });
                if at < edges[1] { (edges[0], edges[1]) } else { (edges[1], edges[2]) }
            }
        }
    }
}

/// Use under one plan. A sliding window also keeps when each part of it was taken.
#[derive(Clone, Debug)]
struct Use {
    plan: Plan,
    amount: i128,
    takes: Vec<(i128, i128)>,
}

impl Use {
    /// The latest `amount` of this use, under another plan. What has no time counts as taken now.
    fn under(&self, plan: Plan, amount: i128, now: i128) -> Self {
        let mut new = Self { plan, amount: 0, takes: Vec::new() };
        for &(at, taken) in self.takes.iter().rev().filter(|_| plan.shape == Shape::Sliding) {
            let last_instant = self.plan.window(at).0 + self.plan.period / 20 - 1;
            new.add(taken.min(amount - new.amount), last_instant.clamp(now - plan.period, now));
        }
        new.add(amount - new.amount, now);
        new
    }

    fn add(&mut self, amount: i128, at: i128) {
        self.amount += amount;
        if self.plan.shape == Shape::Sliding && amount > 0 {
            self.takes.push((self.plan.window(at).0, amount));
            self.takes.sort_unstable();
        }
    }

    /// Takes out up to `amount` of what was taken by a time, and says how much that was.
    fn remove(&mut self, mut amount: i128, by: i128) -> i128 {
        amount = amount.min(self.amount);
        if self.plan.shape == Shape::Sliding {
            let mut rest = amount;
            for (_, taken) in self.takes.iter_mut().rev().filter(|(at, _)| *at <= by) {
                let part = rest.min(*taken);
                (*taken, rest) = (*taken - part, rest - part);
            }
            self.takes.retain(|(_, taken)| *taken > 0);
            amount -= rest;
        }
        self.amount -= amount;
        amount
    }

    /// What the plan brings between two times.
    fn gain(&self, from: i128, to: i128) -> i128 {
        let plan = self.plan;
        if plan.is_lumped() && plan.period <= DAY {
            (plan.window(to).0 - plan.window(from).0) / plan.period * plan.count * ONE
        } else if plan.is_lumped() {
            let edges = std::iter::successors(Some(from), |at| Some(plan.window(*at).1));
            edges.skip(1).take_while(|edge| *edge <= to).count() as i128 * plan.count * ONE
        } else if plan.shape == Shape::Sliding {
            self.takes.iter().filter(|(at, _)| plan.window(*at).1 <= to).map(|it| it.1).sum()
        } else {
            plan.evenly(to - from)
        }
    }

    /// Refills it, and says by how much.
    fn refill(&mut self, from: i128, to: i128) -> i128 {
        let got = self.gain(from, to).min(self.amount);
        self.amount -= got;
        self.takes.retain(|(at, _)| self.plan.window(*at).1 > to);
        got
    }

    /// When its window ends, or for a steady rate when it is gone.
    fn ends(&self, now: i128) -> i128 {
        match self.plan.shape {
            Shape::Steady => now + (self.amount + self.plan.evenly(1) - 1) / self.plan.evenly(1),
            Shape::Sliding => self.takes.last().map_or(now, |(at, _)| self.plan.window(*at).1),
            _ => self.plan.window(now).1,
        }
    }
}

/// Use that the burst in force cannot show.
#[derive(Clone, Debug)]
struct Hidden {
    plan: Plan,
    ends: i128,
    amount: i128,
    at_shared_rate: i128,
    not_debt: i128,
}

/// A window or a total that the bucket has left.
#[derive(Clone, Debug)]
struct Budget {
    used: Use,
    ends: i128,
    debt: i128,
    carried: i128,
    excused: i128,
}

impl Budget {
    fn add(&mut self, amount: i128, at: i128, now: i128) {
        let is_sliding = self.used.plan.shape == Shape::Sliding;
        let amount = if is_sliding { whole(amount) * ONE } else { amount };
        self.used.add(amount.max(0), at);
        self.used.remove((-amount).max(0), at);
        self.ends = if is_sliding { self.ends.max(self.used.ends(now)) } else { self.ends };
    }
}

#[derive(Clone, Debug)]
pub struct Bucket {
    pub now: i128,
    pub pause_end: i128,
    shown: Use,
    hidden: Option<Hidden>,
    budget: Option<Budget>,
    unstocked: i128,
}

/// What one request has paid.
#[derive(Debug)]
pub struct Bill {
    cost: i128,
    overpaid: i128,
    refunded_to_budget: i128,
    /// The plan, the time and the tokens of each payment.
    parts: Vec<(Plan, i128, i128)>,
}

impl Bill {
    pub fn new(bucket: &Bucket, cost: i128) -> Self {
        Self {
            cost,
            overpaid: 0,
            refunded_to_budget: 0,
            parts: vec![(bucket.plan(), bucket.now, cost)],
        }
    }
}

/// Rounded up.
fn whole(amount: i128) -> i128 {
    -(-amount).div_euclid(ONE)
}

impl Bucket {
    pub fn new(plan: Plan, now: i128) -> Self {
        let shown = Use { plan, amount: 0, takes: Vec::new() };
        Self { now, pause_end: 0, shown, hidden: None, budget: None, unstocked: 0 }
    }

    pub fn plan(&self) -> Plan {
        self.shown.plan
    }

    /// Whole tokens, which in debt are negative.
    pub fn left(&self) -> i128 {
        self.plan().burst - whole(self.shown.amount)
    }

    pub fn is_as_new(&self) -> bool {
        self.shown.amount + self.unstocked == 0 && self.hidden.is_none() && self.budget.is_none()
    }

    pub fn until_full(&self) -> i128 {
        let (plan, mut full_at) = (self.plan(), self.shown.ends(self.now));
        for _ in
            1..if plan.is_lumped() { (whole(self.shown.amount) - 1) / plan.count + 1 } else { 0 }
        {
            full_at = plan.window(full_at).1;
        }
        let full_at = if self.shown.amount == 0 { self.now } else { full_at };
        if full_at == NEVER { NEVER } else { full_at.max(self.pause_end) - self.now }
    }

    fn hidden_amount(&self) -> i128 {
        let lump = if self.plan().is_window() { self.plan().full() } else { 0 };
        self.hidden.as_ref().map_or(0, |it| it.amount.max(it.at_shared_rate - lump))
    }

    pub fn wait(&mut self, time: i128) {
        let (from, to) = (self.now, self.now + time);
        let gain = self.shown.gain(from, to);
        let got = self.shown.refill(from, to);
        self.now = to;
        self.fade(time, gain, got);
    }

    fn fade(&mut self, time: i128, gain: i128, got: i128) {
        let (now, in_force) = (self.now, self.plan());
        self.hidden.take_if(|it| {
            if it.plan.shape != Shape::Steady {
                return it.ends <= now;
            }
            it.amount = (it.amount - it.plan.evenly(time)).max(0);
            it.at_shared_rate += got - it.plan.evenly(time).max(in_force.evenly(time));
            it.amount.max(it.at_shared_rate) <= 0
        });
        self.budget.take_if(|it| {
            it.excused += match it.used.plan.shape {
                Shape::Sliding => it.used.refill(now - time, now),
                _ if it.ends <= now => std::mem::take(&mut it.used.amount),
                _ => 0,
            };
            it.carried = (it.carried - gain).max(0);
            it.ends <= now && it.carried == 0
        });
    }

    /// Takes as many of `n` as leave so many bursts of debt at most.
    pub fn take_up_to(&mut self, n: i128, debt: i128) -> i128 {
        let n = n.min(self.left() + debt * self.plan().burst).max(0);
        self.shown.add(n * ONE, self.now);
        n
    }

    /// Gives back up to `n` tokens that were taken by a time, and says how much that was.
    pub fn refund(&mut self, n: i128, by: i128) -> i128 {
        let given = self.shown.remove(n * ONE, by);
        if self.plan().shape == Shape::Sliding {
            self.fade(0, given, given);
        }
        given
    }

    /// Of a plan's use that lasts until a time and the hidden use, the one that lasts longer.
    fn longer(&self, source: Option<(Plan, i128)>) -> Option<(Plan, i128)> {
        let hidden = self.hidden.as_ref().and_then(|it| match it.plan.shape {
            Shape::Steady if self.hidden_amount() == 0 => None,
            Shape::Steady => Some((
                it.plan,
                Use { plan: it.plan, amount: self.hidden_amount(), takes: vec![] }.ends(self.now),
            )),
            _ => Some((it.plan, it.ends)),
        });
        hidden.into_iter().chain(source).max_by_key(|(plan, ends)| (*ends, plan.burst))
    }

    fn hide(&mut self, (plan, ends): (Plan, i128), amount: i128, not_debt: i128) {
        let ends =
            if ends == NEVER || ends <= self.now { self.plan().window(self.now).1 } else { ends };
        let at_shared_rate = if plan.shape == Shape::Steady { amount } else { 0 };
        self.hidden = Some(Hidden { plan, ends, amount, at_shared_rate, not_debt });
    }

    pub fn change(&mut self, to: Plan) {
        let (from, now, shown, hidden) =
            (self.plan(), self.now, self.shown.amount, self.hidden_amount());
        if from == to {
            return;
        }
        let is_total = |plan: &Plan| plan.shape == Shape::Total;
        let unstocked = self.unstocked.min(if is_total(&from) { shown + hidden } else { NEVER });
        let owed = shown + hidden - if is_total(&from) { unstocked } else { 0 };
        let not_debt = self.hidden.as_ref().map_or(0, |it| it.not_debt);
        let not_debt = if from.shape == Shape::Sliding { not_debt } else { not_debt.min(hidden) };
        let debt = (hidden + (shown - from.full()).max(0) - not_debt).max(0);

        // The budget that is remembered counts the takes since, and all its use counts if it is back.
        let mut budget = self.budget.take();
        if let Some(it) = &mut budget {
            it.add(
                (shown - it.carried).min((it.used.plan.full() - it.used.amount).max(0)),
                now,
                now,
            );
            it.excused = it.excused.min(it.carried + hidden);
        }
        let earlier = [
            Some(from),
            self.hidden.as_ref().map(|it| it.plan),
            budget.as_ref().map(|it| it.used.plan),
        ];
        let resumed = budget.take_if(|it| it.used.plan.has_windows_of(to));
        let used = owed + if is_total(&to) { unstocked } else { 0 };
        let used = resumed.as_ref().map_or(used, |it| it.used.amount.max(used - it.excused));

        // What is left: the burst less that use, or else the tokens that it had.
        let had = resumed.as_ref().map_or(from.full() - shown, |it| it.used.plan.full() - used);
        let kept =
            had.max(0) - debt.max(resumed.as_ref().map_or(0, |it| it.debt.min(it.used.amount)));
        let stock = earlier.into_iter().flatten().filter(is_total).map(Plan::full).max();
        let burst = from.full().max(earlier[1].map_or(0, Plan::full));
        let fresh = match to.shape {
            Shape::Total if used > 0 => to.full().min(stock.unwrap_or(burst)) - used,
            Shape::Steady if is_total(&from) => to.full() - used - unstocked,
            _ => to.full() - used,
        };
        let tokens = fresh.max(kept.min(if to.is_window() { 0 } else { to.full() }));
        let mut new_shown = to.full() - tokens.max(-to.full());
        new_shown = if to.is_window() { whole(new_shown) * ONE } else { new_shown };
        if to.shape == Shape::Sliding && to.has_windows_of(from) {
            new_shown = new_shown.max(shown);
        }

        // Of the plan that it leaves and the one that it remembered, it keeps the one that ends last.
        budget.take_if(|it| it.ends <= now);
        if from.shape != Shape::Steady && !from.has_windows_of(to) {
            let own = self.hidden.as_ref().filter(|it| it.plan.has_windows_of(from));
            let amount = shown + own.map_or(0, |it| it.amount);
            let amount = if from.shape == Shape::Sliding { whole(amount) * ONE } else { amount };
            let plan = own.map(|it| it.plan).filter(|it| it.burst > from.burst).unwrap_or(from);
            let used = self.shown.under(plan, amount, now);
            let ends = if amount > 0 { used.ends(now) } else { now };
            if budget.as_ref().is_none_or(|it| it.ends < ends) {
                budget = Some(Budget { used, ends, debt, carried: 0, excused: 0 });
            }
        }
        let leaving = self.longer((shown > 0).then(|| (from, self.shown.ends(now))));
        let leaving = leaving.filter(|_| resumed.as_ref().is_none_or(|it| it.used.amount < used));
        let resuming =
            resumed.as_ref().filter(|it| it.used.amount > new_shown || leaving.is_none());
        let sources = leaving.into_iter().chain(resuming.map(|it| (it.used.plan, it.ends)));
        let source = sources.max_by_key(|(plan, ends)| (*ends, plan.burst));
        self.shown = resumed.as_ref().map_or(&self.shown, |it| &it.used).under(to, new_shown, now);
        self.hidden = None;
        let hidden = (used - new_shown).max(0);
        let not_debt = hidden + (new_shown - to.full()).max(0) + tokens.min(0);
        if let Some(source) =
            source.filter(|_| hidden > 0 || (to.shape == Shape::Sliding && not_debt >= ONE))
        {
            self.hide(source, hidden, not_debt);
        }
        self.unstocked = if is_total(&to) && used > 0 {
            unstocked + (new_shown + hidden - used) / ONE * ONE
        } else {
            0
        };
        if let Some(it) = &mut budget {
            it.carried = new_shown;
            it.excused += (new_shown + hidden - self.unstocked - owed).max(0);
            self.unstocked = if it.ends == NEVER { unstocked } else { self.unstocked };
        }
        self.budget = budget.filter(|it| it.ends > now || (it.excused >= ONE && it.carried > 0));
    }

    /// Makes `cost` what a request pays. A store that `drops_full_buckets` puts one on the plan that it last paid under.
    pub fn settle(&mut self, bill: &mut Bill, cost: i128, drops_full_buckets: bool) {
        if cost != bill.cost && bill.overpaid < 0 {
            (bill.cost, bill.overpaid) = (bill.cost + bill.overpaid, 0);
        }
        loop {
            let covered = (cost - bill.cost).clamp(0, bill.overpaid.max(0));
            (bill.overpaid, bill.cost) = (bill.overpaid - covered, bill.cost + covered);
            while cost < bill.cost && bill.parts.len() > 1 && bill.parts.last().unwrap().2 == 0 {
                bill.parts.pop();
            }
            let part = bill.parts.last_mut().unwrap();
            part.2 += covered;
            let n = (cost - bill.cost).max(-part.2);
            if n == 0 {
                (bill.overpaid, bill.cost) = (bill.overpaid + bill.cost - cost, cost);
                return;
            }
            if drops_full_buckets && self.is_as_new() {
                self.change(part.0);
            }
            let paid = self.step(bill, n);
            (bill.cost, bill.overpaid) = (bill.cost + n, bill.overpaid + paid - n);
            bill.parts.last_mut().unwrap().2 += if n < 0 { n } else { paid };
        }
    }

    /// Charges `n` tokens on top of a bill's last part, or refunds them if negative. It says how many it could.
    fn step(&mut self, bill: &mut Bill, n: i128) -> i128 {
        let ((home, at, _), plan, now) = (*bill.parts.last().unwrap(), self.plan(), self.now);
        let ends = home.window(at).1;
        let by = if home.shape == Shape::Sliding { now.min(ends - home.period - 1) } else { at };
        let counts = now < ends && home.has_shape_of(plan) && now < plan.window(by).1;
        let is_remembered =
            |it: &Budget| now < ends.min(it.ends) && it.used.plan.has_windows_of(home);
        let is_remembered = self.budget.as_ref().is_some_and(is_remembered);
        if n < 0 {
            let (mut given, mut exact) = (0, 0);
            let hidden = self.hidden.as_ref().map(|it| it.plan).filter(|_| counts);
            if plan.is_lumped() && hidden.is_some_and(|it| it.has_windows_of(plan)) {
                given = self.forgive_hidden(-n);
            }
            if counts {
                exact = self.refund(-n - given, by);
                given += whole(exact);
            }
            if hidden.is_some_and(|it| it.has_shape_of(plan)) {
                given += self.forgive_hidden(-n - given);
            }
            let Some(budget) = self.budget.as_mut().filter(|_| is_remembered) else {
                return -given;
            };
            let before = budget.used.amount;
            budget.add(n * ONE, at, now);
            let forgiven = before - budget.used.amount;
            budget.carried =
                (budget.carried - if plan.shape == Shape::Sliding { 0 } else { exact }).max(0);
            budget.excused += (forgiven - given * ONE).max(0);
            bill.refunded_to_budget += if counts { 0 } else { whole(forgiven) };
            return -given.max(whole(forgiven));
        }
        let again = n.min(bill.refunded_to_budget);
        bill.refunded_to_budget -= again;
        let again = if is_remembered && !counts { again } else { 0 };
        let mut charged = self.take_up_to(n - again, 1);
        let room = |used: i128| whole(2 * home.full() - used).max(0);
        if let Some(budget) = self.budget.as_mut().filter(|_| is_remembered) {
            let paid = n.min(room(budget.used.amount));
            budget.add(paid * ONE, at, now);
            budget.debt = budget.debt.max(budget.used.amount - budget.used.plan.full());
            budget.carried += charged * ONE;
            budget.excused = (budget.excused - again * ONE).max(0);
            return paid.max(charged);
        }
        let rest = (n - charged).min(room(self.shown.amount + self.hidden_amount()));
        if counts && home.burst > plan.burst && rest > 0 {
            let more = Use { plan: home, amount: rest * ONE, takes: Vec::new() };
            let ends = if home.shape == Shape::Steady { more.ends(now) } else { ends };
            let not_debt = self.hidden.as_ref().map_or(0, |it| it.not_debt) + more.amount;
            self.hide(
                self.longer(Some((home, ends))).unwrap(),
                self.hidden_amount() + more.amount,
                not_debt,
            );
            charged += rest;
        }
        if !counts || plan.window(by) != plan.window(now) {
            bill.parts.push((plan, now, 0));
        }
        charged
    }

    fn forgive_hidden(&mut self, n: i128) -> i128 {
        let n = n.min(whole(self.hidden_amount()));
        if let Some(it) = self.hidden.as_mut().filter(|_| n > 0) {
            (it.amount, it.at_shared_rate) =
                ((it.amount - n * ONE).max(0), it.at_shared_rate - n * ONE);
            let amount = self.hidden_amount();
            self.hidden.take_if(|it| {
                it.not_debt = it.not_debt.min(amount);
                amount == 0
            });
        }
        n
    }
}
