//! Order, deadlines, cancelling, keys and caps.

use crate::{Scripted, ms, pacer, response};
use atomic_limiter::client::{NotSent, Pacer};
use atomic_limiter::{Clock, Quota};
use futures_util::FutureExt;
use futures_util::future::join_all;
use std::pin::pin;
use tokio::time::{sleep, timeout};
use tower::BoxError;

fn taking(milliseconds: u64) -> Scripted {
    Scripted::new(move |_, _| (milliseconds, response("200")))
}

fn not_sent<T: std::fmt::Debug>(answer: Result<T, BoxError>) -> NotSent {
    *answer.unwrap_err().downcast().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_host_with_no_limit_gets_the_ceiling_and_no_more() {
    for (ceiling, least, most) in [
        ("100/s", 9_000, 9_700),
        ("100/s burst 1", 9_990, 10_500),
        ("100/s sliding window", 9_000, 11_000),
    ] {
        let server = taking(20);
        server.get_many(&pacer(ceiling), 1_000).await;
        assert!((least..most).contains(&server.times()[999]), "{ceiling}: {}", server.now());
    }
}

#[tokio::test(start_paused = true)]
async fn a_ceiling_holds_after_its_host_is_forgotten() {
    let (server, pacer) = (taking(0), pacer("2 total"));
    server.get_many(&pacer, 2).await;
    sleep(ms(900_000)).await;
    assert_eq!(not_sent(server.get(&pacer, "http://a/").await).retry_after(), None);
}

#[tokio::test(start_paused = true)]
async fn callers_go_in_the_order_of_their_arrival() {
    let server = Scripted::new(|n, _| match n {
        30 | 90 => (20, response("429\nretry-after: 2")),
        120..140 => (20, response(&format!("200\nratelimit: \"a\";r={};t=3", 139 - n))),
        _ => (20, response("200")),
    });
    let pacer = pacer("50/s");
    let call = |n: u64| {
        let (server, pacer) = (server.clone(), pacer.clone());
        tokio::spawn(async move {
            sleep(ms(n)).await;
            server.get(&pacer, &format!("http://a/{n:03}")).await.unwrap()
        })
    };
    join_all((0..200).map(call)).await;
    // Those whose turns come in one tick of the timer may swap places.
    let mut calls = server.calls.lock().unwrap().clone();
    calls.sort();
    assert!(calls.len() == 200 && calls.is_sorted_by_key(|call| &call.1), "{calls:?}");
}

#[tokio::test(start_paused = true)]
async fn a_host_that_is_paused_or_hangs_holds_up_no_other() {
    let server = Scripted::new(|_, url| match url {
        "http://paused/" => (0, response("429\nretry-after: 100")),
        "http://hanging/" => (100_000, response("200")),
        _ => (10, response("200")),
    });
    let pacer = pacer("100/s").max_concurrent(2);
    let stuck = ["http://paused/", "http://hanging/"].repeat(10).into_iter();
    let mut stuck = pin!(join_all(stuck.map(|url| server.get(&pacer, url))));
    assert!(timeout(ms(500), &mut stuck).await.is_err());
    server.get_many(&pacer, 20).await;
    assert!(server.now() < 700, "{}", server.now());
}

#[tokio::test(start_paused = true)]
async fn a_first_call_that_hangs_stops_nobody_for_long() {
    let server = Scripted::new(|n, _| (if n == 0 { 60_000 } else { 1 }, response("200")));
    server.get_many(&pacer("unlimited"), 50).await;
    assert!((125..250).contains(&server.times()[49]), "{:?}", server.times());
}

#[tokio::test(start_paused = true)]
async fn no_more_are_in_flight_than_the_cap() {
    let server = taking(1_000);
    server.get_many(&pacer("unlimited").max_concurrent(3), 30).await;
    let times = server.times();
    assert!(times.windows(4).all(|four| four[3] - four[0] >= 1_000), "{times:?}");
    assert!(server.now() < 10_500);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_fails_at_once_if_it_cannot_be_met_and_otherwise_when_it_comes() {
    let paused = Scripted::answering_first("429\nretry-after: 30");
    for (server, pacer, time, cause) in [
        (paused, pacer("100/s"), 0, "the host takes no call for 30.0s"),
        (taking(0), pacer("1/min"), 0, "the ceiling refused it"),
        (taking(9_000), pacer("100/s").max_concurrent(1), 100, "did not come within 100ms"),
        (taking(9_000), pacer("100/s"), 100, "did not come within 100ms"),
    ] {
        let (pacer, start) = (pacer.max_wait(ms(100)), server.now());
        let mut first = pin!(server.get(&pacer, "http://a/"));
        let _ = (&mut first).now_or_never();
        let error = not_sent(server.get(&pacer, "http://a/").await).to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(((server.now() - start) / 10 * 10, server.times().len()), (time, 1), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_does_not_fail_a_call_that_an_answer_lets_go_in_time() {
    let answers = taking(10).get_many(&pacer("100/s").max_wait(ms(100)), 20).await;
    assert!(answers.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_dropped_or_put_aside_stop_nobody() {
    let (server, pacer) = (Scripted::answering_first("429\nretry-after: 3"), pacer("5 total"));
    server.get(&pacer, "http://a/").await.unwrap();
    assert!(timeout(ms(500), server.get_many(&pacer, 4)).await.is_err());
    let mut put_aside = pin!(server.get(&pacer, "http://a/"));
    assert!((&mut put_aside).now_or_never().is_none());
    assert!(server.get_many(&pacer, 3).await.iter().all(Result::is_ok));
    assert!(server.now() < 7_000, "{:?}", server.times());
    assert!(put_aside.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_dropped_in_flight_give_back_their_places() {
    let server = Scripted::new(|n, _| (if n < 20 { 9_000 } else { 0 }, response("200")));
    let pacer = pacer("unlimited").max_concurrent(1);
    for _ in 0..20 {
        assert!(timeout(ms(10), server.get(&pacer, "http://a/")).await.is_err());
    }
    server.get_many(&pacer, 5).await;
    assert_eq!(server.times()[24], 200);
}

#[tokio::test(start_paused = true)]
async fn every_spelling_of_a_host_is_one_host() {
    let (server, pacer) = (taking(0), pacer("1 total"));
    server.get(&pacer, "https://example.com/a").await.unwrap();
    for url in ["https://EXAMPLE.com:443/b", "http://user@example.com./"] {
        assert!(server.get(&pacer, url).await.is_err(), "{url}");
    }
    for url in ["https://example.com:8443/", "https://www.example.com/", "/no-host"] {
        assert!(server.get(&pacer, url).await.is_ok(), "{url}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_gives_the_key() {
    let pacer = pacer("100/s").key(|call| call.path().starts_with("/search")).max_wait(ms(10));
    let server = Scripted::answering_first("429\nretry-after: 30");
    server.get(&pacer, "http://a/search").await.unwrap();
    assert!(server.get(&pacer, "http://b/search/2").await.is_err());
    assert!(server.get(&pacer, "http://a/items").await.is_ok());
    assert!(pacer.rate_of_key(true).is_some() && pacer.rate_of_key(false).is_none());
}

#[tokio::test(start_paused = true)]
async fn past_the_cap_on_hosts_a_paused_one_is_kept_and_idle_ones_go() {
    let server = Scripted::answering_first("429\nretry-after: 900");
    let pacer = pacer("100/s").max_hosts(2_048).max_wait(ms(10));
    for host in 0..10_000 {
        server.get(&pacer, &format!("http://{host}.example/")).await.unwrap();
    }
    assert!((2_048..=6_144).contains(&pacer.hosts()));
    sleep(ms(600_000)).await;
    assert!(server.get(&pacer, "http://0.example/").await.is_err());
    assert_eq!(pacer.hosts(), 1);
}

#[test]
fn a_manual_clock_ends_a_pause_and_a_deadline() {
    let clock = Clock::manual();
    let pacer = Pacer::with_clock(Quota::per_second(10), clock.clone()).max_wait(ms(5_500));
    let server = Scripted::answering_first("429\nretry-after: 5");
    let get = || Box::pin(server.get(&pacer, "http://a/"));
    get().now_or_never().unwrap().unwrap();
    let (mut second, mut third) = (get(), get());
    assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());
    clock.advance(ms(5_001));
    assert!(second.now_or_never().unwrap().is_ok() && (&mut third).now_or_never().is_none());
    clock.advance(ms(500));
    not_sent(third.now_or_never().unwrap());
}

#[tokio::test(start_paused = true)]
async fn under_the_cap_no_host_is_forgotten() {
    let server = Scripted::new(|_, _| (0, response("429\nretry-after: 600")));
    let pacer = pacer("100/s").max_hosts(100).max_wait(ms(10));
    for host in (0..100).chain(0..100) {
        let _ = server.get(&pacer, &format!("http://{host}.example/")).await;
    }
    assert_eq!(server.times().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn calls_do_not_gather_behind_a_client_that_is_not_ready() {
    use tower::{ServiceBuilder, ServiceExt};
    let server = taking(0);
    let send = {
        let server = server.clone();
        move |request: hyper::Request<()>| {
            server.calls.lock().unwrap().push((server.now(), String::new()));
            sleep(ms(if request.uri() == "http://slow/" { 20_000 } else { 0 }))
                .map(|()| Ok::<_, BoxError>(response("200")))
        }
    };
    let client =
        ServiceBuilder::new().layer(pacer("2/s burst 1")).concurrency_limit(1).service_fn(send);
    let urls = ["http://slow/"].into_iter().chain(["http://a/"; 50]);
    let call = |url| client.clone().oneshot(hyper::Request::get(url).body(()).unwrap());
    assert!(join_all(urls.map(call)).await.iter().all(Result::is_ok));
    let times = server.times();
    assert!(
        times.windows(2).all(|pair| pair[1] - pair[0] >= 495) && times[50] < 46_000,
        "{times:?}"
    );
}
