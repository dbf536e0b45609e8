use crate::{manual, ms, quota};
use atomic_limiter::{RateLimiter, ThrottledIo};
use std::io::{Cursor, ErrorKind, IoSlice, Read, Seek, SeekFrom, Write};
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
fn a_write_that_blocks_and_then_fails_gives_back_only_what_has_not_refilled() {
    struct Stalls<F>(F);
    impl<F: Fn()> Write for Stalls<F> {
        fn write(&mut self, _: &[u8]) -> std::io::Result<usize> {
            self.0();
            Err(ErrorKind::BrokenPipe.into())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    for (text, stall, left) in
        [("100/s", 1_000, 0), ("100/s", 300, 70), ("100/s fixed window", 1_000, 0)]
    {
        let (limiter, clock) = manual(text);
        let limiter = Arc::new(limiter);
        let meanwhile = || {
            clock.advance(ms(stall));
            limiter.acquire_up_to(100);
        };
        assert!(ThrottledIo::new(Stalls(meanwhile), limiter.clone()).write(&[0; 100]).is_err());
        assert_eq!(limiter.status().remaining(), left, "{text} after {stall} ms");
    }
}

/// Each write takes longer than the burst takes to refill, as a system call does.
#[test]
fn a_slow_writer_with_a_burst_of_one_byte_gets_a_millisecond_of_bytes_a_call() {
    let mut writer = ThrottledIo::new(Vec::new(), RateLimiter::new(quota("1_000_000/s burst 1")));
    let sizes = [(); 3].map(|()| {
        std::thread::sleep(ms(1));
        writer.write(&[0; 5_000]).unwrap()
    });
    assert_eq!(sizes, [1, 1_000, 1_000]);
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

#[test]
fn each_direction_draws_on_its_own_limits_and_on_no_others() {
    let shared: &'static RateLimiter = Box::leak(Box::new(manual("100 total").0));
    let [reads, writes] = ["50 total", "8 total"].map(|text| Arc::new(manual(text).0));
    let io = || ThrottledIo::unlimited(Cursor::new(data()));
    let mut both =
        io().limit_reads(reads.clone()).limit_writes(writes.clone()).limit_writes(shared);
    both.read_exact(&mut [0; 20]).unwrap();
    assert_eq!(
        both.write_all(&[0; 9]).unwrap_err().to_string(),
        "the quota of 8 total passes no more bytes"
    );
    let mut only_reads = io().limit_reads(shared).limit_reads(shared);
    only_reads.write_all(&[0; 500]).and(only_reads.read_exact(&mut [0; 2])).unwrap();
    assert_eq!([&reads, &writes, shared].map(|it| it.status().remaining()), [30, 0, 90]);
    assert_eq!(io().read(&mut [0; 10_000]).unwrap(), 10_000);
}

#[test]
fn a_vectored_write_passes_through_as_far_as_it_is_paid_for() {
    let mut writer = ThrottledIo::new(Vec::new(), manual("9 total").0);
    let buffers = [&b"abc"[..], b"", b"def"].map(IoSlice::new);
    assert_eq!(writer.write_vectored(&buffers).unwrap(), 6);
    assert_eq!(writer.write_vectored(&buffers[1..]).unwrap(), 3);
    let mut cut = ThrottledIo::new(writer.into_inner(), manual("4/s").0);
    assert_eq!(cut.write_vectored(&buffers).unwrap(), 4);
    assert_eq!(cut.get_ref(), b"abcdefdefabcd");
}

#[test]
fn a_seek_allows_for_bytes_that_were_read_ahead() {
    let limiter = Arc::new(manual("3 total").0);
    let mut file = ThrottledIo::new(Cursor::new(b"abcdefgh"), limiter.clone());
    let mut byte = [0];
    assert_eq!(file.read_exact(&mut [0; 4]).unwrap_err().kind(), ErrorKind::QuotaExceeded);
    assert!(file.seek(SeekFrom::Current(-9)).is_err());
    assert_eq!((file.get_ref().position(), file.seek(SeekFrom::Current(2)).unwrap()), (4, 5));
    limiter.refund(1);
    assert_eq!((file.read(&mut byte).unwrap(), byte), (1, *b"f"));
}

#[cfg(feature = "tokio")]
mod with_tokio {
    use super::{Arc, RateLimiter, ThrottledIo, data, manual, ms, quota};
    use atomic_limiter::{Clock, SinkError, ThrottledSink, ThrottledStream};
    use futures_util::{FutureExt, SinkExt, StreamExt, stream};
    use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, duplex, sink};
    use tokio::time::{Instant, timeout};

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
    fn a_writer_does_not_wait_for_one_ahead_that_a_total_cannot_serve() {
        let limiter = Arc::new(manual("10/s").0.starting_with(3));
        let mut ahead = crate::tasks::Task::queue(limiter.acquire(10));
        limiter.set_quota(quota("10 total"));
        let mut writer = ThrottledIo::new(sink(), limiter.clone());
        assert_eq!(writer.write(&[0; 5]).now_or_never().unwrap().unwrap(), 3);
        assert_eq!(ahead.answer(), Some(false));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_timed_out_does_not_stop_other_connections() {
        let (limiter, start) = (Arc::new(paused("1000/s")), Instant::now());
        let [mut kept, mut other] = [(); 2].map(|()| ThrottledIo::new(sink(), limiter.clone()));
        assert!(timeout(ms(10), kept.write_all(&[0; 2_000])).await.is_err());
        timeout(ms(5_000), other.write_all(&[0])).await.unwrap().unwrap();
        assert_eq!(start.elapsed(), ms(1_001));
        assert!(limiter.acquire_timeout(1, ms(5_000)).await.is_ok());
        timeout(ms(5_000), other.write_all(&[0; 3_000])).await.unwrap().unwrap();
        assert_eq!(kept.write(&[0; 1_000]).now_or_never().unwrap().unwrap(), 1_000);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_read_does_not_stop_a_write_on_the_same_connection() {
        let (near, mut far) = duplex(10_000);
        far.write_all(&[7; 1_000]).await.unwrap();
        let mut connection = ThrottledIo::new(near, paused("1000/s").starting_with(0));
        let mut received = [0; 1_000];
        assert!(timeout(ms(10), connection.read(&mut received)).await.is_err());
        timeout(ms(1_000), connection.write_all(b"ping")).await.unwrap().unwrap();
        connection.read_exact(&mut received).await.unwrap();
        assert_eq!(received, [7; 1_000]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_is_put_aside_does_not_stop_another() {
        let limiter = Arc::new(paused("10/s burst 1").starting_with(0));
        let mut aside = ThrottledStream::new(stream::iter(0..9), limiter.clone());
        assert_eq!(aside.next().now_or_never(), None);
        let other = ThrottledStream::new(stream::iter(0..3), limiter).count();
        assert_eq!((timeout(ms(401), other).await, aside.next().await), (Ok(3), Some(0)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_one_byte_still_gives_the_whole_rate() {
        let (bytes, quota) = (vec![0; 100_000], "1_000_000/s burst 1");
        let start = Instant::now();
        let mut writer = ThrottledIo::new(sink(), paused(quota));
        writer.write_all(&bytes).await.unwrap();
        assert_eq!(start.elapsed(), ms(100));
        ThrottledIo::new(&bytes[..], paused(quota)).read_to_end(&mut Vec::new()).await.unwrap();
        assert_eq!(start.elapsed(), ms(200));

        let shared = Arc::new(paused(quota));
        let write = async || ThrottledIo::new(sink(), shared.clone()).write_all(&bytes).await;
        tokio::try_join!(write(), write()).unwrap();
        assert_eq!(start.elapsed(), ms(400));
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_one_byte_is_not_starved_by_a_rival() {
        let limiter = Arc::new(paused("1_000_000/s burst 1"));
        let mut writer = ThrottledIo::new(sink(), limiter.clone());
        let rival = async {
            loop {
                limiter.acquire_up_to(1);
                tokio::time::sleep(ms(1)).await;
            }
        };
        tokio::select! {
            biased;
            () = rival => {}
            written = timeout(ms(60_000), writer.write_all(&[0; 3_000])) => written.unwrap().unwrap(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn writers_nested_on_one_limiter_get_through() {
        let limiter = Arc::new(paused("100_000/s burst 10_000"));
        let inner =
            ThrottledIo::new(ThrottledIo::new(Vec::new(), limiter.clone()), limiter.clone());
        let mut writer = ThrottledIo::new(inner, limiter);
        timeout(ms(6_000), writer.write_all(&[0; 65_536])).await.unwrap().unwrap();
    }

    #[test]
    fn a_stalled_peer_holds_no_tokens() {
        let (limiter, (near, _far)) = (Arc::new(manual("100/s").0), duplex(10));
        let mut stalled = ThrottledIo::new(near, limiter.clone());
        assert!(stalled.write_all(&[0; 50]).now_or_never().is_none());
        assert_eq!(limiter.status().remaining(), 90);
    }

    #[tokio::test(start_paused = true)]
    async fn connections_keep_to_their_own_limits_and_fill_a_shared_one() {
        for (own, shared, time) in [
            ("1000/s burst 100", "10_000/s burst 100", 9_900),
            ("1000/s burst 100", "2000/s burst 500", 19_750),
            ("100_000/s burst 1", "1_000_000/s burst 1", 100),
            ("1000/s fixed window", "2000/s sliding window", 19_950),
        ] {
            let (shared, start) = (Arc::new(paused(shared)), Instant::now());
            let write = async || {
                let writer = ThrottledIo::unlimited(Vec::new()).limit_writes(paused(own));
                let mut writer = writer.limit_writes(shared.clone());
                writer.write_all(&data()).await.unwrap();
                assert_eq!(writer.into_inner(), data());
            };
            let read = async || {
                let (bytes, mut received) = (data(), Vec::new());
                let reader = ThrottledIo::unlimited(&bytes[..]).limit_reads(shared.clone());
                reader.limit_reads(paused(own)).read_to_end(&mut received).await.unwrap();
                assert_eq!(received, bytes);
            };
            tokio::join!(write(), read(), write(), read());
            let range = ms(time * 99 / 100)..ms(time * 111 / 100);
            assert!(range.contains(&start.elapsed()), "{own}: {:?}", start.elapsed());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_can_write_vectors_and_seek_after_a_cancelled_read() {
        let mut file = ThrottledIo::new(std::io::Cursor::new(Vec::new()), paused("4/s"));
        let buffers = [b"abc", b"def"].map(|bytes| std::io::IoSlice::new(bytes));
        assert!(tokio::io::AsyncWrite::is_write_vectored(&file));
        assert_eq!(file.write_vectored(&buffers).await.unwrap(), 4);
        file.rewind().await.unwrap();
        assert!(timeout(ms(10), file.read(&mut [0; 4])).await.is_err());
        assert_eq!(file.seek(std::io::SeekFrom::Current(1)).await.unwrap(), 1);
        assert_eq!(file.read_u8().await.unwrap(), b'b');
    }

    #[tokio::test(start_paused = true)]
    async fn a_sink_is_paced_even_if_the_inner_one_gathers_items() {
        let (start, mut times) = (Instant::now(), Vec::new());
        let inner = futures_util::sink::unfold(&mut times, async |times, _: u8| {
            times.push(start.elapsed().as_millis());
            Ok::<_, ()>(times)
        });
        let sink = ThrottledSink::new(inner.buffer(100), paused("10/s burst 2"));
        stream::iter(0..5).map(Ok).forward(sink).await.unwrap();
        assert_eq!(times, [0, 0, 100, 200, 300]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_sink_loses_no_item_when_a_send_is_cancelled_or_a_total_runs_out() {
        let limiter = Arc::new(paused("1/s"));
        let mut sink = ThrottledSink::new(Vec::new(), limiter.clone());
        sink.send(1).await.unwrap();
        assert!(timeout(ms(10), sink.send(2)).await.is_err());
        sink.flush().await.unwrap();
        limiter.set_quota(quota("1 total"));
        assert!(matches!(sink.send(3).await, Err(SinkError::Denied(_))));
        assert_eq!(sink.into_parts(), (Some(3), vec![1, 2]));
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
