//! The values that users have in Redis. `tests/released/redis.jsonl` has some that commit 34b94ff wrote, and the
//! tokens that it then said were left under a quota at a time. That file may never change.

use crate::proxy::Proxy;
use crate::{Server, admitted, limiter};
use atomic_limiter::Quota;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const START: u64 = 1_800_000_000_000_000;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        formats_1_to_4_give_the_answers_of_the_release_that_wrote_them,
        a_pause_under_no_limit_keeps_an_earlier_format_whole,
        format_5_is_as_documented_and_keeps_fields_that_it_does_not_know,
    ]
}

async fn formats_1_to_4_give_the_answers_of_the_release_that_wrote_them() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    for line in include_str!("../released/redis.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let answers: Vec<(String, u64, u64)> =
            serde_json::from_value(case["answers"].clone()).unwrap();
        let value = case["value"].as_str().unwrap();
        for (place, (quota, time, left)) in answers.iter().enumerate() {
            let (reader, name) = (limiter(&store, quota), format!("{line} {place}"));
            server.run::<()>(&["SET", &reader.redis_key(&name), value]);
            proxy.time.store(*time, SeqCst);
            assert_eq!(reader.status(&name).await.unwrap().remaining(), *left, "{name}");
            assert_eq!(server.run::<String>(&["GET", &reader.redis_key(&name)]), value);
            // A take writes it in the new format, which must hold the same.
            assert!(reader.try_acquire(&name, u64::MAX).await.is_err() || quota == "unlimited");
            assert_eq!(reader.status(&name).await.unwrap().remaining(), *left, "{name}");
            if let (0, Some((next, _, left))) = (place, answers.last()) {
                assert_eq!(
                    limiter(&store, next).status(&name).await.unwrap().remaining(),
                    *left,
                    "{name}"
                );
            }
        }
    }
}

async fn a_pause_under_no_limit_keeps_an_earlier_format_whole() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let (off, on) = (limiter(&store, "unlimited"), limiter(&store, "1/s burst 20"));
    server.run::<()>(&["SET", &on.redis_key("key"), "1 3 0 1000000 1800000000000000 20"]);
    proxy.time.store(START, SeqCst);
    off.pause_for("key", Duration::from_secs(5)).await.unwrap();
    assert_eq!(admitted(&off, "key", 1).await + admitted(&on, "key", 1).await, 0);
    proxy.time.fetch_add(5_000_000, SeqCst);
    assert_eq!(admitted(&on, "key", 20).await, 8);
}

/// Users have such keys stored. This test may never change.
async fn format_5_is_as_documented_and_keeps_fields_that_it_does_not_know() {
    let server = Server::start(&[]);
    let (proxy, store) = Proxy::start(server.port).await;
    let doubles =
        |numbers: &[f64]| numbers.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let quota = |shape: u8, day: u8, numbers| [&[shape, day, 0, 0][..], &doubles(numbers)].concat();
    let field = |tag: u8, bytes: &[u8]| [&[tag, bytes.len() as u8, 0][..], bytes].concat();
    let (start, month_end) = (START as f64, 1_801_440_000e6);
    let month = quota(b'c', 1, &[1_000.0, 31.0 * 86_400e6, 1_000.0]);
    let value = |left: f64, stamp: f64, carried: f64, pause: &[u8]| {
        let hidden = [&month[..], &doubles(&[month_end, 380.0, 0.0, 380.0])].concat();
        let budget = [&month[..], &doubles(&[month_end, 400.0, 0.0, carried, 0.0])].concat();
        let head = [&b"5"[..], &quota(b'r', 0, &[10.0, 1e6, 20.0]), &doubles(&[left, 0.0, stamp])]
            .concat();
        [&head[..], pause, &field(b'h', &hidden), &field(b'b', &budget), &field(b'?', b"later")]
            .concat()
    };
    let (rate, mut client) =
        (limiter(&store, "10/s burst 20"), redis::Client::open(server.url()).unwrap());
    let key = rate.redis_key("abc");
    let paused = value(0.0, start, 20.0, &field(b'p', &doubles(&[start + 1e6])));
    redis::cmd("SET").arg(&key).arg(paused).exec(&mut client).unwrap();
    proxy.time.store(START + 500_000, SeqCst);
    assert_eq!(admitted(&rate, "abc", 1).await, 0);
    proxy.time.store(START + 1_000_000, SeqCst);
    assert_eq!(rate.try_acquire("abc", 3).await.unwrap().remaining(), 7);
    assert_eq!(server.run::<Vec<u8>>(&["GET", &key]), value(7.0, start + 1e6, 10.0, &[]));
    let monthly = rate.with_quota("1000/month".parse::<Quota>().unwrap()).unwrap();
    assert_eq!(monthly.status("abc").await.unwrap().remaining(), 597);
}
