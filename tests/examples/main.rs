//! Every example, run as a user would run it.

#[path = "../support/client.rs"]
#[cfg_attr(not(all(feature = "tower", feature = "serde", feature = "metrics")), allow(dead_code))]
mod client;
#[path = "../support/example.rs"]
mod example;

use client::{admitted, get, header};
use example::{example, start};
use std::path::Path;

const ANY_PORT: [&str; 2] = ["--listen", "127.0.0.1:0"];

fn output(name: &str, flags: &[&str]) -> (bool, String) {
    let output = example(name).args(flags).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn seckill_sells_exactly_a_total_and_then_gives_no_retry_time() {
    let server = start(example("seckill").args(ANY_PORT).args(["--quota", "100 total"]));
    assert_eq!(admitted(200, server.address, "/seckill", &[]).await, 100);
    let response = get(server.address, "/seckill", &[]).await;
    assert_eq!((response.status().as_u16(), &*header(&response, "retry-after")), (429, ""));
}

#[tokio::test]
async fn seckill_tells_a_client_when_to_retry() {
    let server = start(example("seckill").args(ANY_PORT));
    assert_eq!(get(server.address, "/seckill", &[]).await.body(), "sold, 19 left\n");
    let server = start(example("seckill").args(ANY_PORT).args(["--quota", "1 per hour"]));
    assert_eq!(admitted(3, server.address, "/seckill", &[]).await, 1);
    let seconds: u64 =
        header(&get(server.address, "/seckill", &[]).await, "retry-after").parse().unwrap();
    assert!((3_500..=3_600).contains(&seconds));
}

#[test]
fn seckill_gives_a_one_line_error() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (flags, expected) in [
        (["--quota", "10/x"], "a unit"),
        (["--qouta", "1/s"], "--qouta"),
        (["--listen", "80"], "listen on 80"),
        (["--listen", &taken], &taken),
    ] {
        let (success, text) = output("seckill", &flags);
        assert!(!success && text.lines().count() == 1 && text.contains(expected), "{text}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn seckill_stops_cleanly_on_ctrl_c_even_with_a_stalled_client() {
    let mut server = start(example("seckill").args(ANY_PORT));
    let mut stalled = std::net::TcpStream::connect(server.address).unwrap();
    std::io::Write::write_all(&mut stalled, b"GET /sec").unwrap();
    get(server.address, "/seckill", &[]).await;
    std::process::Command::new("sh")
        .args(["-c", &format!("kill -INT {}", server.child.id())])
        .status()
        .unwrap();
    assert!(server.child.wait().unwrap().success());
}

#[test]
fn handler_handles_some_and_throttles_some() {
    let (success, text) = output("handler", &[]);
    assert!(
        success
            && text.lines().count() == 24
            && text.contains("handled")
            && text.contains("throttled"),
        "{text}"
    );
}

#[cfg(all(feature = "reqwest", feature = "tower"))]
#[test]
fn pace_fetches_every_page_with_few_refusals() {
    let (success, text) = output("pace", &["100"]);
    let counts = |line: &str| -> Vec<u32> { line.split(' ').flat_map(str::parse).collect() };
    let rows: Vec<_> = text.lines().filter(|line| line.contains("refused")).map(counts).collect();
    assert!(success && rows.len() == 3, "{text}");
    assert!(rows.iter().all(|row| row[0] == 100 && row[1] <= 15), "{text}");
    assert!(output("pace", &["many"]).1.contains("a number of pages"));
}

#[test]
fn timeline_draws_what_the_limiter_did() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("timeline.svg");
    let draw = |traffic| {
        output(
            "timeline",
            &["--quota", "2/s burst 4", "--traffic", traffic, "--output", path.to_str().unwrap()],
        )
    };
    assert!(draw("6 at once, Pause 1s, 4/s for 2s").0);
    assert!(std::fs::read_to_string(&path).unwrap().contains("9 admitted, 5 refused"));
    assert!(draw("1000000/s for 1h").1.contains("at most 20000 requests"));
    assert!(draw("lots").1.contains("15 at once"));
    for (quota, title) in [
        ("4/min sliding window", "4 admitted, 8 refused"),
        ("4/month", "8 admitted, 4 refused"),
        ("unlimited", "12 admitted, 0 refused"),
    ] {
        let traffic = ["--traffic", "6 at once, pause 2s, 6 at once"];
        let rest = ["--start", "2028-02-29 23:59:59", "--output", path.to_str().unwrap()];
        assert!(output("timeline", &[&["--quota", quota], &traffic[..], &rest].concat()).0);
        assert!(std::fs::read_to_string(&path).unwrap().contains(title), "{quota}");
    }
}

#[cfg(all(feature = "tower", feature = "actix"))]
#[tokio::test]
async fn each_frameworks_example_limits() {
    for name in ["axum", "hyper", "actix"] {
        let server = start(example(name).arg("127.0.0.1:0"));
        assert_eq!(admitted(10, server.address, "/", &[]).await, 5, "{name}");
    }
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn the_tonic_example_limits() {
    let server = start(example("tonic").arg("127.0.0.1:0"));
    let channel =
        tonic::transport::Channel::from_shared(format!("http://{}", server.address)).unwrap();
    let mut client =
        tonic_health::pb::health_client::HealthClient::new(channel.connect().await.unwrap());
    for call in 1..=6 {
        assert_eq!(
            client.check(tonic_health::pb::HealthCheckRequest::default()).await.is_ok(),
            call <= 5
        );
    }
}

#[cfg(all(feature = "tower", feature = "serde", feature = "metrics"))]
#[tokio::test]
async fn the_gateway_limits_refunds_reloads_and_reports() {
    let shipped = start(example("gateway").args(ANY_PORT));
    assert_eq!(
        header(&get(shipped.address, "/", &[]).await, "ratelimit-policy"),
        r#""client";q=20;w=2"#
    );

    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gateway.toml");
    let slow = include_str!("../../examples/gateway.toml")
        .replace("10/s burst 20", "3 total")
        .replace("20/s burst 40", "5 total");
    std::fs::write(&path, &slow).unwrap();
    let server = start(example("gateway").args(ANY_PORT).arg("--config").arg(&path));
    assert_eq!(get(server.address, "/fail", &[]).await.status(), 502);
    assert_eq!(admitted(10, server.address, "/", &[]).await, 3);
    assert_eq!(admitted(10, server.address, "/", &[("x-api-key", b"demo-free-key")]).await, 5);

    let metrics = get(server.address, "/metrics", &[]).await.into_body();
    for line in [
        "admitted_total{limit=\"client\"} 9",
        "refused_total{limit=\"client\",shadow=\"false\"} 12",
        "keys{limit=\"client\"} 2",
    ] {
        assert!(metrics.contains(&format!("atomic_limiter_{line}\n")), "{metrics}");
    }
    assert!(!metrics.contains("demo") && !metrics.contains("127.0.0.1"));

    let global = slow.replace("50_000/s", "30 total").replace("3 total", "99 total");
    let failing = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gateway-failing.toml");
    std::fs::write(&failing, global).unwrap();
    let failing = start(example("gateway").args(ANY_PORT).arg("--config").arg(&failing));
    for request in 0..40 {
        assert_eq!(
            get(failing.address, "/fail", &[]).await.status(),
            if request < 30 { 502 } else { 429 }
        );
    }

    std::fs::write(&path, slow.replace("3 total", "7 total")).unwrap();
    client::eventually(async || {
        header(&get(server.address, "/", &[]).await, "ratelimit-policy").contains("q=7")
    })
    .await;
    assert_eq!(admitted(10, server.address, "/", &[]).await, 0);
}

#[cfg(all(feature = "keyed", feature = "sharded", feature = "tokio"))]
#[test]
fn soak_runs() {
    let (success, text) = output("soak", &["--time", "500ms", "--threads", "4"]);
    assert!(success && text.contains("kept every promise"), "{text}");
}

#[cfg(all(feature = "tower", feature = "serde"))]
#[test]
fn overload_draws_a_guard_serving_more_of_the_light_tenants_than_a_plain_limit() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("overload.svg");
    let (success, text) =
        output("overload", &["--seconds", "6", "--output", path.to_str().unwrap()]);
    assert!(success, "{text}");
    let row = text.lines().find(|line| line.starts_with("ten tenants")).unwrap();
    let shares =
        row.split_whitespace().filter_map(|word| word.strip_suffix('%')?.parse::<u32>().ok());
    assert!(matches!(Vec::from_iter(shares)[..], [plain, guarded] if plain < guarded), "{text}");
    assert!(std::fs::read_to_string(path).unwrap().contains("one flood"));
}
