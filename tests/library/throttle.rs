use crate::{manual, ms, quota};
use atomic_limiter::{RateLimiter, ThrottledIo};
use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;

fn data() -> Vec<u8> {
    (0..10_000u32).map(|byte| byte as u8).collect()
}

#[test]
fn buffers_larger_than_the_burst_pass_whole_and_no_faster_than_the_rate() {
    let start = std::time::Instant::now();
    let limiter = Arc::new(RateLimiter::new(quota("200_000/s burst 1000")));
    let mut writer = ThrottledIo::new(Vec::new(), limiter.clone());
    std::io::copy(&mut ThrottledIo::new(&data()[..], limiter), &mut writer).unwrap();
    assert_eq!(writer.into_inner(), data());
    assert!(start.elapsed() >= ms(94));
}

#[test]
fn only_bytes_that_moved_are_charged() {
    let limiter = Arc::new(manual("100/s").0);
    assert_eq!(ThrottledIo::new(&b"abc"[..], limiter.clone()).read(&mut [0; 500]).unwrap(), 3);
    assert_eq!(ThrottledIo::new(&mut [0; 4][..], limiter.clone()).write(&[1; 50]).unwrap(), 4);
    assert_eq!(limiter.status().remaining(), 93);
}

#[test]
fn a_total_passes_exactly_its_bytes_and_then_fails() {
    let mut writer = ThrottledIo::new(Vec::new(), manual("10 total").0);
    writer.write_all(&[1; 4]).unwrap();
    assert_eq!(writer.write_all(&[1; 7]).unwrap_err().kind(), ErrorKind::QuotaExceeded);
    assert_eq!(writer.get_ref().len(), 10);

    let read = |bytes: &[u8]| {
        ThrottledIo::new(bytes, manual("3 total").0)
            .read_to_end(&mut Vec::new())
            .map_err(|error| error.kind())
    };
    assert_eq!([read(b"abc"), read(b"abcd")], [Ok(3), Err(ErrorKind::QuotaExceeded)]);
}

#[cfg(feature = "tokio")]
mod with_tokio {
    use super::{Arc, RateLimiter, ThrottledIo, data, manual, ms, quota};
    use atomic_limiter::{Clock, ThrottledStream};
    use futures_util::{FutureExt, StreamExt, stream};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::Instant;

    fn paused(text: &str) -> RateLimiter {
        RateLimiter::with_clock(quota(text), Clock::tokio())
    }

    #[tokio::test(start_paused = true)]
    async fn a_reader_and_a_writer_keep_the_rate_through_a_narrow_pipe() {
        for (write, read) in [("1000/s", "1000/ms"), ("1000/ms", "1000/s")] {
            let ((near, far), start) = (duplex(300), Instant::now());
            let mut writer = ThrottledIo::new(near, paused(write));
            tokio::spawn(async move { writer.write_all(&data()).await.unwrap() });
            let mut received = Vec::new();
            ThrottledIo::new(far, paused(read)).read_to_end(&mut received).await.unwrap();
            assert_eq!(received, data());
            assert!((ms(9_000)..ms(9_010)).contains(&start.elapsed()), "{:?}", start.elapsed());
        }
    }

    #[test]
    fn a_cancelled_read_loses_no_bytes() {
        let (limiter, clock) = manual("4/s");
        let mut reader = ThrottledIo::new(&b"abcdef"[..], limiter.starting_with(0));
        assert!(reader.read(&mut [0; 100]).now_or_never().is_none());
        clock.advance(ms(250));
        assert_eq!(reader.read_u8().now_or_never().unwrap().unwrap(), b'a');
    }

    #[test]
    fn a_writer_yields_to_those_ahead_of_it_when_the_quota_becomes_a_total() {
        let limiter = Arc::new(manual("10/s").0.starting_with(3));
        let mut ahead = crate::tasks::Task::queue(limiter.acquire(10));
        limiter.set_quota(quota("10 total"));
        let mut writer = ThrottledIo::new(tokio::io::sink(), limiter.clone());
        assert!(writer.write(&[0; 5]).now_or_never().is_none());
        assert_eq!(ahead.answer(), Some(false));
        assert_eq!(writer.write(&[0; 5]).now_or_never().unwrap().unwrap(), 3);
    }

    #[test]
    fn a_stalled_peer_holds_no_tokens() {
        let (limiter, (near, _far)) = (Arc::new(manual("100/s").0), duplex(10));
        let mut stalled = ThrottledIo::new(near, limiter.clone());
        assert!(stalled.write_all(&[0; 50]).now_or_never().is_none());
        assert_eq!(limiter.status().remaining(), 90);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_is_paced_and_its_end_is_not_delayed() {
        let start = Instant::now();
        let times = ThrottledStream::new(stream::iter(0..4), paused("10/s burst 2"))
            .map(|_| start.elapsed().as_millis());
        assert_eq!(times.collect::<Vec<_>>().await, [0, 0, 100, 200]);
        assert_eq!(start.elapsed(), ms(200));
    }

    #[tokio::test]
    async fn a_stream_that_outlasts_a_total_keeps_the_rest() {
        let mut items = ThrottledStream::new(stream::iter(0..5), paused("2 total"));
        assert_eq!(items.by_ref().collect::<Vec<_>>().await, [0, 1]);
        let (next, rest) = items.into_parts();
        assert_eq!((next, rest.collect::<Vec<_>>().await), (Some(2), vec![3, 4]));
    }
}
