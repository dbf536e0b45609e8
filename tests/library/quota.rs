use crate::exact::random_quota;
use crate::{ms, quota};
use atomic_limiter::{Calendar, Quota};
use std::time::Duration;

#[test]
fn text_is_read_as_people_type_it() {
    let five_minutes = Quota::new(100, ms(300_000)).unwrap();
    let spellings: [(Quota, &[&str]); 10] = [
        (
            Quota::per_second(10),
            &[
                "10/s",
                " 10 / Sec ",
                "10 per second",
                "10r/s",
                "10 RPS",
                "10 requests per second",
                "10/1s",
            ],
        ),
        (
            Quota::per_second(10).burst(20),
            &["10/s burst 20", "10/S, Burst=20", "10/s;burst:20", "10/s\u{a0}burst\t20\r\n"],
        ),
        (
            five_minutes,
            &["100 per 5 minutes", "100/5m", "100/300s", "100 every 5 min", "100per5min"],
        ),
        (
            Quota::per_minute(60).fixed_window(),
            &["60/min fixed window", "60 rpm Fixed-Window", "60/m fixed_window"],
        ),
        (
            Quota::per_hour(1_000).burst(5).fixed_window(),
            &["1_000/h burst 5, fixed window", "1000 an hour fixed window burst 5"],
        ),
        (
            Quota::total(100),
            &[
                "100 total",
                "100 TOTAL",
                "100 tokens total",
                "0/s burst 100",
                "0/h burst 100 fixed window",
            ],
        ),
        (Quota::per_day(3), &["3/d", "3 a day", "3/24h", "3 per 86400 seconds"]),
        (Quota::new(3, ms(604_800_000)).unwrap(), &["3/week", "3/7d"]),
        (Quota::new(1, ms(1)).unwrap(), &["1/ms", "1/1000us", "1/1000µs", "1 per 1_000_000 ns"]),
        (Quota::total(0), &["0 total", "0 per 60 s"]),
    ];
    for (expected, texts) in spellings {
        for text in texts {
            assert_eq!(text.parse(), Ok(expected), "{text}");
        }
    }
}

#[test]
fn windows_and_no_limit_are_read_as_people_type_them() {
    let calendar = |unit| Quota::per_calendar(1_000, unit);
    let spellings: [(Quota, &[&str]); 13] = [
        (
            Quota::per_minute(100).sliding_window(),
            &[
                "100/min sliding window",
                "100 rpm, Sliding-Window",
                "100/60s rolling_window burst 100",
            ],
        ),
        (calendar(Calendar::Hour), &["1000 per calendar hour", "1k/calendar-h"]),
        (calendar(Calendar::Day), &["1000 per calendar day", "1,000 calls a Calendar Day\r\n"]),
        (calendar(Calendar::Week), &["1000 per calendar week", "1000/1 calendar wk"]),
        (
            calendar(Calendar::Month),
            &["1000/month", "1000 per calendar month", "1000/1mo", "1000/MONTH fixed window"],
        ),
        (calendar(Calendar::Year), &["1000 per year", "1000/y", "1000 per calendar year"]),
        (calendar(Calendar::Month).burst(3_000), &["1000/month burst 3k"]),
        (calendar(Calendar::Month), &["1000/month on day 1 at midnight", "1000/month (UTC)"]),
        (
            calendar(Calendar::Month).on_day(20),
            &[
                "1000/month on day 20",
                "1k per Month, ON THE 20th",
                "1000/mo on 20 at 00:00:00Z\r\n",
            ],
        ),
        (
            calendar(Calendar::Day).at(7, 0),
            &[
                "1000 per calendar day at 07:00",
                "1000/calendar day at 7am UTC",
                "1k a calendar d @7",
            ],
        ),
        (
            calendar(Calendar::Month).on_day(31).at(19, 30).burst(5),
            &[
                "1000/month on day 31 at 19:30 burst 5",
                "1000/month burst 5, at 7:30 PM on the 31st",
            ],
        ),
        (Quota::per_calendar(0, Calendar::Month).on_day(3), &["0/month on day 3", "0 total"]),
        (Quota::unlimited(), &["unlimited", " Unlimited\n"]),
    ];
    for (expected, texts) in spellings {
        for text in texts {
            assert_eq!(text.parse(), Ok(expected), "{text}");
        }
    }
}

#[test]
fn numbers_are_read_exactly() {
    for (text, plain) in [
        ("0.5/s", "1/2s"),
        (".5/s", "1/2s"),
        ("1.5/s", "3/2s burst 2"),
        ("0.33/s", "33/100s burst 1"),
        ("99.99/s", "9999/100s burst 100"),
        ("33.333333/s", "33333333/1000000s burst 34"),
        ("1.50/s", "3/2s burst 2"),
        ("0.1/s burst 5", "1/10s burst 5"),
        ("2.0/s", "2/s"),
        ("10/1.5h", "10/90min"),
        ("1,000 requests per hour", "1000/h"),
        ("1,234,567.5/day", "2469135/2days burst 1234568"),
        ("10/s,burst 20", "10/s burst 20"),
        ("10k/h", "10000/h"),
        ("1.5K tokens per min", "1500/min"),
        ("2M total", "2000000 total"),
        ("10MB/s", "10000000/s"),
        ("10 mb/s", "10000000/s"),
        ("512 KiB/s burst 1 MiB", "524288/s burst 1048576"),
        ("1.5 GiB/day sliding window", "1610612736/day sliding window"),
        ("100 bytes/s", "100/s"),
        ("512 B/s burst 64B", "512/s burst 64"),
    ] {
        assert_eq!(quota(text).to_string(), plain, "{text}");
    }
}

#[test]
fn text_is_written_in_its_shortest_form() {
    for text in [
        "10/s",
        "10/s burst 20",
        "100/5min",
        "60/min fixed window",
        "100 total",
        "1/day",
        "1/2days",
        "3/1500ms",
        "1/7ns",
        "100/min sliding window",
        "1000 per calendar day",
        "5 per calendar week burst 10",
        "90 per calendar day at 07:00",
        "1000/month on day 20 at 00:05 burst 10",
        "1000/month",
        "1000/year",
        "unlimited",
    ] {
        assert_eq!(quota(text).to_string(), text);
    }
    assert_eq!(format!("{:?}", Quota::per_hour(2)), "Quota(2/h)");
}

#[test]
fn an_error_names_the_wrong_part_and_what_is_allowed() {
    for (text, part, allowed) in [
        ("", "ends early", "10/s"),
        ("ten/s", "\"ten\"", "a number such as"),
        ("-1/s", "\"-\"", "a number such as"),
        ("1,00,000/s", "\"1,00,000\"", "1_000"),
        ("1,5/s", "\"1,5\" is ambiguous", "1.5 or 15"),
        ("1.500/s", "\"1.500\" is ambiguous", "1.5 or 1500"),
        ("500000/1M", "\"M\" is ambiguous", "a month or a minute"),
        ("5/M", "\"M\" is ambiguous", "\"min\""),
        ("10Mb/s", "\"Mb\"", "bits or bytes"),
        ("10 Mbps", "\"Mbps\"", "bits or bytes"),
        ("1B tokens/day", "\"B\"", "bytes or billion"),
        ("1B/day", "\"B\"", "bytes or billion"),
        ("2b total", "\"B\"", "bytes or billion"),
        ("10 million bits/s", "\"bits\"", "bits or bytes"),
        ("10/second;100/minute", "one limit", "write two limits"),
        ("10/s and 1k per day", "one limit", "write two limits"),
        ("10x/s", "\"x\"", "\"per\""),
        ("10", "ends early", "\"total\""),
        ("10/", "ends early", "min, h, day"),
        ("10/fortnight", "\"fortnight\"", "week, month or year"),
        ("10/3 months", "a calendar window is one", "1000/90days"),
        ("10 per calendar minute", "a calendar window is one", "hour, day"),
        ("90/day at 07:00", "only a calendar day", "90 per calendar day at 07:00"),
        ("90 per calendar hour at 00:30", "only a calendar day", "time of day"),
        ("90 per calendar week on day 2", "only a month", "1000/month on day 20"),
        ("90/30days on day 2", "only a month", "1000/month on day 20"),
        ("10/month on day 0", "day of the month", "1 to 31"),
        ("10/month on day 32", "day of the month", "1 to 31"),
        ("10/month on Monday", "\"Monday\"", "on day 20"),
        ("10/month on day 2 on day 3", "\"on\"", "once each"),
        ("10/month at 24:00", "time of day", "00:00 to 23:59"),
        ("10/month at 7:5", "\"5\"", "two digits"),
        ("10/month at 7.30", "\"7.30\"", "at 07:00"),
        ("10/month at 07:00:30", "whole minute", "at 07:00"),
        ("10/month at 13 pm", "\"pm\"", "1 to 12"),
        ("90 per calendar day at 00:00 America/Los_Angeles", "\"America/Los_Angeles\"", "in UTC"),
        ("90 per calendar day in Europe/Berlin", "zone \"Europe/Berlin\"", "at 07:00"),
        ("90 per calendar day at midnight PST", "zone \"PST\"", "at 07:00"),
        ("90 per calendar day at 07:00 UTC+2", "zone \"UTC+2\"", "at 07:00"),
        ("90 per calendar day at 07:00-05:00", "zone \"-05:00\"", "at 07:00"),
        ("10/month sliding window", "cannot slide", "30days sliding window"),
        ("10/s burst 5 sliding window", "burst 5", "no burst of its own"),
        ("10/1500us sliding window", "1500us", "whole number of milliseconds"),
        ("10/s fixed window sliding window", "\"sliding\"", "once each"),
        ("1.5/s fixed window", "a window's count", "whole number"),
        ("10/s burst 1.5", "the burst", "whole number"),
        ("10/1.5ns", "the period", "whole number of nanoseconds"),
        ("unlimited burst 5", "\"burst\"", "nothing after"),
        ("10/s brust 2", "\"brust\"", "burst N"),
        ("10/s burst", "ends early", "the burst"),
        ("10/s burst 1 burst 2", "\"burst\"", "once each"),
        ("10/s fixed window fixed window", "\"fixed\"", "once each"),
        ("10/s fixed", "ends early", "\"window\""),
        ("5 total burst 2", "\"burst\"", "nothing after"),
        ("99999999999999999999/s", "\"99999999999999999999\"", "18 digits"),
        ("10 per 0 s", "10/0s", "1 ns to 366 days"),
        ("10/367d", "10/367days", "1 ns to 366 days"),
        ("100_000_000_001/s", "100000000001/s", "at most 100_000_000_000 a second"),
        ("400_000_000_000_000_001 total", "400000000000000001", "at most 400_000_000_000_000_000"),
        (
            "400_000_000_000_000_001/366d burst 1",
            "400000000000000001",
            "at most 400_000_000_000_000_000",
        ),
        ("1/day burst 1831", "burst 1831", "within five years"),
        (&format!("1/s{}", " ".repeat(254)), "257", "256 bytes"),
    ] {
        let message = text.parse::<Quota>().unwrap_err().to_string();
        assert!(message.contains(part) && message.contains(allowed), "{text}: {message}");
    }
}

#[test]
fn the_edges_of_the_range_are_inside_it() {
    let longest = format!("1/s{}", " ".repeat(253));
    for text in ["100/ns", "1/366d", "400_000_000_000_000_000/366d", "1/day burst 1830", &longest] {
        assert!(text.parse::<Quota>().is_ok(), "{text}");
    }
    assert!(Quota::new(1, Duration::MAX).is_err());
    assert!(Quota::per_second(1).try_burst(u64::MAX).is_err());
}

#[test]
#[should_panic(expected = "the rate must be at most")]
fn a_literal_out_of_range_panics_with_the_rule() {
    let _ = Quota::per_second(u64::MAX);
}

#[test]
fn every_quota_survives_a_round_trip() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let quota = random_quota(&mut rng).quota;
        assert_eq!(quota.to_string().parse(), Ok(quota));
    }
}

#[test]
fn any_text_is_a_quota_or_an_error() {
    let pieces = [
        "1",
        "0",
        "9999999999",
        "/",
        "s",
        " ",
        "burst",
        "per",
        "total",
        "fixed window",
        "_",
        ",",
        ".",
        "İ",
        "µ",
        "٣",
        "\0",
        "w",
        "k",
        "GiB",
        "month",
        "calendar",
        " on day ",
        " at ",
        ":",
        "UTC",
        "sliding window",
        "unlimited",
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..100_000 {
        let text: String = (0..rng.usize(..8)).map(|_| rng.choice(pieces).unwrap()).collect();
        match text.parse::<Quota>() {
            Ok(quota) => {
                assert_eq!(quota.to_string().parse(), Ok(quota), "{text}");
                accepted += 1;
            }
            Err(error) => assert!(!error.to_string().contains('\0')),
        }
    }
    assert!(accepted > 100);
}

#[cfg(feature = "serde")]
#[test]
fn serde_stores_a_quota_as_its_text() {
    assert_eq!(serde_json::to_string(&Quota::total(5)).unwrap(), "\"5 total\"");
    assert_eq!(serde_json::from_str::<Quota>("\"2 per Hour\"").unwrap(), Quota::per_hour(2));
}

#[test]
fn a_float_gives_its_rate_and_a_burst_of_that_rounded_up() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..10_000 {
        let rate = 10f64.powf(rng.f64() * 18.0 - 7.0);
        let quota = Quota::per_second_f64(rate).unwrap();
        let kept = quota.count() as f64 / quota.period().unwrap().as_secs_f64();
        assert!((kept / rate - 1.0).abs() < 1e-9, "{rate} gives {quota}");
        assert_eq!(quota.burst_size(), rate.ceil() as u64);
    }
    for (rate, text) in [
        (0.0, "0/s"),
        (-0.0, "0/s"),
        (0.33, "0.33/s"),
        (1.0 / 3.0, "1/3s"),
        (f64::INFINITY, "unlimited"),
    ] {
        assert_eq!(Quota::per_second_f64(rate), text.parse());
    }
    for rate in [-1.0, f64::NAN, 1e12, 1e300, 1e-300, f64::NEG_INFINITY] {
        let error = Quota::per_second_f64(rate).unwrap_err().to_string();
        assert!(error.ends_with(&format!("1e11 a second, not {rate:?}")), "{error}");
    }
}
