//! Tail latency, and each thread's share of the takes.

use crate::cases::cores;
use crate::cases::direct::{PLENTY, SECOND, governor_quota};
use crate::cases::mutex::{MutexBucket, SystemTime};
use crate::table::{Table, median};
use atomic_limiter::{Quota, RateLimiter};
use std::sync::Barrier;

/// One call in this many is kept for the percentiles. All count towards the worst.
const SAMPLE: usize = 16;

/// p50 and p99.9 in ns, the worst in ms, and the least and most that a thread got of an even share.
fn measure(threads: u64, take: &(dyn Fn() -> bool + Sync)) -> [f64; 5] {
    let (clock, ready) = (quanta::Clock::new(), Barrier::new(threads as usize));
    let work = || {
        let (mut kept, mut worst, mut calls) = (Vec::with_capacity(1 << 22), 0, 0usize);
        ready.wait();
        let start = clock.raw();
        let mut before = start;
        while clock.delta(start, before) < SECOND {
            assert!(take());
            let after = clock.raw();
            let nanos = clock.delta_as_nanos(before, after);
            kept.extend(calls.is_multiple_of(SAMPLE).then_some(nanos));
            (worst, calls, before) = (worst.max(nanos), calls + 1, after);
        }
        (kept, worst, calls as f64)
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    let mut kept: Vec<u64> = results.iter().flat_map(|result| &result.0).copied().collect();
    kept.sort_unstable();
    let even = results.iter().map(|result| result.2).sum::<f64>() / threads as f64;
    let shares = results.iter().map(|result| 100.0 * result.2 / even);
    let worst = results.iter().map(|result| result.1).max().unwrap() as f64 / 1e6;
    [
        kept[kept.len() / 2] as f64,
        kept[kept.len() * 999 / 1000] as f64,
        worst,
        shares.clone().fold(f64::MAX, f64::min),
        shares.fold(0.0, f64::max),
    ]
}

pub fn table() -> String {
    let ours = RateLimiter::new(Quota::per_second(PLENTY));
    let governor = governor::RateLimiter::direct(governor_quota(PLENTY, SECOND, PLENTY));
    let mutex = MutexBucket::new(PLENTY, SECOND, PLENTY, SystemTime);
    let contenders: [(&str, &(dyn Fn() -> bool + Sync)); 3] = [
        ("atomic-limiter", &|| ours.try_acquire(1).is_ok()),
        ("governor", &|| governor.check().is_ok()),
        ("mutex", &|| mutex.try_acquire(1).is_ok()),
    ];
    let mut table = Table::new(&[
        "",
        "Threads",
        "p50, ns",
        "p99.9, ns",
        "Worst, ms",
        "A thread's share of an even split",
    ]);
    for threads in [cores(), 4 * cores()] {
        let rounds: [_; 5] =
            std::array::from_fn(|_| contenders.map(|(_, take)| measure(threads, take)));
        for (index, (name, _)) in contenders.iter().enumerate() {
            let [p50, p999, worst, least, most] =
                std::array::from_fn(|figure| median(&rounds.map(|round| round[index][figure])));
            table.row(&[
                name.to_string(),
                threads.to_string(),
                format!("{p50}"),
                format!("{p999}"),
                format!("{worst:.1}"),
                format!("{least:.0}% to {most:.0}%"),
            ]);
        }
    }
    table.0
}
