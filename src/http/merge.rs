//! Joining our `RateLimit` and `RateLimit-Policy` with those that the response had already.
//!
//! Each must end up as one valid list that has each name once. What is in an older draft's syntax has no name, and
//! is left out. Of two items with one name, the one with fewer tokens left or else the longer wait stays, and so
//! does its policy.

use super::fields::{Field, HeaderList, Value};
use sfv::{FieldType, List, ListEntry, Parser};
use std::cmp::Reverse;
use std::collections::HashSet;

/// The last line of each field is ours.
#[cold]
pub(super) fn merge(headers: &mut dyn HeaderList) {
    let [(own_policies, mut policies), (own_states, mut states)] =
        [Field::Policy, Field::RateLimit].map(|field| {
            let mut lines = headers.lines(field);
            (entries(lines.pop()), entries(lines))
        });
    for (policy, state) in own_policies.into_iter().zip(own_states) {
        let is_namesake = |other: &ListEntry| name(other) == name(&state);
        let inner = states.iter().find(|other| is_namesake(other)).and_then(room);
        if inner.is_none_or(|inner| Some(inner) >= room(&state)) {
            policies.retain(|other| !is_namesake(other));
            states.retain(|other| !is_namesake(other));
            policies.push(policy);
            states.push(state);
        }
    }
    for (field, list) in [(Field::Policy, policies), (Field::RateLimit, states)] {
        match list.serialize() {
            Some(text) => headers.set(field, Value::Text(text.into_bytes().into())),
            None => headers.unset(field),
        }
    }
}

/// The first entry of each name, in the lines that are valid.
fn entries<'a>(lines: impl IntoIterator<Item = &'a [u8]>) -> List {
    let lists = lines.into_iter().filter_map(|line| Parser::new(line).parse::<List>().ok());
    let mut names = HashSet::new();
    lists
        .flatten()
        .filter(|entry| name(entry).is_some_and(|it| names.insert(it.to_owned())))
        .collect()
}

fn name(entry: &ListEntry) -> Option<&str> {
    let ListEntry::Item(item) = entry else { return None };
    Some(item.bare_item.as_string()?.as_str())
}

/// The tokens left, and the wait for another.
fn room(entry: &ListEntry) -> Option<(i64, Reverse<i64>)> {
    let ListEntry::Item(item) = entry else { return None };
    let number = |name| Some(item.params.get(name)?.as_integer()?.into());
    Some((number("r")?, Reverse(number("t").unwrap_or(i64::MAX))))
}
