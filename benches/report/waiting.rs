//! 10,000 tasks that each wait for one token at 5,000 a second.

use crate::cases::direct::{SECOND, governor_quota};
use crate::table::{Table, median};
use atomic_limiter::{Quota, RateLimiter};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::task::JoinSet;

const TASKS: u64 = 10_000;
const RATE: u64 = 5_000;

/// The time over the ideal, the CPU time in ms, and the tasks that ended before one that came earlier.
async fn measure<L, F>(burst: u64, limiter: L, wait: impl Fn(Arc<L>) -> F) -> [f64; 3]
where
    F: Future<Output = ()> + Send + 'static,
{
    let (limiter, ended) = (Arc::new(limiter), Arc::new(Mutex::new(Vec::new())));
    let (start, cpu) = (Instant::now(), cpu_time::ProcessTime::now());
    let spawn = |task| {
        let (turn, ended) = (wait(limiter.clone()), ended.clone());
        async move {
            turn.await;
            ended.lock().unwrap().push(task);
        }
    };
    (0..TASKS).map(spawn).collect::<JoinSet<()>>().join_all().await;
    let over = start.elapsed().as_secs_f64() / ((TASKS - burst) as f64 / RATE as f64);
    let jumps = ended.lock().unwrap().windows(2).filter(|pair| pair[0] > pair[1]).count();
    [over, cpu.elapsed().as_secs_f64() * 1e3, jumps as f64]
}

async fn round(burst: u64) -> [[f64; 3]; 3] {
    let ours = || RateLimiter::new(Quota::per_second(RATE).burst(burst));
    let governor = || governor::RateLimiter::direct(governor_quota(RATE, SECOND, burst));
    // A millisecond is the shortest interval that it accepts, and it must hold one refill.
    let leaky = || {
        leaky_bucket::RateLimiter::builder()
            .interval(SECOND / 1_000)
            .refill(RATE as usize / 1_000)
            .max(burst.max(RATE / 1_000) as usize)
            .initial(burst as usize)
            .build()
    };
    [
        measure(burst, ours(), async |limiter| assert!(limiter.acquire(1).await.is_ok())).await,
        measure(burst, governor(), async |limiter| limiter.until_ready().await).await,
        measure(burst, leaky(), async |limiter| limiter.acquire_one().await).await,
    ]
}

pub fn table() -> String {
    // On one thread tasks start in the order of their spawning, so the order of arrival is known.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut table = Table::new(&["", "Burst", "Time over the ideal", "CPU, ms", "Out of order"]);
    for burst in [1, 10] {
        let rounds: [_; 3] = std::array::from_fn(|_| runtime.block_on(round(burst)));
        for (index, name) in ["atomic-limiter", "governor", "leaky-bucket"].into_iter().enumerate()
        {
            let [over, cpu, jumps] =
                std::array::from_fn(|figure| median(&rounds.map(|round| round[index][figure])));
            table.row(&[
                name.into(),
                burst.to_string(),
                format!("{:+.1}%", 100.0 * (over - 1.0)),
                format!("{cpu:.0}"),
                format!("{jumps}"),
            ]);
        }
    }
    table.0
}
