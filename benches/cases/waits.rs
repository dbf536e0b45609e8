//! A wait whose tokens are there, with nobody in line.

use super::direct::{PLENTY, SECOND, governor_quota};
use super::{Case, Expect, Group, case};
use atomic_limiter::{Quota, RateLimiter};
use std::time::Instant;

pub(super) fn groups() -> Vec<Group> {
    vec![Group { name: "tokens are there", threads: vec![1], cases }]
}

fn cases() -> Vec<Case> {
    let [task, thread, take] = [(); 3].map(|()| RateLimiter::new(Quota::per_second(PLENTY)));
    let governor = governor::RateLimiter::direct(governor_quota(PLENTY, SECOND, PLENTY));
    vec![
        in_a_task("acquire", async move || assert!(task.acquire(1).await.is_ok())),
        case("acquire_blocking", Expect::Admits, move |_| thread.acquire_blocking(1).is_ok()),
        case("try_acquire", Expect::Admits, move |_| take.try_acquire(1).is_ok()),
        in_a_task("governor's until_ready", async move || governor.until_ready().await),
    ]
}

/// Awaits `wait` in a loop on tokio, so the time includes any yielding.
fn in_a_task(name: &'static str, wait: impl AsyncFn() + 'static) -> Case {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let run = move |_, calls| {
        let start = Instant::now();
        runtime.block_on(async {
            for _ in 0..calls {
                wait().await;
            }
        });
        start.elapsed()
    };
    Case { name, run: Box::new(run) }
}
