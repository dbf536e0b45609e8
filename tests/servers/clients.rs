//! Listing clients, and asking about a sample request.

use crate::plans::{call, config, per_user, respond};
use crate::{per_address, quota};
use atomic_limiter::Clock;
use atomic_limiter::http::{Config, Limit, Limits};
use hyper::Request;
use std::time::Duration;

fn top(limits: &Limits, limit: &str, count: usize) -> Vec<(String, u64)> {
    let clients = limits.top_clients(limit, count).unwrap();
    clients.iter().map(|(client, used)| (client.name().unwrap_or("?").into(), *used)).collect()
}

#[tokio::test]
async fn the_clients_who_have_used_most_are_listed_by_name_from_the_heaviest() {
    let clock = Clock::manual();
    let limit = per_user(quota("100/day")).plan("pro", quota("900/day"), ["listed"]);
    let limits = Limits::new(config(limit, &clock)).unwrap();
    let long = "a".repeat(257);
    for (key, plan, cost) in
        [("ann", "", 5), ("listed", "", 300), ("bea", "pro", 200), (&long, "", 50)]
    {
        assert!(call(&limits, key, plan, cost).0);
    }
    limits.client("user", "ann").under(quota("100/day")).charge(145).await.unwrap();
    let expected = [("listed", 300), ("bea", 200), ("ann", 150), ("?", 50)];
    assert_eq!(top(&limits, "user", usize::MAX), expected.map(|(name, used)| (name.into(), used)));
    assert_eq!(top(&limits, "user", 0), []);

    let (nameless, _) = limits.top_clients("user", 4).unwrap().remove(3);
    nameless.block(Duration::from_secs(60)).await.unwrap();
    assert!(!call(&limits, &long, "", 1).0);
    clock.advance(Duration::from_secs(86_400));
    assert_eq!(top(&limits, "user", 9), [("ann".into(), 50)]);
}

#[test]
fn a_flood_of_keys_does_not_push_out_the_names_of_the_heaviest() {
    let config = config(per_user(quota("100/day")), &Clock::manual());
    let limits = Limits::new(config.clone()).unwrap();
    respond(&limits, "heavy", "", 90);
    (0..40_000).for_each(|key| drop(respond(&limits, &key.to_string(), "", 1)));
    limits.reload(config).unwrap();
    let clients = top(&limits, "user", usize::MAX);
    assert_eq!((&clients[0], clients.len()), (&("heavy".into(), 90), 40_001));
    assert!(clients.iter().filter(|(name, _)| name != "?").count() <= 16_384);
}

#[tokio::test]
async fn an_address_is_listed_as_text_that_names_it_again() {
    let limits =
        Limits::new(per_address("9 total").limit(Limit::global("all", quota("9/s")))).unwrap();
    for (address, tokens) in [("::ffff:192.0.2.1", 2), ("2001:db8:0:1ff::7", 3)] {
        limits.client("address", address).take(tokens).await.unwrap();
    }
    assert_eq!(
        top(&limits, "address", 5),
        [("2001:db8:0:100::".into(), 3), ("192.0.2.1".into(), 2)]
    );
    assert_eq!(limits.status("address", "2001:db8:0:100::").await.unwrap().remaining(), 6);
    assert!(limits.top_clients("all", 1).unwrap_err().to_string().contains("is global"));
}

#[tokio::test]
async fn a_client_that_finds_no_room_cannot_be_blocked() {
    let limits = Limits::new(per_address("9 total").max_keys(1)).unwrap();
    limits.client("address", "192.0.2.1").take(1).await.unwrap();
    let error =
        limits.client("address", "192.0.2.2").block(Duration::from_secs(9)).await.unwrap_err();
    assert!(error.to_string().contains("no room"));
}

#[tokio::test]
async fn no_key_is_in_a_snapshot_or_in_what_debug_shows() {
    let limit = per_user(quota("9/day")).plan("pro", quota("9/day"), ["secret-listed"]);
    let config = config(limit, &Clock::manual());
    let limits = Limits::new(config.clone()).unwrap();
    ["secret-listed", "secret-other"]
        .into_iter()
        .for_each(|key| drop(respond(&limits, key, "", 1)));
    let request =
        Request::get("/").header("key", "secret-listed").header("cost", 1).body(()).unwrap();
    let applied = limits.applying_to(&request, [192, 0, 2, 1].into());
    let shown = format!("{config:?} {limits:?} {:?} {applied:?}", limits.top_clients("user", 2));
    let snapshot = limits.save().unwrap();
    assert!(!shown.contains("secret") && !String::from_utf8_lossy(&snapshot).contains("secret"));

    let restored = Limits::new(config).unwrap();
    restored.restore(&snapshot).unwrap();
    let mut names = top(&restored, "user", 2);
    names.sort();
    assert_eq!(names, [("?".into(), 1), ("secret-listed".into(), 1)]);
}

#[tokio::test]
async fn a_sample_request_is_told_its_limits_and_changes_nothing() {
    let by_key = Limit::per_api_key("key", "key", quota("1/s"))
        .plan("pro", quota("5 total"), ["paying"])
        .plan_of(|_, _| Some("no such plan"))
        .cost(|request| if request.path() == "/free" { 0 } else { 2 });
    let config = Config::new().limit(by_key).limit(Limit::global("all", quota("9 total")));
    let limits = Limits::new(config.trust_proxies(["10.0.0.1"]).exempt_paths(["/health"])).unwrap();
    let applied = |path, key| {
        let request = Request::get(path).header("key", key).header("x-forwarded-for", "192.0.2.1");
        let applied = limits.applying_to(&request.body(()).unwrap(), [10, 0, 0, 1].into());
        let text = |it: atomic_limiter::http::AppliedLimit| {
            format!("{} {:?} {:?} {} {}", it.name, it.client, it.plan, it.quota, it.cost)
        };
        applied.into_iter().map(text).collect::<Vec<_>>()
    };
    let all = "all None None 9 total 1";
    assert_eq!(applied("/", "paying"), [r#"key Some("paying") Some("pro") 5 total 2"#, all]);
    assert_eq!(applied("/", "made up"), [r#"key Some("192.0.2.1") None 1/s 2"#, all]);
    assert_eq!(applied("/free", ""), [all]);
    assert!(applied("/health", "").is_empty());
    assert_eq!(
        (limits.status("all", "").await.unwrap().remaining(), limits.unknown_plans()),
        (9, 0)
    );
}

#[tokio::test]
async fn a_user_who_is_named_like_an_address_spends_only_their_own_bucket() {
    let limits = Limits::new(Config::new().limit(per_user(quota("9 total")))).unwrap();
    let user = limits.client("user", "192.0.2.1");
    let address = limits.client_at("user", [192, 0, 2, 1].into());
    user.take(4).await.unwrap();
    user.charge(4).await.unwrap();
    assert_eq!(address.take(2).await.unwrap().remaining(), 7);
    assert_eq!(call_with_no_key(&limits).await, "\"user\";r=6");
    limits.reset("user", "192.0.2.1").await.unwrap();
    assert_eq!(user.status().await.unwrap().remaining(), 9);
}

async fn call_with_no_key(limits: &Limits) -> String {
    use tower::{Layer, ServiceExt};
    let app = tower::service_fn(async |_| Ok::<_, ()>(hyper::Response::new(String::new())));
    let service = limits.layer(app).with_peer(([192, 0, 2, 1], 1).into());
    crate::client::header(&service.oneshot(Request::new(())).await.unwrap(), "ratelimit")
}
