//! Measures the real crewbus beside its peers. `benches/run` puts them all on `PATH`, and `docs/performance.md` has
//! the method.

mod chart;
mod load;
mod report;
mod repository;
mod rows;
mod server;
mod systems;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::{load::Plan, rows::Row};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures crewbus beside etcd, Valkey, PostgreSQL and plain NATS, and prints Markdown
#[derive(Parser)]
struct Args {
    /// What to measure [default: all of it]
    rows: Vec<Row>,
    /// How many turns each contender gets
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long a turn lasts, after a warm-up of a third of that
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Leave out the peers, to profile crewbus
    #[arg(long)]
    alone: bool,
    /// An earlier build of crewbus, to measure `slots` beside
    #[arg(long, value_name = "PROGRAM")]
    earlier: Option<PathBuf>,
    /// Draw the throughput rows in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Be the responder of the bare request-reply contender
    #[arg(long, hide = true, value_name = "URL")]
    echo: Option<String>,
}

// One thread drives every contender, which leaves the other cores to the servers.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(url) = args.echo {
        // A shell starts a background job with SIGINT ignored, and that is how servers are ended.
        return tokio::select! {
            result = systems::nats::echo(&url) => result,
            interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        };
    }
    let plan = Plan {
        rounds: args.rounds.into(),
        turn: Duration::from_secs(args.seconds),
        peers: !args.alone,
        earlier: args.earlier,
    };
    let mut sections = Vec::new();
    println!("{}\n", report::setting(&plan)?);
    for row in if args.rows.is_empty() { Row::value_variants() } else { &args.rows } {
        let section = row.measure(&plan).await?;
        println!("{section}");
        sections.push(section);
        // After each row, so that one which fails loses no other.
        if let Some(file) = &args.chart {
            std::fs::write(file, chart::draw(&sections))?;
        }
    }
    println!("{}", report::summary(&sections));
    Ok(())
}
