//! What an operator is told.

use crate::plans::{call, config, per_user};
use crate::quota;
use atomic_limiter::Clock;
use atomic_limiter::http::Limits;
use std::sync::{Arc, Mutex};

#[test]
fn a_plan_that_does_not_exist_is_counted_and_gets_the_limits_own_quota() {
    let limit = per_user(quota("5/day")).plan("pro", quota("9/day"), []);
    let limits = Limits::new(config(limit, &Clock::manual())).unwrap();
    assert_eq!((call(&limits, "ann", "pro", 1), limits.unknown_plans()), ((true, 8), 0));
    assert_eq!((call(&limits, "bea", "Pro", 1), limits.unknown_plans()), ((true, 4), 1));
}

#[test]
fn a_shadow_shows_its_hook_what_it_would_have_refused() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let kept = seen.clone();
    let config = config(per_user(quota("1/day")), &Clock::manual()).shadow(true).on_refusal(
        move |_, refusal| {
            assert!(!format!("{refusal:?}").contains("ann"));
            kept.lock().unwrap().push((refusal.key().unwrap().to_owned(), refusal.is_shadow()));
        },
    );
    let limits = Limits::new(config).unwrap();
    (0..2).for_each(|_| assert_eq!(crate::plans::respond(&limits, "ann", "", 1).status(), 200));
    assert_eq!(*seen.lock().unwrap(), [("ann".into(), true)]);
}

#[cfg(all(feature = "tracing", feature = "redis"))]
#[tokio::test]
async fn the_log_has_refusals_reloads_and_outages_and_no_secret() {
    use atomic_limiter::http::Config;

    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let log = Log::default();
    let writer = log.clone();
    // Other tests run on other threads, and this keeps tracing from deciding there that nobody listens.
    let _another = tracing::Dispatch::new(
        tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::sink).finish(),
    );
    let _listening = tracing::subscriber::set_default(
        tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).finish(),
    );

    let limit = per_user(quota("1/day")).plan("pro", quota("9/day"), []);
    let limits = Limits::new(config(limit, &Clock::manual())).unwrap();
    ["gold", "secret"].into_iter().for_each(|plan| _ = call(&limits, "secret", plan, 1));
    limits.reload(Config::new()).unwrap_err();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let file = format!(
        "redis = 'redis://:secret@{closed}'\nlimit = [{{ name = 'a', per = 'global', quota = '1/s' }}]"
    );
    limits.reload(Config::from_toml(&file).unwrap()).unwrap();
    assert!(limits.ping().await.is_err() && limits.ping().await.is_err());

    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    for expected in [
        "plan=\"gold\"",
        "refused a request limit=\"user\" status=429",
        "kept the old limits error=there is no limit",
        "reloaded the limits",
        "Redis is unavailable",
    ] {
        assert_eq!(log.matches(expected).count(), 1, "{expected} in {log}");
    }
    assert!(!log.contains("secret"), "{log}");
}

#[cfg(feature = "metrics")]
#[test]
fn series_come_back_after_the_exporter_has_dropped_them_as_idle() {
    use std::time::Duration;
    let idle = Duration::from_millis(50);
    for clock in [None, Some(Clock::manual())] {
        let builder = metrics_exporter_prometheus::PrometheusBuilder::new();
        let recorder =
            builder.idle_timeout(metrics_util::MetricKindMask::ALL, Some(idle)).build_recorder();
        let _on_this_thread = metrics::set_default_local_recorder(&recorder);
        let config = atomic_limiter::http::Config::new().limit(per_user(quota("1/day")));
        let limits =
            Limits::new(clock.into_iter().fold(config, |it, clock| it.clock(clock))).unwrap();
        for (user, keys) in [("ann", 1), ("bea", 2)] {
            (0..2).for_each(|_| drop(crate::plans::respond(&limits, user, "", 1)));
            let page = recorder.handle().render();
            for line in [
                "admitted_total{limit=\"user\"} 1",
                "refused_total{limit=\"user\",shadow=\"false\"} 1",
                &format!("keys{{limit=\"user\"}} {keys}"),
            ] {
                assert!(page.contains(line), "{line} in {page}");
            }
            while recorder.handle().render().contains("limit=") {
                std::thread::sleep(idle);
            }
        }
    }
}
