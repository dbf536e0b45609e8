//! Putting keys on other plans.

use super::held::{Held, WhichTable};
use super::plan::Plan;
use super::probe::{Probe, Storable};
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
        Some(held) if !held.plan.follows(to) => move_to(writer, &[held], |_| to),
        None if to.is_own => {
            let from = &tables.common.terms;
            let contents = writer.change(writer.stopwatch.full(from.scale).into(), from, &to.terms);
            let plan = to.with_terms(from.next(&to.terms));
            writer.store((probe.key.to_owned(), probe.hash), contents, &plan, 1);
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
    let common = target(&tables.common);
    let numbers = common.into_iter().flat_map(|_| tables.keys_in(WhichTable::Numbers, 0));
    let entries = tables.keys_in(WhichTable::Entries, 0).filter(|held| target(held.plan).is_some());
    let keys: Vec<_> = numbers.chain(entries).collect();
    if let Some(common) = common {
        writer.set_common(common);
    }
    move_to(writer, &keys, |plan| target(plan).expect("only such keys were listed"));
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

/// Changes each key's quota to that of the plan which `target` gives for its present one.
fn move_to<'a, K: Storable>(
    writer: &mut Writer<'_, K>,
    keys: &[Held<'_, K>],
    target: impl Fn(&Plan) -> &'a Arc<Plan>,
) {
    let mut latest = writer.plan_of(None).clone();
    writer.move_keys(keys, |writer, held, contents| {
        let from = &held.plan.terms;
        let to = target(held.plan);
        let plan = Plan::shared(&mut latest, from.next(&to.terms), to);
        (writer.change(contents, from, &to.terms), plan)
    });
}
