//! How well a pacer finds the limit of our own layer.

use crate::crawl::{Crawl, Publishes};
use crate::table::Table;

const SEEDS: u64 = 3;
const ROUND_TRIPS: [u64; 3] = [4, 50, 200];
const QUOTAS: [&[&str]; 11] = [
    &["20/s"],
    &["100/s"],
    &["100/s burst 10"],
    &["1200/min"],
    &["20/s fixed window"],
    &["100/s fixed window"],
    &["1200/min fixed window"],
    &["100/s sliding window"],
    &["1200/min sliding window"],
    &["100/s", "20/s", "200/s"],
    &["100/s fixed window", "20/s fixed window", "200/s fixed window"],
];

pub fn table() -> String {
    let heads = ["The server's limit", "Round trip, ms", "Its policy", "What is left", "Nothing"];
    let mut table = Table::new(&heads);
    for (quotas, round_trip) in QUOTAS.into_iter().flat_map(|it| ROUND_TRIPS.map(|ms| (it, ms))) {
        let cell = |publishes| {
            let seconds = 600 / quotas.len() as u64;
            let quotas = quotas.iter().map(|quota| (*quota, seconds)).collect();
            let crawl = Crawl { publishes, quotas, callers: 64, round_trip, seed: 0 };
            let runs = (0..SEEDS).map(|seed| Crawl { seed: 100 + seed, ..crawl.clone() }.run());
            let (used, refused) = runs.fold((f64::MAX, 0f64), |(used, refused), run| {
                (used.min(run.used), refused.max(run.refused))
            });
            format!("{used:.1}%, {refused:.2}%")
        };
        let kinds = [Publishes::Policy, Publishes::WhatIsLeft, Publishes::Nothing];
        let cells = std::thread::scope(|scope| {
            kinds.map(|kind| scope.spawn(move || cell(kind))).map(|it| it.join().unwrap())
        });
        let start = [format!("`{}`", quotas.join("`, `")), round_trip.to_string()];
        table.row(&[&start[..], &cells].concat());
    }
    table.0
}
