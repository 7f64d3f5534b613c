//! The benchmark. It measures the real `crewbus` program beside its peers: other systems that do the same jobs.
//!
//! `benches/run` puts them all on `PATH`, and `docs/performance.md` describes the method.

mod chart;
mod environment;
mod repository;
mod rows;
mod systems;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use crewbus_bench::measure::Options;
use crewbus_bench::report;

use crate::rows::Row;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures the crewbus on PATH beside etcd, Valkey, PostgreSQL and plain NATS, and prints Markdown
#[derive(Parser)]
struct Args {
    /// What to measure [default: every row]
    rows: Vec<Row>,
    /// How many times each contender is measured; they take turns
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long each turn lasts, from 0.1 to 600, after a warm-up of a third of that
    #[arg(long, default_value = "3", value_parser = parse_seconds)]
    seconds: Duration,
    /// Measure only crewbus, and none of its peers
    #[arg(long)]
    alone: bool,
    /// An earlier build of crewbus for the `slots` row to compare with
    #[arg(long, value_name = "PROGRAM")]
    earlier: Option<PathBuf>,
    /// Draw the throughput rows in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Only answer the requests of the bare request-reply contender
    #[arg(long, hide = true, value_name = "URL")]
    echo: Option<String>,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds @ 0.1..=600.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("choose a number from 0.1 to 600"),
    }
}

// One thread drives every contender, which leaves the other cores to the servers.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(url) = args.echo {
        // Servers are stopped with SIGINT. That needs a handler, since a shell's background jobs ignore it by default.
        return tokio::select! {
            result = systems::nats::run_echo_responder(&url) => result,
            interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        };
    }

    let options = Options {
        rounds: args.rounds.into(),
        turn_duration: args.seconds,
        with_peers: !args.alone,
        earlier_build: args.earlier,
    };
    let rows = if args.rows.is_empty() { Row::value_variants() } else { &args.rows };
    println!("{}\n", environment::describe(&options)?);

    let mut sections = Vec::new();
    for row in rows {
        let section = row.measure(&options).await?;
        println!("{section}");
        sections.push(section);
        // The chart is rewritten after each row, so a row that fails does not lose the earlier ones.
        if let Some(file) = &args.chart {
            std::fs::write(file, chart::draw(&sections))?;
        }
    }
    println!("{}", report::target_summary(&sections));
    Ok(())
}
