//! What each kind of answer does.

use crate::{Scripted, ms, pacer, response};
use atomic_limiter::client::{NotSent, Pacer};
use atomic_limiter::{Clock, Quota};
use std::time::{Duration, UNIX_EPOCH};
use tokio::time::sleep;

/// The milliseconds from this answer until the next call, less what a timer can be late.
async fn wait_after(answer: &str) -> u64 {
    let (server, pacer) = (Scripted::answering_first(answer), pacer("unlimited"));
    server.get(&pacer, "http://a/").await.unwrap();
    server.get(&pacer, "http://a/").await.unwrap();
    server.times()[1] / 10 * 10
}

#[tokio::test(start_paused = true)]
async fn each_way_to_ask_for_a_wait_is_obeyed() {
    let date = "date: Sat, 02 Jan 2027 12:00:00 GMT";
    let spent = format!("200\n{date}\nx-ratelimit-remaining: 0\nx-ratelimit-reset:");
    for (answer, wait) in [
        ("429\nretry-after: 7".into(), 7_000),
        ("429\nRetry-After:  2.5 ".into(), 2_500),
        ("429\nretry-after: 7, 7".into(), 7_000),
        ("503\nretry-after: 7".into(), 7_000),
        ("403\nretry-after: 60".into(), 60_000),
        ("429\nretry-after: 2\nretry-after-ms: 1500".into(), 1_500),
        (format!("429\n{date}\nretry-after: Sat, 02 Jan 2027 12:00:30 GMT"), 30_000),
        (format!("429\n{date}\nretry-after: Saturday, 02-Jan-27 12:00:30 GMT"), 30_000),
        ("429".into(), 1_000),
        ("429\nretry-after: soon".into(), 1_000),
        ("429\nretry-after: -5".into(), 1_000),
        ("429\nretry-after: 18446744073709551615s 1000ms".into(), 1_000),
        ("200\ngrpc-status: 8\ngrpc-retry-pushback-ms: 2500".into(), 2_500),
        ("200\ngrpc-status: 14\ngrpc-retry-pushback-ms: 2500".into(), 2_500),
        ("200\ngrpc-status: 8\ngrpc-retry-pushback-ms: -1".into(), 1_000),
        ("200\nratelimit: \"day\";r=0;t=90".into(), 90_000),
        ("429\nratelimit: \"day\";r=0;t=90".into(), 90_000),
        ("200\nratelimit: day;r=0;t=90".into(), 90_000),
        ("200\nratelimit: \"a\";r=5;t=1, \"b\";r=0;t=9\nratelimit: \"c\";r=0;t=4".into(), 9_000),
        ("200\nratelimit: limit=10, remaining=0, reset=8\nratelimit-policy: 10;w=10".into(), 8_000),
        ("200\nratelimit-remaining: 0\nratelimit-reset: 8".into(), 8_000),
        ("200\nx-rate-limit-remaining: 0.0\nx-rate-limit-reset: 8".into(), 8_000),
        ("200\nx-ratelimit-remaining: 0;w=60".into(), 1_000),
        (
            "200\nx-ratelimit-remaining-requests: 0\nx-ratelimit-reset-requests: 6m0s".into(),
            360_000,
        ),
        (format!("{spent} 45"), 45_000),
        (format!("{spent} 1798891245"), 45_000),
        (format!("{spent} 1798891245000"), 45_000),
        (format!("{spent} 2027-01-02T12:00:45Z"), 45_000),
        (format!("{spent} 1798891245.5\nx-ratelimit-reset-after: 6.25"), 6_250),
    ] {
        assert_eq!(wait_after(&answer).await, wait, "{answer}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_asks_for_no_wait_gets_none() {
    for answer in [
        "500",
        "202\nretry-after: 30",
        "301\nretry-after: 30",
        "200\ngrpc-status: 0",
        "200\nratelimit: \"day\";r=1;t=90",
        "200\nratelimit: ;;;",
        "200\nratelimit: \"up\";r=0;t=9\nratelimit-policy: \"up\";q=9;qu=\"content-bytes\";w=9",
        "200\nx-ratelimit-remaining: -1\nx-ratelimit-reset: 60",
        "200\nx-ratelimit-remaining: NaN\nx-ratelimit-reset: 60",
    ] {
        assert_eq!(wait_after(answer).await, 0, "{answer}");
    }
}

#[tokio::test]
async fn a_date_with_no_date_header_goes_by_the_pacers_clock() {
    let clock = Clock::manual_at(UNIX_EPOCH + Duration::from_secs(1_798_891_200));
    let pacer = Pacer::with_clock(Quota::unlimited(), clock).max_wait(ms(1_000));
    let server = Scripted::answering_first("429\nretry-after: Sat, 02 Jan 2027 12:00:30 GMT");
    server.get(&pacer, "http://a/").await.unwrap();
    let error = server.get(&pacer, "http://a/").await.unwrap_err();
    assert_eq!(error.downcast_ref::<NotSent>().unwrap().retry_after(), Some(ms(30_000)));
}

#[tokio::test(start_paused = true)]
async fn no_more_go_than_are_left_even_if_no_answer_comes() {
    let first = "200\nx-ratelimit-remaining: 30\nx-ratelimit-reset: 60";
    let server =
        Scripted::new(
            move |n, _| if n == 0 { (0, response(first)) } else { (99_000, response("200")) },
        );
    server.get_many(&pacer("unlimited"), 32).await;
    let times = server.times();
    assert_eq!((times[30], times[31] / 10), (0, 6_000));
}

#[tokio::test(start_paused = true)]
async fn a_short_job_goes_at_once_under_a_long_limit() {
    let server = Scripted::new(|n, _| {
        let state = format!("ratelimit: \"h\";r={};t=3600", 4_999 - n);
        (50, response(&format!("200\n{state}\nratelimit-policy: \"h\";q=5000;w=3600")))
    });
    server.get_many(&pacer("unlimited"), 500).await;
    assert!(server.now() < 110, "{}", server.now());
}

#[tokio::test(start_paused = true)]
async fn a_policy_alone_sets_the_pace() {
    let server = Scripted::new(|_, _| (1, response("200\nratelimit-policy: \"s\";q=10;w=2")));
    let pacer = pacer("unlimited");
    server.get_many(&pacer, 52).await;
    assert!((10_000..10_400).contains(&server.now()), "{}", server.now());
    assert!((4.9..=5.0).contains(&pacer.rate("A:80").unwrap()));
}

#[tokio::test(start_paused = true)]
async fn waiters_do_not_all_go_when_a_pause_ends() {
    for first in ["429\nretry-after: 5", "503\nretry-after: 5"] {
        let (server, pacer) = (Scripted::answering_first(first), pacer("1000/s"));
        server.get_many(&pacer, 300).await;
        let times = server.times();
        assert!(times[1] >= 5_000 && times[1..].is_sorted_by(|a, b| a < b), "{times:?}");
        assert!(times[299] < 25_000, "{times:?}");
    }
    let left = |n: usize| format!("200\nratelimit: \"s\";r={};t=60", (5_000 - n) % 5_000);
    let server = Scripted::new(move |n, _| (0, response(&left(n))));
    server.get_many(&pacer("unlimited"), 50).await;
    assert!(server.times()[1] >= 60_000 && server.times().is_sorted_by(|a, b| a < b));
}

#[tokio::test(start_paused = true)]
async fn an_older_answer_does_not_end_a_pause() {
    let plenty = "200\nratelimit: \"s\";r=100;t=1";
    let server = Scripted::new(move |n, _| match n {
        1 => (500, response(plenty)),
        2 => (10, response("429\nretry-after: 9")),
        _ => (0, response(plenty)),
    });
    let pacer = pacer("unlimited");
    server.get_many(&pacer, 3).await;
    server.get_many(&pacer, 1).await;
    assert_eq!(server.times()[3] / 100, 90);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_everything_gets_few_calls_and_is_soon_used_again() {
    for refusal in ["429", "429\nretry-after: 0", "200\ngrpc-status: 8\ngrpc-retry-pushback-ms: 0"]
    {
        let back = tokio::time::Instant::now() + ms(600_000);
        let answer = move || if tokio::time::Instant::now() < back { refusal } else { "200" };
        let server = Scripted::new(move |_, _| (0, response(answer())));
        server.get_many(&pacer("100/s"), 1_000).await;
        let refused = server.times().iter().filter(|time| **time < 600_000).count();
        assert!(refused < 50 && server.now() < 720_000, "{refused} by {}", server.now());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pace_that_has_held_nothing_back_for_five_minutes_is_dropped() {
    let (server, pacer) = (Scripted::answering_first("429"), pacer("100/s"));
    for _ in 0..8 {
        server.get(&pacer, "http://a/").await.unwrap();
        assert_eq!(pacer.rate("a").is_some(), server.now() < 370_000);
        sleep(ms(59_000)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn no_header_holds_a_call_for_longer_than_the_cap() {
    assert_eq!(wait_after("429\nretry-after: 2678400").await, 3_600_000);
    let values = [
        "0",
        "1",
        "3",
        "999999999999999",
        "18446744073709551616",
        "1e308",
        "1e-300",
        "-1",
        "inf",
        "",
        "Fri, 31 Dec 9999 23:59:59 GMT",
        "Thu, 01 Jan 1970 00:00:00 GMT",
        "9999-12-31T23:59:60Z",
        "584years 584years",
        "1.5ms",
        "é",
    ];
    let fields = [
        "retry-after: #",
        "retry-after-ms: #",
        "date: #",
        "grpc-status: 8",
        "x-ratelimit-remaining: #",
        "x-ratelimit-reset: #",
        "ratelimit: \"a\";r=#;t=#",
        "ratelimit: remaining=#, reset=#",
        "ratelimit-policy: \"a\";q=#;w=#",
        "ratelimit-policy: #;w=#",
    ];
    for seed in 0..300 {
        let server = Scripted::new(move |n, _| {
            let mut rng = fastrand::Rng::with_seed(seed * 1_000 + n as u64);
            let mut text = rng.choice(["200", "200", "429", "503"]).unwrap().to_owned();
            for _ in 0..rng.usize(..5) {
                text += &format!("\n{}", rng.choice(fields).unwrap());
            }
            while text.contains('#') {
                text = text.replacen('#', rng.choice(values).unwrap(), 1);
            }
            (0, response(&text))
        });
        server.get_many(&pacer("unlimited").max_pause(ms(5_000)), 20).await;
        let times = server.times();
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= 5_005), "seed {seed}: {times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_has_no_state_sets_no_pace_beside_one_that_has() {
    let named = "ratelimit-policy: \"s\";q=10;w=1, \"day\";q=10000;w=86400";
    for headers in [
        format!("{named}\nratelimit: \"s\";r=0;t=1"),
        format!("{named}\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 1"),
        "ratelimit-policy: 10000;w=86400, 10;w=1\nratelimit: limit=10, remaining=0, reset=1".into(),
        named.into(),
    ] {
        let answer = format!("200\n{headers}");
        let server = Scripted::new(move |_, _| (30, response(&answer)));
        server.get_many(&pacer("100/s"), 100).await;
        assert!((9_000..13_000).contains(&server.now()), "{headers}: {}", server.now());
    }
}

#[tokio::test(start_paused = true)]
async fn one_routes_limit_does_not_outlast_its_answers() {
    for (first, most) in [
        ("200\nratelimit: \"login\";r=0;t=60\nratelimit-policy: \"login\";q=1;w=60", 130_000),
        ("200\nx-ratelimit-remaining: 5\nx-ratelimit-reset: 3600", 1_000),
    ] {
        let server = Scripted::new(move |n, _| (10, response(if n == 0 { first } else { "200" })));
        server.get_many(&pacer("unlimited"), 200).await;
        assert!(server.now() < most, "{first}: {}", server.now());
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_get_no_answer_do_not_close_a_host_until_its_reset() {
    let first = "200\nx-ratelimit-remaining: 5\nx-ratelimit-reset: 3600";
    let server = Scripted::new(move |n, _| (if n == 0 { 0 } else { 9_000 }, response(first)));
    let pacer = pacer("unlimited");
    for _ in 0..10 {
        let _ = tokio::time::timeout(ms(10), server.get(&pacer, "http://a/")).await;
    }
    assert_eq!(server.times().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn long_calls_from_an_earlier_window_neither_use_its_credit_nor_end_it() {
    let left = |calls: usize| response(&format!("200\nratelimit: \"s\";r={calls};t=10"));
    let server = Scripted::new(move |n, _| match n {
        0 => (0, left(19)),
        1..20 => (12_000, left(19 - n)),
        _ => (10, left(39 - n)),
    });
    let pacer = pacer("unlimited");
    let later = async {
        sleep(ms(11_000)).await;
        server.get_many(&pacer, 15).await;
        sleep(ms(2_000)).await;
        server.get_many(&pacer, 5).await;
    };
    tokio::join!(server.get_many(&pacer, 20), later);
    assert!(server.times()[34] < 12_000 && server.now() < 15_000, "{:?}", server.times());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_names_no_time_does_not_shorten_a_known_wait() {
    let server = Scripted::new(|n, _| match n {
        0 => (200, response("200\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 60")),
        1 => (200, response("429")),
        _ => (0, response("200")),
    });
    server.get_many(&pacer("unlimited"), 3).await;
    assert!(server.times()[2] >= 60_000, "{:?}", server.times());
}

#[tokio::test(start_paused = true)]
async fn neither_quiet_hours_nor_an_outage_count_against_a_hosts_rate() {
    for (refusal, after) in [("429\nretry-after: 50", 1_260), ("503\nretry-after: 600", 260)] {
        let server =
            Scripted::new(move |n, _| (0, response(if n == after { refusal } else { "200" })));
        let pacer = pacer("100/s");
        for _ in 0..60 {
            server.get_many(&pacer, 1).await;
            sleep(ms(60_000)).await;
        }
        server.get_many(&pacer, after + 540).await;
        let times = server.times();
        assert!(times[after + 599] - times[after + 1] < 40_000, "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_pause_after_a_long_one_is_not_stretched() {
    let answers = ["429\nretry-after: 60", "429\nretry-after: 2", "200"];
    let server = Scripted::new(move |n, _| (0, response(answers[n])));
    server.get_many(&pacer("unlimited"), 3).await;
    assert_eq!(server.times()[2] / 100, 620);
}
