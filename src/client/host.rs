//! All that is known of one host, and what each answer does to it. It has no lock and no clock.
//!
//! A call needs [`Credit`], and a token of the host's *pace*. There is no pace until the host's limit has been met, so a
//! short job goes at once. It is then the published policy or the learnt [`Curve`], whichever is slower.

use super::advice::{Advice, CallsLeft, PublishedRate, SHORTEST_WAIT};
use super::credit::{Credit, Departure, Opening};
use super::curve::{Curve, Spell};
use crate::quota::{MINUTE, SECOND};

/// A host that has had no call for so long is forgotten, and so is a pace that has held no call back.
const MEMORY: u64 = 5 * MINUTE;

/// The pause after a refusal that names none.
const USUAL_PAUSE: u64 = SECOND;

/// While even the first call after each pause is refused, and the host asks for no real wait, the pauses grow
/// to this.
const LONGEST_BACK_OFF: u64 = 30 * SECOND;

/// With no rate to keep, a spell begins afresh after so long a lull or so long a time. Quiet hours say nothing of a limit.
const LULL: u64 = 5 * SECOND;
const LONGEST_FREE_SPELL: u64 = 2 * MINUTE;

/// If a limit takes longer than this to reset, it is enough to count its calls.
const WORTH_WAITING_FOR: u64 = 4 * SECOND;

/// The part of a published rate that is used, since no two clocks run alike.
const OF_POLICY: f64 = 0.995;

pub(super) struct Host {
    pub(super) credit: Credit,
    /// The callers who are in its lines.
    pub(super) waiting: u64,
    last_sent: u64,
    /// The first call of the present spell, and the time at which that began.
    spell_call: u64,
    spell_start: u64,
    /// The most calls that it has said were left.
    most_left: u64,
    pacing: Option<Box<Pacing>>,
}

/// What is kept of a host whose limit has been met.
struct Pacing {
    policy: Option<PublishedRate>,
    curve: Option<Curve>,
    last_spell: Option<Spell>,
    /// When a call last went with no pace, and when one last went as fast as the pace allows.
    last_unpaced: u64,
    last_held: u64,
    /// One call in the longest pause, in calls a second.
    slowest: f64,
}

/// A call that is in flight.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    call: Departure,
    /// Whether it went as soon as the learnt rate allowed, and so puts that rate to the test.
    is_trial: bool,
}

impl Host {
    pub(super) fn new(now: u64) -> Self {
        Self {
            credit: Credit::FIRST,
            waiting: 0,
            last_sent: now,
            spell_call: 0,
            spell_start: now,
            most_left: 0,
            pacing: None,
        }
    }

    /// In calls a second.
    pub(super) fn pace(&self) -> Option<f64> {
        let Pacing { policy, curve, slowest, .. } = self.pacing.as_deref()?;
        let published = policy.map(|policy| OF_POLICY * policy.per_second());
        let rates = published.into_iter().chain(curve.map(|curve| curve.rate()));
        Some(rates.reduce(f64::min)?.max(*slowest))
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.waiting > 0 || self.credit.in_flight() > 0
    }

    /// The time of its last call, or the end of the wait that it has asked for.
    pub(super) fn matters_until(&self, now: u64) -> u64 {
        match self.credit.opening(now) {
            Opening::At(time) => time,
            Opening::Now { .. } => self.last_sent.max(self.credit.paused_until),
        }
    }

    pub(super) fn is_stale(&self, now: u64) -> bool {
        !self.is_in_use() && now.saturating_sub(self.matters_until(now)) > MEMORY
    }

    pub(super) fn send(&mut self, now: u64) -> Sent {
        let gap = now.saturating_sub(std::mem::replace(&mut self.last_sent, now));
        let call = self.credit.send(now);
        let pace = self.pace();
        if pace.is_none()
            && (gap > LULL || now.saturating_sub(self.spell_start) > LONGEST_FREE_SPELL)
        {
            self.spell_call = call.number;
            self.spell_start = now;
        }
        let Some(pacing) = &mut self.pacing else { return Sent { call, is_trial: false } };
        // A timer can be a millisecond late.
        let is_as_fast_as = |rate: f64| gap as f64 <= 1.25 * SECOND as f64 / rate + 1e6;
        let is_trial = pacing.curve.is_some_and(|curve| is_as_fast_as(curve.rate()));
        match pace {
            None => pacing.last_unpaced = now,
            Some(pace) if is_as_fast_as(pace) || call.number == self.spell_call => {
                pacing.last_held = now
            }
            Some(_) => {}
        }
        if now.saturating_sub(pacing.last_held) > MEMORY {
            self.pacing = None;
        }
        Sent { call, is_trial }
    }

    /// A call has ended. There is no advice if it failed or was dropped.
    pub(super) fn end(&mut self, sent: Sent, advice: Option<Advice>, most_pause: u64, now: u64) {
        self.credit.end();
        let Some(advice) = advice.map(|advice| advice.within(most_pause)) else {
            return self.credit.guess(sent.call, false, now);
        };
        if advice.says_to_stop() {
            let pause = self.pause_after(sent.call, &advice, now).min(most_pause);
            self.credit.pause_until(now.saturating_add(pause));
            self.slow_down(sent.call.number, &advice, pause, now);
        } else {
            self.passed(sent, &advice, now);
        }
        if let Some(pacing) = &mut self.pacing {
            pacing.slowest = SECOND as f64 / most_pause as f64;
        }
    }

    fn pause_after(&self, call: Departure, advice: &Advice, now: u64) -> u64 {
        let reset = advice.left.filter(|left| left.calls == 0).map(|left| left.reset);
        let asked = advice.pause.or(reset).unwrap_or(self.credit.spent_for(now).max(USUAL_PAUSE));
        if advice.pause.is_some_and(|pause| pause >= USUAL_PAUSE) {
            return asked;
        }
        let earlier = self.pacing.as_ref().and_then(|it| it.last_spell);
        let so_far = earlier.filter(|_| call.number == self.spell_call).map_or(0, |it| it.pause);
        asked.max((so_far / 4).clamp(SHORTEST_WAIT, LONGEST_BACK_OFF))
    }

    fn passed(&mut self, Sent { call, is_trial }: Sent, advice: &Advice, now: u64) {
        let Advice { left, policy, .. } = *advice;
        self.most_left = self.most_left.max(left.map_or(0, |left| left.calls));
        if let Some(pacing) = self.pacing.as_deref_mut().filter(|_| call.number >= self.spell_call)
        {
            let is_nearly_spent = left.is_some_and(|left| left.calls <= self.most_left / 16)
                && (self.most_left > 0 || policy.is_some());
            pacing.curve =
                pacing.curve.map(|it| if is_trial { it.grown(is_nearly_spent) } else { it });
            pacing.set_policy(policy);
        }
        match left {
            _ if self.credit.is_old_news(call) => {}
            Some(left) if self.is_safe_at_its_pace(&left, now) => self.credit.lift(call),
            Some(left) => self.count(call, left, advice, now),
            None => {
                if policy.is_some() {
                    self.start_pacing(now).set_policy(policy);
                }
                match self.pace().is_some() && !self.credit.is_counted(now) {
                    true => self.credit.lift(call),
                    false => self.credit.guess(call, true, now),
                }
            }
        }
    }

    /// Goes by what is left, and starts to pace the host if that holds calls back.
    fn count(&mut self, call: Departure, left: CallsLeft, advice: &Advice, now: u64) {
        self.credit.count(call, left, now);
        if matches!(self.credit.opening(now), Opening::Now { .. }) {
            return;
        }
        let spell = self.spell_until(call.number, 0, now);
        if advice.policy.is_some() && !is_long_wait(&left) {
            self.start_pacing(now).set_policy(advice.policy);
        } else if left.calls == 0 {
            // This is a refusal that has cost no call.
            self.slow_down(call.number + 1, advice, left.reset, now);
        } else if self.is_roomy(&left) && spell.passed / 2 > self.most_left {
            // The bucket refills within a round trip, so the host could take more than it can ever show.
            self.start_pacing(now).curve.get_or_insert(Curve::first(spell));
        }
    }

    /// A reset of one second may stand for any shorter time, so to wait for it would waste most of a quick limit. There
    /// is no need to if a whole window has gone at the published rate. A learnt rate is safe while there is room.
    fn is_safe_at_its_pace(&self, left: &CallsLeft, now: u64) -> bool {
        match self.pacing.as_deref().filter(|_| left.reset <= SECOND) {
            Some(Pacing { policy: Some(policy), last_unpaced, .. }) => {
                now.saturating_sub(*last_unpaced) >= policy.window
            }
            Some(Pacing { curve: Some(_), .. }) => self.is_roomy(left),
            _ => false,
        }
    }

    /// That is always so if the host never shows more than nothing.
    fn is_roomy(&self, left: &CallsLeft) -> bool {
        left.reset <= SECOND && left.calls >= self.most_left.div_ceil(2)
    }

    /// The present spell, if it ends before the call with this number and after a pause.
    fn spell_until(&self, number: u64, pause: u64, now: u64) -> Spell {
        let length = now.saturating_add(pause).saturating_sub(self.spell_start);
        Spell { passed: number.saturating_sub(self.spell_call), length, pause }
    }

    /// The host would take no call from this number on, until after a pause. That counts once for all that were in
    /// flight.
    fn slow_down(&mut self, number: u64, advice: &Advice, pause: u64, now: u64) {
        let is_turned_away = advice.says_to_stop();
        if number < self.spell_call + u64::from(!is_turned_away) {
            return;
        }
        let spell = self.spell_until(number, pause, now);
        let end = now.saturating_add(pause);
        self.spell_call = self.credit.sent;
        self.spell_start = end;
        let pace = self.pace();
        let pacing = self.start_pacing(now);
        pacing.set_policy(advice.policy.or(pacing.policy));
        pacing.last_held = end;
        let goes_on = pacing.last_spell.filter(|_| spell.passed == 0);
        let spell = goes_on.map_or(spell, |earlier| earlier.paused_for(spell.length));
        pacing.last_spell = Some(spell);
        pacing.curve = match (pace, pacing.curve) {
            _ if advice.left.is_some_and(|left| is_long_wait(&left)) => Some(Curve::gentle(spell)),
            (_, curve) if goes_on.is_some() => Curve::again(curve, spell),
            (Some(pace), Some(curve)) => Some(curve.cut(pace, spell, is_turned_away)),
            (Some(pace), None) => Some(Curve::just_below(pace)),
            (None, _) if advice.policy.is_some() => None,
            (None, _) => Some(Curve::first(spell)),
        };
    }

    fn start_pacing(&mut self, now: u64) -> &mut Pacing {
        let new = Pacing {
            policy: None,
            curve: None,
            last_spell: None,
            last_unpaced: self.last_sent,
            last_held: now,
            slowest: 0.0,
        };
        self.pacing.get_or_insert_with(|| Box::new(new))
    }
}

fn is_long_wait(left: &CallsLeft) -> bool {
    left.calls == 0 && left.reset > WORTH_WAITING_FOR
}

impl Pacing {
    /// What was learnt under one policy says nothing of another.
    fn set_policy(&mut self, policy: Option<PublishedRate>) {
        if self.policy.zip(policy).is_some_and(|(old, new)| old != new) {
            self.curve = None;
        }
        self.policy = policy;
    }
}
