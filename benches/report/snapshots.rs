//! Saving and restoring five million keys, while another thread takes.

use crate::table::{Table, median};
use atomic_limiter::{KeyedLimiter, Quota};
use serde::{Serialize, de::DeserializeOwned};
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const KEYS: u64 = 5_000_000;
const ROUNDS: usize = 3;

pub fn table() -> String {
    let mut table = Table::new(&[
        "5 million keys",
        "Snapshot, MB",
        "Save, s",
        "Slowest call meanwhile, ms",
        "Restore, s",
        "Slowest call meanwhile, ms",
        "Restore over the same keys, s",
    ]);
    let (steady, sliding) = (Quota::per_day(100), Quota::per_day(100).sliding_window());
    let mut row = |name: &str, measure: &dyn Fn() -> [f64; 6]| {
        let rounds = [(); ROUNDS].map(|()| measure());
        let figures = (0..6).map(|figure| format!("{:.1}", median(&rounds.map(|it| it[figure]))));
        table.row(&[name.into()].into_iter().chain(figures).collect::<Vec<_>>());
    };
    row("`u64`, steady", &|| measure(steady, |key| key));
    row("`String`, steady", &|| measure(steady, |key| format!("user-{key:08}@example.com")));
    row("`u64`, sliding window", &|| measure(sliding, |key| key));
    table.0
}

fn measure<K>(quota: Quota, key: fn(u64) -> K) -> [f64; 6]
where
    K: Hash + Eq + Clone + Send + Sync + Serialize + DeserializeOwned + 'static,
{
    let (old, new) = (KeyedLimiter::new(quota), KeyedLimiter::new(quota));
    (0..KEYS).for_each(|number| assert!(old.try_acquire(&key(number), 10).is_ok()));
    // A look at a key that is not held takes its shard's lock, which is the worst case.
    let (snapshot, save, save_stall) =
        beside(|turn| _ = old.status(&key(KEYS + turn)), || old.save().unwrap());
    let ((), restore, restore_stall) =
        beside(|turn| _ = new.status(&key(KEYS + turn)), || new.restore(&snapshot).unwrap());
    assert_eq!(new.len() as u64, KEYS);
    let start = Instant::now();
    new.restore(&snapshot).unwrap();
    let again = start.elapsed().as_secs_f64();
    [snapshot.len() as f64 / 1e6, save, save_stall, restore, restore_stall, again]
}

/// The result of `work`, its seconds, and the milliseconds of the slowest `call` on another thread.
fn beside<T>(call: impl Fn(u64) + Send, work: impl FnOnce() -> T) -> (T, f64, f64) {
    let is_done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let caller = scope.spawn(move || {
            let times = (0..).take_while(|_| !is_done.load(Relaxed)).map(|turn| {
                let start = Instant::now();
                call(turn);
                start.elapsed()
            });
            times.max().unwrap_or(Duration::ZERO)
        });
        let start = Instant::now();
        let (result, seconds) = (work(), start.elapsed().as_secs_f64());
        is_done.store(true, Relaxed);
        (result, seconds, caller.join().unwrap().as_secs_f64() * 1e3)
    })
}
