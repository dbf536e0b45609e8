//! `cargo bench`: every case beside its peers, under criterion. Add `--all-features` for the keyed,
//! sharded and layer cases.

mod cases;

use cases::{Case, Group};
use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use std::time::Duration;

fn takes(criterion: &mut Criterion) {
    for Group { name, threads, cases } in
        cases::sections().into_iter().flat_map(|(_, groups)| groups)
    {
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(1)).sampling_mode(SamplingMode::Flat);
        let cases = cases();
        for threads in threads {
            for Case { name, run } in &cases {
                let id = BenchmarkId::new(*name, format!("{threads} threads"));
                group
                    .bench_function(id, |bencher| bencher.iter_custom(|calls| run(threads, calls)));
            }
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    targets = takes
}
criterion_main!(benches);
