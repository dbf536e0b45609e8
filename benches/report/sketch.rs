//! Exact keys beside pingora-limits, whose count-min sketch shares a few counters among all keys.

use crate::cases::keyed::pick;
use crate::cases::{Case, Expect, case};
use crate::table::{Table, interleave, spread};
use atomic_limiter::{KeyedLimiter, Quota};
use pingora_limits::rate::Rate;
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3_600);

/// In the count of false refusals, each key makes so many takes under this limit.
const TAKES: u64 = 10;
const LIMIT: u64 = 100;

const CALLS: u64 = 400_000;

/// Its default size, and one of 16 MB, which is about what 500,000 exact keys take.
const SKETCHES: [(&str, usize); 2] =
    [("pingora-limits", 1 << 10), ("pingora-limits, 256 times as large", 1 << 18)];

fn sketch(slots: usize, limit: u64) -> impl Fn(u64) -> bool {
    let rate = Rate::new_with_estimator_config(HOUR, 4, slots);
    move |key| rate.observe(&key, 1) as u64 <= limit
}

fn exact(limit: u64) -> impl Fn(u64) -> bool {
    let limiter = KeyedLimiter::new(Quota::per_hour(limit).fixed_window());
    move |key| limiter.try_acquire(&key, 1).is_ok()
}

/// The share of the takes that are refused, though none is over the limit.
fn refused(keys: u64, take: impl Fn(u64) -> bool) -> f64 {
    let takes = (0..TAKES).flat_map(|_| 0..keys);
    takes.filter(|key| !take(*key)).count() as f64 / (TAKES * keys) as f64
}

fn timed(name: &'static str, keys: u64, take: impl Fn(u64) -> bool + Sync + 'static) -> Case {
    assert!((0..keys).all(&take));
    case(name, Expect::Admits, move |mixed| take(pick(mixed, keys)))
}

pub fn table() -> String {
    let mut table = Table::new(&["", "Keys", "ns a call", "False refusals"]);
    for keys in [1_000, 50_000, 500_000] {
        let mut rows =
            vec![(timed("atomic-limiter", keys, exact(1 << 40)), refused(keys, exact(LIMIT)))];
        rows.extend(SKETCHES.map(|(name, slots)| {
            (timed(name, keys, sketch(slots, 1 << 40)), refused(keys, sketch(slots, LIMIT)))
        }));
        let nanos = |index: usize| (rows[index].0.run)(1, CALLS).as_nanos() as f64 / CALLS as f64;
        for ((case, refused), samples) in rows.iter().zip(interleave(11, rows.len(), nanos)) {
            let refused = format!("{:.1}%", 100.0 * refused);
            table.row(&[case.name.into(), keys.to_string(), spread(&samples, 1), refused]);
        }
    }
    table.0
}
