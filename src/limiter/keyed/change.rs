//! Putting keys on other plans.

use super::held::{Held, WhichTable};
use super::plan::Plan;
use super::probe::{Probe, Storable, scattered};
use super::sweep::drop_if_as_new;
use super::writer::Writer;
use crate::bucket::Contents;
use std::borrow::Borrow;
use std::sync::Arc;

/// Puts one key on `to`, if it is held or `to` is its own quota.
pub(super) fn change_key<K, Q>(writer: &mut Writer<'_, K>, probe: Probe<'_, Q>, to: &Arc<Plan>)
where
    K: Storable + Borrow<Q>,
    Q: Eq + ToOwned<Owned = K> + ?Sized,
{
    let tables = writer.tables();
    match tables.find(probe) {
        Some(held) if !held.plan.follows(to) => move_to(writer, &held, to, &mut to.clone()),
        None if to.is_own => {
            let from = &tables.common.terms;
            let contents = writer.change(writer.stopwatch.full(from.scale).into(), from, &to.terms);
            let plan = to.with_terms(from.next(&to.terms));
            writer.store(probe.key.to_owned(), probe.hash, contents, &plan);
            plan.count(1);
        }
        _ => {}
    }
}

/// Puts each key that has no quota of its own on the plan that `target` gives for its present one. That goes
/// for the common plan too.
pub(super) fn change_plans<'a, K: Storable>(
    writer: &mut Writer<'_, K>,
    target: impl Fn(&Plan) -> Option<&'a Arc<Plan>>,
) {
    let target = |plan: &Plan| target(plan).filter(|to| !plan.is_own && !plan.follows(to));
    let tables = writer.tables();
    let mut latest = tables.common.clone();
    let mut change = |writer: &mut Writer<'_, K>, held: &Held<'_, K>, to| {
        if !drop_if_as_new(writer, held, writer.stopwatch.elapsed()) {
            move_to(writer, held, to, &mut latest);
        }
    };
    // The user's `Clone` code runs first, in case it panics.
    let mut entries: Vec<_> = (tables.keys_in(WhichTable::Entries, 0))
        .filter_map(|held| Some((target(held.plan)?, held.hash(writer.hasher), held.key())))
        .collect();
    entries.sort_unstable_by_key(|(_, hash, _)| scattered(*hash));
    if let Some(common) = target(&tables.common) {
        let mut numbers: Vec<_> = tables.keys_in(WhichTable::Numbers, 0).collect();
        numbers.sort_by_cached_key(|held| scattered(held.hash(writer.hasher)));
        writer.set_common(common);
        numbers.iter().for_each(|held| change(writer, held, common));
    }
    for (to, hash, key) in &entries {
        let tables = writer.tables();
        let held = tables.find(Probe::hashed(key, *hash)).expect("its shard is locked");
        change(writer, &held, to);
    }
    writer.shrink();
}

/// Makes a key forget its past, and a calendar window that is ahead of the date. One that is
/// switched off is filled too, since no refund reaches its word.
pub(super) fn forget_past<K: Storable>(writer: &mut Writer<'_, K>, held: &Held<'_, K>) {
    let terms = held.plan.terms.reset();
    let is_off = terms.quota.is_unlimited();
    if terms == held.plan.terms && held.record.is_none() && !is_off {
        return;
    }
    writer.move_key(held, |writer, Contents { level, history, gate, .. }| {
        let full = writer.stopwatch.full(terms.scale);
        let contents = match is_off {
            true => Contents { gate, ..full.into() },
            false => Contents { history, gate, ..full.owing(level.missing() as i64).into() },
        };
        (contents, held.plan.with_terms(terms))
    });
}

/// `latest` is as for [`Plan::shared`].
fn move_to<K: Storable>(
    writer: &mut Writer<'_, K>,
    held: &Held<'_, K>,
    to: &Arc<Plan>,
    latest: &mut Arc<Plan>,
) {
    let from = &held.plan.terms;
    writer.move_key(held, |writer, contents| {
        (writer.change(contents, from, &to.terms), Plan::shared(latest, from.next(&to.terms), to))
    });
}
