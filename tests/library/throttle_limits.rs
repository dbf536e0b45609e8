//! Throttles on limits that are shared, changed, keyed, or paid at a cost for each item.

use crate::{ms, quota};
use atomic_limiter::{
    Clock, KeyedLimiter, RateLimiter, Reason, SinkError, ThrottledIo, ThrottledSink,
    ThrottledStream,
};
use futures_util::{SinkExt, StreamExt, future::join_all, stream};
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt, repeat, sink};
use tokio::time::{Instant, sleep, timeout};

fn paused(text: &str) -> RateLimiter {
    RateLimiter::with_clock(quota(text), Clock::tokio())
}

fn keyed(text: &str) -> Arc<KeyedLimiter<u8>> {
    Arc::new(KeyedLimiter::with_clock(quota(text), Clock::tokio()))
}

#[tokio::test(start_paused = true)]
async fn no_throttle_loses_data_to_a_spell_at_zero() {
    for zero in ["0/s", "100/s burst 0", "0/s fixed window"] {
        for text in ["100/s burst 10", "100/s fixed window", "100/s sliding window"] {
            let (limiter, keys) = (Arc::new(paused(text)), keyed(text));
            let items = ThrottledStream::new(stream::iter(0..100), limiter.clone()).count();
            let on_key =
                ThrottledStream::new(stream::iter(0..200), keys.clone().key_owned(1)).count();
            let mut messages = ThrottledSink::new(Vec::new(), limiter.clone());
            let mut source = stream::iter(0..100).map(Ok);
            let mut writer =
                ThrottledIo::new(Vec::new(), limiter.clone()).limit_writes(paused("1000/s"));
            let mut reader = ThrottledIo::new(&[7; 100][..], limiter.clone());
            let mut received = Vec::new();
            let spell = async {
                for (after, text) in [(20, zero), (1, text), (500, zero), (60_000, text)] {
                    sleep(ms(after)).await;
                    limiter.set_quota(quota(text));
                    keys.set_quota(quota(text));
                }
            };
            let all = async {
                let write = AsyncWriteExt::write_all(&mut writer, &[7; 100]);
                tokio::join!(
                    items,
                    on_key,
                    messages.send_all(&mut source),
                    write,
                    reader.read_to_end(&mut received),
                    spell
                )
            };
            let (items, on_key, sent, written, read, ()) = timeout(ms(70_000), all).await.unwrap();
            assert_eq!(
                (items, on_key, sent, read.unwrap()),
                (100, 200, Ok(()), 100),
                "{text}, {zero}"
            );
            assert!(
                written.is_ok()
                    && writer.get_ref().len() == 100
                    && messages.into_parts().1.len() == 100
            );
        }
    }
}

#[test]
fn a_blocking_writer_waits_out_a_spell_at_zero() {
    let limiter: &'static RateLimiter = Box::leak(Box::new(RateLimiter::new(quota("0/s"))));
    let writer = std::thread::spawn(move || {
        Write::write_all(&mut ThrottledIo::new(Vec::new(), limiter), &[0; 50])
    });
    std::thread::sleep(ms(20));
    assert!(!writer.is_finished());
    limiter.set_quota(quota("1000/s"));
    writer.join().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_throttle_ends_at_zero_if_nobody_can_change_its_limiter() {
    assert_eq!(ThrottledStream::new(stream::iter(0..9), paused("0/s")).count().await, 0);
    assert_eq!(
        ThrottledStream::new(stream::iter(0..9), Arc::new(paused("2 total"))).count().await,
        2
    );
    assert_eq!(
        ThrottledStream::new(stream::iter(0..9), keyed("2 total").key_owned(1)).count().await,
        2
    );
    let written = AsyncWriteExt::write(&mut ThrottledIo::new(sink(), paused("0/s")), &[0]).await;
    assert_eq!(written.unwrap_err().kind(), ErrorKind::QuotaExceeded);
    let twice = Arc::new(paused("0/s"));
    let mut both = ThrottledIo::unlimited(sink()).limit_reads(twice.clone()).limit_writes(twice);
    assert!(timeout(ms(1), AsyncWriteExt::write(&mut both, &[0])).await.unwrap().is_err());
    assert!(ThrottledSink::new(Vec::new(), paused("0/s")).send(1).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_throttle_stops_waiting_for_a_change_once_nobody_can_make_one() {
    let limiters = ["0/s", "2 total"].map(|text| Arc::new(paused(text)));
    let mut writer = ThrottledIo::new(sink(), limiters[0].clone());
    let items = ThrottledStream::new(stream::iter(0..9), limiters[1].clone()).count();
    let leave = async {
        sleep(ms(10_000)).await;
        drop(limiters);
    };
    let all = async { tokio::join!(AsyncWriteExt::write(&mut writer, &[0]), items, leave) };
    let (written, items, ()) = timeout(ms(20_000), all).await.unwrap();
    assert_eq!((written.unwrap_err().kind(), items), (ErrorKind::QuotaExceeded, 2));
}

#[tokio::test(start_paused = true)]
async fn a_stream_waits_for_a_shared_total_to_be_restocked_or_for_its_key_to_have_room() {
    let stock = Arc::new(paused("2 total"));
    let mut items = ThrottledStream::new(stream::iter(0..3), stock.clone()).skip(2);
    assert!(timeout(ms(60_000), items.next()).await.is_err());
    let (item, ()) = tokio::join!(items.next(), async { stock.refund(1) });
    assert_eq!(item, Some(2));

    let keys = Arc::new(KeyedLimiter::with_clock(quota("10/s"), Clock::tokio()).max_keys(1));
    keys.set_key_quota(&0, Some(quota("1/s")));
    let written =
        AsyncWriteExt::write(&mut ThrottledIo::new(sink(), keys.clone().key_owned(1)), &[0]).await;
    assert!(written.unwrap_err().to_string().contains("no room"));
    let mut items = ThrottledStream::new(stream::iter(0..3), keys.clone().key_owned(1));
    assert!(timeout(ms(2_500), items.next()).await.is_err());
    keys.set_key_quota(&0, None);
    assert_eq!(timeout(ms(1_000), items.count()).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn connections_share_a_limit_evenly_whatever_their_buffers() {
    for (text, rate) in [
        ("1MB/s", 1e6),
        ("200KB/s burst 20KB", 2e5),
        ("100MB/s burst 1MB", 1e8),
        ("60MB/s", 6e7),
        ("20MB/s burst 100", 2e7),
        ("1MB/s fixed window", 1e6),
        ("1MB/s sliding window", 1e6),
    ] {
        let limiter = Arc::new(paused(text));
        limiter.acquire_up_to(u64::MAX);
        let seconds = if rate > 1e7 { 1.0 } else { 20.0 };
        let end = Instant::now() + Duration::from_secs_f64(seconds);
        let connection = async |(kib, reads): (usize, bool)| {
            let mut io = ThrottledIo::new(tokio::io::join(repeat(0), sink()), limiter.clone());
            let (mut buffer, mut moved) = (vec![0; kib * 1024], 0);
            while Instant::now() < end {
                moved += if reads { io.read(&mut buffer).await } else { io.write(&buffer).await }
                    .unwrap();
            }
            moved
        };
        let moved = join_all(
            [(1024, false), (8, false), (64, true), (8, true), (100, false)].map(connection),
        )
        .await;
        let (least, most) = (*moved.iter().min().unwrap(), *moved.iter().max().unwrap());
        assert!(most < least * 5 / 4, "{text}: {moved:?}");
        assert!(moved.iter().sum::<usize>() as f64 > 0.9 * rate * seconds, "{text}: {moved:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_users_connections_share_that_users_bytes_and_say_how_long_they_waited() {
    let (users, start) = (keyed("1000/s"), Instant::now());
    let upload = async |user| {
        let key = users.clone().key_owned(user);
        let mut io = ThrottledIo::new(sink(), key.clone()).limit_writes(key);
        AsyncWriteExt::write_all(&mut io, &[0; 2_000]).await.unwrap();
        assert_eq!((io.writes_waited(), io.reads_waited()), (start.elapsed(), Duration::ZERO));
        start.elapsed()
    };
    assert_eq!(join_all([1, 1, 2].map(upload)).await, [1_000, 3_000, 1_000].map(ms));
}

#[tokio::test(start_paused = true)]
async fn an_item_costs_what_its_closure_says_even_above_the_burst() {
    for (text, times) in
        [("10/s", [0, 0, 100, 2_600, 2_700]), ("10/s fixed window", [0, 0, 1_000, 3_000, 4_000])]
    {
        let start = Instant::now();
        let mut items =
            ThrottledStream::new(stream::iter([6, 0, 5, 25, 1]), paused(text)).with_cost(|n| *n);
        let passed: Vec<_> = items.by_ref().map(|_| start.elapsed()).collect().await;
        assert_eq!((passed, items.waited()), (times.map(ms).to_vec(), ms(times[4])), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sink_takes_nothing_for_an_item_that_a_total_cannot_pay_for() {
    let stock = Arc::new(paused("10 total"));
    let mut sink =
        ThrottledSink::new(Vec::new(), stock.clone()).with_cost(|text: &&str| text.len() as u64);
    sink.send("seven..").await.unwrap();
    assert!(
        matches!(sink.send("four").await, Err(SinkError::Denied(it)) if it.reason() == Reason::Spent)
    );
    assert_eq!((stock.status().remaining(), sink.waited()), (3, Duration::ZERO));
    stock.refund(1);
    sink.flush().await.unwrap();
    assert_eq!(sink.into_parts(), (None, vec!["seven..", "four"]));
}

#[test]
fn refunds_to_a_spent_total_wake_each_stream_a_few_times_and_reach_those_that_are_polled() {
    let (stock, clock) = crate::manual("1 total");
    let stock = Arc::new(stock.starting_with(0));
    let mut simulation = crate::simulation::Simulation::new(&clock);
    for _ in 0..2_000 {
        let mut items = ThrottledStream::new(stream::iter(0..1), stock.clone());
        simulation.spawn(async move { items.next().await.is_some() });
    }
    for refunds in 1..=1_990 {
        stock.refund(1);
        simulation.settle();
        assert_eq!(simulation.ends.iter().flatten().count(), refunds);
    }
    assert!(simulation.polls < 4 * 2_000, "{} polls", simulation.polls);
    let waiting: Vec<_> = (0..2_000).filter(|task| simulation.ends[*task].is_none()).collect();
    waiting[..9].iter().for_each(|task| simulation.abandon(*task));
    stock.refund(1);
    simulation.run_for(ms(1_000), ms(1));
    assert!(simulation.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_starts_again_after_a_change_counts_from_its_first_start() {
    let (limiter, start) = (Arc::new(paused("10/s").starting_with(0)), Instant::now());
    let mut items = ThrottledStream::new(stream::iter([10]), limiter.clone()).with_cost(|n| *n);
    tokio::join!(items.next(), async {
        sleep(ms(900)).await;
        limiter.set_quota(quota("9/s"));
    });
    assert!(items.waited() == start.elapsed() && items.waited() > ms(1_000));
}

#[test]
fn a_stream_that_is_never_polled_stops_nobody_once_its_piece_cannot_fit() {
    for before in ["100000/s burst 5", "0/s", "3 total"] {
        let (limiter, clock) = crate::manual(before);
        let limiter = Arc::new(limiter.starting_with(0));
        let mut simulation = crate::simulation::Simulation::new(&clock);
        let mut items =
            ThrottledStream::new(stream::iter([500]), limiter.clone()).with_cost(|n| *n);
        simulation.spawn(async move { items.next().await.is_some() });
        simulation.run_for(ms(1) / 10, ms(1) / 10);
        simulation.abandon(0);
        limiter.set_quota(quota("1/s burst 5"));
        simulation.spawn(async { limiter.acquire(1).await.is_ok() });
        simulation.run_for(ms(1_010), ms(1));
        assert!(simulation.ends[1].is_some(), "{before}");
    }
}
