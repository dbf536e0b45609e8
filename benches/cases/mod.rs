//! The cases that criterion and the report both run.

#[cfg(all(feature = "tower", feature = "actix"))]
mod actix;
pub mod direct;
#[cfg(feature = "keyed")]
mod fair;
#[cfg(feature = "keyed")]
pub mod keyed;
#[cfg(feature = "tower")]
mod layer;
#[path = "../peers/mutex.rs"]
pub mod mutex;
#[cfg(feature = "reqwest")]
mod pacer;
mod shapes;
#[cfg(feature = "sharded")]
mod sharded;
#[cfg(feature = "tokio")]
mod waits;
mod work;

use std::sync::Barrier;
use std::time::{Duration, Instant};

/// Adding this again and again spreads numbers evenly over all 64 bits.
const STRIDE: u64 = 0x9E37_79B9_7F4A_7C15;

/// Contenders for one job. The others are measured against the first.
pub struct Group {
    pub name: &'static str,
    pub threads: Vec<u64>,
    pub cases: fn() -> Vec<Case>,
}

pub struct Case {
    pub name: &'static str,
    /// Given threads and calls, the wall time for those threads to share out those calls.
    pub run: Box<dyn Fn(u64, u64) -> Duration>,
}

#[derive(Clone, Copy)]
pub enum Expect {
    Admits,
    Refuses,
    #[cfg(feature = "sharded")]
    MostlyRefuses,
}

/// Every group, under the name of its table in the report.
pub fn sections() -> Vec<(&'static str, Vec<Group>)> {
    vec![
        ("direct", direct::groups()),
        ("work", work::groups()),
        #[cfg(feature = "keyed")]
        ("keyed", keyed::groups()),
        #[cfg(feature = "keyed")]
        ("key-types", keyed::key_types()),
        #[cfg(feature = "keyed")]
        ("cached", keyed::cached()),
        #[cfg(feature = "keyed")]
        ("fair", fair::groups()),
        ("shapes", shapes::groups()),
        #[cfg(feature = "sharded")]
        ("sharded", sharded::groups()),
        #[cfg(feature = "tokio")]
        ("waits", waits::groups()),
        #[cfg(feature = "tower")]
        ("layer", layer::groups()),
        #[cfg(feature = "tower")]
        ("rules", layer::rules()),
        #[cfg(all(feature = "tower", feature = "actix"))]
        ("actix", actix::groups()),
        #[cfg(feature = "reqwest")]
        ("pacer", pacer::groups()),
    ]
}

pub fn cores() -> u64 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64)
}

/// 1, 2, 4 and so on, up to four times the cores.
fn thread_counts() -> Vec<u64> {
    (0..)
        .map(|power| 1 << power)
        .take_while(|threads| *threads < 4 * cores())
        .chain([4 * cores()])
        .collect()
}

/// `take` gets a well-mixed number, and says whether it was admitted.
pub fn case(
    name: &'static str,
    expect: Expect,
    take: impl Fn(u64) -> bool + Sync + 'static,
) -> Case {
    let run = move |threads: u64, calls: u64| {
        let (each, ready) = (calls.div_ceil(threads), Barrier::new(threads as usize));
        let work = || {
            let seed = fastrand::u64(..);
            ready.wait();
            (Instant::now(), repeat(&take, seed, each), Instant::now())
        };
        let spans: Vec<_> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().map(|worker| worker.join().unwrap()).collect()
        });
        let admitted: u64 = spans.iter().map(|span| span.1).sum();
        match expect {
            Expect::Admits => assert_eq!(admitted, each * threads, "{name} must admit"),
            Expect::Refuses => assert_eq!(admitted, 0, "{name} must refuse"),
            // A short run can live on what refilled before it.
            #[cfg(feature = "sharded")]
            Expect::MostlyRefuses => {
                assert!(admitted < sharded::SATURATED_BURST + calls / 2, "{name} must be saturated")
            }
        }
        let wall = spans.iter().map(|span| span.2).max().unwrap()
            - spans.iter().map(|span| span.0).min().unwrap();
        wall.mul_f64(calls as f64 / (each * threads) as f64)
    };
    Case { name, run: Box::new(run) }
}

#[inline(never)]
fn repeat(take: &impl Fn(u64) -> bool, mut mixed: u64, calls: u64) -> u64 {
    let mut admitted = 0;
    for _ in 0..calls {
        mixed = mixed.wrapping_add(STRIDE);
        admitted += u64::from(std::hint::black_box(take)(mixed));
    }
    admitted
}
