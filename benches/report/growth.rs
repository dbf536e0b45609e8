//! Memory and stalls while growing to five million keys.

use crate::cases::direct::{SECOND, governor_quota};
use crate::table::{Table, median, quantile};
use atomic_limiter::{KeyedLimiter, Quota};
use std::process::Command;
use std::time::{Duration, Instant};

const KEYS: u64 = 5_000_000;

/// The process's resident memory, in bytes. Linux only.
fn resident() -> f64 {
    let status = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    1024.0 * line.trim_end_matches("kB").trim().parse::<f64>().unwrap()
}

/// In a process of its own, so that neither limiter inherits the other's freed memory.
pub fn child(limiter: &str) {
    let before = resident();
    let take: Box<dyn Fn(u64) -> bool> = if limiter == "governor" {
        let governor = governor::RateLimiter::keyed(governor_quota(1, 3600 * SECOND, 1));
        Box::new(move |key| governor.check_key(&key).is_ok())
    } else {
        let ours = KeyedLimiter::new(Quota::per_hour(1));
        Box::new(move |key| ours.try_acquire(&key, 1).is_ok())
    };
    let (mut slowest, mut bytes) = (Duration::ZERO, Vec::new());
    for key in 1..=KEYS {
        let start = Instant::now();
        assert!(take(key));
        slowest = slowest.max(start.elapsed());
        if key >= 100_000 && key.is_multiple_of(25_000) {
            bytes.push((resident() - before) / key as f64);
        }
    }
    println!("{} {} {}", slowest.as_secs_f64() * 1e3, quantile(&bytes, 0.0), quantile(&bytes, 1.0));
}

pub fn table() -> String {
    let run = |limiter| -> Vec<f64> {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--grow", limiter])
            .output()
            .unwrap()
            .stdout;
        String::from_utf8(output)
            .unwrap()
            .split_whitespace()
            .map(|figure| figure.parse().unwrap())
            .collect()
    };
    let limiters = ["atomic-limiter", "governor"];
    let rounds: [_; 5] = std::array::from_fn(|_| limiters.map(run));
    let mut table = Table::new(&["", "Slowest call, ms: median (range)", "Resident bytes a key"]);
    for (index, name) in limiters.into_iter().enumerate() {
        let [slowest, least, most] =
            std::array::from_fn(|figure| rounds.each_ref().map(|round| round[index][figure]));
        let slowest = format!(
            "{:.1} ({:.1} to {:.1})",
            median(&slowest),
            quantile(&slowest, 0.0),
            quantile(&slowest, 1.0)
        );
        table.row(&[
            name.into(),
            slowest,
            format!("{:.1} to {:.1}", median(&least), median(&most)),
        ]);
    }
    table.0
}
