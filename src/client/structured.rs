//! Reading `RateLimit` and `RateLimit-Policy`, which are structured fields.

use super::advice::{Advice, CallsLeft, PublishedRate};
use crate::quota::{MINUTE, SECOND};
use sfv::visitor::{
    EntryVisitor, Ignored, InnerListVisitor, ItemVisitor, ListVisitor, ParameterVisitor,
};
use sfv::{BareItemFromInput, Dictionary, Integer, KeyRef, ListEntry, Parser};
use smallvec::SmallVec;
use std::convert::Infallible;

/// One limit, as an item of either field gives it.
#[derive(Default)]
struct ListedLimit<'a> {
    /// A name, or in an older draft's policy its number of calls.
    item: Option<BareItemFromInput<'a>>,
    remaining: Option<u64>,
    reset: Option<u64>,
    calls: Option<u64>,
    window: Option<u64>,
    /// A policy may count bytes, or calls in flight.
    has_other_unit: bool,
}

/// The lines of one field. Most have one or two items, and then need no allocation.
#[derive(Default)]
pub(super) struct ListedLimits<'a>(SmallVec<[ListedLimit<'a>; 2]>);

/// A server may list several policies, and give the state of only the nearest.
pub(super) fn add_to(advice: &mut Advice, states: &ListedLimits<'_>, policies: &ListedLimits<'_>) {
    let rates = || policies.0.iter().filter_map(ListedLimit::rate);
    // With no name to go by, a state is that of the shortest policy which it fits.
    if let Some(left) = advice.left {
        let fits = |rate: &PublishedRate| {
            left.calls <= rate.calls && left.reset.saturating_sub(SECOND) <= rate.window
        };
        advice.add(Some(left), rates().filter(fits).min_by_key(|rate| rate.window));
    }
    for state in &states.0 {
        let Some(calls) = state.remaining else { continue };
        let policy = policies.0.iter().find(|policy| policy.name() == state.name());
        if policy.is_none_or(|policy| !policy.has_other_unit) {
            advice.add(Some(calls_left(calls, state.reset)), policy.and_then(ListedLimit::rate));
        }
    }
    // To spread a long window evenly would hold up a short job for hours.
    if advice.left.is_none() {
        rates().filter(|rate| rate.window <= MINUTE).for_each(|rate| advice.add(None, Some(rate)));
    }
}

/// An older draft's `RateLimit`, as in `limit=10, remaining=4, reset=1`.
pub(super) fn dictionary_state(text: &str) -> Option<CallsLeft> {
    let members = Parser::new(text).parse::<Dictionary>().ok()?;
    let member = |key| match members.get(key)? {
        ListEntry::Item(item) => count(item.bare_item.as_integer()),
        ListEntry::InnerList(_) => None,
    };
    Some(calls_left(member("remaining")?, member("reset")))
}

fn calls_left(calls: u64, seconds: Option<u64>) -> CallsLeft {
    CallsLeft { calls, reset: seconds.unwrap_or(1).saturating_mul(SECOND) }
}

fn count(integer: Option<Integer>) -> Option<u64> {
    i64::from(integer?).try_into().ok()
}

impl<'a> ListedLimits<'a> {
    /// Adds a line's items, unless it is not a valid list. It says whether it was.
    pub(super) fn add_line(&mut self, line: &'a str) -> bool {
        let before = self.0.len();
        let is_valid = Parser::new(line).parse_list_with_visitor(&mut *self).is_ok();
        if !is_valid {
            self.0.truncate(before);
        }
        is_valid
    }
}

impl ListedLimit<'_> {
    fn name(&self) -> Option<&str> {
        let item = self.item.as_ref()?;
        let token = || Some(item.as_token()?.as_str());
        item.as_string().map(|name| name.as_str()).or_else(token)
    }

    fn rate(&self) -> Option<PublishedRate> {
        let calls = self.calls.or_else(|| count(self.item.as_ref()?.as_integer()))?;
        let window = self.window?.saturating_mul(SECOND);
        (calls > 0 && window > 0 && !self.has_other_unit).then_some(PublishedRate { calls, window })
    }
}

impl<'a> ListVisitor<'a> for &mut ListedLimits<'a> {
    type Out = ();
    type Error = Infallible;

    fn entry(&mut self) -> Result<impl EntryVisitor<'a>, Infallible> {
        self.0.push(ListedLimit::default());
        Ok(self.0.last_mut())
    }

    fn finish(self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl<'a> EntryVisitor<'a> for &mut ListedLimit<'a> {
    type Error = Infallible;

    fn item(self) -> Result<impl ItemVisitor<'a>, Infallible> {
        Ok(move |item| {
            self.item = Some(item);
            Ok::<_, Infallible>(self)
        })
    }

    fn inner_list(self) -> Result<impl InnerListVisitor<'a>, Infallible> {
        Ok(Ignored)
    }
}

impl<'a> ParameterVisitor<'a> for &mut ListedLimit<'a> {
    type Out = ();
    type Error = Infallible;

    fn parameter(
        &mut self,
        key: &'a KeyRef,
        value: BareItemFromInput<'a>,
    ) -> Result<(), Infallible> {
        match key.as_str() {
            "r" => self.remaining = count(value.as_integer()),
            "t" => self.reset = count(value.as_integer()),
            "q" => self.calls = count(value.as_integer()),
            "w" => self.window = count(value.as_integer()),
            "qu" => {
                let unit = value.as_string();
                self.has_other_unit = unit.is_some_and(|it| !it.as_str().starts_with("request"));
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<(), Infallible> {
        Ok(())
    }
}
