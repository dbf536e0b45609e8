//! No series of answers makes a pacer panic, or hold a call for longer than its cap.
#![no_main]

use atomic_limiter::{Clock, Quota, client::Pacer};
use std::time::Duration;
use tower::{Layer, ServiceExt};

const CAP: Duration = Duration::from_secs(60);
const STATUSES: [u16; 4] = [200, 429, 503, 302];
const NAMES: [&str; 10] = [
    "retry-after",
    "retry-after-ms",
    "grpc-status",
    "grpc-retry-pushback-ms",
    "date",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-ratelimit-reset-after",
    "ratelimit",
    "ratelimit-policy",
];

/// Its first byte picks the status. Each line's first byte then picks a header, and the rest is its value.
fn response(bytes: &[u8]) -> Option<http::Response<()>> {
    let (status, lines) = bytes.split_first()?;
    let mut response = http::Response::builder().status(STATUSES[usize::from(*status) % 4]);
    for (name, value) in lines.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first) {
        response = response.header(NAMES[usize::from(*name) % NAMES.len()], value);
    }
    response.body(()).ok()
}

async fn call_in_turn(answers: &[u8]) {
    let pacer = Pacer::with_clock(Quota::unlimited(), Clock::tokio())
        .max_pause(CAP)
        .max_wait(CAP + Duration::from_millis(10));
    for answer in answers.split(|byte| *byte == 0).filter_map(response) {
        let server =
            tower::service_fn(move |_| std::future::ready(Ok::<_, String>(answer.clone())));
        pacer.layer(server).oneshot(http::Request::new(())).await.unwrap();
    }
}

libfuzzer_sys::fuzz_target!(|answers: &[u8]| {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(call_in_turn(answers));
});
