//! Sliding windows, calendar windows and no limit, and limits that survive a restart.

#[path = "../support/timestamps.rs"]
mod timestamps;

use crate::client::header;
use crate::plans::{call, config, left, per_user, respond};
use crate::{quota, servers};
use atomic_limiter::http::{Config, Limit, Limits};
use atomic_limiter::{Clock, Quota};
use futures_util::FutureExt;
use std::time::{Duration, UNIX_EPOCH};
use timestamps::Answer;

const HOUR: Duration = Duration::from_secs(3_600);

struct Layer {
    config: Config,
    limits: Limits,
    clock: Clock,
    restarts: bool,
}

impl timestamps::Subject for Layer {
    const RESOLUTION: Duration = Duration::from_secs(1);

    async fn advance(&mut self, by: Duration) {
        let snapshot = self.restarts.then(|| self.limits.save().unwrap());
        self.clock.advance(by);
        if let Some(snapshot) = snapshot {
            self.limits = Limits::new(self.config.clone()).unwrap();
            self.limits.restore(&snapshot).unwrap();
        }
    }

    async fn take(&mut self, n: u64) -> Answer {
        let response = respond(&self.limits, "ann", "pro", n);
        Answer {
            passed: response.status() == 200,
            remaining: header(&response, "x-ratelimit-remaining").parse().unwrap_or(u64::MAX),
            retry_after: header(&response, "retry-after").parse().ok().map(Duration::from_secs),
        }
    }
}

#[test]
fn the_headers_agree_with_a_list_of_every_take_even_through_restarts() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let case @ (quota, start) = timestamps::random_case(&mut rng);
        let clock = Clock::manual_at(UNIX_EPOCH + start);
        let config = match seed % 3 {
            0 => config(Limit::global("all", quota), &clock),
            1 => config(per_user(quota), &clock),
            _ => config(per_user(Quota::total(1)).plan("pro", quota, []), &clock),
        };
        let limits = Limits::new(config.clone()).unwrap();
        let layer = Layer { config, limits, clock, restarts: seed % 2 == 0 };
        timestamps::check(layer, case, &mut rng).now_or_never().unwrap();
    }
}

#[tokio::test]
async fn a_file_can_name_each_shape_and_switch_a_limit_off_and_on() {
    let file = |monthly| {
        let limits =
            [("minute", "3/min sliding window"), ("month", monthly)].map(|(name, quota)| {
                format!("[[limit]]\nname = '{name}'\nper = 'address'\nquota = '{quota}'\n")
            });
        Config::from_toml(&limits.concat()).unwrap()
    };
    for server in servers(file("1,000 per month")) {
        let headers = async || {
            let response = server.get("/").await;
            [header(&response, "ratelimit-policy"), header(&response, "ratelimit")]
        };
        let policy = r#""minute";q=3;w=60, "month";q=1000;w=2678400"#;
        assert_eq!(headers().await, [policy, r#""minute";r=2;t=63, "month";r=999;t=2678400"#]);
        server.limits.reload(file("unlimited")).unwrap();
        assert_eq!(headers().await, [r#""minute";q=3;w=60"#, r#""minute";r=1;t=63"#]);
        server.limits.reload(file("1k/month")).unwrap();
        assert_eq!(headers().await, [policy, r#""minute";r=0;t=63, "month";r=998;t=2678400"#]);
        assert_eq!(header(&server.get("/").await, "retry-after"), "63");
    }
}

#[test]
fn a_restore_follows_a_changed_config_as_a_reload_would() {
    let clock = Clock::manual();
    let old = per_user(quota("100/day")).plan("small", quota("10/day"), []).plan(
        "kept",
        quota("50/day"),
        ["secret-key"],
    );
    let old = Limits::new(config(old, &clock)).unwrap();
    for (key, plan) in [("renamed", "small"), ("raised", "kept"), ("secret-key", ""), ("base", "")]
    {
        assert!(call(&old, key, plan, 10).0);
    }
    let snapshot = old.save().unwrap();
    assert!(!String::from_utf8_lossy(&snapshot).contains("secret"));
    let new = per_user(quota("100/day"))
        .plan("tiny", quota("10/day"), [])
        .plan("kept", quota("500/day"), [])
        .plan("other", quota("45/day"), ["secret-key"]);
    let new = Limits::new(config(new, &clock)).unwrap();
    new.restore(&snapshot).unwrap();
    let clients = [("renamed", "tiny"), ("raised", "kept"), ("secret-key", ""), ("base", "")];
    assert_eq!(clients.map(|(key, plan)| left(&new, key, plan)), [0, 490, 40, 90]);

    let global = Limits::new(config(Limit::global("user", quota("7/day")), &clock)).unwrap();
    global.restore(&snapshot).unwrap();
    assert!(global.restore(&snapshot[..snapshot.len() / 2]).is_err());
    assert_eq!(left(&global, "base", ""), 7);
}

#[test]
fn a_plans_fixed_window_keeps_its_edges_for_old_clients_and_new() {
    let clock = Clock::manual();
    let limit = per_user(quota("1/s")).plan("pro", quota("5/day fixed window"), []);
    let start = || Limits::new(config(limit.clone(), &clock)).unwrap();
    let old = start();
    call(&old, "old", "pro", 1);
    clock.advance(9 * HOUR);
    let new = start();
    new.restore(&old.save().unwrap()).unwrap();
    for key in ["old", "new"] {
        assert_eq!(header(&respond(&new, key, "pro", 1), "x-ratelimit-reset"), "54000");
    }
}
