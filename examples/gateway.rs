//! A multi-tenant API whose limits come from a file that reloads as it is saved. It has a login, a search,
//! and a streamed endpoint that each tenant pays for from a monthly budget.
//!
//! ```sh
//! cargo run --release --features tower,serde,metrics --example gateway
//! ```

use atomic_limiter::http::{Bill, Config, Limits, Refusal, RefusalKind};
use atomic_limiter::{Calendar, Quota};
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderValue, Response, StatusCode};
use axum::routing::{get, post};
use clap::Parser;
use futures_util::{StreamExt, stream};
use metrics_exporter_prometheus::PrometheusBuilder;
use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::net::TcpListener;

/// An API gateway whose limits come from a file.
#[derive(Parser)]
#[command(name = "gateway")]
struct Flags {
    /// The address and port to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// The limits, in TOML or JSON
    #[arg(long, value_name = "FILE", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/gateway.toml"))]
    config: PathBuf,
}

#[derive(Clone, Copy)]
struct Tenant {
    name: &'static str,
    words_a_month: u64,
}

/// A real service would look the key up in its database here.
async fn authenticate(mut request: Request) -> Request {
    let header = |name| request.headers().get(name)?.to_str().ok();
    let tenant =
        match header("x-api-key").or_else(|| header("authorization")?.strip_prefix("Bearer ")) {
            Some("demo-free-key") => Tenant { name: "free", words_a_month: 1_000 },
            Some("demo-pro-key") => Tenant { name: "pro", words_a_month: 1_000_000 },
            _ => return request,
        };
    request.extensions_mut().insert(tenant);
    request
}

async fn login(password: String) -> (StatusCode, &'static str) {
    match password.trim() {
        "open sesame" => (StatusCode::OK, "welcome\n"),
        _ => (StatusCode::UNAUTHORIZED, "wrong password\n"),
    }
}

/// Streams the prompt back a word at a time. Settling as it goes makes a client who leaves early pay too.
async fn complete(bill: Bill, prompt: String) -> Body {
    let words: Vec<_> = prompt.split_whitespace().map(|word| format!("{word}\n")).collect();
    Body::from_stream(stream::iter(words).zip(stream::iter(1..)).map(move |(word, so_far)| {
        bill.settle(so_far);
        Ok::<_, Infallible>(word)
    }))
}

/// A spent budget gets its own text, and a header that keeps SDKs from sleeping until next month.
fn explain_budget(refusal: &Refusal, response: &mut Response<Bytes>) {
    if refusal.limit() == "budget" && matches!(refusal.kind(), RefusalKind::Quota(_)) {
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        *response.body_mut() = "this month's words are spent\n".into();
    }
}

/// The closures are added once, and last through every reload.
fn limits(path: &Path) -> Result<Limits, Box<dyn Error>> {
    let monthly = |tenant: Tenant| Quota::per_calendar(tenant.words_a_month, Calendar::Month);
    let config = Config::from_file(path)?
        .key_function("tenant", |request| Some(request.extension::<Tenant>()?.name.into()))
        .quota_function("plan", move |request| request.extension().map(monthly))
        .refusal_response(|_, refusal, response| explain_budget(refusal, response));
    Ok(Limits::new(config)?)
}

/// Reloads the file once it has changed and then stayed the same, so never half-way through a save.
fn watch(path: &Path, limits: &Limits, mut loaded: Option<Vec<u8>>) {
    let mut previous = loaded.clone();
    loop {
        std::thread::sleep(Duration::from_millis(200));
        let current = std::fs::read(path).ok();
        if current == previous && current != loaded {
            match Config::from_file(path).and_then(|config| limits.reload(config)) {
                Ok(()) => println!("reloaded {}", path.display()),
                Err(error) => eprintln!("keeping the old limits: {error}"),
            }
            loaded.clone_from(&current);
        }
        previous = current;
    }
}

async fn serve(Flags { listen, config }: Flags) -> Result<(), Box<dyn Error>> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let loaded = std::fs::read(&config).ok();
    let limits = limits(&config)?;
    if let Err(error) = limits.ping().await {
        eprintln!("warning: {error}");
    }
    let app = axum::Router::new()
        .route("/", get("hello\n"))
        .route("/login", post(login))
        .route("/search/{index}", get("no results\n"))
        .route("/complete", post(complete))
        .route("/fail", get((StatusCode::BAD_GATEWAY, "this one is refunded\n")))
        .route("/metrics", get(async move || metrics.render()))
        .layer(limits.clone())
        .layer(axum::middleware::map_request(authenticate));
    std::thread::spawn(move || watch(&config, &limits, loaded));

    let listener = TcpListener::bind(&listen)
        .await
        .map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    println!("Try:\n  curl -i -H 'x-api-key: demo-pro-key' http://{}/", listener.local_addr()?);
    tokio::select! {
        outcome = axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()) => Ok(outcome?),
        outcome = tokio::signal::ctrl_c() => Ok(outcome?),
    }
}

#[tokio::main]
async fn main() {
    if let Err(error) = serve(Flags::parse()).await {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
