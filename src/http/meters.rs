//! Metrics, labelled by a limit's name and never by a client's key.

use super::rules::{Buckets, Rule, Rules};
use metrics::{Counter, Gauge, counter, gauge};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Registered at the first request, so the recorder may be installed after the limits are made.
#[derive(Default)]
pub(super) struct Meters(OnceLock<Handles>);

struct Handles {
    admitted: Counter,
    refused: Counter,
    overflowed: Counter,
    keys: Gauge,
    /// What `keys` and `overflowed` last showed, so that most requests write neither.
    shown: [AtomicU64; 2],
}

pub(super) fn admitted(rules: &Rules, rule: &Rule) {
    handles(rule, rules.config.shadow).admitted.increment(1);
}

pub(super) fn refused(rules: &Rules, limit: &str) {
    match rules.rules.iter().find(|rule| rule.limit.name == limit) {
        Some(rule) => handles(rule, rules.config.shadow).refused.increment(1),
        None => refusals(limit, rules.config.shadow).increment(1),
    }
}

fn refusals(limit: &str, shadow: bool) -> Counter {
    counter!("atomic_limiter_refused_total", "limit" => limit.to_owned(), "shadow" => shadow.to_string())
}

/// Also brings the counts of keys up to date.
fn handles(rule: &Rule, shadow: bool) -> &Handles {
    let name = &rule.limit.name;
    let handles = rule.meters.0.get_or_init(|| Handles {
        admitted: counter!("atomic_limiter_admitted_total", "limit" => name.clone()),
        refused: refusals(name, shadow),
        overflowed: counter!("atomic_limiter_overflowed_total", "limit" => name.clone()),
        keys: gauge!("atomic_limiter_keys", "limit" => name.clone()),
        shown: [u64::MAX, 0].map(AtomicU64::new),
    });
    let counts = rule.tiers.iter().fold([0, 0], |[keys, overflowed], tier| match &tier.buckets {
        Buckets::Keyed(limiter) => [keys + limiter.len() as u64, overflowed + limiter.overflowed()],
        _ => [keys, overflowed],
    });
    if counts != handles.shown.each_ref().map(|shown| shown.load(Relaxed)) {
        handles.shown.iter().zip(counts).for_each(|(shown, count)| shown.store(count, Relaxed));
        handles.keys.set(counts[0] as f64);
        handles.overflowed.absolute(counts[1]);
    }
    handles
}
