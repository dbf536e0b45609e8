//! Waiting with no tokio runtime.

use crate::{ms, quota};
use atomic_limiter::{ConcurrencyLimiter, RateLimiter, ThrottledIo, ThrottledStream, acquire_all};
use futures_util::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, Cursor};
use futures_util::{StreamExt, stream};
use std::io::SeekFrom;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Each step has to sleep for 10 ms or more.
async fn every_kind_of_wait() {
    let empty = || Arc::new(RateLimiter::new(quota("100/s burst 1")).starting_with(0));
    let start = Instant::now();
    empty().acquire(1).await.unwrap();
    empty().acquire_owned(1).await.unwrap();
    empty().acquire_timeout(1, Duration::MAX).await.unwrap();
    empty().acquire_in_pieces(2).await.unwrap();
    acquire_all(&[(&empty(), 1), (&empty(), 1)]).await.unwrap();
    assert_eq!(ThrottledStream::new(stream::iter(0..1), empty()).count().await, 1);

    let mut file = ThrottledIo::new(Cursor::new(Vec::new()), empty());
    file.write_all(b"ab").await.unwrap();
    file.seek(SeekFrom::Start(0)).await.unwrap();
    let mut text = String::new();
    file.read_to_string(&mut text).await.unwrap();
    assert_eq!(text, "ab");

    let permits = ConcurrencyLimiter::new(1);
    let _held = permits.acquire_timeout(1, Duration::MAX).await.unwrap();
    assert!(permits.acquire_timeout(1, ms(10)).await.is_err());
    assert!(start.elapsed() >= ms(115));
}

#[test]
fn smol_runs_every_kind_of_wait() {
    smol::block_on(smol::spawn(every_kind_of_wait()));
}

#[test]
fn the_futures_executor_runs_every_kind_of_wait() {
    futures_executor::block_on(every_kind_of_wait());
}

#[test]
fn a_wait_with_no_end_can_be_dropped() {
    let limiter = RateLimiter::new(quota("1/s"));
    limiter.pause_for(Duration::MAX);
    assert!(futures_util::FutureExt::now_or_never(limiter.acquire(1)).is_none());
    limiter.reset();
    assert!(futures_executor::block_on(limiter.acquire(1)).is_ok());
}
