//! The time of a take.

use crate::cases::{Case, Group};
use crate::chart::{self, Bar};
use crate::table::{Table, interleave, median, ratio, spread};

const ROUNDS: usize = 21;
const NANOS_A_ROUND: f64 = 40e6;

pub fn table(groups: Vec<Group>) -> String {
    let mut table = None;
    let mut bars = Vec::new();
    for Group { name, threads, cases } in groups {
        let cases = cases();
        let heads: Vec<&str> = ["ns a call", "Threads"]
            .into_iter()
            .chain(cases.iter().map(|case| case.name))
            .collect();
        for threads in threads {
            let nanos =
                |case: &Case, calls| (case.run)(threads, calls).as_nanos() as f64 / calls as f64;
            let calls: Vec<u64> =
                cases.iter().map(|case| (NANOS_A_ROUND / nanos(case, 500_000)) as u64).collect();
            let samples =
                interleave(ROUNDS, cases.len(), |index| nanos(&cases[index], calls[index]));
            let peers = samples[1..]
                .iter()
                .map(|peer| format!("{} (**{:.2}x**)", spread(peer, 1), ratio(peer, &samples[0])));
            let cells: Vec<String> = [name.into(), threads.to_string(), spread(&samples[0], 1)]
                .into_iter()
                .chain(peers)
                .collect();
            table.get_or_insert_with(|| Table::new(&heads)).row(&cells);
            if name == "admit" && threads <= 2 {
                let limiters = cases
                    .iter()
                    .zip(&samples)
                    .filter(|(case, _)| !["AtomicBucket", "bare clock read"].contains(&case.name));
                bars.extend(limiters.map(|(case, samples)| Bar {
                    name: case.name,
                    threads,
                    millions: 1e3 / median(samples),
                }));
            }
        }
    }
    if !bars.is_empty() {
        chart::draw(&bars).unwrap();
    }
    table.unwrap().0
}
