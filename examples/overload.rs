//! Floods a small backend over loopback, first behind a plain global limit and then behind one that guards it. It draws
//! how many requests of each class were answered within a second.
//!
//! ```sh
//! cargo run --release --all-features --example overload
//! ```

use atomic_limiter::http::{Config, Limits};
use axum::Router;
use clap::Parser;
use plotters::prelude::*;
use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const PLAIN: &str = r#"
[[limit]]
name = "backend"
per = "global"
quota = "400/s burst 100"
"#;

const GUARDS: &str = r#"
fair = "tenant"
low_priority = ["POST /batch/*"]
high_priority = ["/checkout"]
target_latency = "200ms"
"#;

/// The backend has eight workers. A request takes one for 20 ms, and for twice that in the middle third of the run.
const WORKERS: usize = 8;
const WORK: Duration = Duration::from_millis(20);

const CLASSES: [Class; 4] = [
    Class {
        name: "checkout, 20/s",
        path: "/checkout",
        rate: 20,
        tenants: 10,
        colour: RGBColor(0, 140, 90),
    },
    Class {
        name: "ten tenants, 50/s",
        path: "/",
        rate: 50,
        tenants: 10,
        colour: RGBColor(40, 100, 200),
    },
    Class {
        name: "one flood, 1,000/s",
        path: "/",
        rate: 1_000,
        tenants: 1,
        colour: RGBColor(210, 60, 30),
    },
    Class {
        name: "batches, 300/s",
        path: "/batch/1",
        rate: 300,
        tenants: 1,
        colour: RGBColor(130, 130, 130),
    },
];

type Failure = Box<dyn Error + Send + Sync>;
type Sender = hyper::client::conn::http2::SendRequest<String>;

/// For each class, how many of the requests of each second were answered in time.
type Served = Vec<Vec<u32>>;

struct Class {
    name: &'static str,
    path: &'static str,
    rate: u32,
    tenants: u32,
    colour: RGBColor,
}

/// Floods a small backend, with and without fair shares, priorities and a target latency.
#[derive(Parser)]
#[command(name = "overload")]
struct Flags {
    /// The length of the run, from 3 to 120
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u32).range(3..=120))]
    seconds: u32,
    /// The file to write
    #[arg(long, default_value = "overload.svg")]
    output: PathBuf,
}

/// As a database does, the backend finishes a request even if its client has gone.
async fn serve(config: &str, start: Instant, seconds: u32) -> Result<SocketAddr, Failure> {
    let workers = Arc::new(Semaphore::new(WORKERS));
    let handler = move || async move {
        let work = tokio::spawn(async move {
            let _worker = workers.acquire().await;
            let is_slow = (3 * start.elapsed() / seconds).as_secs() == 1;
            sleep(if is_slow { 2 * WORK } else { WORK }).await;
        });
        work.await.map_err(|error| error.to_string())
    };
    let config = Config::from_toml(config)?
        .key_function("tenant", |request| request.header("x-tenant").map(String::from));
    let app = Router::new().fallback(handler).layer(Limits::new(config)?);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let listener =
        axum::serve::ListenerExt::tap_io(listener, |socket| _ = socket.set_nodelay(true));
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}

async fn connect(address: SocketAddr) -> Result<Sender, Failure> {
    let socket = tokio::net::TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let socket = hyper_util::rt::TokioIo::new(socket);
    let (sender, connection) =
        hyper::client::conn::http2::handshake(hyper_util::rt::TokioExecutor::new(), socket).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Sends one class's requests at its rate, whether or not earlier ones have been answered.
async fn load(
    address: SocketAddr,
    class: &Class,
    start: Instant,
    seconds: u32,
) -> Result<Vec<u32>, Failure> {
    let mut senders = Vec::new();
    for _ in 0..16 {
        senders.push(connect(address).await?);
    }
    let mut requests = JoinSet::new();
    for turn in 0..class.rate * seconds {
        let jitter = Duration::from_secs(1).mul_f64(fastrand::f64()) / class.rate;
        sleep_until(start + Duration::from_secs(turn.into()) / class.rate + jitter).await;
        let request = hyper::Request::post(format!("http://{address}{}", class.path))
            .header("x-tenant", format!("{} {}", class.name, turn % class.tenants))
            .body(String::new())?;
        let response = senders[turn as usize % 16].send_request(request);
        let second = turn / class.rate;
        requests.spawn(async move {
            let response = timeout(Duration::from_secs(1), response).await.ok()?.ok()?;
            response.status().is_success().then_some(second)
        });
    }
    let mut served = vec![0; seconds as usize];
    requests.join_all().await.into_iter().flatten().for_each(|second| served[second as usize] += 1);
    Ok(served)
}

async fn run(config: &str, seconds: u32) -> Result<Served, Failure> {
    let start = Instant::now() + Duration::from_millis(200);
    let address = serve(config, start, seconds).await?;
    let loads = CLASSES.iter().map(|class| load(address, class, start, seconds));
    futures_util::future::try_join_all(loads).await
}

fn draw(flags: &Flags, runs: [(&str, &Served); 2]) -> Result<(), Failure> {
    let canvas = SVGBackend::new(&flags.output, (900, 400)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let end = f64::from(flags.seconds);
    for (area, (title, served)) in canvas.split_evenly((1, 2)).iter().zip(runs) {
        let mut chart = ChartBuilder::on(area)
            .caption(title, ("sans-serif", 20))
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(55)
            .build_cartesian_2d(0.0..end, 0.0..500.0)?;
        let whole = |number: &f64| format!("{number:.0}");
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("seconds; the backend is at half speed in the grey")
            .y_desc("answered in time, a second");
        mesh.x_label_formatter(&whole).y_label_formatter(&whole).label_style(("sans-serif", 14));
        mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.08)).draw()?;
        let slow_spell = [(end / 3.0, 0.0), (2.0 * end / 3.0, 500.0)];
        chart.draw_series([Rectangle::new(slow_spell, BLACK.mix(0.06).filled())])?;
        for (class, served) in CLASSES.iter().zip(served) {
            let style = class.colour.stroke_width(2);
            let points =
                served.iter().enumerate().map(|(second, n)| (second as f64 + 0.5, f64::from(*n)));
            let line = chart.draw_series(LineSeries::new(points, style))?;
            line.label(class.name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 14, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperMiddle).label_font(("sans-serif", 14)).draw()?;
    }
    Ok(canvas
        .present()
        .map_err(|error| format!("cannot write {}: {error}", flags.output.display()))?)
}

async fn compare(flags: &Flags) -> Result<(), Failure> {
    let guarded = format!("{PLAIN}{GUARDS}");
    let (plain, guarded) =
        tokio::try_join!(run(PLAIN, flags.seconds), run(&guarded, flags.seconds))?;
    println!("{:<20} {:>6} {:>8}", "answered in time", "plain", "guarded");
    for (index, class) in CLASSES.iter().enumerate() {
        let share = |served: &Served| {
            100 * served[index].iter().sum::<u32>() / (class.rate * flags.seconds)
        };
        println!("{:<20} {:>5}% {:>7}%", class.name, share(&plain), share(&guarded));
    }
    draw(
        flags,
        [("A plain global limit", &plain), ("Fair, by priority, with a target", &guarded)],
    )?;
    println!("drawn in {}", flags.output.display());
    Ok(())
}

#[tokio::main]
async fn main() {
    if let Err(error) = compare(&Flags::parse()).await {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
