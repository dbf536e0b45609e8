//! Draws what a quota does to a pattern of traffic, to help choose a burst.
//!
//! ```sh
//! cargo run --example timeline -- --quota "5/s burst 10" --traffic "15 at once, pause 1s, 8/s for 3s"
//! ```

use atomic_limiter::{Clock, Quota, RateLimiter};
use clap::Parser;
use plotters::prelude::*;
use std::error::Error;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const MAX_REQUESTS: usize = 20_000;
const MAX_LENGTH: Duration = Duration::from_secs(366 * 86_400);
const SAMPLES: u32 = 2_000;

/// Runs the real limiter on a manual clock, and draws the result as an SVG.
#[derive(Parser)]
#[command(name = "timeline")]
struct Flags {
    /// Such as "10/s burst 20", "60/min sliding window", "1000/month" or "100 total"
    #[arg(long, default_value = "5/s burst 10")]
    quota: Quota,
    /// Phases between commas, each like "8/s for 3s", "15 at once" or "pause 2s"
    #[arg(long, value_parser = traffic, default_value = "3/s for 2s, 14 at once, pause 3s, 10/s for 4s, 2/s for 3s")]
    traffic: Traffic,
    /// The time in UTC at which the traffic starts, which matters to a calendar window
    #[arg(long, value_parser = humantime::parse_rfc3339_weak, default_value = "2024-01-01 00:00:00")]
    start: SystemTime,
    /// The file to write
    #[arg(long, default_value = "timeline.svg")]
    output: PathBuf,
}

#[derive(Clone, Default)]
struct Traffic {
    arrivals: Vec<Duration>,
    length: Duration,
}

fn traffic(text: &str) -> Result<Traffic, String> {
    let mut traffic = Traffic::default();
    for phase in text.to_lowercase().split(',').map(str::trim) {
        add_phase(&mut traffic, phase).map_err(|cause| format!("in {phase:?}: {cause}"))?;
        if traffic.arrivals.len() > MAX_REQUESTS || traffic.length > MAX_LENGTH {
            return Err(format!("a picture holds at most {MAX_REQUESTS} requests and 366 days"));
        }
    }
    Ok(traffic)
}

fn add_phase(
    Traffic { arrivals, length }: &mut Traffic,
    phase: &str,
) -> Result<(), Box<dyn Error>> {
    if let Some(count) = phase.strip_suffix("at once") {
        arrivals.extend(std::iter::repeat_n(
            *length,
            count.trim().parse::<usize>()?.min(MAX_REQUESTS + 1),
        ));
    } else if let Some(pause) = phase.strip_prefix("pause") {
        *length = length.saturating_add(humantime::parse_duration(pause.trim())?);
    } else {
        let (rate, span) = phase
            .split_once(" for ")
            .ok_or("expected \"8/s for 3s\", \"15 at once\" or \"pause 2s\"")?;
        let end = length.saturating_add(humantime::parse_duration(span.trim())?);
        // A second limiter spaces the arrivals.
        let clock = Clock::manual();
        let source = RateLimiter::with_clock(rate.parse::<Quota>()?.try_burst(2)?, clock.clone())
            .starting_with(1);
        while *length < end && arrivals.len() <= MAX_REQUESTS {
            match source.try_acquire(1).map_err(|denied| denied.retry_after()) {
                Ok(_) => arrivals.push(*length),
                Err(wait) => {
                    let wait = wait.ok_or("traffic needs a rate above zero")?;
                    clock.advance(wait);
                    *length += wait;
                }
            }
        }
        *length = end;
    }
    Ok(())
}

/// Points of seconds and tokens.
#[derive(Default)]
struct Trace {
    level: Vec<(f64, f64)>,
    refills: Vec<(f64, f64)>,
    admitted: Vec<(f64, f64)>,
    refused: Vec<(f64, f64)>,
}

fn run(Flags { quota, traffic, start, .. }: &Flags) -> Trace {
    let clock = Clock::manual_at(*start);
    let limiter = RateLimiter::with_clock(*quota, clock.clone());
    // No limit is drawn as one token that is back at once.
    let left = || if quota.is_unlimited() { 1.0 } else { limiter.status().remaining() as f64 };
    let (row, mut tokens) = (left().max(1.0) / 30.0, left());
    let length = traffic.length.max(Duration::from_millis(1));
    let samples = (0..=SAMPLES).map(|sample| (length * sample / SAMPLES, false));
    let mut events: Vec<(Duration, bool)> =
        samples.chain(traffic.arrivals.iter().map(|time| (*time, true))).collect();
    events.sort();

    let (mut trace, mut now) =
        (Trace { level: vec![(0.0, tokens)], ..Trace::default() }, Duration::ZERO);
    for (time, is_request) in events {
        clock.advance(time - now);
        now = time;
        let (x, refilled) = (time.as_secs_f64(), left());
        if refilled > tokens {
            trace.refills.push((x, refilled));
            trace.level.extend([(x, tokens), (x, refilled)]);
        }
        tokens = refilled;
        if is_request && limiter.try_acquire(1).is_ok() {
            trace.admitted.push((x, tokens));
            trace.level.extend([(x, tokens), (x, tokens - 1.0)]);
            tokens -= 1.0;
        } else if is_request {
            // Refusals at one instant are stacked below the axis, as far as there is room.
            let stacked =
                trace.refused.iter().rev().take(4).take_while(|(earlier, _)| *earlier == x).count();
            trace.refused.push((x, -row * (1 + stacked) as f64));
        }
    }
    trace.level.push((length.as_secs_f64(), tokens));
    trace
}

fn draw(Flags { quota, output, .. }: &Flags, trace: Trace) -> Result<(), Box<dyn Error>> {
    let (green, red, blue) = (RGBColor(0, 140, 90), RGBColor(210, 60, 30), RGBColor(40, 100, 200));
    let (top, end) = (trace.level[0].1.max(1.0), trace.level[trace.level.len() - 1].0);
    let title =
        format!("{quota}: {} admitted, {} refused", trace.admitted.len(), trace.refused.len());
    let canvas = SVGBackend::new(output, (900, 400)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(&title, ("sans-serif", 22))
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(55)
        .build_cartesian_2d(-end / 100.0..end * 1.16, -top / 5.0..top * 1.08)?;
    let whole = |tokens: &f64| {
        if *tokens >= 0.0 && tokens.fract() == 0.0 { tokens.to_string() } else { String::new() }
    };
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("seconds")
        .y_desc("tokens")
        .y_label_formatter(&whole)
        .label_style(("sans-serif", 15));
    mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.08)).draw()?;

    let level = chart.draw_series(LineSeries::new(trace.level, blue))?;
    level.label("tokens").legend(move |(x, y)| PathElement::new([(x - 6, y), (x + 6, y)], blue));
    let refill = move |at| TriangleMarker::new(at, 3, blue.filled());
    chart
        .draw_series(trace.refills.into_iter().map(|at| TriangleMarker::new(at, 3, blue.filled())))?
        .label("refill")
        .legend(refill);
    let admitted = chart
        .draw_series(trace.admitted.into_iter().map(|at| Circle::new(at, 3, green.filled())))?;
    admitted.label("admitted").legend(move |at| Circle::new(at, 3, green.filled()));
    let refused = chart
        .draw_series(trace.refused.into_iter().map(|at| Cross::new(at, 3, red.stroke_width(2))))?;
    refused.label("refused").legend(move |at| Cross::new(at, 3, red.stroke_width(2)));
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::MiddleRight)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    canvas.present().map_err(|error| format!("cannot write {}: {error}", output.display()))?;
    println!("{title}; drawn in {}", output.display());
    Ok(())
}

fn main() {
    let flags = Flags::parse();
    if let Err(error) = draw(&flags, run(&flags)) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
