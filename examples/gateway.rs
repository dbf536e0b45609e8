//! An API gateway: limits by address, by plan and in all, from a file that reloads as it is saved.
//!
//! ```sh
//! cargo run --release --features tower,serde,metrics --example gateway
//! ```

use atomic_limiter::http::{Config, Limits};
use axum::http::StatusCode;
use axum::routing::get;
use clap::Parser;
use metrics_exporter_prometheus::PrometheusBuilder;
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
    let limits = Limits::new(Config::from_file(&config)?)?;
    let app = axum::Router::new()
        .route("/", get("hello\n"))
        .route("/fail", get((StatusCode::BAD_GATEWAY, "this one is refunded\n")))
        .route("/metrics", get(async move || metrics.render()))
        .layer(limits.clone());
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
