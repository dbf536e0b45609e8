//! No forwarding header panics, and nothing that a client writes hides it from its proxy's entry.
#![no_main]

use atomic_limiter::http::{Config, Limits};
use std::net::IpAddr;
use std::sync::{LazyLock, Mutex};
use tower::{Layer, Service};

static SEEN: Mutex<Option<IpAddr>> = Mutex::new(None);

static LIMITS: LazyLock<Limits> = LazyLock::new(|| {
    let config = Config::new().max_concurrent(1).trust_proxies(["10.0.0.0/8", "fd00::/8"]);
    let record = |request: &atomic_limiter::http::Request| {
        *SEEN.lock().unwrap() = request.address();
        true
    };
    Limits::new(config.exempt(record)).unwrap()
});

fn client(peer: &str, lines: &[u8]) -> Option<String> {
    let lines = lines.split(|byte| *byte == b'\n');
    let request = lines
        .fold(http::Request::get("/"), |request, line| request.header("x-forwarded-for", line));
    let app = tower::service_fn(|_| async { Ok::<_, ()>(http::Response::new(String::new())) });
    drop(LIMITS.layer(app).with_peer(peer.parse().unwrap()).call(request.body(()).ok()?));
    Some(SEEN.lock().unwrap().take().unwrap().to_string())
}

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    if client("10.0.0.1:1", lines).is_some() {
        assert_eq!(client("192.0.2.1:1", lines).unwrap(), "192.0.2.1");
        assert_eq!(
            client("10.0.0.1:1", &[lines, b", 192.0.2.2, 10.0.0.2"].concat()).unwrap(),
            "192.0.2.2"
        );
    }
});
